"""Ranks the dimensions: one by one by their RDD, or by what each adds to those already kept."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from clipsel import metrics
from clipsel.moments import Moments
from clipsel.settings import Metric

_MOST_PAIRS = 2000  # for a mean over the pairs: all those of 63 classes, and a sample of more
_PAIRS_AT_ONCE = 250  # bounds the memory of their [P, D] tables
# Of a dimension's first variance. What regression leaves below it is mostly float32's rounding.
_LEAST_VARIANCE_SHARE = 1e-4
_LOUD = 10  # times a dimension's even share of a unit row; one of ViT-B/32's has over 250
_REWEIGHTINGS = 4  # each time that the mask doubles; each costs classes² x dimensions


class CovarianceRows(Protocol):
    """A covariance [D, D] of which an order reads only the diagonal and a few rows."""

    def diagonal(self) -> np.ndarray: ...

    def __getitem__(self, dimension: int, /) -> np.ndarray: ...


def all_pairs(classes: int) -> Tensor:  # [P, 2]
    return torch.triu_indices(classes, classes, 1).T


def pair_scores(
    metric: Metric, classes: Moments, rows: Tensor, labels: Tensor, pairs: Tensor
) -> Tensor:
    """Score every dimension for each pair of classes [P, 2]: [P, D]."""
    if metric in metrics.CLOSED_FORMS:
        first = classes[pairs[:, 0]]
        second = classes[pairs[:, 1]]
        return metrics.CLOSED_FORMS[metric](*first.against(second))
    scores = [metrics.empirical_kl(rows[labels == a], rows[labels == b]) for a, b in pairs]
    return torch.stack(scores)


def mean_scores(metric: Metric, classes: Moments, rows: Tensor, labels: Tensor) -> Tensor:
    """Average each dimension's score over all pairs of classes, or a fixed sample of them: [D]."""
    pairs = all_pairs(len(classes.count))
    random = np.random.default_rng(0)
    sample = random.choice(len(pairs), size=min(len(pairs), _MOST_PAIRS), replace=False)
    sums = [
        pair_scores(metric, classes, rows, labels, some).sum(0)
        for some in pairs[sample].split(_PAIRS_AT_ONCE)
    ]
    return torch.stack(sums).sum(0) / len(sample)


def rank(scores: Tensor) -> Tensor:
    """List the dimensions from best to worst; of equal scores, the lower dimension first."""
    return scores.argsort(dim=-1, descending=True, stable=True)


def completed(order: Tensor, scores: Tensor) -> Tensor:
    """Follow an order [K] with the other dimensions, by their scores [D]."""
    kept_last = scores.scatter(-1, order, -torch.inf)
    others = rank(kept_last)[: len(scores) - len(order)]
    return torch.cat([order, others])


def conditional_order(
    offsets: Tensor, within: CovarianceRows, centre: Tensor, length: int
) -> Tensor:
    """Keep the dimension with the highest RDD, regress it out of the others, and score again.

    With one pooled spread, RDD rises with difference² / variance. That is summed over the pairs
    of classes, each weighted by how much it is still confused. The sum is a quadratic form in the
    Laplacian of the weights, so no step visits the pairs one by one.

    `offsets` [C, D] are the class means less their `centre` [D]. The order is [length].
    """
    # The steps are small, and numpy takes a third of torch's time to start one.
    variance = within.diagonal().copy()  # [D]: what the kept dimensions leave of each
    least_variance = _LEAST_VARIANCE_SHARE * variance
    # A dimension that is large in every row drowns the others in a cosine, so it must add more.
    handicap = (centre.numpy() ** 2 * len(centre) / _LOUD).clip(min=1)
    factor = np.zeros((length, len(variance)), np.float32)  # a pivoted Cholesky factor
    means = offsets.numpy()
    gaps = _PairGap(means, factor) if len(means) == 2 else _WeightedGaps(means, factor)

    order = np.zeros(length, np.intp)
    for step in range(length):
        gains = gaps.squared(step) / (handicap * np.maximum(variance, least_variance))
        gains[order[:step]] = -np.inf
        best = int(gains.argmax())
        order[step] = best

        spread = max(variance[best], least_variance[best]) ** 0.5
        explained = factor[:step, best] @ factor[:step]  # [D]: of its covariance with each other
        factor[step] = (within[best] - explained) / spread
        variance -= factor[step] ** 2
        gaps.regress_out(step, best, spread)
    return torch.from_numpy(order)


