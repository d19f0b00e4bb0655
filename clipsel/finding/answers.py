"""A person's labels for the rows of a pile, which are always those in their file."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from clipsel.finding.pile import Pile
from clipsel.items import Item
from clipsel.sources.label_files import LabelFile
from clipsel.sources.label_sheets import LabelRow

SKIP = "skip"  # the label of an item that the person is unsure about

# Who chose an item. An answer shows how often its neighbours are right only if the choice did not
# depend on the answer, as it does where somebody lists some matches or corrects the wrong ones.
Origin = Literal[
    "asked",  # clipsel
    "corrected",  # a person, among the results
    "keyed",  # not recorded, but the row has a key, as those have that clipsel writes
    "listed",  # not recorded
]


class Change(NamedTuple):
    seen: str  # the label that the person had before their eyes, or ''
    label: str


class Answers:
    """Labels by row. A blank one is a question that waits. Without a file, they stay in memory."""

    def __init__(self, items: Sequence[Item], pile: Pile, file: LabelFile | None) -> None:
        self.items = items
        self.pile = pile
        self.file = file
        # These two are replaced and never changed, as a fit may read them in another thread.
        self.labels: dict[int, str] = {}
        self.origins: dict[int, Origin] = {}
        self.replaced: dict[int, str] = {}  # labels that something else has changed in the file
        self._stamp: object = None
        self.read()

    @property
    def given(self) -> dict[int, str]:
        """The labels that say what an item is."""
        return {row: label for row, label in self.labels.items() if label not in ("", SKIP)}

    @property
    def waiting(self) -> list[int]:
        blank = (row for row, label in self.labels.items() if not label)
        return [row for row in blank if self.origins[row] != "corrected"]

    def read(self) -> None:
        if self.file is None:
            return
        stamp = _stamp_of(self.file.path)
        matched = self.file.match(self.items, self.pile.take)
        in_file_order = sorted(matched, key=lambda row: matched[row].number)
        labels = {row: matched[row].label for row in in_file_order}
        for row, label in self.labels.items():
            if label and labels.get(row) != label:
                self.replaced.setdefault(row, label)
        self.replaced = {row: old for row, old in self.replaced.items() if labels.get(row) != old}
        self.origins = self.origins | {row: _origin_of(line) for row, line in matched.items()}
        self.labels = labels
        self._stamp = stamp

    def refresh(self) -> None:
        """Read the file only if it has changed, as matching its rows reads their pictures."""
        if self.file is not None and _stamp_of(self.file.path) != self._stamp:
            self.read()

    def ask(self, rows: Sequence[int]) -> int:
        """Add a blank row for each item that has none, and return how many were added."""
        self.refresh()
        return self._add([row for row in rows if row not in self.labels], "asked")

    def save(self, changes: Mapping[int, Change]) -> list[int]:
        """Save labels, but for those that would replace one unseen. Return the rows of those."""
        self.refresh()
        self._add([row for row in changes if row not in self.labels], "corrected")
        rows = list(changes)
        labels = [changes[row].label for row in rows]
        kept: dict[int, str] = {}
        if self.file is not None and rows:
            items = [self.items[row] for row in rows]
            seen = [changes[row].seen for row in rows]
            kept = self.file.save(items, labels, seen, self.pile.take(rows))
            self._stamp = _stamp_of(self.file.path)
        self.labels = self.labels | {row: kept.get(at, labels[at]) for at, row in enumerate(rows)}
        for place, row in enumerate(rows):
            if place not in kept:
                self.replaced.pop(row, None)
        return [rows[place] for place in kept]

    def _add(self, rows: list[int], origin: Origin) -> int:
        added = len(rows)
        if self.file is not None and rows:
            items = [self.items[row] for row in rows]
            columns = {"asked": ["yes" if origin == "asked" else "no"] * len(rows)}
            blanks = [""] * len(rows)
            added = len(self.file.add(items, blanks, self.pile.take(rows), columns=columns))
            if added == len(rows):  # or else another run has written meanwhile
                self._stamp = _stamp_of(self.file.path)
        self.origins = self.origins | dict.fromkeys(rows, origin)
        self.labels = self.labels | dict.fromkeys(rows, "")
        return added


def _origin_of(line: LabelRow) -> Origin:
    if line.asked:
        return "asked" if line.asked in ("yes", "true", "1") else "corrected"
    return "keyed" if line.text else "listed"


def _stamp_of(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
