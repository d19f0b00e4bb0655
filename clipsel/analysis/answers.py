"""Decisions as answers, and what is remembered of a stream of them in bounded memory."""

from typing import NamedTuple

import numpy as np

from clipsel.analysis.deciding import Decider
from clipsel.analysis.information import most_informative
from clipsel.items import Batch, Item, Vectors
from clipsel.results import UNDECIDED, Answer, Suggestion
from clipsel.settings import Settings

_DIGITS = 6
_FIRST_ANSWERS, _LEAST_SURE, _HISTOGRAM_BINS = 200, 24, 20
_CANDIDATES = 1000  # the least sure items, among which labels are chosen


class _Doubtful(NamedTuple):
    log_odds: float  # of its final, in size
    item: Item
    answer: Answer
    offset: Vectors  # from the midpoint of that final


class AnswerSheet:
    def __init__(self, classes: list[str], settings: Settings) -> None:
        self._classes, self._settings = classes, settings
        self._names = classes + [UNDECIDED] * (settings.min_probability is not None)
        self._counts = np.zeros(len(self._names), int)
        self._doubtful: list[_Doubtful] = []  # least sure first
        self._room = _CANDIDATES + settings.label_next if settings.label_next else _LEAST_SURE
        self._squared_log_odds = 0.0
        self.first: list[Answer] = []
        self.histogram = np.zeros(_HISTOGRAM_BINS, int)  # of the probabilities, over 0..1

    @property
    def tally(self) -> dict[str, int]:
        return dict(zip(self._names, self._counts.tolist(), strict=True))

    @property
    def total(self) -> int:
        return int(self._counts.sum())

    def answer(self, batch: Batch, decider: Decider) -> list[Answer]:
        decided = decider.decide(batch.vectors, self._settings.rule)
        probabilities, before, after = (
            values.astype(float).round(_DIGITS)
            for values in (decided.probabilities, decided.before, decided.after)
        )
        unsure = probabilities < (self._settings.min_probability or 0)
        places = np.where(unsure, len(self._classes), decided.winners)
        answers = list(
            map(
                Answer,
                [item.name for item in batch.items],
                [self._names[place] for place in places.tolist()],
                probabilities.tolist(),
                *(
                    [dict(zip(self._classes, row, strict=True)) for row in table.tolist()]
                    for table in (before, after)
                ),
            )
        )
        self._counts += np.bincount(places, minlength=len(self._names))
        self.histogram += np.histogram(probabilities, _HISTOGRAM_BINS, (0, 1))[0]
        self.first += answers[: _FIRST_ANSWERS - len(self.first)]
        sizes = np.abs(decided.log_odds).astype(float)
        self._squared_log_odds += float(sizes @ sizes)
        rows = np.argsort(sizes, kind="stable")[: self._room]
        offsets = batch.vectors[rows] - decider.midpoints[decided.finals[rows]]
        self._doubtful += [
            _Doubtful(sizes[row], batch.items[row], answers[row], offset.copy())
            for row, offset in zip(rows, offsets, strict=True)
        ]
        self._doubtful = sorted(self._doubtful, key=lambda each: each.log_odds)[: self._room]
        return answers

    def least_sure(self) -> list[tuple[Item, Answer]]:
        return [(each.item, each.answer) for each in self._doubtful[:_LEAST_SURE]]

    def label_next(self) -> list[Suggestion]:
        if not self._settings.label_next:
            return []
        sizes, items, _, offsets = zip(*self._doubtful, strict=True)
        typical = (self._squared_log_odds / self.total) ** 0.5 or 1
        margins = np.array(sizes, np.float32) / typical
        picks = most_informative(np.stack(offsets), margins, self._settings.label_next)
        return [Suggestion(items[row].name, float(f"{gain:.4g}")) for row, gain in picks]
