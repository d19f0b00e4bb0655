"""A table in its place in a data set, and the rules for a row's name, label, group and split."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, repeat
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from clipsel.decoding.texts import read_text, tidy
from clipsel.errors import InputError, Unreadable, cause
from clipsel.files import printable_path
from clipsel.items import MODALITIES, Item, Skip, unit_rows
from clipsel.settings import Settings
from clipsel.sources import folders
from clipsel.sources.folders import ADDRESS, HELD_OUT, Place, label_of, modality_by_name, split_in
from clipsel.sources.tables import Columns, Roles, Table, column, filled, length, string, strings

Kind = tuple[str, str, str]  # split, modality, label

_ITEM_ROLES = "items", "labels", "modalities", "paths", "texts", "pictures", "groups", "splits"
ITEM_FIELDS = dict(zip(_ITEM_ROLES, Item.__struct_fields__, strict=True))

_ADDRESS = "an address, which is never fetched: download it first"
_ENDING = re.compile(r"\.[a-zA-Z][a-zA-Z0-9]{0,6}(:\d+)?$")  # a suffix, and a row's number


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

    @cached_property
    def has_split_folders(self) -> bool:
        return any(place.split for place in self.places.values())

    @cached_property
    def survey(self) -> Counter[Kind]:
        chunks = () if self.table.live else self.records(content=False, names=False)
        return Counter(chain.from_iterable(map(kinds, chunks)))

    def records(self, *, content: bool, names: bool = True) -> Iterator[Columns]:
        """Yield the rows with numbers, names, labels, modalities and splits, and any groups."""
        start, settings = 0, self.settings
        names = names or settings.label_from_name is not None
        for chunk in self.table.chunks(content=content):
            chunk["numbers"] = np.arange(start, start := start + length(chunk))
            if content and self.table.origin:
                chunk["embeddings"] = self._unit_vectors(chunk)
            if names and "items" not in chunk:
                chunk["items"] = self._names(chunk)
            if names and settings.group_from_name is not None:
                chunk["groups"] = _from_names(chunk, settings.group_from_name)
            chunk["modalities"] = self._modalities(chunk)
            chunk["labels"] = self._labels(chunk)
            chunk["splits"] = self._splits(chunk)
            yield chunk

    def checked(self, item: Item) -> Item | Skip:
        """Return a picture or a text as it is to be embedded, or why it cannot be."""
        try:
            if item.text is not None:
                if not (text := tidy(item.text)):
                    raise Unreadable("holds no text")
                if not text.isascii():  # JSON can hold half of a surrogate pair
                    text = text.encode(errors="replace").decode()
                return item if text == item.text else replace(item, text=text)
            if item.picture is not None or item.path is None:
                return replace(item, path=None)
            if not item.path:
                raise Unreadable("holds no picture")
            if self.table.folder is not None and (fault := folders.fault_of(item.path)):
                raise Unreadable(_ADDRESS if ADDRESS.match(item.path) else fault)
            if self.settings.encoding and item.modality == "text":  # the encoder reads UTF-8
                return replace(item, text=read_text(item.path, Roles(self.settings).encoding))
        except Unreadable as error:
            return Skip(item.name, str(error), item.label)
        return item

    def readable(self, item: Item) -> Item:
        """Return an item as it is to be embedded, or else without its content."""
        checked = self.checked(item)
        return checked if isinstance(checked, Item) else Item(item.name, item.label, item.modality)

    def place(self, folder: str) -> Place:
        return self.places.get(os.path.abspath(folder), Place())

    def lack_of_label(self) -> str:
        if self.settings.label_from_name is not None:
            return "its name does not match --label-from-name"
        return "has no label" if "labels" in self.table.roles else "in no class's folder"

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
        roles, bare = self.table.roles, self.settings.modality or "vector"
        if "modalities" in chunk:
            if not np.isin(chunk["modalities"], MODALITIES).all():
                raise InputError(f"{self.table.name} names an unknown modality: embed it again")
            return np.where(chunk["modalities"] == "vector", bare, chunk["modalities"])
        if "paths" in roles:
            return column(map(modality_by_name, chunk["paths"]))
        own = "image" if "pictures" in roles else "text" if "texts" in roles else bare
        return filled(own, length(chunk))

    def _labels(self, chunk: Columns) -> NDArray[Any]:
        if self.settings.label_from_name is not None:
            return _from_names(chunk, self.settings.label_from_name)
        if "labels" in chunk and not self.is_class:
            if self.table.origin:  # stored rows keep their type, for an export
                return chunk["labels"]
            return _mapped(lambda cell: label_of(string(cell)), chunk["labels"].tolist())
        if self.places and not self.is_class and not self.table.spare_columns:
            return _mapped(lambda folder: self.place(folder).label, _folders(chunk))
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
            return _mapped(of_cell, chunk["splits"].tolist())
        if self.split or not self.has_split_folders:
            return filled(self.split, length(chunk))
        return _mapped(of_file, _folders(chunk), chunk["labels"].tolist())


def _mapped(function: Callable[..., str], *cells: Iterable[Any]) -> NDArray[Any]:
    """Apply a function to columns in which few values repeat many times."""
    return column(map(lru_cache(None, typed=True)(function), *cells))


def _folders(chunk: Columns) -> Iterator[str]:
    return map(os.path.dirname, chunk["paths"].tolist())


def _from_names(chunk: Columns, pattern: str) -> NDArray[Any]:
    """Return the first group of the match on each stem, or ''."""
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise InputError(f"'{pattern}' is no regular expression: {cause(error)}") from error
    stems = (_ENDING.sub("", os.path.basename(name)) for name in strings(chunk["items"]))
    group = 1 if regex.groups else 0
    return column([(found[group] or "") if found else "" for found in map(regex.search, stems)])


def kinds(chunk: Columns) -> Iterator[Kind]:
    splits, modalities = chunk["splits"].tolist(), chunk["modalities"].tolist()
    return zip(splits, modalities, strings(chunk["labels"]), strict=True)


def as_items(chunk: Columns) -> list[Item]:
    def cells(role: str) -> Iterable[Any]:
        if role not in chunk:
            return repeat(None)
        return chunk[role].tolist() if role == "pictures" else strings(chunk[role])

    return list(map(Item, *map(cells, ITEM_FIELDS)))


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
