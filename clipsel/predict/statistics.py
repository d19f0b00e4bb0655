"""Intervals, tests and tables of counts for answers whose rows may be related."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from clipsel.items import Indices, Vectors
from clipsel.results import MOST_TABLE_CLASSES, ClassResult, Confusion

Floats = NDArray[np.float64]

_Z = 1.959964  # the normal quantile of 97.5%
_SIGN_FLIPS = 3999  # a p-value of 0.01 then rests on 40 of them
_MOST_FLIPPED_GROUPS = 500  # the smallest others count together, as a normal
_MOST_CONFUSIONS = 50  # more than a report lists


def best_two(scores: Vectors) -> Indices:
    """Find each row's best class and its runner-up, from scores [N, C]: [N, 2]."""
    best = scores.argmax(1)
    others = scores.copy()
    others[np.arange(len(scores)), best] = -np.inf
    return np.stack([best, others.argmax(1)], 1)


def nearest_log_odds(scores: Vectors) -> tuple[Indices, Vectors]:
    """Give each row's best class, and its log-odds against all others, from scores [N, C]."""
    rows = np.arange(len(scores))
    nearest = scores.argmax(1)
    rivals = scores.copy()
    rivals[rows, nearest] = -np.inf
    return nearest, scores[rows, nearest] - log_sum_exp(rivals)


def log_sum_exp(values: Vectors) -> Vectors:
    """Take the logarithm of the sum of exponentials along the last axis."""
    largest = values.max(-1)
    return np.asarray(largest + np.log(np.exp(values - largest[..., None]).sum(-1)))


def log_softmax(scores: Vectors) -> Vectors:
    """Turn scores [N, C] into log-probabilities."""
    return scores - log_sum_exp(scores)[:, None]


def balanced_weights(labels: Indices) -> Floats:
    """Weigh each row so that every class that is present counts equally. They sum to 1."""
    counts = np.bincount(labels)
    return np.asarray(1 / (counts[labels] * np.count_nonzero(counts)))


def effective_size(labels: Indices, groups: Indices) -> float:
    """Say how many independent rows of equal weight would be as precise (Kish 1965)."""
    return float(1 / (np.bincount(groups, balanced_weights(labels)) ** 2).sum())


def wilson_interval(share: float, size: float) -> tuple[float, float]:
    """Give the 95% interval of a share among this many independent rows."""
    spread = _Z**2 / size
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * max(0, share * (1 - share)) + spread**2 / 4) / (1 + spread)
    return max(0.0, centre - half), min(1.0, centre + half)


def sign_flip_p_value(differences: Floats, labels: Indices, groups: Indices) -> float:
    """Test on both sides whether a balanced mean of paired differences [N] is zero.

    If two rules are equally good, each group's difference is as likely to have either sign.
    """
    by_group = np.bincount(groups, balanced_weights(labels) * differences)
    sizes = np.sort(np.abs(by_group[by_group != 0]))[::-1]
    large = sizes[:_MOST_FLIPPED_GROUPS]
    small = sizes[_MOST_FLIPPED_GROUPS:]
    random = np.random.default_rng(0)
    totals = random.choice([-1.0, 1.0], (_SIGN_FLIPS, len(large))) @ large
    totals += random.normal(0, np.linalg.norm(small), _SIGN_FLIPS)
    as_extreme = np.abs(totals) >= abs(by_group.sum()) - 1e-12
    return (int(as_extreme.sum()) + 1) / (_SIGN_FLIPS + 1)


def widest_axes(rows: Vectors, count: int, steps: int) -> Vectors:
    """Find axes [D, count] along which centred rows vary most, by subspace iteration.

    A full decomposition would take seconds on wide vectors.
    """
    axes = np.random.default_rng(0).standard_normal((rows.shape[1], count), np.float32)
    for _ in range(steps):
        axes = np.linalg.qr(rows.T @ (rows @ axes)).Q
    return axes


def class_results(said: np.ndarray, classes: Sequence[str]) -> list[ClassResult]:
    """Give each class's recall and precision, from counts [true class, answer]."""

    def share(part: float, whole: float) -> float | None:
        return round(float(part / whole), 6) if whole else None

    columns = classes, said.diagonal(), said.sum(1), said.sum(0)
    return [
        ClassResult(name, round(float(count)), share(right, count), share(right, answered))
        for name, right, count, answered in zip(*columns, strict=False)
    ]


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
