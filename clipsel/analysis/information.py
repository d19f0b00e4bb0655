"""What a label would teach."""

import math

import numpy as np

from clipsel.items import Vectors

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


def information_gain(log_odds: Vectors, variances: Vectors) -> Vectors:
    """The expected KL divergence from today's belief about the rule to the belief once an
    item's label is known, in nats: [N].

    That equals the entropy of the label, less the entropy it would have if the rule were known.
    """
    # Averaging over possible rules flattens a probability; this undoes that for a calibrated one.
    means = log_odds * np.sqrt(1 + math.pi * variances / 8)
    possible = means[:, None] + np.sqrt(variances)[:, None] * _NODES  # [N, nodes]
    probabilities, weights = 1 / (1 + np.exp(-possible.clip(-30, 30))), _WEIGHTS / _WEIGHTS.sum()
    gains = _entropy(probabilities @ weights) - _entropy(probabilities) @ weights
    return np.asarray(gains.clip(min=0), np.float32)


def _entropy(p: Vectors) -> Vectors:
    return np.asarray(-p * np.log(p) - (1 - p) * np.log1p(-p))
