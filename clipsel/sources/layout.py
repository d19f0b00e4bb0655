"""From what the user named to parts: the one rule for finding splits and classes.

Each step is given a `Place`: what the folders above have settled so far.
"""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from msgspec import structs

from clipsel.errors import InputError, cause
from clipsel.files import printable_path
from clipsel.items import Item, Skip
from clipsel.sources import lists, naming, walking
from clipsel.sources.columns import LABELS
from clipsel.sources.folders import open_folder
from clipsel.sources.part import Part
from clipsel.sources.place import Place
from clipsel.sources.roles import Roles
from clipsel.sources.splits import find_splits
from clipsel.sources.tables import open_array


@dataclass(frozen=True)
class Layout:
    name: str
    parts: list[Part]


def find_layout(given: Sequence[Any], roles: Roles) -> Layout:
    """One source is searched for its classes. Of several, each is a split or a class."""
    named: list[tuple[str | None, Any]] = []
    for each in given:
        pairs = each.items() if isinstance(each, Mapping) else [(None, each)]
        named += [(None if key is None else str(key), _plain(data)) for key, data in pairs]
    found = naming.source_names([data for _, data in named])
    names = [own if key is None else key for (key, _), own in zip(named, found, strict=True)]
    paths = [data for _, data in named if isinstance(data, str) and data != lists.STDIN]
    if roles.labelled:
        naming.refuse_overlap(paths)
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(
                f"class '{repeated[0]}' is given twice: each class needs its own source"
            )
    splits = _given_splits(paths) if len(named) > 1 else {}
    parts = []
    for (key, data), name in zip(named, names, strict=True):
        place = Place(roles, name, is_class=len(named) > 1)
        if key is None and isinstance(data, str) and data in splits:
            place = Place(roles, split=splits[data])
        opened = list(_open(data, name, place))
        if isinstance(data, str) and not roles.labelled and all(map(_holds_nothing, opened)):
            empty = Skip(printable_path(data), "holds no pictures, texts or vectors")
            opened.append(place.listed([], [empty]))
        if key is None:
            parts += [_own_labels(part, data, roles) for part in opened]
        else:
            parts += [_of_class(part, key, roles) for part in opened]
    shown = [
        data if isinstance(data, str) else name
        for (_, data), name in zip(named, names, strict=True)
    ]
    return Layout(", ".join(shown), parts)


def _plain(data: Any) -> Any:
    if isinstance(data, Iterator):  # such as a glob
        return list(data)
    return os.fspath(data) if isinstance(data, os.PathLike) else data


def _given_splits(paths: list[str]) -> dict[str, str]:
    """Sources are splits if all of them are, and not all the same one."""
    splits = find_splits([path for path in paths if not _is_one_item(path)])
    return splits if len(splits) == len(paths) and len(set(splits.values())) > 1 else {}


def _holds_nothing(part: Part) -> bool:
    return part.table.count == 0 and all(skip.harmless for skip in part.skipped)


def _is_one_item(path: str) -> bool:
    return path.lower().endswith(walking.PICTURE_SUFFIXES)


def _of_class(part: Part, label: str, roles: Roles) -> Part:
    """A mapping's key wins over all other labels, but an export keeps those of stored rows."""
    is_class = roles.labelled or not part.table.stored
    skipped = [structs.replace(skip, label=label) for skip in part.skipped]
    return replace(part, label=label, is_class=is_class, skipped=skipped)


def _own_labels(part: Part, data: Any, roles: Roles) -> Part:
    """A labelled file keeps its labels among other sources. Only vector files stay classes."""
    table = part.table
    if not part.is_class or LABELS not in table.roles:
        return part
    is_named = isinstance(data, str) and table.path == data
    is_shard = is_named and naming.is_shard(data)
    if not table.stored or not roles.labelled or is_shard or LABELS in roles.named:
        return replace(part, is_class=False)
    return part


def _open(data: Any, name: str, place: Place) -> Iterator[Part]:
    if naming.is_picture_object(data):
        yield place.listed([_picture(name, data)])
    elif naming.is_item_list(data):
        yield from _open_list(data, name, place)
    elif not isinstance(data, str):
        yield place.part(open_array(name, data))
    elif data == lists.STDIN:
        live = not place.roles.labelled and place.roles.settings.max_per_class is None
        yield place.part(lists.open_stdin(live=live))
    else:
        try:
            os.stat(data)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {data}: {cause(error)}") from error
        yield from open_folder(data, place) if os.path.isdir(data) else [place.file(data)]


def _open_list(members: Sequence[Any], name: str, place: Place) -> Iterator[Part]:
    """Files are read as in a list of paths. Anything else is a source in its own right."""

    def is_file(member: Any) -> bool:
        if not isinstance(member, str):
            return False
        return not os.path.isdir(member) and not member.lower().endswith(walking.ROW_SUFFIXES)

    numbered = enumerate(map(_plain, members))
    for files, run in groupby(numbered, lambda pair: is_file(pair[1])):
        if files:
            yield place.part(lists.table_of_paths(name, [path for _, path in run]))
            continue
        for number, member in run:
            own = place
            if isinstance(member, str) and not place.is_class and len(members) > 1:
                own = place.of_class(naming.source_names([member])[0])
            yield from _open(member, f"{name}:{number}", own)


def _picture(name: str, data: Any) -> Item:
    picture = bytes(data) if isinstance(data, bytearray | memoryview) else data
    return Item(name, "", "image", picture=picture)
