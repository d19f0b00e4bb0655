"""From what the user named to the parts of a data set."""

import itertools
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from msgspec import structs

from clipsel.errors import InputError, Unreadable, cause
from clipsel.files import printable_path
from clipsel.items import Skip
from clipsel.sources import folders, text_tables, vector_files
from clipsel.sources.columns import ADDRESS, Roles, Table, is_metadata, stem_of, table_of
from clipsel.sources.folders import ROW_SUFFIXES, TRAIN, VECTOR_SUFFIXES, Listing, split_in
from clipsel.sources.records import Part
from clipsel.sources.tables import open_table, with_files

_STDIN = "-"
_SHARD = re.compile(r"^(part|shard|chunk|(img|text)_emb)[-_.]?\d|\d-of-\d", re.IGNORECASE)
_SAMPLED_FILES = 100

_notes = logging.getLogger(__name__)


class _Source(NamedTuple):
    data: Any
    name: str
    is_key: bool  # the name is a mapping's key

    @property
    def path(self) -> str:
        return self.data if isinstance(self.data, str) and self.data != _STDIN else ""


def find_parts(given: Sequence[Any], roles: Roles, *, live: bool) -> tuple[str, list[Part]]:
    """Return the name and the parts of the sources.

    A source that is named as a split, or the only one without labels of its own, is searched for
    its classes. Otherwise each source is a class.
    """
    sources = _sources(given)
    if roles.labelled:
        _refuse_repeats(sources)
    blank = Part(table_of("", {"paths": []}), roles.settings)
    paths = [source.path for source in sources if source.path]
    files = {path: _open_file(path, blank, roles) for path in paths if not os.path.isdir(path)}
    labelled = {path for path, part in files.items() if _keeps_labels(part.table, roles)}
    named = [s.path for s in sources if s.path and not s.is_key] if len(sources) > 1 else []
    splits = _splits_by_name({p: files[p].table if p in files else None for p in named}, labelled)
    if TRAIN in splits.values() and len(set(splits.values())) > 1:  # as in a folder
        splits = {source.path: source.name for source in sources if source.path in named} | splits
    several = sum(s.path not in labelled and s.path not in splits for s in sources) > 1
    parts = []
    for number, source in enumerate(sources):
        base = replace(blank, label=source.name, is_class=several, source=number)
        if source.path in splits:
            base = replace(blank, split=splits[source.path], source=number)
        if file := files.get(source.path):
            opened = [replace(base, table=file.table, skipped=file.skipped)]
        else:
            opened = list(_open(source.data, source.name, base, roles, live))
        parts += [_settled(part, source, roles) for part in opened]
    return ", ".join(source.path or source.name for source in sources), _with_places(parts)


def is_picture_object(data: Any) -> bool:
    """Tell bytes or a PIL image, without importing PIL."""
    return isinstance(data, bytes | bytearray | memoryview) or hasattr(data, "getbands")


def _is_item_list(data: Any) -> bool:
    """Tell a list of paths and pictures from rows of numbers."""
    return isinstance(data, list | tuple) and (
        not data
        or any(isinstance(each, str | os.PathLike) or is_picture_object(each) for each in data)
    )


def _plain(data: Any) -> Any:
    if isinstance(data, Iterator):  # such as a glob
        return list(data)
    return os.fspath(data) if isinstance(data, os.PathLike) else data


def _sources(given: Sequence[Any]) -> list[_Source]:
    """Name the sources. Namesakes get as much of their path as tells them apart."""
    pairs: list[tuple[Any, Any]] = []
    for each in given:
        pairs += each.items() if isinstance(each, Mapping) else [(None, each)]
    data = [_plain(each) for _, each in pairs]
    options = [_possible_names(each, place) for place, each in enumerate(data)]
    for _ in range(max(map(len, options), default=0)):
        uses = Counter(name for name, _ in {(each[0], each[-1]) for each in options})
        options = [each[1:] if uses[each[0]] > 1 and each[1:] else each for each in options]
    return [
        _Source(own, names[0] if key is None else str(key), key is not None)
        for (key, _), own, names in zip(pairs, data, options, strict=True)
    ]


def _possible_names(data: Any, place: int) -> list[str]:
    if not isinstance(data, str):
        kind = "picture" if is_picture_object(data) else "list" if _is_item_list(data) else "array"
        return [f"{kind}{place}"]
    full = PurePath(printable_path(os.path.abspath(data)))
    parts = (*full.parts[:-1], full.name if os.path.isdir(data) else full.stem)
    return ["/".join(parts[-n:]) for n in range(1, len(parts))] + [full.name, str(full)]


