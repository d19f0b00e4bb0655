"""Counts what `compare` would answer for labelled items."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from clipsel.errors import InputError
from clipsel.items import Batch, Indices, Item, SeenKeys, content_keys, plain_label
from clipsel.predict.answers import Answerer, Decided, Scored
from clipsel.predict.statistics import (
    class_results,
    commonest_confusions,
    effective_size,
    shown_table,
    wilson_interval,
)
from clipsel.results import Evaluation, Mistake

_MOST_ERRORS = 1000
_DIGITS = 6


class Scorecard:
    """Answers labelled batches. An exact copy within a class counts once."""

    def __init__(self, answerer: Answerer, batches: Iterable[Batch]) -> None:
        self._answerer, classes = answerer, len(answerer.classes)
        self._numbers = _ClassNumbers(answerer.classes)
        self._nearest = np.zeros((classes, classes), np.intp)  # by true class
        self._said = np.zeros((classes, len(answerer.names)), np.intp)
        self._labels: list[Indices] = []
        self._groups: list[Indices] = []
        self._unknown: Counter[str] = Counter()
        self._copies = 0
        self.modalities: set[str] = set()
        self.errors: list[tuple[Mistake, Item]] = []  # the most confident first
        for decided in answerer.decide_all(self._scored(batches)):
            self._count(decided)

    @property
    def is_empty(self) -> bool:
        return not self._labels

    def evaluation(self) -> Evaluation:
        answerer, classes = self._answerer, self._answerer.classes
        if self.is_empty:
            labels, known = (", ".join(list(each)[:5]) for each in (self._unknown, classes))
            raise InputError(
                f"no item could be scored: the labels found ({labels or 'none'}) "
                f"must be among the mask's classes ({known})"
            )
        counts, total = self._said.sum(1), int(self._said.sum())
        accuracy, nearest_accuracy = (
            float((table.diagonal()[counts > 0] / counts[counts > 0]).mean())
            for table in (self._said, self._nearest)
        )
        _, groups = np.unique(np.concatenate(self._groups), return_inverse=True)
        low, high = wilson_interval(accuracy, effective_size(np.concatenate(self._labels), groups))
        shares = (self._said.sum(0) / total).round(_DIGITS)
        return Evaluation(
            accuracy=round(accuracy, _DIGITS),
            interval=(round(low, _DIGITS), round(high, _DIGITS)),
            plain_accuracy=round(int(self._said.trace()) / total, _DIGITS),
            nearest_accuracy=round(nearest_accuracy, _DIGITS),
            count=total,
            copies=self._copies,
            classes=class_results(self._said, classes),
            confusion=shown_table(self._nearest),
            confused=commonest_confusions(self._nearest, classes),
            undecided=float(shares[answerer.undecided]),
            unrelated=float(shares[answerer.unrelated]),
            shares=answerer.named_shares(),
            errors=[mistake for mistake, _ in self.errors],
            error_count=total - int(self._nearest.trace()),
            unknown_labels=dict(self._unknown),
        )

    def _scored(self, batches: Iterable[Batch]) -> Iterator[Scored]:
        seen = SeenKeys()
        for batch in batches:
            labels = self._labels_of(batch.items)
            known = np.flatnonzero(labels >= 0)
            self._unknown.update(
                batch.items[row].label for row in np.flatnonzero(labels < 0).tolist()
            )
            new = known[seen.add(content_keys(batch.vectors)[known], labels[known])]
            self._copies += len(known) - len(new)
            self.modalities.update(batch.rows_by("modality"))
            if len(new):
                distinct = batch if len(new) == len(labels) else batch.take(new.tolist())
                yield self._answerer.score(distinct)

    def _labels_of(self, items: Sequence[Item]) -> Indices:
        return np.array([self._numbers[item.label] for item in items])

    def _count(self, decided: Decided) -> None:
        items, nearest = decided.scored.items, decided.best_two[:, 0]
        labels, first = self._labels_of(items), int(self._said.sum())
        np.add.at(self._nearest, (labels, nearest), 1)
        np.add.at(self._said, (labels, decided.said), 1)
        self._labels.append(labels)
        # For the interval, the items of a known group count as one.
        keys = [
            n if item.group is None else hash(item.group) for n, item in enumerate(items, first)
        ]
        self._groups.append(np.array(keys))

        wrong = np.flatnonzero(nearest != labels)
        surest_first = wrong[np.argsort(-decided.probabilities[wrong, 0], kind="stable")]
        for row in surest_first[:_MOST_ERRORS]:
            item, probability = items[row], float(decided.probabilities[row, 0])
            label, answer = (self._answerer.classes[each[row]] for each in (labels, nearest))
            self.errors.append((Mistake(item.name, label, answer, probability, item.text), item))
        self.errors = sorted(self.errors, key=lambda each: -each[0].probability)[:_MOST_ERRORS]


class _ClassNumbers(dict[str, int]):
    """Gives a label the number of the one class that it spells, or else -1."""

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__((name, number) for number, name in enumerate(classes))
        self._spellings = list(map(_spelling, classes))

    def __missing__(self, label: str) -> int:
        is_unique = self._spellings.count(_spelling(label)) == 1
        self[label] = self._spellings.index(_spelling(label)) if is_unique else -1
        return self[label]


def _spelling(label: str) -> str:
    """Set aside letter case, Unicode form, and the zero of a number such as 1.0."""
    return plain_label(unicodedata.normalize("NFC", label).casefold())
