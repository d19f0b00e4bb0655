"""RDD and its relatives, batched over any leading axes. docs/method.md has the formulas."""

from clipsel.fit.divergences import (
    cross_entropy,
    dampening,
    dirrelation,
    discrete_kl,
    divariance,
    empirical_kl,
    entropy,
    frechet_distance,
    frechet_divergence,
    kl,
    mean_kl,
    rdd,
)
from clipsel.fit.moments import Moments

__all__ = [
    "Moments",
    "cross_entropy",
    "dampening",
    "dirrelation",
    "discrete_kl",
    "divariance",
    "empirical_kl",
    "entropy",
    "frechet_distance",
    "frechet_divergence",
    "kl",
    "mean_kl",
    "rdd",
]
