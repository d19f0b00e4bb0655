"""From what the user named to the parts of a data set."""

import itertools
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from msgspec import structs

from clipsel.errors import InputError, Unreadable
from clipsel.files import printable_path, reading
from clipsel.sources import line_lists, vector_files
from clipsel.sources.folder_layout import open_folder
from clipsel.sources.folders import ADDRESS, ROW_SUFFIXES, Omission, Priority, fault_of, priority_of
from clipsel.sources.opening import is_shard, open_table, splits_by_name
from clipsel.sources.places import TRAIN, find_places
from clipsel.sources.records import Part
from clipsel.sources.roles import Roles
from clipsel.sources.tables import Table, table_of

_STDIN = "-"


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
    parts = _parts_of(sources, roles, live=live)
    # Tables that are named as classes stay classes, whatever flags their rows carry.
    names = {part.label for part in parts if part.table.hot and part.table.hot.are_tags}
    if roles.labelled and len(names - {""}) > 1 and not roles.settings.tags:
        as_classes = replace(roles, settings=structs.replace(roles.settings, tags=""))
        parts = _parts_of(sources, as_classes, live=live)
    name = ", ".join(source.path or source.name for source in sources)
    return name, _with_places(parts)


def _parts_of(sources: list[_Source], roles: Roles, *, live: bool) -> list[Part]:
    blank = Part(table_of("", {"paths": []}), roles.settings)
    paths = [source.path for source in sources if source.path]
    files = {path: _open_file(path, blank, roles) for path in paths if not os.path.isdir(path)}
    labelled = {path for path, part in files.items() if _keeps_labels(part.table, roles)}
    splits = _splits_among(sources, files, labelled)
    unlabelled = [each for each in sources if each.path not in labelled and each.path not in splits]
    parts = []
    for number, source in enumerate(sources):
        split = splits.get(source.path, "")
        base = replace(files.get(source.path, blank), source=number, split=split)
        if not split:
            base = replace(base, label=source.name, is_class=len(unlabelled) > 1)
        if source.path in files:
            opened = [base]
        else:
            opened = list(_open(source.data, source.name, base, roles, live=live))
        parts += [_with_class(part, source, roles) for part in opened]
    return parts


def is_picture_object(data: Any) -> bool:
    """Tell bytes or a PIL image, without importing PIL."""
    return isinstance(data, bytes | bytearray | memoryview) or hasattr(data, "getbands")


def _is_item_list(data: Any) -> bool:
    """Tell a list of paths and pictures from rows of numbers."""
    if not isinstance(data, list | tuple):
        return False
    if not data:
        return True
    return any(isinstance(each, str | os.PathLike) or is_picture_object(each) for each in data)


def _plain(data: Any) -> Any:
    if isinstance(data, Iterator):  # such as a glob
        return list(data)
    return os.fspath(data) if isinstance(data, os.PathLike) else data


def _sources(given: Sequence[Any]) -> list[_Source]:
    keyed: list[tuple[Any, Any]] = []
    for each in given:
        keyed += each.items() if isinstance(each, Mapping) else [(None, each)]
    keyed = [(key, _plain(data)) for key, data in keyed]
    names = _distinct_names([data for _, data in keyed])
    sources = []
    for (key, data), name in zip(keyed, names, strict=True):
        path = data if isinstance(data, str) and data != _STDIN else ""
        is_key = key is not None
        sources.append(_Source(data, path, str(key) if is_key else name, is_key))
    return sources


def _distinct_names(sources: list[Any]) -> list[str]:
    """Name the sources. Namesakes get as much of their path as tells them apart."""
    options = [_possible_names(data, place) for place, data in enumerate(sources)]
    for _ in range(max(map(len, options), default=0)):
        distinct = {(names[0], names[-1]) for names in options}  # a source given twice is one
        uses = Counter(shortest for shortest, _ in distinct)
        for names in options:
            if uses[names[0]] > 1 and len(names) > 1:
                del names[0]
    return [names[0] for names in options]


def _possible_names(data: Any, place: int) -> list[str]:
    """Return what a source may be called, from its stem to its whole path."""
    if is_picture_object(data):
        return [f"picture{place}"]
    if _is_item_list(data):
        return [f"list{place}"]
    if not isinstance(data, str):
        return [f"array{place}"]
    full = PurePath(printable_path(os.path.abspath(data)))
    parts = [*full.parts[:-1], full.name if os.path.isdir(data) else full.stem]
    endings = ["/".join(parts[-count:]) for count in range(1, len(parts))]
    return [*endings, full.name, str(full)]


def _refuse_repeats(sources: list[_Source]) -> None:
    paths = [source.path for source in sources if source.path]
    real = sorted((PurePath(os.path.realpath(path)).parts, path) for path in paths)
    for (outer_parts, outer), (inner_parts, inner) in itertools.pairwise(real):
        if inner_parts[: len(outer_parts)] == outer_parts:
            raise InputError(f"{inner} is, or lies in, {outer}: each class needs its own source")
    for name, count in Counter(source.name for source in sources).items():
        if count > 1:
            raise InputError(f"class '{name}' is given twice: each class needs its own source")


