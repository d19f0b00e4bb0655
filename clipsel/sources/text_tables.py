"""Tables that are text: CSV, TSV, JSON Lines, and lists with a text or a path on each line.

All of them stream, and every cell stays text: 007 and NA are labels.
"""

import csv
import json
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from clipsel.decoding.texts import read_lines
from clipsel.errors import InputError, Unreadable, cause
from clipsel.files import ENCODING, not_text, printable_path
from clipsel.sources.folders import ITEM_SUFFIXES
from clipsel.sources.tables import Columns, Roles, Table, column, in_chunks, listed, plain_name

_HEAD_ROWS, _HEAD_RECORDS, _HEAD_LINES, _HEAD_CHARACTERS = 50, 1000, 20, 2**14
_MAX_CELL = 2**24
_LEAST_LINES = 4  # what a class needs
_PIPE_BYTES = 2**16
_LOSSLESS = "surrogateescape"  # a file's name need not be valid text
_ONES, _ZEROS = ("1", "1.0", "True"), ("0", "0.0", "False")
_SUFFIX = "|".join(map(re.escape, ITEM_SUFFIXES))
_PATH_AND_REST = re.compile(rf'"?(.+?(?:{_SUFFIX}))"?(?:([\s,;]+)(.*))?', re.IGNORECASE)


