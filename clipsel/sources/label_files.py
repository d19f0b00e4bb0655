"""The CSV files in which people write labels: suspects to correct, and questions to answer.

A row names an item, and its `text` cell says what the item was when the row was written: the
text itself, or a short digest of a picture or a stored vector.
"""

import codecs
import logging
import os
import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import structs

from clipsel.decoding.texts import read_text
from clipsel.errors import InputError, Unreadable, cause
from clipsel.files import NOT_UTF8, StrPath, csv_text, guarded, plain, replacing
from clipsel.items import Item, Vectors
from clipsel.sources.columns import Roles, Table, listed, plain_name
from clipsel.sources.text_tables import Sheet, open_sheet

COLUMNS = ("item", "label", "text")
DIGEST = re.compile(r"\((picture|vector) [0-9a-f]{8}\)")

# What a spreadsheet would save as another number, a date, a time or a truth value.
_MONTH_OR_UNIT = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*|[ap]m|[et]"
_CONVERTED = rf"(?:(?![1-9]\d{{0,10}}$|0$)(?=.*\d)(?:[\W\d]|{_MONTH_OR_UNIT})++|true|false)$"
_IS_CONVERTED = re.compile(rf"(?!'){_CONVERTED}", re.IGNORECASE)
_GUARD = re.compile(rf"(^|;)'(?=[\s\"]*[=+\-@])|^'(?={_CONVERTED})", re.IGNORECASE)
_SPELLED = re.compile(r"\\([nrt]|x[0189][0-9a-f]|x7f|u20[26][0-9a-f])")
_NUMBERED = re.compile(r":\d+$")

_notes = logging.getLogger(__name__)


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

    @property
    def names(self) -> set[str]:
        """The names of the items that the rows may stand for."""
        return {name for row in self.rows for name in _spellings(row.item)}

    def match(
        self, items: Sequence[Item], vectors: Sequence[Vectors | None] | Vectors | None = None
    ) -> dict[int, LabelRow]:
        """Find the row of each item that has one, by the item's place in `items`.

        It is enough to pass the items that have one of `names`, with their vectors [N, D] if they
        are stored rows. A row is refused if its item is missing, has changed or is one of two.
        """
        wanted, places = self.names, defaultdict(list)
        for place, item in enumerate(items):
            if item.name in wanted:
                places[item.name].append(place)
        found: dict[int, LabelRow] = {}
        for row in self.rows:
            named = next((places[name] for name in _spellings(row.item) if name in places), [])
            texts = {n: describe(items[n], None if vectors is None else vectors[n]) for n in named}
            same = [place for place in named if _is_same(row.text, texts[place])]
            self._check(row, named, {items[n].path or texts[n] or n for n in same})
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
        cells, more = self._cells, columns or {}
        header = self._widened(["item", "label", *more, "text"])
        known = defaultdict(list)
        for row in self.rows:
            for name in _spellings(row.item):
                known[name].append(row)
        length = len(cells)
        for place, (item, label) in enumerate(zip(items, labels, strict=True)):
            text = describe(item, None if vectors is None else vectors[place])
            rows = [row for row in known[item.name] if _is_same(row.text, text)]
            if not rows:
                new = {name: values[place] for name, values in more.items()}
                new |= {"item": item.name, "label": label, "text": text}
                cells.append([_cell(new.get(name, "")) for name in header])
            for row in rows if overwrite else ():
                cells[row.number - 1][header.index("label")] = _cell(label)
        with replacing(self.path) as file:
            # Without the byte order mark, a spreadsheet would misread the names.
            file.write(csv_text(cells, self._delimiter).encode("utf-8-sig"))
        self._read()
        return len(cells) - length

    def error(self, row: LabelRow, problem: str) -> InputError:
        return InputError(f"row {row.number} of {self.path}: {problem}")

    def _check(self, row: LabelRow, named: list[int], distinct: set[str | int]) -> None:
        if not named:
            raise self.error(
                row,
                f"no item is named '{row.item}'. "
                "Name the sources as in the run that wrote the file, or delete the row",
            )
        if not distinct:
            raise self.error(
                row,
                f"'{row.item}' is no longer the item in the row's text cell, so its source has "
                "changed. Delete the row, or clear that cell to label the item as it is now",
            )
        if len(distinct) > 1:
            raise self.error(
                row, f"{len(distinct)} items are named '{row.item}'. Give each an id of its own"
            )

    def _read(self) -> None:
        self.rows: list[LabelRow] = []
        self._cells: list[list[str]] = [[]]
        self._delimiter, self._header_row = ",", 1
        try:
            if self._missing_ok and not (os.path.exists(self.path) and os.path.getsize(self.path)):
                return
            sheet = Sheet.of(self.path, COLUMNS)
            header = [plain_name(name) for name in sheet.header]
            if header.count("item") != 1 or header.count("label") != 1:
                raise InputError(
                    f"{self.path} is no file of labels, which needs the columns item and label. "
                    f"It has: {listed(sheet.header)}"
                )
            for number, cells in sheet.rows():
                row = dict(zip(header, cells, strict=True))
                label = unguarded(row["label"].strip())
                if row["item"] or label:  # or else the row is somebody's note
                    self.rows.append(LabelRow(number, row["item"], label, row.get("text", "")))
            self._cells = list(sheet.cells())
            self._delimiter, self._header_row = sheet.delimiter, sheet.header_row
        except UnicodeError as error:
            raise InputError(f"{self.path} is {NOT_UTF8}") from error
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {cause(error)}") from error

    def _widened(self, names: Iterable[str]) -> list[str]:
        """Add the columns that the file lacks, and return the header's plain names."""
        header = self._cells[self._header_row - 1]
        header += [name for name in names if name not in map(plain_name, header)]
        for row in self.rows:
            cells = self._cells[row.number - 1]
            cells += [""] * (len(header) - len(cells))
        return [plain_name(name) for name in header]


