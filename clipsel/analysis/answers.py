"""Decisions as answers, and what is remembered of a stream of them in bounded memory."""

from dataclasses import dataclass, field

import numpy as np

from clipsel.analysis.deciding import Decider
from clipsel.items import Batch, Item, Vectors
from clipsel.results import UNDECIDED, Answer, Suggestion
from clipsel.settings import Settings

_DIGITS = 6
_FIRST_ANSWERS, _LEAST_SURE, _HISTOGRAM_BINS = 200, 24, 20
_SPARE_SUGGESTIONS = 4  # for each one asked for, since copies drop out
_COPY_COSINE = 0.995


@dataclass
class _Leaders:
    """The items with the highest keys so far; of equal ones, the earlier."""

    size: int
    entries: list[tuple[float, Item, Answer, Vectors]] = field(default_factory=list)

    def offer(self, keys: Vectors, batch: Batch, answers: list[Answer]) -> None:
        for row in np.argsort(-keys, kind="stable")[: self.size]:
            self.entries.append(
                (float(keys[row]), batch.items[row], answers[row], batch.vectors[row].copy())
            )
        self.entries = sorted(self.entries, key=lambda entry: -entry[0])[: self.size]


class AnswerSheet:
    def __init__(self, classes: list[str], settings: Settings) -> None:
        self._classes, self._settings = classes, settings
        self._names = classes + [UNDECIDED] * (settings.min_probability is not None)
        self._counts = np.zeros(len(self._names), int)
        self._least_sure = _Leaders(_LEAST_SURE)
        self._most_telling = _Leaders((settings.label_next or 0) * _SPARE_SUGGESTIONS)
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
        self._least_sure.offer(-decided.probabilities, batch, answers)
        if self._settings.label_next:
            self._most_telling.offer(decider.gains(batch.vectors, decided), batch, answers)
        return answers

    def least_sure(self) -> list[tuple[Item, Answer]]:
        return [(item, answer) for _, item, answer, _ in self._least_sure.entries]

    def label_next(self) -> list[Suggestion]:
        """The items with the most to teach. A copy of a chosen one would teach nothing more."""
        chosen: list[Suggestion] = []
        vectors = np.array([entry[-1] for entry in self._most_telling.entries])
        is_copy = np.zeros(len(vectors), bool)
        for row, (gain, item, _, vector) in enumerate(self._most_telling.entries):
            if not is_copy[row] and len(chosen) != self._settings.label_next:
                chosen.append(Suggestion(item.name, round(gain, _DIGITS)))
                is_copy |= vectors @ vector > _COPY_COSINE
        return chosen