class Sheet:
    """A delimited file, as a program or a spreadsheet saves it."""

    def __init__(self, path: str, known: Collection[str], encoding: str = ENCODING) -> None:
        """Take the delimiter and the header row that show most of the `known` names."""
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
        with open(path, encoding=encoding, errors="replace", newline="") as file:
            head = list(islice(file, _HEAD_ROWS))
        if not (first := next(filter(str.strip, head), "")):
            raise InputError(f"{path} is empty: a table needs a header and rows")
        if "\0" in first:
            raise InputError(f"{path} holds NUL bytes, so it is {not_text(encoding)}")
        usual, tried = "," if path.lower().endswith(".csv") else "\t", []
        for delimiter in ",;\t|":
            rows = list(csv.reader(head, delimiter=delimiter, skipinitialspace=True))
            header = _header_among(rows, known)
            is_usual = delimiter == usual and len(header) > 1
            full_rows = sum(len(row) == len(header) > 1 for row in rows)
            merit = _hits(header, known), is_usual, full_rows, len(header)
            tried.append((merit, delimiter, header, rows.index(header) + 1))
        _, self.delimiter, self.header, self.header_row = max(tried, key=lambda each: each[0])
        self._path, self._encoding = path, encoding
        self._quoting: Any = csv.QUOTE_MINIMAL
        if self.delimiter == "\t" and not self._is_quoted():
            self._quoting = csv.QUOTE_NONE

    def cells(self) -> Iterator[list[str]]:
        with open(self._path, encoding=self._encoding, newline="") as file:
            dialect = {"delimiter": self.delimiter, "quoting": self._quoting}
            yield from csv.reader(file, skipinitialspace=True, strict=True, **dialect)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row that holds something, with its number as a spreadsheet shows it."""
        width, number = len(self.header), self.header_row
        try:
            for number, cells in islice(enumerate(self.cells(), 1), self.header_row, None):
                if len(cells) != width:
                    if "".join(cells[width:]).strip():
                        raise InputError(
                            f"row {number} of {self._path} has {len(cells)} cells, and its header "
                            f"{width}: put a cell that holds {self.delimiter!r} in double quotes"
                        )
                    cells = (cells + [""] * width)[:width]
                if cells != self.header and "".join(cells).strip():
                    yield number, cells
        except csv.Error as error:
            raise InputError(
                f"row {number + 1} of {self._path} has a stray or unclosed quote ({cause(error)}): "
                "put the cell in double quotes, and double those inside it"
            ) from error

    def _is_quoted(self) -> bool:
        """Tell whether a TSV file has quoting. Most have none, and a quote must swallow no row."""
        tabs = len(self.header) - 1
        with suppress(csv.Error):
            for cells in self.cells():
                lines = "\t".join(cells).replace("\r", "\n").split("\n")
                if lines[1:] and lines[0].count("\t") == lines[-1].count("\t") == tabs:
                    return False
            return True
        return False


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
    sheet = Sheet(path, roles.known_names(), roles.encoding)
    if _hits(sheet.header, roles.known_names()) <= roles.by_number:  # it may have no header
        starts_with_path = roles.named.get("labels") != "1" and roles.named.get("paths", "1") == "1"
        if starts_with_path and "texts" not in roles.named and lists_paths(path, roles.encoding):
            return open_paths(path, roles)
        if roles.by_number:  # a separator at the end of each row makes no column
            numbers = [str(n + 1) for n in range(len(sheet.header))]
            sheet.header, sheet.header_row = [*numbers[:-1], sheet.header[-1] and numbers[-1]], 0
    return _table(path, sheet.header, lambda: (row for _, row in sheet.rows()), roles)


def open_json_lines(path: str, roles: Roles) -> Table:
    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        with open(path, encoding=roles.encoding) as file:
            for number, line in enumerate(file, 1):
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

    def rows() -> Iterator[list[Any]]:
        seen, known = set(header), roles.known_names()
        for number, record in records():
            if not seen.issuperset(record):
                if late := known.intersection(map(plain_name, record.keys() - seen)):
                    raise InputError(
                        f"'{min(late)}' first appears in line {number} of {path}: "
                        f"give that key in one of the first {_HEAD_RECORDS:,} records too"
                    )
                seen.update(record)
            yield list(map(record.get, header))

    header = list({key: None for _, each in islice(records(), _HEAD_RECORDS) for key in each})
    if not header:
        raise InputError(f"{path} is empty: a table needs one JSON object on each line")
    return _table(path, header, rows, roles)


def _table(
    path: str, header: list[str], rows: Callable[[], Iterator[list[Any]]], roles: Roles
) -> Table:
    def hot_column(row: list[Any]) -> str | None:
        """Name the spare column with a 1, or give '' for none; but None unless the rest hold 0."""
        marked = [at for at in spare if str(row[at]).strip() not in _ZEROS]
        if len(marked) == 1 and str(row[marked[0]]).strip() in _ONES:
            return header[marked[0]]
        return None if marked else ""

    def read(_: bool) -> Iterator[Columns]:
        for some in in_chunks(rows()):
            chunk = {role: column([row[at] for row in some]) for role, at in places.items()}
            for role, cells in chunk.items():
                if not {list, dict}.isdisjoint(map(type, cells)):
                    raise InputError(f"'{found[role]}' in {path} holds several values, not one")
            yield chunk | {"labels": column(map(hot_column, some))} if is_one_hot else chunk

    found = roles.of_items(path, header)
    places = {role: header.index(name) for role, name in found.items()}
    spare = [at for at, name in enumerate(header) if name not in ("", "id", *found.values())]
    head = map(hot_column, islice(rows(), _HEAD_RECORDS))
    if is_one_hot := "labels" not in found and len(spare) > 1 and None not in head:
        found["labels"] = listed(header[at] for at in spare)
    return Table(printable_path(path), found, read, None, header, path, os.path.dirname(path))


def open_text(path: str, roles: Roles) -> Table:
    """Open a .txt file as a list of paths or of texts. Raise Unreadable where it is no text."""

    def read(_: bool) -> Iterator[Columns]:
        for lines in in_chunks(read_lines(path, roles.encoding)):
            names = [f"{name}:{number}" for number, _ in lines]
            yield {"items": column(names), "texts": column([text for _, text in lines])}

    if roles.by_number and all("\t" in line for line in _head(path, roles.encoding) if line):
        return open_sheet(path, roles)
    if lists_paths(path, roles.encoding):
        return open_paths(path, roles)
    name, count = printable_path(path), sum(1 for _ in read_lines(path, roles.encoding))
    if not count:
        raise Unreadable("holds no text")
    return Table(name, {"items": "", "texts": ""}, read, count, path=path)


def open_paths(path: str | None, roles: Roles, *, live: bool = False) -> Table:
    """Open a file, or else stdin, whose lines hold a path and then perhaps a label or columns.

    A live table reads nothing yet, and never waits to fill a chunk.
    """

    def line_chunks() -> Iterator[list[str]]:
        if path is None:
            yield from _arriving_lines() if live else in_chunks(piped)
            return
        with open(path, encoding=roles.encoding, errors=_LOSSLESS) as file:
            yield from in_chunks(file)

    def read(_: bool) -> Iterator[Columns]:
        for lines in line_chunks():
            if rows := [_cells(line, folder, bool(header)) for line in lines if line.strip()]:
                yield {
                    role: column([row[at] if at < len(row) else "" for row in rows])
                    for role, at in places.items()
                }

    piped = [] if path or live else [line for arrived in _arriving_lines() for line in arrived]
    head = _head(path, roles.encoding) if path else piped[:_HEAD_LINES]
    folder = os.path.dirname(path or "")
    named = {role: n for role, n in roles.named.items() if role in ("labels", "groups")}
    places = {role: int(number) - 1 for role, number in named.items() if number.isdecimal()}
    width = max((len(_cells(line, folder, bool(places))) for line in head), default=1)
    if width == 2:
        places.setdefault("labels", 1)
    places = {role: at for role, at in places.items() if 0 < at < width} | {"paths": 0}
    header = [str(at + 1) for at in range(width)] if width > 2 else []
    found = {role: header[at] if header else "" for role, at in places.items()}
    return Table(
        printable_path(path or "stdin"), found, read, None, header, path, folder, live=live
    )


def _cells(line: str, folder: str, by_spaces: bool) -> list[str]:
    """Split a line at what follows its path. A single space parts columns only `by_spaces`."""
    line = line.strip()
    found = _PATH_AND_REST.fullmatch(line)
    if found and not found[3]:
        return [found[1]]
    if (not found or "." in found[3]) and os.path.isfile(os.path.join(folder, line)):
        return [line]  # as in "a.jpg copy.png"
    if not found:
        found = re.fullmatch(r"(\S+)(\s+)(.*)", line)
        if not found or not os.path.isfile(os.path.join(folder, found[1])):
            return [line]
    path, gap, *cells = found.groups()
    if delimiter := gap.strip(" ")[:1]:
        cells = next(csv.reader(cells, delimiter=delimiter, skipinitialspace=True))
    elif by_spaces or len(gap) > 1:
        cells = re.split(" {2,}" if len(gap) > 1 else " +", cells[0])
    return [path, *(printable_path(cell.strip('"')) for cell in cells)]


def lists_paths(path: str, encoding: str) -> bool:
    """Tell whether most of a file's first lines name files, be those there or not."""
    folder, lines = os.path.dirname(path), [line for line in _head(path, encoding) if line]
    return 2 * sum(_names_a_file(line, folder) for line in lines) > len(lines)


