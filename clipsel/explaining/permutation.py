"""One permutation test serves words and shortcuts. Related rows count once in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from clipsel.items import Batch, Flags, Indices

Floats = NDArray[np.floating]

# A run may raise a false alarm 5 times in 100. The margin covers groups that were only estimated.
FALSE_ALARM_RATE = 0.035
_SHUFFLES = 2000


@dataclass(frozen=True)
class GroupSample:
    """A sample with one row for each group in each class. Groups that span classes have several."""

    batch: Batch
    classes: list[str]
    labels: Indices  # [U], into `classes`
    groups: Indices  # [U], numbered at random
    spanning: Flags  # [U]: the row's group is also in another class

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

    def significant(self, values: Floats, level: float, random: np.random.Generator) -> Flags:
        """Test which features [U, F] set which class apart from the rest, either way: [C, F].

        This is the max-T test of Westfall and Young: a feature must separate a true class better
        than the best of all features separates any shuffled one. The rows of a spanning group
        change places with each other, and all other rows freely.
        """
        blocks = np.where(self.spanning, self.groups, -1)
        orders = np.tile(np.arange(len(blocks)), (1 + _SHUFFLES, 1))  # the first is the true one
        noise = random.random((_SHUFFLES, len(blocks)))
        orders[1:, np.argsort(blocks)] = np.argsort(blocks + noise, axis=1)
        standard = (values - values.mean(0)) / np.maximum(values.std(0), 1e-6)
        counts = np.bincount(self.labels)
        if len(counts) == 2:  # one product takes all shuffles, and one class mirrors the other
            sums = (self.labels[orders].astype(np.float32) @ standard)[:, None]
        else:
            starts = np.cumsum(counts) - counts
            sums = np.stack([np.add.reduceat(standard[order], starts) for order in orders])
        spreads = np.sqrt(counts * (counts.sum() - counts), dtype=np.float32)[:, None]
        statistics = np.abs(sums) / spreads  # [1 + P, C, F]
        largest = np.sort(statistics.max((1, 2), initial=0))
        beaten = np.searchsorted(largest, statistics[0] * (1 - 1e-4))  # rounding breaks no tie
        return np.asarray(1 - beaten / len(largest) <= level)

    def folds(self, count: int) -> Indices:
        """Return each row's fold [U]. Whole groups take turns, one class after another."""
        turns = {group: turn for turn, group in enumerate(dict.fromkeys(self.groups.tolist()))}
        return np.array([turns[group] % count for group in self.groups.tolist()])


def centred_ranks(values: Floats) -> Floats:
    """Return ranks [U] less their mean. Ties share a rank, and a missing value gets zero."""
    known = ~np.isnan(values)
    ordered = np.sort(values[known])
    below = np.searchsorted(ordered, values, "left")
    above = len(ordered) - np.searchsorted(ordered, values, "right")
    return np.where(known, (below - above) / 2, 0.0)


def auc(values: Floats, inside: Flags) -> float:
    """Return the chance that a row inside has a higher value than one outside; ties count half."""
    pairs = inside.sum() * (~inside).sum()
    return float(0.5 + centred_ranks(values)[inside].sum() / pairs)
