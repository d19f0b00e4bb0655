"""Finding a folder's splits and classes. Every command reads a folder by this one rule."""

import logging
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from clipsel.errors import InputError, cause
from clipsel.files import printable_path
from clipsel.items import Skip
from clipsel.sources import lists, naming, walking
from clipsel.sources.columns import GROUPS, LABELS, PATHS, Table, strings
from clipsel.sources.part import Part
from clipsel.sources.place import Place
from clipsel.sources.splits import TRAIN, find_splits
from clipsel.sources.tables import open_table
from clipsel.sources.text_tables import METADATA_FILES

Entries = list[os.DirEntry[str]]

_RETRIEVAL_FOLDERS = ("img_emb", "text_emb")  # what clip-retrieval writes
_SAMPLED_FILES = 100

_notes = logging.getLogger(__name__)


def open_folder(folder: str, place: Place) -> Iterator[Part]:
    try:
        found = walking.entries(folder)
    except OSError as error:
        yield place.listed([], [Skip(printable_path(folder), cause(error))], folder)
        return
    subfolders, files = _sorted_out(found)
    if (vectors := _retrieval_folder(folder, subfolders)) is not None:
        yield from _walked(vectors, walking.entries(vectors), place)
    elif (metadata := _metadata(files, place)) is not None:
        yield from _described(folder, found, metadata, place)
    elif not place.split and (splits := _splits(subfolders, files)):
        yield from _by_split(folder, found, splits, place)
    elif place.is_class or _is_partitioned(subfolders):
        yield from _walked(folder, found, place)
    elif _only_wraps(folder, subfolders, place):
        yield from open_folder(subfolders[0].path, place)
        yield from _beside(folder, files, place)
    elif subfolders:
        if place.roles.labelled:
            naming.refuse_overlap([entry.path for entry in subfolders])
        for entry in subfolders:
            yield from open_folder(entry.path, place.of_class(printable_path(entry.name)))
        yield from _beside(folder, files, place)
    else:
        yield from _flat(folder, files, place)


def _sorted_out(found: Entries) -> tuple[Entries, Entries]:
    """The folders to go into, and the rest."""
    subfolders, files = Entries(), Entries()
    for entry in found:
        is_subfolder = walking.is_folder(entry) and not walking.leads_upward(entry)
        (subfolders if is_subfolder else files).append(entry)
    return subfolders, files


def _retrieval_folder(folder: str, subfolders: Entries) -> str | None:
    names = {entry.name for entry in subfolders}
    for name in (each for each in _RETRIEVAL_FOLDERS if each in names):
        if "metadata" in names or os.path.isfile(os.path.join(folder, name, f"{name}_0.npy")):
            return os.path.join(folder, name)
    return None


def _metadata(files: Entries, place: Place) -> Table | None:
    """A metadata file, if it says anything about the folder's files that is of use here."""
    for entry in (each for each in files if each.name.lower() in METADATA_FILES):
        try:
            table = open_table(entry.path, place.roles)
        except InputError:
            if place.roles.named:
                raise
            continue  # it is listed as a skip
        if PATHS in table.roles and (LABELS in table.roles or GROUPS in table.roles):
            return table
    return None


def _described(folder: str, found: Entries, metadata: Table, place: Place) -> Iterator[Part]:
    part = place.part(metadata)
    yield part
    chunks = part.chunks(place.roles.settings, content=False)
    named = {os.path.abspath(path) for chunk in chunks for path in chunk[PATHS]}
    listing = walking.list_entries(folder, [each for each in found if each.path != metadata.path])
    listing.items = [i for i in listing.items if os.path.abspath(i.path or "") not in named]
    listing.skipped = [skip for skip in listing.skipped if os.path.abspath(skip.item) not in named]
    yield _files(folder, listing, place.unlabelled())


def _splits(subfolders: Entries, files: Entries) -> dict[str, str]:
    """Folders; or files, where those say more about labels than the folders do."""
    folders = find_splits([entry.path for entry in subfolders])
    if any(map(walking.subfolder_names, folders)):
        return folders
    tables = [e.path for e in files if e.name.lower().endswith(walking.ROW_SUFFIXES)]
    texts = [e.path for e in files if _is_txt(e)]
    has_pictures = any(e.name.lower().endswith(walking.PICTURE_SUFFIXES) for e in files)
    found = find_splits(texts)
    if (has_pictures or subfolders) and not all(map(lists.lists_paths, found)):  # captions
        found = {}
    found = find_splits(tables) or found
    # One such table beside pictures or classes is a stray, and no split.
    is_alone = len(set(found.values())) == 1
    if is_alone and (has_pictures or (subfolders and TRAIN not in found.values())):
        return folders
    return found or folders


