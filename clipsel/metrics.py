"""RDD and its relatives, batched over any leading axes. docs/method.md has the formulas.

The closed forms take (mean1, mean2, var1, var2): numbers, arrays or tensors that broadcast
together. Every function returns a float64 tensor.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from clipsel.moments import Moments as Moments

VARIANCE_FLOOR = 1e-12  # as a share of the divariance, so that no metric depends on the scale
HISTOGRAM_BINS = 100  # each is a hundredth of the two sides' joint range


def divariance(mean1: Any, mean2: Any, var1: Any, var2: Any) -> Tensor:
    """Compute half the mean squared difference over all cross-class pairs."""
    m1, m2, v1, v2 = _doubles(mean1, mean2, var1, var2)
    return (m1 - m2).square() / 2 + v1 / 2 + v2 / 2


def frechet_distance(mean1: Any, mean2: Any, var1: Any, var2: Any) -> Tensor:
    """Compute the squared Fréchet distance of two normals."""
    m1, m2, v1, v2 = _doubles(mean1, mean2, var1, var2)
    return (m1 - m2).square() + (v1.sqrt() - v2.sqrt()).square()


def dirrelation(mean1: Any, mean2: Any, var1: Any, var2: Any) -> Tensor:
    """Divide the divariance by the product of the standard deviations. It is at least 1."""
    share1, share2 = _variance_shares(mean1, mean2, var1, var2)
    return (share1 * share2).rsqrt().clamp_min(1)


def frechet_divergence(mean1: Any, mean2: Any, var1: Any, var2: Any) -> Tensor:
    """Compute the dirrelation less 1."""
    return dirrelation(mean1, mean2, var1, var2) - 1


def dampening(ratio: Any, z: float = 2) -> Tensor:
    """Compute z (ratio^(1/z) - 1), which is like ratio - 1 near 1, and flatter far from it."""
    return z * (_doubles(ratio)[0] ** (1 / z) - 1)


def rdd(mean1: Any, mean2: Any, var1: Any, var2: Any) -> Tensor:
    """Compute the root dirrelation divergence: 2 (sqrt(dirrelation) - 1)."""
    return dampening(dirrelation(mean1, mean2, var1, var2))


def kl(mean1: Any, mean2: Any, var1: Any, var2: Any) -> Tensor:
    """Compute KL(P, Q) in nats, of the normals P = (mean1, var1) and Q = (mean2, var2)."""
    share1, share2 = _variance_shares(mean1, mean2, var1, var2)
    return (1 / share2 - (share1 / share2).log() / 2 - 1).clamp_min(0)


def mean_kl(mean1: Any, mean2: Any, var1: Any, var2: Any) -> Tensor:
    """Compute the mean of both directions of `kl`."""
    return (kl(mean1, mean2, var1, var2) + kl(mean2, mean1, var2, var1)) / 2


def cross_entropy(p: Any, q: Any) -> Tensor:
    """Compute the cross-entropy in nats, of distributions along the last axis.

    It is infinite where q misses what p holds.
    """
    return -torch.xlogy(*_doubles(p, q)).sum(-1)


def entropy(p: Any) -> Tensor:
    """Compute the entropy in nats, of distributions along the last axis."""
    return cross_entropy(p, p)


def discrete_kl(p: Any, q: Any) -> Tensor:
    """Compute KL(p, q) in nats, of distributions along the last axis."""
    return cross_entropy(p, q) - entropy(p)


def empirical_kl(rows1: Any, rows2: Any, bins: int = HISTOGRAM_BINS) -> Tensor:
    """Average both KL directions between histograms of rows [..., N, D], to [..., D].

    The bins are shared. Those that either side leaves empty are dropped.
    """
    rows1, rows2 = _doubles(rows1, rows2)
    rows1 = rows1 / 2  # halves cannot overflow a range
    rows2 = rows2 / 2
    low = torch.minimum(rows1.amin(-2, keepdim=True), rows2.amin(-2, keepdim=True))
    high = torch.maximum(rows1.amax(-2, keepdim=True), rows2.amax(-2, keepdim=True))

    def histogram(rows: Tensor) -> Tensor:  # [..., D, bins]
        positions = ((rows - low) / (high - low) * bins).nan_to_num()
        index = positions.long().clamp_max(bins - 1).mT  # [..., D, N]
        ones = rows.new_ones(()).expand_as(index)
        counts = rows.new_zeros(*index.shape[:-1], bins).scatter_add_(-1, index, ones)
        return counts / rows.shape[-2]

    p = histogram(rows1)
    q = histogram(rows2)
    filled = (p > 0) & (q > 0)
    p = p * filled
    q = q * filled
    return ((discrete_kl(p, q) + discrete_kl(q, p)) / 2).clamp_min(0)


CLOSED_FORMS: dict[str, Callable[[Any, Any, Any, Any], Tensor]] = {
    "rdd": rdd,
    "divariance": divariance,
    "dirrelation": dirrelation,
    "frechet-distance": frechet_distance,
    "frechet-divergence": frechet_divergence,
    "kl": kl,
    "mean-kl": mean_kl,
}


def _doubles(*values: Any) -> list[Tensor]:
    return [torch.as_tensor(value, dtype=torch.float64) for value in values]


def _variance_shares(mean1: Any, mean2: Any, var1: Any, var2: Any) -> list[Tensor]:
    """Divide each variance by the divariance. Two equal constants count as equal spreads."""
    total = divariance(mean1, mean2, var1, var2)
    shares = [variance / total for variance in _doubles(var1, var2)]
    return [share.nan_to_num(1).clamp_min(VARIANCE_FLOOR) for share in shares]
