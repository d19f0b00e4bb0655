"""The formulas of the rules. Their scores are log-probabilities, but for a constant in each row."""

import numpy as np

from clipsel.items import Vectors
from clipsel.selection import RegressionSelection, SharedSelection, SpreadSelection

_TINY = 1e-30


def class_scores(selection: SharedSelection, rows: Vectors) -> Vectors:
    """Rows [N, D] to scores [N, C]."""
    features = rows.take(selection.dimensions, axis=1)
    if isinstance(selection, SpreadSelection):
        centred = features - selection.centre
        features = np.hstack([centred, centred**2])
    elif isinstance(selection, RegressionSelection):
        whitened = (features - selection.centre) @ selection.whitening
        whitened /= np.linalg.norm(whitened, axis=1, keepdims=True).clip(min=_TINY)
        nearness = (whitened @ selection.anchors).clip(min=0) ** 2
        features = np.hstack([whitened, nearness])
    scores = features @ selection.class_weights.T + selection.class_biases
    if isinstance(selection, RegressionSelection):
        scores = selection.sharpness * np.arcsinh(scores)
    return np.asarray(scores)


def masked_lengths(rows: Vectors, keep: Vectors) -> Vectors:
    """The length of each row [N, D] under each 0/1 mask [P, D]: [N, P]."""
    return np.asarray(np.sqrt((rows**2 @ keep.T).clip(min=_TINY)))


def masked_cosines(rows: Vectors, centres: Vectors, keep: Vectors) -> Vectors:
    """Cosines of rows [N, D] to centres [P, D], each under its 0/1 mask [P or 1, D]: [N, P]."""
    cut = centres * keep
    centre_lengths = np.linalg.norm(cut, axis=1).clip(min=_TINY**0.5)
    cosines = rows @ cut.T / centre_lengths / masked_lengths(rows, keep)
    return np.asarray(cosines.clip(-1, 1))
