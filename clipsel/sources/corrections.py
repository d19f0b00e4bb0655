"""A CSV file of corrected labels, as a spreadsheet saves it."""

import codecs
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

from clipsel.errors import InputError, cause
from clipsel.files import NOT_UTF8, StrPath
from clipsel.sources.roles import listed, plain_name
from clipsel.sources.text_tables import Sheet

_COLUMNS = ("item", "label")
# What clipsel's CSV files add: a guard before formulas, and control characters spelled out.
_GUARD = re.compile(r"(^|;)'(?=[\s\"]*[=+\-@])")
_SPELLED = re.compile(r"\\([nrt]|x[0189][0-9a-f]|x7f|u20[26][0-9a-f])")


@dataclass(frozen=True)
class Corrections:
    path: str
    rows: list[tuple[int, str, str]]  # number, item, label

    @classmethod
    def read(cls, given: StrPath) -> Self:
        path = os.fspath(given)
        try:
            sheet = Sheet.of(path, _COLUMNS)
            header = [plain_name(name) for name in sheet.header]
            if any(header.count(name) != 1 for name in _COLUMNS):
                raise InputError(
                    f"{path} needs the columns item and label. It has: {listed(sheet.header)}"
                )
            item, label = map(header.index, _COLUMNS)
            return cls(path, [(n, row[item], row[label].strip()) for n, row in sheet.rows()])
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is {NOT_UTF8}") from error
        except OSError as error:
            raise InputError(f"cannot read {path}: {cause(error)}") from error

    def labels(
        self, sides: Iterable[Iterable[str]], classes: Collection[str]
    ) -> list[dict[str, str]]:
        """The new label by name, for each side's names. A row goes to the first side with it."""
        wanted = {form for _, item, _ in self.rows for form in _forms(item)}
        present = [wanted.intersection(names) for names in sides]
        found: list[dict[str, str]] = [{} for _ in present]
        for number, item, cell in self.rows:
            matches = [
                (side, f) for side, has in enumerate(present) for f in _forms(item) if f in has
            ]
            if not matches:
                raise InputError(
                    f"row {number} of {self.path}: no item is named '{item}'. "
                    "Name the sources as in the run that wrote the file, or delete the row"
                )
            side, name = matches[0]
            label = next(
                (form for form in _forms(cell) if form in classes), _GUARD.sub(r"\1", cell)
            )
            if found[side].setdefault(name, label) != label:
                raise InputError(f"row {number} of {self.path} gives '{item}' a second label")
        return found


def _forms(cell: str) -> list[str]:
    """What a cell may have been before it was made safe."""
    bare = _GUARD.sub(r"\1", cell)
    return [cell, bare, _SPELLED.sub(lambda m: codecs.decode(m[0], "unicode_escape"), bare)]
