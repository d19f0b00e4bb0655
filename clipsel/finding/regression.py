"""Kernel logistic regression, which scores a pile by its likeness to a few known rows."""

import numpy as np

from clipsel.finding.pile import Floats
from clipsel.items import Vectors

_MOST_STEPS = 30  # only a bound: the steps end as soon as the log-odds stand still
_SETTLED_LOG_ODDS = 0.01  # a quarter of a point of probability, at most


def kernel(cosines: Vectors) -> Vectors:
    """Weigh likeness. The square lets a close neighbour count for more than in a linear rule."""
    return np.asarray(cosines * (30 + 60 * np.abs(cosines)))


def sigmoid(log_odds: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def logistic_fit(
    likeness: Vectors, prior: Floats, targets: Floats, weights: Floats
) -> tuple[Vectors, Floats]:
    """Fit N rows by Newton's method, from their kernel [N, N] and their prior log-odds [N].

    Returns each row's factor, and the log-odds that it would get if it were left out of the fit.
    """
    log_odds: Floats = np.zeros(len(targets))
    for _ in range(_MOST_STEPS):
        chances = sigmoid(log_odds)
        curvature = (weights * chances * (1 - chances)).clip(min=1e-6)
        response = log_odds + weights * (targets - chances) / curvature
        system = likeness + np.diag(1 / curvature)
        factors = np.linalg.solve(system, response - prior)
        before = log_odds
        log_odds = prior + likeness @ factors
        if np.abs(log_odds - before).max() < _SETTLED_LOG_ODDS:
            break
    left_out = response - factors / np.linalg.inv(system).diagonal()
    return factors.astype(np.float32), left_out
