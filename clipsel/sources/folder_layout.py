"""The parts of one folder: which of its tables are read, and what is left to its subfolders."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from clipsel.errors import InputError, Unreadable
from clipsel.files import printable_path
from clipsel.sources import line_lists
from clipsel.sources.folders import (
    VECTOR_SUFFIXES,
    Listing,
    Omission,
    Priority,
    is_metadata,
    modality_by_name,
    stem_of,
)
from clipsel.sources.opening import NUMPY_SUFFIXES, is_shard, open_table, splits_by_name
from clipsel.sources.places import HELD_OUT, TRAIN, Place, find_places, paired_splits, split_in
from clipsel.sources.records import Part
from clipsel.sources.roles import Roles, listed
from clipsel.sources.tables import Table, table_of

_UNUSED = "a table among other items: to read it, name it as the source"
_SAMPLED_FILES = 100  # enough to show a folder's habit, without opening a million files

_notes = logging.getLogger(__name__)


def open_folder(root: str, base: Part, roles: Roles) -> Iterator[Part]:
    """Yield a folder's tables, then its classes with their skips, and then its other files."""
    folder = _Folder(root, base, roles)
    tables = folder.table_parts()
    if roles.labelled and folder.classes:
        _refuse_configurations(root, tables)
    yield from tables
    yield from folder.omission_parts()
    yield folder.item_part()


class _Folder:
    def __init__(self, root: str, base: Part, roles: Roles) -> None:
        self._name = printable_path(root)
        self._base = base
        self._roles = roles
        self._listing = listing = _list_folder(root, roles)
        self._filled = {os.path.dirname(path) for path in listing.items or listing.tables}
        self._places = find_places(
            listing.root, listing.folders, self._filled, base.label, base.split
        )
        top = os.path.abspath(listing.root)
        used = [self._place(each) for each in self._filled if os.path.abspath(each) != top]
        self.classes = {place.label for place in used} - {""}
        if _are_lists(listing.items, roles, may_be=not self.classes and not base.is_class):
            _notes.warning("Each line of the .txt files in %s is an item.", self._name)
            listing.tables += listing.items
            listing.items = []
        self._tables = self._open_tables(used)
        self._listed: set[str] = set()  # the files that the tables name
        if listing.items or listing.excluded:
            for table in self._tables.values():
                self._listed.update(map(os.path.abspath, table.paths()))

    def table_parts(self) -> list[Part]:
        tables = self._tables
        labelled = [
            path for path, own in tables.items() if "labels" in own.roles or own.lists_files
        ]
        named_splits = splits_by_name(tables, labelled)
        parts = []
        for path, table in tables.items():
            place = self._place(os.path.dirname(path))
            label = self._label_of_table(path, place, is_split=path in named_splits)
            split = place.split
            if split not in HELD_OUT:
                if table.lists_files and split != TRAIN:
                    split = ""  # a table in annotations/ leaves the split to its files
                split = named_splits.get(path, split)
            part = replace(self._base, table=table, label=label, split=split)
            parts.append(replace(part, places=self._places) if self._listing.items else part)
        return sorted(parts, key=lambda part: part.split != TRAIN)

    def omission_parts(self) -> Iterator[Part]:
        """Yield a part for each class and split, so that even an empty folder is a class."""
        listing = self._listing
        has_classes = bool(listing.items and self.classes and not self._tables)
        by_place: dict[tuple[str, str], list[Omission]] = {
            (place.split, place.label): [] for place in sorted(self._places.values())
        }
        for path, omission in listing.omitted.items():
            if not self._is_listed(path):
                place = self._place(os.path.dirname(path))
                by_place.setdefault((place.split, place.label), []).append(omission)
        for (split, label), omitted in by_place.items():
            part = replace(self._base, split=split, omitted=omitted)
            yield part if part.is_class else replace(part, label=label, is_class=has_classes)
        is_empty = not self._filled and all(each.harmless for each in listing.omitted.values())
        if is_empty and not self._roles.labelled:
            omission = Omission(self._name, "holds no pictures, texts or vectors")
            yield replace(self._base, omitted=[omission])

    def item_part(self) -> Part:
        paths = [path for path in self._listing.items if not self._is_listed(path)]
        training = {folder for folder in self._filled if self._place(folder).split == TRAIN}
        if training:
            paths.sort(key=lambda path: os.path.dirname(path) not in training)
        part = replace(
            self._base,
            table=table_of(self._name, {"paths": paths}),
            places=self._places,
            excluded=sum(not self._is_listed(path) for path in self._listing.excluded),
        )
        if not part.is_class and any("labels" in table.roles for table in self._tables.values()):
            return replace(part, label="", is_class=True)  # the tables left these without a label
        return part

    def _place(self, folder: str) -> Place:
        return self._places.get(os.path.abspath(folder), Place())

    def _is_listed(self, path: str) -> bool:
        return bool(self._listed) and os.path.abspath(path) in self._listed

    def _label_of_table(self, path: str, place: Place, *, is_split: bool) -> str:
        if self._base.is_class or "=" in place.label:  # a partition such as day=1 is a column
            return self._base.label
        if self.classes:
            return place.label
        if is_split:
            return ""
        return place.label if is_shard(path) else printable_path(stem_of(path))

    def _open_tables(self, used: list[Place]) -> dict[str, Table]:
        """The more the folders say about their files, the plainer a table's name must be."""
        listing = self._listing
        meant = [path for path in listing.tables if is_metadata(path)]
        training_classes = {place.label for place in used if place.split == TRAIN}
        if not listing.items or len(training_classes) < 2:
            meant += [path for path in listing.tables if split_in(stem_of(path)).split]
        has_labels = (
            len(self.classes) > 1 or self._base.is_class or self._roles.settings.label_from_name
        )
        tables = _chosen_tables(listing, self._roles, meant, any_name=not has_labels)
        label_files = [path for path, table in tables.items() if _is_label_file(table)]
        if len(label_files) < len(tables):
            for path in label_files:
                del tables[path]
                listing.omit(path, "a file of answers or suspects", harmless=True)
        for path in sorted(set(listing.tables).difference(tables, listing.omitted)):
            is_harmless = is_metadata(path) or path.lower().endswith(".txt")
            listing.omit(path, _UNUSED, harmless=is_harmless, priority=Priority.UNUSED_TABLE)
        return {path: table for path, table in tables.items() if table.count != 0}


