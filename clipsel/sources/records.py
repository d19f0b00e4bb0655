"""A table in its place in a data set, and the rules for a row's name, label, group and split."""

import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clipsel.decoding.texts import read_text, tidy
from clipsel.errors import InputError, Unreadable, cause
from clipsel.files import printable_path
from clipsel.items import MODALITIES, Item, Skip, unit_rows
from clipsel.settings import Settings
from clipsel.sources import columns, folders
from clipsel.sources.columns import ADDRESS, Columns, Table, column, filled, length, string, strings
from clipsel.sources.folders import HELD_OUT, Place, modality_by_name, split_in

Kind = tuple[str, str, str]  # split, modality, label

_ENDING = re.compile(r"\.[a-zA-Z][a-zA-Z0-9]{0,6}(:\d+)?$")  # a suffix, and a row's number
_LEAST_WORD = 3  # letters and symbols such as a and A, or C and C., may well be two classes

_notes = logging.getLogger(__name__)


class SplitItem(Item, frozen=True, gc=False):
    """An item of a data set that has splits. An export keeps its split."""

    split: str = ""


_ITEM_ROLES = "items", "labels", "modalities", "paths", "texts", "pictures", "groups", "splits"
ITEM_FIELDS = dict(zip(_ITEM_ROLES, SplitItem.__struct_fields__, strict=True))


@dataclass(frozen=True, eq=False)
class Part:
    """A table, with what its source and its folders say about its rows."""

    table: Table
    settings: Settings
    label: str = ""  # for rows that have none of their own
    is_class: bool = False  # the label wins over the rows' own
    split: str = ""
    source: int = 0  # its number among those that the user named
    skipped: Sequence[Skip] = ()
    excluded: int = 0  # files that --include left out
    places: Mapping[str, Place] = field(default_factory=dict)  # of the files that it lists
    is_typed: bool = False  # texts given in place: no sample leaves them out

    @cached_property
    def has_split_folders(self) -> bool:
        return any(place.split for place in self.places.values())

    @cached_property
    def survey(self) -> Counter[Kind]:
        counts: Counter[Kind] = Counter()
        for chunk in () if self.table.live else self.records(content=False, names=False):
            counts.update(kinds(chunk))
        return counts

    def records(self, *, content: bool, names: bool = True) -> Iterator[Columns]:
        """Yield the rows with numbers, names, labels, modalities and splits, and any groups."""
        start, settings = 0, self.settings
        names = names or settings.label_from_name is not None
        for chunk in self.table.chunks(content):
            chunk["numbers"] = np.arange(start, start := start + length(chunk))
            if content and self.table.stored:
                chunk["embeddings"] = self._unit_vectors(chunk)
            if names and "items" not in chunk:
                chunk["items"] = self._names(chunk)
            if names and settings.group_from_name is not None:
                chunk["groups"] = _from_names(chunk, settings.group_from_name)
            chunk["modalities"] = self._modalities(chunk)
            chunk["labels"] = self._labels(chunk)
            chunk["splits"] = self._splits(chunk)
            yield chunk

    def faults(self, chunk: Columns) -> list[str]:
        """Say why each picture or text cannot be embedded, or ''. This also tidies the texts."""
        count, is_file = length(chunk), "paths" in chunk
        if "texts" in chunk:
            # JSON can hold half of a surrogate pair, which no encoding takes.
            texts = (text.encode(errors="replace").decode() for text in strings(chunk["texts"]))
            chunk["texts"] = column(map(tidy, texts))
            return ["" if text else "holds no text" for text in chunk["texts"]]
        if not is_file or (self.table.folder is None and self.settings.encoding is None):
            return [""] * count
        pictures = chunk.get("pictures", filled(None, count))
        chunk["pictures"] = column([picture or None for picture in pictures])
        chunk["paths"][pictures.astype(bool)] = None  # bytes win over a path
        found = [("", None) if path is None else self._file(path) for path in chunk["paths"]]
        chunk["texts"] = column([text for _, text in found])
        return [fault for fault, _ in found]

    def place(self, folder: str) -> Place:
        return self.places.get(os.path.abspath(folder), Place())

    def lack_of_label(self) -> str:
        if self.settings.label_from_name is not None:
            return "its name does not match --label-from-name"
        return "has no label" if "labels" in self.table.roles else "in no class's folder"

    def _file(self, path: str) -> tuple[str, str | None]:
        """Return a file's fault, and its text where the encoder could not decode that itself."""
        if not path:
            return "holds no picture", None
        if ADDRESS.match(path):
            return "an address, which is never fetched: download it first", None
        try:
            folders.check_item(path)
            if self.settings.encoding and modality_by_name(path) == "text":
                return "", read_text(path, columns.Roles(self.settings).encoding)
        except Unreadable as error:
            return str(error), None
        return "", None

    def _unit_vectors(self, chunk: Columns) -> NDArray[np.float32]:
        rows, name = chunk["embeddings"], self.table.name
        if rows.dtype.kind != "f":
            raise InputError(f"{name} holds {rows.dtype} values: save the vectors as floats")
        vectors = unit_rows(rows)
        for bad in np.flatnonzero(np.isnan(vectors[:, 0])):
            number = chunk["numbers"][bad]
            fault = "holds NaN or infinity" if rows[bad].any() else "is all zeros"
            raise InputError(f"row {number} of {name} {fault}: drop it or embed it again")
        return vectors

    def _names(self, chunk: Columns) -> NDArray[Any]:
        name, numbers = self.table.name, chunk["numbers"].tolist()
        if "paths" not in self.table.roles:
            return column(f"{name}:{number}" for number in numbers)
        paths = zip(chunk["paths"], numbers, strict=True)
        return column(printable_path(path) or f"{name}:{number}" for path, number in paths)

    def _modalities(self, chunk: Columns) -> NDArray[Any]:
        count, roles, bare = length(chunk), self.table.roles, self.settings.modality or "vector"
        if "modalities" in chunk:
            if not np.isin(chunk["modalities"], MODALITIES).all():
                raise InputError(f"{self.table.name} names an unknown modality: embed it again")
            return np.where(chunk["modalities"] == "vector", bare, chunk["modalities"])
        if self.table.stored:
            return filled(bare, count)
        if "pictures" in roles or "texts" in roles:
            return filled("image" if "pictures" in roles else "text", count)
        return column(map(modality_by_name, chunk["paths"]))

    def _labels(self, chunk: Columns) -> NDArray[Any]:
        if self.settings.label_from_name is not None and not self.is_typed:
            return _from_names(chunk, self.settings.label_from_name)
        if "labels" in chunk and not self.is_class:
            cells = chunk["labels"]  # stored rows keep their type, for an export
            return cells if self.table.stored else mapped(folders.label_of, cells.tolist())
        if self.places and not self.is_class and not self.table.spare_columns:
            return mapped(lambda folder: self.place(folder).label, _folders(chunk))
        return filled(self.label, length(chunk))

    def _splits(self, chunk: Columns) -> NDArray[Any]:
        """Take the table's split if it is held out; or a column's, the table's or the folders'."""

        def of_cell(cell: object) -> str:
            return split_in(string(cell))[0] or self.split or string(cell).strip()

        def of_file(folder: str, label: object) -> str:
            place = self.place(folder)
            is_class = place.is_doubtful and os.path.basename(folder) == label  # test/1.png test
            return "" if is_class else place.split

        if "splits" in chunk and self.split not in HELD_OUT:
            return mapped(of_cell, chunk["splits"].tolist())
        if self.split or not self.has_split_folders:
            return filled(self.split, length(chunk))
        return mapped(of_file, _folders(chunk), chunk["labels"].tolist())


