"""A table of counts [true class, answer], as results show it."""

from collections.abc import Sequence

import numpy as np

from clipsel.items import Indices
from clipsel.results.figures import MOST_TABLE_CLASSES, Confusion

_MOST_CONFUSIONS = 50


def shown_table(counts: Indices) -> list[list[int]] | None:
    return counts.tolist() if len(counts) <= MOST_TABLE_CLASSES else None


def commonest_confusions(counts: Indices, classes: Sequence[str]) -> list[Confusion]:
    labels, answers = np.nonzero(counts)
    wrong = labels != answers
    labels, answers = labels[wrong], answers[wrong]
    commonest = np.argsort(-counts[labels, answers], kind="stable")[:_MOST_CONFUSIONS]
    return [
        Confusion(classes[label], classes[answer], int(counts[label, answer]))
        for label, answer in zip(labels[commonest], answers[commonest], strict=True)
    ]