def _refuse_repeats(sources: list[_Source]) -> None:
    real = sorted((PurePath(os.path.realpath(s.path)).parts, s.path) for s in sources if s.path)
    for (outer_parts, outer), (inner_parts, inner) in itertools.pairwise(real):
        if inner_parts[: len(outer_parts)] == outer_parts:
            raise InputError(f"{inner} is, or lies in, {outer}: each class needs its own source")
    uses = Counter(source.name for source in sources)
    if repeated := [name for name, count in uses.items() if count > 1]:
        raise InputError(f"class '{repeated[0]}' is given twice: each class needs its own source")


def _keeps_labels(table: Table, roles: Roles) -> bool:
    """Rows keep their own labels, but vectors that are given as a class are that class."""
    is_shard = _SHARD.search(stem_of(table.path or ""))
    may_be_class = roles.labelled and table.stored and "labels" not in roles.named and not is_shard
    return "labels" in table.roles and not may_be_class


def _settled(part: Part, source: _Source, roles: Roles) -> Part:
    """A mapping's key wins over all other labels, but an export keeps those of stored rows."""
    if source.is_key:
        part = replace(part, label=source.name, is_class=roles.labelled or not part.table.stored)
    elif _keeps_labels(part.table, roles):
        part = replace(part, is_class=False)
    return replace(part, skipped=[structs.replace(s, label=part.label) for s in part.skipped])


def _splits_by_name(tables: Mapping[str, Table | None], labelled: set[str]) -> dict[str, str]:
    """Find the splits among files of rows, and folders (None), that stand side by side.

    A table that needs no name for its labels is a split if its name has a split's word at all.
    """
    names = {
        path: stem_of(path) if table else os.path.basename(os.path.abspath(path))
        for path, table in tables.items()
        if not table or table.path
    }
    paired = folders.paired_splits(names.values())
    has_lines = any(table and table.roles.get("texts") == "" for table in tables.values())
    if has_lines and TRAIN not in paired.values():  # as in bug.txt, dev.txt and test.txt
        paired = {}
    found = {p: split_in(name)[0] for p, name in names.items() if name in paired or p in labelled}
    return {path: split for path, split in found.items() if split}


def _with_places(parts: list[Part]) -> list[Part]:
    """Give all lists one tree of their files' folders, which is read as a folder's own would be."""
    found, counts = set[str](), Counter[Part]()
    for part in parts:
        table = part.table
        is_settled = (part.split or "splits" in table.roles) and "labels" in table.roles
        if table.lists_files and not (table.live or part.places or is_settled):
            for paths in (chunk["paths"] for chunk in table.chunks(False)):
                found.update(os.path.dirname(p) for p in paths if p and not ADDRESS.match(p))
                counts[part] += len(paths)
    if not (found := set(map(os.path.abspath, found))):
        return parts
    on_one_drive = len({os.path.splitdrive(folder)[0] for folder in found}) == 1
    root = os.path.commonpath(found) if on_one_drive else os.sep
    label = printable_path(os.path.basename(root))
    places = folders.find_places(root, found, found, label, level=-1)
    return [
        replace(p, places=places, table=replace(p.table, count=counts[p])) if p in counts else p
        for p in parts
    ]


def _open(data: Any, name: str, base: Part, roles: Roles, live: bool = False) -> Iterator[Part]:
    if is_picture_object(data):
        picture = bytes(data) if isinstance(data, bytearray | memoryview) else data
        yield replace(base, table=table_of(name, {"items": [name], "pictures": [picture]}))
    elif _is_item_list(data):
        yield from _open_list(data, name, base, roles)
    elif not isinstance(data, str):
        yield replace(base, table=vector_files.open_array(name, data))
    elif data == _STDIN:
        yield replace(base, table=with_files(text_tables.open_stdin(roles, live=live), roles))
    elif os.path.isdir(data):
        yield from _open_folder(data, base, roles)
    else:
        yield _open_file(data, base, roles)


def _open_list(members: Sequence[Any], name: str, base: Part, roles: Roles) -> Iterator[Part]:
    """Read files as in a list of paths. Anything else is a source in its own right."""

    def is_file(member: Any) -> bool:
        is_path = isinstance(member, str)
        return is_path and not os.path.isdir(member) and not member.lower().endswith(ROW_SUFFIXES)

    numbered = enumerate(map(_plain, members))
    for files, run in itertools.groupby(numbered, lambda pair: is_file(pair[1])):
        if files:
            yield replace(base, table=table_of(name, {"paths": [path for _, path in run]}, ""))
            continue
        for number, member in run:
            own = base
            if isinstance(member, str) and not base.is_class and len(members) > 1:
                own = replace(base, label=_possible_names(member, 0)[0], is_class=True)
            yield from _open(member, f"{name}:{number}", own, roles)


