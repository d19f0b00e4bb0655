"""Finds copies, and groups of look-alikes such as frames of one video, from the vectors alone.

Distances are squared, and measured against the typical one between two items of a class.
docs/method.md states the rule.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from clipsel.fit.moments import gram_matrix, sum_by_label
from clipsel.moments import Moments

# These three are shares of the typical distance.
_COPY = 0.05  # room for what saving or resizing does to a picture
_CHAIN = 0.1  # one link is enough to join two groups, so it must be a short one
_CLUSTER = 0.5  # a mean over all of two clusters' links, so it may be longer
# How much farther a cluster lies from any other than from itself.
_ISOLATED = 1.8  # clean data, such as paraphrases, often reaches this
_CLEARLY_ISOLATED = 3.0  # and seldom this
# The share of the rows in isolated clusters, from which a set is taken to be made of scenes.
_COMMON = 0.25
_COMMON_IN_A_CLASS = 0.6  # higher, as one class of many may be clustered by chance
# Where the median item has a neighbour this near, the items may be views of fewer objects. Six
# exposures of each magnetic tile have 0.14 to 0.19; clothes, rubbish and news have 0.27 or more.
_CROWDED = 0.2
# With this share of the rows in isolated clusters, those are the objects. Crops and mirror images
# of photos mostly reach it, and the tiles have 0.2 to 0.65.
_MOSTLY_ISOLATED = 2 / 3
_VIEW_NEIGHBOURS = 2  # farther ones are too often of another object
_VIEW_SHRINKAGE = 0.1  # toward a sphere: few rows show no variance at all in most directions
# Once the change between views is whitened away, four fifths of the tiles lie in clusters that are
# this isolated. Of 1,000 unrelated photos or news, under a fifth do.
_OBJECT_ISOLATED = 1.5
_COMMON_OBJECTS = 0.6
_STRAY = 0.1  # with a smaller share of the rows alone, those are odd views of their nearest row
_LINKAGE_STEPS = (0.5, 0.75, 1, 1, 1, 1, 1, 1)  # near clusters merge before farther ones
ENOUGH_GROUPS = 8  # on a side of a permutation test: with fewer, they count as kinds of item
_NEIGHBOURS = 4  # links of each row: a larger group joins up through its members
_BLOCK_ROWS = 1024  # bounds the table of distances: 80 MB for the largest sample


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
        class_scales = _typical_distances(rows, labels)  # [C]
        class_scales = class_scales.clamp_max(_upper_median(class_scales))
        copy_reach = _beyond_chance(_COPY, rows) * class_scales  # [C]
        row_reach = copy_reach[labels]  # [N]
        copies = linked(torch.minimum(row_reach[:, None], row_reach[neighbours]))

        distinct = first_of_each(cells(copies, labels))  # a flood must not set the scale
        typical = _upper_median(_typical_distances(rows[distinct], labels[distinct]))
        chain_reach = _beyond_chance(_CHAIN, rows) * typical
        chains = join_groups(copies, linked(chain_reach))

        items = first_of_each(copies)
        cluster_reach = _beyond_chance(_CLUSTER, rows) * typical
        has_neighbour = distances[items, 0] < cluster_reach
        clusters = _average_linkage(rows[items], cluster_reach, has_neighbour)
        isolation = _isolation(rows[items], clusters)[clusters]

        is_crowded = distances[items, 0].median() < _beyond_chance(_CROWDED, rows) * typical
        is_tangled = (isolation > _ISOLATED).float().mean() < _MOSTLY_ISOLATED
        scenes = _objects(rows[items]) if is_crowded and is_tangled else None
        if scenes is None:
            scenes = _scenes(clusters, isolation, labels[items])
        return cls(
            copies=copies,
            groups=join_groups(chains, scenes[copies]),
            nearest=neighbours[:, 0],
            copy_reach=_upper_median(copy_reach),
        )

    def with_strays(self) -> Tensor:
        """Give the groups [N]. Where they hold nearly all items, the rest join their nearest."""
        items = first_of_each(self.copies)
        alone = items[sizes_of_own(self.groups[items]) == 1]
        if len(alone) >= _STRAY * len(items):
            return self.groups
        with_nearest = components(len(self.groups), alone, self.nearest[alone])
        return join_groups(self.groups, with_nearest)


def sizes_of_own(groups: Tensor) -> Tensor:
    """Give each row [N] the number of rows in its group."""
    return groups.bincount()[groups]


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
    past_the_end = places.new_full((len(distinct),), len(keys))
    return past_the_end.scatter_reduce_(0, numbers, places, reduce="amin")


def groups_by_class(groups: Tensor, labels: Tensor) -> Tensor:
    """Count the groups that have rows in each class: [C]."""
    return labels[first_of_each(cells(groups, labels))].bincount()


def components(count: int, first: Tensor, second: Tensor) -> Tensor:
    """Number the connected components of a graph with these edges from 0: [count]."""
    root = torch.arange(count)
    while not torch.equal(root[first], root[second]):
        ends = torch.stack([root[first], root[second]])
        root.scatter_reduce_(0, ends.amax(0), ends.amin(0), reduce="amin")
        while not torch.equal(root[root], root):
            root = root[root]
    return renumbered(root)


def join_groups(first: Tensor, second: Tensor) -> Tensor:
    """Put the rows that share a group in either numbering [N] into one group."""
    leaders = [first_of_each(each)[renumbered(each)] for each in (first, second)]
    rows = torch.arange(len(first))
    return components(len(rows), rows.repeat(2), torch.cat(leaders))


def set_apart(groups: Tensor, rows: Tensor) -> Tensor:
    """Give each of the marked rows [N] a group of its own."""
    unused_numbers = groups.max() + 1 + torch.arange(len(groups))
    return renumbered(torch.where(rows, unused_numbers, groups))


def _scenes(clusters: Tensor, isolation: Tensor, labels: Tensor) -> Tensor:
    """Keep the clusters [N] that are clearly isolated, or all where isolated ones are common.

    Clean data has loose clusters too, and holding those out would understate its accuracy.
    """
    isolated = (isolation > _ISOLATED).float()
    if isolated.mean() >= _COMMON:
        return clusters
    by_class = labels.bincount(weights=isolated) / labels.bincount()
    kept = (isolation > _CLEARLY_ISOLATED) | (by_class[labels] >= _COMMON_IN_A_CLASS)
    return set_apart(clusters, ~kept)


def _objects(rows: Tensor) -> Tensor | None:
    """Number the rows [N] by the object that they show, if most are views of such objects.

    Two exposures of one tile can lie farther apart than two tiles do. But the views of all objects
    differ in the same few ways, which the steps between neighbours show, and whitening takes out.
    """
    if len(rows) <= _VIEW_NEIGHBOURS:
        return None
    rows = rows - rows.mean(0)
    # The light decides many raw neighbours, so the widest directions are first damped.
    evened = _whitened(rows, rows)
    _, neighbours = _nearest(evened, evened.square().sum(-1), _VIEW_NEIGHBOURS)
    steps = (rows[:, None] - rows[neighbours]).flatten(0, 1)  # [N x neighbours, D]
    units = _whitened(rows, steps)

    reach = _beyond_chance(_CLUSTER, rows) * 2  # unrelated unit rows lie at right angles
    clusters = _average_linkage(units, reach, torch.ones(len(rows), dtype=torch.bool))
    is_isolated = _isolation(units, clusters)[clusters] > _OBJECT_ISOLATED
    return clusters if is_isolated.float().mean() >= _COMMON_OBJECTS else None


def _whitened(rows: Tensor, changes: Tensor) -> Tensor:
    """Shrink the directions in which `changes` [M, D] are large, and give unit rows [N, D]."""
    scatter = gram_matrix(changes)
    sphere = scatter.diagonal().mean().clamp_min(1e-20) * torch.eye(len(scatter))
    factor = torch.linalg.cholesky(scatter.lerp(sphere, _VIEW_SHRINKAGE))
    return normalize(torch.linalg.solve_triangular(factor.T, rows, upper=True, left=False))


def _isolation(rows: Tensor, clusters: Tensor) -> Tensor:
    """Say how much farther each cluster lies from any other than from itself; 0 for single rows."""
    moments = Moments.by_label(rows, clusters, int(clusters.max()) + 1)
    means = moments.mean.float()  # [M, D]
    variances = moments.variance.sum(-1).float()  # [M]
    sizes = moments.count[:, 0].float()  # [M]
    several = (sizes > 1).nonzero()[:, 0]
    outer, _ = _nearest(means, means.square().sum(-1) + variances, count=1, of=several)
    inner = 2 * variances * sizes / (sizes - 1)
    isolation = torch.zeros(len(sizes))
    isolation[several] = outer[:, 0] / inner[several]
    return isolation


def _average_linkage(rows: Tensor, reach: float, active: Tensor) -> Tensor:
    """Cluster the active rows: each cluster joins its nearest while that is within reach."""
    clusters = torch.arange(len(rows))
    if active.sum() < 2:
        return clusters
    rows = rows[active]
    numbers = torch.arange(len(rows))  # of each active row's cluster
    squares = rows.square().sum(-1)
    for step in _LINKAGE_STEPS:
        sizes = numbers.bincount()
        means = sum_by_label(rows, numbers, len(sizes)) / sizes[:, None]
        mean_squares = sum_by_label(squares, numbers, len(sizes)) / sizes
        distances, neighbours = _nearest(means, mean_squares, count=1)
        joining = distances[:, 0] < step * reach
        if step == 1 and not joining.any():
            break
        merged = components(len(sizes), joining.nonzero()[:, 0], neighbours[joining, 0])
        numbers = merged[numbers]
    clusters[active] = len(clusters) + numbers
    return renumbered(clusters)


def _nearest(
    means: Tensor, squares: Tensor, count: int, of: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Find the nearest other clusters of each, or of some: mean distances and places [M, count].

    A cluster is its mean [M, D] and the mean squared length of its rows [M].
    """
    if of is None:
        of = torch.arange(len(means))
    distances = []
    places = []
    buffer = means.new_empty(min(_BLOCK_ROWS, len(means)), len(means))  # fresh pages are slow
    for block in of.split(_BLOCK_ROWS):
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
    variances = moments.variance.sum(-1)
    return (2 * variances * counts / (counts - 1).clamp_min(1)).float()


def _upper_median(values: Tensor) -> float:
    return float(values.sort().values[len(values) // 2])


def _beyond_chance(share: float, rows: Tensor) -> float:
    """Lower a share in few dimensions, where unrelated rows lie close by chance."""
    count, width = rows.shape
    by_chance = (10 * count) ** (-4 / max(1, width - 1))
    return float(min(share, by_chance))
