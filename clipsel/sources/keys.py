"""An item's key, which says what the item is, whatever it is called and wherever it lies.

A text is its own key. A picture or a stored vector has a digest, such as (picture 1f0c...).
Keys are worked out only for a file of labels, which keeps them in its `text` column.
"""

import hashlib
import os
import re
import unicodedata
import zlib
from collections.abc import Collection, Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clipsel.decoding.texts import read_text
from clipsel.errors import Unreadable
from clipsel.files import plain
from clipsel.items import Item, Vectors, unit_rows

# Files in use also hold digests of 8 digits, which are the first half of those of 16.
_DIGEST = re.compile(r"\((picture|vector) ([0-9a-f]{8})([0-9a-f]{8})?\)")
# A spreadsheet may keep or drop an apostrophe that guards a cell, and a space after a separator.
_CELL_START = re.compile(r"(^|;)[' ]+")
# Few and coarse values, so that another machine's rounding hardly ever crosses a step.
_MEASURED_DIMENSIONS = 32
_STEPS = 128


class Key(NamedTuple):
    kind: str  # text, picture or vector; or '' where the content is not known
    value: str
    check: str = ""  # the second half of a digest

    @classmethod
    def parse(cls, written: str) -> "Key":
        """Read a text or a digest, less whatever a spreadsheet may have done to it."""
        if digest := _DIGEST.match(written):
            return cls(digest[1], digest[2], digest[3] or "")
        text = " ".join(unicodedata.normalize("NFC", written).split())
        if not text:
            return cls("", "")
        return cls("text", _CELL_START.sub(r"\1", plain(text)))

    @property
    def is_digest(self) -> bool:
        return self.kind in ("picture", "vector")

    def equals(self, now: "Key") -> bool:
        """Tell whether this key, from a file, is that of an item as it is now."""
        return self[:2] == now[:2] and self.check in ("", now.check)

    def contradicts(self, now: "Key") -> bool:
        """Compare like with like: a picture's row also fits the vector exported from it."""
        return self.kind != "" and self.kind == now.kind and not self.equals(now)


class Record(NamedTuple):
    """An item as a file of labels sees it."""

    place: Hashable  # how the caller finds the item again
    name: str
    key: Key
    path: str | None
    rank: int = 0  # among namesakes that a row fits equally, the lowest is meant


def written_keys(items: Sequence[Item], vectors: Vectors | None) -> list[str]:
    """Return each item's key as a file holds it. Vectors [N, D] count only for stored rows."""
    written = [_of_content(item) for item in items]
    stored = [place for place, item in enumerate(items) if _is_stored(item)]
    if vectors is not None and stored:
        for place, digest in zip(stored, _vector_digests(vectors[stored]), strict=True):
            written[place] = digest
    return written


def records_of(
    places: Sequence[Hashable], items: Sequence[Item], vectors: Vectors | None, rank: int = 0
) -> Iterator[Record]:
    for place, item, written in zip(places, items, written_keys(items, vectors), strict=True):
        yield Record(place, item.name, Key.parse(written), item.path, rank)


def last_part(name: str) -> str:
    """Return what all spellings of a name share: 1.png, or pile.npy:7."""
    return name.rpartition(os.sep)[2]


def places_named(names: Sequence[str], last_parts: Collection[str] | None) -> list[int]:
    """Return the places of the names that end in one of these parts, or all places for None."""
    if last_parts is None:
        return list(range(len(names)))
    return [place for place, name in enumerate(names) if last_part(name) in last_parts]


def _is_stored(item: Item) -> bool:
    return item.text is None and item.picture is None and not item.path


def _of_content(item: Item) -> str:
    """Return an item's text or its picture's digest, or '' where neither is at hand."""
    if item.text is not None:
        return item.text
    try:
        if item.path and item.modality == "text":
            return read_text(item.path)
        picture = Path(item.path).read_bytes() if item.path else item.picture
    except (OSError, Unreadable):
        return ""
    if picture is None:
        return ""
    content = picture if isinstance(picture, bytes) else picture.tobytes()
    return _digest("picture", content)


def _vector_digests(vectors: Vectors) -> Iterator[str]:
    """Digest where each row [N, D] rises, which scaling keeps, and roughly its first values."""
    rises = np.packbits(vectors[:, 1:] > vectors[:, :-1], axis=1)  # [N, D / 8]
    first_values = unit_rows(vectors)[:, :_MEASURED_DIMENSIONS]
    steps = np.rint(first_values * _STEPS).astype("<i2")
    for own_rises, own_steps in zip(rises, steps, strict=True):
        yield _digest("vector", own_rises.tobytes(), own_steps.tobytes())


def _digest(kind: str, content: bytes, detail: bytes = b"") -> str:
    check = hashlib.sha256(content + detail).hexdigest()[:8]
    return f"({kind} {zlib.crc32(content):08x}{check})"
