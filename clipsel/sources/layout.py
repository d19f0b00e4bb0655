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

from clipsel.errors import InputError, Unreadable
from clipsel.files import printable_path, reading
from clipsel.items import Skip
from clipsel.sources import folders, label_sheets, text_tables, vector_files
from clipsel.sources.folders import ADDRESS, TRAIN, Listing, is_metadata, split_in, stem_of
from clipsel.sources.records import Part
from clipsel.sources.tables import Roles, Table, table_of

_STDIN = "-"
_SHARD = re.compile(r"^(part|shard|chunk|(img|text)_emb)[-_.]?\d|\d-of-\d", re.IGNORECASE)
_NUMPY = ".npy", ".npz"
_OPENERS = {
    **dict.fromkeys(_NUMPY, vector_files.open_numpy),
    **dict.fromkeys([".jsonl", ".ndjson"], text_tables.open_json_lines),
    ".txt": text_tables.open_text,
}
_UNUSED = "a table among other items: to read it, name it as the source"
_SAMPLED_FILES = 100

_notes = logging.getLogger(__name__)


class _Source(NamedTuple):
    data: Any
    path: str  # or '' where it is no file or folder
    name: str
    is_key: bool  # the name is a mapping's key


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
    named = {s.path: s.name for s in sources if s.path and not s.is_key and len(sources) > 1}
    splits = _splits_by_name({p: files[p].table if p in files else None for p in named}, labelled)
    if TRAIN in splits.values() and len(set(splits.values())) > 1:  # as in a folder
        splits = named | splits
    several = sum(s.path not in labelled and s.path not in splits for s in sources) > 1
    parts = []
    for number, (data, path, name, is_key) in enumerate(sources):
        base = replace(files.get(path, blank), source=number, split=splits.get(path, ""))
        if not base.split:
            base = replace(base, label=name, is_class=several)
        for part in [base] if path in files else _open(data, name, base, roles, live):
            if is_key:  # it wins over all other labels, but an export keeps those of stored rows
                part = replace(part, label=name, is_class=roles.labelled or not part.table.origin)
            elif _keeps_labels(part.table, roles):
                part = replace(part, is_class=False)
            skipped = [structs.replace(skip, label=part.label) for skip in part.skipped]
            parts.append(replace(part, skipped=skipped))
    return ", ".join(source.path or source.name for source in sources), _with_places(parts)


def is_picture_object(data: Any) -> bool:
    """Tell bytes or a PIL image, without importing PIL."""
    return isinstance(data, bytes | bytearray | memoryview) or hasattr(data, "getbands")


def _is_item_list(data: Any) -> bool:
    """Tell a list of paths and pictures from rows of numbers."""
    if not isinstance(data, list | tuple):
        return False
    return not data or any(isinstance(x, str | os.PathLike) or is_picture_object(x) for x in data)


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
    sources = []
    for (key, _), own, names in zip(pairs, data, options, strict=True):
        path = own if isinstance(own, str) and own != _STDIN else ""
        sources.append(_Source(own, path, names[0] if key is None else str(key), key is not None))
    return sources


def _possible_names(data: Any, place: int) -> tuple[str, ...]:
    if not isinstance(data, str):
        kind = "picture" if is_picture_object(data) else "list" if _is_item_list(data) else "array"
        return (f"{kind}{place}",)
    full = PurePath(printable_path(os.path.abspath(data)))
    parts = (*full.parts[:-1], full.name if os.path.isdir(data) else full.stem)
    return *("/".join(parts[-n:]) for n in range(1, len(parts))), full.name, str(full)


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
    may_be_class = roles.labelled and table.origin and "labels" not in roles.named and not is_shard
    return "labels" in table.roles and not may_be_class


def _splits_by_name(tables: Mapping[str, Table | None], labelled: set[str]) -> dict[str, str]:
    """Find the splits among files of rows, and folders (None), that stand side by side.

    A table that needs no name for its labels is a split if its name has a split's word at all.
    """
    names = {path: os.path.basename(os.path.abspath(path)) for path in tables if not tables[path]}
    names |= {path: stem_of(path) for path, table in tables.items() if table and table.path}
    paired = folders.paired_splits(names.values())
    has_lines = any(table and table.roles.get("texts") == "" for table in tables.values())
    if has_lines and TRAIN not in paired.values():  # as in bug.txt, dev.txt and test.txt
        paired = {}
    found = {p: split_in(name)[0] for p, name in names.items() if name in paired or p in labelled}
    return {path: split for path, split in found.items() if split}


def _with_places(parts: list[Part]) -> list[Part]:
    """Give all lists one tree of their files' folders, which is read as a folder's own would be."""
    found, lists = set[str](), set[Part]()
    for part, table in ((part, part.table) for part in parts):
        is_settled = (part.split or "splits" in table.roles) and "labels" in table.roles
        if table.lists_files and not (table.live or part.places or is_settled):
            lists.add(part)
            table.count = 0
            for paths in (chunk["paths"] for chunk in table.chunks(content=False)):
                found.update(os.path.dirname(p) for p in paths if p and not ADDRESS.match(p))
                table.count += len(paths)
    if not (found := set(map(os.path.abspath, found))):
        return parts
    on_one_drive = len({os.path.splitdrive(folder)[0] for folder in found}) == 1
    root = os.path.commonpath(found) if on_one_drive else os.sep
    places = folders.find_places(root, found, found, printable_path(PurePath(root).name), level=-1)
    return [replace(part, places=places) if part in lists else part for part in parts]


