"""What an encoder is given of an item, and the digest by which it is known."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from clipsel.decoding.texts import read_text
from clipsel.errors import Unreadable, cause
from clipsel.items import Item

if TYPE_CHECKING:
    from PIL.Image import Image

Content: TypeAlias = "Path | bytes | Image | str"  # a picture's file, bytes or pixels; or a text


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


def read_picture(content: "Path | bytes | Image") -> "tuple[bytes, bytes | Image]":
    """The picture in memory, after its digest. That is empty unless it came from a file."""
    if not isinstance(content, Path):
        return b"", content
    try:
        picture = content.read_bytes()
    except OSError as error:
        raise Unreadable(cause(error)) from error
    return digest_of(picture), picture
