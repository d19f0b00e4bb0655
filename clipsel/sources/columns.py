"""Any source of rows as named columns, and the rule for which of a file's columns holds what."""

import codecs
import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from clipsel.errors import InputError
from clipsel.files import ENCODING
from clipsel.items import Origin
from clipsel.settings import Settings

CHUNK_ROWS = 8192  # of texts or paths
ADDRESS = re.compile(r"[a-zA-Z][\w+.-]+://|data:")

# Columns by role. A row holds embeddings [n, D], or texts, paths or pictures [n]; and what is known
# about it is in items (its name), labels, modalities, groups and splits [n].
Columns = dict[str, NDArray[Any]]
Row = TypeVar("Row")

# For each role: the names that win, and those that count if only one of them is there.
_PLAIN_NAMES = {
    "embeddings": ("embeddings embedding", "vector vectors vec emb features"),
    "texts": (
        "text",
        "texts sentence message utterance review tweet query question content caption",
    ),
    "paths": (
        "path file_name",
        "image img picture image_path file_path filepath filename file image_file_name "
        "image_name image_id",
    ),
    "items": ("items id", ""),
    "labels": ("labels label", "class class_name category intent target"),
    "groups": ("groups group group_id", ""),
    "splits": ("splits split", ""),
}
_CHUNK_VALUES = 2**22
_SHOWN_NAMES = 30

_notes = logging.getLogger(__name__)


@dataclass(frozen=True)
class Table:
    """Rows that are read a chunk at a time. `chunks(False)` may leave out vectors and pictures."""

    name: str
    roles: Mapping[str, str]  # the name of each role's column, or '' where it has none
    chunks: Callable[[bool], Iterator[Columns]]
    count: int | None = None  # where it is known without a pass
    path: str | None = None
    header: Sequence[str] = ()  # the file's own column names
    folder: str | None = None  # what paths count from, if they were written and not found
    origin: Origin | None = None  # of stored vectors, if there are any
    live: bool = False  # it can be read once, as it arrives

    @property
    def stored(self) -> bool:
        return "embeddings" in self.roles

    @property
    def lists_files(self) -> bool:
        return self.folder is not None and "paths" in self.roles

    @property
    def spare_columns(self) -> list[str]:
        """The columns without a role. Any of them may be the labels."""
        return [name for name in self.header if name and name not in self.roles.values()]

    def paths(self) -> Iterator[str]:
        """Yield the files that the rows name."""
        for chunk in self.chunks(False) if "paths" in self.roles else ():
            yield from chunk["paths"]

    def mapped(self, role: str, function: Callable[[str], str]) -> Self:
        """Return the table with a function applied to each cell of one column."""

        def chunks(content: bool) -> Iterator[Columns]:
            for chunk in self.chunks(content):
                if role in chunk:
                    chunk[role] = column(map(function, strings(chunk[role])))
                yield chunk

        return replace(self, chunks=chunks)


