"""The CSV files in which people write labels: suspects to correct, and questions to answer.

A row names an item, and its `text` cell holds the item's key. Several runs, and a person with a
spreadsheet, may use one file at once: so each step reads it anew, and writes under a lock.
"""

import logging
import os
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import cast

from clipsel.errors import InputError
from clipsel.files import StrPath, is_device, locked
from clipsel.items import Item, Vectors, split
from clipsel.sources.dataset import Dataset
from clipsel.sources.keys import Key, Record, places_named, records_of, written_keys
from clipsel.sources.label_sheets import LabelRow, LabelSheet
from clipsel.sources.matching import Index, Lookup, Matching, match_rows

# The vectors [N, D] of some items, or a function that fetches those at some places.
GivenVectors = Vectors | Callable[[list[int]], Vectors] | None

_BLOCK_ROWS = 8192  # fetched at once, so that a large pile need not be in memory
_WORDINGS_GAP = " | "
_NO_OPINION = ("", "skip")

_notes = logging.getLogger(__name__)


class LabelFile:
    """A file with the columns item, label and text. Writing keeps all that people typed in it."""

    def __init__(
        self,
        path: StrPath,
        *,
        missing_ok: bool = False,
        question: Sequence[str] = (),
        choices: Mapping[str, str] | None = None,
    ) -> None:
        """Read the file, and refuse what is wrong with it whatever the items are.

        `question` has the wordings of what is asked, one of which the file must share.
        `choices` gives the label for each spelling, in lower case. Without it, any name is a label.
        """
        self.path = os.fspath(path)
        self._asked = list(question)
        self._choices = choices
        self._may_be_new = missing_ok
        self._has_existed = False
        self._owners: dict[tuple[str, str], str | None] = {}  # each row's item, when last matched
        self._last_note = ""
        self._indexed: tuple[Sequence[Item], Index] | None = None
        self._read()

    @property
    def question(self) -> list[str]:
        """The wordings of what the rows answer, if the file says so."""
        cells = sorted({row.question for row in self.rows} - {""})
        return list(dict.fromkeys(each for cell in cells for each in cell.split(_WORDINGS_GAP)))

    def check(self, dataset: Dataset) -> None:
        """Refuse now what `match` would refuse once the data set is embedded."""

        def by_name(last_parts: Collection[str] | None) -> Iterable[Record]:
            return () if last_parts is None else dataset.keyed(last_parts)

        if not dataset.needs_encoder:
            return
        matching = self._matching(Index(by_name))
        if not matching.found:  # only then is it worth reading every item
            matching = self._matching(Index(dataset.keyed))
        self._labels(matching)

    def match(self, items: Sequence[Item], vectors: GivenVectors = None) -> dict[int, LabelRow]:
        """Find the row of each item that has one, by the item's place in `items`.

        The keys are worked out once, for as long as the caller passes the same sequence.
        """
        if self._indexed is None or self._indexed[0] is not items:
            self._indexed = (items, Index(_lookup(items, vectors)))
        found = cast(dict[int, LabelRow], self.match_records(self._indexed[1]))
        return dict(sorted(found.items()))

    def match_records(self, index: Index) -> dict[Hashable, LabelRow]:
        """Find the row of each record that has one. A note counts the labels that fit none."""
        self._read()
        matching = self._matching(index)
        found = self._labels(matching)
        self._owners = dict.fromkeys((row.item, row.text) for row in self.rows)
        for row, records in matching.found.items():
            self._owners[row.item, row.text] = records[0].name
        note = self._about_strays(matching)
        if note and note != self._last_note:
            _notes.warning("%s The other rows count.", note)
        self._last_note = note
        return found

    def add(
        self,
        items: Sequence[Item],
        labels: Sequence[str],
        vectors: Vectors | None = None,
        *,
        columns: Mapping[str, Sequence[object]] | None = None,
    ) -> list[int]:
        """Add a row for each item that has none, and return the places of those items.

        `columns` has further cells for the new rows.
        """
        columns = columns or {}
        keys = written_keys(items, vectors)
        with locked(self.path):
            self._read()
            added = [place for place, rows in enumerate(self._rows_of(items, vectors)) if not rows]
            for place in added:
                more = {name: values[place] for name, values in columns.items()}
                self._append(items[place], labels[place], keys[place], more)
            self._write(columns)
        return added

    def save(
        self,
        items: Sequence[Item],
        labels: Sequence[str],
        seen: Sequence[str],
        vectors: Vectors | None = None,
    ) -> dict[int, str]:
        """Give each item its label, unless the file has another one than the caller has `seen`.

        Return those other labels, which stay, by the item's place.
        """
        conflicts = {}
        keys = written_keys(items, vectors)
        with locked(self.path):
            self._read()
            for place, rows in enumerate(self._rows_of(items, vectors)):
                label = labels[place]
                if unseen := [r.label for r in rows if r.label not in ("", seen[place], label)]:
                    conflicts[place] = unseen[0]
                    continue
                if not rows:
                    self._append(items[place], label, keys[place], {})
                for row in rows:
                    self._sheet.update(row, {"label": label, **self._question_cell(row)})
            self._write(())
        return conflicts

    def error(self, row: LabelRow, problem: str) -> InputError:
        return InputError(f"row {row.number} of {self.path}: {problem}")

    def _read(self) -> None:
        exists = os.path.exists(self.path)
        if self._has_existed and not exists:
            raise InputError(f"{self.path} was moved or deleted while in use: put it back")
        is_new = self._may_be_new and not (exists and os.path.getsize(self.path))
        self._sheet = LabelSheet(self.path, exists=not is_new and not is_device(self.path))
        self._has_existed = exists
        self.rows = [self._with_choice(row) for row in self._sheet.rows]
        self._check_question()
        if self._choices is not None:
            self._check_copies()

    def _with_choice(self, row: LabelRow) -> LabelRow:
        if self._choices is None or not row.label:
            return row
        if row.label.casefold() not in self._choices:
            *others, last = filter(None, dict.fromkeys(self._choices.values()))
            raise self.error(
                row, f"'{row.label}' is no answer. Write {', '.join(others)} or {last}"
            )
        return row._replace(label=self._choices[row.label.casefold()])

    def _check_question(self) -> None:
        def comparable(wordings: Sequence[str]) -> set[Key]:
            return {Key.parse(each.casefold()) for each in wordings}

        asked = _WORDINGS_GAP.join(self._asked)
        stored = self.question
        if (
            asked
            and stored
            and comparable(stored).isdisjoint(comparable(asked.split(_WORDINGS_GAP)))
        ):
            raise InputError(
                f"{self.path} holds answers about '{stored[0]}', not '{self._asked[0]}': name "
                f"another file. If they are one thing, add --label '{stored[0]}'"
            )

    def _check_copies(self) -> None:
        first_rows: dict[Key, LabelRow] = {}
        for row in self.rows:
            key = row.keys[0]
            # Vectors that share a digest are copies only if their values say so too.
            if row.label in _NO_OPINION or key.kind not in ("text", "picture"):
                continue
            first = first_rows.setdefault(key, row)
            if first.label != row.label and not (row.overflow or first.overflow):
                problem = "gets a second label" if first.item == row.item else "is a copy"
                raise self.error(
                    row,
                    f"'{row.item}' {problem}, and row {first.number} has the other answer. "
                    "Change one",
                )

    def _matching(self, index: Index) -> Matching:
        return match_rows(self.rows, index, os.path.dirname(self.path))

    def _labels(self, matching: Matching) -> dict[Hashable, LabelRow]:
        """Give each record one row. Refuse a doubt, and a file that is for other sources."""
        for row, count in matching.ambiguous.items():
            raise self.error(
                row, f"{count} items are named '{row.item}'. Give each an id of its own"
            )
        if not matching.found and (note := self._about_strays(matching)):
            raise InputError(f"{note} No row is left: give the sources that it was written for")
        found: dict[Hashable, LabelRow] = {}
        for row in sorted(matching.found):
            for record in matching.found[row]:
                earlier = found.get(record.place, row)
                if earlier.label and row.label and earlier.label != row.label:
                    raise self.error(row, f"'{row.item}' gets a second label. Delete one row")
                found[record.place] = earlier if earlier.label else row
        return found

    def _about_strays(self, matching: Matching) -> str:
        """Say which labels fit no item, if any."""
        sentences = []
        if missing := [row for row in matching.missing if row.label]:
            first = min(missing)
            sentences.append(
                f"{len(missing):,} row(s) of {self.path} are for items that are not there: "
                f"no item is named '{first.item}' (row {first.number})."
            )
        if changed := [row for row in matching.changed if row.label]:
            first = min(changed)
            sentences.append(
                f"{len(changed):,} row(s) of {self.path} are for items that have changed: "
                f"'{first.item}' (row {first.number}) is no longer the item in its text cell. "
                "Clear that cell to label the item as it is now."
            )
        return " ".join(sentences)

    def _rows_of(self, items: Sequence[Item], vectors: Vectors | None) -> list[list[LabelRow]]:
        """Find the rows of a few items. A row that is known to be a copy's stays the copy's."""
        names = {item.name for item in items}
        others = {cells for cells, owner in self._owners.items() if owner not in names}
        rows = [row for row in self.rows if (row.item, row.text) not in others]
        index = Index(_lookup(items, vectors))
        matching = match_rows(rows, index, os.path.dirname(self.path))
        by_place: list[list[LabelRow]] = [[] for _ in items]
        for row, records in matching.found.items():
            for record in records:
                by_place[cast(int, record.place)].append(row)
        return by_place

    def _append(self, item: Item, label: str, key: str, more: Mapping[str, object]) -> None:
        cells = {"item": item.name, "label": label, **more, "text": key}
        self._sheet.append(cells | self._question_cell(None))

    def _question_cell(self, row: LabelRow | None) -> dict[str, str]:
        """Each row holds the question, so that sorting or deleting rows cannot lose it."""
        wordings = self._asked or self.question
        if not wordings or (row and row.question):
            return {}
        return {"question": _WORDINGS_GAP.join(wordings)}

    def _write(self, more_columns: Collection[str]) -> None:
        self._sheet.write(["item", "label", *more_columns, "text"])
        self._read()


def _lookup(items: Sequence[Item], vectors: GivenVectors) -> Lookup:
    def lookup(last_parts: Collection[str] | None) -> Iterator[Record]:
        names = [item.name for item in items]
        for places in split(places_named(names, last_parts), _BLOCK_ROWS):
            yield from records_of(places, [items[place] for place in places], fetch(places))

    def fetch(places: list[int]) -> Vectors | None:
        if vectors is None:
            return None
        return vectors(places) if callable(vectors) else vectors[places]

    return lookup
