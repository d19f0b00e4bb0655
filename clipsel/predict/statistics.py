"""Intervals, tests and tables of counts for answers whose rows may be related."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from clipsel.items import Indices
from clipsel.results.figures import MOST_TABLE_CLASSES, Confusion

_Z = NormalDist().inv_cdf(0.975)
_SIGN_FLIPS = 3999
_MOST_FLIPPED_GROUPS = 500  # the smallest others count together, as a normal


def balanced_weights(labels: Indices) -> NDArray[np.float64]:
    """Each row's weight in a mean over the classes that are present. They sum to 1."""
    counts = np.bincount(labels)
    return np.asarray(1 / (counts[labels] * np.count_nonzero(counts)))


def effective_size(labels: Indices, groups: Indices) -> float:
    """How many independent rows of equal weight would be as precise (Kish 1965)."""
    return float(1 / (np.bincount(groups, balanced_weights(labels)) ** 2).sum())


def wilson_interval(share: float, size: float) -> tuple[float, float]:
    """At 95%."""
    spread = _Z**2 / size
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * max(0, share * (1 - share)) + spread**2 / 4) / (1 + spread)
    return max(0.0, centre - half), min(1.0, centre + half)


def sign_flip_p_value(differences: NDArray[np.float64], labels: Indices, groups: Indices) -> float:
    """Two-sided, for a balanced mean of paired differences [N] being zero.

    If two rules are equally good, each group's difference is as likely to have either sign.
    """
    by_group = np.bincount(groups, balanced_weights(labels) * differences)
    sizes = np.sort(np.abs(by_group[by_group != 0]))[::-1]
    large, small = sizes[:_MOST_FLIPPED_GROUPS], sizes[_MOST_FLIPPED_GROUPS:]
    random = np.random.default_rng(0)
    totals = random.choice([-1.0, 1.0], (_SIGN_FLIPS, len(large))) @ large
    totals += random.normal(0, np.linalg.norm(small), _SIGN_FLIPS)
    as_extreme = np.abs(totals) >= abs(by_group.sum()) - 1e-12
    return (int(as_extreme.sum()) + 1) / (_SIGN_FLIPS + 1)


_MOST_CONFUSIONS = 50


def shown_table(counts: Indices) -> list[list[int]] | None:
    return counts.tolist() if len(counts) <= MOST_TABLE_CLASSES else None


def commonest_confusions(counts: Indices, classes: Sequence[str]) -> list[Confusion]:
    labels, answers = np.nonzero(counts)
    wrong = labels != answers
    labels, answers = labels[wrong], answers[wrong]
    commonest = np.argsort(-counts[labels, answers], kind="stable")[:_MOST_CONFUSIONS]
    return [
        Confusion(classes[label], classes[answer], int(counts[label, answer]))
        for label, answer in zip(labels[commonest], answers[commonest], strict=True)
    ]
