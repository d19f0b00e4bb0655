"""Chooses the items whose labels would teach most."""

import numpy as np
from numpy.typing import NDArray

from clipsel.items import Vectors, unit_rows

COPY_COSINE = 0.9  # between centred rows; it holds for a resized or slightly edited item

_SHARPNESS = 5  # of an item's doubt, in log-odds over their typical size


def most_informative(offsets: Vectors, margins: Vectors, count: int) -> list[tuple[int, float]]:
    """Choose among rows [N, D] less the midpoint of their classes, as `doubtful_and_varied` does.

    `margins` [N] are the rows' log-odds, in units of their typical size.
    """
    doubts = np.cosh((_SHARPNESS * margins / 2).clip(-15, 15)) ** -2
    return doubtful_and_varied(np.nan_to_num(unit_rows(offsets)), doubts, count)


def doubtful_and_varied(
    directions: Vectors, doubts: NDArray[np.floating], count: int
) -> list[tuple[int, float]]:
    """Choose up to `count` unit rows [N, D], each with its label's expected information in nats.

    A row's doubt is 4 p (1 - p). The errors of the rows' log-odds are taken as jointly normal, and
    alike for rows that are alike. The gain is the mutual information between a label and the
    log-odds of the doubtful rows. Each pick is conditioned on, so the next asks something else.
    """
    covariance, doubts = directions @ directions.T, doubts.astype(np.float32).clip(min=1e-12)
    copies = covariance > COPY_COSINE
    free, picks = np.ones(len(directions), bool), list[tuple[int, float]]()
    while free.any() and len(picks) < count:
        label_variance = covariance.diagonal() + 1 / doubts
        # Weak correlations carry half their square in information.
        gains = doubts @ covariance**2 / label_variance / (2 * doubts.sum())
        best = int(np.where(free, gains, -1).argmax())
        picks.append((best, float(gains[best])))
        covariance -= np.outer(covariance[best], covariance[best] / label_variance[best])
        free &= ~copies[best]
        free[best] = False
    return picks
