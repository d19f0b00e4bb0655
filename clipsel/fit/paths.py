"""Each pair's order of dimensions and its linear rule at each size, batched over training sets.

The rule on k dimensions is the least-squares copy of a shrunk discriminant on all of them, so
each kept dimension also stands in for those it is correlated with. docs/method.md has the formulas.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from clipsel.fit.class_moments import LEAST_SHRINKAGE, ClassMoments

_DISCRIMINANT_PRIOR_ROWS = 1.0  # for each dimension, toward no correlation
_COPY_PRIOR_ROWS = 1 / 4  # the same, for the least-squares copy
_LABEL_PRIOR_ROWS = 8.0  # in each class, toward the direction between the label words
_PATH_VALUES = 2**21  # the paths built at once stay in the CPU's cache
_TINY = 1e-30


def discriminant(moments: ClassMoments) -> Tensor:
    """Each class's direction [C, D], from the means less their centre and the shrunk covariance."""
    shrinkage = moments.correlation_shrinkage(_DISCRIMINANT_PRIOR_ROWS * len(moments.scatter))
    factor = torch.linalg.cholesky(moments.covariance(shrinkage))
    means = moments.means
    return torch.cholesky_solve((means - means.mean(0)).T, factor).T


@dataclass(frozen=True)
class PairDiscriminants:
    """Of one training set, with every dimension in units of its within-class spread."""

    unit: Tensor  # [D]
    directions: Tensor  # [P, D]
    midpoints: Tensor  # [P, D]
    covariance: Tensor  # [D, D]: within the classes, shrunk
    between: Tensor  # [P, D]: a pair's rows vary by covariance + outer(between, between)

    @classmethod
    def of(cls, moments: ClassMoments, pairs: Tensor, words: Tensor | None) -> Self:
        """For pairs [P, 2]. `words` [C, D] are text vectors of the class labels, if any."""
        (first, second), unit = pairs.T, moments.variance().sqrt()
        by_class = discriminant(moments) * unit
        directions = normalize(by_class[first] - by_class[second], eps=_TINY)
        if words is not None:
            counts = moments.classes.count.float().clamp_min(1)
            noise = (1 / counts[first] + 1 / counts[second]) / 2
            prior = normalize((words[first] - words[second]) * unit, eps=_TINY)
            directions = directions + _LABEL_PRIOR_ROWS * noise * prior
        shrinkage = moments.shrinkage(_COPY_PRIOR_ROWS * len(unit))
        covariance = moments.covariance(shrinkage)
        covariance /= unit
        covariance /= unit[:, None]
        means = moments.means / unit
        between = (means[first] - means[second]) * (1 - shrinkage) ** 0.5 / 2
        return cls(unit, directions, (means[first] + means[second]) / 2, covariance, between)


@dataclass(frozen=True)
class Paths:
    """One training set's rules: at each of S sizes, and then on all dimensions."""

    sizes: Tensor  # [P, S + 1]
    order: Tensor  # [P, K], best first
    cut_weights: Tensor  # [P, S, K], zero past each size
    full_weights: Tensor  # [P, D]
    midpoints: Tensor  # [P, D]

    def rules(self) -> tuple[Tensor, Tensor]:
        """Weights [P, S + 1, D] and biases [P, S + 1]. Every margin has variance 1."""
        weights = self.full_weights.new_zeros(*self.sizes.shape, self.full_weights.shape[-1])
        places = self.order[:, None].expand_as(self.cut_weights)
        weights[:, :-1].scatter_(-1, places, self.cut_weights)
        weights[:, -1] = self.full_weights
        return weights, -(weights @ self.midpoints[..., None])[..., 0]


def fit_paths(
    sets: Sequence[PairDiscriminants], sizes: Tensor, ranking: Tensor | None
) -> list[Paths]:
    """For F training sets at sizes [F, P, S]: along `ranking` [F, P, D], or conditionally."""
    covariance = torch.stack([each.covariance for each in sets])  # [F, D, D]
    directions = torch.stack([each.directions for each in sets])  # [F, P, D]
    between = torch.stack([each.between for each in sets])
    units = torch.stack([each.unit for each in sets])[:, None]
    # Each dimension's covariance with the discriminant's margin.
    targets = directions @ covariance + between * (between * directions).sum(-1, keepdim=True)
    spreads = (directions * targets).sum(-1, keepdim=True).clamp_min(_TINY).sqrt()

    (_, pairs, width), length = directions.shape, int(sizes.max())
    # Filled in place: small results left between the large temporaries would fragment the heap.
    orders = torch.empty(len(sets), pairs, length, dtype=torch.long)
    weights = torch.empty(*sizes.shape, length)
    for tasks in torch.arange(len(sets) * pairs).split(max(1, _PATH_VALUES // (length * width))):
        at = tasks // pairs, tasks % pairs
        fixed = None if ranking is None else ranking[at]
        orders[at], factor, gains = _walk(
            covariance, at[0], between[at], targets[at], length, fixed
        )
        in_mask = torch.arange(length) < sizes[at][..., None]  # [B, S, K]
        gains = normalize(gains[:, None].where(in_mask, 0), dim=-1, eps=_TINY)
        weights[at] = torch.linalg.solve_triangular(factor, gains.mT, upper=True).mT
    weights /= units.expand_as(directions).gather(-1, orders)[:, :, None]
    sizes = torch.nn.functional.pad(sizes, (0, 1), value=width)
    full_weights = directions / spreads / units
    midpoints = [each.midpoints * each.unit for each in sets]
    return list(map(Paths, sizes, orders, weights, full_weights, midpoints))


def _walk(
    covariance: Tensor,  # [F, D, D]
    owner: Tensor,  # [B]: each task's training set
    between: Tensor,  # [B, D]
    target: Tensor,  # [B, D]
    length: int,
    ranking: Tensor | None,  # [B, D]
) -> tuple[Tensor, Tensor, Tensor]:
    """Keep one dimension at a time and regress it out of the others: a pivoted Cholesky.

    Returns the order [B, K], the upper factor [B, K, K] and each step's gain [B, K].
    """
    count, width = target.shape
    variance = covariance.diagonal(dim1=-2, dim2=-1)[owner] + between**2
    steps = target.new_empty(count, length, width)
    order, gains = [], []
    for step in range(length):
        if ranking is None:
            # With one pooled spread, RDD rises with difference² / variance: same best dimension.
            best = (target * target / variance).max(-1, keepdim=True).indices  # [B, 1]
        else:
            best = ranking[:, step, None]
        row = covariance[owner, best[:, 0]]
        row.addcmul_(between, between.gather(-1, best))
        earlier = steps[:, :step]
        overlap = earlier.gather(-1, best[:, None].expand(-1, step, 1))  # [B, step, 1]
        row -= (overlap.mT @ earlier)[:, 0]
        spread = variance.gather(-1, best).clamp_min(LEAST_SHRINKAGE / 2).sqrt()
        row = torch.div(row, spread, out=steps[:, step])
        row.scatter_(-1, best, spread)
        gain = target.gather(-1, best) / spread
        target.addcmul_(row, gain, value=-1)
        variance.addcmul_(row, row, value=-1)
        # A kept dimension is left with the score -1, so it is never taken again.
        target.scatter_(-1, best, 1.0)
        variance.scatter_(-1, best, -1.0)
        order.append(best)
        gains.append(gain)
    kept = torch.cat(order, -1)
    return kept, steps.gather(-1, kept[:, None].expand(-1, length, -1)), torch.cat(gains, -1)
