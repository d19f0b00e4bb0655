"""The pairs of classes in a one-vs-one mask, in the order of itertools.combinations."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clipsel.items import Indices, Vectors


@dataclass(frozen=True)
class Pairs:
    classes: int

    def __len__(self) -> int:
        return math.comb(self.classes, 2)

    @cached_property
    def first(self) -> Indices:  # [P]
        return np.triu_indices(self.classes, 1)[0]

    @cached_property
    def second(self) -> Indices:  # [P]
        return np.triu_indices(self.classes, 1)[1]

    @cached_property
    def index(self) -> Indices:
        """[C, C]: which pair two classes form. The diagonal is a filler."""
        table = np.zeros((self.classes, self.classes), np.intp)
        table[self.first, self.second] = np.arange(len(self))
        return table + table.T

    @cached_property
    def side(self) -> Vectors:
        """[C, C]: 1 where the row's class is the first of the pair, -1 where the second."""
        classes = np.arange(self.classes, dtype=np.float32)
        return np.asarray(np.sign(classes - classes[:, None]))

    def couple(self, log_odds: Vectors) -> Vectors:
        """Each pair's log-odds [N, P] as class scores [N, C], by the rule of Price et al. (1995).

        A class's probability is in proportion to 1 / (1 + the odds of each rival against it).
        """
        if self.classes == 2:
            return log_odds * np.array([0.5, -0.5], np.float32)
        against = -log_odds[:, self.index] * self.side  # [N, C, C]; the diagonal is the 1
        return -log_sum_exp(against)


def log_sum_exp(values: Vectors) -> Vectors:
    """Along the last axis."""
    largest = values.max(-1)
    return np.asarray(largest + np.log(np.exp(values - largest[..., None]).sum(-1)))
