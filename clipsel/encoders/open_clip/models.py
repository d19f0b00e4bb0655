"""Finding and loading an open_clip model: the right weights and activation, or an error."""

import json
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import open_clip
import torch
from huggingface_hub import constants as hub
from huggingface_hub import get_session
from open_clip.factory import _find_checkpoint_in_dir
from open_clip.model_traits import InputMode, traits_from_config
from open_clip.pretrained import download_pretrained, download_pretrained_from_hf
from open_clip.transform import PreprocessCfg, merge_preprocess_dict
from torch.overrides import TorchFunctionMode

from clipsel.decoding.preprocess import Preprocess
from clipsel.encoders.cache import Cache, digest_of
from clipsel.encoders.card import HUB_PREFIX, ModelCard, local_folder, local_listing
from clipsel.errors import ClipselError, InputError, UnavailableError, cause, needs_extra
from clipsel.files import ENCODING
from clipsel.items import ModelId

T = TypeVar("T")

_CONFIG = "open_clip_config.json"
_CONNECT_SECONDS = 15
_RANDOM_FILLS = {"normal_", "uniform_", "kaiming_uniform_", "xavier_uniform_", "trunc_normal_"}


def locate(name: str, cache: Cache) -> ModelCard:
    """Download the model if need be, and read its identity."""
    with _as_unavailable(f"cannot get model {name}"):
        find = partial(_find, name)
        config, weights, others = find() if local_folder(name) else _from_disk_first(find)
        architecture = config["model_cfg"]
        traits = traits_from_config(architecture)
        if traits.image_input is InputMode.NONE or traits.requires_naflex_data:
            raise InputError(f"model {name} does not take pictures of one size: choose another")
        size = architecture["vision_cfg"].get("image_size", 224)
        fields = merge_preprocess_dict(PreprocessCfg(), config.get("preprocess_cfg", {}))
        fields["size"] = (size, size) if isinstance(size, int) else size
        preprocess = msgspec.convert(fields, Preprocess)
        files = {}
        for path, digest in zip(
            [weights, *others], cache.file_digests([weights, *others]), strict=True
        ):
            if isinstance(digest, OSError):
                raise digest
            files[path] = digest
    # The config counts by what it says, not by how its file is laid out.
    digests = [digest for path, digest in files.items() if Path(path).name != _CONFIG]
    identity = msgspec.json.encode([architecture, preprocess, digests], order="sorted")
    model = ModelId(name, digest_of(identity).hex())
    card = ModelCard(model, architecture, preprocess, weights, files, local_listing(name))
    cache.store_card(card)
    return card


def with_weights(card: ModelCard, cache: Cache) -> ModelCard:
    """Download the weights again if they were tidied away."""
    found = card if os.path.exists(card.weights) else locate(card.id.name, cache)
    if found.id != card.id:
        raise UnavailableError(f"the weights of {card.id.name} have changed: run this again")
    return found


def load_model(card: ModelCard, cache: Cache) -> Any:
    card = with_weights(card, cache)

    def create() -> Any:
        with _SkipRandomFills(), warnings.catch_warnings(action="ignore"):
            return open_clip.create_model(
                _register(card), pretrained=card.weights, require_pretrained=True, output_dict=True
            )

    with _as_unavailable(f"cannot load model {card.id.name}"):
        if "hf_model_name" in card.architecture.get("text_cfg", {}):
            _require_transformers(card)
        return _from_disk_first(create).eval().requires_grad_(False)


def load_tokenizer(card: ModelCard) -> Any:
    with _as_unavailable(f"cannot load the tokenizer of {card.id.name}"):
        if card.architecture.get("text_cfg", {}).get("hf_tokenizer_name"):
            _require_transformers(card)
        return _from_disk_first(lambda: open_clip.get_tokenizer(_register(card)))


def _find(name: str) -> tuple[dict[str, Any], str, list[str]]:
    """The model's config, its weights file, and the other local files that it depends on."""
    if (folder := local_folder(name)) is not None:
        weights = _find_checkpoint_in_dir(Path(folder))
        if weights is None or not Path(folder, _CONFIG).is_file():
            raise UnavailableError(f"model folder {folder} must hold {_CONFIG} and the weights")
        others = [Path(folder, _CONFIG), *sorted(Path(folder).glob("tokenizer*.json"))]
        return _read_config(others[0]), weights, [str(path) for path in others]
    if name.startswith(HUB_PREFIX):
        repository = name.removeprefix(HUB_PREFIX)
        config = _read_config(Path(download_pretrained_from_hf(repository, _CONFIG)))
        return config, download_pretrained_from_hf(repository), []
    family, _, tag = name.rpartition("/")
    family = family.replace("/", "-")
    if not (release := open_clip.get_pretrained_cfg(family, tag)):
        known = ["/".join(each) for each in open_clip.list_pretrained()]
        raise InputError(
            f"unknown model '{name}': give ARCH/TAG, hf-hub:ORG/REPO or local-dir:PATH, such as "
            + ", ".join(get_close_matches(name, known, cutoff=0))
        )
    architecture = open_clip.get_model_config(family)
    # The weights know their activation. The architecture's name may say otherwise.
    architecture.pop("quick_gelu", None)
    if release.get("quick_gelu"):
        architecture["quick_gelu"] = True
    return {"model_cfg": architecture, "preprocess_cfg": release}, download_pretrained(release), []


def _read_config(path: Path) -> Any:
    return json.loads(path.read_text(encoding=ENCODING))


def _register(card: ModelCard) -> str:
    """A name under which open_clip builds exactly the card's architecture."""
    name, architecture = f"clipsel-{card.id.fingerprint}", deepcopy(card.architecture)
    text = architecture.get("text_cfg", {})
    if local_folder(card.id.name) and text.get("hf_tokenizer_name"):
        text["hf_tokenizer_name"] = os.path.dirname(card.weights)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.json")
        path.write_text(json.dumps(architecture))
        open_clip.add_model_config(path)
    return name


def _require_transformers(card: ModelCard) -> None:
    with needs_extra("transformers", f"the text side of {card.id.name}"):
        import transformers  # noqa: F401


def _from_disk_first(fetch: Callable[[], T]) -> T:
    """The hub client asks the server even about files that it has. Only ask for missing ones."""
    before = hub.HF_HUB_OFFLINE, hub.HF_HUB_DISABLE_TELEMETRY
    hub.HF_HUB_OFFLINE = hub.HF_HUB_DISABLE_TELEMETRY = True
    try:
        with suppress(OSError):
            return fetch()
        hub.HF_HUB_OFFLINE = before[0]
        # With no network this fails at once. The client's downloads would retry for a minute.
        get_session().head(hub.ENDPOINT, timeout=_CONNECT_SECONDS)
        return fetch()
    finally:
        hub.HF_HUB_OFFLINE, hub.HF_HUB_DISABLE_TELEMETRY = before


@contextmanager
def _as_unavailable(problem: str) -> Iterator[None]:
    try:
        yield
    except ClipselError:
        raise
    except Exception as error:  # open_clip and its loaders raise many kinds
        raise UnavailableError(
            f"{problem} ({cause(error)}). Check the name and its files; "
            "a first run needs the network to download them"
        ) from error


class _SkipRandomFills(TorchFunctionMode):
    """A strict load overwrites every parameter, so drawing them at random first is wasted."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if getattr(func, "__name__", "") in _RANDOM_FILLS and isinstance(
            target, torch.nn.Parameter
        ):
            return target
        return func(*args, **kwargs)
