"""Every dimension's plain score, one by one: RDD, or another metric."""

import torch
from torch import Tensor

from clipsel.errors import InputError
from clipsel.fit import divergences
from clipsel.fit.class_moments import ClassMoments
from clipsel.predict.pairs import Pairs
from clipsel.settings import Metric

_MOST_PAIRS = 2000  # for a mean over the pairs
_PAIRS_AT_ONCE = 250


def pair_scores(
    metric: Metric, moments: ClassMoments, rows: Tensor, labels: Tensor, pairs: Tensor
) -> Tensor:
    """For pairs of classes [P, 2]: [P, D]."""
    if metric in divergences.CLOSED_FORMS:
        first, second = (moments.classes[side] for side in pairs.T)
        return divergences.CLOSED_FORMS[metric](*first.against(second))
    return torch.stack(
        [divergences.empirical_kl(rows[labels == a], rows[labels == b]) for a, b in pairs]
    )


def mean_scores(metric: Metric, moments: ClassMoments, rows: Tensor, labels: Tensor) -> Tensor:
    """The mean over all pairs of classes, or over a fixed sample of them: [D]."""
    pairs = all_pairs(len(moments.classes.count))
    sample = torch.randperm(len(pairs), generator=torch.Generator().manual_seed(0))[:_MOST_PAIRS]
    sums = [
        pair_scores(metric, moments, rows, labels, some).sum(0)
        for some in pairs[sample].split(_PAIRS_AT_ONCE)
    ]
    return torch.stack(sums).sum(0) / len(sample)


def all_pairs(classes: int) -> Tensor:  # [P, 2]
    pairs = Pairs(classes)
    return torch.stack([torch.from_numpy(pairs.first), torch.from_numpy(pairs.second)], -1)


def rank(scores: Tensor) -> Tensor:
    """Dimensions from best to worst; of equal scores, the lower dimension first."""
    return scores.argsort(dim=-1, descending=True, stable=True)


def completed(order: Tensor, scores: Tensor) -> Tensor:
    """An order [..., K], followed by the other dimensions by their scores [..., D]."""
    others = rank(scores.scatter(-1, order, -torch.inf))[..., : scores.shape[-1] - order.shape[-1]]
    return torch.cat([order, others], -1)


def sizes_at_threshold(scores: Tensor, threshold: float, *, final: bool) -> Tensor:
    """How many of the scores [..., D] reach it. In a fold, at least one is kept."""
    sizes = (scores >= threshold).sum(-1)
    if final and not sizes.all():
        raise InputError(
            f"no dimension reaches --threshold {threshold:g}: the best "
            f"scores {float(scores.amax(-1).min()):.4g}. Lower it, or use --k"
        )
    return sizes.clamp_min(1)
