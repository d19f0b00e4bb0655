"""Learns from held-out scores what a rule's scores mean: its bonus, its factor and its errors."""

import math

import numpy as np
import torch

from clipsel.items import Indices, Vectors
from clipsel.mask import HeldOutAnswers
from clipsel.predict.statistics import balanced_weights, nearest_log_odds

_FULL_SET_GAIN = 1.1  # a rule from all the examples is surer than those from three quarters
_HALVINGS = 14  # of the range of factors, which leaves a thousandth of the factor open
_BAND = 0.1  # of the log-odds' asinh: near the boundary, that moves a probability by about a point


def own_margins(scores: Vectors, labels: Indices) -> Vectors:
    """Give each row's score for its own class, less that of its strongest rival."""
    rows = np.arange(len(labels))
    rivals = scores.copy()
    rivals[rows, labels] = -np.inf
    return np.asarray(scores[rows, labels] - rivals.max(1))


def small_class_bonus(outputs: Vectors, smallness: Vectors, labels: Indices, unit: float) -> float:
    """Find the bonus at which the boundary between two classes does not lean to the smaller.

    The mean of a few rows is noisy, so new rows lie farther from it than from a large class's
    mean. This is the least-squares fit of each pair's held-out midpoint to its smallness [n, C].
    `unit` is the mean of one over the classes' sizes.
    """
    rows = np.arange(len(labels))
    classes = outputs.shape[1]
    weights = balanced_weights(labels)

    leads = outputs[rows, labels] - outputs.mean(1)
    rival_terms = np.einsum("nc,nc->n", smallness, outputs) / classes
    midpoint_by_smallness = smallness[rows, labels] * leads + rival_terms
    squared_smallness = weights @ np.einsum("nc,nc->n", smallness, smallness) / classes
    ridge = (unit / 8) ** 2  # classes that hardly differ in size say little about the bonus
    return float(-(weights @ midpoint_by_smallness) / 2 / (squared_smallness + ridge))


def fit_temperature(scores: Vectors, labels: Indices) -> float:
    """Find the factor on scores [n, C] at which answers are right as often as they say."""
    weights = balanced_weights(labels)
    margins = own_margins(scores, labels)
    size = 1 / (weights @ weights)
    accuracy = weights @ (margins > 0) * size / (size + 0.5)  # half an error: never certain

    lags = torch.from_numpy(scores - scores.max(1, keepdims=True))
    scale = float(np.median(np.abs(margins))) or 1.0
    low, high = math.log(1e-3 / scale), math.log(1e3 / scale)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        scaled_lags = (lags * math.exp(middle)).clamp_min_(-50)  # subnormal numbers are slow
        confidence = 1 / scaled_lags.exp_().sum(-1).numpy()
        if weights @ confidence > accuracy:
            high = middle
        else:
            low = middle
    return _FULL_SET_GAIN * math.exp(low)


def tally_answers(
    log_probabilities: Vectors, labels: Indices, group_counts: Indices
) -> HeldOutAnswers:
    """Count held-out answers [n, C] by their class, their nearest class and their log-odds.

    A class counts for no more than its groups [C], though its rows be related or answered twice.
    """
    nearest, log_odds = nearest_log_odds(log_probabilities)
    bands = np.round(np.arcsinh(log_odds) / _BAND).astype(np.intp)
    cells, rows = np.unique(np.stack([labels, nearest, bands], 1), axis=0, return_counts=True)
    cell_labels, cell_nearest, cell_bands = cells.T
    row_worth = np.minimum(1, group_counts[cell_labels] / np.bincount(labels)[cell_labels])
    return HeldOutAnswers(
        labels=cell_labels.tolist(),
        nearest=cell_nearest.tolist(),
        log_odds=np.sinh(cell_bands * _BAND).round(2).tolist(),
        counts=(rows * row_worth).round(5).tolist(),
    )
