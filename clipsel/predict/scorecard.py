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
from clipsel.results import DIGITS, Evaluation, Mistake

_MOST_ERRORS = 1000  # more than anyone reads, and few enough for any JSON tool


class Scorecard:
    """Answers labelled batches. An exact copy within a class counts once."""

    def __init__(self, answerer: Answerer, batches: Iterable[Batch]) -> None:
        self._answerer = answerer
        self._numbers = _ClassNumbers(answerer.classes)
        classes = len(answerer.classes)
        self._said = np.zeros((classes, len(answerer.names)), np.intp)  # by true class
        self._nearest_right = np.zeros(classes, np.intp)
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
        answerer = self._answerer
        classes = answerer.classes
        if self.is_empty:
            found = ", ".join(list(self._unknown)[:5]) or "none"
            raise InputError(
                f"no item could be scored: the labels found ({found}) "
                f"must be among the mask's classes ({', '.join(classes[:5])})"
            )
        total = int(self._said.sum())
        confusion = self._said[:, : len(classes)]
        accuracy = self._balanced(confusion.diagonal())
        _, groups = np.unique(np.concatenate(self._groups), return_inverse=True)
        low, high = wilson_interval(accuracy, effective_size(np.concatenate(self._labels), groups))
        answer_shares = (self._said.sum(0) / total).round(DIGITS)
        return Evaluation(
            accuracy=round(accuracy, DIGITS),
            interval=(round(low, DIGITS), round(high, DIGITS)),
            plain_accuracy=round(int(confusion.trace()) / total, DIGITS),
            nearest_accuracy=round(self._balanced(self._nearest_right), DIGITS),
            count=total,
            copies=self._copies,
            classes=class_results(self._said, classes),
            confusion=shown_table(confusion),
            confused=commonest_confusions(confusion, classes),
            undecided=float(answer_shares[answerer.undecided]),
            unrelated=float(answer_shares[answerer.unrelated]),
            shares=answerer.named_shares(),
            errors=[mistake for mistake, _ in self.errors],
            error_count=int(confusion.sum() - confusion.trace()),
            unknown_labels=dict(self._unknown),
        )

    def _balanced(self, right: Indices) -> float:
        """Give the mean share of right items [C], over the classes that have items."""
        counts = self._said.sum(1)
        is_tested = counts > 0
        return float((right[is_tested] / counts[is_tested]).mean())

    def _scored(self, batches: Iterable[Batch]) -> Iterator[Scored]:
        seen = SeenKeys()
        for batch in batches:
            labels = self._labels_of(batch.items)
            unknown = np.flatnonzero(labels < 0).tolist()
            self._unknown.update(batch.items[row].label for row in unknown)
            known = np.flatnonzero(labels >= 0)
            keys = content_keys(batch.vectors)
            new = known[seen.add(keys[known], labels[known])]
            self._copies += len(known) - len(new)
            self.modalities.update(batch.rows_by("modality"))
            if len(new):
                distinct = batch if len(new) == len(labels) else batch.take(new.tolist())
                yield self._answerer.score(distinct)

    def _labels_of(self, items: Sequence[Item]) -> Indices:
        return np.array([self._numbers[item.label] for item in items])

    def _count(self, decided: Decided) -> None:
        items = decided.scored.items
        labels = self._labels_of(items)
        # For the interval, the items of a known group count as one.
        numbered = enumerate(items, start=int(self._said.sum()))
        groups = [number if item.group is None else hash(item.group) for number, item in numbered]
        self._groups.append(np.array(groups))
        self._labels.append(labels)
        np.add.at(self._said, (labels, decided.said), 1)
        np.add.at(self._nearest_right, labels, decided.nearest == labels)
        self._keep_errors(decided, labels)

    def _keep_errors(self, decided: Decided, labels: Indices) -> None:
        classes = self._answerer.classes
        probabilities = decided.probabilities[:, 0]
        wrong = np.flatnonzero((decided.said != labels) & (decided.said < len(classes)))
        surest_first = wrong[np.argsort(-probabilities[wrong], kind="stable")]
        for row in surest_first[:_MOST_ERRORS]:
            item = decided.scored.items[row]
            mistake = Mistake(
                item=item.name,
                label=classes[labels[row]],
                answer=classes[decided.said[row]],
                probability=float(probabilities[row]),
                text=item.text,
            )
            self.errors.append((mistake, item))
        self.errors.sort(key=lambda error: -error[0].probability)
        del self.errors[_MOST_ERRORS:]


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
