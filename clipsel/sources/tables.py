"""Any source of rows as a table, which hands out its cells as the file has them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from clipsel.errors import InputError
from clipsel.files import reading
from clipsel.items import Origin
from clipsel.sources.chunks import Cells, column, strings
from clipsel.sources.folders import ADDRESS
from clipsel.sources.locating import Locator
from clipsel.sources.roles import Roles
from clipsel.sources.tag_cells import HotColumns

# Enough rows that numpy's calls cost little, and few enough that memory does not grow with a file.
CHUNK_ROWS = 8192  # of texts or paths
_CHUNK_VALUES = 2**22  # of vectors: 16 MB as float32
_LEAST_WIDTH = 64  # below it, the names and labels of a chunk outweigh its vectors

# A file's own columns, by role; `Part.records` makes a Chunk of them. A row holds embeddings
# [n, D], or texts, paths or pictures [n]; and what is known about it is in items (its name),
# labels, modalities, groups and splits [n]. A file that may have empty rows also gives numbers [n].
Columns = Mapping[str, Cells]
Row = TypeVar("Row")


@dataclass(eq=False)
class Table:
    """Rows that are read some at a time. `read(False)` may leave out vectors and pictures."""

    name: str
    roles: dict[str, str]  # the name of each role's column, or '' where it has none
    read: Callable[[bool], Iterator[Columns]]
    count: int | None = None  # where it is known without a pass
    header: Sequence[str] = ()  # the file's own column names
    path: str | None = None
    folder: str | None = None  # what its paths count from, if they were written and not found
    origin: Origin | None = None  # of its vectors, if it holds any
    live: bool = False  # it can be read once, as it arrives
    hot: HotColumns | None = None  # the columns of 0 and 1 that give its labels

    def __post_init__(self) -> None:
        self._version = _version_of(self.path)
        self._locator = Locator(self.name, self.folder or "")
        self.lists_files = self.folder is not None and "paths" in self.roles
        self.spare_columns = set(self.header) - {"", *self.roles.values()}  # one may be the labels

    def columns(self, *, content: bool) -> Iterator[Columns]:
        """Yield the rows, with their files located. Stop if the table's own file changes."""
        with reading(self.name):
            self._check_unchanged()
            for columns in self.read(content):
                self._check_unchanged()
                if "paths" in columns and self.folder is not None:
                    paths = map(self._locator.locate, strings(columns["paths"]))
                    columns = {**columns, "paths": column(paths)}
                yield columns

    def paths(self) -> Iterator[str]:
        """Yield the files that the rows name."""
        if "paths" in self.roles:
            for columns in self.columns(content=False):
                yield from columns["paths"]

    def find_files(self, roles: Roles) -> None:
        """Where the first paths all lead nowhere, take them for names of files below the folder."""
        head = list(islice(self.paths(), CHUNK_ROWS))
        if head and not any(os.path.isfile(path) or ADDRESS.match(path) for path in head):
            cells = (columns["paths"] for columns in self.read(False))
            self._locator.search_below(roles, (path for some in cells for path in strings(some)))

    def _check_unchanged(self) -> None:
        if _version_of(self.path) != self._version:
            raise InputError(f"{self.name} changed while it was being read: run again")


def _version_of(path: str | None) -> tuple[int, int, int] | None:
    if not path or not os.path.exists(path):
        return None
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def chunk_rows(width: int) -> int:
    """Return how many rows a chunk has, of vectors this wide or, for 0, of anything else."""
    return _CHUNK_VALUES // max(_LEAST_WIDTH, width) if width else CHUNK_ROWS


def in_chunks(rows: Iterable[Row], size: int = 0) -> Iterator[list[Row]]:
    rows = iter(rows)
    while chunk := list(islice(rows, size or CHUNK_ROWS)):
        yield chunk


def table_of(name: str, cells: dict[str, list[Any]], folder: str | None = None) -> Table:
    """Make a table of columns that are already in memory."""

    def read(_: bool) -> Iterator[Columns]:
        pieces = [in_chunks(values) for values in cells.values()]
        for some in zip(*pieces, strict=True):
            yield {role: column(values) for role, values in zip(cells, some, strict=True)}

    return Table(name, dict.fromkeys(cells, ""), read, count=length(cells), folder=folder)


def length(columns: Mapping[str, Sized]) -> int:
    return len(next(iter(columns.values())))
