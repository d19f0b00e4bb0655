"""Finding copies, and groups of look-alikes such as frames of one video, from the vectors alone.

Distances are squared, and measured against the typical one between two items of a class. The
labels only set that scale, and show which classes come in scenes.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from clipsel.fit.class_moments import moments_by_label, sum_by_label
from clipsel.settings import LEAST_EXAMPLES

# Shares of the typical distance.
_COPY, _CHAIN, _LOOK_ALIKE = 0.05, 0.1, 0.5
_ROUNDING_DISTANCE = 1e-5
_ISOLATION = 1.8  # a scene lies this much farther from any other cluster than from itself
_CLEAR_ISOLATION = 3.0  # clean data, such as paraphrases, seldom gets this far
_COMMON_SCENES, _COMMON_IN_A_CLASS = 0.25, 0.6  # shares of the rows
_STRAY_ROWS = 0.1  # with fewer rows alone, those are odd views, and join their nearest row
_ENOUGH_GROUPS = 8
_LINKAGE_STEPS = (0.5, 0.75, 1, 1, 1, 1, 1, 1)  # near clusters merge before farther ones
_CHAIN_NEIGHBOURS = 4
_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class LookAlikes:
    copies: Tensor  # [N]: copies and near-copies of one item share a number
    groups: Tensor  # [N]: so do look-alikes, and with them all copies
    copy_reach: float  # the distance within which a row is a near-copy
    clustered: list[int]  # classes whose few large clusters were taken for kinds, not for scenes

    @classmethod
    def among(cls, rows: Tensor, labels: Tensor, least: int = LEAST_EXAMPLES) -> Self:
        """A class that would have under `least` groups is looked at on a finer scale."""
        rows = rows - rows.mean(0)  # small distances survive float32
        typical = _typical_distance(rows, labels, labels)
        nearest = _nearest(rows, rows.square().sum(-1), _CHAIN_NEIGHBOURS)
        copies, copy_scale = _copies(rows, labels, typical, nearest)

        # A flood of one item must not set the scale for the look-alikes.
        firsts = first_of_each(copies)
        if len(firsts) < len(rows):
            distinct = first_of_each(copies * len(labels) + labels)
            typical = _typical_distance(rows[distinct], labels[distinct], labels[distinct])
            own = _nearest(rows[firsts], rows[firsts].square().sum(-1), _CHAIN_NEIGHBOURS)
            # A chain also runs through the copies, which may lie nearer to the next item.
            nearest = _with_links(own, copies, nearest)
        groups, clustered = _groups(rows[firsts], labels[firsts], typical, nearest, least)
        return cls(copies, groups[copies], _COPY * float(copy_scale.median()), clustered)


def first_of_each(keys: Tensor) -> Tensor:
    """The first place of each key [N], in the order of the keys."""
    distinct, numbers = keys.unique(return_inverse=True)
    places = torch.arange(len(keys))
    return places.new_full((len(distinct),), len(keys)).scatter_reduce_(0, numbers, places, "amin")


def groups_by_class(groups: Tensor, labels: Tensor) -> Tensor:
    """How many groups have rows in each class: [C]."""
    return labels[first_of_each(groups * (int(labels.max()) + 1) + labels)].bincount()


def components(count: int, first: Tensor, second: Tensor) -> Tensor:
    """The connected components of a graph with these edges, numbered from 0: [count]."""
    root = torch.arange(count)
    while not torch.equal(root[first], root[second]):
        ends = torch.stack([root[first], root[second]])
        root.scatter_reduce_(0, ends.amax(0), ends.amin(0), "amin")
        while not torch.equal(root[root], root):
            root = root[root]
    return root.unique(return_inverse=True)[1]  # type: ignore[no-any-return]


def join_groups(first: Tensor, second: Tensor) -> Tensor:
    """Rows that share a group in either numbering [N] share one in the result."""
    leaders = [first_of_each(each)[each.unique(return_inverse=True)[1]] for each in (first, second)]
    return components(len(first), torch.arange(len(first)).repeat(2), torch.cat(leaders))


def _copies(
    rows: Tensor, labels: Tensor, typical: Tensor, nearest: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    """Each row's item [N], and each class's scale [C]."""
    share = _beyond_chance(_COPY, rows)
    least = _ROUNDING_DISTANCE * share / _COPY

    def clusters(scale: Tensor) -> Tensor:
        return _average_linkage(rows, (share * scale[labels]).clamp_min(least), nearest[0])

    copies = clusters(typical)
    # A class of a few tight clusters has its own, smaller scale.
    if (lumpy := _has_few_groups(copies, labels, LEAST_EXAMPLES)).any():
        typical = typical.where(~lumpy, _typical_distance(rows, labels, copies))
        copies = clusters(typical)
    return copies, typical


def _groups(
    rows: Tensor, labels: Tensor, typical: Tensor, nearest: tuple[Tensor, Tensor], least: int
) -> tuple[Tensor, list[int]]:
    groups = _scenes(rows, labels, typical[labels], nearest)
    lumpy = _has_few_groups(groups, labels, least)
    clustered = lumpy & (labels.bincount() > _ENOUGH_GROUPS)
    if lumpy.any():
        inner = _typical_distance(rows, labels, groups)
        typical = typical[: len(lumpy)].where(~lumpy, inner)
        groups = _scenes(rows, labels, typical[labels], nearest)
    if (lumpy := _has_few_groups(groups, labels, least)).any():
        alone = len(rows) + torch.arange(len(rows))
        groups = alone.where(lumpy[labels], groups).unique(return_inverse=True)[1]
    return groups, clustered.nonzero()[:, 0].tolist()


def _scenes(
    rows: Tensor, labels: Tensor, typical: Tensor, nearest: tuple[Tensor, Tensor]
) -> Tensor:
    """Clean data has loose clusters too, and holding those out would understate its accuracy.

    So a cluster counts only if it is clearly isolated, or where scenes are common.
    """
    distances, neighbours = nearest
    share = _beyond_chance(_LOOK_ALIKE, rows)
    clusters = _average_linkage(rows, share * typical, distances)
    moments, _ = moments_by_label(rows, clusters, int(clusters.max()) + 1)
    means, variances = moments.mean.float(), moments.variance.sum(-1).float()
    sizes = moments.count[:, 0]
    several = (sizes > 1).nonzero()[:, 0]
    outer, _ = _nearest(means, means.square().sum(-1) + variances, 1, several)
    inner = (2 * variances * sizes / (sizes - 1))[several]
    isolation = torch.zeros(len(sizes)).index_put_((several,), (outer[:, 0] / inner).float())
    in_scene = (isolation[clusters] > _ISOLATION).float()
    if in_scene.mean() < _COMMON_SCENES:
        by_class = labels.bincount(in_scene) / labels.bincount()
        kept = (isolation[clusters] > _CLEAR_ISOLATION) | (by_class[labels] >= _COMMON_IN_A_CLASS)
        clusters = clusters.where(kept, len(rows) + torch.arange(len(rows)))

    reach = min(share, _CHAIN) * torch.minimum(typical[:, None], typical[neighbours])
    alone = clusters.bincount()[clusters] == 1
    if alone.float().mean() < _STRAY_ROWS:
        reach[alone, 0] = torch.inf
    row, rank = (distances < reach).nonzero().T
    return join_groups(clusters, components(len(rows), row, neighbours[row, rank]))


def _average_linkage(rows: Tensor, reach: Tensor, nearest: Tensor) -> Tensor:
    """Clusters [N]. Each joins its nearest while their rows are within `reach` [N] on average."""
    clusters = torch.arange(len(rows))
    active = (nearest[:, 0] < reach).nonzero()[:, 0]  # the others stay alone
    if len(active) < 2:
        return clusters
    rows, reach, own = rows[active], reach[active], torch.arange(len(active))
    squares = rows.square().sum(-1)
    for step in _LINKAGE_STEPS:
        sizes = own.bincount()
        means = sum_by_label(rows, own, len(sizes)) / sizes[:, None]
        distances, neighbours = _nearest(means, sum_by_label(squares, own, len(sizes)) / sizes, 1)
        limits = step * sum_by_label(reach, own, len(sizes)) / sizes
        joining = distances[:, 0] < torch.minimum(limits, limits[neighbours[:, 0]])
        if step == 1 and not joining.any():
            break
        own = components(len(sizes), joining.nonzero()[:, 0], neighbours[joining, 0])[own]
    clusters[active] = len(clusters) + own
    return clusters.unique(return_inverse=True)[1]  # type: ignore[no-any-return]


def _nearest(
    means: Tensor, squares: Tensor, count: int, of: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The nearest other clusters of each, or of some: mean distances and places [M, count].

    A cluster is its mean [M, D] and the mean squared length of its rows [M].
    """
    distances, places = [], []
    for block in (torch.arange(len(means)) if of is None else of).split(_BLOCK_ROWS):
        table = torch.addmm(squares, means[block], means.T, alpha=-2)
        table[torch.arange(len(block)), block] = torch.inf
        found = table.topk(min(count, len(means)), largest=False)
        distances.append(found.values + squares[block, None])
        places.append(found.indices)
    return torch.cat(distances), torch.cat(places)