def _refuse_configurations(root: str, tables: list[Part]) -> None:
    """Subfolders that each hold a split with labels of its own are several data sets."""
    by_split = defaultdict(list)
    for part in tables:
        folder = os.path.basename(os.path.dirname(part.table.name))
        split = part.split or split_in(folder).split
        if split and part.label and not part.is_class and "labels" in part.table.roles:
            by_split[split].append(part)
    for split, parts in by_split.items():
        if len({part.label for part in parts}) < 2:
            continue
        # A folder that is named after the label of its rows is a class.
        others = [part for part in parts if any(kind[2] != part.label for kind in part.survey)]
        names = sorted({part.label for part in others})
        if len(names) > 1:
            raise InputError(
                f"{root} holds several data sets, each with its own {split} split and labels: "
                f"name the folder of one of [{listed(names)}]"
            )


def _list_folder(root: str, roles: Roles) -> Listing:
    """List a folder, with its lists of paths among the tables. Refuse what would be misread."""
    for name in ("img_emb", "text_emb"):  # the output of clip-retrieval
        vectors = os.path.join(root, name)
        marks = (os.path.join(root, "metadata"), os.path.join(vectors, f"{name}_0.npy"))
        if os.path.isdir(vectors) and any(map(os.path.exists, marks)):
            return _list_folder(vectors, roles)
    listing = Listing(root, roles.settings.include)
    listing.tables = [path for path in listing.tables if not roles.ignores(path)]
    if any(os.path.basename(folder) == "_delta_log" for folder in listing.folders):
        raise InputError(
            f"{root} holds a Delta Lake table, whose folder keeps deleted rows too: "
            "write its rows to Parquet first"
        )
    texts = [path for path in listing.items if path.lower().endswith(".txt")]
    if roles.labelled:
        _check_companions(listing, texts)
    if lists := {path for path in texts if line_lists.lists_paths(path, roles.encoding)}:
        listing.tables += lists
        listing.items = [path for path in listing.items if path not in lists]
    listing.tables.sort(key=_with_padded_numbers)
    return listing


