"""Remembers the notable ones in a stream of answers, in bounded memory."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clipsel.items import Batch, Item, SeenKeys, Vectors, content_keys
from clipsel.predict.answers import Answerer, Decided, answering_modality
from clipsel.predict.label_next import most_informative
from clipsel.predict.rules import best_two
from clipsel.results.comparison import Answer, Suggestion
from clipsel.settings import Settings

_FIRST_ANSWERS, _LEAST_SURE, _SUREST, _HISTOGRAM_BINS = 200, 24, 6, 20
_CANDIDATES = 1000  # the least sure items, among which labels are chosen

Shown = tuple[Item, Answer]


class AnswerSheet:
    """Keeps what the report of `compare` shows."""

    def __init__(self) -> None:
        self.first: list[Answer] = []
        self.unrelated: list[Shown] = []  # the first of them
        self.unrelated_count = 0
        self.least_sure: list[Shown] = []
        self.surest: dict[str, list[Shown]] = defaultdict(list)  # of each class
        self.histogram = np.zeros(_HISTOGRAM_BINS, int)  # of the related items' probabilities

    def add(self, decided: Decided, answers: list[Answer]) -> None:
        """An unrelated item's doubt says nothing about the classes, so it is kept apart."""
        items, _, unrelated, _ = decided.scored
        shown = list(zip(items, answers, strict=True))
        self.first += answers[: _FIRST_ANSWERS - len(self.first)]
        self.unrelated_count += int(unrelated.sum())
        room = _LEAST_SURE - len(self.unrelated)
        self.unrelated += [shown[row] for row in np.flatnonzero(unrelated)[:room]]
        related = [shown[row] for row in np.flatnonzero(~unrelated)]
        self.least_sure = heapq.nsmallest(_LEAST_SURE, self.least_sure + related, _lead)
        for item, answer in related:
            if answer.answer == answer.nearest:
                self.surest[answer.answer].append((item, answer))
        for name, own in self.surest.items():
            self.surest[name] = heapq.nlargest(_SUREST, own, _lead)
        probabilities = decided.probabilities[~unrelated, 0].clip(max=1)
        self.histogram += np.histogram(probabilities, _HISTOGRAM_BINS, (0, 1))[0]


def _lead(shown: Shown) -> float:
    return abs(shown[1].probability - shown[1].runner_up_probability)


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
