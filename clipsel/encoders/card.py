"""What identifies a model, known without loading it."""

import os
from typing import Any

from msgspec import Struct

from clipsel.decoding.preprocess import Preprocess
from clipsel.items import ModelId
from clipsel.settings import DEFAULT_MODEL

LOCAL_PREFIX = "local-dir:"
HUB_PREFIX = "hf-hub:"
PRESETS = {"fast": DEFAULT_MODEL, "accurate": "ViT-B-16-SigLIP2/webli"}


class ModelCard(Struct, frozen=True):
    id: ModelId
    architecture: dict[str, Any]  # open_clip's model_cfg
    preprocess: Preprocess
    weights: str
    files: dict[str, bytes]  # the digest of each file that the identity was read from
    listing: list[str]  # of a local-dir, where a new checkpoint may take precedence
    former_fingerprint: str  # the same weights in masks, vectors and caches of pipeline 1
    former_activation_differs: bool
    tokenizer_folder: str | None = None  # these two stand in for the hub on a Ray worker
    text_model_folder: str | None = None

    @property
    def width(self) -> int:
        return int(self.architecture["embed_dim"])

    @property
    def text_config(self) -> dict[str, Any]:
        return self.architecture.get("text_cfg") or self.architecture.get("multimodal_cfg") or {}


def canonical_name(name: str) -> str:
    """The same model's name from any working folder, and a preset's real name."""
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
