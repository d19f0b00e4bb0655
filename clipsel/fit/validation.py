"""The one cross-validation: each fold is answered by a mask that owes nothing to its labels."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from clipsel.fit.examples import Examples
from clipsel.fit.held_out import HeldOut, mean_cosines
from clipsel.fit.look_alikes import first_of_each, groups_by_class
from clipsel.fit.selector import Fitter, Tuning, tune
from clipsel.items import Vectors
from clipsel.predict.predictor import Predictor
from clipsel.settings import Rule, Settings

Task = TypeVar("Task")
Result = TypeVar("Result")

_LEAST_FOLDS, _MOST_FOLDS = 4, 10
_MOST_FOLD_WORK = 2 * 10**11  # folds x rows x dimensions²: it binds only for very wide vectors
_MOST_PAIR_FOLDS = 8  # two classes lose less by each row that is held out
_RANDOM_MASKS = 8  # in all, shared among the pairs and the repeats: one draw alone is noisy
_COSINE_NAMES = ("before", "after", "random")


class Fold(NamedTuple):
    rows: Tensor  # [n]: those that it holds out
    tuning: Tuning
    masked: Predictor
    unmasked: Predictor  # the same rule on all dimensions


@dataclass(frozen=True)
class Validation:
    held_out: dict[str, HeldOut]  # by their names in Figures
    cosines: dict[str, Tensor]  # [2, C, C], as mean_cosines gives them
    cosine_folds: list[tuple[Vectors, Tensor]]  # of one repeat: the 0/1 masks, and the rows
    folds: int
    repeats: int

    def in_use(self, rule: Rule) -> HeldOut:
        return self.held_out["fitted" if rule == "fitted" else "after"]


def fit_folds(examples: Examples, settings: Settings, folds: Tensor) -> list[Fold]:
    """Fit a mask without each of the folds [N], with every choice made without it too.

    The choices for the even folds are made within the odd ones, and the other way round. That
    takes two searches in place of one for each fold.
    """

    def fit_half(half: int) -> list[Fold]:
        tuning = tune(examples.subset(folds % 2 != half), settings, for_folds=True)
        own = folds[folds % 2 == half].unique()
        return [_fit_fold(examples, settings, folds == fold, tuning) for fold in own]

    return [fold for half in _side_by_side(fit_half, (0, 1)) for fold in half]


def _fit_fold(examples: Examples, settings: Settings, held_out: Tensor, tuning: Tuning) -> Fold:
    fitter = Fitter(examples.subset(~held_out).training, settings)
    centres = fitter.training.moments.means.numpy()
    selections = [own.fit(plan) for own, plan in fitter.for_each(tuning.plans)]
    masked = unmasked = Predictor.of(examples.classes, centres, selections)
    if tuning.unmasked and tuning.plans != [tuning.unmasked]:
        unmasked = Predictor.of(examples.classes, centres, [fitter.fit(tuning.unmasked)])
    return Fold(held_out.nonzero()[:, 0], tuning, masked, unmasked)


@contextmanager
def torch_alone() -> Iterator[None]:
    """Give numpy one thread: its idle ones spin after each product, and would starve torch's."""
    # The limit holds for the whole process, so two threads could not both undo it.
    is_main = threading.current_thread() is threading.main_thread()
    with threadpool_limits({"libscipy_openblas": 1}) if is_main else nullcontext():
        yield


@torch_alone()
def cross_validate(
    examples: Examples, settings: Settings, *, whole_groups: bool = True
) -> Validation:
    """Measure the mask, all dimensions and random masks on rows that each did not see."""
    classes, dealt = len(examples.classes), examples if whole_groups else examples.ungrouped()
    repeats = examples.repeats
    draws = math.ceil(_RANDOM_MASKS / math.comb(classes, 2) / repeats)
    random = np.random.default_rng(settings.seed)
    shares = examples.uneven_shares()
    held_out = {name: HeldOut(examples, "cosine", shares) for name in _COSINE_NAMES}
    held_out |= {name: HeldOut(examples, "fitted", shares) for name in ("fitted", "fitted_all")}
    cosines = _Cosines(dealt)

    for repeat in range(repeats):
        numbers = dealt.deal(_fold_count(examples), settings.seed, repeat)
        folds = wide_folds = fit_folds(examples, settings, numbers)
        for fold in folds:
            held_out["fitted"].add(fold.masked, fold.rows)
            held_out["fitted_all"].add(fold.unmasked, fold.rows)
            for name, keep in _masks(fold.masked, draws, random):
                held_out[name].add(fold.masked.keeping(keep), fold.rows)
        # Answers need all the training rows that they can get, and `within` two held-out ones.
        if len(folds) >= groups_by_class(dealt.fold_groups, examples.labels).median() > 2:
            wide = numbers % (4 if len(folds) >= 8 else 2)
            tunings = folds[0].tuning, folds[-1].tuning  # for the even folds, and for the odd
            wide_folds = [
                _fit_fold(examples, settings, wide == each, tunings[int(each) % 2])
                for each in wide.unique()
            ]
        for fold in wide_folds:
            for name, keep in _masks(fold.masked, draws, random):
                cosines.add(name, keep, fold.rows)
    shown = cosines.masked_folds[: len(wide_folds)]
    return Validation(held_out, cosines.means(), shown, len(folds), repeats)


def _fold_count(examples: Examples) -> int:
    most = _MOST_FOLDS if len(examples.classes) > 2 else _MOST_PAIR_FOLDS
    affordable = _MOST_FOLD_WORK // (len(examples.rows) * examples.width**2)
    return min(most, max(_LEAST_FOLDS, affordable))


def _masks(
    masked: Predictor, draws: int, random: np.random.Generator
) -> Iterator[tuple[str, Vectors]]:
    yield "before", np.ones_like(masked.keep[:1])
    yield "after", masked.keep
    for _ in range(draws):
        yield "random", random.permuted(masked.keep, axis=1)


class _Cosines:
    """Averages the cosines over the folds that have rows for them."""

    def __init__(self, examples: Examples) -> None:
        self._examples, classes = examples, len(examples.classes)
        self._sums = {name: torch.zeros(2, classes, classes) for name in _COSINE_NAMES}
        self._counts = {name: torch.zeros(2, classes, classes) for name in _COSINE_NAMES}
        self.masked_folds: list[tuple[Vectors, Tensor]] = []

    def add(self, name: str, keep: Vectors, rows: Tensor) -> None:
        examples, classes = self._examples, len(self._examples.classes)
        # Two rows of one group would raise the cosine within a class, or between two.
        rows = rows[np.random.default_rng(0).permutation(len(rows))]
        rows = rows[first_of_each(examples.fold_groups[rows])]
        mask = torch.from_numpy(keep)
        found = mean_cosines(examples.rows[rows], examples.labels[rows], mask, classes)
        self._counts[name] += ~found.isnan()
        self._sums[name] += found.nan_to_num_()
        if name == "after":
            self.masked_folds.append((keep, rows))

    def means(self) -> dict[str, Tensor]:
        return {name: self._sums[name] / self._counts[name] for name in _COSINE_NAMES}


def _side_by_side(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """A fit is many small steps, so sharing out the cores beats all cores on one task."""
    cores = torch.get_num_threads()
    workers = min(cores, len(tasks))
    try:
        with ThreadPoolExecutor(
            workers, "clipsel", torch.set_num_threads, (cores // workers,)
        ) as pool:
            return list(pool.map(work, tasks))
    finally:
        torch.set_num_threads(cores)  # it also sets the number for threads that start later
