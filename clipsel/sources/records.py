"""A table in its place in a data set, and the rules for a row's name, label, group and split."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from msgspec.structs import replace

from clipsel.decoding.texts import read_text, read_with_line_breaks, tidy, with_line_breaks
from clipsel.errors import InputError, Unreadable, cause
from clipsel.files import printable_path
from clipsel.items import MODALITIES, Indices, Item, Skip, Vectors, unit_rows
from clipsel.settings import Settings
from clipsel.sources import folders
from clipsel.sources.chunks import Cells, Chunk, Kind, column, filled, string, strings
from clipsel.sources.folders import ADDRESS, Omission, modality_by_name
from clipsel.sources.keys import Record, records_of
from clipsel.sources.places import HELD_OUT, Place, label_of, split_in
from clipsel.sources.roles import Roles
from clipsel.sources.tables import Columns, Table, length
from clipsel.sources.tag_cells import split_label

_IS_ADDRESS = "an address, which is never fetched: download it first"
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
    omitted: Sequence[Omission] = ()
    excluded: int = 0  # files that --include left out
    places: Mapping[str, Place] = field(default_factory=dict)  # of the files that it lists
    empty_is_no_tag: bool = False  # a row with an empty label has no tag, and is not unlabelled

    @property
    def skipped(self) -> list[Skip]:
        return [omission.skip(self.label) for omission in self.omitted]

    @cached_property
    def has_split_folders(self) -> bool:
        return any(place.split for place in self.places.values())

    @cached_property
    def survey(self) -> Counter[Kind]:
        """The number of rows of each kind. A live table is not read for it."""
        counts: Counter[Kind] = Counter()
        if not self.table.live:
            for chunk in self.records(content=False, named=False):
                counts.update(chunk.kinds())
        return counts

    def records(self, *, content: bool, named: bool = True) -> Iterator[Chunk]:
        """Yield the rows. Counting them needs no `content`, nor that they be `named`."""
        named = named or self.settings.label_from_name is not None
        group_pattern = self.settings.group_from_name if named else None
        start = 0
        for columns in self.table.columns(content=content):
            count = length(columns)
            numbers = columns.get("numbers", np.arange(start, start + count))
            start += count
            vectors = self._vectors(columns, numbers) if content and self.table.origin else None
            names = self._names(columns, numbers) if named else filled("", count)
            groups = columns.get("groups")
            if group_pattern is not None:
                groups = _from_names(names, group_pattern)
            labels = self._labels(columns, names)
            yield Chunk(
                numbers=numbers,
                names=names,
                labels=labels,
                modalities=self._modalities(columns),
                splits=self._splits(columns, labels),
                groups=groups,
                paths=columns.get("paths"),
                texts=columns.get("texts"),
                pictures=columns.get("pictures"),
                vectors=vectors,
            )

    def keyed(self, chunk: Chunk, rank: int) -> Iterator[Record]:
        """Give each record of a chunk its key. Its place is this part, its number and its name."""
        items = chunk.items()
        if chunk.vectors is None:
            items = [self._as_embedded(item) for item in items]
        numbered = zip(chunk.numbers.tolist(), items, strict=True)
        places = [(self, number, item.name) for number, item in numbered]
        return records_of(places, items, chunk.vectors, rank)

    def checked(self, item: Item) -> Item | Skip:
        """Return a picture or a text as it is to be embedded, or why it cannot be."""
        try:
            if item.text is not None:
                text = _valid_text(item.text)
                if text == item.text:
                    return item
                return replace(item, text=text, lines=with_line_breaks(item.text))
            if item.picture is not None or item.path is None:
                return replace(item, path=None)
            if not item.path:
                raise Unreadable("holds no picture")
            if self.table.folder is not None and (fault := folders.fault_of(item.path)):
                raise Unreadable(_IS_ADDRESS if ADDRESS.match(item.path) else fault)
            if self.settings.encoding and item.modality == "text":  # the encoder reads UTF-8
                encoding = Roles(self.settings).encoding
                lines = read_with_line_breaks(item.path, encoding)
                return replace(item, text=read_text(item.path, encoding), lines=lines)
        except Unreadable as error:
            return Skip(item.name, str(error), item.label)
        return item

    def place(self, folder: str) -> Place:
        return self.places.get(os.path.abspath(folder), Place())

    def lack_of_label(self) -> str:
        if self.settings.label_from_name is not None:
            return "its name does not match --label-from-name"
        return "has no label" if "labels" in self.table.roles else "in no class's folder"

    def _as_embedded(self, item: Item) -> Item:
        """Return an item as it is to be embedded, or else without its content."""
        checked = self.checked(item)
        return checked if isinstance(checked, Item) else Item(item.name, item.label, item.modality)

    def _vectors(self, columns: Columns, numbers: Indices) -> Vectors:
        rows = columns["embeddings"]
        name = self.table.name
        if rows.dtype.kind != "f":
            raise InputError(f"{name} holds {rows.dtype} values: save the vectors as floats")
        vectors = unit_rows(rows)
        bad = np.flatnonzero(np.isnan(vectors[:, 0]))
        if len(bad):
            fault = "holds NaN or infinity" if rows[bad[0]].any() else "is all zeros"
            raise InputError(f"row {numbers[bad[0]]} of {name} {fault}: drop it or embed it again")
        return vectors

    def _names(self, columns: Columns, numbers: Indices) -> Cells:
        if "items" in columns:
            return columns["items"]
        name = self.table.name
        if "paths" not in self.table.roles:
            return column(f"{name}:{number}" for number in numbers.tolist())
        rows = zip(columns["paths"], numbers.tolist(), strict=True)
        return column(printable_path(path) or f"{name}:{number}" for path, number in rows)

    def _modalities(self, columns: Columns) -> Cells:
        roles = self.table.roles
        of_bare_vectors = self.settings.modality or "vector"
        if "modalities" in columns:
            written = columns["modalities"]
            if not np.isin(written, MODALITIES).all():
                raise InputError(f"{self.table.name} names an unknown modality: embed it again")
            return np.where(written == "vector", of_bare_vectors, written)
        if "paths" in roles:
            return column(map(modality_by_name, columns["paths"]))
        if "pictures" in roles:
            return filled("image", length(columns))
        return filled("text" if "texts" in roles else of_bare_vectors, length(columns))

    def _labels(self, columns: Columns, names: Cells) -> Cells:
        labels = self._written_labels(columns, names)
        separator = self.settings.tags or ""
        if not separator and not self.empty_is_no_tag:
            return labels
        # With a separator, an empty cell is how a column says that an item has no tag.
        is_column = "labels" in columns and self.settings.label_from_name is None

        def as_tags(label: str) -> str:
            return split_label(label, separator) if label or is_column else ""

        return _mapped(as_tags, strings(labels))

    def _written_labels(self, columns: Columns, names: Cells) -> Cells:
        if self.settings.label_from_name is not None:
            return _from_names(names, self.settings.label_from_name)
        if "labels" in columns and not self.is_class:
            if self.table.origin:  # stored rows keep their type, for an export
                return columns["labels"]
            return _mapped(lambda cell: label_of(string(cell)), columns["labels"].tolist())
        if self.places and not self.is_class and not self.table.spare_columns:
            return _mapped(lambda folder: self.place(folder).label, _folders(columns))
        return filled(self.label, len(names))

    def _splits(self, columns: Columns, labels: Cells) -> Cells:
        """Take the table's split if it is held out; or a column's, the table's or the folders'."""

        def of_cell(cell: object) -> str:
            return split_in(string(cell)).split or self.split or string(cell).strip()

        def of_file(folder: str, label: object) -> str:
            place = self.place(folder)
            is_class = place.is_doubtful and os.path.basename(folder) == label  # test/1.png test
            return "" if is_class else place.split

        if "splits" in columns and self.split not in HELD_OUT:
            return _mapped(of_cell, columns["splits"].tolist())
        if self.split or not self.has_split_folders:
            return filled(self.split, len(labels))
        return _mapped(of_file, _folders(columns), labels.tolist())


def _valid_text(written: str) -> str:
    text = tidy(written)
    if not text:
        raise Unreadable("holds no text")
    if text.isascii():
        return text
    return text.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair


def _mapped(function: Callable[..., str], *cells: Iterable[Any]) -> Cells:
    """Apply a function to columns in which few values repeat many times."""
    remembering = lru_cache(maxsize=None, typed=True)(function)
    return column(map(remembering, *cells))


def _folders(columns: Columns) -> Iterator[str]:
    return map(os.path.dirname, columns["paths"].tolist())


def _from_names(names: Cells, pattern: str) -> Cells:
    """Return the first group of the match on each stem, or ''."""
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise InputError(f"'{pattern}' is no regular expression: {cause(error)}") from error
    group = 1 if regex.groups else 0
    stems = (_ENDING.sub("", os.path.basename(name)) for name in strings(names))
    matches = map(regex.search, stems)
    return column((match[group] or "") if match else "" for match in matches)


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
