"""What an encoder is given of an item, and the digest by which it is known."""

import hashlib
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from clipsel.decoding.texts import read_text
from clipsel.errors import Unreadable, cause
from clipsel.hardware import thread_pool, usable_cores
from clipsel.items import Item, split

if TYPE_CHECKING:
    from PIL.Image import Image

Content: TypeAlias = "Path | bytes | Image | str"  # a picture's file, bytes or pixels; or a text

_FILES_TO_A_THREAD, _MOST_HASHING_THREADS = 64, 4


def content_of(item: Item) -> Content:
    if item.modality == "text":
        return item.text or read_text(item.path or "")
    if item.picture is None:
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


def hash_files(paths: Sequence[bytes]) -> list[bytes | OSError]:
    """On several threads where there are many: a GPU can embed photos faster than one hashes."""
    if len(paths) <= _FILES_TO_A_THREAD:
        return list(map(_hash_file, paths))
    threads = thread_pool(min(usable_cores(), _MOST_HASHING_THREADS))
    return list(chain(*threads.map(hash_files, split(paths, _FILES_TO_A_THREAD))))


def _hash_file(path: bytes) -> bytes | OSError:
    try:
        with open(path, "rb", buffering=0) as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        return error


def read_picture(content: "Path | bytes | Image") -> "tuple[bytes, bytes | Image]":
    """The picture in memory, after its digest. That is empty unless it came from a file."""
    if not isinstance(content, Path):
        return b"", content
    try:
        picture = content.read_bytes()
    except OSError as error:
        raise Unreadable(cause(error)) from error
    return digest_of(picture), picture
