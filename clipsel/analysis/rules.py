"""The masked cosine and the decision rules, in operations that numpy and torch share.

`score` runs them on tensors. `compare` runs them on arrays, and so never imports torch.
Pairs of classes always stand in the order of itertools.combinations.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any  # numpy.ndarray or torch.Tensor

_TINY = 1e-30
_MAX_LOG_ODDS = 30.0
_DUEL_VALUES = 2**22


@dataclass(frozen=True)
class Pairs:
    """Index tables for all pairs among `classes` classes."""

    classes: int

    def __len__(self) -> int:
        return math.comb(self.classes, 2)

    @cached_property
    def first(self) -> NDArray[np.intp]:  # [P]
        return np.triu_indices(self.classes, 1)[0]

    @cached_property
    def second(self) -> NDArray[np.intp]:  # [P]
        return np.triu_indices(self.classes, 1)[1]

    @cached_property
    def index(self) -> NDArray[np.intp]:
        """[C, C]: which pair two classes form. The diagonal is a filler."""
        table = np.zeros((self.classes, self.classes), np.intp)
        table[self.first, self.second] = np.arange(len(self))
        return table + table.T

    @property
    def rows_at_once(self) -> int:
        """How many rows' duels to hold in memory together."""
        return max(1, _DUEL_VALUES // self.classes**2)

    def duels(self, margins: Array) -> Array:
        """Margins [N, P] as each class's lead over each other class: [N, C, C], 0 over itself."""
        leads = margins[:, self.index]
        leads[:, self.second, self.first] = -margins
        leads[:, range(self.classes), range(self.classes)] = 0
        return leads


def masked_lengths(rows: Array, keep: Array) -> Array:
    """The length of each row [N, D] under each 0/1 mask [P, D]: [N, P]."""
    return ((rows * rows) @ keep.T).clip(min=_TINY) ** 0.5


def masked_cosines(rows: Array, centres: Array, keep: Array) -> Array:
    """Cosines of rows [N, D] to centres [P, D], each under its 0/1 mask [P or 1, D]: [N, P]."""
    cut = centres * keep
    centre_lengths = (cut * cut).sum(-1).clip(min=_TINY) ** 0.5
    return (rows @ cut.T / centre_lengths / masked_lengths(rows, keep)).clip(-1, 1)


def cosine_margins(rows: Array, centres: Array, keep: Array, pairs: Pairs) -> Array:
    """The cosine rule: how much nearer each row is to a pair's first class: [N, P]."""
    to_first = masked_cosines(rows, centres[pairs.first], keep)
    return to_first - masked_cosines(rows, centres[pairs.second], keep)


def fitted_margins(rows: Array, weights: Array, bias: Array) -> Array:
    """The fitted rule, with weights [P, D] that are zero outside the mask: [N, P]."""
    return rows @ weights.T + bias


def round_robin(log_odds: Array, pairs: Pairs) -> tuple[Array, Array]:
    """Winners [N] and class probabilities [N, C] from each pair's log-odds [N, P].

    Most duels won decides; then the higher probability; then the earlier class.
    """
    leads = pairs.duels(log_odds)
    # A class's probability is 1 / (1 + the odds of each rival against it).
    strength = 1 / (math.e ** -leads.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)).sum(-1)
    probabilities = strength / strength.sum(-1)[:, None]
    return ((leads > 0).sum(-1) + probabilities / 2).argmax(-1), probabilities
