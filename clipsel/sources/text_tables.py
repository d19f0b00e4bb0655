"""Tables that are text: CSV, TSV and JSON Lines.

All of them stream, and every cell stays text: 007 and NA are labels.
"""

import csv
import json
import os
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from clipsel.errors import InputError, cause
from clipsel.files import ENCODING, not_text, printable_path
from clipsel.sources.chunks import column
from clipsel.sources.line_lists import lists_paths, open_paths
from clipsel.sources.roles import Roles, listed, plain_name
from clipsel.sources.tables import Columns, Table, in_chunks
from clipsel.sources.tag_cells import HotColumns, with_lists_as_labels

_HEAD_ROWS = 50  # room for a title and notes above the header
_HEAD_RECORDS = 1000  # they show the keys, as a writer may leave out those with no value
_MAX_CELL = 2**24  # characters: it holds a book, and still stops at an unclosed quote
_ESCAPED_QUOTES = (
    'It has quotes written as \\", as Spark does: '
    "there, write it with .option('escape', '\"'), or as Parquet"
)

Rows = Iterator[tuple[int, list[Any]]]  # each with its number in the file, from 1


class _Reading(NamedTuple):
    """How a file's first rows look with one delimiter."""

    merit: tuple[int, bool, int, int]
    delimiter: str
    header: list[str]
    header_row: int


class Sheet:
    """A delimited file, as a program or a spreadsheet saves it."""

    def __init__(self, path: str, known: Collection[str], encoding: str = ENCODING) -> None:
        """Take the delimiter and the header row that show most of the `known` names."""
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
        with open(path, encoding=encoding, errors="replace", newline="") as file:
            head = list(islice(file, _HEAD_ROWS))
        first = next((line for line in head if line.strip()), "")
        if not first:
            raise InputError(f"{path} is empty: a table needs a header and rows")
        if "\0" in first:
            raise InputError(f"{path} holds NUL bytes, so it is {not_text(encoding)}")
        usual = "," if path.lower().endswith(".csv") else "\t"
        readings = [_try(delimiter, head, known, usual) for delimiter in ",;\t|"]
        best = max(readings, key=lambda reading: reading.merit)
        self.delimiter = best.delimiter
        self.header = best.header
        self.header_row = best.header_row
        self._path = path
        self._encoding = encoding
        self._quoting: Any = csv.QUOTE_MINIMAL
        if self.delimiter == "\t" and not self._is_quoted():
            self._quoting = csv.QUOTE_NONE

    def cells(self) -> Iterator[list[str]]:
        with open(self._path, encoding=self._encoding, newline="") as file:
            yield from csv.reader(
                file,
                delimiter=self.delimiter,
                quoting=self._quoting,
                skipinitialspace=True,
                strict=True,
            )

    def rows(self) -> Rows:
        """Yield each row that holds something, with its number as a spreadsheet shows it."""
        width = len(self.header)
        number = self.header_row
        try:
            for number, cells in islice(enumerate(self.cells(), start=1), self.header_row, None):
                if len(cells) != width:
                    cells = self._fitted(number, cells)
                if cells != self.header and "".join(cells).strip():
                    yield number, cells
        except csv.Error as error:
            raise InputError(
                f"row {number + 1} of {self._path} has a stray or unclosed quote ({cause(error)}): "
                + self._way_out("put the cell in double quotes, and double those inside it")
            ) from error

    def drop_header(self) -> None:
        """Take the first row for data, and number the columns from 1."""
        has_last_name = bool(self.header[-1])
        self.header = [str(at + 1) for at in range(len(self.header))]
        if not has_last_name:  # a separator at the end of each row makes no column
            self.header[-1] = ""
        self.header_row = 0

    def _fitted(self, number: int, cells: list[str]) -> list[str]:
        width = len(self.header)
        if "".join(cells[width:]).strip():
            raise InputError(
                f"row {number} of {self._path} has {len(cells)} cells, and its header "
                f"{width}: "
                + self._way_out(f"put a cell that holds {self.delimiter!r} in double quotes")
            )
        return (cells + [""] * width)[:width]

    def _way_out(self, usual: str) -> str:
        with open(self._path, encoding=self._encoding, errors="replace") as file:
            has_escapes = any('\\"' in line for line in file)
        return f"{usual}. {_ESCAPED_QUOTES}" if has_escapes else usual

    def _is_quoted(self) -> bool:
        """Tell whether a TSV file has quoting. Most have none, and a quote must swallow no row."""
        tabs = len(self.header) - 1
        try:
            for cells in self.cells():
                lines = "\t".join(cells).replace("\r", "\n").split("\n")
                if len(lines) > 1 and lines[0].count("\t") == lines[-1].count("\t") == tabs:
                    return False
        except csv.Error:
            return False
        return True


