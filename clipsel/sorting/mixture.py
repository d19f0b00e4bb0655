"""Learns the kinds from a few labelled rows and many unlabelled ones."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clipsel.finding.pile import spread
from clipsel.items import Indices, Vectors
from clipsel.predict.statistics import best_two, log_softmax

_STEPS = 8  # of EM; more drift away from the labels
_LABEL_WEIGHT = 10  # against an unlabelled row's
_SHRINKAGE = 0.3  # of the covariance, toward a sphere
_VOTE_SHARPNESS = 10  # a voter's weight falls by e for each 0.1 of cosine
_LEAST_VOTE = 1e-6  # so that the vote alone rules out no kind
_MOST_VOTERS = 400  # shared among the kinds; each is compared with every row of the pile
_BLOCK_ROWS = 8192  # scored at once


class Guesses(NamedTuple):
    kinds: Indices
    runners_up: Indices
    margins: Vectors  # the log-odds of the one against the other


@dataclass(frozen=True)
class Mixture:
    """A normal for each kind, with one covariance, times a vote of the nearest labelled rows.

    The normals take their shape from the unlabelled rows. The vote holds them to the labels, and
    lets one name cover things that lie apart.
    """

    kinds: Indices  # [K]: the labels that occur
    slopes: Vectors  # [D, K]
    intercepts: Vectors  # [K]
    voters: Vectors  # [V, D]
    ballots: Vectors  # [V, K]: one-hot

    def guess(self, points: Vectors) -> Guesses:
        parts = []
        for start in range(0, max(len(points), 1), _BLOCK_ROWS):
            block = points[start : start + _BLOCK_ROWS]
            scores = block @ self.slopes + self.intercepts
            scores += _log_votes(block, self.voters, self.ballots)
            best = best_two(scores)
            first, second = np.take_along_axis(scores, best, axis=1).T
            parts.append((self.kinds[best[:, 0]], self.kinds[best[:, 1]], first - second))
        return Guesses(*map(np.concatenate, zip(*parts, strict=True)))


def fit_mixture(unlabelled: Vectors, labelled: Vectors, labels: Indices) -> Mixture:
    """Fit by EM, on unit rows [N, D] and [L, D]."""
    kinds, numbers = np.unique(labels, return_inverse=True)
    one_hot = np.eye(len(kinds), dtype=np.float32)[numbers]
    each_kind = max(1, _MOST_VOTERS // len(kinds))
    voting = np.concatenate([spread(np.flatnonzero(labels == kind), each_kind) for kind in kinds])
    voters = labelled[voting]
    ballots = one_hot[voting]
    log_votes = _log_votes(unlabelled, voters, ballots)

    # Each row's memberships sum to its weight, so these sums are the same at every step.
    squares = unlabelled.T @ unlabelled + _LABEL_WEIGHT * labelled.T @ labelled  # [D, D]
    labelled_sizes = _LABEL_WEIGHT * one_hot.sum(axis=0)  # [K]
    labelled_sums = _LABEL_WEIGHT * labelled.T @ one_hot  # [D, K]

    scores = 2 * log_votes  # sharper at first, so that each kind starts from its nearest rows
    for _ in range(_STEPS):
        memberships = np.exp(log_softmax(scores).clip(min=-30))  # tinier numbers compute slowly
        sizes = memberships.sum(axis=0) + labelled_sizes
        means = (unlabelled.T @ memberships + labelled_sums) / sizes  # [D, K]
        covariance = (squares - (means * sizes) @ means.T) / sizes.sum()
        slopes = np.linalg.solve(_shrunk(covariance), means)
        intercepts = np.log(sizes) - (means * slopes).sum(axis=0) / 2
        scores = unlabelled @ slopes + intercepts + log_votes
    return Mixture(kinds, slopes, intercepts, voters, ballots)


def _shrunk(covariance: Vectors) -> Vectors:
    variance = max(float(covariance.diagonal().mean()), 1e-5)  # one row a kind has none
    sphere = variance * np.eye(len(covariance), dtype=np.float32)
    return np.asarray((1 - _SHRINKAGE) * covariance + _SHRINKAGE * sphere)


def _log_votes(points: Vectors, voters: Vectors, ballots: Vectors) -> Vectors:
    votes = np.exp(_VOTE_SHARPNESS * (points @ voters.T)) @ ballots  # [N, K]
    return np.asarray(np.log(votes / votes.sum(axis=1, keepdims=True) + _LEAST_VOTE))
