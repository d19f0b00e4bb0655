"""What the user named, as labelled sets of items. Nothing is embedded here."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import PurePath
from typing import Any, TypeAlias

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from clipsel.decoding import texts
from clipsel.errors import InputError, Unreadable, cause
from clipsel.files import StrPath, printable_path
from clipsel.items import Item, Skip
from clipsel.settings import Settings
from clipsel.sources import walking
from clipsel.sources.columns import LABELS
from clipsel.sources.stored import Stored

Data: TypeAlias = StrPath | NDArray[Any]
Given: TypeAlias = Data | Mapping[str, Data]  # a mapping names its classes

_RETRIEVAL_FOLDERS = ("img_emb", "text_emb")  # what clip-retrieval writes


@dataclass(frozen=True)
class Source:
    label: str
    items: list[Item] = field(default_factory=list)
    stored: list[Stored] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    path: str | None = None
    own_labels: bool = True  # stored rows keep the labels in their file

    @property
    def size(self) -> int:
        return len(self.items) + sum(each.table.shape[0] for each in self.stored)

    def without(self, reasons: Mapping[str, str | None], *, harmless: bool = False) -> "Source":
        """The items of each modality that has a reason become skips."""
        skips = [
            Skip(item.name, reason, item.label, harmless)
            for item in self.items
            if (reason := reasons.get(item.modality))
        ]
        items = [item for item in self.items if not reasons.get(item.modality)]
        return replace(self, items=items, skipped=self.skipped + skips)


def input_files(sources: Sequence[Source]) -> Iterator[str | None]:
    for source in sources:
        yield source.path
        yield from (item.path for item in source.items)
        yield from (stored.path for stored in source.stored)


def open_sources(given: Sequence[Given], settings: Settings) -> list[Source]:
    return [_open(data, label, settings) for label, data in _named(given)]


def typed_source(lines: Sequence[str]) -> Source:
    """Texts given in place. Each is its own name."""
    lines = [printable_path(line) for line in lines]
    if not all(map(texts.tidy, lines)):
        raise InputError("a --text or --label is empty: give some words")
    return Source("", [Item(line, "", "text", text=texts.tidy(line)) for line in lines])


def open_classes(given: Sequence[Given], settings: Settings) -> tuple[list[Source], list[Skip]]:
    """One source for each class, or one file that labels its rows; and what is in no class."""
    named, loose = _named(given), list[Skip]()
    if len(named) == 1 and isinstance(path := named[0][1], str) and os.path.isdir(path):
        members, loose = _class_members(path)
        named = _named(members) if len(members) > 1 else named
    paths = {data: PurePath(os.path.realpath(data)) for _, data in named if isinstance(data, str)}
    for inner, outer in permutations(paths, 2):
        if paths[inner].is_relative_to(paths[outer]):
            raise InputError(
                f"{inner} is, or lies inside, {outer}: each class needs its own source"
            )
    sources = [_open(data, label, settings) for label, data in named]
    files = sources[0].stored if len(sources) == 1 else []
    if files and all(LABELS in each.table.roles for each in files):
        return sources, []
    if len(sources) < 2:
        raise InputError(
            "two or more classes are needed: give a source for each, a folder with a subfolder "
            "for each, or a vector file with labels"
        )
    if repeated := [name for name, count in Counter(s.label for s in sources).items() if count > 1]:
        raise InputError(f"class '{repeated[0]}' is given twice: each class needs its own source")
    return [replace(source, own_labels=False) for source in sources], loose


def with_subfolder_labels(source: Source) -> Source:
    """Items in a subfolder take its name as their label, as they would for `score`."""

    def label(item: Item) -> str:
        inside = (
            item.path.removeprefix(source.path).lstrip(os.sep) if item.path and source.path else ""
        )
        return printable_path(inside.partition(os.sep)[0]) if os.sep in inside else item.label

    return replace(source, items=[structs.replace(i, label=label(i)) for i in source.items])


def _named(given: Sequence[Given]) -> list[tuple[str, Any]]:
    """Each source with its class name. Namesakes get as much of their path as tells them apart."""
    named: list[tuple[str | None, Any]] = []
    for each in given:
        named += each.items() if isinstance(each, Mapping) else [(None, each)]
    named = [(name, os.fspath(d) if isinstance(d, os.PathLike) else d) for name, d in named]
    options = [
        [str(name)] if name is not None
        else _name_options(data) if isinstance(data, str)
        else [f"array{place}"]
        for place, (name, data) in enumerate(named)
    ]  # fmt: skip
    for _ in range(max(map(len, options), default=0)):
        uses = Counter(name for name, _ in {(each[0], each[-1]) for each in options})
        options = [each[1:] if uses[each[0]] > 1 and each[1:] else each for each in options]
    return [(each[0], data) for each, (_, data) in zip(options, named, strict=True)]


def _name_options(path: str) -> list[str]:
    full = PurePath(printable_path(os.path.abspath(path)))
    parts = full.parts[:-1] + ((full.name,) if os.path.isdir(path) else (full.stem,))
    return ["/".join(parts[-n:]) for n in range(1, len(parts))] + [full.name, str(full)]


def _class_members(folder: str) -> tuple[list[str], list[Skip]]:
    """The subfolders, or without any the text and vector files; and the other files."""
    try:
        found = walking.entries(folder)
    except OSError as error:
        raise InputError(f"cannot read {folder}: {cause(error)}") from error
    real = PurePath(os.path.realpath(folder))
    members = [
        e for e in found if walking.is_folder(e) and not real.is_relative_to(os.path.realpath(e))
    ]
    if not members:
        lists = [e for e in found if e.name.lower().endswith((".txt", *walking.VECTOR_SUFFIXES))]
        members = [entry for entry in lists if not walking.is_about_the_folder(entry.name)]
    paths = dict.fromkeys(entry.path for entry in members)
    loose = [entry for entry in found if entry.path not in paths]
    return list(paths), [
        Skip(
            printable_path(e.path), "in no class's folder", "", walking.is_about_the_folder(e.name)
        )
        for e in loose
    ]


def _open(data: Any, label: str, settings: Settings) -> Source:
    if not isinstance(data, str):
        return Source(label, stored=[Stored.of_array(label, np.asarray(data))])
    try:
        os.stat(data)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {data}: {cause(error)}") from error
    if os.path.isdir(data):
        listing = _list_folder(data, label)
    elif data.lower().endswith(".txt"):
        listing = _list_lines(data, label)
    elif data.lower().endswith(walking.VECTOR_SUFFIXES):
        listing = walking.Listing(vector_files=[data])
    else:
        listing = walking.Listing()
        listing.add_file(data, label)
    stored = [Stored.open(path, settings) for path in listing.vector_files]
    return Source(label, listing.items, stored, listing.skipped, data)


def _list_folder(folder: str, label: str) -> walking.Listing:
    for name in _RETRIEVAL_FOLDERS:
        if os.path.isfile(os.path.join(folder, name, f"{name}_0.npy")) or (
            os.path.isdir(os.path.join(folder, name))
            and os.path.isdir(os.path.join(folder, "metadata"))
        ):
            return _list_folder(os.path.join(folder, name), label)
    listing = walking.list_folder(folder, label)
    if listing.items:
        reason = "a vector file among pictures or texts"
        listing.skipped += [Skip(printable_path(p), reason, label) for p in listing.vector_files]
        listing.vector_files = []
    # Shards keep their numeric order: 2 before 10.
    listing.vector_files.sort(key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))
    return listing


def _list_lines(path: str, label: str) -> walking.Listing:
    name = printable_path(path)
    try:
        items = [
            Item(f"{name}:{n}", label, "text", text=text) for n, text in texts.read_lines(path)
        ]
        if not items:
            raise Unreadable("holds no text")
    except Unreadable as error:
        return walking.Listing(skipped=[Skip(name, str(error), label)])
    return walking.Listing(items)
