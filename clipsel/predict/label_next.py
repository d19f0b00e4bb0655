"""Chooses the items whose labels would teach most."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clipsel.items import Indices, Item, SeenKeys, Vectors, content_keys, unit_rows
from clipsel.predict.answers import Answerer, Scored
from clipsel.predict.statistics import best_two
from clipsel.results import Suggestion
from clipsel.settings import Settings

COPY_COSINE = 0.9  # between centred rows; it holds for a resized or slightly edited item

_CANDIDATES = 1000  # the least sure items, among which labels are chosen; the time is their square
_SHARPNESS = 5  # of an item's doubt, in log-odds over their typical size: raw ones are too sure


def doubtful_and_varied(
    directions: Vectors, doubts: NDArray[np.floating], count: int
) -> list[tuple[int, float]]:
    """Choose up to `count` unit rows [N, D], each with its label's expected information in nats.

    A row's doubt is 4 p (1 - p). The errors of the rows' log-odds are taken as jointly normal, and
    alike for rows that are alike. The gain is the mutual information between a label and the
    log-odds of the doubtful rows. Each pick is conditioned on, so the next asks something else.
    """
    covariance = directions @ directions.T
    doubts = doubts.astype(np.float32).clip(min=1e-12)
    copies = covariance > COPY_COSINE
    free = np.ones(len(directions), bool)
    picks: list[tuple[int, float]] = []
    while free.any() and len(picks) < count:
        label_variance = covariance.diagonal() + 1 / doubts
        # Weak correlations carry half their square in information.
        gains = doubts @ covariance**2 / label_variance / (2 * doubts.sum())
        best = int(np.where(free, gains, -1).argmax())
        picks.append((best, float(gains[best])))
        covariance -= np.outer(covariance[best], covariance[best] / label_variance[best])
        free &= ~copies[best]
        free[best] = False
    return picks


class _Doubtful(NamedTuple):
    log_odds: float  # of the nearest class against the runner-up
    item: Item
    vector: Vectors
    best_two: Indices


class LabelCandidates:
    """Keeps the least sure items that have no label yet, for `--label-next`."""

    def __init__(
        self, answerer: Answerer, examples: Sequence[SeenKeys], settings: Settings
    ) -> None:
        self._answerer = answerer
        self._examples = examples
        self._settings = settings
        self._doubtful: list[_Doubtful] = []
        self._count = 0  # of all candidates
        self._squares = 0.0  # of their log-odds

    def add(self, scored: Scored, vectors: Vectors) -> None:
        classes = set(self._answerer.classes)
        keys = content_keys(vectors, self._settings.seed)
        unwanted = scored.unrelated | [item.label in classes for item in scored.items]
        for seen in self._examples:
            unwanted |= seen.holds(keys)
        best = best_two(scored.log_probabilities)
        nearest, runner_up = np.take_along_axis(scored.log_probabilities, best, axis=1).T
        log_odds = nearest - runner_up
        rows = np.flatnonzero(~unwanted)
        room = _CANDIDATES + (self._settings.label_next or 0)
        self._count += len(rows)
        self._squares += float(log_odds[rows] @ log_odds[rows])
        least_sure = log_odds[rows].argsort(kind="stable")[:room]
        for row in rows[least_sure]:
            vector = vectors[row].copy()  # a view would keep its whole batch alive
            self._doubtful.append(_Doubtful(log_odds[row], scored.items[row], vector, best[row]))
        self._doubtful = heapq.nsmallest(room, self._doubtful, key=lambda each: each.log_odds)

    def suggestions(self) -> list[Suggestion]:
        if not self._settings.label_next or not self._doubtful:
            return []
        log_odds, items, _, _ = zip(*self._doubtful, strict=True)
        offsets = [  # from the midpoint of the two classes
            vector - self._answerer.predictor_of(item).centres[best].mean(axis=0)
            for _, item, vector, best in self._doubtful
        ]
        typical_size = (self._squares / self._count) ** 0.5 or 1
        margins = np.array(log_odds) / typical_size
        doubts = np.cosh((_SHARPNESS * margins / 2).clip(max=15)) ** -2
        directions = np.nan_to_num(unit_rows(np.stack(offsets)))
        picks = doubtful_and_varied(directions, doubts, self._settings.label_next)
        return [
            Suggestion(items[place].name, float(f"{gain:.4g}"), items[place].text)
            for place, gain in picks
        ]
