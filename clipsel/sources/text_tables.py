"""Tables that are text: CSV, TSV, JSON Lines, and lists with a text or a path on each line.

All of them stream, and every cell stays text: 007 and NA are labels.
"""

import csv
import json
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

from clipsel.decoding.texts import read_lines
from clipsel.errors import InputError, Unreadable, cause
from clipsel.files import ENCODING, not_text, printable_path
from clipsel.sources.columns import Columns, Roles, Table, column, in_chunks, listed, plain_name
from clipsel.sources.folders import PICTURE_SUFFIXES, TEXT_SUFFIXES

_DELIMITERS = ",;\t|"
_HEAD_ROWS, _HEAD_RECORDS, _HEAD_LINES, _HEAD_CHARACTERS = 50, 1000, 20, 2**14
_MAX_CELL = 2**24
_LEAST_LINES = 4  # what a class needs
_PIPE_BYTES = 2**16
_ONES, _ZEROS = ("1", "1.0", "True"), ("0", "0.0", "False")
_SUFFIX = "|".join(map(re.escape, (*PICTURE_SUFFIXES, *TEXT_SUFFIXES)))
_PATH_AND_REST = re.compile(rf'"?(.+?(?:{_SUFFIX}))"?(?:([\s,;]+)(.*))?', re.IGNORECASE)


