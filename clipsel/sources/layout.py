"""From what the user named to the parts of a data set."""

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


@dataclass(frozen=True)
class _Source:
    data: Any
    name: str
    is_key: bool  # the name is a mapping's key

    @property
    def path(self) -> str | None:
        return self.data if isinstance(self.data, str) and self.data != lists.STDIN else None


def find_layout(given: Sequence[Any], roles: Roles) -> Layout:
    """One source is searched for its classes. Of several, each is a split or a class."""
    sources = _sources(given)
    if roles.labelled:
        _refuse_repeats(sources)
    splits = _given_splits([source.path for source in sources if source.path and not source.is_key])
    parts = []
    for source in sources:
        place = Place(roles, source.name, is_class=len(sources) > 1)
        if splits and not source.is_key:
            place = Place(roles, split=splits.get(source.path or "", ""))
        opened = list(_open(source.data, source.name, place))
        if source.path and not roles.labelled and all(map(_holds_nothing, opened)):
            empty = Skip(printable_path(source.path), "holds no pictures, texts or vectors")
            opened.append(place.listed([], [empty]))
        settle = _with_key if source.is_key else _with_own_labels
        parts += [settle(part, source, roles) for part in opened]
    return Layout(", ".join(source.path or source.name for source in sources), parts)


def _sources(given: Sequence[Any]) -> list[_Source]:
    pairs: list[tuple[Any, Any]] = []
    for each in given:
        pairs += each.items() if isinstance(each, Mapping) else [(None, each)]
    data = [_plain(each) for _, each in pairs]
    return [
        _Source(own, name, is_key=False) if key is None else _Source(own, str(key), is_key=True)
        for (key, _), own, name in zip(pairs, data, naming.source_names(data), strict=True)
    ]


def _refuse_repeats(sources: list[_Source]) -> None:
    naming.refuse_overlap([source.path for source in sources if source.path])
    uses = Counter(source.name for source in sources)
    if repeated := [name for name, count in uses.items() if count > 1]:
        raise InputError(f"class '{repeated[0]}' is given twice: each class needs its own source")


def _plain(data: Any) -> Any:
    if isinstance(data, Iterator):  # such as a glob
        return list(data)
    return os.fspath(data) if isinstance(data, os.PathLike) else data


def _given_splits(paths: list[str]) -> dict[str, str]:
    """Among arguments, one split's name alone is a class."""
    splits = find_splits(
        [path for path in paths if not path.lower().endswith(walking.PICTURE_SUFFIXES)]
    )
    return splits if len(set(splits.values())) > 1 else {}


def _holds_nothing(part: Part) -> bool:
    return part.table.count == 0 and all(skip.harmless for skip in part.skipped)


def _with_key(part: Part, source: _Source, roles: Roles) -> Part:
    """A mapping's key wins over all other labels, but an export keeps those of stored rows."""
    is_class = roles.labelled or not part.table.stored
    skipped = [structs.replace(skip, label=source.name) for skip in part.skipped]
    return replace(part, label=source.name, is_class=is_class, skipped=skipped)


def _with_own_labels(part: Part, source: _Source, roles: Roles) -> Part:
    """Rows keep their own labels, but vectors that are given as a class are that class."""
    table = part.table
    if LABELS not in table.roles:
        return part
    is_shard = (
        source.path is not None and table.path == source.path and naming.is_shard(source.path)
    )
    is_given_as_class = roles.labelled and table.stored and not is_shard
    return (
        part if is_given_as_class and LABELS not in roles.named else replace(part, is_class=False)
    )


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
