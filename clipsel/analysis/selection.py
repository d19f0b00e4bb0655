"""Choosing dimensions and fitting the linear rule on them, batched over splits and class pairs.

A shrunk discriminant on all dimensions is the guide. The rule on k dimensions is the
least-squares copy of the guide's margin, so each kept dimension also stands in for those it is
correlated with. docs/method.md has the formulas.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from clipsel.analysis import metrics
from clipsel.analysis.moments import ClassMoments
from clipsel.analysis.rules import Pairs
from clipsel.settings import Metric

# Each prior is worth a number of rows, so it fades as examples come in.
_VARIANCE_PRIOR_ROWS = 8  # toward the mean variance of all dimensions
_GUIDE_PRIOR_ROWS = 1.0  # for each dimension, toward no correlation
_COPY_PRIOR_ROWS = 1 / 4  # the same, for the least-squares copy
_LABEL_PRIOR_ROWS = 8.0  # in each class, toward the direction between the label words
_LEAST_SHRINKAGE = 1e-3  # keeps float32 factorisations stable
_PATH_VALUES = 2**22  # the paths built at once stay in the CPU's cache
_TINY = 1e-30


@dataclass(frozen=True)
class Problem:
    """One training set, with every dimension in units of its within-class spread."""

    unit: Tensor  # [D]
    means: Tensor  # [C, D]
    covariance: Tensor  # [D, D], shrunk
    data_share: float  # the part of `covariance` that is not prior
    guides: Tensor  # [P, D]

    @classmethod
    def of(cls, moments: ClassMoments, pairs: Pairs, words: Tensor | None) -> "Problem":
        """`words` [C, D] are text vectors of the class labels, if there are any."""
        counts = moments.classes.count.float()  # [C, 1]
        width = len(moments.scatter)
        freedom = max(1.0, float(counts.sum()) - pairs.classes)
        scatter = moments.scatter.float()
        variance = scatter.diagonal() / freedom
        typical = variance.mean().clamp_min(1e-12)
        unit = variance.lerp(typical, _shrinkage(_VARIANCE_PRIOR_ROWS, freedom)).sqrt()
        correlation = scatter / torch.outer(unit * freedom, unit)
        means = moments.classes.mean.float() / unit

        def shrunk(amount: float) -> Tensor:
            matrix = correlation * (1 - amount)
            matrix.diagonal().add_(amount)
            return matrix

        factor = torch.linalg.cholesky(shrunk(_shrinkage(_GUIDE_PRIOR_ROWS * width, freedom)))
        directions = torch.cholesky_solve((means - means.mean(0)).T, factor).T  # [C, D]
        guides = _unit(directions[pairs.first] - directions[pairs.second])
        if words is not None:
            noise = (1 / counts[pairs.first] + 1 / counts[pairs.second]) / 2
            prior = _unit((words[pairs.first] - words[pairs.second]) * unit)
            guides = guides + _LABEL_PRIOR_ROWS * noise * prior
        amount = _shrinkage(_COPY_PRIOR_ROWS * width, freedom)
        return cls(unit, means, shrunk(amount), 1 - amount, guides)


@dataclass(frozen=True)
class Paths:
    """One training set's ranked dimensions, and the rule at each of S mask sizes."""

    sizes: Tensor  # [P, S]
    order: Tensor  # [P, K], best first
    weights: Tensor  # [P, S, K], zero past each size
    bias: Tensor  # [P, S]

    def dense_weights(self, width: int) -> Tensor:  # [P, S, D]
        dense = self.weights.new_zeros(*self.bias.shape, width)
        return dense.scatter_(-1, self.order[:, None].expand_as(self.weights), self.weights)


def score_dimensions(
    metric: Metric, moments: ClassMoments, rows_by_class: Sequence[Tensor], pairs: Pairs
) -> Tensor:
    """Every dimension's score for every pair: [P, D]."""
    if metric in metrics.CLOSED_FORMS:
        first, second = (moments.classes[torch.tensor(i)] for i in (pairs.first, pairs.second))
        return metrics.CLOSED_FORMS[metric](*first.against(second))
    members = zip(pairs.first, pairs.second, strict=True)
    return torch.stack(
        [metrics.empirical_kl(rows_by_class[a], rows_by_class[b]) for a, b in members]
    )


def rank(scores: Tensor) -> Tensor:
    """Dimensions from best to worst; of equal scores, the lower dimension first."""
    return scores.argsort(dim=-1, descending=True, stable=True)


