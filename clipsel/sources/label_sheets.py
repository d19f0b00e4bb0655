"""The cells of a file of labels, read and written so that a spreadsheet changes none of them."""

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from clipsel.errors import InputError
from clipsel.files import guarded, reading, replacing
from clipsel.sources.chunks import column
from clipsel.sources.keys import Key
from clipsel.sources.roles import Roles, listed, plain_name
from clipsel.sources.tables import Columns, Table, table_of
from clipsel.sources.text_tables import Sheet, open_sheet

# What a spreadsheet would save as another number, a date, a time or a truth value.
_MONTH_OR_UNIT = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*|[ap]m|[et]"
_CONVERTED = rf"(?:(?![1-9]\d{{0,10}}$|0$)(?=.*\d)(?:[\W\d]|{_MONTH_OR_UNIT})++|true|false)$"
_IS_CONVERTED = re.compile(rf"(?!'){_CONVERTED}", re.IGNORECASE)
_GUARD = re.compile(rf"(^|;)'(?=[\s\"]*[=+\-@])|^'(?={_CONVERTED})", re.IGNORECASE)
_SPELLED_OUT = re.compile(r"\\([nrt]|x[0189][0-9a-f]|x7f|u20[26][0-9a-f])")
# LibreOffice splits at commas, semicolons and tabs alike, whichever the file uses.
_NEEDS_QUOTES = re.compile('[,;\t"\r\n]')


class LabelRow(NamedTuple):
    number: int  # as a spreadsheet shows it
    item: str
    label: str
    text: str
    question: str = ""
    overflow: str = ""  # the cells after the text that are under no heading
    asked: str = ""  # yes if clipsel chose the item, and no if a person did

    @property
    def names(self) -> set[str]:
        """What the item's name may have been before it was made safe."""
        bare = unguarded(self.item)
        raw = _SPELLED_OUT.sub(lambda found: codecs.decode(found[0], "unicode_escape"), bare)
        return {self.item, bare, raw}

    @property
    def keys(self) -> list[Key]:
        """The item's key. An overflow is a note, or the rest of a text that was split."""
        texts = [self.text, self.text + self.overflow] if self.overflow else [self.text]
        return [Key.parse(text) for text in texts]


class LabelSheet:
    """All cells of a file with the columns item and label, also those that people have added."""

    def __init__(self, path: str, *, exists: bool = True) -> None:
        self.path = path
        self.rows: list[LabelRow] = []
        self._header: list[str] = []
        self._cells = [self._header]
        self._delimiter = ","
        if exists:
            with reading(path):
                self._read()

    def append(self, cells: Mapping[str, object]) -> None:
        self._add_columns(cells)
        self._cells.append([_cell(cells.get(name, "")) for name in self._columns])

    def update(self, row: LabelRow, cells: Mapping[str, object]) -> None:
        self._add_columns(cells)
        for name, value in cells.items():
            self._cells[row.number - 1][self._columns.index(name)] = _cell(value)

    def write(self, columns: Iterable[str]) -> None:
        """Save the file, with at least these columns."""
        self._add_columns(columns)
        lines = [self._delimiter.join(map(self._quoted, cells)) + "\n" for cells in self._cells]
        with replacing(self.path) as file:
            # Without the byte order mark, a spreadsheet would misread the names.
            file.write("".join(lines).encode("utf-8-sig"))

    @property
    def _columns(self) -> list[str]:
        return [plain_name(name) for name in self._header]

    def _add_columns(self, names: Iterable[str]) -> None:
        present = self._columns
        new = [name for name in names if name not in present]
        self._header += new
        for row in self.rows if new else ():
            self._pad(row.number)

    def _pad(self, number: int) -> None:
        cells = self._cells[number - 1]
        cells += [""] * (len(self._header) - len(cells))

    def _quoted(self, cell: str) -> str:
        if _NEEDS_QUOTES.search(cell) or self._delimiter in cell:
            return '"' + cell.replace('"', '""') + '"'
        return cell

    def _read(self) -> None:
        if not _is_utf8(Path(self.path).read_bytes()):  # --encoding is for the sources alone
            raise InputError(
                f"{self.path} is not UTF-8 text: open it in a spreadsheet, and save it as CSV UTF-8"
            )
        sheet = Sheet(self.path, ("item", "label", "text"))
        self._header = sheet.header
        columns = self._columns
        if columns.count("item") != 1 or columns.count("label") != 1:
            raise InputError(
                f"{self.path} is no file of labels, which needs the columns item and label. "
                f"It has: {listed(sheet.header)}"
            )
        rows = [_row_of(number, columns, cells) for number, cells in sheet.rows()]
        self.rows = [row for row in rows if row.item or row.label]  # any other is somebody's note
        self._cells = list(sheet.cells())
        self._header = self._cells[sheet.header_row - 1]
        self._delimiter = sheet.delimiter
        for row in self.rows:
            self._pad(row.number)


def _is_utf8(content: bytes) -> bool:
    try:
        return "\0" not in content.decode()  # UTF-16 without a mark decodes, with NULs
    except UnicodeError:
        return False


def _row_of(number: int, columns: list[str], cells: list[str]) -> LabelRow:
    own = dict(zip(columns, cells, strict=True))
    after_text = columns.index("text") + 1 if "text" in columns else len(columns)
    unheaded = takewhile(lambda at: not columns[at], range(after_text, len(columns)))
    return LabelRow(
        number=number,
        item=own["item"],
        label=unguarded(own["label"].strip()),
        text=own.get("text", ""),
        question=unguarded(own.get("question", "").strip()),
        overflow="".join(f";{cells[at]}" for at in unheaded).rstrip(";"),
        asked=own.get("asked", "").strip().casefold(),
    )


def open_sheet_or_labels(path: str, roles: Roles) -> Table:
    """Open a sheet. A file of labels holds its texts without their guards, or names pictures."""

    def read(content: bool) -> Iterator[Columns]:
        for columns in table.read(content):
            yield {**columns, "texts": column(map(unguarded, columns["texts"]))}

    table = open_sheet(path, roles)
    if "item" not in table.header or table.roles.get("texts") != "text":
        return table
    head = next(table.read(False), None)
    if head is None or not Key.parse(head["texts"][0]).is_digest:
        return replace(table, read=read)
    rows = LabelSheet(path).rows
    cells = {"paths": [unguarded(row.item) for row in rows], "labels": [row.label for row in rows]}
    # Its paths count from where the run was that wrote it.
    return replace(table_of(table.name, cells, folder=""), path=path)


def unguarded(cell: str) -> str:
    """Return a cell without the apostrophes that kept a spreadsheet from changing it."""
    return _GUARD.sub(r"\1", cell) if "'" in cell else cell


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return str(value)
    cell = guarded(value)
    return "'" + cell if _IS_CONVERTED.match(cell) else cell
