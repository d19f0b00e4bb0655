"""A pile's shape, which no label changes: its main directions, and groups of like items."""

import math
from dataclasses import dataclass

import numpy as np

from clipsel.finding.pile import Floats, Pile
from clipsel.items import Indices, Vectors, split
from clipsel.predict.statistics import widest_axes

_MOST_GROUPS = 20  # one page of questions, and about one group for a kind that is 5% of the pile
_SAMPLE_ROWS = 3000  # from which all is learnt, so that a page takes no longer on a large pile
_SCATTERED_ROWS = 32  # read at once: for each, the system may map 2 MB of the pile's file
_AXES = 48  # 32 lose half a point of accuracy, and 96 gain none
_AXIS_STEPS = 8  # of subspace iteration
_GROUP_ROWS = 3  # on average, at least: a smaller group has no typical item
_STARTING_ROWS = 500  # among which the first centres are chosen; the time is their square
_GROUPING_STEPS = 10  # of k-means, which starts near its end


@dataclass(frozen=True)
class Groups:
    """Where each row lies, and the groups that the rows form, the largest first."""

    points: Vectors  # [rows, axes]: unit rows along the pile's widest axes
    sample: Indices  # distinct rows, in a random order
    vectors: Vectors  # [sample, D]: those rows as the model gave them
    centres: Vectors  # [groups, axes]
    typical: Indices  # [groups]: the row that is nearest to each centre

    def of(self, rows: Indices) -> Indices:
        """Give the group of each of these rows."""
        return np.asarray((self.points[rows] @ self.centres.T).argmax(axis=1))

    def alike(self, row: int, count: int) -> list[int]:
        """Find the other rows that are most like this one."""
        cosines = self.points[self.sample] @ self.points[row]
        nearest = self.sample[np.argsort(-cosines, kind="stable")[: count + 1]]
        return [int(each) for each in nearest if each != row][:count]


def find_groups(pile: Pile) -> Groups:
    sample = np.random.default_rng(0).permutation(pile.distinct)[:_SAMPLE_ROWS]
    vectors = np.concatenate([pile.take(rows) for rows in split(sample, _SCATTERED_ROWS)])
    mean = vectors.mean(axis=0)
    axes = widest_axes(vectors - mean, min(_AXES, *vectors.shape), _AXIS_STEPS)
    offsets = mean @ axes
    points = np.empty((pile.size, axes.shape[1]), np.float32)
    for places, block in pile.blocks():
        points[places] = _unit(block @ axes - offsets)

    own = points[sample]
    count = min(_MOST_GROUPS, math.ceil(len(sample) / _GROUP_ROWS))
    starting = own[:_STARTING_ROWS]
    centres = starting[representatives(starting, np.ones(len(starting)), own[:0], count)]
    for _ in range(_GROUPING_STEPS):
        members = _members(own, centres)
        centres = _unit(members.T @ own)
    members = _members(own, centres)
    sizes = members.sum(axis=0)
    kept = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    cosines = np.where(members, own @ centres.T, -np.inf)
    return Groups(points, sample, vectors, centres[kept], sample[cosines.argmax(axis=0)[kept]])


def representatives(points: Vectors, weights: Floats, known: Vectors, count: int) -> list[int]:
    """Choose up to `count` of these unit rows [N, D], so that each has a chosen or known one near.

    Each pick is the row that raises most the weighted sum of every row's cosine to its nearest
    one (greedy facility location). So it lies amid many rows that nothing stands for yet.
    """
    cosines = points @ points.T
    nearest = (points @ known.T).max(axis=1, initial=0)
    weights = weights.astype(np.float32)
    picks: list[int] = []
    for _ in range(min(count, len(points))):
        gains = np.maximum(cosines - nearest, 0) @ weights
        gains[picks] = -1
        picks.append(int(gains.argmax()))
        nearest = np.maximum(nearest, cosines[picks[-1]])
    return picks


def _members(points: Vectors, centres: Vectors) -> Vectors:
    """Mark each row's nearest centre with a one: [N, groups]."""
    nearest = (points @ centres.T).argmax(axis=1)
    return np.asarray(np.eye(len(centres), dtype=np.float32)[nearest])


def _unit(rows: Vectors) -> Vectors:
    """Scale to unit length. A row at the pile's very centre stays zero."""
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-9))
