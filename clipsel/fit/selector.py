"""What chooses a mask's dimensions and fits its rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from clipsel.fit.folds import Folds
from clipsel.selection import AnySelection

# Under 16 dimensions a mask is brittle, however well it does on the examples.
CANDIDATE_SIZES = (16, 24, 32, 48, 64, 96, 128)


@dataclass(frozen=True)
class Choice:
    """What a selector makes of one training set."""

    selections: Sequence[AnySelection]
    unmasked: Sequence[AnySelection]  # the same rule on all dimensions
    centres: Tensor  # [C, D]
    shorter: tuple[int, float] | None = None  # a size that was passed over, and its cost


class Selector(Protocol):
    """Made for one set of examples."""

    @property
    def repeats(self) -> Sequence[Folds]:
        """The dealings of the examples to cross-validate on."""

    def choose(self) -> Choice:
        """From all the examples."""

    def choose_in_folds(self, folds: Folds) -> Iterator[Choice]:
        """From each fold's training rows.

        A fold's size, rule and calibration rest on how those same rows fared when they were held
        out by the other folds, never on the answers to its own held-out rows.
        """