def _open(data: Any, name: str, base: Part, roles: Roles, live: bool = False) -> Iterator[Part]:
    if is_picture_object(data):
        picture = bytes(data) if isinstance(data, bytearray | memoryview) else data
        yield replace(base, table=table_of(name, {"items": [name], "pictures": [picture]}))
    elif _is_item_list(data):
        yield from _open_list(data, name, base, roles)
    elif not isinstance(data, str):
        yield replace(base, table=vector_files.open_array(name, data))
    elif data == _STDIN:
        yield replace(base, table=text_tables.open_paths(None, roles, live=live))
    elif os.path.isdir(data):
        yield from _open_folder(data, base, roles)
    else:
        yield _open_file(data, base, roles)


def _open_list(members: Sequence[Any], name: str, base: Part, roles: Roles) -> Iterator[Part]:
    """Read files as in a list of paths. Anything else is a source in its own right."""

    def is_file(pair: tuple[int, Any]) -> bool:
        is_path = isinstance(pair[1], str) and not os.path.isdir(pair[1])
        return is_path and not pair[1].lower().endswith(folders.ROW_SUFFIXES)

    for files, run in itertools.groupby(enumerate(map(_plain, members)), is_file):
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
    with reading(path):
        os.stat(path)
    is_table = path.lower().endswith((".txt", *folders.ROW_SUFFIXES))
    if not is_table and not (fault := folders.fault_of(path)):
        return replace(base, table=table_of(printable_path(path), {"paths": [path]}))
    try:
        if not is_table and (PurePath(path).suffix or not roles.named):  # flags make it a table
            raise Unreadable(fault)
        if not os.path.isfile(path):  # it is read more than once
            raise Unreadable("not a regular file")
        return replace(base, table=_open_table(path, roles, path))
    except Unreadable as error:
        return replace(base, skipped=[Skip(printable_path(path), str(error))])


def _open_table(path: str, roles: Roles, source: str) -> Table:
    if path != source and split_in(stem_of(path))[0] in folders.HELD_OUT:
        roles = replace(roles, labelled=False)  # a contest's test rows come without their labels
    with reading(path):
        if (suffix := os.path.splitext(path)[1].lower()) == ".parquet":
            from clipsel.sources.parquet_files import open_parquet

            table = open_parquet(path, roles, source)
        else:
            table = _OPENERS.get(suffix, label_sheets.open_sheet_or_labels)(path, roles)
    table.find_files(roles)
    return table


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
    tables = _chosen_tables(listing, roles, meant, any_name=any_name)
    for path in sorted(set(listing.tables).difference(tables, listing.skipped)):
        is_harmless = is_metadata(path) or path.lower().endswith(".txt")
        listing.skip(path, _UNUSED, harmless=is_harmless)
    tables = {path: table for path, table in tables.items() if table.count != 0}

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
            skips.setdefault(files.place(os.path.dirname(path))[:2], []).append(skip)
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
    listing.tables = [path for path in listing.tables if not roles.ignores(path)]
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


def _chosen_tables(
    listing: Listing, roles: Roles, meant: list[str], *, any_name: bool
) -> dict[str, Table]:
    """Open a folder's tables: all of one kind if it has no other items, with vector files first.

    Among other items, only those that label them are read: the ones that are `meant` by their
    names, or else those of `any_name`.
    """
    if listing.items:
        others = [p for p in listing.tables if any_name and not p.lower().endswith(_NUMPY)]
        needed = list(filter(is_metadata, meant)) if roles.labelled else []
        tables = _open_tables(listing, replace(roles, files=listing.items), meant or others, needed)
        labelling = {p: own for p, own in tables.items() if _labels_files(own, listing, roles)}
        if not meant and len(labelling) > len(set(map(os.path.dirname, labelling))):
            raise InputError(f"{' and '.join(labelling)} label one folder: name one as the source")
        if labelling or not folders.paired_splits(list(map(stem_of, tables))):
            return labelling
        for path in {*listing.items, *listing.skipped}.difference(listing.tables):
            listing.skip(path, "lies beside the tables of the splits", harmless=True)
        listing.items = []
    is_binary = {path: path.lower().endswith(folders.VECTOR_SUFFIXES) for path in listing.tables}
    wanted = any(map(is_binary.get, meant or listing.tables))
    chosen = [path for path in listing.tables if is_binary[path] == wanted]
    return _open_tables(listing, roles, chosen, meant or chosen)


def _open_tables(
    listing: Listing, roles: Roles, paths: list[str], needed: list[str]
) -> dict[str, Table]:
    """Open these tables. One that cannot be read is skipped, unless it is needed."""
    tables, faults = {}, {}
    for path in paths:
        try:
            tables[path] = _open_table(path, roles, listing.root)
        except (InputError, Unreadable) as error:
            faults[path] = error
            listing.skip(path, str(error), harmless=is_metadata(path))
    for path in (each for each in needed if isinstance(faults.get(each), InputError)):
        read = set(map(os.path.dirname, tables.keys() & needed)) - set(map(os.path.dirname, faults))
        hint = f". Or name a folder whose tables can be read, such as {min(read)}" if read else ""
        raise InputError(f"{faults[path]}{hint}")
    return tables


def _labels_files(table: Table, listing: Listing, roles: Roles) -> bool:
    """Tell whether a table says more about some of the folder's files than their captions."""
    says_more = (
        table.roles.keys() & {"labels", "groups", "splits"} or split_in(stem_of(table.name))[0]
    )
    may_have_labels = roles.labelled and table.spare_columns - {"text", "caption"}
    files = set(map(os.path.abspath, listing.items))
    listed = map(os.path.abspath, table.paths())
    return bool(says_more or may_have_labels) and not files.isdisjoint(listed)
