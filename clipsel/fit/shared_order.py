"""One order of dimensions for any number of classes: RDD, carried over from a pair.

A dimension's gain is its difference² / variance in every pair of classes, given the dimensions
already kept, and weighted by how much that pair is still confused. The weighted sum over pairs is
a quadratic form in the Laplacian of the weights, so no step visits the pairs one by one.
"""

import torch
from torch import Tensor

from clipsel.fit.class_moments import ClassMoments

_PRIOR_ROWS = 1.0  # for each dimension, toward no correlation
_REWEIGHTINGS = 8  # each time that the mask doubles
_MANY_CLASSES, _REWEIGHTINGS_FOR_MANY = 1000, 2  # each costs classes² x dimensions


def conditional_order(moments: ClassMoments, length: int) -> Tensor:  # [length]
    covariance = moments.covariance(moments.shrinkage(_PRIOR_ROWS * len(moments.scatter)))
    means = moments.means - moments.means.mean(0)  # [C, D]: what the kept ones do not explain
    variance = covariance.diagonal().clone()
    least_variance = 1e-4 * variance
    steps = means.new_zeros(length, len(variance))  # rows of a pivoted Cholesky factor
    positions = means.new_zeros(length, len(means))  # the class means, whitened, as kept so far
    taken = torch.zeros_like(variance)
    reweightings = _REWEIGHTINGS if len(means) <= _MANY_CLASSES else _REWEIGHTINGS_FOR_MANY
    order = []
    for step in range(length):
        if step % max(1, 2 ** step.bit_length() // (2 * reweightings)) == 0:
            pulls = _laplacian(positions[:step].T) @ means  # [C, D]
            numerators = torch.linalg.vecdot(pulls, means, dim=0)
        best = int((numerators / variance.maximum(least_variance) + taken).argmax())
        order.append(best)
        taken[best] = -torch.inf

        spread = variance[best].maximum(least_variance[best]).sqrt()
        row = steps[step] = (covariance[best] - steps[:step, best] @ steps[:step]) / spread
        position = positions[step] = means[:, best] / spread
        pull = pulls[:, best] / spread
        numerators += row * (row * (pull @ position) - 2 * (pull @ means))
        means.addr_(position, row, alpha=-1)
        pulls.addr_(pull, row, alpha=-1)
        variance.addcmul_(row, row, value=-1)
    return torch.tensor(order)


def _laplacian(positions: Tensor) -> Tensor:
    """Of the classes' confusion [C, C]: how fast each pair's error falls with its distance²."""
    squares = positions.square().sum(-1)
    distances = (squares[:, None] + squares - 2 * positions @ positions.T).clamp_min(0)
    distances.fill_diagonal_(torch.inf)
    # Counted from the nearest pair, so that the weights of easy classes do not vanish.
    weights = torch.exp((distances.min() - distances) / 8) / (distances + 1).sqrt()
    return torch.diag(weights.sum(-1)) - weights
