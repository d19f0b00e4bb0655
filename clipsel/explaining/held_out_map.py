"""A map after the mask, on which no item lies where a mask that was chosen on it puts it.

A mask chosen on the items themselves draws them apart even if their labels are random.
"""

from collections.abc import Sequence

import numpy as np

from clipsel.explaining.projection import project
from clipsel.items import Flags, Indices, Vectors


def held_out_map(
    vectors: Vectors, folds: Indices, masks: Sequence[Flags], like: Vectors
) -> Vectors:
    """Points [N, 2] for rows [N, D] in folds [N], each under its own fold's mask [D].

    The folds' maps are turned to match each other, and the first to match the points `like`.
    """
    points, guide = np.zeros_like(like), None
    for fold, mask in enumerate(masks):
        own = project(vectors, np.flatnonzero(mask).tolist())
        # Orthogonal Procrustes. The fold's own rows have no say in it.
        others = folds != fold
        left, _, right = np.linalg.svd(own[others].T @ (like if guide is None else guide)[others])
        own = own @ left @ right / (np.linalg.norm(own) or np.float32(1))
        guide = own if guide is None else guide + own
        points[~others] = own[~others]
    return points / (np.abs(points).max() or np.float32(1))
