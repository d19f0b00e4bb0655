"""The CSV files in which people write labels: suspects to correct, and questions to answer.

A row names an item, and its `text` cell says what the item was when the row was written: the
text itself, or a short digest of a picture or a stored vector.
"""

import codecs
import os
import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clipsel.decoding.texts import read_text
from clipsel.errors import InputError, Unreadable
from clipsel.files import StrPath, csv_text, guarded, plain, reading, replacing
from clipsel.items import Item, Vectors
from clipsel.sources.tables import Columns, Roles, Table, column, listed, plain_name, table_of
from clipsel.sources.text_tables import Sheet, open_sheet

DIGEST = re.compile(r"\((picture|vector) [0-9a-f]{8}\)")

# What a spreadsheet would save as another number, a date, a time or a truth value.
_MONTH_OR_UNIT = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*|[ap]m|[et]"
_CONVERTED = rf"(?:(?![1-9]\d{{0,10}}$|0$)(?=.*\d)(?:[\W\d]|{_MONTH_OR_UNIT})++|true|false)$"
_IS_CONVERTED = re.compile(rf"(?!'){_CONVERTED}", re.IGNORECASE)
_GUARD = re.compile(rf"(^|;)'(?=[\s\"]*[=+\-@])|^'(?={_CONVERTED})", re.IGNORECASE)
_SPELLED = re.compile(r"\\([nrt]|x[0189][0-9a-f]|x7f|u20[26][0-9a-f])")
_MISSING = (
    "no item is named '{name}'. Give the sources that the file was written for, or delete the row"
)
_CHANGED = (
    "'{name}' is no longer the item in the row's text cell, so its source has changed. "
    "Delete the row, or clear that cell to label the item as it is now"
)
_AMBIGUOUS = "{count} items are named '{name}'. Give each an id of its own"


class LabelRow(NamedTuple):
    number: int  # as a spreadsheet shows it
    item: str
    label: str
    text: str


class LabelFile:
    """A file with the columns item, label and text. Writing keeps all that people typed in it."""

    def __init__(self, path: StrPath, *, missing_ok: bool = False) -> None:
        self.path, self._missing_ok = os.fspath(path), missing_ok
        self._read()

    def match(
        self, items: Sequence[Item], vectors: Sequence[Vectors | None] | Vectors | None = None
    ) -> dict[int, LabelRow]:
        """Find the row of each item that has one, by the item's place in `items`.

        It is enough to pass the items that have one of `names`, with their vectors [N, D] if they
        are stored rows. A row is refused if its item is missing, has changed or is one of two.
        """
        named = defaultdict[LabelRow, dict[int, str]](dict)  # what each namesake now is
        for place, item in enumerate(items):
            for row in self.names.get(item.name, ()):
                named[row][place] = _describe(item, None if vectors is None else vectors[place])
        found: dict[int, LabelRow] = {}
        for row in self.rows:
            same = {place: now for place, now in named[row].items() if _is_same(row.text, now)}
            distinct = len({items[place].path or now or place for place, now in same.items()})
            if distinct != 1:
                problem = _AMBIGUOUS if same else _CHANGED if named[row] else _MISSING
                raise self.error(row, problem.format(name=row.item, count=distinct))
            for place in same:
                earlier = found.get(place, row)
                if earlier.label and row.label and earlier.label != row.label:
                    raise self.error(row, f"'{row.item}' gets a second label. Delete one row")
                found[place] = earlier if earlier.label else row
        return found

    def add(
        self,
        items: Sequence[Item],
        labels: Sequence[str],
        vectors: Vectors | None = None,
        *,
        columns: Mapping[str, Sequence[object]] | None = None,
        overwrite: bool = False,
    ) -> int:
        """Add a row for each item that has none, save the file, and return how many were added.

        `columns` has further cells for the new rows. With `overwrite`, an item that already has a
        row gets its new label there.
        """
        self._read()  # somebody may have typed in it since
        cells, more, header, length = self._cells, columns or {}, self._header, len(self._cells)
        header += [n for n in ("item", "label", *more, "text") if n not in map(plain_name, header)]
        names = list(map(plain_name, header))
        for row in self.rows:
            cells[row.number - 1] += [""] * (len(names) - len(cells[row.number - 1]))
        for place, (item, label) in enumerate(zip(items, labels, strict=True)):
            text = _describe(item, None if vectors is None else vectors[place])
            rows = [row for row in self.names.get(item.name, ()) if _is_same(row.text, text)]
            if not rows:
                new = {name: values[place] for name, values in more.items()}
                new |= {"item": item.name, "label": label, "text": text}
                cells.append([_cell(new.get(name, "")) for name in names])
            for row in rows if overwrite else ():
                cells[row.number - 1][names.index("label")] = _cell(label)
        with replacing(self.path) as file:
            # Without the byte order mark, a spreadsheet would misread the names.
            file.write(csv_text(cells, self._delimiter).encode("utf-8-sig"))
        self._read()
        return len(cells) - length

    def error(self, row: LabelRow, problem: str) -> InputError:
        return InputError(f"row {row.number} of {self.path}: {problem}")

    def _read(self) -> None:
        self.rows: list[LabelRow] = []
        self.names: dict[str, list[LabelRow]] = {}  # the rows that may stand for an item's name
        self._header: list[str] = []
        self._cells, self._delimiter = [self._header], ","
        if self._missing_ok and not (os.path.exists(self.path) and os.path.getsize(self.path)):
            return
        with reading(self.path):
            sheet = Sheet(self.path, ("item", "label", "text"))
            header = list(map(plain_name, sheet.header))
            if header.count("item") != 1 or header.count("label") != 1:
                raise InputError(
                    f"{self.path} is no file of labels, which needs the columns item and label. "
                    f"It has: {listed(sheet.header)}"
                )
            for number, cells in sheet.rows():
                own = dict(zip(header, cells, strict=True))
                label = _unguarded(own["label"].strip())
                if own["item"] or label:  # or else the row is somebody's note
                    self.rows.append(LabelRow(number, own["item"], label, own.get("text", "")))
                    for name in _spellings(own["item"]):
                        self.names.setdefault(name, []).append(self.rows[-1])
            self._cells, self._delimiter = list(sheet.cells()), sheet.delimiter
        self._header = self._cells[sheet.header_row - 1]