def corrected_labels(
    files: list[LabelFile], items: list[Item], vectors: list[Vectors | None], classes: set[str]
) -> dict[int, str]:
    """Return the label that the files give to an item, by its place. They must all agree."""
    corrected: dict[int, str] = {}
    for file in files:
        found = file.match(items, vectors)
        for place, row in found.items():
            if corrected.setdefault(place, row.label) != row.label:
                raise file.error(row, f"an earlier file gives '{row.item}' another label")
        labels = [row.label for row in found.values()]
        if new := sorted(set(labels) - classes - {""}):
            _notes.warning("%s brings new classes: %s.", file.path, listed(new))
        if "" in labels:
            _notes.warning("%s leaves out %d item(s).", file.path, labels.count(""))
    return corrected


def as_source(table: Table, roles: Roles) -> Table:
    """Read a table that clipsel wrote as its texts without their guards, or as its pictures."""
    if "item" not in table.header or table.roles.get("texts") != "text":
        return table
    first = next(table.chunks(False), {}).get("texts", [""])[0]
    if DIGEST.match(first):  # its paths count from where the run was that wrote it
        settings = structs.replace(roles.settings, text_column=None, path_column="item")
        table = replace(open_sheet(table.path or "", replace(roles, settings=settings)), folder="")
    return table.mapped("texts", unguarded).mapped("paths", unguarded)


def describe(item: Item, vector: Vectors | None = None) -> str:
    """Return an item's text or the digest of its content, or '' where neither is at hand."""
    with suppress(OSError, Unreadable):
        if item.text is not None:
            return item.text
        if item.path is not None and item.modality == "text":
            return read_text(item.path)
        if item.path is not None:
            return _digest("picture", Path(item.path).read_bytes())
        if item.picture is not None:
            is_bytes = isinstance(item.picture, bytes)
            return _digest("picture", item.picture if is_bytes else item.picture.tobytes())
    if vector is not None and _NUMBERED.search(item.name):  # any other name is the row's own id
        return _digest("vector", np.packbits(np.diff(vector) > 0).tobytes())  # rounding keeps it
    return ""


def unguarded(cell: str) -> str:
    """Return a cell without the apostrophes that kept a spreadsheet from changing it."""
    return _GUARD.sub(r"\1", cell) if "'" in cell else cell


def _digest(kind: str, content: bytes) -> str:
    return f"({kind} {zlib.crc32(content):08x})"


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return str(value)
    cell = guarded(value)
    return "'" + cell if _IS_CONVERTED.match(cell) else cell


def _spellings(cell: str) -> list[str]:
    """List what a cell may have been before it was made safe."""
    bare = unguarded(cell)
    unspelled = _SPELLED.sub(lambda found: codecs.decode(found[0], "unicode_escape"), bare)
    return list(dict.fromkeys([cell, bare, unspelled]))


def _is_same(written: str, now: str) -> bool:
    """Compare like with like: a picture's row also fits the vector that was exported from it."""
    then_kind, now_kind = (found and found[1] for found in map(DIGEST.match, (written, now)))
    if not written.strip() or not now or then_kind != now_kind:
        return True
    texts = (unicodedata.normalize("NFC", text).replace("'", "") for text in (written, now))
    return len({plain(" ".join(text.split())) for text in texts}) == 1
