"""The formulas of the rules. Their scores are log-probabilities, but for a constant in each row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clipsel.items import Indices, Vectors
from clipsel.selection import RegressionSelection, SharedSelection, SpreadSelection

_TINY = 1e-30


def class_scores(selection: SharedSelection, rows: Vectors) -> Vectors:
    """Score rows [N, D] for each class: [N, C]."""
    return selection.link(class_outputs(selection, rows))


def class_outputs(selection: SharedSelection, rows: Vectors) -> Vectors:
    """Apply a selection's weights and biases to the features of rows [N, D]: [N, C]."""
    features = rows.take(selection.dimensions, axis=1)
    if isinstance(selection, SpreadSelection):
        centred = features - selection.centre
        features = np.hstack([centred, centred**2])
    elif isinstance(selection, RegressionSelection):
        whitened = (features - selection.centre) @ selection.whitening
        whitened /= np.linalg.norm(whitened, axis=1, keepdims=True).clip(min=_TINY)
        nearness = (whitened @ selection.anchors).clip(min=0) ** 2
        features = np.hstack([whitened, nearness])
    return np.asarray(features @ selection.class_weights.T + selection.class_biases)


def kept_as_mask(kept: Sequence[Sequence[int]], width: int) -> Vectors:
    """Turn P lists of dimensions into 0/1 masks [P, D]."""
    keep = np.zeros((len(kept), width), np.float32)
    for row, dimensions in zip(keep, kept, strict=True):
        row[dimensions] = 1
    return keep


def masked_lengths(rows: Vectors, keep: Vectors) -> Vectors:
    """Give the length of each row [N, D] under each 0/1 mask [P, D]: [N, P]."""
    return np.asarray(np.sqrt((rows**2 @ keep.T).clip(min=_TINY)))


def masked_cosines(rows: Vectors, centres: Vectors, keep: Vectors) -> Vectors:
    """Give the cosines [N, P] of rows [N, D] to centres [P, D], under 0/1 masks [P or 1, D]."""
    cut = centres * keep
    centre_lengths = np.linalg.norm(cut, axis=1).clip(min=_TINY**0.5)
    cosines = rows @ cut.T / centre_lengths / masked_lengths(rows, keep)
    return np.asarray(cosines.clip(-1, 1))


@dataclass(frozen=True)
class Pairs:
    classes: int

    def __len__(self) -> int:
        return math.comb(self.classes, 2)

    @cached_property
    def first(self) -> Indices:  # [P]
        return np.triu_indices(self.classes, 1)[0]

    @cached_property
    def second(self) -> Indices:  # [P]
        return np.triu_indices(self.classes, 1)[1]

    @cached_property
    def index(self) -> Indices:
        """[C, C]: which pair two classes form. The diagonal is a filler."""
        table = np.zeros((self.classes, self.classes), np.intp)
        table[self.first, self.second] = np.arange(len(self))
        return table + table.T

    @cached_property
    def side(self) -> Vectors:
        """[C, C]: 1 where the row's class is the first of the pair, -1 where the second."""
        classes = np.arange(self.classes, dtype=np.float32)
        return np.asarray(np.sign(classes - classes[:, None]))

    def couple(self, log_odds: Vectors) -> Vectors:
        """Turn each pair's log-odds [N, P] into class scores [N, C], as Price et al. (1995) do.

        A class's probability is in proportion to 1 / (1 + the odds of each rival against it).
        """
        if self.classes == 2:
            return log_odds * np.array([0.5, -0.5], np.float32)
        against = -log_odds[:, self.index] * self.side  # [N, C, C]; the diagonal is the 1
        return -log_sum_exp(against)


def best_two(scores: Vectors) -> Indices:
    """Find each row's best class and its runner-up, from scores [N, C]: [N, 2]."""
    best, others = scores.argmax(1), scores.copy()
    others[np.arange(len(scores)), best] = -np.inf
    return np.stack([best, others.argmax(1)], 1)


def log_sum_exp(values: Vectors) -> Vectors:
    """Take the logarithm of the sum of exponentials along the last axis."""
    largest = values.max(-1)
    return np.asarray(largest + np.log(np.exp(values - largest[..., None]).sum(-1)))
