"""The things that get embedded, and the vectors they stay with."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Modality = Literal["image", "text", "vector"]
MODALITIES: tuple[Modality, ...] = ("image", "text", "vector")
Vectors = NDArray[np.float32]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

_LABEL_BITS = 11  # 2,048 labels, which is more than the most classes
# Outside these lengths, a row's squares vanish or overflow in float32.
_LEAST_LENGTH = 1e-10
_MOST_LENGTH = 1e10


class Item(Struct, frozen=True, gc=False):
    """One picture, text or stored row."""

    name: str
    label: str
    modality: Modality
    path: str | None = None  # the file, where the item is a whole file
    text: str | None = None
    picture: Any = None  # a picture that is no file: its bytes, or a PIL image
    group: str | None = None  # known to be related to the other items of this group
    split: str | None = None  # an export keeps it
    lines: str | None = None  # a text that had line breaks, with those, for a person to read

    @property
    def picture_source(self) -> Any:
        """Return what this run itself read as a picture: never a file that a vector file names."""
        return (self.picture or self.path) if self.modality == "image" else None


class Skip(Struct, frozen=True, rename={"label": "class"}):
    """Something found but not used. A harmless one, like a README, was never meant as an item."""

    item: str
    reason: str
    label: str = ""
    harmless: bool = False

    def __str__(self) -> str:
        return f"{self.item}: {self.reason}"


class ModelId(Struct, frozen=True):
    """A model's name, and a hash of its architecture, weights and preprocessing."""

    name: str
    fingerprint: str

    def __str__(self) -> str:
        return f"{self.name} ({self.fingerprint[:8]})"


class Origin(NamedTuple):
    """Where some vectors come from: a file, a mask or a model."""

    name: str
    model: ModelId | None
    width: int


@dataclass(frozen=True)
class Batch:
    """Items with their unit vectors."""

    items: Sequence[Item]
    vectors: Vectors  # [N, D]

    def take(self, rows: Sequence[int]) -> Self:
        return type(self)([self.items[row] for row in rows], self.vectors[rows])

    def rows_by(self, field: Literal["label", "modality"]) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, item in enumerate(self.items):
            rows[getattr(item, field)].append(row)
        return rows

    def split_by(self, field: Literal["label", "modality"]) -> Iterator[tuple[str, Self]]:
        groups = self.rows_by(field)
        for value, rows in groups.items():
            yield value, self if len(groups) == 1 else self.take(rows)

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        items = [item for batch in batches for item in batch.items]
        return cls(items, np.concatenate([batch.vectors for batch in batches]))


def plain_label(label: str) -> str:
    """Return 1 for 1.0, which pandas writes once a column has had an empty cell.

    Accents are composed, as macOS may write a name with them apart.
    """
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFC", label))


def split(rows: Sequence[Any] | NDArray[Any], size: int) -> list[Any]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def unit_rows(rows: NDArray[np.floating]) -> Vectors:
    """Scale rows [N, D] to length one. One that is zero or not finite comes out as NaN."""
    with np.errstate(all="ignore"):
        scaled = rows.astype(np.float32, order="C")
        lengths = np.sqrt(np.einsum("nd,nd->n", scaled, scaled))
        extreme = ~((lengths > _LEAST_LENGTH) & (lengths < _MOST_LENGTH))
        if extreme.any():
            largest = np.abs(rows[extreme]).max(axis=1, keepdims=True)
            scaled[extreme] = rows[extreme] / largest
            lengths[extreme] = np.linalg.norm(scaled[extreme], axis=1)
        scaled /= lengths[:, None]
    return scaled


def plain_numbers(values: NDArray[np.floating]) -> Any:
    """Make nested lists with six digits of the largest value, which halves a JSON file."""
    largest = float(np.abs(values).max(initial=0)) or 1
    decimals = 5 - math.floor(math.log10(largest))
    return values.astype(np.float64).round(decimals).tolist()


def group_numbers(items: Sequence[Item]) -> Indices | None:
    """Number each item's known group, if any has one."""
    if all(item.group is None for item in items):
        return None
    numbers: dict[str | int, int] = {}
    keys = [row if item.group is None else item.group for row, item in enumerate(items)]
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def content_keys(vectors: Vectors, seed: int = 0) -> NDArray[np.uint64]:
    """Hash each row [N, D], so that exact copies share a key."""
    bits = np.ascontiguousarray(vectors).view(np.uint32)
    factors = np.random.default_rng(seed).integers(2**64, size=bits.shape[1], dtype=np.uint64)
    return np.asarray(np.einsum("nd,d->n", bits, factors))


class SeenKeys:
    """Remembers which rows each class has had, at 8 bytes a row."""

    def __init__(self) -> None:
        self._sorted = np.zeros(0, np.uint64)

    def add(self, keys: NDArray[np.uint64], labels: Indices) -> Indices:
        """Note rows by their content keys, and give the places of those that are new."""
        distinct, rows = np.unique(_with_labels(keys, labels), return_index=True)
        places = np.searchsorted(self._sorted, distinct)
        new = places == np.searchsorted(self._sorted, distinct, side="right")
        self._sorted = np.insert(self._sorted, places[new], distinct[new])
        return np.sort(rows[new])

    def holds(self, keys: NDArray[np.uint64]) -> Flags:
        """Say which rows were seen, in any class."""
        start = np.searchsorted(self._sorted, _with_labels(keys, 0))
        end = np.searchsorted(self._sorted, _with_labels(keys, 2**_LABEL_BITS - 1), side="right")
        return start < end


def _with_labels(keys: NDArray[np.uint64], labels: Indices | int) -> NDArray[np.uint64]:
    """Put each label in the lowest bits of its key, so that a row's classes sort side by side."""
    high_bits = keys >> _LABEL_BITS << _LABEL_BITS
    return np.asarray(high_bits | np.asarray(labels, np.uint64))
