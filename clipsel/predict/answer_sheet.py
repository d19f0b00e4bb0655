"""What is remembered of a stream of answers, in bounded memory."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clipsel.items import Batch, Item, Vectors
from clipsel.predict.answers import Predicted, Predictors, answers_of, predict_batch
from clipsel.predict.label_next import most_informative
from clipsel.results.comparison import UNDECIDED, Answer, Suggestion
from clipsel.settings import Settings

_FIRST_ANSWERS, _LEAST_SURE, _HISTOGRAM_BINS = 200, 24, 20
_CANDIDATES = 1000  # the least sure items, among which labels are chosen


class _Doubtful(NamedTuple):
    log_odds: float  # of the nearest class against the runner-up
    item: Item
    answer: Answer
    offset: Vectors  # from the midpoint of those two


class AnswerSheet:
    def __init__(self, classes: Sequence[str], predictors: Predictors, settings: Settings) -> None:
        self._predictors, self._settings = predictors, settings
        self.tally = Counter(dict.fromkeys(classes, 0))
        if settings.min_probability is not None:
            self.tally[UNDECIDED] = 0
        self.first: list[Answer] = []
        self.unrelated: list[tuple[Item, Answer]] = []  # the first of them
        self.histogram = np.zeros(_HISTOGRAM_BINS, int)  # of the related items' probabilities
        self._doubtful: list[_Doubtful] = []  # least sure first
        self._room = _CANDIDATES + settings.label_next if settings.label_next else _LEAST_SURE
        self._squared_log_odds = 0.0

    def answer(self, batch: Batch) -> list[Answer]:
        """In the order of the batch."""
        placed: dict[int, Answer] = {}
        for predicted in predict_batch(batch, self._predictors, self._settings.rule):
            answers = answers_of(predicted, self._settings)
            placed.update(zip(predicted.rows, answers, strict=True))
            self._remember(predicted, answers)
        answers = [placed[row] for row in range(len(placed))]
        self.tally.update([each.answer for each in answers])
        self.first += answers[: _FIRST_ANSWERS - len(self.first)]
        return answers

    def least_sure(self) -> list[tuple[Item, Answer]]:
        return [(each.item, each.answer) for each in self._doubtful[:_LEAST_SURE]]

    def label_next(self) -> list[Suggestion]:
        if not self._settings.label_next or not self._doubtful:
            return []
        log_odds, items, _, offsets = zip(*self._doubtful, strict=True)
        typical = (self._squared_log_odds / self.histogram.sum()) ** 0.5 or 1
        margins = np.array(log_odds, np.float32) / np.float32(typical)
        picks = most_informative(np.stack(offsets), margins, self._settings.label_next)
        return [Suggestion(items[row].name, float(f"{gain:.4g}")) for row, gain in picks]

    def _remember(self, predicted: Predicted, answers: list[Answer]) -> None:
        """An unrelated item's doubt says nothing about the classes, so it is kept apart."""
        _, batch, predictor, (nearest, runner_up, log_probabilities, unrelated) = predicted
        if not self._settings.force_choice:
            shown = np.flatnonzero(unrelated)[: _LEAST_SURE - len(self.unrelated)]
            self.unrelated += [(batch.items[row], answers[row]) for row in shown]
        rows = np.flatnonzero(~unrelated)
        best = log_probabilities[rows, nearest[rows]].astype(float)
        log_odds = best - log_probabilities[rows, runner_up[rows]]
        self.histogram += np.histogram(np.exp(best).clip(max=1), _HISTOGRAM_BINS, (0, 1))[0]
        self._squared_log_odds += float(log_odds @ log_odds)
        for place in np.argsort(log_odds, kind="stable")[: self._room]:
            row = rows[place]
            midpoint = (predictor.centres[nearest[row]] + predictor.centres[runner_up[row]]) / 2
            offset = batch.vectors[row] - midpoint
            self._doubtful.append(
                _Doubtful(log_odds[place], batch.items[row], answers[row], offset)
            )
        self._doubtful = sorted(self._doubtful, key=lambda each: each.log_odds)[: self._room]
