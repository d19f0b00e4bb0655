"""Any source of rows, as named columns that are read and written a chunk at a time."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clipsel.items import ModelId

FORMAT = "clipsel.vectors/1"
MAX_WIDTH = 4096  # selection keeps dozens of [D, D] matrices
CHUNK_ROWS = 8192  # of texts or paths

# The roles of columns: what a row holds, and what is known about it.
VECTORS, TEXTS, PATHS, PICTURES = "embeddings", "texts", "paths", "pictures"
ITEMS, LABELS, MODALITIES, GROUPS, SPLITS = "items", "labels", "modalities", "groups", "splits"

Columns = dict[str, NDArray[Any]]  # VECTORS [n, D], and any of the others [n]

_CHUNK_VALUES = 2**22


@dataclass(frozen=True)
class Table:
    """`chunks(False)` is a quick pass that may leave out vectors and pictures."""

    name: str
    roles: Collection[str]
    chunks: Callable[[bool], Iterator[Columns]]
    count: int | None = None  # where it is known without a pass
    path: str | None = None
    header: Sequence[str] = ()  # the file's own column names
    folder: str | None = None  # what paths count from, if they were written and not found
    shape: tuple[int, ...] = ()  # of stored vectors
    identity: dict[str, str] = field(default_factory=dict)
    live: bool = False  # it can be read once, as it arrives

    @property
    def stored(self) -> bool:
        return VECTORS in self.roles

    @property
    def model(self) -> ModelId | None:
        name, fingerprint = (self.identity.get(key) for key in ("model", "fingerprint"))
        return ModelId(name, fingerprint) if name and fingerprint else None


def chunk_rows(width: int) -> int:
    return _CHUNK_VALUES // max(64, width)


def identity_of(model: ModelId | None) -> dict[str, str]:
    name, fingerprint = (model.name, model.fingerprint) if model else ("", "")
    return {"format": FORMAT, "model": name, "fingerprint": fingerprint}


def column(values: Collection[Any]) -> NDArray[Any]:
    """The very objects. np.array would unpack a picture, and pad strings to the longest."""
    return np.fromiter(values, object, len(values))


def filled(value: object, count: int) -> NDArray[Any]:
    values = np.empty(count, object)
    values.fill(value)  # np.full would make a copy of a string for each row
    return values


def length(chunk: Columns) -> int:
    return len(next(iter(chunk.values())))


def take(chunk: Columns, kept: NDArray[np.bool_]) -> Columns:
    return chunk if kept.all() else {role: values[kept] for role, values in chunk.items()}


def strings(values: NDArray[Any]) -> list[str]:
    """Cells as text. One that is missing or NaN is empty."""
    return [cell if type(cell) is str else _string(cell) for cell in values.tolist()]


def _string(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None or cell != cell else str(cell)
