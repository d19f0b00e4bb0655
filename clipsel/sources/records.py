"""A table in its place in a data set, and the rules for a row's name, label, group and split."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clipsel import items
from clipsel.decoding.texts import read_text, tidy
from clipsel.errors import InputError, Unreadable, cause
from clipsel.files import printable_path
from clipsel.items import Item, Skip
from clipsel.settings import Settings
from clipsel.sources.columns import (
    ADDRESS,
    Columns,
    Roles,
    Table,
    column,
    filled,
    length,
    string,
    strings,
)
from clipsel.sources.folders import (
    HELD_OUT,
    Place,
    check_item,
    label_of,
    modality_by_name,
    split_in,
)

Kind = tuple[str, str, str]  # split, modality, label

_ENDING = re.compile(r"\.[a-zA-Z][a-zA-Z0-9]{0,6}(:\d+)?$")  # a suffix, and a row's number


class SplitItem(Item, frozen=True, gc=False):
    """An item of a data set that has splits. An export keeps its split."""

    split: str = ""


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
        """Yield the rows with names, labels, modalities and splits, and any groups."""
        start, settings = 0, self.settings
        names = names or settings.label_from_name is not None
        for chunk in self.table.chunks(content):
            count = length(chunk)
            if names and "items" not in chunk:
                chunk["items"] = self._names(chunk, range(start, start + count))
            if names and settings.group_from_name is not None:
                chunk["groups"] = _from_names(chunk, settings.group_from_name)
            chunk["modalities"] = self._modalities(chunk)
            chunk["labels"] = self._labels(chunk)
            chunk["splits"] = self._splits(chunk)
            start += count
            yield chunk

    def faults(self, chunk: Columns) -> list[str]:
        """Say why each picture or text cannot be embedded, or ''. This also tidies the texts."""
        count, is_file = length(chunk), "paths" in chunk
        if "texts" in chunk:
            # JSON can hold half of a surrogate pair, which no encoding takes.
            texts = [
                tidy(text.encode(errors="replace").decode()) for text in strings(chunk["texts"])
            ]
            chunk["texts"] = column(texts)
            return ["" if text else "holds no text" for text in texts]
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
            check_item(path)
            if self.settings.encoding and modality_by_name(path) == "text":
                return "", read_text(path, Roles(self.settings).encoding)
        except Unreadable as error:
            return str(error), None
        return "", None

    def _names(self, chunk: Columns, numbers: range) -> NDArray[Any]:
        name = self.table.name
        if "paths" not in chunk or "pictures" in self.table.roles:
            return column([f"{name}:{number}" for number in numbers])
        paths = zip(chunk["paths"], numbers, strict=True)
        return column([printable_path(path) or f"{name}:{number}" for path, number in paths])

    def _modalities(self, chunk: Columns) -> NDArray[Any]:
        count, roles, bare = length(chunk), self.table.roles, self.settings.modality or "vector"
        if "modalities" in chunk:
            if not np.isin(chunk["modalities"], items.MODALITIES).all():
                raise InputError(f"{self.table.name} names an unknown modality: embed it again")
            return np.where(chunk["modalities"] == "vector", bare, chunk["modalities"])
        if self.table.stored:
            return filled(bare, count)
        if "pictures" in roles or "texts" in roles:
            return filled("image" if "pictures" in roles else "text", count)
        return column(list(map(modality_by_name, chunk["paths"])))

    def _labels(self, chunk: Columns) -> NDArray[Any]:
        if self.settings.label_from_name is not None and not self.is_typed:
            return _from_names(chunk, self.settings.label_from_name)
        if "labels" in chunk and not self.is_class:
            # Stored rows keep their type, for an export.
            return (
                chunk["labels"] if self.table.stored else mapped(label_of, chunk["labels"].tolist())
            )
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
    return column(list(map(lru_cache(None, typed=True)(function), *cells)))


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
        return (
            chunk[role].tolist() if role in ("paths", "texts", "pictures") else strings(chunk[role])
        )

    fields = [
        cells(role)
        for role in ("items", "labels", "modalities", "paths", "texts", "pictures", "groups")
    ]
    if "splits" not in chunk:
        return list(map(Item, *fields))
    return list(map(SplitItem, *fields, cells("splits")))


def _from_names(chunk: Columns, pattern: str) -> NDArray[Any]:
    """Return the first group of the match on each stem, or ''."""
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise InputError(f"'{pattern}' is no regular expression: {cause(error)}") from error
    stems = (_ENDING.sub("", os.path.basename(name)) for name in strings(chunk["items"]))
    group = 1 if regex.groups else 0
    return column([(found[group] or "") if found else "" for found in map(regex.search, stems)])
