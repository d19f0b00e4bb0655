"""Any source of rows as a table of columns, and the rule for which column holds what."""

import codecs
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from clipsel.errors import InputError
from clipsel.files import ENCODING, reading
from clipsel.items import Origin
from clipsel.settings import Settings
from clipsel.sources.folders import ADDRESS, WITHOUT_HEADER, Listing, is_metadata, split_in, stem_of

CHUNK_ROWS = 8192  # of texts or paths

# Columns by role. A row holds embeddings [n, D], or texts, paths or pictures [n]; and what is known
# about it is in items (its name), labels, modalities, groups and splits [n].
Columns = dict[str, NDArray[Any]]
Row = TypeVar("Row")

_TEXT_NAMES = "texts sentence message utterance review tweet query question content caption"
_PATH_NAMES = (
    "image img picture file filename filepath file_path image_path image_name image_file_name "
    "image_id"
)
# For each role: its flag, the names of which the first wins, and those that count if alone.
_ROLES = {
    "embeddings": ("vector_column", "embeddings embedding", "vector vectors vec emb features"),
    "texts": ("text_column", "text", _TEXT_NAMES),
    "paths": ("path_column", "path file_name", _PATH_NAMES),
    "items": ("id_column", "items id", ""),
    "labels": ("label_column", "labels label", "class class_name category intent target"),
    "groups": ("group_column", "groups group group_id", ""),
    "splits": ("", "splits split", ""),
}
ABOUT_ROWS = ("labels", "groups", "splits")
_CHUNK_VALUES = 2**22
_SHOWN_NAMES = 30

_notes = logging.getLogger(__name__)


@dataclass(eq=False)
class Table:
    """Rows that are read a chunk at a time. `read(False)` may leave out vectors and pictures."""

    name: str
    roles: dict[str, str]  # the name of each role's column, or '' where it has none
    read: Callable[[bool], Iterator[Columns]]
    count: int | None = None  # where it is known without a pass
    header: Sequence[str] = ()  # the file's own column names
    path: str | None = None
    folder: str | None = None  # what its paths count from, if they were written and not found
    origin: Origin | None = None  # of its vectors, if it holds any
    live: bool = False  # it can be read once, as it arrives

    def __post_init__(self) -> None:
        self._version = _version_of(self.path)
        self._files_by_name: dict[str, list[str]] = defaultdict(list)
        self.lists_files = self.folder is not None and "paths" in self.roles
        self.spare_columns = set(self.header) - {"", *self.roles.values()}  # one may be the labels

    def chunks(self, *, content: bool) -> Iterator[Columns]:
        """Yield the rows, with their files located. Stop if the table's own file changes."""
        with reading(self.name):
            self._check_unchanged()
            for chunk in self.read(content):
                self._check_unchanged()
                if "paths" in chunk and self.folder is not None:
                    chunk["paths"] = column(map(self._located, strings(chunk["paths"])))
                yield chunk

    def paths(self) -> Iterator[str]:
        """Yield the files that the rows name."""
        for chunk in self.chunks(content=False) if "paths" in self.roles else ():
            yield from chunk["paths"]

    def find_files(self, roles: "Roles") -> None:
        """Where the first paths all lead nowhere, take them for names of files below the folder."""
        head, folder = list(islice(self.paths(), CHUNK_ROWS)), self.folder or ""
        if head and not any(os.path.isfile(path) or ADDRESS.match(path) for path in head):
            below = [path for path in roles.files if path.startswith(os.path.join(folder, ""))]
            for path in below or Listing(folder or ".", roles.settings.include, peek=False).items:
                for name in {os.path.basename(path), stem_of(path)}:
                    self._files_by_name[name].append(os.path.normpath(path))

    def _located(self, written: str) -> str:
        if not written or ADDRESS.match(written):
            return written
        folder, mended = self.folder or "", written.strip().replace("\\", "/")
        path = os.path.join(folder, written) if folder else written
        if mended != written and not os.path.lexists(path):  # as in a list made on Windows
            return self._located(mended)
        if not self._files_by_name:
            return path
        above, name = os.path.split(os.path.normpath(written))
        found = [p for p in self._files_by_name.get(name, ()) if os.path.dirname(p).endswith(above)]
        if len(found) > 1 and (split := split_in(stem_of(self.name))[0]):
            found = [p for p in found if split_in(os.path.dirname(p)[len(folder) :])[0] == split]
        if len(found) > 1:
            raise InputError(
                f"'{written}' in {self.name} may be {found[0]} or {found[1]}: "
                "write more of its path, or choose with --include"
            )
        return found[0] if found else path

    def _check_unchanged(self) -> None:
        if _version_of(self.path) != self._version:
            raise InputError(f"{self.name} changed while it was being read: run again")


