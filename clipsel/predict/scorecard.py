"""A mask's answers to labelled items, counted."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from clipsel.errors import InputError
from clipsel.items import Batch, Indices, Item, content_keys
from clipsel.predict.answers import Predicted, Predictors, predict_batch
from clipsel.predict.statistics import (
    commonest_confusions,
    effective_size,
    shown_table,
    wilson_interval,
)
from clipsel.results.evaluation import ClassResult, Evaluation
from clipsel.results.figures import Mistake
from clipsel.settings import Rule

_MOST_ERRORS = 1000
_DIGITS = 6


class Scorecard:
    def __init__(self, classes: Sequence[str], predictors: Predictors, rule: Rule) -> None:
        self._classes, self._predictors, self._rule = classes, predictors, rule
        self._numbers = {name: number for number, name in enumerate(classes)}
        self._confusion = np.zeros((len(classes), len(classes)), np.intp)
        self._labels: list[Indices] = []
        self._group_keys: list[np.ndarray] = []
        self._unknown: Counter[str] = Counter()
        self._unrelated = 0
        self.errors: list[tuple[Mistake, Item]] = []  # the most confident first

    @property
    def is_empty(self) -> bool:
        return not self._labels

    def add(self, batch: Batch) -> None:
        known = [row for row, item in enumerate(batch.items) if item.label in self._numbers]
        if len(known) < len(batch.items):
            self._unknown.update(i.label for i in batch.items if i.label not in self._numbers)
            batch = batch.take(known)
        for predicted in predict_batch(batch, self._predictors, self._rule):
            self._count(predicted)

    def evaluation(self) -> Evaluation:
        if self.is_empty:
            labels, classes = (", ".join(list(each)[:5]) for each in (self._unknown, self._classes))
            raise InputError(
                f"no item could be scored: the labels found ({labels or 'none'}) "
                f"must be among the mask's classes ({classes})"
            )
        table = self._confusion
        right, counts, answered = table.diagonal(), table.sum(1), table.sum(0)
        accuracy = float((right[counts > 0] / counts[counts > 0]).mean())
        _, groups = np.unique(np.concatenate(self._group_keys), return_inverse=True)
        low, high = wilson_interval(accuracy, effective_size(np.concatenate(self._labels), groups))
        return Evaluation(
            accuracy=round(accuracy, _DIGITS),
            interval=(round(low, _DIGITS), round(high, _DIGITS)),
            count=int(counts.sum()),
            classes=[
                ClassResult(name, int(count), _share(hits, count), _share(hits, times))
                for name, hits, count, times in zip(
                    self._classes, right, counts, answered, strict=True
                )
            ],
            confusion=shown_table(table),
            confused=commonest_confusions(table, self._classes),
            unrelated=round(self._unrelated / int(counts.sum()), _DIGITS),
            errors=[mistake for mistake, _ in self.errors],
            error_count=int(counts.sum() - right.sum()),
            unknown_labels=dict(self._unknown),
        )

    def _count(self, predicted: Predicted) -> None:
        items = predicted.batch.items
        nearest, _, log_probabilities, unrelated = predicted.prediction
        labels = np.array([self._numbers[item.label] for item in items])
        np.add.at(self._confusion, (labels, nearest), 1)
        self._unrelated += int(unrelated.sum())
        self._labels.append(labels)
        # For the interval, a known group counts as one item; and without those, exact copies do.
        if items[0].group is None:
            self._group_keys.append(content_keys(predicted.batch.vectors).view(np.int64))
        else:
            self._group_keys.append(np.array([hash(item.group) for item in items]))

        wrong = np.flatnonzero(nearest != labels)
        probabilities = (
            np.exp(log_probabilities[wrong, nearest[wrong]]).astype(float).round(_DIGITS)
        )
        for place in np.argsort(-probabilities, kind="stable")[:_MOST_ERRORS]:
            item, answer = items[wrong[place]], self._classes[nearest[wrong[place]]]
            mistake = Mistake(item.name, item.label, answer, float(probabilities[place]), item.text)
            self.errors.append((mistake, item))
        self.errors = sorted(self.errors, key=lambda each: -each[0].probability)[:_MOST_ERRORS]


def _share(part: int, whole: int) -> float | None:
    return round(float(part / whole), _DIGITS) if whole else None