def _splits_among(
    sources: list[_Source], files: Mapping[str, Part], labelled: Collection[str]
) -> dict[str, str]:
    """Find the sources that are splits, by their paths."""
    if len(sources) < 2:
        return {}
    names = {source.path: source.name for source in sources if source.path and not source.is_key}
    tables = {path: files[path].table if path in files else None for path in names}
    splits = splits_by_name(tables, labelled)
    if TRAIN in splits.values() and len(set(splits.values())) > 1:
        return names | splits  # as in a folder, what stands beside train is a split of its own
    return splits


def _with_class(part: Part, source: _Source, roles: Roles) -> Part:
    if source.is_key:  # it wins over all other labels, but an export keeps those of stored rows
        return replace(part, label=source.name, is_class=roles.labelled or not part.table.origin)
    if _keeps_labels(part.table, roles):
        return replace(part, is_class=False)
    return part


def _keeps_labels(table: Table, roles: Roles) -> bool:
    """Rows keep their own labels, but vectors that are given as a class are that class."""
    if "labels" not in table.roles:
        return False
    may_be_class = roles.labelled and table.origin and "labels" not in roles.named
    return not may_be_class or is_shard(table.path or "")


def _with_places(parts: list[Part]) -> list[Part]:
    """Give all lists one tree of their files' folders, which is read as a folder's own would be."""
    lists = {part for part in parts if _needs_places(part)}
    folders: set[str] = set()
    for part in filter(lists.__contains__, parts):
        part.table.count = 0
        for columns in part.table.columns(content=False):
            paths = columns["paths"]
            folders.update(
                os.path.dirname(each) for each in paths if each and not ADDRESS.match(each)
            )
            part.table.count += len(paths)
    if not folders:
        return parts
    folders = {os.path.abspath(folder) for folder in folders}
    drives = {os.path.splitdrive(folder)[0] for folder in folders}
    root = os.path.commonpath(folders) if len(drives) == 1 else os.sep
    places = find_places(root, folders, folders, printable_path(PurePath(root).name), level=-1)
    return [replace(part, places=places) if part in lists else part for part in parts]


def _needs_places(part: Part) -> bool:
    table = part.table
    is_settled = (part.split or "splits" in table.roles) and "labels" in table.roles
    return table.lists_files and not (table.live or part.places or is_settled)


def _open(data: Any, name: str, base: Part, roles: Roles, *, live: bool = False) -> Iterator[Part]:
    if is_picture_object(data):
        picture = bytes(data) if isinstance(data, bytearray | memoryview) else data
        yield replace(base, table=table_of(name, {"items": [name], "pictures": [picture]}))
    elif _is_item_list(data):
        yield from _open_list(data, name, base, roles)
    elif not isinstance(data, str):
        yield replace(base, table=vector_files.open_array(name, data))
    elif data == _STDIN:
        yield replace(base, table=line_lists.open_paths(None, roles, live=live))
    elif os.path.isdir(data):
        yield from open_folder(data, base, roles)
    else:
        yield _open_file(data, base, roles)


def _open_list(members: Sequence[Any], name: str, base: Part, roles: Roles) -> Iterator[Part]:
    """Read files as in a list of paths. Anything else is a source in its own right."""

    def is_item_file(numbered: tuple[int, Any]) -> bool:
        _, member = numbered
        if not isinstance(member, str) or os.path.isdir(member):
            return False
        return not member.lower().endswith(ROW_SUFFIXES)

    for are_files, run in itertools.groupby(enumerate(map(_plain, members)), key=is_item_file):
        if are_files:
            paths = [path for _, path in run]
            yield replace(base, table=table_of(name, {"paths": paths}, folder=""))
            continue
        for number, member in run:
            own = base
            if isinstance(member, str) and not base.is_class and len(members) > 1:
                own = replace(base, label=_possible_names(member, number)[0], is_class=True)
            yield from _open(member, f"{name}:{number}", own, roles)


def _open_file(path: str, base: Part, roles: Roles) -> Part:
    """Open a file as a source: a .txt is then a list, and not one text."""
    with reading(path):
        os.stat(path)
    if not path.lower().endswith((".txt", *ROW_SUFFIXES)):
        fault = fault_of(path)
        if not fault:
            return replace(base, table=table_of(printable_path(path), {"paths": [path]}))
        flags_make_it_a_table = roles.named and not PurePath(path).suffix
        if not flags_make_it_a_table:
            return replace(base, omitted=[Omission(path, fault, priority=priority_of(path))])
    if not os.path.isfile(path):  # it is read more than once
        return replace(base, omitted=[Omission(path, "not a regular file")])
    try:
        return replace(base, table=open_table(path, roles, source=path))
    except Unreadable as error:
        omission = Omission(path, str(error), priority=Priority.UNREADABLE_TABLE)
        return replace(base, omitted=[omission])
