"""Tests whether two sets of rows differ, by shuffling them between the sides.

Mean RDD finds a broad change. The neighbour statistic finds a few new rows unlike the rest.
"""

import math

import numpy as np
import torch
from torch import Tensor

from clipsel.errors import InputError
from clipsel.explaining.permutation import Floats, p_values
from clipsel.fit.look_alikes import (
    ENOUGH_GROUPS,
    LookAlikes,
    cells,
    first_of_each,
    join_groups,
    set_apart,
    sizes_of_own,
)
from clipsel.items import Indices, Vectors
from clipsel.metrics import rdd
from clipsel.moments import Moments
from clipsel.settings import LEAST_EXAMPLES, Settings

_LEAST_PERMUTATIONS = 1000  # so that a p-value can be as low as 0.001
_NEIGHBOURS = 20  # about the size of the smallest new cluster that can stand out
_BLOCK_ROWS = 1024  # bounds the table of cosines
# A stray copy is no new evidence. But a flood of one scene, as from a stuck camera, is drift.
_COPY_FLOOD_SHARE = 0.015  # of both sides together
_SCENE_FLOOD_SHARE = 0.2  # higher, as large groups of look-alikes are common in clean data
_FLOOD_ROWS = 5  # times those of the median group: where all groups are large, none is a flood
_TINY = 1e-30  # keeps logarithms finite where every row is the same


class Shift:
    """The test of new rows against those of a reference, on some of their dimensions."""

    def __init__(
        self, sides: list[Vectors], known: Indices | None, dimensions: list[int], settings: Settings
    ) -> None:
        random = np.random.default_rng(settings.seed)
        rows = torch.from_numpy(np.concatenate(sides))
        side = (torch.arange(len(rows)) >= len(sides[0])).long()
        self.groups, copies = _groups(rows, side, known)  # [N]
        # One row stands for each group on each side. Their order is random, as it breaks ties.
        shuffled = torch.from_numpy(random.permutation(len(rows)))
        firsts = first_of_each(cells(self.groups, side)[shuffled])
        distinct = shuffled[firsts.sort().values]
        tested = _on_one_side(distinct, self.groups, copies, side)
        old, new = side[tested].bincount(minlength=2).tolist()
        _check_enough(old, new, settings.alpha)
        self.tested = [old, new]

        self.permutations = max(_LEAST_PERMUTATIONS, math.ceil(10 / settings.alpha)) - 1
        is_new = side[tested] == 1
        kept = rows[tested][:, dimensions]
        self.p_value, beyond_chance = _test(kept, is_new, self.permutations, random)

        self.sides = Moments.by_label(rows[distinct], side[distinct], 2)  # [2, D]
        self.scores = torch.zeros(rows.shape[1], dtype=torch.float64)  # zero where not tested
        self.scores[dimensions] = rdd(*self.sides[0].against(self.sides[1]))[dimensions]
        self.effect = float(self.scores[dimensions].mean()) * beyond_chance

        new_rows = distinct[side[distinct] == 1]  # [M]: one of each group
        self.new_rows = new_rows - len(sides[0])
        self.influence = _log_odds_of_new(rows[new_rows], self.sides)[:, dimensions].sum(-1)  # [M]


def _check_enough(old: int, new: int, alpha: float) -> None:
    ways_to_shuffle = math.comb(old + new, new)
    if min(old, new) < LEAST_EXAMPLES or ways_to_shuffle < 4 / alpha:
        raise InputError(
            f"{old} and {new} distinct items or groups are too few to show drift "
            f"at --alpha {alpha:g}: give more, and at least {LEAST_EXAMPLES} on each side"
        )


