"""Tells whether an item lies outside all the classes."""

from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from clipsel.items import Flags, Indices, Vectors, unit_rows
from clipsel.predict.statistics import balanced_weights, widest_axes

# Of the way from the best background word down to the median one. It is cautious, since labels
# such as "indoor" and "outdoor" fit a picture no better than the median word does.
_LABEL_SHORTFALL = 1.1
# Distances from a class mean spread by about this much in CLIP's space, for pictures and texts.
_PRIOR_SPREAD = 0.055
_PRIOR_RELATIVE_SPREAD = 0.12  # of the mean distance, where that is more: loose classes vary more
_SPREAD_PRIOR_ROWS = 20  # a spread from fewer rows is too unsure to set a far tail by
_MEAN_DISTANCE_PRIOR_ROWS = 4  # toward that of the median class; a mean needs few rows
_RADIUS_SPREADS = 3.1  # the distances are skewed: this loses under 1% of true items
_UNBOUNDED = 2.0  # no unit row lies farther from a mean

_WHITENED_AXES = 32  # each is stored in the mask, as wide as a class's mean
_MOST_LOST = 0.005  # of true items, by the whitened cosine
# The share of a row's squared length that lies in the mean of all rows, from which the origin
# moves. CLIP's vectors have 0.7 or more. A sentence model's have under 0.3, and lose by the move.
_NARROW_CONE = 0.5


@dataclass(frozen=True)
class Radii:
    """With examples: an item must lie within some class's radius of that class's mean."""

    centres: Vectors  # [C, D]
    radii: Vectors  # [C]

    @classmethod
    def around(cls, rows: Vectors, labels: Indices, groups: Indices) -> Self:
        """Give each class a radius that holds nearly all of its new items."""
        counts = np.bincount(labels)  # [C]
        sums = sums_by(rows, labels)  # [C, D]
        centres = (sums / counts[:, None]).astype(np.float32)
        keys = groups * len(counts) + labels
        _, firsts, cells = np.unique(keys, return_index=True, return_inverse=True)
        group_counts = np.bincount(labels[firsts])  # [C]
        if not (group_counts > 1).any():
            return cls(centres, np.full(len(counts), _UNBOUNDED, np.float32))
        distances = _held_out_distances(rows, labels, cells, sums)
        return cls(centres, _radii(distances, labels, group_counts))

    def is_unrelated(self, rows: Vectors) -> Flags:
        squared = 1 + (self.centres**2).sum(1) - 2 * rows @ self.centres.T  # rows have length 1
        return np.asarray((squared > self.radii**2).all(1))


def _held_out_distances(rows: Vectors, labels: Indices, cells: Indices, sums: Vectors) -> Vectors:
    """Measure each row's distance [N] from the mean of its class without its own group.

    The rows of one group and class share a number in `cells` [N]. `sums` [C, D] are the classes'.
    """
    class_sizes = np.bincount(labels)[labels]  # [N]
    others = (class_sizes - np.bincount(cells)[cells]).clip(min=1)  # [N]
    sums_of_others = sums[labels] - sums_by(rows, cells)[cells]
    offsets = rows - sums_of_others / np.float32(others[:, None])
    # The mask's means rest on all the rows, and so lie a little nearer.
    nearer = np.sqrt((1 + 1 / class_sizes) / (1 + 1 / others))
    return np.asarray(np.linalg.norm(offsets, axis=1) * nearer)


def _radii(distances: Vectors, labels: Indices, group_counts: Indices) -> Vectors:
    """Bound each class's distances [N], leaning on priors where it has few groups: [C]."""
    counts = np.bincount(labels)
    is_measured = group_counts > 1
    observed = np.bincount(labels, weights=distances) / counts
    variances = np.bincount(labels, weights=(distances - observed[labels]) ** 2) / counts

    typical = np.median(observed[is_measured])
    trust = is_measured * group_counts / (group_counts + _MEAN_DISTANCE_PRIOR_ROWS)
    shrunk = typical + (observed - typical) * trust
    mean = np.maximum(shrunk, observed * is_measured - _PRIOR_SPREAD)  # a loose class stays loose

    prior = np.maximum(_PRIOR_RELATIVE_SPREAD * mean, _PRIOR_SPREAD)
    squares = variances * group_counts * is_measured + _SPREAD_PRIOR_ROWS * prior**2
    spread = np.sqrt(squares / (group_counts - 1 + _SPREAD_PRIOR_ROWS))
    radii = mean + _RADIUS_SPREADS * spread * np.sqrt(1 + 2 / group_counts)
    return np.asarray(radii, np.float32)


