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
)
from clipsel.items import Indices, Vectors
from clipsel.metrics import rdd
from clipsel.moments import Moments
from clipsel.settings import LEAST_EXAMPLES, Settings

_LEAST_PERMUTATIONS = 1000
_NEIGHBOURS = 20
_BLOCK_ROWS = 1024
# A stray copy is no new evidence. But a flood of one scene, as from a stuck camera, is drift.
_FLOOD_SHARE, _SCENE_SHARE = 0.015, 0.2  # of both sides together: for copies, and for look-alikes
_FLOOD_ROWS = 5  # times those of the median group


class Shift:
    """The test of new rows against those of a reference, on some of their dimensions."""

    def __init__(
        self, sides: list[Vectors], known: Indices | None, dimensions: list[int], settings: Settings
    ) -> None:
        random, alpha = np.random.default_rng(settings.seed), settings.alpha
        rows = torch.from_numpy(np.concatenate(sides))
        side = (torch.arange(len(rows)) >= len(sides[0])).long()
        self.groups, copies = _groups(rows, side, known)  # [N]
        # One row stands for each group on each side. Their order is random, as it breaks ties.
        shuffled = torch.from_numpy(random.permutation(len(rows)))
        distinct = shuffled[first_of_each(cells(self.groups, side)[shuffled]).sort().values]
        tested = _on_one_side(distinct, self.groups, copies, side)
        self.tested = old, new = side[tested].bincount(minlength=2).tolist()
        if min(old, new) < LEAST_EXAMPLES or math.comb(old + new, new) < 4 / alpha:
            raise InputError(
                f"{old} and {new} distinct items or groups are too few to show drift "
                f"at --alpha {alpha:g}: give more, and at least {LEAST_EXAMPLES} on each side"
            )
        self.permutations = max(_LEAST_PERMUTATIONS, math.ceil(10 / alpha)) - 1
        kept, is_new = rows[tested][:, dimensions], side[tested] == 1
        self.p_value, beyond_chance = _test(kept, is_new, self.permutations, random)

        self.sides = Moments.by_label(rows[distinct], side[distinct], 2)  # [2, D]
        self.scores = torch.zeros(rows.shape[1], dtype=torch.float64)  # zero where not tested
        self.scores[dimensions] = rdd(*self.sides[0].against(self.sides[1]))[dimensions]
        self.effect = float(self.scores[dimensions].mean()) * beyond_chance
        new_rows = distinct[side[distinct] == 1]  # [M]: one of each group
        self.new_rows = new_rows - len(sides[0])
        self.influence = _log_odds_of_new(rows[new_rows], self.sides)[:, dimensions].sum(-1)  # [M]


def _test(
    rows: Tensor, is_new: Tensor, shuffles: int, random: np.random.Generator
) -> tuple[float, float]:
    """Return the p-value, and the share of the mean RDD that shuffled sides do not reach."""

    def statistics(orders: Indices) -> Floats:
        new = is_new[torch.from_numpy(orders)]  # [P, N]
        divergence = rdd(*Moments.of(rows, ~new).against(Moments.of(rows, new))).mean(-1) + 1e-30
        divergences.append(divergence)
        marks = new.T.contiguous().float()
        excess = torch.nn.functional.embedding_bag(neighbours, marks) - marks.mean(0)  # [N, P]
        largest_excess = excess.clamp_min(0).square().square().sum(0) ** 0.25
        return torch.stack([divergence.log(), largest_excess], -1).numpy()

    # Each row's nearest rows by centred cosine, itself among them: [N, K].
    units = torch.nn.functional.normalize(rows - rows.mean(0))
    count, divergences = min(_NEIGHBOURS, max(2, len(rows) // 4)), list[Tensor]()
    neighbours = torch.cat([(b @ units.T).topk(count).indices for b in units.split(_BLOCK_ROWS)])
    p_value = p_values(statistics, np.zeros(len(rows), np.intp), shuffles, random).min()
    true, *by_chance = divergences
    return float(p_value), max(0.0, float(1 - torch.cat(by_chance).mean() / true))


def _groups(rows: Tensor, side: Tensor, known: Indices | None) -> tuple[Tensor, Tensor]:
    """Number the rows [N] that count as one draw, and those that are copies of one item."""
    found = LookAlikes.among(rows, side)
    groups = found.with_strays()
    if groups.max() + 1 < 2 * ENOUGH_GROUPS:  # so few are kinds of item, not scenes
        groups = found.copies
    # A flood is judged on both sides together, so each of its rows is a draw like any other.
    flood = _is_flood(found.copies, _FLOOD_SHARE) | _is_flood(groups, _SCENE_SHARE)
    groups = set_apart(groups, flood)
    return groups if known is None else join_groups(torch.from_numpy(known), groups), found.copies


def _is_flood(groups: Tensor, share: float) -> Tensor:  # [N] bool
    sizes = groups.bincount()
    return (sizes >= max(share * len(groups), _FLOOD_ROWS * int(sizes.median())))[groups]


def _on_one_side(rows: Tensor, groups: Tensor, copies: Tensor, side: Tensor) -> Tensor:
    """Of the rows that stand for each group on each side, keep one for each group.

    A group on both sides counts for either in turn. If it holds the same item on both, it says
    nothing and is left out; unless one side has hardly any others, as when a folder has grown.
    It then counts for that side, so what was gained is set against all that was there.
    """
    own = groups[rows].bincount()[groups[rows]] == 1
    own_counts = side[rows[own]].bincount(minlength=2)
    fewer, more = own_counts.sort().values.tolist()
    shared = groups[rows[~own & (side[rows] == 0)]]
    repeated = copies[first_of_each(cells(copies, side))].bincount()[copies] == 2
    unchanged = torch.isin(shared, groups[repeated])
    counts_for = torch.arange(len(shared)) % 2
    if fewer >= ENOUGH_GROUPS:
        counts_for[unchanged] = -1
    elif more >= 2 * fewer + LEAST_EXAMPLES:
        counts_for[unchanged] = own_counts.argmin()
    side_of = torch.zeros_like(groups).index_put_((shared,), counts_for)
    return rows[own | (side[rows] == side_of[groups[rows]])]


def _log_odds_of_new(rows: Tensor, sides: Moments) -> Tensor:
    """Weigh each value under one normal for each side and dimension: [M, D]."""
    variance: Tensor = sides.variance + 0.01 * sides.variance.mean() + 1e-30  # [2, D]
    surprise = ((rows[:, None] - sides.mean).square() / variance + variance.log()) / 2  # [M, 2, D]
    return torch.sub(surprise[:, 0], surprise[:, 1])
