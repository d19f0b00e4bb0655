"""What a mask's held-out answers show: how often it errs, and how far its odds can be trusted."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from clipsel.items import Indices, Vectors
from clipsel.mask import HeldOutAnswers
from clipsel.predict.statistics import Floats, log_softmax, nearest_log_odds

# The curves that are tried. With slope 1, offset 0 and no twins, the mask's own odds are right.
_SLOPES, _OFFSETS, _TWINS = (
    axis.reshape(-1, 1)  # [curves, 1]
    for axis in np.meshgrid(
        np.geomspace(0.25, 2, 7),
        np.linspace(-2, 2, 17),
        np.append(0, np.geomspace(1e-4, 0.5, 16)),
    )
)
# Without evidence, the slope is within a factor of e, and the offset within 2, of the mask's own.
_LOG_PRIOR = -((np.log(_SLOPES[:, 0]) / 0.5) ** 2 + _OFFSETS[:, 0] ** 2) / 2

# Of a class's right answers. Most false alarms are as unsure as these, and would blur the count.
_UNSURE_SHARE = 1 / 3


class Curves(NamedTuple):
    """For each class [C], how much commoner an answer is among its own items than among others.

    One over that ratio is exp(-(slope * the mask's log-odds + offset)) + twins. The twins are
    the others' items that pass for the class however sure the mask is, so they set a ceiling.
    """

    slopes: Floats
    offsets: Floats
    twins: Floats


class TrackRecord:
    """The held-out answers of one rule. A mask may hold none, and is then taken at its word."""

    def __init__(self, example_counts: Floats, answers: HeldOutAnswers | None = None) -> None:
        """`example_counts` [C] are infinite where no example stands behind the odds."""
        self._classes = len(example_counts)
        self.has_answers = answers is not None
        self._labels = np.array(answers.labels if answers else [], np.intp)
        self._nearest = np.array(answers.nearest if answers else [], np.intp)
        self._log_odds = np.array(answers.log_odds if answers else [])
        self._counts = np.array(answers.counts if answers else [])
        self.sizes = example_counts  # [C]: how many independent items the record rests on
        if answers:
            self.sizes = np.bincount(self._labels, self._counts, self._classes).clip(min=1)

    def at_shares(self, log_probabilities: Vectors, shares: Floats) -> Vectors:
        """Turn log-probabilities [N, C] among even classes into those at these shares [C]."""
        nearest, log_odds = nearest_log_odds(log_probabilities)
        slopes, offsets, twins = self._curves
        # N examples cannot show a mistake that is much rarer than 1 / N.
        twins = twins + 0.5 / self.rival_sizes(shares)
        log_rivals = np.log(self._classes - 1)
        against = -(slopes[nearest] * (log_odds + log_rivals) + offsets[nearest])
        with np.errstate(divide="ignore"):
            trusted = -np.logaddexp(against, np.log(twins)[nearest]) - log_rivals

        rows = np.arange(len(nearest))
        scores = log_probabilities + np.log(shares).astype(np.float32)
        scores[rows, nearest] += trusted - log_odds
        return log_softmax(scores)

    def rival_sizes(self, shares: Floats) -> Floats:
        """Say how many examples of its rivals each class has seen, in effect, at these shares."""
        terms = shares**2 / self.sizes
        with np.errstate(divide="ignore"):
            return np.asarray((1 - shares) ** 2 / (terms.sum() - terms).clip(min=0))

    @cached_property
    def sure_log_odds(self) -> Floats:  # [C]
        """The log-odds from which an answer counts toward its class's share."""
        bounds = np.full(self._classes, -np.inf)
        for label, cells in self._cells_by_nearest():
            right = cells[self._labels[cells] == label]
            right = right[self._log_odds[right].argsort()]
            below = self._counts[right].cumsum()
            if len(right) and (last := np.searchsorted(below, _UNSURE_SHARE * below[-1])):
                bounds[label] = self._log_odds[right[last - 1 : last + 1]].mean()
        return bounds

    def sure_rates(self, shares: Floats) -> tuple[Floats, Floats]:
        """Say how often each class [C] is a sure answer: for its own items, and for its rivals'."""
        is_sure = self._log_odds >= self.sure_log_odds[self._nearest]
        is_right = self._labels == self._nearest
        rates = is_sure * self._counts / self.sizes[self._labels]
        found = np.bincount(self._nearest, rates * is_right, self._classes)
        alarms = np.bincount(self._nearest, rates * ~is_right * shares[self._labels], self._classes)
        return found.astype(float), alarms / (1 - shares)

    @cached_property
    def _curves(self) -> Curves:
        """Choose each class's curve by the log-loss of the held-out answers that named it."""
        curves = Curves(np.ones(self._classes), *np.zeros((2, self._classes)))
        for label, cells in self._cells_by_nearest():
            log_odds = self._log_odds[cells] + np.log(self._classes - 1)
            rivals_for_one = self.sizes.sum() / self.sizes[label] - 1
            against = np.logaddexp(-(_SLOPES * log_odds + _OFFSETS), np.log(_TWINS + 1e-30))
            against += np.log(rivals_for_one)  # [curves, cells]: the log-odds of a wrong answer
            signs = np.where(self._labels[cells] == label, 1, -1)
            losses = np.logaddexp(0, signs * against) @ self._counts[cells]
            best = (_LOG_PRIOR - losses).argmax()
            curves.slopes[label] = _SLOPES[best, 0]
            curves.offsets[label] = _OFFSETS[best, 0]
            curves.twins[label] = _TWINS[best, 0]
        return curves

    def _cells_by_nearest(self) -> list[tuple[int, Indices]]:
        named = set(self._nearest.tolist())
        return [(label, np.flatnonzero(self._nearest == label)) for label in named]
