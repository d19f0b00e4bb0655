"""Cross-validation: each fold's mask answers its held-out rows, as it would answer a user."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clipsel.fit.examples import Examples
from clipsel.fit.folds import Folds
from clipsel.fit.held_out import HeldOut
from clipsel.fit.look_alikes import first_of_each
from clipsel.fit.selector import Selector
from clipsel.fit.separation import mean_cosines
from clipsel.fit.threads import torch_alone
from clipsel.predict.predictor import Predictor

_RANDOM_MASKS = 8  # in all, shared among the pairs and the repeats: one draw alone is noisy
_COSINE_NAMES = ("before", "after", "random")


@dataclass(frozen=True)
class Validation:
    held_out: dict[str, HeldOut]  # by their names in Figures
    cosines: dict[str, Tensor]  # [2, C, C], as mean_cosines gives them
    cosine_folds: list[tuple[Tensor, Tensor]]  # of one repeat: the 0/1 masks, and the rows
    folds: int
    repeats: int


@torch_alone()
def cross_validate(examples: Examples, selector: Selector, seed: int) -> Validation:
    held_out = {name: HeldOut(examples, "cosine") for name in _COSINE_NAMES}
    held_out |= {name: HeldOut(examples, "fitted") for name in ("fitted", "fitted_all")}
    repeats, random = selector.repeats, np.random.default_rng(seed)
    draws = math.ceil(_RANDOM_MASKS / math.comb(len(examples.classes), 2) / len(repeats))
    cosines = _Cosines(examples)
    # Answers need all the training rows they can get, and `within` two held-out ones.
    thin = examples.group_counts.median() <= repeats[0].count

    for folds in repeats:
        for rows, masked, unmasked in _predictors(examples, selector, folds):
            held_out["fitted"].add(masked, rows)
            held_out["fitted_all"].add(unmasked, rows)
            for name, keep in _masks(masked, draws, random):
                held_out[name].add(masked.keeping(keep), rows)
                if not thin:
                    cosines.add(name, keep, rows)
    for folds in repeats if thin else ():
        for rows, masked, _ in _predictors(examples, selector, folds.paired()):
            for name, keep in _masks(masked, draws, random):
                cosines.add(name, keep, rows)
    shown = cosines.masked_folds[: len(cosines.masked_folds) // len(repeats)]
    return Validation(held_out, cosines.means(), shown, repeats[0].count, len(repeats))


def _predictors(
    examples: Examples, selector: Selector, folds: Folds
) -> Iterator[tuple[Tensor, Predictor, Predictor]]:
    """Each fold's held-out rows, its mask, and the same rule on all dimensions."""
    for rows, choice in zip(folds.held_out, selector.choose_in_folds(folds), strict=True):
        centres = choice.centres.numpy()
        masked = Predictor.of(examples.classes, centres, choice.selections)
        unmasked = Predictor.of(examples.classes, centres, choice.unmasked)
        yield rows.nonzero()[:, 0], masked, unmasked


def _masks(
    masked: Predictor, draws: int, random: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    yield "before", np.ones_like(masked.keep[:1])
    yield "after", masked.keep
    for _ in range(draws):
        yield "random", random.permuted(masked.keep, axis=1)


class _Cosines:
    """Means over the folds that have rows for them."""

    def __init__(self, examples: Examples) -> None:
        self._examples, classes = examples, len(examples.classes)
        self._sums = {name: torch.zeros(2, classes, classes) for name in _COSINE_NAMES}
        self._counts = {name: torch.zeros(2, classes, classes) for name in _COSINE_NAMES}
        self.masked_folds: list[tuple[Tensor, Tensor]] = []

    def add(self, name: str, keep: np.ndarray, rows: Tensor) -> None:
        examples, classes = self._examples, len(self._examples.classes)
        # Two rows of one group would raise `within`, whatever their class.
        rows = rows[first_of_each(examples.groups[rows] * classes + examples.labels[rows])]
        mask = torch.from_numpy(keep)
        found = mean_cosines(examples.rows[rows], examples.labels[rows], mask, classes)
        self._sums[name] += found.nan_to_num()
        self._counts[name] += ~found.isnan()
        if name == "after":
            self.masked_folds.append((mask, rows))

    def means(self) -> dict[str, Tensor]:
        return {name: self._sums[name] / self._counts[name] for name in _COSINE_NAMES}
