"""Whether two sets of rows differ: a permutation test on two statistics.

Mean RDD finds a broad change. The neighbour statistic finds a few new rows unlike the rest.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from clipsel.errors import InputError
from clipsel.fit.divergences import rdd
from clipsel.fit.look_alikes import LookAlikes, first_of_each, join_groups
from clipsel.fit.moments import Moments
from clipsel.items import Indices, Vectors
from clipsel.settings import LEAST_EXAMPLES

_LEAST_PERMUTATIONS = 1000
_PERMUTATIONS_AT_ONCE = 1000
_LEAST_GROUPS = 8  # on a side: fewer could hardly show drift
_NEIGHBOURS = 20
_BLOCK_ROWS = 1024
# A stray copy is no new evidence. But a flood of one item, as from a stuck camera, is drift.
_FLOOD_SHARE = 0.015  # of both sides together
_FLOOD_COPIES = 5  # times those of the median item


@dataclass(frozen=True)
class Shift:
    p_value: float
    effect: float  # the mean RDD, less what shuffled sets of these sizes give
    permutations: int
    sides: Moments  # [2, D]
    scores: Tensor  # [D]; zero outside the tested dimensions
    groups: Tensor  # [N]: of all the rows given, the reference's first
    new_rows: Tensor  # [M]: the new rows that were tested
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
        groups = _groups(rows, side, known_groups)
        # One row stands for each group on each side. Their order is random, as it breaks ties.
        shuffled = torch.randperm(len(rows), generator=generator)
        tested = shuffled[first_of_each((groups * 2 + side)[shuffled]).sort().values]
        rows, is_new = rows[tested], side[tested] == 1
        sizes = int((~is_new).sum()), int(is_new.sum())
        if min(sizes) < LEAST_EXAMPLES or math.comb(sum(sizes), sizes[1]) < 4 / alpha:
            raise InputError(
                f"{sizes[0]} and {sizes[1]} distinct items or groups are too few to show drift "
                f"at --alpha {alpha:g}: give more, and at least {LEAST_EXAMPLES} on each side"
            )
        sides, kept = Moments.of(rows, torch.stack([~is_new, is_new])), rows[:, dimensions]
        scores = torch.zeros(rows.shape[1], dtype=torch.float64)
        scores[dimensions] = rdd(*sides[0].against(sides[1]))[dimensions]

        count = max(_LEAST_PERMUTATIONS, math.ceil(10 / alpha)) - 1
        neighbours = _neighbours(kept)
        parts = [_statistics(kept, neighbours, is_new[None])]
        for part in torch.arange(count).split(_PERMUTATIONS_AT_ONCE):
            shuffles = _shuffles(groups[tested], is_new, len(part), generator)
            parts.append(_statistics(kept, neighbours, shuffles))
        statistics = torch.cat(parts, -1)  # [2, 1 + count]: the real split first
        return cls(
            p_value=_p_value(statistics),
            effect=max(0.0, float(statistics[0, 0] - statistics[0, 1:].mean())),
            permutations=count,
            sides=sides,
            scores=scores,
            groups=groups,
            new_rows=tested[is_new] - len(reference),
            influence=_log_odds_of_new(rows[is_new], sides)[:, dimensions].sum(-1),
        )


def _neighbours(rows: Tensor) -> Tensor:
    """Each row's nearest rows by centred cosine, itself among them: [N, K]."""
    units = torch.nn.functional.normalize(rows - rows.mean(0))
    count = min(_NEIGHBOURS, max(2, len(rows) // 4))
    return torch.cat([(block @ units.T).topk(count).indices for block in units.split(_BLOCK_ROWS)])


def _statistics(rows: Tensor, neighbours: Tensor, is_new: Tensor) -> Tensor:
    """Mean RDD, and the excess of new rows among neighbours, for each split [S, N]: [2, S]."""
    divergence = rdd(*Moments.of(rows, ~is_new).against(Moments.of(rows, is_new))).mean(-1)
    marks = is_new.T.contiguous().float()
    excess = torch.nn.functional.embedding_bag(neighbours, marks) - marks.mean(0)  # [N, S]
    return torch.stack([divergence, excess.clamp_min(0).square().square().sum(0).double()])


def _p_value(statistics: Tensor) -> float:
    """How many splits are as extreme as the first, in whichever statistic each is most extreme.

    Every split is judged by the same rule, so taking the better of two costs no false alarms.
    """
    lowered = statistics * (1 - 1e-6) - 1e-12  # so that ties count, despite rounding
    beaten = torch.searchsorted(statistics.sort().values, lowered)
    extremity = beaten.amax(0) * statistics.shape[1] + beaten.amin(0)
    return int((extremity >= extremity[0]).sum()) / len(extremity)


def _groups(rows: Tensor, side: Tensor, known: Indices | None) -> Tensor:  # [N]
    found = LookAlikes.among(rows, side, _LEAST_GROUPS)
    groups = found.groups if known is None else join_groups(torch.from_numpy(known), found.groups)
    # A flood is judged on both sides together, so each of its copies is a draw like any other.
    copies = found.copies.bincount()
    flood = copies >= max(_FLOOD_SHARE * len(rows), _FLOOD_COPIES * int(copies.median()))
    return (len(rows) + torch.arange(len(rows))).where(flood[found.copies], groups)


def _shuffles(groups: Tensor, is_new: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Other splits [count, N]. A group with a row on each side has the two swapped, or not."""
    on_both_sides = groups.bincount()[groups] == 2
    alone = (~on_both_sides).nonzero()[:, 0]
    _, pair = groups[on_both_sides].unique(return_inverse=True)
    splits = is_new.repeat(count, 1)
    for split in splits:
        split[alone] = is_new[alone[torch.randperm(len(alone), generator=generator)]]
    swapped = torch.rand(count, len(pair) // 2, generator=generator) < 0.5
    splits[:, on_both_sides] ^= swapped[:, pair]
    return splits


def _log_odds_of_new(rows: Tensor, sides: Moments) -> Tensor:
    """Under one normal for each side and dimension: [M, D]."""
    variance: Tensor = sides.variance + 0.01 * sides.variance.mean() + 1e-30  # [2, D]
    surprise = ((rows[:, None] - sides.mean).square() / variance + variance.log()) / 2  # [M, 2, D]
    return torch.sub(surprise[:, 0], surprise[:, 1])
