"""Cosines under a mask, and the sums that turn scores into probabilities."""

from collections.abc import Sequence

import numpy as np

from clipsel.items import Indices, Vectors

_TINY = 1e-30


def kept_as_mask(kept: Sequence[Sequence[int]], width: int) -> Vectors:
    """Turn P lists of dimensions into 0/1 masks [P, D]."""
    keep = np.zeros((len(kept), width), np.float32)
    for row, dimensions in zip(keep, kept, strict=True):
        row[dimensions] = 1
    return keep


def masked_cosines(rows: Vectors, centres: Vectors, keep: Vectors) -> Vectors:
    """Give the cosines [N, P] of rows [N, D] to centres [P, D], under 0/1 masks [P or 1, D]."""
    cut = centres * keep
    centre_lengths = np.linalg.norm(cut, axis=1).clip(min=_TINY**0.5)
    row_lengths = np.sqrt((rows**2 @ keep.T).clip(min=_TINY))
    return np.asarray((rows @ cut.T / centre_lengths / row_lengths).clip(-1, 1))


class Pairs:
    """Numbers the P pairs of C classes, in the order of a mask's selections."""

    def __init__(self, classes: int) -> None:
        self.first, self.second = np.triu_indices(classes, 1)  # [P] each
        # Both [C, C]: which pair two classes form, and 1 or -1 as the row's is its first or second.
        self.index = np.zeros((classes, classes), np.intp)
        self.index[self.first, self.second] = np.arange(len(self.first))
        self.index += self.index.T
        numbers = np.arange(classes, dtype=np.float32)
        self.side = np.sign(numbers - numbers[:, None])

    def couple(self, log_odds: Vectors) -> Vectors:
        """Turn each pair's log-odds [N, P] into class scores [N, C], as Price et al. (1995) do.

        A class's probability is in proportion to 1 / (1 + the odds of each rival against it).
        """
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