@dataclass(frozen=True)
class Roles:
    """Finds columns by the user's flags, or else by their plain names."""

    settings: Settings
    labelled: bool = False  # queries need not have the columns that their examples have
    files: Sequence[str] = ()  # those among which the table lies, and which its `id` may name
    ignored: Collection[str] = ()  # the real paths of the run's own files, which are no tables

    def ignores(self, path: str) -> bool:
        return bool(self.ignored) and os.path.realpath(path) in self.ignored

    @property
    def named(self) -> dict[str, str]:
        flags = {role: getattr(self.settings, flag, None) for role, (flag, *_) in _ROLES.items()}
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
        plain = " ".join(f"{best} {others}" for _, best, others in _ROLES.values())
        return {*plain.split(), *map(plain_name, self.named.values())}

    def of_export(self, header: Sequence[str], own: dict[str, str]) -> dict[str, str]:
        """Find the columns of a file that clipsel wrote. Flags may be meant for other files."""
        names = [*own.items(), *self.named.items()]
        return {role: name for role, name in names if role in own and name in header}

    def of_vectors(self, file: str, header: Sequence[str], matrices: list[str]) -> dict[str, str]:
        found = self.find(file, header, ["embeddings", "items", *ABOUT_ROWS])
        if "embeddings" not in found and len(matrices) != 1:
            raise cannot_tell(file, header, "vectors", "--vector-column")
        return found if "embeddings" in found else found | {"embeddings": matrices[0]}

    def of_items(
        self, file: str, header: Sequence[str], sure: Sequence[str] = ()
    ) -> dict[str, str]:
        """Find the columns of a table of items. One `sure` to hold pictures beats a text."""
        # A plain `id` often starts anew in each file, so it names items only on request.
        asked = [role for role in ("texts", "paths", "items") if role in self.named]
        contents = [] if {"texts", "paths"} & set(asked) else ["texts", "paths"]
        found = self.find(file, header, [*asked, *contents, *ABOUT_ROWS])
        if is_metadata(file):
            sure = sure or [name for name in header if name.endswith("file_name")]
        if self.files and not found.keys() & {"texts", "paths"}:
            sure = sure or [name for name in header if plain_name(name) == "id"]
        rest = [name for name in header if name and name not in found.values()]
        if contents and len(sure) == 1:
            found.pop("texts", None)
            found["paths"] = sure[0]
        elif contents and self.by_number and len(rest) == 1 and rest[0].isdecimal():
            found["texts"] = rest[0]
        if ("texts" in found) == ("paths" in found):
            labels = ", and the labels with --label-column" * ("labels" not in found)
            flags = f"either --text-column or --path-column{labels}. {WITHOUT_HEADER}"
            flags += ". A text that is not UTF-8 also needs --encoding"
            raise cannot_tell(file, header, "items", flags)
        return found

    def find(self, file: str, header: Sequence[str], roles: Sequence[str]) -> dict[str, str]:
        found, named = dict[str, str](), self.named
        for role in sorted(roles, key=lambda role: role not in named):  # the flags choose first
            if role in named:
                names = [name for name in header if name == named[role]]
                names += [name for name in header if plain_name(name) == plain_name(named[role])]
                names += [name for n, name in enumerate(header, 1) if str(n) == named[role]]
            else:
                names = _plain_choices(role, [n for n in header if n not in found.values()])
            if names and header.count(names[0]) > 1:
                raise InputError(f"{file} has two columns named '{names[0]}': rename one")
            if names:
                found[role] = names[0]
            elif role in named:
                lack = f"{file} has no column '{named[role]}'. It has: {listed(header)}"
                if self.labelled or role not in ABOUT_ROWS:
                    raise InputError(lack)
                _notes.warning("%s.", lack)
        return found


def _plain_choices(role: str, header: list[str]) -> list[str]:
    _, winning, others = map(str.split, _ROLES[role])
    best = [name for each in winning for name in header if plain_name(name) == each]
    possible = [name for name in header if plain_name(name) in others]
    return best or (possible if len(possible) == 1 else [])


def _version_of(path: str | None) -> tuple[int, int, int] | None:
    status = os.stat(path) if path and os.path.exists(path) else None
    return status and (status.st_ino, status.st_size, status.st_mtime_ns)


def cannot_tell(file: str, header: Sequence[str], what: str, flags: str) -> InputError:
    return InputError(
        f"cannot tell which column of {file} holds the {what}: "
        f"name one of [{listed(header)}] with {flags}"
    )


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def listed(names: Iterable[str]) -> str:
    shown = [name[:40] for name in names if name]
    return ", ".join(shown[:_SHOWN_NAMES]) + ", ..." * (len(shown) > _SHOWN_NAMES)


def chunk_rows(width: int) -> int:
    """Return how many rows a chunk has, of vectors this wide or, for 0, of anything else."""
    return _CHUNK_VALUES // max(64, width) if width else CHUNK_ROWS


def in_chunks(rows: Iterable[Row], size: int = 0) -> Iterator[list[Row]]:
    rows = iter(rows)
    while chunk := list(islice(rows, size or CHUNK_ROWS)):
        yield chunk


def table_of(name: str, cells: dict[str, list[Any]], folder: str | None = None) -> Table:
    """Make a table of columns that are already in memory."""

    def read(_: bool) -> Iterator[Columns]:
        for values in zip(*map(in_chunks, cells.values()), strict=True):
            yield dict(zip(cells, map(column, values), strict=True))

    return Table(name, dict.fromkeys(cells, ""), read, length(cells), folder=folder)


def column(values: Iterable[Any]) -> NDArray[Any]:
    """Hold the very objects. np.array would unpack a picture, and pad strings to the longest."""
    return np.fromiter(values, object)


def filled(value: object, count: int) -> NDArray[Any]:
    return column([value]).repeat(count)  # np.full would make a copy of a string for each row


def length(chunk: Mapping[str, Sized]) -> int:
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