def _by_split(folder: str, found: Entries, splits: dict[str, str], place: Place) -> Iterator[Part]:
    rest = [entry for entry in found if entry.path not in splits]
    if rest and TRAIN not in splits.values():  # as in cat/, dog/ and test/
        subfolders, files = _sorted_out(rest)
        if subfolders and not place.is_class:
            for entry in subfolders:
                own = place.of_split(TRAIN).of_class(printable_path(entry.name))
                yield from open_folder(entry.path, own)
            rest = files
        elif not any(map(os.path.isdir, splits)) or place.is_class:
            yield from _walked(folder, rest, place.of_split(TRAIN))
            rest = []
    for path in sorted(splits, key=lambda path: (splits[path] != TRAIN, _numeric_order(path))):
        own = place.of_split(splits[path])
        yield from open_folder(path, own) if os.path.isdir(path) else [own.file(path)]
    if any(map(os.path.isdir, splits)):
        yield from _beside(folder, rest, place)
    else:  # such as the pictures that the splits' files list
        skips = [Skip(printable_path(entry.path), "is no split", "", True) for entry in rest]
        yield place.unlabelled().listed([], skips, folder)


def _is_partitioned(subfolders: Entries) -> bool:
    """Hive's label=cat folders, which the Parquet reader takes as a column."""
    if not subfolders or not all("=" in entry.name for entry in subfolders):
        return False
    below = (name for _, _, names in os.walk(subfolders[0].path) for name in names)
    return any(name.lower().endswith(".parquet") for name in below)


def _only_wraps(folder: str, subfolders: Entries, place: Place) -> bool:
    """As data/ around a repository's splits, or the second folder of train/train/."""
    if len(subfolders) != 1:
        return False
    only = subfolders[0]
    if not os.access(only, os.R_OK):
        return False
    inner, files = _sorted_out(walking.entries(only.path))
    if inner and only.name == os.path.basename(os.path.abspath(folder)):
        return True
    if not inner and any(naming.is_shard(entry.name) for entry in files):
        return True
    if any(entry.name.lower() in METADATA_FILES for entry in files):
        return True
    # Splits of bare pictures are those of one class.
    splits = _splits(inner, files)
    return any(not os.path.isdir(path) or walking.subfolder_names(path) for path in splits)


def _flat(folder: str, files: Entries, place: Place) -> Iterator[Part]:
    """Without subfolders, each file of rows is a class, unless the rows have labels."""
    listing = walking.list_entries(folder, files)
    paths = [item.path or "" for item in listing.items]
    if paths and not _are_lists(paths):
        yield _files(folder, listing, place)
        return
    parts = [place.file(path) for path in paths] + _row_parts(listing, place)
    files_of_rows = [part.table.path or "" for part in parts]
    if not _have_classes(parts) and not any(map(naming.is_shard, files_of_rows)):
        names = naming.source_names(files_of_rows)
        parts = [
            replace(part, label=name, is_class=len(parts) > 1)
            for part, name in zip(parts, names, strict=True)
        ]
    if paths:
        _notes.warning("Each line of the .txt files in %s is an item.", printable_path(folder))
    yield from parts
    yield place.unlabelled().listed([], listing.skipped, folder)


def _are_lists(paths: list[str]) -> bool:
    if not all(path.lower().endswith(".txt") for path in paths):
        return False
    sample = paths[:_SAMPLED_FILES]
    return 2 * sum(map(lists.lists_texts, sample)) >= len(sample)


def _have_classes(parts: list[Part]) -> bool:
    """Whether the rows of all the parts have labels, and not all the same one."""
    if not all(LABELS in part.table.roles for part in parts):
        return False
    labels: set[str] = set()
    for chunk in (chunk for part in parts for chunk in part.table.chunks(False)):
        labels.update(strings(chunk[LABELS]))
        if len(labels) > 1:
            return True
    return len(parts) == 1


def _walked(folder: str, found: Entries, place: Place) -> Iterator[Part]:
    """All that is below, as one class."""
    listing = walking.list_entries(folder, found)
    if not listing.items:
        yield from _row_parts(listing, place)
    yield _files(folder, listing, place)


def _beside(folder: str, found: Entries, place: Place) -> Iterator[Part]:
    if found:
        yield _files(folder, walking.list_entries(folder, found), place.unlabelled())


def _row_parts(listing: walking.Listing, place: Place) -> list[Part]:
    """Takes the files of rows out of the listing. Vector files win over other tables."""
    vectors = [p for p in listing.row_files if p.lower().endswith(walking.VECTOR_SUFFIXES)]
    paths = sorted(vectors or listing.row_files, key=_numeric_order)
    for path in sorted(set(listing.row_files) - set(paths)):
        listing.skip(path, "a table among vector files")
    listing.row_files = []
    tables = [open_table(path, place.roles, may_be_empty=True) for path in paths]
    return [place.part(table) for table in tables if table.count != 0]


def _files(folder: str, listing: walking.Listing, place: Place) -> Part:
    """The pictures and texts of a listing."""
    for path in listing.row_files:
        kind = "a vector file" if path.lower().endswith((".npy", ".npz")) else "a table"
        reason = f"{kind} among other items: to read it, name it as the source"
        listing.skip(path, reason, harmless=os.path.basename(path).lower() in METADATA_FILES)
    items = []
    for item in listing.items:
        if item.path and item.path.lower().endswith(".txt") and lists.lists_paths(item.path):
            reason = "a list of paths: to read it, name it as the source"
            listing.skip(item.path, reason, harmless=True)
        else:
            items.append(item)
    return place.listed(items, listing.skipped, folder)


def _is_txt(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(".txt") and not walking.is_about_the_folder(entry.name)


def _numeric_order(path: str) -> str:
    """Shards keep their order: 2 before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path)