@dataclass(frozen=True)
class WhitenedCosine:
    """With many examples: an item must also point toward some class's mean.

    Among many classes, some radius holds nearly any item. This has one bound for all of them, and
    shrinks the directions in which the items of a class vary most, such as their phrasing.
    """

    centres: Vectors  # [C, D]
    axes: Vectors  # [D, A]: a row is whitened as row - row @ axes @ axes.T
    least_cosine: float
    origin: Vectors | None = None  # [D]: the point from which angles are measured, if not zero

    @classmethod
    def around(
        cls, rows: Vectors, labels: Indices, folds: Indices, origin: Vectors | None = None
    ) -> Self | None:
        """Set the bound by held-out examples, if there are enough to show so rare a loss."""
        weights = balanced_weights(labels)
        room = _MOST_LOST - weights.max()  # a new item counts as one more example
        if room < 0:
            return None
        cosines = np.empty(len(rows))
        for fold in np.unique(folds):
            held_out = folds == fold
            fitted = cls._of(rows[~held_out], labels[~held_out], origin)
            cosines[held_out] = fitted.cosines(rows[held_out])
        order = cosines.argsort()
        lost = np.searchsorted(weights[order].cumsum(), room, side="right")
        return replace(cls._of(rows, labels, origin), least_cosine=float(cosines[order[lost]]))

    @classmethod
    def _of(cls, rows: Vectors, labels: Indices, origin: Vectors | None) -> Self:
        labels = np.unique(labels, return_inverse=True)[1]
        centres = (sums_by(rows, labels) / np.bincount(labels)[:, None]).astype(np.float32)
        residuals = rows - centres[labels]
        width = rows.shape[1]
        axes = widest_axes(residuals, _WHITENED_AXES, steps=4)
        variances = np.square(residuals @ axes).sum(0)
        total = float(np.vdot(residuals, residuals))
        rest = (total - variances.sum()) / max(1, width - len(variances))
        prior = total / width + 1e-12  # halfway toward equal variances
        kept = np.sqrt((rest + prior) / (variances + prior)).clip(max=1)
        return cls(centres, axes * np.sqrt(1 - kept), least_cosine=-1, origin=origin)

    def cosines(self, rows: Vectors) -> Vectors:
        """Give each unit row's largest cosine to a class's mean, with both whitened."""
        origin = np.zeros_like(self.centres[0]) if self.origin is None else self.origin
        ends = np.nan_to_num(unit_rows(self._whitened(self.centres - origin)))  # [C, D]
        # The whitening is symmetric, so the few means can take it twice and spare the many rows.
        directions = self._whitened(ends)
        products = rows @ directions.T - origin @ directions.T  # [N, C]

        along = rows @ self.axes - origin @ self.axes  # [N, A]
        plain_squares = 1 - 2 * (rows @ origin) + origin @ origin  # [N]
        change = along * (along @ (self.axes.T @ self.axes) - 2 * along)  # by the whitening
        lengths = np.sqrt((plain_squares + change.sum(1)).clip(min=1e-12))
        return np.asarray(products.max(1) / lengths)

    def _whitened(self, rows: Vectors) -> Vectors:
        return rows - rows @ self.axes @ self.axes.T

    def is_unrelated(self, rows: Vectors) -> Flags:
        return self.cosines(rows) < self.least_cosine


def origin_among(centres: Vectors) -> Vectors | None:
    """Move the origin toward the mean of the classes [C, D], by the share that all rows have of it.

    In a narrow cone every cosine is near 1, and says more about an item's typicality than about its
    class. The origin stops short of the mean, so that lying near the examples still counts.
    """
    mean = centres.mean(0)
    shared = float(mean @ mean)
    return mean * shared if shared > _NARROW_CONE else None


@dataclass(frozen=True)
class Background:
    """With words alone: some label must fit a picture about as well as an everyday word does."""

    labels: Vectors  # [C, D]
    words: Vectors  # [W, D]

    def is_unrelated(self, rows: Vectors) -> Flags:
        best_label = (rows @ unit_rows(self.labels).T).max(1)
        cosines = rows @ unit_rows(self.words).T
        best = cosines.max(1)
        median = np.median(cosines, axis=1)
        return np.asarray(best - best_label > _LABEL_SHORTFALL * (best - median))


Novelty: TypeAlias = Radii | WhitenedCosine | Background


def sums_by(rows: Vectors, numbers: Indices) -> Vectors:
    """Sum the rows [N, D] that share each of the numbers 0, 1, 2 and so on."""
    order = np.argsort(numbers, kind="stable")
    starts = np.flatnonzero(np.diff(numbers[order], prepend=-1))
    return np.add.reduceat(rows[order], starts)
