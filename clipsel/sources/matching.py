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


class Index:
    """Remembers the records that were looked up, as a key may cost the reading of a whole file."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._by_last_part: dict[str, list[Record]] = {}
        self._by_key: dict[tuple[str, str], list[Record]] = {}

    def named(self, last_parts: Collection[str]) -> list[Record]:
        new: dict[str, list[Record]] = {
            part: [] for part in last_parts if part not in self._by_last_part
        }
        for record in self._lookup(new) if new else ():
            new[last_part(record.name)].append(record)
        self._by_last_part |= new
        return [record for part in last_parts for record in self._by_last_part[part]]

    def carrying(self, keys: Collection[Key]) -> list[Record]:
        """Return the records with these keys, under any name. A new key takes a pass over all."""
        wanted = {key[:2] for key in keys if key.kind}
        new: dict[tuple[str, str], list[Record]] = {
            each: [] for each in wanted if each not in self._by_key
        }
        for record in self._lookup(None) if new else ():
            if record.key[:2] in new:
                new[record.key[:2]].append(record)
        self._by_key |= new
        return [record for each in wanted for record in self._by_key[each]]


class Matching(NamedTuple):
    """What became of each row."""

    found: dict[LabelRow, list[Record]]  # several, where one item is listed twice
    ambiguous: dict[LabelRow, int]  # how many items the row fits
    changed: list[LabelRow]
    missing: list[LabelRow]


def match_rows(rows: Sequence[LabelRow], index: Index, folder: str) -> Matching:
    """Match the rows of a file in `folder`. Names go first, as they spare reading every item."""
    matching = Matching({}, {}, [], [])
    namesakes = _namesakes(rows, index, folder)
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
    carriers = _carriers(strays, index, taken)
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


def _namesakes(rows: Sequence[LabelRow], index: Index, folder: str) -> dict[LabelRow, list[Record]]:
    """Find the items of each row's name: as written, or from here, or from the file's folder."""
    real_folder = cache(os.path.realpath)

    def resolved(name: str) -> str:
        above, last = os.path.split(name)
        return name if "\0" in name else os.path.join(real_folder(above), last)

    by_name = defaultdict(list)
    by_path = defaultdict(list)
    last_parts = {last_part(name) for row in rows for name in row.names}
    for record in index.named(last_parts):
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


def _carriers(
    rows: Sequence[LabelRow], index: Index, taken: Collection[object]
) -> dict[LabelRow, list[Record]]:
    """Find the items that have each row's key. Those of a moved pile keep their files' names."""

    def with_key(row: LabelRow, records: list[Record]) -> list[Record]:
        keys = row.keys
        return [each for each in records if any(key.kind and key.equals(each.key) for key in keys)]

    carriers = {}
    renamed = []
    for row in rows:
        carriers[row] = with_key(row, index.named({last_part(name) for name in row.names}))
        if all(record.place in taken for record in carriers[row]):
            renamed.append(row)
    index.carrying([key for row in renamed for key in row.keys])  # one pass for all of them
    for row in renamed:
        carriers[row] = with_key(row, index.carrying(row.keys))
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