def _with_links(
    own: tuple[Tensor, Tensor], items: Tensor, of_rows: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    """Each item's neighbours [M, count], and then the nearest other items of any of its rows."""
    distances, others = of_rows[0].flatten(), items[of_rows[1]].flatten()
    owners = items.repeat_interleave(of_rows[0].shape[1])
    unused = (owners != others).nonzero()[:, 0]
    unused = unused[distances[unused].argsort(stable=True)]
    links, places = torch.full_like(own[0], torch.inf), own[1].clone()
    for column in range(links.shape[1]):
        best = unused[first_of_each(owners[unused])]
        links[owners[best], column], places[owners[best], column] = distances[best], others[best]
        unused = unused[others[unused] != places[owners[unused], column]]
    return torch.cat([own[0], links], -1), torch.cat([own[1], places], -1)


def _typical_distance(rows: Tensor, labels: Tensor, clusters: Tensor) -> Tensor:
    """Between two rows of one cluster, for each class [C]; at most that of the median class."""
    _, residuals = moments_by_label(rows, clusters, int(clusters.max()) + 1)
    sizes = clusters.bincount()[clusters]
    spread = residuals.square().sum(-1) * sizes / (sizes - 1).clamp_min(1)
    counts = labels.bincount()
    typical = 2 * sum_by_label(spread, labels, len(counts)) / counts.clamp_min(1)
    if clusters is not labels:
        return typical
    upper_median = typical.sort().values[len(typical) // 2]
    return typical.clamp_max(upper_median)


def _has_few_groups(groups: Tensor, labels: Tensor, least: int) -> Tensor:  # [C] bool
    counts = labels.bincount()
    needed = (counts // _ENOUGH_GROUPS).clamp(least, _ENOUGH_GROUPS)
    return groups_by_class(groups, labels) < torch.minimum(needed, counts)


def _beyond_chance(share: float, rows: Tensor) -> float:
    """In few dimensions, unrelated rows lie close by chance: the share is then lowered."""
    count, width = rows.shape
    return float(min(share, (10 * count) ** (-4 / max(1, width - 1))))
