"""The one cross-validation: each fold is answered by a mask that owes nothing to its labels."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from clipsel.fit.examples import Examples
from clipsel.fit.held_out import HeldOut
from clipsel.fit.selector import Fitter, Tuning, tune
from clipsel.items import Vectors
from clipsel.predict.predictor import Predictor
from clipsel.settings import Rule, Settings

Task = TypeVar("Task")
Result = TypeVar("Result")


class Fold(NamedTuple):
    rows: Tensor  # [n]: those that it holds out
    tuning: Tuning
    masked: Predictor
    unmasked: Predictor  # the same rule on all dimensions


class Validation(NamedTuple):
    held_out: dict[str, HeldOut]  # by their names in Figures
    folds: int

    def in_use(self, rule: Rule) -> HeldOut:
        return self.held_out["fitted" if rule == "fitted" else "after"]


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
    """Answer rows with the mask, all dimensions and random masks, none of which saw them."""
    grouped = examples if whole_groups else examples.ungrouped()
    random = np.random.default_rng(settings.seed)
    held_out = {name: HeldOut(examples, "cosine") for name in ("before", "after", "random")}
    held_out |= {name: HeldOut(examples, "fitted") for name in ("fitted", "fitted_all")}
    folds = []
    for repeat in range(examples.repeats):
        numbers = grouped.split(examples.most_folds, settings.seed, repeat)
        folds += fit_folds(examples, settings, numbers)
    drops_any = any(fold.masked is not fold.unmasked for fold in folds)
    if not drops_any:  # the answers would be the same, and many classes make them slow
        held_out["after"] = held_out["random"] = held_out["before"]
        held_out["fitted_all"] = held_out["fitted"]
    for rows, _, masked, unmasked in folds:
        answering = {
            name: masked.keeping(k) for name, k in compared_masks(masked.keep, random).items()
        }
        answering |= {"fitted": masked, "fitted_all": unmasked}
        for name in answering if drops_any else ("before", "fitted"):
            held_out[name].add(answering[name], rows)
    return Validation(held_out, len(folds) // examples.repeats)


def fit_folds(examples: Examples, settings: Settings, folds: Tensor) -> list[Fold]:
    """Fit a mask without each of the folds [N], with every choice made without it too.

    The choices for the even folds are made within the odd ones, and the other way round. That
    takes two searches in place of one for each fold.
    """

    def fit_half(half: int) -> list[Fold]:
        tuning = tune(examples.subset(folds % 2 != half), settings, for_folds=True)
        own = folds[folds % 2 == half].unique()
        return [_fit_fold(examples, settings, folds == fold, tuning) for fold in own]

    return [fold for half in side_by_side(fit_half, (0, 1)) for fold in half]


def _fit_fold(examples: Examples, settings: Settings, held_out: Tensor, tuning: Tuning) -> Fold:
    fitter = Fitter(examples.subset(~held_out).training, settings)
    centres = fitter.training.moments.means.numpy()
    selections = [own.fit(plan) for own, plan in fitter.for_each(tuning.plans)]
    masked = unmasked = Predictor.of(examples.classes, centres, selections)
    if tuning.unmasked and tuning.plans != [tuning.unmasked]:
        unmasked = Predictor.of(examples.classes, centres, [fitter.fit(tuning.unmasked)])
    return Fold(held_out.nonzero()[:, 0], tuning, masked, unmasked)


def side_by_side(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Run two tasks at a time: a fit is many small steps, which do not fill all the cores."""
    cores = torch.get_num_threads()
    workers = min(cores, 2)
    try:
        with ThreadPoolExecutor(
            workers, "clipsel", torch.set_num_threads, (cores // workers,)
        ) as pool:
            return list(pool.map(work, tasks))
    finally:
        torch.set_num_threads(cores)  # it also sets the number for threads that start later


def compared_masks(keep: Vectors, random: np.random.Generator) -> dict[str, Vectors]:
    """Set 0/1 masks [P, D] beside all dimensions, and beside random masks of their sizes."""
    shuffled = random.permuted(keep, axis=1)
    return {"before": np.ones_like(keep[:1]), "after": keep, "random": shuffled}