def open_sheet_or_labels(path: str, roles: Roles) -> Table:
    """Open a sheet. A file of labels holds its texts without their guards, or names pictures."""

    def read(content: bool) -> Iterator[Columns]:
        return (c | {"texts": column(map(_unguarded, c["texts"]))} for c in table.read(content))

    table = open_sheet(path, roles)
    if "item" not in table.header or table.roles.get("texts") != "text":
        return table
    if not DIGEST.match(next(table.read(False), {"texts": [""]})["texts"][0]):
        return replace(table, read=read)
    rows = LabelFile(path).rows  # its paths count from where the run was that wrote it
    cells = {"paths": [_unguarded(row.item) for row in rows], "labels": [row.label for row in rows]}
    return replace(table_of(table.name, cells, folder=""), path=path)


def _describe(item: Item, vector: Vectors | None) -> str:
    """Return an item's text or the digest of its content, or '' where neither is at hand."""
    with suppress(OSError, Unreadable):
        if item.text is not None:
            return item.text
        if item.path is not None and item.modality == "text":
            return read_text(item.path)
        if picture := Path(item.path).read_bytes() if item.path else item.picture:
            return _digest("picture", picture if isinstance(picture, bytes) else picture.tobytes())
    if vector is not None and re.search(r":\d+$", item.name):  # any other name is the row's own id
        return _digest("vector", np.packbits(np.diff(vector) > 0).tobytes())  # rounding keeps it
    return ""


def _digest(kind: str, content: bytes) -> str:
    return f"({kind} {zlib.crc32(content):08x})"


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return str(value)
    cell = guarded(value)
    return "'" + cell if _IS_CONVERTED.match(cell) else cell


def _unguarded(cell: str) -> str:
    """Return a cell without the apostrophes that kept a spreadsheet from changing it."""
    return _GUARD.sub(r"\1", cell) if "'" in cell else cell


def _spellings(cell: str) -> set[str]:
    """Return what a cell may have been before it was made safe."""
    bare = _unguarded(cell)
    return {cell, bare, _SPELLED.sub(lambda found: codecs.decode(found[0], "unicode_escape"), bare)}


def _is_same(written: str, now: str) -> bool:
    """Compare like with like: a picture's row also fits the vector that was exported from it."""
    then_kind, now_kind = (found and found[1] for found in map(DIGEST.match, (written, now)))
    if not written.strip() or not now or then_kind != now_kind:
        return True
    texts = (unicodedata.normalize("NFC", text).replace("'", "") for text in (written, now))
    return len({plain(" ".join(text.split())) for text in texts}) == 1