def _open_file(path: str, base: Part, roles: Roles) -> Part:
    """Open a file as a source: a .txt is then a list, and not one text."""
    try:
        os.stat(path)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {cause(error)}") from error
    is_table = path.lower().endswith((".txt", *ROW_SUFFIXES))
    try:
        try:
            if not is_table:
                folders.check_item(path)
                return replace(base, table=table_of(printable_path(path), {"paths": [path]}))
        except Unreadable:
            if PurePath(path).suffix or not roles.named:  # or else flags make a table of it
                raise
        if not os.path.isfile(path):  # it is read more than once
            raise Unreadable("not a regular file")
        return replace(base, table=open_table(path, roles, path))
    except Unreadable as error:
        return replace(base, skipped=[Skip(printable_path(path), str(error))])


def _open_folder(root: str, base: Part, roles: Roles) -> Iterator[Part]:
    """Yield a folder's tables, then its classes with their skips, and then its other files."""
    listing, name = _list_folder(root, roles), printable_path(root)
    filled = set(map(os.path.dirname, listing.items or listing.tables))
    places = folders.find_places(listing.root, listing.folders, filled, base.label, base.split)
    files = replace(base, places=places)
    top = os.path.abspath(listing.root)
    used = [files.place(folder) for folder in filled if os.path.abspath(folder) != top]
    classes = {place.label for place in used} - {""}
    if _are_lists(listing.items, roles, may_be=not classes and not base.is_class):
        _notes.warning("Each line of the .txt files in %s is an item.", name)
        listing.tables, listing.items = listing.tables + listing.items, []
    # The more the folders say about their files, the plainer a table's name must be to count.
    meant = [path for path in listing.tables if is_metadata(path)]
    if not listing.items or len({place.label for place in used if place.split == TRAIN}) < 2:
        meant += [path for path in listing.tables if split_in(stem_of(path))[0]]
    any_name = len(classes) < 2 and not base.is_class and not roles.settings.label_from_name
    tables = _open_tables(listing, roles, meant, any_name=any_name)

    labelled = {path for path, own in tables.items() if "labels" in own.roles or own.lists_files}
    splits, parts = _splits_by_name(tables, labelled), []
    for path, table in tables.items():
        split, label, _ = files.place(os.path.dirname(path))
        if base.is_class or "=" in label:  # a partition such as day=1 is a column
            label = base.label
        elif path in splits and not classes:
            label = ""
        elif not (classes or _SHARD.search(stem_of(path))):
            label = printable_path(stem_of(path))
        if split not in folders.HELD_OUT:  # a table in annotations/ leaves the split to its files
            split = splits.get(path, split if split == TRAIN or not table.lists_files else "")
        part = replace(base, table=table, label=label, split=split)
        parts.append(replace(part, places=places) if listing.items else part)
    yield from sorted(parts, key=lambda part: part.split != TRAIN)

    has_classes = bool(listing.items and classes and not tables)  # even an empty one is a class
    lists = tables.values() if listing.items or listing.excluded else ()
    listed = {os.path.abspath(path) for table in lists for path in table.paths()}
    skips: dict[tuple[str, str], list[Skip]] = {place[:2]: [] for place in sorted(places.values())}
    for path, skip in listing.skipped.items():
        if os.path.abspath(path) not in listed:
            skips[files.place(os.path.dirname(path))[:2]].append(skip)
    for (split, label), own in skips.items():
        part = base if base.is_class else replace(base, label=label, is_class=has_classes)
        yield replace(part, split=split, skipped=own)
    if not (roles.labelled or filled) and all(skip.harmless for skip in listing.skipped.values()):
        yield replace(base, skipped=[Skip(name, "holds no pictures, texts or vectors")])

    paths = [path for path in listing.items if not listed or os.path.abspath(path) not in listed]
    if training := {folder for folder in filled if files.place(folder).split == TRAIN}:
        paths.sort(key=lambda path: os.path.dirname(path) not in training)
    if not base.is_class and any("labels" in table.roles for table in tables.values()):
        files = replace(files, label="", is_class=True)  # the tables left these without a label
    excluded = sum(os.path.abspath(path) not in listed for path in listing.excluded)
    yield replace(files, table=table_of(name, {"paths": paths}), excluded=excluded)