def _with_padded_numbers(path: str) -> str:
    """Make shards sort in their order: 2 before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path)


def _check_companions(listing: Listing, texts: list[str]) -> None:
    """Look for files that describe a picture, and would pass for examples of their own."""
    pictures = (path for path in listing.items if modality_by_name(path) == "image")
    stems = Counter(os.path.splitext(path)[0] for path in pictures)
    for path in texts[:_SAMPLED_FILES]:
        above, found, below = os.path.splitext(path)[0].rpartition(f"labels{os.sep}")
        if found and f"{above}images{os.sep}{below}" in stems:
            raise InputError(
                f"{listing.root} is laid out for object detection, with boxes in labels/, and "
                "clipsel needs one label for each picture: give a table of paths and labels"
            )
    if twins := [stem for stem, count in stems.items() if count > 1]:
        _notes.warning(
            "%s pictures have a namesake of another format, such as %s.*. If those are masks or "
            "copies, choose one kind, as with --include '*.jpg'.",
            f"{len(twins):,}",
            printable_path(twins[0]),
        )


def _are_lists(paths: list[str], roles: Roles, *, may_be: bool) -> bool:
    """Tell whether these files have an item on each line."""
    if not paths or not all(path.lower().endswith(".txt") for path in paths):
        return False
    if all(split_in(stem_of(path)).is_bare for path in paths):
        return True
    if not may_be:
        return False
    sample = paths[:_SAMPLED_FILES]
    lists = sum(line_lists.lists_texts(path, roles.encoding) for path in sample)
    return 2 * lists >= len(sample)


def _chosen_tables(
    listing: Listing, roles: Roles, meant: list[str], *, any_name: bool
) -> dict[str, Table]:
    """Open a folder's tables: all of one kind if it has no other items, with vector files first.

    Among other items, only those that label them are read: the ones that are `meant` by their
    names, or else those of `any_name`.
    """
    if listing.items:
        tables = _tables_among_items(listing, roles, meant, any_name=any_name)
        labelling = {
            path: table for path, table in tables.items() if _labels_files(table, listing, roles)
        }
        folders = {os.path.dirname(path) for path in labelling}
        if not meant and len(labelling) > len(folders):
            raise InputError(f"{' and '.join(labelling)} label one folder: name one as the source")
        if labelling or not paired_splits([stem_of(path) for path in tables]):
            return labelling
        for path in {*listing.items, *listing.omitted}.difference(listing.tables):
            listing.omit(path, "lies beside the tables of the splits", harmless=True)
        listing.items = []
    are_binary = any(map(_is_binary, meant or listing.tables))
    chosen = [path for path in listing.tables if _is_binary(path) == are_binary]
    return _open_tables(listing, roles, chosen, needed=meant or chosen)


def _is_label_file(table: Table) -> bool:
    """Tell a file that clipsel surely wrote for people to fill in. Its rows repeat other items."""
    header = set(table.header)
    return header >= {"item", "label", "text"} and not header.isdisjoint({"question", "looks_like"})


def _is_binary(path: str) -> bool:
    return path.lower().endswith(VECTOR_SUFFIXES)


def _tables_among_items(
    listing: Listing, roles: Roles, meant: list[str], *, any_name: bool
) -> dict[str, Table]:
    paths = meant
    if not meant and any_name:
        paths = [path for path in listing.tables if not path.lower().endswith(NUMPY_SUFFIXES)]
    needed = [path for path in meant if roles.labelled and is_metadata(path)]
    return _open_tables(listing, replace(roles, files=listing.items), paths, needed)


def _open_tables(
    listing: Listing, roles: Roles, paths: list[str], needed: list[str]
) -> dict[str, Table]:
    """Open these tables. One that cannot be read is skipped, unless it is needed."""
    tables: dict[str, Table] = {}
    faults: dict[str, Exception] = {}
    for path in paths:
        try:
            tables[path] = open_table(path, roles, listing.root)
        except (InputError, Unreadable) as error:
            faults[path] = error
            priority = Priority.UNREADABLE_TABLE
            listing.omit(path, str(error), harmless=is_metadata(path), priority=priority)
    for path in needed:
        if isinstance(faults.get(path), InputError):
            raise InputError(f"{faults[path]}{_readable_folder(tables, needed, faults)}")
    return tables


def _readable_folder(
    tables: Mapping[str, Table], needed: list[str], faults: Mapping[str, Exception]
) -> str:
    """Point to a folder that has needed tables and no fault, if there is one."""
    readable = {os.path.dirname(path) for path in needed if path in tables}
    readable -= {os.path.dirname(path) for path in faults}
    if not readable:
        return ""
    return f". Or name a folder whose tables can be read, such as {min(readable)}"


def _labels_files(table: Table, listing: Listing, roles: Roles) -> bool:
    """Tell whether a table says more about some of the folder's files than their captions."""
    has_roles = table.roles.keys() & {"labels", "groups", "splits"}
    is_split = split_in(stem_of(table.name)).split
    may_have_labels = roles.labelled and table.spare_columns - {"text", "caption"}
    if not (has_roles or is_split or may_have_labels):
        return False
    files = {os.path.abspath(path) for path in listing.items}
    return any(os.path.abspath(path) in files for path in table.paths())
