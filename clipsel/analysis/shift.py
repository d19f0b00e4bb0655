"""Whether two sets of rows differ: a permutation test on two statistics.

Mean RDD finds a broad change. Crowding finds a small group of new rows that are unlike the rest.
"""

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
_NEIGHBOURS = 20
_BLOCK_ROWS = 1024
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

        count = max(_LEAST_PERMUTATIONS, math.ceil(10 / alpha)) - 1
        generator, neighbours = torch.Generator().manual_seed(seed), _neighbours(kept)
        parts = [_statistics(kept, neighbours, is_new[None])]
        for part in torch.arange(count).split(_PERMUTATIONS_AT_ONCE):
            shuffles = [is_new[torch.randperm(len(kept), generator=generator)] for _ in part]
            parts.append(_statistics(kept, neighbours, torch.stack(shuffles)))
        statistics = torch.cat(parts, -1)  # [2, 1 + count]: the real split first
        return cls(
            p_value=_p_value(statistics),
            effect=max(0.0, float(statistics[0, 0] - statistics[0, 1:].mean())),
            permutations=count,
            sides=sides,
            scores=scores,
            new_rows=tested[len(reference) :].nonzero()[:, 0],
            influence=_log_odds_of_new(rows[is_new], sides)[:, dimensions].sum(-1),
        )


def _neighbours(rows: Tensor) -> Tensor:
    """Each row's nearest rows by centred cosine, itself among them: [N, K]."""
    units = torch.nn.functional.normalize(rows - rows.mean(0))
    count = min(_NEIGHBOURS, max(2, len(rows) // 4))
    return torch.cat([(block @ units.T).topk(count).indices for block in units.split(_BLOCK_ROWS)])


def _statistics(rows: Tensor, neighbours: Tensor, is_new: Tensor) -> Tensor:
    """Mean RDD and crowding, for each split [S, N]: [2, S]."""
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


def _independent(rows: Tensor, side: Tensor) -> Tensor:  # [N] bool
    original = find_copies(rows, side)
    _, group, sizes = (original * 2 + side).unique(return_inverse=True, return_counts=True)
    flood: Tensor = sizes[group] >= (_FLOOD_SHARE * side.bincount()[side]).clamp_min(_FLOOD_COPIES)
    return first_copies(original, side) | flood


def _log_odds_of_new(rows: Tensor, sides: Moments) -> Tensor:
    """Under one normal for each side and dimension: [M, D]."""
    variance: Tensor = sides.variance + 0.01 * sides.variance.mean() + 1e-30  # [2, D]
    surprise = ((rows[:, None] - sides.mean).square() / variance + variance.log()) / 2  # [M, 2, D]
    return torch.sub(surprise[:, 0], surprise[:, 1])
