"""Learns from answers how the chance that an item is wanted falls with its rank."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clipsel.finding.pile import Floats
from clipsel.finding.regression import sigmoid
from clipsel.items import Flags, Indices

UNLIKELY = 0.15  # a chance under which an item is taken as not wanted

_BANDS = 200  # of neighbouring ranks: among a million, a band's ends are 7% apart
_HALFWAY_RANKS = 120  # among a million, they are 15% apart
_SLOPES = np.geomspace(0.9, 10, 7)  # from a ranking that hardly helps to an almost clean cut
_MISSED_SHARES = (0.01, 0.04, 0.12, 0.3, 0.55, 0.8)  # from next to none of the wanted to most
_WRONG_ANSWERS = 0.03  # so that one slip of the hand rules no curve out
_CROWDING = 1.52  # Kolmogorov and Smirnov's bound, which one random list in a hundred passes


class Sample(NamedTuple):
    """Some answered items."""

    ranks: Indices
    is_yes: Flags


@dataclass(frozen=True)
class Curves:
    """S-curves of probability by rank, and how likely each one is."""

    edges: Floats  # [bands + 1]: the first rank of each band, and then the pile's size
    chances: Floats  # [curves, bands]
    weights: Floats  # [curves]; they add up to one

    def bands_of(self, ranks: Indices) -> Indices:
        return _bands_of(ranks, self.edges)

    def mean_at(self, ranks: Indices) -> Floats:
        middles = (self.edges[1:] + self.edges[:-1] - 1) / 2
        return np.interp(ranks, middles, self.weights @ self.chances)

    def draw(self, count: int, random: np.random.Generator) -> Floats:  # [count, bands]
        return self.chances[random.choice(len(self.weights), count, p=self.weights)]


def fit_curves(size: int, asked: Sample, listed: Sample, example_ranks: Indices) -> Curves:
    """Weigh each curve by how well it predicts the answers and the examples.

    A curve has a rank at which it passes one half, a slope, and a floor for the share of the
    wanted items that the ranking misses.

    The `asked` items were chosen by rank, so a curve must predict their answers. The `listed` ones
    may hold more yeses than their share, so it must predict their ranks.
    """
    edges = np.unique(np.geomspace(1, size + 1, _BANDS).round()) - 1
    log_ranks = np.log((edges[1:] + edges[:-1]) / 2)  # [bands]
    grid = np.meshgrid(np.geomspace(0.1, 2 * size, _HALFWAY_RANKS), _SLOPES, _MISSED_SHARES)
    halfway, slope, missed = (axis.reshape(-1, 1) for axis in grid)  # [curves, 1]
    floor = (missed / (1 - missed) * halfway / size).clip(max=UNLIKELY / 2)
    chances = floor + (1 - floor) * sigmoid(slope * (np.log(halfway) - log_ranks))

    says_yes = _WRONG_ANSWERS + (1 - 2 * _WRONG_ANSWERS) * chances
    log_weights = np.log(says_yes) @ _counts(asked.ranks[asked.is_yes], edges)
    log_weights += np.log(1 - says_yes) @ _counts(asked.ranks[~asked.is_yes], edges)
    if len(listed.ranks):
        log_weights += _log_likelihoods(listed.ranks[listed.is_yes], chances, edges)
        log_weights += _log_likelihoods(listed.ranks[~listed.is_yes], 1 - chances, edges)
        log_weights += _log_likelihoods_of_count(listed.is_yes, chances @ np.diff(edges) / size)
    # Before any answer the cut may be anywhere, and is most likely at the root of the pile's size.
    log_weights -= (4 * np.log(halfway[:, 0]) / np.log(size + 1) - 2) ** 2 / 2
    log_weights -= np.log(missed[:, 0]) / 2

    # Examples show how many wanted items lie far down, as it was not the ranking that found them.
    far = 3 * max(halfway[log_weights.argmax(), 0], size**0.5)
    wanted = chances * np.diff(edges)  # [curves, bands]
    far_share = wanted[:, edges[:-1] > far].sum(axis=1) / wanted.sum(axis=1)
    far_share = far_share.clip(0.001, 0.999)
    is_far = example_ranks > far
    log_weights += is_far.sum() * np.log(far_share) + (~is_far).sum() * np.log(1 - far_share)

    weights = np.exp(log_weights - log_weights.max())
    return Curves(edges, chances, weights / weights.sum())


def crowds_the_top(ranks: Indices, size: int) -> bool:
    """Tell whether these ranks are better than items get that are drawn at random."""
    if not len(ranks):
        return False
    leads = np.arange(1, len(ranks) + 1) / len(ranks) - np.sort(ranks) / size
    return bool(leads.max() > _CROWDING / len(ranks) ** 0.5)


def _log_likelihoods(ranks: Indices, chances: Floats, edges: Floats) -> Floats:  # [curves]
    """Draw each rank in proportion to its chance [curves, bands], or by a slip from anywhere."""
    mean_chances = chances @ np.diff(edges) / edges[-1]
    ratios = chances / mean_chances.clip(min=1e-12)[:, None]
    densities = _WRONG_ANSWERS + (1 - _WRONG_ANSWERS) * ratios
    return np.asarray(np.log(densities) @ _counts(ranks, edges))


def _log_likelihoods_of_count(is_yes: Flags, shares: Floats) -> Floats:  # [curves]
    """A list is as likely a blind draw at each curve's share, as one with any number of yeses."""
    yeses = int(is_yes.sum())
    noes = len(is_yes) - yeses
    log_orders = math.lgamma(len(is_yes) + 1) - math.lgamma(yeses + 1) - math.lgamma(noes + 1)
    shares = shares.clip(1e-9, 1 - 1e-9)
    if_blind = log_orders + yeses * np.log(shares) + noes * np.log1p(-shares)
    return np.asarray(np.logaddexp(if_blind, -math.log(len(is_yes) + 1)))


def _counts(ranks: Indices, edges: Floats) -> Indices:  # [bands]
    return np.bincount(_bands_of(ranks, edges), minlength=len(edges) - 1)


def _bands_of(ranks: Indices, edges: Floats) -> Indices:
    return np.searchsorted(edges, ranks, side="right") - 1
