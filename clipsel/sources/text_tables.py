"""CSV, TSV and JSON Lines, streamed. Every cell stays text: 007 and NA are labels."""

import csv
import json
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

from clipsel.errors import InputError, cause
from clipsel.files import ENCODING, NOT_UTF8, printable_path
from clipsel.sources.columns import PATHS, Columns, Table, column
from clipsel.sources.lists import in_chunks, lists_paths, open_paths
from clipsel.sources.roles import Roles, plain_name

METADATA_FILES = ("metadata.csv", "metadata.jsonl")

_DELIMITERS = ",;\t|"
_HEAD_ROWS = 50
_MAX_CELL = 2**24


@dataclass(frozen=True)
class Sheet:
    """A delimited file, as a program or a spreadsheet saves it."""

    path: str
    delimiter: str
    header: list[str]
    header_row: int  # from 1
    quoted: bool = True

    @classmethod
    def of(cls, path: str, known: Collection[str]) -> Self:
        """The delimiter and the header row are those that show most of the `known` names."""
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
        is_tsv = path.lower().endswith(".tsv")
        guesses = [cls(path, each, *_header(path, each, known)) for each in _DELIMITERS]
        sheet = max(guesses, key=lambda each: each._fit(known, "\t" if is_tsv else ","))
        if not any(sheet.header):
            raise InputError(f"{path} is empty: a table needs a header and rows")
        if sheet.delimiter == "\t" and not sheet._parses():  # most programs never quote TSV
            return replace(sheet, quoted=False)
        return sheet

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that holds something, with its number as a spreadsheet shows it."""
        width, number = len(self.header), self.header_row
        try:
            for number, cells in islice(enumerate(self._cells(), 1), self.header_row, None):
                if len(cells) != width:
                    if "".join(cells[width:]).strip():
                        raise InputError(
                            f"row {number} of {self.path} has {len(cells)} cells, and its header "
                            f"{width}: put a cell that holds {self.delimiter!r} in double quotes"
                        )
                    cells = (cells + [""] * width)[:width]
                if cells != self.header and "".join(cells).strip():
                    yield number, cells
        except csv.Error as error:
            raise InputError(
                f"row {number + 1} of {self.path} has a stray or unclosed quote ({cause(error)}): "
                "put the cell in double quotes, and double those inside it"
            ) from error

    def _cells(self) -> Iterator[list[str]]:
        quoting = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return _reader(self.path, self.delimiter, quoting=quoting, strict=True)

    def _parses(self) -> bool:
        try:
            return all(True for _ in self._cells())
        except csv.Error:
            return False

    def _fit(self, known: Collection[str], usual: str) -> tuple[int, bool, int]:
        is_usual = self.delimiter == usual and len(self.header) > 1
        return _hits(self.header, known), is_usual, len(self.header)


def open_sheet(path: str, roles: Roles) -> Table:
    known = roles.known_names()
    sheet = Sheet.of(path, known)
    if not _hits(sheet.header, known) and lists_paths(path):  # it has no header
        return open_paths(path)
    found = _assign(path, sheet.header, roles)
    places = {role: sheet.header.index(name) for role, name in found.items()}

    def chunks(_: bool) -> Iterator[Columns]:
        for rows in in_chunks(sheet.rows()):
            yield {role: column([row[at] for _, row in rows]) for role, at in places.items()}

    return _table(path, sheet.header, found, chunks)


def open_json_lines(path: str, roles: Roles) -> Table:
    head = islice(_records(path), 20 * _HEAD_ROWS)
    header = list(dict.fromkeys(key for _, record in head for key in record))
    if not header:
        raise InputError(f"{path} is empty: a table needs one JSON object on each line")
    found = _assign(path, header, roles)

    def cell(number: int, record: dict[str, Any], name: str) -> Any:
        if isinstance(value := record.get(name), list | dict):
            raise InputError(f"'{name}' in line {number} of {path} holds several values, not one")
        return value

    def chunks(_: bool) -> Iterator[Columns]:
        cells = ([cell(*each, name) for name in found.values()] for each in _records(path))
        for rows in in_chunks(cells):
            yield dict(zip(found, map(column, zip(*rows, strict=True)), strict=True))

    return _table(path, header, found, chunks)


def _assign(path: str, header: list[str], roles: Roles) -> dict[str, str]:
    describes_pictures = os.path.basename(path).lower() in METADATA_FILES
    return roles.of_items(path, header, ["file_name"] if describes_pictures else [])


def _table(path: str, header: list[str], found: dict[str, str], chunks: Any) -> Table:
    folder = os.path.dirname(path) if PATHS in found else None
    return Table(printable_path(path), found, chunks, path=path, header=header, folder=folder)


def _reader(path: str, delimiter: str, **options: Any) -> Iterator[list[str]]:
    with open(path, encoding=ENCODING, newline="") as file:
        yield from csv.reader(file, delimiter=delimiter, skipinitialspace=True, **options)


def _header(path: str, delimiter: str, known: Collection[str]) -> tuple[list[str], int]:
    """The header's cells, and its row from 1. A title may stand above it."""
    try:
        head = list(islice(_reader(path, delimiter), _HEAD_ROWS))
    except csv.Error:
        return [], 0
    rows = [(row, number) for number, row in enumerate(head, 1) if "".join(row).strip()]
    if rows and "\0" in "".join(rows[0][0]):
        raise InputError(f"{path} holds NUL bytes, so it is {NOT_UTF8}")
    sure = [each for each in rows if _hits(each[0], known) > 1]
    first = [each for each in rows[:1] if _hits(each[0], known)]
    wide = [each for each in rows if sum(map(bool, each[0])) > 1]
    named = [each for each in rows if _hits(each[0], known)]
    return (sure or first or wide or named or rows or [([], 0)])[0]


def _hits(row: list[str], known: Collection[str]) -> int:
    return len({name for name in map(plain_name, row) if name in known})


def _records(path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    with open(path, encoding=ENCODING) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)  # unlike msgspec, it takes the NaN that Python writes
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"line {number} of {path} is not one JSON object: write one on each line"
                )
            yield number, record
