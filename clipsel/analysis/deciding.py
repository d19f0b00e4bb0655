"""Answering queries from a mask or from class centres, in numpy alone."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from clipsel.analysis.rules import (
    Pairs,
    cosine_margins,
    fitted_margins,
    masked_cosines,
    round_robin,
)
from clipsel.items import Modality, Vectors, unit_rows
from clipsel.mask import Mask
from clipsel.settings import Rule

_CLIP_TEMPERATURE = 100  # how CLIP's training turned cosines into log-odds


class Decisions(NamedTuple):
    winners: NDArray[np.intp]  # [N]
    probabilities: Vectors  # [N]: of each winner
    finals: NDArray[np.intp]  # [N]: the pair of the winner and the runner-up
    log_odds: Vectors  # [N]: in that final
    before: Vectors  # [N, C]
    after: Vectors  # [N, C]: under the final's mask


@dataclass(frozen=True)
class Decider:
    centres: Vectors  # [C, D]
    keep: Vectors  # [P, D] of 0 and 1
    weights: Vectors  # [P, D]
    bias: Vectors  # [P]
    cosine_scale: Vectors  # [P]

    @classmethod
    def of_mask(cls, mask: Mask, modality: Modality) -> Self:
        selections, examples = mask.selections_for(modality), mask.examples[modality]
        keep, weights = np.zeros((2, len(selections), mask.width), np.float32)
        for pair, selection in enumerate(selections):
            keep[pair, selection.dimensions] = 1
            weights[pair, selection.dimensions] = selection.weights
        return cls(
            centres=np.array([examples.means[name] for name in mask.classes], np.float32),
            keep=keep,
            weights=weights,
            bias=np.array([each.bias for each in selections], np.float32),
            cosine_scale=np.array([each.cosine_scale for each in selections], np.float32),
        )

    @classmethod
    def of_centres(cls, centres: Vectors) -> Self:
        """All dimensions, and the nearest centre by either rule."""
        pairs, units = Pairs(len(centres)), np.nan_to_num(unit_rows(centres))
        weights = _CLIP_TEMPERATURE * (units[pairs.first] - units[pairs.second])
        bias = np.zeros(len(pairs), np.float32)
        return cls(centres, np.ones_like(weights), weights, bias, bias + _CLIP_TEMPERATURE)

    def turned_to(self, directions: Vectors) -> Self:
        """The fitted rule along other directions [P, D], midway between the centres."""
        lengths = np.linalg.norm(self.weights, axis=1, keepdims=True)
        weights = np.nan_to_num(unit_rows(directions)) * lengths
        return replace(self, weights=weights, bias=-(weights * self.midpoints).sum(1))

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(len(self.centres))

    def decide(self, rows: Vectors, rule: Rule) -> Decisions:
        step = self.pairs.rows_at_once
        parts = [self._decide(rows[i : i + step], rule) for i in range(0, len(rows), step)]
        return Decisions(*map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def midpoints(self) -> Vectors:  # [P, D]
        return (self.centres[self.pairs.first] + self.centres[self.pairs.second]) / 2

    def _decide(self, rows: Vectors, rule: Rule) -> Decisions:
        if rule == "fitted":
            log_odds = fitted_margins(rows, self.weights, self.bias)
        else:
            log_odds = cosine_margins(rows, self.centres, self.keep, self.pairs) * self.cosine_scale
        winners, probabilities = round_robin(log_odds, self.pairs)
        places = np.arange(len(rows))
        confidence = probabilities[places, winners]
        probabilities[places, winners] = -1
        finals = self.pairs.index[winners, probabilities.argmax(1)]

        before = masked_cosines(rows, self.centres, np.ones_like(self.keep[:1]))
        after = np.empty_like(before)
        for pair in set(finals.tolist()):
            chosen = slice(None) if len(self.pairs) == 1 else finals == pair
            after[chosen] = masked_cosines(rows[chosen], self.centres, self.keep[pair, None])
        return Decisions(winners, confidence, finals, log_odds[places, finals], before, after)
