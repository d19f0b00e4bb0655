"""One sorting, which follows a person's labels as they come."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from clipsel.errors import InputError
from clipsel.finding.answers import SKIP, Answers
from clipsel.finding.session import shown_text
from clipsel.log import RunLog
from clipsel.settings import LEAST_EXAMPLES
from clipsel.sort_results import LEAST_ANSWERS, Placed, Sorting
from clipsel.sorting.groups import Groups
from clipsel.sorting.sorter import Sorter

MASK_NEEDS = f"a mask needs labels for {LEAST_ANSWERS} of sort's questions"

_UNSURE = SKIP, "?"
_MOST_NAMES = 200  # more are a column of notes or ids; a fit's memory follows their number


def is_name(label: str) -> bool:
    return label.casefold() not in ("", *_UNSURE)


class Session:
    """A pile's labels and groups. Names that differ only in case are one name."""

    def __init__(
        self,
        answers: Answers,
        groups: Groups,
        first_names: Sequence[str] = (),
        presumed: Mapping[int, int] | None = None,
    ) -> None:
        """`presumed` gives some groups a place among `first_names`."""
        self.answers = answers
        self.groups = groups
        self._first_names = list(first_names)
        self._presumed = presumed or {}
        self._names: list[str] = []
        self._fitted: tuple[object, list[str], Sorter] | None = None

    def names(self) -> list[str]:
        """List the names. Each keeps its place, as a key picks it; so does one that is renamed."""
        now = self._spellings(self.answers.labels.copy())
        fresh = iter([name for name in now if name not in self._names])
        in_place = [name if name in now else next(fresh, "") for name in self._names]
        self._names = [*filter(None, in_place), *fresh]
        return self._names

    def fitted(self) -> tuple[list[str], Sorter]:
        """Return the sorter for the labels as they are now, and the name of each of its kinds."""
        labels = self.answers.labels.copy()  # the page saves while a fit runs
        said = {row: labels[row] for row in sorted(labels) if labels[row]}
        asked = [row for row in said if self.answers.origins.get(row) == "asked"]
        if self._fitted is None or self._fitted[0] != (said, asked):
            names = self._spellings(said)
            if len(names) > _MOST_NAMES:
                raise InputError(
                    f"the answers hold {len(names):,} names, and sort takes {_MOST_NAMES}. "
                    "With so many labels, use score and compare"
                )
            numbers = {name.casefold(): number for number, name in enumerate(names)}
            kinds = {row: numbers[each.casefold()] for row, each in said.items() if is_name(each)}
            sorter = Sorter(
                self.answers.pile,
                self.groups,
                labels=kinds,
                asked=[row for row in asked if row in kinds],
                unsure=[row for row in said if row not in kinds],
                presumed=self._presumed,
            )
            self._fitted = (said, asked), names, sorter
        return self._fitted[1:]

    def questions(self, count: int) -> list[int]:
        _, sorter = self.fitted()
        return sorter.questions(count, list(self.answers.labels))

    def totals(self) -> Sorting:
        """Return the result so far, without a line for each item."""
        names, sorter = self.fitted()
        kinds = sorter.guesses.kinds
        counts = np.bincount(kinds[kinds >= 0], minlength=len(names)).tolist()
        tally = sorted(zip(names, counts, strict=True), key=lambda each: -each[1])
        return Sorting(
            sorted=sum(counts),
            unsorted=len(kinds) - sum(counts),
            checked=len(sorter.labels),
            tally=dict(tally),
            accuracy=sorter.accuracy(),
            answers=[],
            skipped=[],
            truncated=[],
        )

    def result(self, log: RunLog) -> Sorting:
        names, sorter = self.fitted()
        kinds = sorter.guesses.kinds
        chances = np.full(len(kinds), None)
        if sorter.probabilities is not None:
            distinct, places = np.unique(sorter.probabilities.round(4), return_inverse=True)
            chances = distinct.astype(object)[places]  # a million items share a few floats
        chances[sorter.checked] = 1.0
        chances[kinds < 0] = None
        items = self.answers.items
        placed = map(
            Placed,
            (item.name for item in items),
            (names[kind] if kind >= 0 else None for kind in kinds.tolist()),
            chances,
            sorter.checked.tolist(),
            map(shown_text, items),
        )
        totals = self.totals()
        return replace(totals, answers=list(placed), skipped=log.skipped, truncated=log.truncated)

    def lack_for_mask(self) -> str:
        """Say what a mask still needs, if anything."""
        names, sorter = self.fitted()
        if sorter.accuracy() is None:
            return MASK_NEEDS
        kinds = sorter.guesses.kinds[self.answers.pile.distinct]
        sizes = np.bincount(kinds[kinds >= 0], minlength=len(names))
        if np.count_nonzero(sizes >= LEAST_EXAMPLES) < 2:
            return f"a mask needs two names with {LEAST_EXAMPLES} different items each"
        return ""

    def _spellings(self, labels: Mapping[int, str]) -> list[str]:
        """The first names and then the others, each as the first item with it spells it."""
        spellings: dict[str, str] = {}
        for name in (*self._first_names, *(labels[row] for row in sorted(labels))):
            if is_name(name):
                spellings.setdefault(name.casefold(), name)
        return list(spellings.values())
