"""A table in its place in a data set, and the one rule for a row's name, label, group and split."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clipsel import items
from clipsel.decoding.texts import tidy
from clipsel.errors import InputError, Unreadable, cause
from clipsel.files import printable_path
from clipsel.items import Skip
from clipsel.settings import Settings
from clipsel.sources import splits, walking
from clipsel.sources.columns import (
    GROUPS,
    ITEMS,
    LABELS,
    MODALITIES,
    PATHS,
    PICTURES,
    SPLITS,
    TEXTS,
    Columns,
    Table,
    column,
    filled,
    length,
    strings,
)

_ADDRESS = re.compile(r"[a-zA-Z][\w+.-]+://|data:")
_ENDING = re.compile(r"\.[a-zA-Z][a-zA-Z0-9]{0,6}(:\d+)?$")  # a suffix, and a row's number


@dataclass(frozen=True)
class Part:
    table: Table
    label: str = ""  # for rows that have none of their own
    is_class: bool = False  # the label is a class, and wins over the rows' own
    split: str = ""
    skipped: Sequence[Skip] = ()
    is_typed: bool = False  # texts given in place: no sample leaves them out

    @property
    def lists_bare_paths(self) -> bool:
        """Its files then take their folders' names. Any column without a role may be labels."""
        table = self.table
        spare = len([name for name in table.header if name]) > len(table.roles)
        return table.folder is not None and PICTURES not in table.roles and not spare

    def chunks(self, settings: Settings, *, content: bool) -> Iterator[Columns]:
        """With names, labels, modalities and splits; and with groups where there are any."""
        start = 0
        for chunk in self.table.chunks(content):
            count = length(chunk)
            if self.table.folder is not None and PATHS in chunk:
                chunk[PATHS] = column([self._located(path) for path in strings(chunk[PATHS])])
            if ITEMS not in chunk:
                chunk[ITEMS] = self._names(chunk, range(start, start + count))
            chunk[MODALITIES] = self._modalities(chunk, settings)
            chunk[LABELS] = self._labels(chunk, settings)
            chunk[SPLITS] = self._splits(chunk)
            if settings.group_from_name is not None:
                chunk[GROUPS] = _from_names(chunk, settings.group_from_name)
            start += count
            yield chunk

    def faults(self, chunk: Columns) -> list[str]:
        """Why each row of pictures or texts cannot be embedded, or ''. Tidies the texts."""
        count = length(chunk)
        if self.table.folder is not None:
            pictures = chunk.get(PICTURES, filled(None, count))
            chunk[PICTURES] = column([picture or None for picture in pictures])
            chunk[PATHS][pictures.astype(bool)] = None  # bytes win over a path
            return ["" if path is None else _file_fault(path) for path in chunk[PATHS]]
        if PATHS not in chunk:
            texts = strings(chunk[TEXTS])
            # JSON can hold half of a surrogate pair, which no encoding takes.
            chunk[TEXTS] = column([tidy(t.encode(errors="replace").decode()) for t in texts])
            return ["" if text else "holds no text" for text in chunk[TEXTS]]
        return [""] * count

    def lack_of_label(self, settings: Settings) -> str:
        if settings.label_from_name is not None:
            return "its name does not match --label-from-name"
        return "has no label" if LABELS in self.table.roles else "in no class's folder"

    def _located(self, written: str) -> str:
        written = written.strip()
        if not written or _ADDRESS.match(written):
            return written
        path = os.path.join(self.table.folder or "", written)
        if "\\" in written and not os.path.lexists(path):  # a list that was made on Windows
            return os.path.join(self.table.folder or "", written.replace("\\", "/"))
        return path

    def _names(self, chunk: Columns, numbers: range) -> NDArray[Any]:
        name = self.table.name
        if PATHS not in chunk or PICTURES in self.table.roles:
            return column([f"{name}:{number}" for number in numbers])
        paths = zip(chunk[PATHS], numbers, strict=True)
        return column([printable_path(path) or f"{name}:{number}" for path, number in paths])

    def _modalities(self, chunk: Columns, settings: Settings) -> NDArray[Any]:
        count, roles = length(chunk), self.table.roles
        if MODALITIES in chunk and self.table.stored:
            if not np.isin(chunk[MODALITIES], items.MODALITIES).all():
                raise InputError(f"{self.table.name} names an unknown modality: embed it again")
            bare = chunk[MODALITIES] == "vector"
            return np.where(bare, settings.modality or "vector", chunk[MODALITIES])
        if MODALITIES in chunk:
            return chunk[MODALITIES]
        if self.table.stored:
            return filled(settings.modality or "vector", count)
        if PICTURES in roles or TEXTS in roles:
            return filled("image" if PICTURES in roles else "text", count)
        return column([walking.modality_by_name(path) for path in chunk[PATHS]])

    def _labels(self, chunk: Columns, settings: Settings) -> NDArray[Any]:
        if settings.label_from_name is not None and not self.is_typed:
            return _from_names(chunk, settings.label_from_name)
        if LABELS in chunk and not self.is_class:
            # Stored rows keep their type, for an export.
            return chunk[LABELS] if self.table.stored else _stripped(chunk[LABELS])
        if self.lists_bare_paths and not self.is_class:
            return column([folder_name(os.path.dirname(path)) for path in chunk[PATHS]])
        return filled(self.label, length(chunk))

    def _splits(self, chunk: Columns) -> NDArray[Any]:
        if SPLITS in chunk and not self.split:
            return column([splits.split_named(word) for word in strings(chunk[SPLITS])])
        if self.split or self.table.folder is None or PICTURES in self.table.roles:
            return filled(self.split, length(chunk))
        folder = os.path.join(self.table.folder, "")
        rows = zip(chunk[PATHS], chunk[LABELS], strict=True)
        return column(
            [splits.split_of_path(path.removeprefix(folder), label) for path, label in rows]
        )


def folder_name(folder: str) -> str:
    name = os.path.basename(folder)
    if name in ("", ".", ".."):
        name = os.path.basename(os.path.abspath(folder))
    return printable_path(name)


@lru_cache
def name_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"'{pattern}' is no regular expression: {cause(error)}") from error


def _from_names(chunk: Columns, pattern: str) -> NDArray[Any]:
    """The first group of the match on each stem, or ''."""
    regex = name_pattern(pattern)
    stems = (_ENDING.sub("", os.path.basename(name)) for name in strings(chunk[ITEMS]))
    group = 1 if regex.groups else 0
    return column([(found[group] or "") if found else "" for found in map(regex.search, stems)])


def _stripped(cells: NDArray[Any]) -> NDArray[Any]:
    return column([cell.strip() for cell in strings(cells)])


def _file_fault(path: str) -> str:
    if not path:
        return "holds no picture"
    if _ADDRESS.match(path):
        return "an address, which is never fetched: download it first"
    try:
        walking.checked_modality(path)
    except Unreadable as error:
        return str(error)
    return ""