def _list_folder(root: str, roles: Roles) -> Listing:
    """List a folder, with its lists of paths among the tables. Refuse what would be misread."""
    for name in ("img_emb", "text_emb"):
        vectors = os.path.join(root, name)
        marks = os.path.join(root, "metadata"), os.path.join(vectors, f"{name}_0.npy")
        if os.path.isdir(vectors) and any(map(os.path.exists, marks)):
            return _list_folder(vectors, roles)
    listing = Listing(root, roles.settings.include)
    if any(os.path.basename(folder) == "_delta_log" for folder in listing.folders):
        raise InputError(
            f"{root} holds a Delta Lake table, whose folder keeps deleted rows too: "
            "write its rows to Parquet first"
        )
    texts = [path for path in listing.items if path.lower().endswith(".txt")]
    if roles.labelled:
        _check_companions(listing, texts)
    if lists := {path for path in texts if text_tables.lists_paths(path, roles.encoding)}:
        listing.tables += lists
        listing.items = [path for path in listing.items if path not in lists]
    # Shards keep their order: 2 before 10.
    listing.tables.sort(key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))
    return listing


def _check_companions(listing: Listing, texts: list[str]) -> None:
    """Look for files that describe a picture, and would pass for examples of their own."""
    pictures = (path for path in listing.items if folders.modality_by_name(path) == "image")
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
    if all(split_in(stem_of(path))[0] and not split_in(stem_of(path))[1] for path in paths):
        return True
    sample = paths[:_SAMPLED_FILES]
    verdicts = (text_tables.lists_texts(path, roles.encoding) for path in sample)
    return may_be and 2 * sum(verdicts) >= len(sample)


def _open_tables(
    listing: Listing, roles: Roles, meant: list[str], *, any_name: bool
) -> dict[str, Table]:
    """Open a folder's tables: all of one kind if it has no other items, with vector files first.

    Among other items, only those that label them are read: the ones that are `meant` by their
    names, or else those of `any_name`.
    """
    if listing.items:
        others = [path for path in listing.tables if not path.lower().endswith((".npy", ".npz"))]
        chosen = meant or (others if any_name else [])
    else:
        vectors = any(path.lower().endswith(VECTOR_SUFFIXES) for path in meant or listing.tables)
        chosen = [p for p in listing.tables if p.lower().endswith(VECTOR_SUFFIXES) == vectors]
    tables, faults, roles = {}, {}, replace(roles, files=listing.items)
    for path in chosen:
        try:
            tables[path] = open_table(path, roles, listing.root)
        except (InputError, Unreadable) as error:
            faults[path] = error
    needed = meant or chosen
    if listing.items:
        needed = list(filter(is_metadata, meant)) if roles.labelled else []
    for path in (each for each in needed if isinstance(faults.get(each), InputError)):
        read = set(map(os.path.dirname, tables.keys() & needed)) - set(map(os.path.dirname, faults))
        hint = f". Or name a folder whose tables can be read, such as {min(read)}" if read else ""
        raise InputError(f"{faults[path]}{hint}")
    if listing.items:
        labelling = {p: own for p, own in tables.items() if _labels_files(own, listing, roles)}
        if not labelling and folders.paired_splits(list(map(stem_of, tables))):
            for path in [*listing.items, *listing.skipped]:
                listing.skip(path, "lies beside the tables of the splits", harmless=True)
            listing.items = []
            return _open_tables(listing, roles, meant, any_name=False)
        if not meant and len(labelling) > len(set(map(os.path.dirname, labelling))):
            raise InputError(f"{' and '.join(labelling)} label one folder: name one as the source")
        tables = labelling
    for path in (each for each in listing.tables if each not in tables):
        reason = faults.get(path, "a table among other items: to read it, name it as the source")
        is_harmless = is_metadata(path) or (path.lower().endswith(".txt") and path not in faults)
        listing.skip(path, str(reason), harmless=is_harmless)
    return {path: table for path, table in tables.items() if table.count != 0}


def _labels_files(table: Table, listing: Listing, roles: Roles) -> bool:
    """Tell whether a table says more about some of the folder's files than their captions."""
    says_more = (
        table.roles.keys() & {"labels", "groups", "splits"} or split_in(stem_of(table.name))[0]
    )
    may_have_labels = roles.labelled and set(table.spare_columns) - {"text", "caption"}
    files = set(map(os.path.abspath, listing.items))
    listed = map(os.path.abspath, table.paths())
    return bool(says_more or may_have_labels) and not files.isdisjoint(listed)