def _try(delimiter: str, head: list[str], known: Collection[str], usual: str) -> _Reading:
    rows = list(csv.reader(head, delimiter=delimiter, skipinitialspace=True))
    header = _header_among(rows, known)
    is_usual = delimiter == usual and len(header) > 1
    full_rows = sum(len(row) == len(header) > 1 for row in rows)
    merit = (_hits(header, known), is_usual, full_rows, len(header))
    return _Reading(merit, delimiter, header, header_row=rows.index(header) + 1)


def _header_among(rows: list[list[str]], known: Collection[str]) -> list[str]:
    """Find the header among the first rows. A title may stand above it."""
    filled = [row for row in rows if "".join(row).strip()]
    named = [row for row in filled if _hits(row, known)]
    sure = [row for row in named if _hits(row, known) > 1]
    first = [row for row in filled[:1] if row in named]
    wide = [row for row in filled if sum(map(bool, row)) > 1]
    return (sure or first or wide or named or filled or rows)[0]


def _hits(row: list[str], known: Collection[str]) -> int:
    return len({name for name in map(plain_name, row) if name in known})


def open_sheet(path: str, roles: Roles) -> Table:
    known = roles.known_names()
    sheet = Sheet(path, known, roles.encoding)
    # A cell may be a known name by chance, and numbers in the flags suggest that it is.
    chance_hits = 1 if roles.by_number else 0
    if _hits(sheet.header, known) <= chance_hits:  # it may have no header
        named = roles.named
        starts_with_path = named.get("labels") != "1" and named.get("paths", "1") == "1"
        if starts_with_path and "texts" not in named and lists_paths(path, roles.encoding):
            return open_paths(path, roles)
        if roles.by_number:
            sheet.drop_header()
    return _table(path, sheet.header, sheet.rows, roles, first_row=sheet.header_row + 1)


def open_json_lines(path: str, roles: Roles) -> Table:
    def rows() -> Rows:
        seen = set(header)
        known = roles.known_names()
        for number, record in _json_records(path, roles.encoding):
            if not seen.issuperset(record):
                if late := known.intersection(map(plain_name, record.keys() - seen)):
                    raise InputError(
                        f"'{min(late)}' first appears in line {number} of {path}: "
                        f"give that key in one of the first {_HEAD_RECORDS:,} records too"
                    )
                seen.update(record)
            yield number, list(map(record.get, header))

    head = islice(_json_records(path, roles.encoding), _HEAD_RECORDS)
    header = list(dict.fromkeys(key for _, record in head for key in record))
    if not header:
        raise InputError(f"{path} is empty: a table needs one JSON object on each line")
    return _table(path, header, rows, roles, first_row=1)


def _json_records(path: str, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    with open(path, encoding=encoding) as file:
        for number, line in enumerate(file, start=1):
            try:
                record = json.loads(line)  # unlike msgspec, it takes the NaN that Python writes
            except (ValueError, RecursionError):
                record = None
            if isinstance(record, dict):
                yield number, record
            elif line.strip():
                raise InputError(
                    f"line {number} of {path} is not one JSON object: write one on each line"
                )


def _table(
    path: str, header: list[str], rows: Callable[[], Rows], roles: Roles, first_row: int
) -> Table:
    def spare_cells(row: list[Any]) -> list[Any]:
        return [row[at] for at in spare]

    def read(_: bool) -> Iterator[Columns]:
        for some in in_chunks(rows()):
            columns = {role: column([row[at] for _, row in some]) for role, at in places.items()}
            for role, cells in columns.items():
                if {list, dict}.isdisjoint(map(type, cells)):
                    continue
                if role != "labels":
                    raise InputError(f"'{found[role]}' in {path} holds several values, not one")
                columns[role] = with_lists_as_labels(cells, found[role], path)
            if hot:
                columns["labels"] = column(hot.label(spare_cells(row)) for _, row in some)
            columns["numbers"] = np.array([number for number, _ in some]) - first_row
            yield columns

    found = roles.of_items(path, header)
    places = {role: header.index(name) for role, name in found.items()}
    spare = [at for at, name in enumerate(header) if name not in ("", "id", *found.values())]
    hot = None
    if "labels" not in found:
        head = (spare_cells(row) for _, row in islice(rows(), _HEAD_RECORDS))
        hot = HotColumns.among(spare_cells(header), head, roles.settings.tags)
    if hot:
        found["labels"] = listed(spare_cells(header))
    folder = os.path.dirname(path)
    return Table(
        printable_path(path), found, read, header=header, path=path, folder=folder, hot=hot
    )
