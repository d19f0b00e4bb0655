"""One permutation test serves words, shortcuts and drift. Related rows count once in it."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from clipsel.items import Batch, Flags, Indices, split

Floats = NDArray[np.floating]

# A run may raise a false alarm 5 times in 100. The margin covers groups that were only estimated.
FALSE_ALARM_RATE = 0.035
_SHUFFLES = 2000  # 70 of them then lie beyond that rate, and 14 beyond a fifth of it
_SHUFFLES_AT_ONCE = 500  # bounds the memory of their orders
_ROUNDING = 1e-5  # statistics that differ by less are tied


def p_values(
    statistics: Callable[[Indices], Floats],
    blocks: Indices,
    shuffles: int,
    random: np.random.Generator,
) -> Floats:
    """Run the max-T test of Westfall and Young, in which rows change places within their block.

    `statistics` turns orders of the rows [P, U] into values [P, F]. Each is standardised over all
    orders, and its p-value [F] is the share of them whose largest value reaches its true one.
    """
    parts = [statistics(np.arange(len(blocks))[None])]
    for some in split(range(shuffles), _SHUFFLES_AT_ONCE):
        orders = np.empty((len(some), len(blocks)), np.intp)
        for block in np.unique(blocks):
            rows = np.flatnonzero(blocks == block)
            orders[:, rows] = random.permuted(np.tile(rows, (len(some), 1)), axis=1)
        parts.append(statistics(orders))
    values = np.concatenate(parts, dtype=float)  # [1 + P, F]
    mean = values.mean(0)
    spread = values.std(0) + _ROUNDING
    largest = np.sort(((values - mean) / spread).max(1, initial=-np.inf))
    beaten = np.searchsorted(largest, (values[0] - _ROUNDING - mean) / spread)
    return np.asarray((len(largest) - beaten) / len(largest))


class GroupSample:
    """A seeded sample with one row for each group in each class."""

    def __init__(
        self, batch: Batch, groups: Indices, classes: Sequence[str], most_per_class: int, seed: int
    ) -> None:
        random = np.random.default_rng(seed)
        self._random = random
        distinct, groups = np.unique(groups, return_inverse=True)
        groups = random.permutation(len(distinct))[groups]

        by_class = batch.rows_by("label")
        chosen = []
        for name in classes:
            rows = random.permutation(by_class[name])
            _, firsts = np.unique(groups[rows], return_index=True)
            chosen.append(rows[firsts])  # by group, so that all classes keep the same groups
        spans_classes = np.bincount(groups[np.concatenate(chosen)]) > 1
        kept = np.concatenate([rows[:most_per_class] for rows in chosen])
        self._counts = np.minimum(list(map(len, chosen)), most_per_class)
        self.batch = batch.take(kept.tolist())
        self.labels = np.repeat(np.arange(len(classes)), self._counts)  # [U]
        self._blocks = np.where(spans_classes[groups[kept]], groups[kept], -1)

    def significant(self, values: Floats, level: float) -> Flags:
        """Test which features [U, F] set which class apart from the rest, either way: [C, F].

        The rows of a group that spans classes change places with each other, and the rest freely.
        """
        standardised = (values - values.mean(0)) / np.maximum(values.std(0), 1e-6)
        shares = standardised / len(values)
        class_starts = np.cumsum(self._counts) - self._counts

        def gaps(orders: Indices) -> Floats:
            if len(self._counts) == 2:  # one class mirrors the other
                in_second = self.labels[orders].astype(np.float32)  # [P, U]
                return np.asarray(abs(in_second @ shares))
            sums = [np.add.reduceat(shares[order], class_starts).ravel() for order in orders]
            return np.abs(sums)

        passed = p_values(gaps, self._blocks, _SHUFFLES, self._random) <= level
        return np.resize(passed, (len(self._counts), values.shape[1]))


def centred_ranks(values: Floats) -> Floats:
    """Return ranks [U] less their mean. Ties share a rank, and a missing value gets zero."""
    known = ~np.isnan(values)
    ordered = np.sort(values[known])
    below = np.searchsorted(ordered, values, "left")
    above = len(ordered) - np.searchsorted(ordered, values, "right")
    return np.where(known, (below - above) / 2, 0.0)


def auc(values: Floats, inside: Flags) -> float:
    """Return the chance that a row inside has a higher value than one outside; ties count half."""
    pairs = inside.sum() * (~inside).sum()
    return float(0.5 + centred_ranks(values)[inside].sum() / pairs)