def lists_texts(path: str, encoding: str) -> bool:
    """Tell whether a file has a text on each line: prose is shorter, or has paragraphs."""
    lines = _head(path, encoding)
    return len(lines) >= _LEAST_LINES and all(lines)


def _head(path: str, encoding: str) -> list[str]:
    with suppress(OSError, UnicodeError), open(path, encoding=encoding, errors=_LOSSLESS) as file:
        lines = [file.readline(_HEAD_CHARACTERS) for _ in range(_HEAD_LINES)]
        return [line.strip() for line in "".join(lines).strip().split("\n")]
    return []


def _names_a_file(line: str, folder: str) -> bool:
    found = _PATH_AND_REST.fullmatch(line)
    if not found:  # a bare word is a text, even where a file has that name
        first = line.split()[0]
        is_address = first == line and "://" in line
        return is_address or ("/" in first and os.path.isfile(os.path.join(folder, first)))
    # A sentence may end in a file's name, but has spaces before any slash.
    is_one_word = " " not in re.split(r"[/\\]", found[1])[0]
    return is_one_word or os.path.isfile(os.path.join(folder, found[1]))


def _arriving_lines() -> Iterator[list[str]]:
    if sys.stdin is None:
        raise InputError("'-' reads paths from stdin, which is closed")
    rest = b""
    while block := sys.stdin.buffer.read1(_PIPE_BYTES):  # type: ignore[union-attr]
        *lines, rest = re.split(rb"[\r\n\0]", rest + block)
        if len(rest) > _PIPE_BYTES:
            raise InputError("stdin holds no list of paths: give one path on each line")
        yield [os.fsdecode(line).lstrip("\ufeff") for line in lines]
    yield [os.fsdecode(rest).lstrip("\ufeff")]
