"""Ranks the dimensions: one by one by their RDD, or by what each adds to those already kept."""

import numpy as np
import torch
from torch import Tensor

from clipsel import metrics
from clipsel.fit.moments import Moments
from clipsel.settings import Metric

_MOST_PAIRS, _PAIRS_AT_ONCE = 2000, 250  # for a mean over the pairs
_LOUD = 10  # times a dimension's even share of a unit row; one of ViT-B/32's has over 250
_REWEIGHTINGS = 4  # each time that the mask doubles; each costs classes² x dimensions


def all_pairs(classes: int) -> Tensor:  # [P, 2]
    return torch.triu_indices(classes, classes, 1).T


def pair_scores(
    metric: Metric, classes: Moments, rows: Tensor, labels: Tensor, pairs: Tensor
) -> Tensor:
    """Score every dimension for each pair of classes [P, 2]: [P, D]."""
    if metric in metrics.CLOSED_FORMS:
        first, second = (classes[side] for side in pairs.T)
        return metrics.CLOSED_FORMS[metric](*first.against(second))
    return torch.stack(
        [metrics.empirical_kl(rows[labels == a], rows[labels == b]) for a, b in pairs]
    )


def mean_scores(metric: Metric, classes: Moments, rows: Tensor, labels: Tensor) -> Tensor:
    """Average each dimension's score over all pairs of classes, or a fixed sample of them: [D]."""
    pairs = all_pairs(len(classes.count))
    sample = np.random.default_rng(0).choice(len(pairs), min(len(pairs), _MOST_PAIRS), False)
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
    others = rank(scores.scatter(-1, order, -torch.inf))[: len(scores) - len(order)]
    return torch.cat([order, others])


def conditional_order(offsets: Tensor, covariance: Tensor, centre: Tensor, length: int) -> Tensor:
    """Keep the dimension with the highest RDD, regress it out of the others, and score again.

    With one pooled spread, RDD rises with difference² / variance. That is summed over the pairs
    of classes, each weighted by how much it is still confused. The sum is a quadratic form in the
    Laplacian of the weights, so no step visits the pairs one by one.

    `offsets` [C, D] are the class means less their `centre` [D]. The order is [length].
    """
    # The steps are small, and numpy takes a third of torch's time to start one.
    within, means = covariance.numpy(), offsets.numpy().copy()
    variance = within.diagonal().copy()
    least_variance = 1e-4 * variance
    # A dimension that is large in every row drowns the others in a cosine, so it must add more.
    handicap = (centre.numpy() ** 2 * len(centre) / _LOUD).clip(min=1)
    factor = np.zeros((length, len(variance)), np.float32)  # a pivoted Cholesky factor
    positions = np.zeros((length, len(means)), np.float32)  # the means, whitened, as kept so far
    order, since, is_pair = np.zeros(length, np.intp), 0, len(means) == 2
    difference = means[0] - means[1]
    for step in range(length):
        if is_pair:  # one pair needs no weights, which halves the time
            numerators = difference * difference
        elif step % max(1, 2 ** step.bit_length() // (2 * _REWEIGHTINGS)) == 0:
            means -= positions[since:step].T @ factor[since:step]  # what the kept ones leave
            pulls = _laplacian(positions[:step].T) @ means  # [C, D]
            numerators, since = np.einsum("cd,cd->d", pulls, means), step
            pulled = np.zeros_like(positions)
        gains = numerators / (handicap * np.maximum(variance, least_variance))
        gains[order[:step]] = -np.inf
        best = order[step] = gains.argmax()

        spread, recent = max(variance[best], least_variance[best]) ** 0.5, slice(since, step)
        row = factor[step] = (within[best] - factor[:step, best] @ factor[:step]) / spread
        variance -= row * row
        if is_pair:
            difference -= difference[best] / spread * row
            continue
        overlap = factor[recent, best]
        position = positions[step] = (means[:, best] - overlap @ positions[recent]) / spread
        pull = pulled[step] = (pulls[:, best] - overlap @ pulled[recent]) / spread
        shared = pull @ means - (positions[recent] @ pull) @ factor[recent]  # [D]
        numerators += row * (row * (pull @ position) - 2 * shared)
    return torch.from_numpy(order)


def _laplacian(positions: np.ndarray) -> np.ndarray:
    """Weigh each pair by how fast its error falls with its distance², as a Laplacian [C, C]."""
    squares = (positions**2).sum(-1)
    distances = (squares[:, None] + squares - 2 * positions @ positions.T).clip(min=0)
    np.fill_diagonal(distances, np.inf)
    # Counted from the nearest pair, so that the weights of easy classes do not vanish.
    weights = np.exp(((distances.min() - distances) / 8).clip(min=-50)) / np.sqrt(distances + 1)
    return np.asarray(np.diag(weights.sum(-1)) - weights)