@dataclass(frozen=True)
class Sheet:
    """A delimited file, as a program or a spreadsheet saves it."""

    path: str
    encoding: str
    delimiter: str
    header: list[str]
    header_row: int  # from 1, or 0 where there is none
    quoted: bool = True
    full_rows: int = 0  # among the first, those that have as many cells as the header

    @classmethod
    def of(cls, path: str, known: Collection[str], encoding: str = ENCODING) -> Self:
        """Take the delimiter and the header row that show most of the `known` names."""
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
        usual = "," if path.lower().endswith(".csv") else "\t"
        sheet = max(
            (cls(path, encoding, each, [], 0)._with_header(known) for each in _DELIMITERS),
            key=lambda each: (
                _hits(each.header, known),
                each.delimiter == usual and len(each.header) > 1,
                each.full_rows,
                len(each.header),
            ),
        )
        if not any(sheet.header):
            raise InputError(f"{path} is empty: a table needs a header and rows")
        return replace(sheet, quoted=sheet.delimiter != "\t" or sheet._is_quoted())

    def cells(self, *, strict: bool = True) -> Iterator[list[str]]:
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        errors = "strict" if strict else "replace"
        with open(self.path, encoding=self.encoding, errors=errors, newline="") as file:
            yield from csv.reader(
                file,
                delimiter=self.delimiter,
                skipinitialspace=True,
                quoting=quoting,
                strict=strict,
            )

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row that holds something, with its number as a spreadsheet shows it."""
        width, number = len(self.header), self.header_row
        try:
            for number, cells in islice(enumerate(self.cells(), 1), self.header_row, None):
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

    def _with_header(self, known: Collection[str]) -> Self:
        """Find the header among the first rows. A title may stand above it."""
        try:
            head = list(islice(self.cells(strict=False), _HEAD_ROWS))
        except csv.Error:
            return self
        rows = [(row, number) for number, row in enumerate(head, 1) if "".join(row).strip()]
        if rows and "\0" in "".join(rows[0][0]):
            raise InputError(f"{self.path} holds NUL bytes, so it is {not_text(self.encoding)}")
        sure = [each for each in rows if _hits(each[0], known) > 1]
        first = [each for each in rows[:1] if _hits(each[0], known)]
        wide = [each for each in rows if sum(map(bool, each[0])) > 1]
        named = [each for each in rows if _hits(each[0], known)]
        header, number = (sure or first or wide or named or rows or [([], 0)])[0]
        full_rows = sum(len(row) == len(header) > 1 for row, _ in rows)
        return replace(self, header=header, header_row=number, full_rows=full_rows)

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


def open_sheet(path: str, roles: Roles) -> Table:
    known = roles.known_names()
    sheet = Sheet.of(path, known, roles.encoding)
    starts_with_path = roles.named.get("labels") != "1" and roles.named.get("paths", "1") == "1"
    has_header = _hits(sheet.header, known) > roles.by_number
    may_be_list = not has_header and starts_with_path and "texts" not in roles.named
    if may_be_list and lists_paths(path, roles.encoding):
        return open_paths(path, roles)
    if not has_header and roles.by_number:
        numbers = [str(number + 1) for number in range(len(sheet.header))]
        sheet = replace(sheet, header=numbers, header_row=0)
    try:
        return _table(path, sheet.header, lambda: (row for _, row in sheet.rows()), roles)
    except InputError as error:
        with open(path, encoding=roles.encoding, errors="surrogateescape") as file:
            if any(re.search("[\udc80-\udcff]", line) for line in file):  # say both at once
                raise InputError(f"{error}. It is also {not_text(roles.encoding)}") from error
        raise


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
        seen = set(header)
        for number, record in records():
            if not seen.issuperset(record):
                late = [key for key in record if key not in seen]
                if found := Roles(roles.settings).known_names().intersection(map(plain_name, late)):
                    raise InputError(
                        f"'{min(found)}' first appears in line {number} of {path}: "
                        f"give that key in one of the first {_HEAD_RECORDS:,} records too"
                    )
                seen.update(late)
            yield list(map(record.get, header))

    head = islice(records(), _HEAD_RECORDS)
    header = list(dict.fromkeys(key for _, record in head for key in record))
    if not header:
        raise InputError(f"{path} is empty: a table needs one JSON object on each line")
    return _table(path, header, rows, roles)


def _table(
    path: str, header: list[str], rows: Callable[[], Iterator[list[Any]]], roles: Roles
) -> Table:
    found = roles.of_items(path, header)
    places = {role: header.index(name) for role, name in found.items()}
    spare = [at for at, name in enumerate(header) if name not in ("", "id", *found.values())]

    def hot_column(row: list[Any]) -> str | None:
        """Name the spare column with a 1, or give '' for none; but None unless the rest hold 0."""
        marked = [at for at in spare if str(row[at]).strip() not in _ZEROS]
        if len(marked) == 1 and str(row[marked[0]]).strip() in _ONES:
            return header[marked[0]]
        return None if marked else ""

    head = map(hot_column, islice(rows(), _HEAD_RECORDS))
    is_one_hot = "labels" not in found and len(spare) > 1 and None not in head

    def chunks(_: bool) -> Iterator[Columns]:
        for some in in_chunks(rows()):
            chunk = {role: column([row[at] for row in some]) for role, at in places.items()}
            for role, cells in chunk.items():
                if not {list, dict}.isdisjoint(map(type, cells)):
                    raise InputError(f"'{found[role]}' in {path} holds several values, not one")
            yield chunk | {"labels": column(map(hot_column, some))} if is_one_hot else chunk

    folder = os.path.dirname(path) if "paths" in found else None
    own = found | {"labels": listed(header[at] for at in spare)} if is_one_hot else found
    return Table(printable_path(path), own, chunks, path=path, header=header, folder=folder)


def _hits(row: list[str], known: Collection[str]) -> int:
    return len({name for name in map(plain_name, row) if name in known})


def open_text(path: str, roles: Roles) -> Table:
    """Open a .txt file as a list of paths or of texts. Raise Unreadable where it is no text."""
    if roles.by_number and all("\t" in line for line in _head(path, roles.encoding) if line):
        return open_sheet(path, roles)
    if lists_paths(path, roles.encoding):
        return open_paths(path, roles)
    name, count = printable_path(path), sum(1 for _ in read_lines(path, roles.encoding))
    if not count:
        raise Unreadable("holds no text")

    def chunks(_: bool) -> Iterator[Columns]:
        for lines in in_chunks(read_lines(path, roles.encoding)):
            names = [f"{name}:{number}" for number, _ in lines]
            yield {"items": column(names), "texts": column([text for _, text in lines])}

    return Table(name, {"items": "", "texts": ""}, chunks, count, path)


def open_paths(path: str, roles: Roles) -> Table:
    def groups() -> Iterator[list[str]]:
        with open(path, encoding=roles.encoding, errors="surrogateescape") as file:
            yield from in_chunks(file)

    head, folder = _head(path, roles.encoding), os.path.dirname(path)
    return replace(_list(printable_path(path), head, groups, folder, roles), path=path)


def open_stdin(roles: Roles, *, live: bool) -> Table:
    """Open the paths on stdin. A live table reads nothing yet, and never waits to fill a chunk."""
    if live:
        return replace(_list("stdin", [], _arriving_lines, "", roles), live=True)
    lines = [line for arrived in _arriving_lines() for line in arrived]
    return _list("stdin", lines[:_HEAD_LINES], lambda: in_chunks(lines), "", roles)


def _list(
    name: str, head: list[str], groups: Callable[[], Iterator[list[str]]], folder: str, roles: Roles
) -> Table:
    """Make a table of lines that hold a path, and then perhaps a label or several columns."""
    named = {role: n for role, n in roles.named.items() if role in ("labels", "groups")}
    places = {role: int(number) - 1 for role, number in named.items() if number.isdecimal()}
    widest = max((_cells(line, folder, bool(places)) for line in head), key=len, default=[])
    if len(widest) == 2 and "labels" not in places:
        places["labels"] = 1
    places = {role: at for role, at in places.items() if 0 < at < len(widest)} | {"paths": 0}
    by_spaces = len(widest) > 2
    header = [str(at + 1) for at in range(len(widest))] if by_spaces else []

    def chunks(_: bool) -> Iterator[Columns]:
        for lines in groups():
            if rows := [_cells(line, folder, by_spaces) for line in lines if line.strip()]:
                yield {
                    role: column([row[at] if at < len(row) else "" for row in rows])
                    for role, at in places.items()
                }

    found = {role: header[at] if by_spaces else "" for role, at in places.items()}
    return Table(name, found, chunks, header=header, folder=folder)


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
    path, gap, rest = found.groups()
    cells: Sequence[str] = [rest]
    if delimiter := gap.strip(" ")[:1]:
        cells = next(csv.reader([rest], delimiter=delimiter, skipinitialspace=True))
    elif by_spaces or len(gap) > 1:
        cells = re.split(" {2,}" if len(gap) > 1 else " +", rest)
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
    with (
        suppress(OSError, UnicodeError),
        open(path, encoding=encoding, errors="surrogateescape") as file,
    ):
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
