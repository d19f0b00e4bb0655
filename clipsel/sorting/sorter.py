"""Sorts a pile by the labels so far, says how well, and chooses the next questions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from clipsel.finding.pile import Floats, Pile
from clipsel.items import Flags, Indices
from clipsel.results import Estimate
from clipsel.sort_results import LEAST_ANSWERS
from clipsel.sorting.errors import ErrorCurves, doubts_among, fit_error_curves
from clipsel.sorting.groups import Groups, representatives
from clipsel.sorting.mixture import Guesses, Mixture, fit_mixture

_FOLDS = 10  # so that a held-out guess rests on nearly all the labels
_CANDIDATES = 400  # to choose questions from; the time is their square
_DOUBT_POWER = 3  # most of the questions go to the least certain quarter
_CURIOSITY = 0.1  # the weight of a sure item, which may be of a kind that has no name yet


@dataclass(frozen=True)
class Sorter:
    """A name is a number from 0. A group that nothing names is a kind with a negative number."""

    pile: Pile
    groups: Groups
    labels: Mapping[int, int]  # a person's, by row
    asked: Collection[int]  # the labelled rows that clipsel chose, which alone can bear a figure
    unsure: Collection[int] = ()  # rows that a person could not name, and that get no name
    presumed: Mapping[int, int] = field(default_factory=dict)  # names that words give to groups

    @cached_property
    def checked(self) -> Flags:  # [items]: it or an exact copy of it has a label
        return np.isin(self.pile.original, list(self._known))

    @cached_property
    def guesses(self) -> Guesses:  # [items]: a label stands in place of its guess
        guesses = self._mixture.guess(self.groups.points)
        guesses.kinds[self.pile.original[list(self.unsure)]] = -1
        guesses.kinds[list(self._known)] = list(self._known.values())
        kinds = guesses.kinds[self.pile.original]
        kinds[list(self.labels)] = list(self.labels.values())  # copies may differ in their labels
        margins = np.where(self.checked, np.inf, guesses.margins[self.pile.original])
        return Guesses(kinds, guesses.runners_up[self.pile.original], margins)

    @cached_property
    def probabilities(self) -> Floats | None:  # [items]: that the guess is right
        if self._curves is None:
            return None
        return np.where(self.checked, 1.0, self._curves.chances(self._doubts))

    @property
    def bearing(self) -> list[int]:
        return sorted({int(self.pile.original[row]) for row in self.asked})

    def accuracy(self) -> Estimate | None:
        """Estimate the share of the sorted items that is right, taking the labels as true."""
        is_guessed = ~self.checked & (self.guesses.kinds >= 0)
        if self.labels and not is_guessed.any():
            return Estimate(1.0, (1.0, 1.0))
        if self._curves is None:
            return None
        rows, copies = np.unique(self.pile.original[is_guessed], return_counts=True)
        return self._curves.accuracy(self._doubts[rows], copies, int(self.checked.sum()))

    def guess(self, rows: Indices) -> Guesses:
        """Guess a few rows, without the time that the whole pile takes."""
        return self._mixture.guess(self.groups.points[rows])

    def questions(self, count: int, waiting: Collection[int] = ()) -> list[int]:
        """Choose the typical item of each group that nobody has seen, and then doubtful items."""
        groups = self.groups
        seen = self.pile.original[np.array([*self.labels, *self.unsure, *waiting], np.intp)]
        picks = np.delete(groups.typical, groups.of(seen))[:count]
        seen = np.concatenate([seen, picks])

        rows = groups.sample[~np.isin(groups.sample, seen)]
        guesses = self.guess(rows)
        doubts = np.where(guesses.kinds < 0, 1, doubts_among(guesses.margins, guesses.margins))
        weights = doubts**_DOUBT_POWER + _CURIOSITY
        # A weighted draw without replacement (Efraimidis and Spirakis 2006).
        keys = np.random.default_rng(len(seen)).exponential(size=len(rows)) / weights
        drawn = np.argsort(keys)[: max(_CANDIDATES, 2 * count)]
        candidates = rows[drawn]
        points = groups.points
        more = representatives(points[candidates], weights[drawn], points[seen], count - len(picks))
        return [*picks.tolist(), *candidates[more].tolist()]

    def plausible_kinds(self) -> Indices:
        """Draw each item's kind: its guess as often as that is right, or else the runner-up."""
        kinds, runners_up, _ = self.guesses
        if self.probabilities is None:  # a small pile, of which every item is checked
            return kinds
        luck = np.random.default_rng(0).random(self.pile.size)[self.pile.original]
        is_kept = (luck < self.probabilities) | (kinds < 0) | (runners_up < 0)
        return np.where(is_kept, kinds, runners_up)

    @cached_property
    def _known(self) -> dict[int, int]:
        """The labels by each item's first exact copy, whatever their order was."""
        return {int(self.pile.original[row]): self.labels[row] for row in sorted(self.labels)}

    @cached_property
    def _seeds(self) -> dict[int, int]:
        """The labels, and a kind for the typical item of each group that holds none."""
        labelled = set(self.groups.of(np.array(list(self._known), np.intp)).tolist())
        stand_ins = {
            int(row): self.presumed.get(group, -1 - group)
            for group, row in enumerate(self.groups.typical)
            if group not in labelled
        }
        return stand_ins | self._known

    @cached_property
    def _mixture(self) -> Mixture:
        return self._fit(self._seeds)

    @cached_property
    def _doubts(self) -> Floats:  # [items]
        return doubts_among(self.guesses.margins, self.guess(self.groups.sample).margins)

    @cached_property
    def _curves(self) -> ErrorCurves | None:
        """Guess each answer without it and a few others, and see how doubt foretells errors."""
        bearing = np.array(self.bearing, np.intp)
        if len(bearing) < LEAST_ANSWERS:
            return None
        doubts = np.zeros(len(bearing))
        is_right = np.zeros(len(bearing), bool)
        folds = np.random.default_rng(0).permutation(len(bearing)) % _FOLDS
        for fold in range(_FOLDS):
            is_held = folds == fold
            held = bearing[is_held].tolist()
            mixture = self._fit({row: kind for row, kind in self._seeds.items() if row not in held})
            guesses = mixture.guess(self.groups.points[held])
            others = mixture.guess(self.groups.points[self.groups.sample])
            doubts[is_held] = doubts_among(guesses.margins, others.margins)
            is_right[is_held] = guesses.kinds == [self._known[row] for row in held]
        return fit_error_curves(doubts, is_right)

    def _fit(self, seeds: Mapping[int, int]) -> Mixture:
        rows = list(seeds)
        unlabelled = self.groups.sample[~np.isin(self.groups.sample, rows)]
        points = self.groups.points
        return fit_mixture(points[unlabelled], points[rows], np.array(list(seeds.values())))
