"""Finds and loads an open_clip model: the right weights, activation and words, or an error."""

import io
import json
import os
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import open_clip
import torch
from msgspec.structs import asdict, replace
from open_clip.constants import HF_WEIGHTS_NAME
from open_clip.factory import _find_checkpoint_in_dir, load_state_dict
from open_clip.model import CLIP
from open_clip.model_traits import InputMode, traits_from_config
from open_clip.pretrained import _get_safe_alternatives, download_pretrained
from open_clip.transform import PreprocessCfg, image_transform_v2, merge_preprocess_dict
from PIL import Image
from torch import Tensor
from torch.func import functional_call

from clipsel.decoding import Preprocess
from clipsel.decoding.pictures import model_windows
from clipsel.encoders import hub
from clipsel.encoders.cache import Cache
from clipsel.encoders.encoder import HUB_PREFIX, ModelCard, digest_of, local_folder, local_listing
from clipsel.encoders.network import Network, weights_digest
from clipsel.encoders.open_clip_export import is_causal, read_network, read_tokenizer
from clipsel.encoders.tokenizer import Template, Tokens
from clipsel.errors import InputError, UnavailableError, needs_extra, temporary_space
from clipsel.items import Modality, ModelId

_registry = threading.Lock()  # open_clip has one table of architectures for the whole process


class _Release(NamedTuple):
    config: dict[str, Any]  # as in open_clip_config.json
    weights: str
    others: tuple[str, ...] = ()  # the local files that it also depends on
    former_architecture: dict[str, Any] | None = None  # where pipeline 1 built another


def read_card(name: str, cache: Cache) -> ModelCard:
    """Download the model if need be, and read its identity."""
    release = _find(name)
    architecture = release.config["model_cfg"]
    preprocess = _preprocess(name, release.config)
    files = cache.digests_by_path([release.weights, *release.others])
    with hub.as_unavailable(f"cannot load {release.weights}"):
        tensors = weights_digest(load_state_dict(release.weights))
    # The config counts by what it says, not by how its file is laid out.
    others = [files[path] for path in release.others if Path(path).name != hub.OPEN_CLIP_CONFIG]

    def fingerprint(architecture: dict[str, Any], weights: bytes) -> str:
        identity = [architecture, preprocess, [weights, *others]]
        return digest_of(msgspec.json.encode(identity, order="sorted")).hex()

    former = release.former_architecture or architecture
    return ModelCard(
        id=ModelId(name, fingerprint(architecture, tensors)),
        architecture=architecture,
        preprocess=preprocess,
        weights=release.weights,
        files=files,
        listing=local_listing(name),
        former_fingerprint=fingerprint(former, files[release.weights]),
        former_activation_differs=former != architecture,
    )