def _test(
    rows: Tensor, is_new: Tensor, shuffles: int, random: np.random.Generator
) -> tuple[float, float]:
    """Return the p-value, and the share of the mean RDD that shuffled sides do not reach."""
    neighbours = _neighbours(rows)
    divergences: list[Tensor] = []  # that of the true sides comes first

    def statistics(orders: Indices) -> Floats:
        new = is_new[torch.from_numpy(orders)]  # [P, N]
        old_moments = Moments.of(rows, ~new)
        new_moments = Moments.of(rows, new)
        divergence = rdd(*old_moments.against(new_moments)).mean(-1) + _TINY
        divergences.append(divergence)

        marks = new.T.contiguous().float()  # [N, P]
        new_among_neighbours = torch.nn.functional.embedding_bag(neighbours, marks)
        excess = (new_among_neighbours - marks.mean(0)).clamp_min(0)
        largest_excess = excess.square().square().sum(0) ** 0.25  # a soft maximum over the rows
        return torch.stack([divergence.log(), largest_excess], -1).numpy()

    one_block = np.zeros(len(rows), np.intp)
    p_value = p_values(statistics, one_block, shuffles, random).min()
    observed, *by_chance = divergences
    chance_share = torch.cat(by_chance).mean() / observed
    return float(p_value), max(0.0, float(1 - chance_share))


def _neighbours(rows: Tensor) -> Tensor:
    """Find each row's nearest rows by centred cosine, itself among them: [N, K]."""
    units = torch.nn.functional.normalize(rows - rows.mean(0))
    count = min(_NEIGHBOURS, max(2, len(rows) // 4))
    return torch.cat([(block @ units.T).topk(count).indices for block in units.split(_BLOCK_ROWS)])


def _groups(rows: Tensor, side: Tensor, known: Indices | None) -> tuple[Tensor, Tensor]:
    """Number the rows [N] that count as one draw, and those that are copies of one item."""
    found = LookAlikes.among(rows, side)
    groups = found.with_strays()
    if groups.max() + 1 < 2 * ENOUGH_GROUPS:  # so few are kinds of item, not scenes
        groups = found.copies
    # A flood is judged on both sides together, so each of its rows is a draw like any other.
    flood = _is_flood(found.copies, _COPY_FLOOD_SHARE) | _is_flood(groups, _SCENE_FLOOD_SHARE)
    groups = set_apart(groups, flood)
    if known is not None:
        groups = join_groups(torch.from_numpy(known), groups)
    return groups, found.copies


def _is_flood(groups: Tensor, share: float) -> Tensor:  # [N] bool
    sizes = groups.bincount()
    least_size = max(share * len(groups), _FLOOD_ROWS * int(sizes.median()))
    return sizes[groups] >= least_size


def _on_one_side(rows: Tensor, groups: Tensor, copies: Tensor, side: Tensor) -> Tensor:
    """Of the rows that stand for each group on each side, keep one for each group.

    A group on both sides counts for either in turn. If it holds the same item on both, it says
    nothing and is left out; unless one side has hardly any others, as when a folder has grown.
    It then counts for that side, so what was gained is set against all that was there.
    """
    is_one_sided = sizes_of_own(groups[rows]) == 1
    one_sided_counts = side[rows[is_one_sided]].bincount(minlength=2)
    fewer, more = one_sided_counts.sort().values.tolist()

    shared_groups = groups[rows[~is_one_sided & (side[rows] == 0)]]
    sides_of_item = copies[first_of_each(cells(copies, side))].bincount()
    is_repeated = sides_of_item[copies] == 2  # [N]
    is_unchanged = torch.isin(shared_groups, groups[is_repeated])
    counts_for = torch.arange(len(shared_groups)) % 2
    if fewer >= ENOUGH_GROUPS:
        counts_for[is_unchanged] = -1
    elif more >= 2 * fewer + LEAST_EXAMPLES:
        counts_for[is_unchanged] = one_sided_counts.argmin()

    side_of_group = torch.zeros_like(groups)
    side_of_group[shared_groups] = counts_for
    return rows[is_one_sided | (side[rows] == side_of_group[groups[rows]])]


def _log_odds_of_new(rows: Tensor, sides: Moments) -> Tensor:
    """Weigh each value under one normal for each side and dimension: [M, D]."""
    variance: Tensor = sides.variance + 0.01 * sides.variance.mean() + _TINY  # [2, D]
    surprise = ((rows[:, None] - sides.mean).square() / variance + variance.log()) / 2  # [M, 2, D]
    return torch.sub(surprise[:, 0], surprise[:, 1])
