"""Whether two sets of rows differ: their mean RDD against that of shuffled sets."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from clipsel.analysis.folds import LEAST_EXAMPLES, find_copies, first_copies
from clipsel.analysis.metrics import rdd
from clipsel.analysis.moments import Moments
from clipsel.errors import InputError
from clipsel.items import Vectors

_LEAST_PERMUTATIONS = 1000
_PERMUTATIONS_AT_ONCE = 1000
# A stray copy is no new evidence. But a flood of one item, as from a stuck camera, is drift.
_FLOOD_SHARE, _FLOOD_COPIES = 0.05, 5


@dataclass(frozen=True)
class Shift:
    p_value: float
    effect: float  # the mean RDD, less what shuffled sets of these sizes give
    permutations: int
    sides: Moments  # [2, D]
    scores: Tensor  # [D]; zero outside the tested dimensions
    new_rows: Tensor  # [M]: the new rows that were tested
    influence: Tensor  # [M]: log-odds of each for the new side

    @classmethod
    def between(
        cls, reference: Vectors, new: Vectors, dimensions: list[int], alpha: float, seed: int
    ) -> Self:
        rows = torch.cat([torch.from_numpy(reference), torch.from_numpy(new)])
        side = (torch.arange(len(rows)) >= len(reference)).long()
        tested = _independent(rows, side)
        rows, is_new = rows[tested], side[tested] == 1
        sizes = int((~is_new).sum()), int(is_new.sum())
        if min(sizes) < LEAST_EXAMPLES or math.comb(sum(sizes), sizes[1]) < 4 / alpha:
            raise InputError(
                f"{sizes[0]} and {sizes[1]} distinct items are too few to show drift at --alpha "
                f"{alpha:g}: give more, and at least {LEAST_EXAMPLES} on each side"
            )
        sides, kept = Moments.of(rows, torch.stack([~is_new, is_new])), rows[:, dimensions]
        scores = torch.zeros(rows.shape[1], dtype=torch.float64)
        scores[dimensions] = rdd(*sides[0].against(sides[1]))[dimensions]
        observed = float(scores[dimensions].mean())

        count = max(_LEAST_PERMUTATIONS, math.ceil(10 / alpha)) - 1
        generator, null = torch.Generator().manual_seed(seed), []
        for part in torch.arange(count).split(_PERMUTATIONS_AT_ONCE):
            members = torch.stack(
                [is_new[torch.randperm(len(kept), generator=generator)] for _ in part]
            )
            null.append(
                rdd(*Moments.of(kept, ~members).against(Moments.of(kept, members))).mean(-1)
            )
        shuffled = torch.cat(null)
        as_large = int(
            (shuffled >= observed * (1 - 1e-9) - 1e-12).sum()
        )  # ties count, despite rounding
        return cls(
            p_value=(as_large + 1) / (count + 1),
            effect=max(0.0, observed - float(shuffled.mean())),
            permutations=count,
            sides=sides,
            scores=scores,
            new_rows=tested[len(reference) :].nonzero()[:, 0],
            influence=_log_odds_of_new(rows[is_new], sides)[:, dimensions].sum(-1),
        )


def _independent(rows: Tensor, side: Tensor) -> Tensor:  # [N] bool
    original = find_copies(rows, side)
    _, group, sizes = (original * 2 + side).unique(return_inverse=True, return_counts=True)
    flood = sizes[group] >= (_FLOOD_SHARE * side.bincount()[side]).clamp_min(_FLOOD_COPIES)
    return first_copies(original, side) | flood


def _log_odds_of_new(rows: Tensor, sides: Moments) -> Tensor:
    """Under one normal for each side and dimension: [M, D]."""
    variance: Tensor = sides.variance + 0.01 * sides.variance.mean() + 1e-30  # [2, D]
    squares = (rows[:, None] - sides.mean).square()  # [M, 2, D]
    surprise = (squares / variance + variance.log()) / 2
    return surprise[:, 0] - surprise[:, 1]
