"""Finding and loading an open_clip model: the right weights, activation and words, or an error."""

import json
import os
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import open_clip
import torch
from open_clip.constants import HF_WEIGHTS_NAME
from open_clip.factory import _find_checkpoint_in_dir
from open_clip.model_traits import InputMode, traits_from_config
from open_clip.pretrained import _get_safe_alternatives, download_pretrained
from open_clip.transform import PreprocessCfg, merge_preprocess_dict
from torch.overrides import TorchFunctionMode

from clipsel.decoding.preprocess import Preprocess
from clipsel.encoders.cache import Cache
from clipsel.encoders.card import HUB_PREFIX, ModelCard, local_folder, local_listing
from clipsel.encoders.contents import digest_of
from clipsel.encoders.open_clip import hub, text_files
from clipsel.encoders.open_clip.weights import weights_digest
from clipsel.errors import ClipselError, InputError, UnavailableError, cause, needs_extra
from clipsel.files import ENCODING
from clipsel.items import ModelId

_CONFIG = "open_clip_config.json"
_RANDOM_FILLS = {"normal_", "uniform_", "kaiming_uniform_", "xavier_uniform_", "trunc_normal_"}
_registry = threading.Lock()  # open_clip has one table of architectures for the whole process


class _Release(NamedTuple):
    config: dict[str, Any]  # as in open_clip_config.json
    weights: str
    others: tuple[str, ...] = ()  # the local files that it also depends on
    former_architecture: dict[str, Any] | None = None  # where pipeline 1 built another


def locate(name: str, cache: Cache) -> ModelCard:
    """Download the model if need be, and read its identity."""
    with _as_unavailable(f"cannot get model {name}"):
        release = _find(name)
        architecture = release.config["model_cfg"]
        preprocess = _preprocess(name, release.config)
    with _as_unavailable(f"cannot load model {name}"):
        paths, files = [release.weights, *release.others], {}
        for path, digest in zip(paths, cache.file_digests(paths), strict=True):
            if isinstance(digest, OSError):
                raise digest
            files[path] = digest
        tensors = weights_digest(release.weights, files[release.weights])

    def fingerprint(architecture: dict[str, Any], weights: bytes) -> str:
        # The config counts by what it says, not by how its file is laid out.
        digests = [weights, *(files[path] for path in release.others if Path(path).name != _CONFIG)]
        identity = msgspec.json.encode([architecture, preprocess, digests], order="sorted")
        return digest_of(identity).hex()

    former = release.former_architecture or architecture
    card = ModelCard(
        ModelId(name, fingerprint(architecture, tensors)),
        architecture,
        preprocess,
        release.weights,
        files,
        local_listing(name),
        former_fingerprint=fingerprint(former, files[release.weights]),
        former_activation_differs=former != architecture,
    )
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
    with _as_unavailable(f"cannot load model {card.id.name}"):
        paths = {}
        if config := text_files.text_model_config(card):
            _require_transformers()
            paths["hf_model_name"] = config.parent
        with (
            _registered(card, paths) as name,
            _SkipRandomFills(),
            warnings.catch_warnings(action="ignore"),
        ):
            model = open_clip.create_model(
                name, pretrained=card.weights, require_pretrained=True, output_dict=True
            )
        return model.eval().requires_grad_(False)


def load_tokenizer(card: ModelCard) -> Any:
    """open_clip's own tokenizer for the model."""
    with _as_unavailable(f"cannot load the tokenizer of {card.id.name}"):
        paths = text_files.tiktoken_files(card)
        if folder := text_files.tokenizer_folder(card):
            _require_transformers()
            paths["hf_tokenizer_name"] = folder
        with _registered(card, paths) as name:
            return open_clip.get_tokenizer(name)


def tokenizer_file(card: ModelCard) -> Path | None:
    """The model's tokenizer.json, if it has one. Its tokenizer_config.json lies beside it."""
    with _as_unavailable(f"cannot get the tokenizer of {card.id.name}"):
        folder = text_files.tokenizer_folder(card)
    return folder / hub.TOKENIZER if folder and (folder / hub.TOKENIZER).is_file() else None


def _find(name: str) -> _Release:
    if (folder := local_folder(name)) is not None:
        weights = _find_checkpoint_in_dir(Path(folder))
        if weights is None or not Path(folder, _CONFIG).is_file():
            raise UnavailableError(f"the folder must hold {_CONFIG} and the weights")
        others = [Path(folder, _CONFIG), *sorted(Path(folder).glob("tokenizer*.json"))]
        return _Release(_read_config(others[0]), weights, tuple(map(str, others)))
    if name.startswith(HUB_PREFIX):
        repository = name.removeprefix(HUB_PREFIX)
        return _Release(_read_config(hub.fetch(repository, _CONFIG)), _fetch_weights(repository))
    family, _, tag = name.rpartition("/")
    family = family.replace("/", "-")
    if not (pretrained := open_clip.get_pretrained_cfg(family, tag)):
        known = ["/".join(each) for each in open_clip.list_pretrained()]
        raise InputError(
            f"unknown model '{name}': give fast, accurate, ARCH/TAG, hf-hub:ORG/REPO or "
            "local-dir:PATH, such as " + ", ".join(get_close_matches(name, known, cutoff=0))
        )
    # Some weights were trained with QuickGELU though their architecture does not say so, and
    # some architectures say so though their weights' entry does not.
    former = open_clip.get_model_config(family)
    quick_gelu = former.pop("quick_gelu", False)
    if pretrained.get("quick_gelu"):
        former["quick_gelu"] = True
    architecture = former | {"quick_gelu": True} if quick_gelu else former
    place = pretrained.get("hf_hub")
    weights = _fetch_weights(*os.path.split(place)) if place else download_pretrained(pretrained)
    config = {"model_cfg": architecture, "preprocess_cfg": pretrained}
    return _Release(config, weights, former_architecture=former)


def _fetch_weights(repository: str, filename: str = "") -> str:
    filename = filename or HF_WEIGHTS_NAME
    return str(hub.fetch(repository, *_get_safe_alternatives(filename), filename))


def _read_config(path: Path) -> Any:
    return json.loads(path.read_text(encoding=ENCODING))


def _preprocess(name: str, config: dict[str, Any]) -> Preprocess:
    traits = traits_from_config(config["model_cfg"])
    if traits.image_input is InputMode.NONE or traits.requires_naflex_data:
        raise InputError(f"model {name} does not take pictures of one size: choose another")
    size = config["model_cfg"]["vision_cfg"].get("image_size", 224)
    fields = merge_preprocess_dict(PreprocessCfg(), config.get("preprocess_cfg", {}))
    fields["size"] = (size, size) if isinstance(size, int) else size
    return msgspec.convert(fields, Preprocess)


@contextmanager
def _registered(card: ModelCard, paths: dict[str, Path]) -> Iterator[str]:
    """A name under which open_clip builds the card's architecture, from local paths alone."""
    name, own = f"clipsel-{card.id.fingerprint}", deepcopy(card)
    own.text_config.update({key: str(path) for key, path in paths.items()})
    with _registry, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.json")
        path.write_text(json.dumps(own.architecture))
        open_clip.add_model_config(path)
        yield name


def _require_transformers() -> None:
    with needs_extra("transformers", "its text side"):
        import transformers  # noqa: F401


@contextmanager
def _as_unavailable(problem: str) -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        raise UnavailableError(f"{problem}: {error}") from error
    except ClipselError:
        raise
    except Exception as error:  # open_clip and its loaders raise many kinds
        raise UnavailableError(
            f"{problem} ({cause(error)}): check the name and its files"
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
