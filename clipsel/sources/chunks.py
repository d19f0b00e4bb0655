"""Some records of a source, as columns. Reading a million stored rows makes no object for each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from clipsel.items import Batch, Flags, Indices, Item, Vectors

Cells = NDArray[Any]  # [N], of the type that the source gave them
Kind = tuple[str, str, str]  # split, modality, label


@dataclass(frozen=True)
class Chunk:
    """N records, with what is known about each. They hold vectors, paths, texts or pictures."""

    numbers: Indices  # each record's row in its table, from 0
    names: Cells  # only for show: keys.py says what a record is
    labels: Cells
    modalities: Cells
    splits: Cells
    groups: Cells | None = None
    paths: Cells | None = None
    texts: Cells | None = None
    pictures: Cells | None = None
    vectors: Vectors | None = None  # [N, D], at unit length
    shows_splits: bool = True  # items and exports carry the splits

    @classmethod
    def of(cls, batch: Batch) -> Self:
        """Make columns of a batch, whose items all have a group and a split if the first has."""
        items = batch.items
        return cls(
            numbers=np.arange(len(items)),
            names=column(item.name for item in items),
            labels=column(item.label for item in items),
            modalities=column(item.modality for item in items),
            splits=column(item.split for item in items),
            groups=None if items[0].group is None else column(item.group for item in items),
            vectors=batch.vectors,
            shows_splits=items[0].split is not None,
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def where(self, kept: Sequence[bool] | Flags) -> Self:
        kept = np.asarray(kept, bool)
        if kept.all():
            return self
        columns: dict[str, Any] = {
            name: cells[kept] for name, cells in vars(self).items() if isinstance(cells, np.ndarray)
        }
        return replace(self, **columns)

    def kinds(self) -> Iterator[Kind]:
        splits = self.splits.tolist()
        modalities = self.modalities.tolist()
        return zip(splits, modalities, strings(self.labels), strict=True)

    def items(self) -> list[Item]:
        fields: list[Iterable[Any]] = [  # in the order of Item's
            strings(self.names),
            strings(self.labels),
            strings(self.modalities),
            _strings_or_nones(self.paths),
            _strings_or_nones(self.texts),
            repeat(None) if self.pictures is None else self.pictures.tolist(),
            _strings_or_nones(self.groups),
            _strings_or_nones(self.splits if self.shows_splits else None),
        ]
        return list(map(Item, *fields))

    @property
    def stored_vectors(self) -> Vectors:
        assert self.vectors is not None, "these records are yet to be embedded"
        return self.vectors

    def batch(self) -> Batch:
        return Batch(self.items(), self.stored_vectors)


def _strings_or_nones(cells: Cells | None) -> Iterable[str | None]:
    return repeat(None) if cells is None else strings(cells)


def column(values: Iterable[Any]) -> Cells:
    """Hold the very objects. np.array would unpack a picture, and pad strings to the longest."""
    return np.fromiter(values, object)


def filled(value: object, count: int) -> Cells:
    return column([value]).repeat(count)  # np.full would make a copy of a string for each row


def strings(cells: Cells) -> list[str]:
    return [cell if type(cell) is str else string(cell) for cell in cells.tolist()]


def string(cell: object) -> str:
    """Return a cell as text. One that is missing or NaN is empty."""
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    is_nan = cell != cell
    return "" if cell is None or is_nan else str(cell)