@dataclass(frozen=True)
class Roles:
    """Finds columns by the user's flags, or else by their plain names."""

    settings: Settings
    labelled: bool = False  # queries need not have the columns that their examples have
    files: Sequence[str] = ()  # those among which the table lies, and which its `id` may name

    @property
    def named(self) -> dict[str, str]:
        flags = {
            "embeddings": self.settings.vector_column,
            "texts": self.settings.text_column,
            "paths": self.settings.path_column,
            "items": self.settings.id_column,
            "labels": self.settings.label_column,
            "groups": self.settings.group_column,
        }
        return {role: name for role, name in flags.items() if name is not None}

    @property
    def by_number(self) -> bool:
        return any(name.isdecimal() for name in self.named.values())

    @property
    def encoding(self) -> str:
        name = self.settings.encoding or ENCODING
        try:
            "".encode(name)
        except LookupError as error:
            raise InputError(f"--encoding {name} is unknown: try cp1252 or utf-16") from error
        return ENCODING if codecs.lookup(name).name == "utf-8" else name

    def known_names(self) -> set[str]:
        plain = " ".join(names for both in _PLAIN_NAMES.values() for names in both)
        return {*plain.split(), *map(plain_name, self.named.values())}

    def of_vectors(self, file: str, header: Sequence[str], matrices: list[str]) -> dict[str, str]:
        found = self.find(file, header, ["embeddings", "items", "labels", "groups", "splits"])
        if "embeddings" not in found and len(matrices) != 1:
            raise InputError(
                f"cannot tell which column of {file} holds the vectors: name one of "
                f"[{listed(header)}] with --vector-column"
            )
        return found if "embeddings" in found else found | {"embeddings": matrices[0]}

    def of_items(
        self, file: str, header: Sequence[str], pictures: Collection[str] = ()
    ) -> dict[str, str]:
        """Find the columns of a table of items. One known to hold `pictures` wins over a text."""
        contents = [role for role in ("texts", "paths") if role in self.named]
        # A plain `id` often starts anew in each file, so it names items only on request.
        names = ["items"] if "items" in self.named else []
        wanted = [*(contents or ["texts", "paths"]), *names, "labels", "groups", "splits"]
        found = self.find(file, header, wanted)
        sure = [name for name in header if name in pictures]
        if is_metadata(file):
            sure = sure or [name for name in header if name.endswith("file_name")]
        if self.files and not found.keys() & {"texts", "paths"}:
            sure = sure or [name for name in header if plain_name(name) == "id"]
        if len(sure) == 1 and not contents:
            found.pop("texts", None)
            found["paths"] = sure[0]
        rest = [name for name in header if name not in found.values()]
        if self.by_number and not contents and len(rest) == 1 and rest[0].isdecimal():
            found["texts"] = rest[0]
        if ("texts" in found) == ("paths" in found):
            labels = ", and the labels with --label-column" * ("labels" not in found)
            raise InputError(
                f"cannot tell which column of {file} holds the items: name one of "
                f"[{listed(header)}] with either --text-column or --path-column{labels}. "
                "Without a header, give the columns' numbers, from 1"
            )
        return found

    def find(self, file: str, header: Sequence[str], roles: Sequence[str]) -> dict[str, str]:
        found, named = {}, self.named
        for role in (each for each in roles if each in named):
            matches = [name for name in header if name == named[role]]
            matches += [name for name in header if plain_name(name) == plain_name(named[role])]
            matches += [name for number, name in enumerate(header, 1) if str(number) == named[role]]
            lack = f"{file} has no column '{named[role]}'. It has: {listed(header)}"
            if matches:
                found[role] = matches[0]
            elif self.labelled or role not in ("labels", "groups"):
                raise InputError(lack)
            else:
                _notes.warning("%s.", lack)
        for role in (each for each in roles if each not in named):
            free = [name for name in header if name not in found.values()]
            winning, others = (names.split() for names in _PLAIN_NAMES[role])
            best = [name for each in winning for name in free if plain_name(name) == each]
            possible = [name for name in free if plain_name(name) in others]
            if best or len(possible) == 1:
                found[role] = (best or possible)[0]
        for name in found.values():
            if header.count(name) > 1:
                raise InputError(f"{file} has two columns named '{name}': rename one")
        return found


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def is_metadata(path: str) -> bool:
    return stem_of(path).lower() == "metadata"


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def listed(names: Iterable[str]) -> str:
    shown = [name[:40] for name in names if name]
    return ", ".join(shown[:_SHOWN_NAMES]) + ", ..." * (len(shown) > _SHOWN_NAMES)


def chunk_rows(width: int) -> int:
    """Return how many rows a chunk has, of vectors this wide or, for 0, of anything else."""
    return _CHUNK_VALUES // max(64, width) if width else CHUNK_ROWS


def in_chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    rows = iter(rows)
    while chunk := list(islice(rows, CHUNK_ROWS)):
        yield chunk


def table_of(name: str, cells: Mapping[str, Sequence[Any]], folder: str | None = None) -> Table:
    """Make a table of columns that are already in memory."""

    def chunks(_: bool) -> Iterator[Columns]:
        for values in zip(*map(in_chunks, cells.values()), strict=True):
            yield dict(zip(cells, map(column, values), strict=True))

    return Table(name, dict.fromkeys(cells, ""), chunks, length(cells), folder=folder)


def column(values: Iterable[Any]) -> NDArray[Any]:
    """Hold the very objects. np.array would unpack a picture, and pad strings to the longest."""
    return np.fromiter(values, object)


def filled(value: object, count: int) -> NDArray[Any]:
    return column([value]).repeat(count)  # np.full would make a copy of a string for each row


def length(chunk: Mapping[str, Collection[Any]]) -> int:
    return len(next(iter(chunk.values())))


def take(chunk: Columns, kept: Sequence[bool] | NDArray[np.bool_]) -> Columns:
    kept = np.asarray(kept, bool)
    return chunk if kept.all() else {role: values[kept] for role, values in chunk.items()}


def strings(values: NDArray[Any]) -> list[str]:
    return [cell if type(cell) is str else string(cell) for cell in values.tolist()]


def string(cell: object) -> str:
    """Return a cell as text. One that is missing or NaN is empty."""
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None or cell != cell else str(cell)
