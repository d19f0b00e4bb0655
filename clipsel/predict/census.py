"""Estimates how common each class is in a batch, by counting its sure answers.

The count is corrected by the rates at which held-out examples got such answers. That holds only
for items like the examples: a class that looks different now also gets few answers.
"""

from typing import NamedTuple

import numpy as np

from clipsel.items import Flags, Vectors
from clipsel.predict.statistics import Floats, nearest_log_odds
from clipsel.predict.track_record import TrackRecord

_LEAST_BATCH = 50  # fewer items are a handful that somebody picked, not a sample of anything
_DRAWS = 1000  # leave about 25 beyond each end of a 95% interval
# The final mask's boundary is not that of the masks that answered the held-out examples. This is
# its error in log-odds for classes of one example, and the least at which the intervals cover.
_BOUNDARY_ERROR = 1.5
# Of the variance within a class. Fresh samples measure under 0, and turned photos over 0.1.
_MOST_SHIFT = 0.04


class ShareEstimate(NamedTuple):
    total: int  # the items that it is about
    shares: Floats  # [C], which sum to 1
    intervals: Floats  # [C, 2]
    is_rare: Flags  # [C]: probably under half of an even share
    is_shifted: bool  # the items are no mixture of the classes as the examples showed them


class Census:
    """Counts the answers to a batch's items of one modality."""

    def __init__(self, record: TrackRecord, centres: Vectors) -> None:
        self._record = record
        self._centres = centres  # [C, D]
        self._nearest_counts = np.zeros(len(centres))
        self._sure_counts = np.zeros(len(centres))
        self._vector_sum = np.zeros(centres.shape[1])
        self.total = 0

    def add(self, vectors: Vectors, log_probabilities: Vectors, is_related: Flags) -> None:
        nearest, log_odds = nearest_log_odds(log_probabilities[is_related])
        is_sure = log_odds >= self._record.sure_log_odds[nearest]
        self._nearest_counts += np.bincount(nearest, minlength=len(self._centres))
        self._sure_counts += np.bincount(nearest[is_sure], minlength=len(self._centres))
        self._vector_sum += is_related.astype(np.float32) @ vectors
        self.total += len(nearest)

    def estimate(self) -> ShareEstimate | None:
        """Give the estimate, unless no class looks rare."""
        if self.total < _LEAST_BATCH:
            return None
        classes = len(self._centres)
        shares = (self._nearest_counts + 0.5) / (self.total + classes / 2)
        # A class's false alarms depend on the shares of its rivals, so a rough pass comes first.
        for count in (_DRAWS // 10, _DRAWS):
            draws, weights = self._draws(shares, count)
            medians = _weighted_medians(draws, weights)
            intervals = _intervals(draws, medians)
            shares = self._summing_to_one(medians, intervals)

        # Among many classes some look rare by luck, so each must then be clearer.
        chance_of_even = (weights * (draws >= 1 / classes)).sum(0)
        is_rare = (shares < 0.5 / classes) & (chance_of_even < 0.5 / classes)
        if not is_rare.any():
            return None
        are_unexplained = intervals[:, 1].sum() < 1  # all classes get too few sure answers
        is_shifted = bool(are_unexplained or self.shift() > _MOST_SHIFT)
        if is_shifted:  # the held-out rates do not hold, so only the plain count can speak
            is_rare &= self._nearest_counts / self.total < 0.5 / classes
        intervals[:, 0] = np.minimum(intervals[:, 0], shares)
        intervals[:, 1] = np.maximum(intervals[:, 1], shares)
        return ShareEstimate(self.total, shares, intervals, is_rare, is_shifted)

    def shift(self) -> float:
        """Measure how far the items' mean lies from every mixture of the classes' means.

        It is a squared distance less what chance explains, over the variance within a class.
        """
        mean = self._vector_sum / self.total
        origin = self._centres[0]
        axes = (self._centres[1:] - origin).T  # [D, C - 1]
        steps = np.linalg.lstsq(axes, mean - origin, rcond=None)[0]
        distance = np.square(mean - origin - axes @ steps).sum()

        shares = self._nearest_counts / self.total
        variances = 1 - np.square(self._centres).sum(1)  # of unit rows
        within = shares @ variances
        by_chance = shares**2 @ (variances / self._record.sizes) + within / self.total
        return float((distance - 2 * by_chance) / max(within, 1e-12))

    def _draws(self, shares: Floats, count: int) -> tuple[Floats, Floats]:
        """Draw each class's share [draws, C], with the weights that make those its posterior."""
        random = np.random.default_rng(0)
        shape = count, len(shares)

        def draw_rate(rate: Floats, size: Floats | int) -> Floats:
            rate = rate.clip(0, 1)
            return random.beta(rate * size + 0.5, (1 - rate) * size + 0.5, shape)

        sizes = self._record.sizes
        rival_sizes = self._record.rival_sizes(shares)
        error = _BOUNDARY_ERROR * np.sqrt(1 / sizes + 1 / rival_sizes)
        odds_factor = np.exp(random.normal(0, error, shape))
        found_rate, alarm_rate = self._record.sure_rates(shares)
        found = _with_odds_times(draw_rate(found_rate, sizes), odds_factor)
        alarms = _with_odds_times(draw_rate(alarm_rate, rival_sizes), odds_factor)
        answered = draw_rate(self._sure_counts / self.total, self.total)

        # answered = share * found + (1 - share) * alarms. A mask with no skill leaves it open.
        has_skill = found > alarms
        draws = np.where(has_skill, (answered - alarms) / (found - alarms), random.random(shape))
        least = 0.5 / self.total
        is_possible = (draws > 0) & (draws < 1)
        draws = draws.clip(least, 1 - least)
        jeffreys_prior = (draws * (1 - draws)) ** -0.5
        weights = np.where(is_possible, jeffreys_prior, 1e-9)
        return draws, weights / weights.sum(0)

    def _summing_to_one(self, shares: Floats, intervals: Floats) -> Floats:
        """Move the least certain shares most."""
        variances = np.diff(intervals)[:, 0] ** 2 + 1e-12
        moved = shares + (1 - shares.sum()) * variances / variances.sum()
        moved = moved.clip(min=0.5 / self.total)
        return np.asarray(moved / moved.sum())


def _with_odds_times(rates: Floats, factors: Floats) -> Floats:
    return rates * factors / (rates * factors + 1 - rates)


def _weighted_medians(draws: Floats, weights: Floats) -> Floats:
    order = draws.argsort(0)
    middle = (np.take_along_axis(weights, order, 0).cumsum(0) < 0.5).sum(0)
    ordered = np.take_along_axis(draws, order, 0)
    return np.asarray(ordered[middle, np.arange(draws.shape[1])])


def _intervals(draws: Floats, medians: Floats) -> Floats:
    """Give 95% intervals [C, 2] that hold the medians."""
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    return np.stack([np.minimum(low, medians), np.maximum(high, medians)], 1)
