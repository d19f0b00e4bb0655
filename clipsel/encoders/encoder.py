"""What an encoder takes and gives, and the digest by which a content is known."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from clipsel.decoding import RAW, RAW_SUFFIXES, Preprocess
from clipsel.decoding.texts import read_text
from clipsel.errors import Unreadable, cause
from clipsel.items import Item, Modality, ModelId, Vectors
from clipsel.settings import DEFAULT_MODEL

LOCAL_PREFIX = "local-dir:"
HUB_PREFIX = "hf-hub:"
SENTENCE_READER = 1  # raise it when more of a sentence model's settings are applied or refused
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
    reader: int = 0  # of a sentence model: the SENTENCE_READER that made this card
    inner_layers: tuple[int, ...] = ()  # if any, pictures give these in place of the embedding
    channels: int = 0  # of each of those

    @property
    def width(self) -> int:
        return 2 * self.channels * len(self.inner_layers) or int(self.architecture["embed_dim"])

    @property
    def view(self) -> Preprocess | None:
        """Say how pictures are shown to the model. Inner layers see all of one, as a square."""
        if self.preprocess and self.inner_layers:
            return replace(self.preprocess, resize_mode="whole")
        return self.preprocess

    def side(self, modality: Modality) -> str:
        """Name what the model makes of this modality, for the cache's keys and folders."""
        return "_".join([modality, *map(str, self.inner_layers)])

    @property
    def folder_prefix(self) -> str:
        """Return how the names of this model's folders in the cache start."""
        return f"clipsel-{self.id.fingerprint[:32]}"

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


if TYPE_CHECKING:
    from PIL.Image import Image

Content: TypeAlias = "Path | bytes | Image | str"  # a picture's file, bytes or pixels; or a text


class Encoded(Struct, frozen=True, gc=False):
    """The unit vector of one content."""

    digest: bytes  # of a file's bytes as they were read; it may have changed since it was listed
    vector: Vectors
    cut: bool  # a part of the content was past the bound
    device: str = ""  # the kind that made it: cpu or cuda


Outcomes = dict[int, Encoded | str]  # by place in the input: the vector, or why there is none


class Encoder(Protocol):
    def encode(self, modality: Modality, contents: Sequence[Content]) -> Iterator[Outcomes]:
        """Yield one outcome for each content, in batches as they finish."""


def content_of(item: Item) -> Content:
    if item.modality == "text":
        return item.text or read_text(item.path or "")
    if item.picture is None:
        if (item.path or "").lower().endswith(RAW_SUFFIXES):  # a cache may hold its preview
            raise Unreadable(RAW)
        return Path(item.path or "")
    if isinstance(item.picture, bytes):
        return item.picture
    from clipsel.decoding.pictures import plain

    return plain(item.picture)  # its pixels are then all there is to hash


def digest_of(content: "bytes | Image | str") -> bytes:
    if isinstance(content, str):
        content = content.encode()
    elif not isinstance(content, bytes):
        content = f"{content.mode} {content.size}".encode() + content.tobytes()
    return hashlib.sha256(content).digest()


def read_picture(content: "Path | bytes | Image") -> "tuple[bytes, bytes | Image]":
    """Return the picture in memory, after the digest of its bytes if it has any."""
    try:
        picture = content.read_bytes() if isinstance(content, Path) else content
    except OSError as error:
        raise Unreadable(cause(error)) from error
    digest = digest_of(picture) if isinstance(picture, bytes) else b""
    return digest, picture