def mapped(function: Callable[..., str], *cells: Iterable[Any]) -> NDArray[Any]:
    """Apply a function to columns in which few values repeat many times."""
    return column(map(lru_cache(None, typed=True)(function), *cells))


def _folders(chunk: Columns) -> Iterator[str]:
    return map(os.path.dirname, chunk["paths"].tolist())


def kinds(chunk: Columns) -> Iterator[Kind]:
    splits, modalities = chunk["splits"].tolist(), chunk["modalities"].tolist()
    return zip(splits, modalities, strings(chunk["labels"]), strict=True)


def typed_item(text: object) -> Item:
    """Make an item of a text that is given in place. It is its own name."""
    if not isinstance(text, str):
        raise InputError(f"a text must be a string, not {text!r:.40}: drop the missing ones")
    try:
        name = printable_path(text)
    except UnicodeEncodeError as error:
        raise InputError(f"a text holds half of a surrogate pair: {text[:40]!a}") from error
    if not tidy(name):
        raise InputError("a text or --label is empty: give some words")
    return Item(name, "", "text", text=tidy(name))


def as_items(chunk: Columns) -> list[Item]:
    def cells(role: str) -> Iterable[Any]:
        if role not in chunk:
            return repeat(None)
        is_content = role in ("paths", "texts", "pictures")
        return chunk[role].tolist() if is_content else strings(chunk[role])

    *fields, splits = map(cells, ITEM_FIELDS)
    return list(map(SplitItem, *fields, splits) if "splits" in chunk else map(Item, *fields))


def _from_names(chunk: Columns, pattern: str) -> NDArray[Any]:
    """Return the first group of the match on each stem, or ''."""
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise InputError(f"'{pattern}' is no regular expression: {cause(error)}") from error
    stems = (_ENDING.sub("", os.path.basename(name)) for name in strings(chunk["items"]))
    group = 1 if regex.groups else 0
    return column([(found[group] or "") if found else "" for found in map(regex.search, stems)])


def number_in(label: str) -> str:
    """Return 1 for 1.0, which pandas writes once a column has had an empty cell."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", label)


def note_doubts(classes: list[str]) -> None:
    """Point out labels that are spelled alike, and those that look like several."""
    spellings, known = defaultdict(list), set(classes)
    for label in classes:
        word = columns.plain_name(unicodedata.normalize("NFKC", label)).rstrip(".")
        if len(word) >= _LEAST_WORD:
            spellings[word].append(label)
    if alike := [label for labels in spellings.values() if len(labels) > 1 for label in labels]:
        _notes.warning(
            "These are separate classes, though spelled alike: %s.", columns.listed(alike)
        )
    mixed = [c for c in classes if known.intersection(re.split(r"[\s,;|+]+", c)) - {c}]
    if len(mixed) > 1 and 3 * len(mixed) >= len(classes):
        _notes.warning(
            "Some labels look like several, and each mixture is a class of its own: %s.",
            columns.listed(f"'{label}'" for label in mixed),
        )
