"""Flat maps of items. They never see the labels, so they cannot invent a separation."""

from collections.abc import Sequence

import numpy as np

from clipsel.items import Flags, Indices, Vectors, unit_rows
from clipsel.predict.statistics import widest_axes

_OVERSAMPLING = 14  # further axes, with which the first two converge in few steps
_POWER_STEPS = 8  # each costs two passes over the rows


def project(vectors: Vectors, dimensions: Sequence[int] | None = None) -> Vectors:
    """Project rows [N, D] on their first two principal components [N, 2], within -1 and 1.

    Both axes have one scale. With `dimensions`, rows are first cut down and rescaled as by a mask.
    """
    rows = vectors
    if dimensions is not None:
        rows = np.nan_to_num(unit_rows(vectors[:, dimensions]))
    centred = rows - rows.mean(0)
    axes = widest_axes(centred, 2 + _OVERSAMPLING, _POWER_STEPS)
    left, spreads, _ = np.linalg.svd(centred @ axes, full_matrices=False)
    leading = (left * spreads)[:, :2]
    points = np.zeros((len(rows), 2), np.float32)
    points[:, : leading.shape[1]] = leading
    points *= np.where((points**3).sum(0) < 0, -1, 1)  # an axis's sign is arbitrary: fix it
    return _within_one(points)


def held_out_map(
    vectors: Vectors, folds: Indices, masks: Sequence[Flags], like: Vectors
) -> Vectors:
    """Project rows [N, D] in folds [N], each under the mask [D] that was chosen without its fold.

    A mask that was chosen on the rows would draw them apart even if their labels were random. The
    folds' maps are turned to match each other, and the first to match the points `like`.
    """
    points = np.zeros_like(like)
    guide = None  # the sum of the maps so far
    for fold, mask in enumerate(masks):
        fold_map = project(vectors, np.flatnonzero(mask).tolist())
        target = like if guide is None else guide
        # Orthogonal Procrustes. The fold's own rows have no say in it.
        others = folds != fold
        left, _, right = np.linalg.svd(fold_map[others].T @ target[others])
        size = np.linalg.norm(fold_map) or np.float32(1)
        turned = fold_map @ left @ right / size
        guide = turned if guide is None else guide + turned
        points[~others] = turned[~others]
    return _within_one(points)


def _within_one(points: Vectors) -> Vectors:
    return points / (np.abs(points).max() or np.float32(1))
