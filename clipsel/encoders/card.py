"""A model's card identifies it, and is known without loading it."""

import os
from typing import Any

from msgspec import Struct

from clipsel.decoding import Preprocess
from clipsel.items import ModelId
from clipsel.settings import DEFAULT_MODEL

LOCAL_PREFIX = "local-dir:"
HUB_PREFIX = "hf-hub:"
PRESETS = {
    "fast": DEFAULT_MODEL,
    "accurate": "ViT-B-16-SigLIP2/webli",
    "text": "hf-hub:sentence-transformers/all-MiniLM-L6-v2",
}


class ModelCard(Struct, frozen=True):
    id: ModelId
    architecture: dict[str, Any]  # open_clip's model_cfg, or a sentence model's settings
    preprocess: Preprocess | None  # None for a sentence model, which reads no pictures
    weights: str
    files: dict[str, bytes]  # the digest of each file that the identity was read from
    listing: list[str]  # of a local-dir, where a new checkpoint may take precedence
    former_fingerprint: str = ""  # of the same weights in what pipeline 1 stored
    former_activation_differs: bool = False
    tokenizer_folder: str | None = None  # these two stand in for the hub on a Ray worker
    text_model_folder: str | None = None

    @property
    def width(self) -> int:
        return int(self.architecture["embed_dim"])

    @property
    def text_config(self) -> dict[str, Any]:
        return self.architecture.get("text_cfg") or self.architecture.get("multimodal_cfg") or {}

    @property
    def tokenizer_options(self) -> dict[str, Any]:
        return self.text_config.get("tokenizer_kwargs") or {}

    @property
    def has_unusual_tokenizer(self) -> bool:
        """Whether its tokenizer has options that only transformers can apply."""
        return bool(self.tokenizer_options.keys() - {"clean", "strip_sep_token"})


def canonical_name(name: str) -> str:
    """Return the real name of a preset, and one that holds in any working folder."""
    name = PRESETS.get(name, name)
    folder = local_folder(name)
    return name if folder is None else LOCAL_PREFIX + folder


def local_folder(name: str) -> str | None:
    if not name.startswith(LOCAL_PREFIX):
        return None
    return os.path.abspath(os.path.expanduser(name.removeprefix(LOCAL_PREFIX)))


def local_listing(name: str) -> list[str]:
    folder = local_folder(name)
    return sorted(os.listdir(folder)) if folder and os.path.isdir(folder) else []
