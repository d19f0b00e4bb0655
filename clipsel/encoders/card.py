"""What identifies a model, known without loading it."""

import os
from typing import Any

from msgspec import Struct

from clipsel.decoding.preprocess import Preprocess
from clipsel.items import ModelId

LOCAL_PREFIX = "local-dir:"
HUB_PREFIX = "hf-hub:"


class ModelCard(Struct, frozen=True):
    id: ModelId
    architecture: dict[str, Any]  # open_clip's model_cfg
    preprocess: Preprocess
    weights: str
    files: dict[str, bytes]  # the digest of each file that the identity was read from
    listing: list[str]  # of a local-dir, where a new checkpoint may take precedence

    @property
    def width(self) -> int:
        return int(self.architecture["embed_dim"])


def canonical_name(name: str) -> str:
    """The same model's name from any working folder."""
    folder = local_folder(name)
    return name if folder is None else LOCAL_PREFIX + folder


def local_folder(name: str) -> str | None:
    if not name.startswith(LOCAL_PREFIX):
        return None
    return os.path.abspath(os.path.expanduser(name.removeprefix(LOCAL_PREFIX)))


def local_listing(name: str) -> list[str]:
    folder = local_folder(name)
    return sorted(os.listdir(folder)) if folder and os.path.isdir(folder) else []
