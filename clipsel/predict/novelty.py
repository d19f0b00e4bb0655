"""Whether an item lies outside all the classes."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from clipsel.items import Flags, Vectors, unit_rows

# Of the way from the best background word down to the median one. It is cautious, since labels
# such as "indoor" and "outdoor" fit a picture no better than the median word does.
_LABEL_SHORTFALL = 1.1


class Novelty(Protocol):
    def is_unrelated(self, rows: Vectors) -> Flags: ...


@dataclass(frozen=True)
class Balls:
    """With examples: an item must lie within some class's radius of that class's mean."""

    centres: Vectors  # [C, D]
    radii: Vectors  # [C]

    def is_unrelated(self, rows: Vectors) -> Flags:
        squared = 1 + (self.centres**2).sum(1) - 2 * rows @ self.centres.T  # rows have length 1
        return np.asarray((squared > self.radii**2).all(1))


@dataclass(frozen=True)
class Background:
    """With words alone: some label must fit a picture about as well as an everyday word does."""

    labels: Vectors  # [C, D]
    words: Vectors  # [W, D]

    def is_unrelated(self, rows: Vectors) -> Flags:
        best_label = (rows @ unit_rows(self.labels).T).max(1)
        cosines = rows @ unit_rows(self.words).T
        best, median = cosines.max(1), np.median(cosines, axis=1)
        return np.asarray(best - best_label > _LABEL_SHORTFALL * (best - median))
