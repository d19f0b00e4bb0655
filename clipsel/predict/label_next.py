"""Chooses the items whose labels would teach most."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clipsel.items import Batch, Item, SeenKeys, Vectors, content_keys, unit_rows
from clipsel.predict.answers import Answerer, answering_modality
from clipsel.predict.rules import best_two
from clipsel.results import Suggestion
from clipsel.settings import Settings

COPY_COSINE = 0.9  # between centred rows; it holds for a resized or slightly edited item

_CANDIDATES = 1000  # the least sure items, among which labels are chosen
_SHARPNESS = 5  # of an item's doubt, in log-odds over their typical size


def most_informative(offsets: Vectors, margins: Vectors, count: int) -> list[tuple[int, float]]:
    """Choose among rows [N, D] less the midpoint of their classes, as `doubtful_and_varied` does.

    `margins` [N] are the rows' log-odds, in units of their typical size.
    """
    doubts = np.cosh((_SHARPNESS * margins / 2).clip(-15, 15)) ** -2
    return doubtful_and_varied(np.nan_to_num(unit_rows(offsets)), doubts, count)


def doubtful_and_varied(
    directions: Vectors, doubts: NDArray[np.floating], count: int
) -> list[tuple[int, float]]:
    """Choose up to `count` unit rows [N, D], each with its label's expected information in nats.

    A row's doubt is 4 p (1 - p). The errors of the rows' log-odds are taken as jointly normal, and
    alike for rows that are alike. The gain is the mutual information between a label and the
    log-odds of the doubtful rows. Each pick is conditioned on, so the next asks something else.
    """
    covariance, doubts = directions @ directions.T, doubts.astype(np.float32).clip(min=1e-12)
    copies = covariance > COPY_COSINE
    free, picks = np.ones(len(directions), bool), list[tuple[int, float]]()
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
    offset: Vectors  # from the midpoint of those two


class LabelCandidates:
    """Keeps the least sure items that have no label yet, for `--label-next`."""

    def __init__(
        self, answerer: Answerer, examples: Sequence[SeenKeys], settings: Settings
    ) -> None:
        self._answerer, self._examples, self._settings = answerer, examples, settings
        self._doubtful: list[_Doubtful] = []
        self._rows, self._squares = 0, 0.0  # of the log-odds of all candidates

    def add(self, batch: Batch) -> None:
        predictors, classes = self._answerer.predictors, set(self._answerer.classes)
        room = _CANDIDATES + (self._settings.label_next or 0)
        for modality, part in batch.split_by("modality"):
            predictor = predictors[answering_modality(modality, predictors) or "vector"]
            keys = content_keys(part.vectors, self._settings.seed)
            unwanted = predictor.is_unrelated(part.vectors)
            unwanted |= np.array([item.label in classes for item in part.items])
            for seen in self._examples:
                unwanted |= seen.holds(keys)
            part = part.take(np.flatnonzero(~unwanted).tolist())
            log_probabilities = predictor.log_probabilities(part.vectors, self._settings.rule)
            best = best_two(log_probabilities)
            log_odds = -np.diff(np.take_along_axis(log_probabilities, best, 1))[:, 0]
            self._rows += len(log_odds)
            self._squares += float(log_odds @ log_odds)
            for row in np.argsort(log_odds, kind="stable")[:room]:
                offset = part.vectors[row] - predictor.centres[best[row]].mean(0)
                self._doubtful.append(_Doubtful(log_odds[row], part.items[row], offset))
        self._doubtful = heapq.nsmallest(room, self._doubtful, lambda each: each.log_odds)

    def suggestions(self) -> list[Suggestion]:
        if not self._settings.label_next or not self._doubtful:
            return []
        log_odds, items, offsets = zip(*self._doubtful, strict=True)
        typical = (self._squares / self._rows) ** 0.5 or 1
        margins = np.array(log_odds, np.float32) / np.float32(typical)
        picks = most_informative(np.stack(offsets), margins, self._settings.label_next)
        return [Suggestion(items[n].name, float(f"{gain:.4g}"), items[n].text) for n, gain in picks]
