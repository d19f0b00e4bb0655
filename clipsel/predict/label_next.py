"""Which labels would teach most."""

import numpy as np

from clipsel.items import Vectors, unit_rows

_SHARPNESS = 5  # of an item's doubt, in log-odds over their typical size
_COPY_COSINE = 0.98


def most_informative(offsets: Vectors, margins: Vectors, count: int) -> list[tuple[int, float]]:
    """Up to `count` rows, each with the expected information gain of its label in nats.

    `offsets` [N, D] are the rows less the midpoint of their classes, and `margins` [N] their
    log-odds in units of the typical size. The errors of the margins are taken as jointly
    normal, and alike for rows that are alike. The gain is the expected KL divergence between
    the beliefs about a doubtful row's margin after and before the label: their mutual
    information. Each pick is conditioned on, so the next one asks about something else.
    """
    directions = np.nan_to_num(unit_rows(offsets))
    covariance = directions @ directions.T
    copies = covariance > _COPY_COSINE
    doubt = np.cosh((_SHARPNESS * margins / 2).clip(-15, 15)) ** -2  # 4 p (1 - p)
    free, picks = np.ones(len(offsets), bool), list[tuple[int, float]]()
    while free.any() and len(picks) < count:
        label_variance = covariance.diagonal() + 1 / doubt
        # Weak correlations carry half their square in information.
        gains = doubt @ covariance**2 / label_variance / (2 * doubt.sum())
        best = int(np.where(free, gains, -1).argmax())
        picks.append((best, float(gains[best])))
        covariance -= np.outer(covariance[best], covariance[best] / label_variance[best])
        free &= ~copies[best]
        free[best] = False
    return picks
