"""Finds copies, and groups of look-alikes such as frames of one video, from the vectors alone.

Distances are squared, and measured against the typical one between two items of a class.
docs/method.md states the rule.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from clipsel.fit.moments import Moments, sum_by_label

_COPY, _CHAIN, _CLUSTER = 0.05, 0.1, 0.5  # shares of the typical distance
# How much farther a cluster lies from any other than from itself. Clean data, such as
# paraphrases, often reaches the first and seldom the second.
_ISOLATED, _CLEARLY_ISOLATED = 1.8, 3.0
_COMMON, _COMMON_IN_A_CLASS = 0.25, 0.6  # shares of the rows that lie in isolated clusters
_STRAY = 0.1  # with a smaller share of the rows alone, those are odd views of their nearest row
_LINKAGE_STEPS = (0.5, 0.75, 1, 1, 1, 1, 1, 1)  # near clusters merge before farther ones
ENOUGH_GROUPS = 8  # on a side of a permutation test: with fewer, they count as kinds of item
_NEIGHBOURS = 4  # links of each row: a larger group joins up through its members
_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class LookAlikes:
    copies: Tensor  # [N]: near-copies of one item share a number, whatever their labels
    groups: Tensor  # [N]: so do look-alikes, and with them all near-copies
    nearest: Tensor  # [N]: each row's nearest other row
    copy_reach: float  # the distance within which a row is a near-copy

    @classmethod
    def among(cls, rows: Tensor, labels: Tensor) -> Self:
        rows = rows - rows.mean(0)  # small distances survive float32
        distances, neighbours = _nearest(rows, rows.square().sum(-1), _NEIGHBOURS)

        def linked(reach: Tensor | float) -> Tensor:
            row, rank = (distances <= reach).nonzero().T
            return components(len(rows), row, neighbours[row, rank])

        # A class of items that are all alike has its own, smaller scale for copies.
        own = _typical_distances(rows, labels)
        copy_reach = _beyond_chance(_COPY, rows) * own.clamp_max(_upper_median(own))  # [C]
        copies = linked(copy_reach[labels, None].minimum(copy_reach[labels[neighbours]]))
        distinct = first_of_each(cells(copies, labels))  # a flood must not set the scale
        typical = _upper_median(_typical_distances(rows[distinct], labels[distinct]))
        chains = join_groups(copies, linked(_beyond_chance(_CHAIN, rows) * typical))

        firsts, reach = first_of_each(copies), _beyond_chance(_CLUSTER, rows) * typical
        clusters = _average_linkage(rows[firsts], reach, distances[firsts, 0] < reach)
        scenes = _scenes(rows[firsts], labels[firsts], clusters)
        groups = join_groups(chains, scenes[copies])
        return cls(copies, groups, neighbours[:, 0], _upper_median(copy_reach))

    def with_strays(self) -> Tensor:
        """Give the groups [N]. Where they hold nearly all items, the rest join their nearest."""
        groups, items = self.groups, first_of_each(self.copies)
        alone = items[groups[items].bincount()[groups[items]] == 1]
        if len(alone) >= _STRAY * len(items):
            return groups
        return join_groups(groups, components(len(groups), alone, self.nearest[alone]))


def cells(groups: Tensor, labels: Tensor) -> Tensor:
    """Number the rows [N] so that those of one group and one class share a number."""
    return renumbered(groups * (int(labels.max()) + 1) + labels)


def renumbered(keys: Tensor) -> Tensor:
    """Number the distinct keys [N] from 0."""
    return torch.as_tensor(keys.unique(return_inverse=True)[1])


def first_of_each(keys: Tensor) -> Tensor:
    """Find the first place of each key [N], in the order of the keys."""
    distinct, numbers = keys.unique(return_inverse=True)
    places = torch.arange(len(keys))
    return places.new_full((len(distinct),), len(keys)).scatter_reduce_(0, numbers, places, "amin")


def groups_by_class(groups: Tensor, labels: Tensor) -> Tensor:
    """Count the groups that have rows in each class: [C]."""
    return labels[first_of_each(cells(groups, labels))].bincount()


def components(count: int, first: Tensor, second: Tensor) -> Tensor:
    """Number the connected components of a graph with these edges from 0: [count]."""
    root = torch.arange(count)
    while not torch.equal(root[first], root[second]):
        ends = torch.stack([root[first], root[second]])
        root.scatter_reduce_(0, ends.amax(0), ends.amin(0), "amin")
        while not torch.equal(root[root], root):
            root = root[root]
    return renumbered(root)


def join_groups(first: Tensor, second: Tensor) -> Tensor:
    """Put the rows that share a group in either numbering [N] into one group."""
    leaders = [first_of_each(each)[renumbered(each)] for each in (first, second)]
    return components(len(first), torch.arange(len(first)).repeat(2), torch.cat(leaders))


def set_apart(groups: Tensor, rows: Tensor) -> Tensor:
    """Give each of the marked rows [N] a group of its own."""
    return renumbered((groups.max() + 1 + torch.arange(len(groups))).where(rows, groups))


def _scenes(rows: Tensor, labels: Tensor, clusters: Tensor) -> Tensor:
    """Keep the clusters [N] that are clearly isolated, or all where isolated ones are common.

    Clean data has loose clusters too, and holding those out would understate its accuracy.
    """
    moments = Moments.by_label(rows, clusters, int(clusters.max()) + 1)
    means, variances = moments.mean.float(), moments.variance.sum(-1).float()
    sizes = moments.count[:, 0].float()
    several = (sizes > 1).nonzero()[:, 0]
    outer, _ = _nearest(means, means.square().sum(-1) + variances, 1, several)
    inner = (2 * variances * sizes / (sizes - 1))[several]
    isolation = torch.zeros(len(sizes)).index_put_((several,), outer[:, 0] / inner)[clusters]
    isolated = (isolation > _ISOLATED).float()
    if isolated.mean() >= _COMMON:
        return clusters
    by_class = labels.bincount(isolated) / labels.bincount()
    kept = (isolation > _CLEARLY_ISOLATED) | (by_class[labels] >= _COMMON_IN_A_CLASS)
    return set_apart(clusters, ~kept)


def _average_linkage(rows: Tensor, reach: float, active: Tensor) -> Tensor:
    """Cluster the active rows: each cluster joins its nearest while that is within reach."""
    clusters = torch.arange(len(rows))
    if active.sum() < 2:
        return clusters
    rows, own = rows[active], torch.arange(int(active.sum()))
    squares = rows.square().sum(-1)
    for step in _LINKAGE_STEPS:
        sizes = own.bincount()
        means = sum_by_label(rows, own, len(sizes)) / sizes[:, None]
        distances, neighbours = _nearest(means, sum_by_label(squares, own, len(sizes)) / sizes, 1)
        joining = distances[:, 0] < step * reach
        if step == 1 and not joining.any():
            break
        own = components(len(sizes), joining.nonzero()[:, 0], neighbours[joining, 0])[own]
    clusters[active] = len(clusters) + own
    return renumbered(clusters)


def _nearest(
    means: Tensor, squares: Tensor, count: int, of: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Find the nearest other clusters of each, or of some: mean distances and places [M, count].

    A cluster is its mean [M, D] and the mean squared length of its rows [M].
    """
    distances, places = [], []
    buffer = means.new_empty(min(_BLOCK_ROWS, len(means)), len(means))  # fresh pages are slow
    for block in (torch.arange(len(means)) if of is None else of).split(_BLOCK_ROWS):
        table = torch.addmm(squares, means[block], means.T, alpha=-2, out=buffer[: len(block)])
        table[torch.arange(len(block)), block] = torch.inf
        found = table.topk(min(count, len(means)), largest=False)
        distances.append(found.values + squares[block, None])
        places.append(found.indices)
    return torch.cat(distances), torch.cat(places)


def _typical_distances(rows: Tensor, labels: Tensor) -> Tensor:
    """Give the mean distance between two rows of each class: [C]."""
    moments = Moments.by_label(rows, labels, int(labels.max()) + 1)
    counts = moments.count[:, 0]
    return (2 * moments.variance.sum(-1) * counts / (counts - 1).clamp_min(1)).float()


def _upper_median(values: Tensor) -> float:
    return float(values.sort().values[len(values) // 2])


def _beyond_chance(share: float, rows: Tensor) -> float:
    """Lower a share in few dimensions, where unrelated rows lie close by chance."""
    count, width = rows.shape
    return float(min(share, (10 * count) ** (-4 / max(1, width - 1))))
