"""Estimates how common each class is in a batch, and allows for that in the probabilities.

A mask's probabilities take the classes to be even. docs/method.md explains each step here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from clipsel.errors import InputError
from clipsel.items import Vectors
from clipsel.predict.statistics import log_sum_exp, wilson_interval

Floats = NDArray[np.float64]

_CLEARLY_UNEVEN = 2  # a class is this many times rarer or commoner than an even share
_CAUTION = 0.15  # even that far toward the end of its interval
_BATCH_WEIGHT = 0.75  # of the batch's word on the scale of the log-odds, against the mask's
_SURELY_ANOTHER = 5.0  # in log-odds against the commonest class
_TRUSTED_LOG_ODDS = 2.0  # larger ones count by their logarithm; fewer examples lower this
_AMPLE_EXAMPLES = 600  # past this many, the trust grows quickly
# How far a mask's boundary may lie off, in log-odds: always, and for classes of one example.
_LEAST_BOUNDARY_ERROR, _BOUNDARY_ERROR = 0.55, 2.0
_TAIL_ERROR = 0.12  # the share of a class of one example that may pass for other classes
_STEPS = 100  # of the EM algorithm


@dataclass(frozen=True)
class Shares:
    values: Floats  # [C], which sum to 1
    example_counts: Floats  # [C]
    scale: float = 1.0  # on the mask's log-odds
    intervals: Floats | None = None  # [C, 2], where the shares were estimated

    @classmethod
    def estimated(cls, sample: Vectors, example_counts: Floats) -> Self | None:
        """Estimate the shares from log-probabilities [N, C], unless they may well be even."""
        scale, classes = _scale(sample), sample.shape[1]
        odds = np.exp(_normalised(scale * sample))
        values = _most_likely(odds)
        intervals = _intervals(odds, values, example_counts)
        low, high = (values + _CAUTION * (intervals.T - values)) * classes  # 1 is an even share
        chance = np.sqrt(2 * np.log(classes) * (classes - 1) / len(sample))  # the largest by luck
        is_uneven = (high + chance < 1 / _CLEARLY_UNEVEN) | (low - 2 * chance > _CLEARLY_UNEVEN)
        return cls(values, example_counts, scale, intervals) if is_uneven.any() else None

    def adjusted(self, log_probabilities: Vectors) -> Vectors:
        """Turn log-probabilities [N, C] for even classes into those at these shares.

        A few examples cannot show that a mistake is very rare, so large odds are first reduced.
        """
        rows, nearest = np.arange(len(log_probabilities)), log_probabilities.argmax(1)
        scores = self.scale * log_probabilities
        own = scores[rows, nearest]
        scores[rows, nearest] = -np.inf
        rivals = log_sum_exp(scores)
        counts = self.example_counts[scores.argmax(1)]  # of the strongest rival
        trusted = _TRUSTED_LOG_ODDS * counts / (counts + 4) + (counts / _AMPLE_EXAMPLES) ** 2
        log_odds = own - rivals
        scores[rows, nearest] = rivals + np.minimum(
            log_odds, trusted * np.arcsinh(log_odds / trusted)
        )
        return _normalised(scores + np.log(self.values).astype(np.float32))


def given_shares(entries: Sequence[str], classes: Sequence[str]) -> Floats:
    """Read CLASS=X entries. The classes that have none divide what is left evenly."""
    given = by_class(entries, classes, "--shares")
    if None in given:
        raise InputError("give --shares as auto, even or CLASS=X, such as metal=0.03")
    left, others = 1 - sum(given.values()), len(classes) - len(given)
    if min(given.values()) == 0 or (left <= 0 if others else abs(left) > 0.02):
        raise InputError("--shares must leave each class more than 0, and add up to 1 in all")
    values = np.array([given.get(name, left / max(1, others)) for name in classes])
    return np.asarray(values / values.sum())


def by_class(entries: Sequence[str], classes: Sequence[str], flag: str) -> dict[str | None, float]:
    """Read [CLASS=]X entries, with X from 0 to 1. One that names no class has the key None."""
    found: dict[str | None, float] = {}
    for entry in entries:
        name, equals, number = entry.rpartition("=")
        try:
            value = float(number)
        except ValueError:
            value = -1
        if not 0 <= value <= 1:
            raise InputError(f"{flag} {entry}: give a share from 0 to 1, as in {classes[0]}=0.9")
        if equals and name not in classes:
            raise InputError(f"{flag} {entry}: the classes are {', '.join(classes[:20])}")
        if found.setdefault(name if equals else None, value) != value:
            raise InputError(f"{flag} {entry} contradicts an earlier one: give only one of them")
    return found


def _scale(sample: Vectors) -> float:
    """Measure the mask's confidence against the class that fills most of the batch, if one does.

    Log-odds that are calibrated and normal have a variance of twice their mean's size.
    """
    counts = np.bincount(sample.argmax(1))
    if 2 * counts.max() <= len(sample):
        return 1.0
    against = np.delete(sample, counts.argmax(), 1).max(1) - sample[:, counts.argmax()]
    low, middle, high = np.quantile(against[against < _SURELY_ANOTHER], [0.16, 0.5, 0.84])
    variance = ((high - low) / 2) ** 2
    return float(np.clip(-2 * middle / max(variance, 1e-12), 0.1, 10) ** _BATCH_WEIGHT)


def _most_likely(odds: Vectors) -> Floats:
    """Run the EM algorithm of Saerens et al. (2002), with half an imagined item of each class."""
    rows, classes = odds.shape
    shares = np.full(classes, 1 / classes, np.float32)
    for _ in range(_STEPS):
        shares = (shares * (1 / (odds @ shares) @ odds) + 0.5) / (rows + classes / 2)
    return shares.astype(float)


def _intervals(odds: Vectors, shares: Floats, example_counts: Floats) -> Floats:
    """Estimate each class against the rest again, with the boundary moved either way: [C, 2]."""
    weighted = odds * shares.astype(np.float32)
    rest = (weighted.sum(1, keepdims=True) - weighted).clip(min=1e-12) / np.float32(1 - shares)
    smallness = np.sqrt(1 / example_counts + np.mean(1 / example_counts))
    error = _LEAST_BOUNDARY_ERROR + _BOUNDARY_ERROR * smallness
    tail = _TAIL_ERROR / np.sqrt(example_counts[shares.argmax()]) / (len(shares) - 1)
    ends = []
    for side in (-1, 1):
        ratios = odds / rest * np.exp(side * error, dtype=np.float32)  # [N, C]
        low, high = np.zeros_like(shares), np.ones_like(shares)
        for _ in range(16):
            middle = (low + high) / 2
            own = ratios * np.float32(middle / (1 - middle))
            is_more = ((own / (1 + own)).sum(0) + 0.5) / (len(odds) + 1) > middle
            low, high = np.where(is_more, middle, low), np.where(is_more, high, middle)
        by_chance = np.array([wilson_interval(share, len(odds))[side > 0] for share in high])
        ends.append((by_chance + side * tail).clip(0, 1))
    return np.stack([np.minimum(ends[0], shares), np.maximum(ends[1], shares)], 1)


def _normalised(scores: Vectors) -> Vectors:
    return scores - log_sum_exp(scores)[:, None]