class _PairGap:
    """What the kept dimensions leave of the gap between two means. One pair needs no weights."""

    def __init__(self, means: np.ndarray, factor: np.ndarray) -> None:
        self._gap = means[0] - means[1]  # [D]
        self._factor = factor  # [K, D]: the caller fills in a row at each step

    def squared(self, step: int) -> np.ndarray:  # [D]
        return np.asarray(self._gap * self._gap)

    def regress_out(self, step: int, dimension: int, spread: float) -> None:
        self._gap -= self._gap[dimension] / spread * self._factor[step]


class _WeightedGaps:
    """The same for many classes, as a weighted sum over their pairs.

    The tables [C, D] are brought up to date only when the pairs are weighed anew. In between, each
    step corrects for the dimensions that were kept since then.
    """

    def __init__(self, means: np.ndarray, factor: np.ndarray) -> None:
        self._factor = factor  # [K, D]: the caller fills in a row at each step
        self._means = means.copy()  # [C, D]
        self._pulls = np.zeros_like(means)  # [C, D]: the Laplacian times the means
        # Both [K, C]: the means and their pulls along each kept dimension, whitened.
        self._kept_means = np.zeros((len(factor), len(means)), np.float32)
        self._kept_pulls = np.zeros_like(self._kept_means)
        self._squared = np.zeros_like(means[0])  # [D]
        self._weighed_at = 0

    def squared(self, step: int) -> np.ndarray:  # [D]
        interval = max(1, 2 ** step.bit_length() // (2 * _REWEIGHTINGS))
        if step % interval == 0:
            self._weigh(step)
        return np.asarray(self._squared)

    def _weigh(self, step: int) -> None:
        recent = slice(self._weighed_at, step)
        self._means -= self._kept_means[recent].T @ self._factor[recent]
        self._pulls = _laplacian(self._kept_means[:step].T) @ self._means
        self._squared = np.einsum("cd,cd->d", self._pulls, self._means)
        self._weighed_at = step

    def regress_out(self, step: int, dimension: int, spread: float) -> None:
        recent = slice(self._weighed_at, step)
        overlap = self._factor[recent, dimension]
        mean = (self._means[:, dimension] - overlap @ self._kept_means[recent]) / spread  # [C]
        pull = (self._pulls[:, dimension] - overlap @ self._kept_pulls[recent]) / spread  # [C]
        self._kept_means[step] = mean
        self._kept_pulls[step] = pull

        already_taken = (self._kept_means[recent] @ pull) @ self._factor[recent]
        shared = pull @ self._means - already_taken  # [D]
        row = self._factor[step]
        self._squared += row * (row * (pull @ mean) - 2 * shared)


def _laplacian(positions: np.ndarray) -> np.ndarray:
    """Weigh each pair by how fast its error falls with its distance², as a Laplacian [C, C]."""
    squares = (positions**2).sum(-1)
    distances = (squares[:, None] + squares - 2 * positions @ positions.T).clip(min=0)
    np.fill_diagonal(distances, np.inf)
    # Counted from the nearest pair, so that the weights of easy classes do not vanish.
    exponents = (distances.min() - distances) / 8  # two normals' error falls as exp(-distance² / 8)
    weights = np.exp(exponents.clip(min=-50)) / np.sqrt(distances + 1)
    return np.asarray(np.diag(weights.sum(-1)) - weights)
