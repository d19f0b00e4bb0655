"""Rows that count as separate evidence, and the shuffles of their labels that keep to groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from clipsel.items import Batch

Indices = NDArray[np.intp]
Floats = NDArray[np.floating]

# A run may raise a false alarm 5 times in 100. The margin covers groups that were only estimated.
FALSE_ALARM_RATE = 0.035
SHUFFLES = 2000


@dataclass(frozen=True)
class Sample:
    """One row for each group in each class. Groups that span classes have several."""

    batch: Batch
    classes: list[str]
    labels: Indices  # [U], into `classes`
    groups: Indices  # [U], numbered at random
    spanning: NDArray[np.bool_]  # [U]: the row's group is also in another class

    @classmethod
    def of(
        cls,
        batch: Batch,
        groups: NDArray[np.integer],
        classes: Sequence[str],
        most_per_class: int,
        random: np.random.Generator,
    ) -> Self:
        distinct, numbered = np.unique(groups, return_inverse=True)
        numbered = random.permutation(len(distinct))[numbered]
        by_class, chosen = batch.rows_by("label"), []
        for name in classes:
            rows = random.permutation(by_class[name])
            _, firsts = np.unique(numbered[rows], return_index=True)
            chosen.append(rows[firsts])  # by group, so that all classes keep the same groups
        classes_in_group = np.bincount(numbered[np.concatenate(chosen)])
        chosen = [rows[:most_per_class] for rows in chosen]
        kept = np.concatenate(chosen)
        labels = np.repeat(np.arange(len(classes)), [len(rows) for rows in chosen])
        spanning = classes_in_group[numbered[kept]] > 1
        return cls(batch.take(kept.tolist()), list(classes), labels, numbered[kept], spanning)

    def shuffles(self, count: int, random: np.random.Generator) -> Indices:
        """Orders of the rows [1 + count, U], of which the first is the true one.

        The rows of a spanning group change places with each other, and all other rows freely.
        """
        blocks = np.where(self.spanning, self.groups, -1)
        orders = np.empty((1 + count, len(blocks)), np.intp)
        orders[0] = np.arange(len(blocks))
        noise = random.random((count, len(blocks)))
        orders[1:, np.argsort(blocks)] = np.argsort(blocks + noise, axis=1)
        return orders

    def folds(self, count: int) -> Indices:
        """Each row's fold [U]. Groups are dealt out whole, one class after another."""
        turns = {group: turn for turn, group in enumerate(dict.fromkeys(self.groups.tolist()))}
        return np.array([turns[group] % count for group in self.groups.tolist()])


def p_values(shuffled: Floats, observed: Floats) -> Floats:
    """The share of `shuffled` [P] that is at least each observed value, rounding aside."""
    below = np.searchsorted(np.sort(shuffled), observed - 1e-4 * np.abs(observed))
    return np.asarray(1 - below / len(shuffled))


def centred_ranks(values: Floats) -> Floats:
    """Ranks [U] less their mean. Ties share a rank, and a missing value takes the middle one."""
    known = ~np.isnan(values)
    ordered = np.sort(values[known])
    below = np.searchsorted(ordered, values, "left")
    above = len(ordered) - np.searchsorted(ordered, values, "right")
    return np.where(known, (below - above) / 2, 0.0)


def auc(values: Floats, inside: NDArray[np.bool_]) -> float:
    """The chance that a row inside has a higher value than one outside; ties count half."""
    pairs = inside.sum() * (~inside).sum()
    return float(0.5 + centred_ranks(values)[inside].sum() / pairs)