def fit_paths(
    problems: Sequence[Problem], pairs: Pairs, sizes: Tensor, ranking: Tensor | None
) -> list[Paths]:
    """Fit F training sets at sizes [F, P, S]: along `ranking` [F, P, D], or conditionally."""
    covariance = torch.stack([problem.covariance for problem in problems])  # [F, D, D]
    width, length = covariance.shape[-1], int(sizes.max())
    means = torch.stack([problem.means for problem in problems])
    guides = torch.stack([problem.guides for problem in problems])
    units = torch.stack([problem.unit for problem in problems])
    shares = torch.tensor([problem.data_share for problem in problems])
    tasks = torch.arange(len(problems) * len(pairs))
    within = guides @ covariance  # [F, P, D]

    # Filled in place: small results left between the large temporaries would fragment the heap.
    orders = torch.empty(len(tasks), length, dtype=torch.long)
    weights = torch.empty(len(tasks), sizes.shape[-1], length)
    biases = torch.empty(len(tasks), sizes.shape[-1])
    for chunk in tasks.split(max(1, _PATH_VALUES // (length * width))):
        split, pair = chunk // len(pairs), chunk % len(pairs)
        first, second = (means[split, torch.tensor(i)[pair]] for i in (pairs.first, pairs.second))
        # The two classes together vary by covariance + outer(between, between).
        between = (first - second) * shares[split, None].sqrt() / 2
        along = (between * guides[split, pair]).sum(-1, keepdim=True)
        target = within[split, pair] + between * along
        fixed = None if ranking is None else ranking[split, pair]
        order, factor, gains = _walk(covariance, split, between, target, length, fixed)

        gains = gains[:, None] * (torch.arange(length) < sizes[split, pair, :, None])  # [B, S, K]
        # At unit length every rule's margin has variance 1, so splits can be pooled.
        solved = torch.linalg.solve_triangular(factor, _unit(gains).mT, upper=True).mT
        midpoint = ((first + second) / 2).gather(-1, order)
        orders[chunk] = order
        weights[chunk] = solved / units[split].gather(-1, order)[:, None]
        biases[chunk] = -(solved * midpoint[:, None]).sum(-1)
    parts = (part.split(len(pairs)) for part in (orders, weights, biases))
    return [Paths(*fields) for fields in zip(sizes, *parts, strict=True)]


def _walk(
    covariance: Tensor,  # [F, D, D]
    split: Tensor,  # [B]: each task's covariance
    between: Tensor,  # [B, D]
    target: Tensor,  # [B, D]: each dimension's covariance with the guide's margin
    length: int,
    ranking: Tensor | None,  # [B, D]
) -> tuple[Tensor, Tensor, Tensor]:
    """Keep one dimension at a time and regress it out of the others: a pivoted Cholesky.

    Returns the order [B, K], the upper factor [B, K, K] and each step's gain [B, K].
    """
    count, width = target.shape
    variance = covariance.diagonal(dim1=-2, dim2=-1)[split] + between**2
    steps = target.new_empty(count, length, width)
    order, gains = [], []
    for step in range(length):
        if ranking is None:
            # With one pooled spread, RDD rises with difference² / variance: same best dimension.
            best = (target * target / variance).max(-1, keepdim=True).indices  # [B, 1]
        else:
            best = ranking[:, step, None]
        row = covariance[split, best[:, 0]].addcmul_(between, between.gather(-1, best))
        earlier = steps[:, :step]
        overlap = earlier.gather(-1, best[:, None].expand(-1, step, 1))  # [B, step, 1]
        row -= (overlap.mT @ earlier)[:, 0]
        spread = variance.gather(-1, best).clamp_min(_LEAST_SHRINKAGE / 2).sqrt()
        row = torch.div(row, spread, out=steps[:, step]).scatter_(-1, best, spread)
        gain = target.gather(-1, best) / spread
        # A kept dimension is left with the score -1, so it is never taken again.
        target.addcmul_(row, gain, value=-1).scatter_(-1, best, 1.0)
        variance.addcmul_(row, row, value=-1).scatter_(-1, best, -1.0)
        order.append(best)
        gains.append(gain)
    kept = torch.cat(order, -1)
    return kept, steps.gather(-1, kept[:, None].expand(-1, length, -1)), torch.cat(gains, -1)


def _shrinkage(prior_rows: float, rows: float) -> float:
    return max(_LEAST_SHRINKAGE, prior_rows / (prior_rows + rows))


def _unit(vectors: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vectors, dim=-1, eps=_TINY)
