"""Finds the item that each row of a file of labels is about.

A row belongs to the item of its name, however the path is spelled, unless their keys differ.
Failing that, it belongs to an item with its key, which has moved or has another name.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from clipsel.sources.keys import Key, Record, last_part
from clipsel.sources.label_sheets import LabelRow

# Yields the records whose names have one of these last parts, or all records for None.
Lookup = Callable[[Collection[str] | None], Iterable[Record]]


class Matching(NamedTuple):
    """What became of each row."""

    found: dict[LabelRow, list[Record]]  # several, where one item is listed twice
    ambiguous: dict[LabelRow, int]  # how many items the row fits
    changed: list[LabelRow]
    missing: list[LabelRow]


def match_rows(rows: Sequence[LabelRow], lookup: Lookup, folder: str) -> Matching:
    """Match the rows of a file in `folder`. Names go first, as they spare reading every item."""
    matching = Matching({}, {}, [], [])
    namesakes = _namesakes(rows, lookup, folder)
    strays = []
    for row in rows:
        fitting = _best_fitting(row.keys, namesakes[row])
        distinct = len({_identity(record) for record in fitting})
        if distinct == 1:
            matching.found[row] = fitting
        elif distinct > 1:
            matching.ambiguous[row] = distinct
        else:
            strays.append(row)

    taken = {record.place for records in matching.found.values() for record in records}
    carriers = _carriers(strays, lookup)
    moved: dict[tuple[str, str], Record] = {}  # a row that is there twice is about one item
    for row in sorted(strays, key=lambda row: (row.item, row.text)):
        if record := moved.get((row.item, row.text)) or _nearest(row, carriers[row], taken):
            moved[row.item, row.text] = record
            taken.add(record.place)
            matching.found[row] = [record]
        elif namesakes[row]:
            matching.changed.append(row)
        else:
            matching.missing.append(row)
    return matching


def _namesakes(
    rows: Sequence[LabelRow], lookup: Lookup, folder: str
) -> dict[LabelRow, list[Record]]:
    """Find the items of each row's name: as written, or from here, or from the file's folder."""
    real_folder = cache(os.path.realpath)

    def resolved(name: str) -> str:
        above, last = os.path.split(name)
        return name if "\0" in name else os.path.join(real_folder(above), last)

    by_name = defaultdict(list)
    by_path = defaultdict(list)
    last_parts = {last_part(name) for row in rows for name in row.names}
    for record in lookup(last_parts) if rows else ():
        by_name[record.name].append(record)
        by_path[resolved(record.name)].append(record)

    def of_row(names: list[str]) -> list[Record]:
        beside_file = [os.path.join(folder, name) for name in names]
        return (
            [record for name in names for record in by_name[name]]
            or [record for name in names for record in by_path[resolved(name)]]
            or [record for name in beside_file for record in by_path[resolved(name)]]
        )

    return {row: of_row(sorted(row.names)) for row in rows}


def _best_fitting(keys: list[Key], namesakes: list[Record]) -> list[Record]:
    equal = [each for each in namesakes if any(key.equals(each.key) for key in keys)]
    fitting = equal or [each for each in namesakes if not keys[0].contradicts(each.key)]
    lowest = min((each.rank for each in fitting), default=0)
    return [each for each in fitting if each.rank == lowest]


def _identity(record: Record) -> object:
    """Return what namesakes share if they are one item that is listed twice."""
    if record.key.kind:
        return record.key
    return record.path or record.place


def _carriers(rows: Sequence[LabelRow], lookup: Lookup) -> dict[LabelRow, list[Record]]:
    """Find the items that have each row's key, under any name."""
    wanted = defaultdict(list)
    for row in rows:
        for key in row.keys:
            if key.kind:
                wanted[key.kind, key.value].append((key, row))
    carriers = defaultdict(list)
    for record in lookup(None) if wanted else ():
        for key, row in wanted.get(record.key[:2], ()):
            if key.equals(record.key):
                carriers[row].append(record)
    return carriers


def _nearest(row: LabelRow, carriers: list[Record], taken: Collection[object]) -> Record | None:
    """Choose among copies the one with no row yet whose name ends most like the row's."""

    def shared_ending(record: Record) -> int:
        pairs = zip(reversed(record.name), reversed(row.item), strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    if len({record.key for record in carriers}) > 1:  # half a digest fits different items
        carriers = [each for each in carriers if last_part(each.name) == last_part(row.item)]
    free = [record for record in carriers if record.place not in taken]
    return max(free, key=shared_ending, default=None)
