"""A sorting, as the review page sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from clipsel.explaining.vocabulary import Vocabulary
from clipsel.finding.answers import Answers
from clipsel.finding.review import Guess, Hint
from clipsel.items import Item, Vectors
from clipsel.render.sorting import sorting_summary
from clipsel.sorting.naming import fitting_words
from clipsel.sorting.session import Session

_SHOWN_KIN = 3  # one row under a tile
_WORDED_KIN = 10  # whose mean gets the words, so that they fit the kind and not one picture
_OFFERS = 3  # names and words under a tile; more would hide the picture on a phone


@dataclass
class SortingSubject:
    session: Session
    vocabulary: Vocabulary | None
    wants_mask: bool
    heading: str = "What is each of these? Give items of one kind the same name."
    examples: Sequence[Item] = ()
    takes_names: bool = True
    answers: Answers = field(init=False)

    def __post_init__(self) -> None:
        self.answers = self.session.answers

    def names(self) -> list[str]:
        return self.session.names()

    def questions(self, count: int) -> list[int]:
        return self.session.questions(count)

    def hints(self, rows: Sequence[int]) -> list[Hint]:
        """Offer the likeliest names, and then words. Only a typical item shows some of its kind."""
        names, sorter = self.session.fitted()
        groups = self.session.groups
        guesses = sorter.guess(np.array(rows, np.intp))
        hints = []
        for row, *kinds in zip(rows, guesses.kinds, guesses.runners_up, strict=True):
            kin = groups.alike(row, _WORDED_KIN) if row in groups.typical else []
            offers = [names[kind] for kind in kinds if kind >= 0]
            if self.vocabulary is not None and min(kinds) < 0:
                own = self.answers.pile.take([row, *kin])
                offers += fitting_words(self.vocabulary, own, self._pile_mean, _OFFERS)
            hints.append(Hint(kin[:_SHOWN_KIN], list(dict.fromkeys(offers))[:_OFFERS]))
        return hints

    def results(self, label: str) -> Sequence[int]:
        """Among all items, those that have no name yet come first."""
        names, sorter = self.session.fitted()
        kinds, _, margins = sorter.guesses
        order = np.lexsort([margins, kinds >= 0])
        if label:
            is_label = [name.casefold() == label.casefold() for name in names]
            order = order[np.isin(kinds[order], np.flatnonzero(is_label))]
        rows: list[int] = order.tolist()
        return rows

    def guesses(self, rows: Sequence[int]) -> list[Guess]:
        """A labelled item has no guess, as its label stands in the place of one."""
        names, sorter = self.session.fitted()
        chances = sorter.probabilities
        guesses = []
        for row in rows:
            kind = sorter.guesses.kinds[row]
            if kind < 0 or row in sorter.labels:
                guesses.append(Guess("", None))
            else:
                guesses.append(Guess(names[kind], None if chances is None else float(chances[row])))
        return guesses

    def doubts(self, rows: Sequence[int]) -> Sequence[float]:
        _, sorter = self.session.fitted()
        kinds, _, margins = sorter.guess(np.array(rows, np.intp))
        agrees = kinds == [sorter.labels.get(row, -1) for row in rows]
        doubts: list[float] = np.where(agrees, -margins, margins).tolist()
        return doubts

    def summary(self) -> list[str]:
        return sorting_summary(self.session.totals())

    def obstacle(self) -> str:
        return self.session.lack_for_mask() if self.wants_mask else ""

    @cached_property
    def _pile_mean(self) -> Vectors:
        return np.asarray(self.session.groups.vectors.mean(axis=0))
