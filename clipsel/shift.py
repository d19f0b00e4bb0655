"""Tests whether two sets of rows differ, by shuffling them between the sides.

Mean RDD finds a broad change. The neighbour statistic finds a few new rows unlike the rest.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from clipsel.errors import InputError
from clipsel.fit.look_alikes import (
    ENOUGH_GROUPS,
    LookAlikes,
    cells,
    first_of_each,
    join_groups,
    set_apart,
)
from clipsel.fit.moments import Moments
from clipsel.items import Indices, Vectors
from clipsel.metrics import rdd
from clipsel.settings import LEAST_EXAMPLES

_LEAST_PERMUTATIONS = 1000
_PERMUTATIONS_AT_ONCE = 1000
_NEIGHBOURS = 20
_BLOCK_ROWS = 1024
# A stray copy is no new evidence. But a flood of one scene, as from a stuck camera, is drift.
_FLOOD_SHARE, _SCENE_SHARE = 0.015, 0.2  # of both sides together: for copies, and for look-alikes
_FLOOD_ROWS = 5  # times those of the median group


@dataclass(frozen=True)
class Shift:
    p_value: float
    effect: float  # the mean RDD, less what shuffled sets of these sizes give
    permutations: int
    tested: tuple[int, int]  # the rows of each side that were shuffled
    sides: Moments  # [2, D]
    scores: Tensor  # [D]; zero outside the tested dimensions
    groups: Tensor  # [N]: of all the rows given, the reference's first
    new_rows: Tensor  # [M]: one new row of each group
    influence: Tensor  # [M]: log-odds of each for the new side

    @classmethod
    def between(
        cls,
        reference: Vectors,
        new: Vectors,
        known_groups: Indices | None,
        dimensions: list[int],
        alpha: float,
        seed: int,
    ) -> Self:
        generator = torch.Generator().manual_seed(seed)
        rows = torch.cat([torch.from_numpy(reference), torch.from_numpy(new)])
        side = (torch.arange(len(rows)) >= len(reference)).long()
        groups, copies = _groups(rows, side, known_groups)
        # One row stands for each group on each side. Their order is random, as it breaks ties.
        shuffled = torch.randperm(len(rows), generator=generator)
        distinct = shuffled[first_of_each(cells(groups, side)[shuffled]).sort().values]
        tested = _on_one_side(distinct, groups, copies, side)
        is_new = side[tested] == 1
        sizes = int((~is_new).sum()), int(is_new.sum())
        if min(sizes) < LEAST_EXAMPLES or math.comb(sum(sizes), sizes[1]) < 4 / alpha:
            raise InputError(
                f"{sizes[0]} and {sizes[1]} distinct items or groups are too few to show drift "
                f"at --alpha {alpha:g}: give more, and at least {LEAST_EXAMPLES} on each side"
            )
        new_rows = distinct[side[distinct] == 1]
        sides = Moments.by_label(rows[distinct], side[distinct], 2)
        kept = rows[tested][:, dimensions]
        scores = torch.zeros(rows.shape[1], dtype=torch.float64)
        scores[dimensions] = rdd(*sides[0].against(sides[1]))[dimensions]

        count = max(_LEAST_PERMUTATIONS, math.ceil(10 / alpha)) - 1
        neighbours = _neighbours(kept)
        parts = [_statistics(kept, neighbours, is_new[None])]
        for part in torch.arange(count).split(_PERMUTATIONS_AT_ONCE):
            shuffles = [is_new[torch.randperm(len(kept), generator=generator)] for _ in part]
            parts.append(_statistics(kept, neighbours, torch.stack(shuffles)))
        statistics = torch.cat(parts, -1)  # [2, 1 + count]: the real split first
        beyond_chance = 1 - statistics[0, 1:].mean() / statistics[0, 0].clamp_min(1e-30)
        return cls(
            p_value=_p_value(statistics),
            effect=max(0.0, float(scores[dimensions].mean() * beyond_chance)),
            permutations=count,
            tested=sizes,
            sides=sides,
            scores=scores,
            groups=groups,
            new_rows=new_rows - len(reference),
            influence=_log_odds_of_new(rows[new_rows], sides)[:, dimensions].sum(-1),
        )


def _neighbours(rows: Tensor) -> Tensor:
    """Find each row's nearest rows by centred cosine, itself among them: [N, K]."""
    units = torch.nn.functional.normalize(rows - rows.mean(0))
    count = min(_NEIGHBOURS, max(2, len(rows) // 4))
    return torch.cat([(block @ units.T).topk(count).indices for block in units.split(_BLOCK_ROWS)])


def _statistics(rows: Tensor, neighbours: Tensor, is_new: Tensor) -> Tensor:
    """Take mean RDD, and the excess of new rows among neighbours, for each split [S, N]: [2, S]."""
    divergence = rdd(*Moments.of(rows, ~is_new).against(Moments.of(rows, is_new))).mean(-1)
    marks = is_new.T.contiguous().float()
    excess = torch.nn.functional.embedding_bag(neighbours, marks) - marks.mean(0)  # [N, S]
    return torch.stack([divergence, excess.clamp_min(0).square().square().sum(0).double()])


def _p_value(statistics: Tensor) -> float:
    """Give the share of splits that are as extreme as the first, each by its stronger statistic.

    Every split is judged by the same rule, so taking the better of two costs no false alarms.
    """
    lowered = statistics * (1 - 1e-6) - 1e-12  # so that ties count, despite rounding
    beaten = torch.searchsorted(statistics.sort().values, lowered)
    extremity = beaten.amax(0) * statistics.shape[1] + beaten.amin(0)
    return int((extremity >= extremity[0]).sum()) / len(extremity)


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