class OpenClipModel:
    """open_clip's own modules are the reference, and the engine for any architecture."""

    def __init__(self, card: ModelCard) -> None:
        self._card = card
        paths = {}
        if config := hub.text_model_config(card):
            _require_transformers()
            paths["hf_model_name"] = config.parent
        with (
            _registered(card, paths) as name,
            torch.random.fork_rng([]),  # the weights are first drawn at random
            warnings.catch_warnings(action="ignore"),
        ):
            modules = open_clip.create_model(
                name, pretrained=card.weights, require_pretrained=True, output_dict=True
            )
        self.modules = modules.eval().requires_grad_(False)
        self.causal = is_causal(self.modules)

    def to(self, target: torch.device) -> "OpenClipModel":
        self.modules.to(target)
        return self

    def features(self, batch: Tensor, *, half: bool) -> Any:
        modules = self.modules
        preprocess = self._card.preprocess
        with torch.autocast(batch.device.type, torch.float16, enabled=half):
            if preprocess and batch.dtype == torch.uint8:
                mean, std = torch.tensor([preprocess.mean, preprocess.std], device=batch.device)
                pixels = (batch / 255 - mean) / std
                return modules.encode_image(pixels.permute(0, 3, 1, 2).contiguous())
            if type(modules) is not CLIP or not self.causal:
                return modules.encode_text(batch)
            length = batch.shape[1]
            shortened = {  # this class takes only texts of its whole context
                "positional_embedding": modules.positional_embedding[:length],
                "attn_mask": modules.attn_mask[:length, :length],
            }
            return functional_call(modules, shortened, kwargs={"text": batch})["text_features"]

    def network(self, modality: Modality) -> Network:
        return read_network(self.modules, modality, self._card.preprocess)

    def tokenizer(self) -> tuple[Any, Template]:
        backend, template = read_tokenizer(self._card, self._stock_tokenizer)
        if self.causal:
            template = replace(template, padding=None)
        return backend, template

    def check_tokens(self, texts: list[str], ours: Tokens) -> None:
        """Refuse the model unless open_clip gives the short ones of these texts the same ids."""
        if self._stock_tokenizer is None:
            return
        first_windows = np.cumsum(ours.counts) - ours.counts
        firsts = ours.ids[first_windows]  # [N, context]
        seen = np.arange(firsts.shape[1]) < ours.lengths[:, None]
        differs = seen & (firsts != self._stock_tokenizer(texts).numpy())
        if differs[ours.counts == 1].any():
            raise self._unlike_open_clip("tokenize texts")

    def check_resizing(self, pictures: list[bytes]) -> None:
        """Refuse the model unless open_clip gives these pictures the same pixels."""
        preprocess: Any = self._card.preprocess
        unscaled = asdict(preprocess) | {"mean": (0, 0, 0), "std": (1, 1, 1)}
        transform = image_transform_v2(PreprocessCfg(**unscaled), is_train=False)
        for picture in pictures:
            channels = transform(Image.open(io.BytesIO(picture)))  # [3, H, W]
            stock = 255 * channels.permute(1, 2, 0).numpy()
            ours = model_windows(picture, preprocess, draft=False).pixels
            if len(ours) == 1 and not np.allclose(ours, stock, atol=0.5):
                raise self._unlike_open_clip("resize pictures")

    def _unlike_open_clip(self, action: str) -> UnavailableError:
        return UnavailableError(
            f"clipsel cannot {action} as open_clip does for {self._card.id.name}: use another model"
        )

    @cached_property
    def _stock_tokenizer(self) -> Any:
        """Load open_clip's tokenizer, or return None where a plain tokenizer.json says it all."""
        card = self._card
        paths = hub.tiktoken_files(card)
        if folder := hub.tokenizer_folder(card):
            # Only transformers converts old vocabularies, and knows its models' language tokens.
            special = {"hf_model_name", "tokenizer_mode"} & card.text_config.keys()
            if (folder / hub.TOKENIZER).is_file() and not (special or card.has_unusual_tokenizer):
                return None
            _require_transformers()
            paths["hf_tokenizer_name"] = folder
        with _registered(card, paths) as name:
            return open_clip.get_tokenizer(name)


def _find(name: str) -> _Release:
    folder = local_folder(name)
    if folder is not None:
        weights = _find_checkpoint_in_dir(Path(folder))
        if weights is None:
            raise UnavailableError("the folder holds no weights")
        others = [Path(folder, hub.OPEN_CLIP_CONFIG), *sorted(Path(folder).glob("tokenizer*.json"))]
        return _Release(hub.read_config(others[0]), weights, tuple(map(str, others)))
    if name.startswith(HUB_PREFIX):
        repository = name.removeprefix(HUB_PREFIX)
        config = hub.read_config(hub.fetch(repository, hub.OPEN_CLIP_CONFIG))
        return _Release(config, _fetch_weights(repository))
    family, _, tag = name.rpartition("/")
    family = family.replace("/", "-")
    pretrained = open_clip.get_pretrained_cfg(family, tag)
    if not pretrained:
        known = ["/".join(each) for each in open_clip.list_pretrained()]
        near = ", ".join(get_close_matches(name, known)) or HUB_PREFIX + name
        raise InputError(
            f"unknown model '{name}': give fast, accurate, text, ARCH/TAG, hf-hub:ORG/REPO or "
            f"local-dir:PATH, such as {near}"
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
    """Yield a name under which open_clip builds the card's architecture, from local paths alone."""
    name = f"clipsel-{card.id.fingerprint}"
    local_card = deepcopy(card)
    local_card.text_config.update({key: str(path) for key, path in paths.items()})
    with _registry, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.json")
        with temporary_space():
            path.write_text(json.dumps(local_card.architecture))
        open_clip.add_model_config(path)
        yield name


def _require_transformers() -> None:
    with needs_extra("transformers", "its text side"):
        import transformers  # noqa: F401
