"""A flat map of items. It never sees their labels, so it cannot invent a separation."""

from collections.abc import Sequence

import numpy as np

from clipsel.items import Vectors, unit_rows

_OVERSAMPLING, _POWER_STEPS = 14, 8


def project(vectors: Vectors, dimensions: Sequence[int] | None = None) -> Vectors:
    """Rows [N, D] on their first two principal components [N, 2], within -1 and 1.

    Both axes have one scale. With `dimensions`, rows are first cut down and rescaled as by a mask.
    """
    rows = vectors if dimensions is None else np.nan_to_num(unit_rows(vectors[:, dimensions]))
    centred = rows - rows.mean(0)
    # Subspace iteration (Halko et al.): a full decomposition takes seconds on wide vectors.
    axes = np.random.default_rng(0).standard_normal((rows.shape[1], 2 + _OVERSAMPLING), np.float32)
    for _ in range(_POWER_STEPS):
        axes = np.linalg.qr(centred.T @ (centred @ axes)).Q
    left, spreads, _ = np.linalg.svd(centred @ axes, full_matrices=False)
    leading = (left * spreads)[:, :2]
    points = np.zeros((len(rows), 2), np.float32)
    points[:, : leading.shape[1]] = leading
    points *= np.where((points**3).sum(0) < 0, -1, 1)  # an axis's sign is arbitrary: fix it
    return points / (np.abs(points).max() or np.float32(1))
