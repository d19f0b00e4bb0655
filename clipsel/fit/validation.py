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
from clipsel.fit.ranking import all_pairs
from clipsel.fit.selector import Fitter, Tuning, tune
from clipsel.items import Vectors
from clipsel.predict.predictor import Predictor
from clipsel.predict.statistics import balanced_weights
from clipsel.settings import Rule, Settings

Task = TypeVar("Task")
Result = TypeVar("Result")

_BLOCK_ROWS = 64  # their pairs with all rows stay in the CPU's cache


class Fold(NamedTuple):
    rows: Tensor  # [n]: those that it holds out
    tuning: Tuning
    masked: Predictor
    unmasked: Predictor  # the same rule on all dimensions


class Validation(NamedTuple):
    held_out: dict[str, "HeldOut"]  # by their names in Figures
    folds: int

    def in_use(self, rule: Rule) -> "HeldOut":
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


class HeldOut:
    """One rule's answers. Each row is answered once in each repeat, and counts by its mean."""

    def __init__(self, examples: Examples, rule: Rule) -> None:
        self._examples, self._rule, self._shares = examples, rule, examples.uneven_shares()
        count, classes = len(examples.rows), len(examples.classes)
        self.correct = torch.zeros(count, dtype=torch.float64)
        self.rival = torch.zeros(count, dtype=torch.long)  # the likeliest class but the row's own
        # Log-probabilities of the row's own class and of its rival, as if even and at the shares.
        self.even, self.at_shares = torch.zeros(2, 2, count)
        self.said = torch.zeros(classes, classes + 1)  # at the shares; the last is undecided
        self._confusion = torch.zeros(classes, classes)
        self._pair_correct, self._pair_loss = torch.zeros(2, classes, classes)
        self._rightly_ranked, self._ranked = torch.zeros(2, classes, classes)

    def add(self, predictor: Predictor, rows: Tensor) -> None:
        """Answer one fold's rows [n]."""
        examples, classes = self._examples, len(self._examples.classes)
        labels, weight = examples.labels[rows], 1 / examples.repeats
        found = predictor.margins(examples.rows[rows].numpy(), labels.numpy(), self._rule)
        even, margins = map(torch.from_numpy, found)  # both [n, C]
        at_shares = torch.from_numpy(self._shares.adjusted(found[0])) if self._shares else even
        answers = even.argmax(-1)
        said = answers.where(at_shares.argmax(-1) == answers, classes)
        self.correct[rows] += (answers == labels).double() * weight
        self.rival[rows] = even.scatter(-1, labels[:, None], -torch.inf).argmax(-1)
        own_and_rival = torch.stack([labels, self.rival[rows]], -1)
        self.even[:, rows] += even.gather(-1, own_and_rival).T * weight
        self.at_shares[:, rows] += at_shares.gather(-1, own_and_rival).T * weight
        self.said.index_put_((labels, said), torch.tensor(weight), accumulate=True)
        self._confusion.index_put_((labels, answers), torch.tensor(weight), accumulate=True)

        counts = labels.bincount(minlength=classes).float()
        self._pair_correct.index_add_(0, labels, _step(margins))
        self._pair_loss.index_add_(0, labels, torch.nn.functional.softplus(-margins))
        self._rightly_ranked.index_add_(0, labels, _rightly_ranked(margins, labels).T)
        self._ranked.addr_(counts, counts)

    def confusion(self) -> Tensor:
        """Count the rows by [true class, answer]."""
        table = self._confusion.round().long().fill_diagonal_(0)
        return table + torch.diag(self._examples.labels.bincount() - table.sum(-1))

    @property
    def accuracy(self) -> float:
        return self._balanced_mean(self.correct)

    def overall(self) -> tuple[float, float, float]:
        """Give balanced accuracy, log-loss, and the mean AUC of all pairs (Hand and Till 2001)."""
        auc = (self._rightly_ranked / self._ranked).fill_diagonal_(torch.nan).nanmean()
        return self.accuracy, -self._balanced_mean(self.even[0]), float(auc.nan_to_num(0.5))

    def by_pair(self) -> Tensor:
        """Give the same for every two classes on their own: [3, C, C]."""
        counts = self._examples.labels.bincount()[:, None] * self._examples.repeats
        means = torch.stack([self._pair_correct, self._pair_loss]) / counts
        aucs = (self._rightly_ranked / self._ranked).nan_to_num(0.5)
        return torch.cat([(means + means.mT) / 2, aucs[None]])

    def hardest_pairs(self) -> Tensor:
        """List all pairs [P, 2], the least accurate first; of equals, by their log-loss."""
        pairs = all_pairs(len(self._examples.classes))
        accuracy, loss, _ = self.by_pair()[:, pairs[:, 0], pairs[:, 1]]
        by_loss = loss.argsort(descending=True, stable=True)
        return pairs[by_loss[accuracy[by_loss].argsort(stable=True)]]

    def _balanced_mean(self, values: Tensor) -> float:
        return float(balanced_weights(self._examples.labels.numpy()) @ values.numpy())


def _rightly_ranked(margins: Tensor, labels: Tensor) -> Tensor:
    """Count the rows of each class that are ranked rightly against each row: [C, n].

    Two rows of different classes are, if their margins [n, C] sum to more than 0.
    """
    against_class = margins.T.contiguous()
    counts = torch.zeros_like(against_class)
    for block, own in zip(margins.split(_BLOCK_ROWS), labels.split(_BLOCK_ROWS), strict=True):
        sums = block.index_select(1, labels) + against_class[own]  # [block, n]
        counts.index_add_(0, own, _step(sums))
    return counts


def _step(margins: Tensor) -> Tensor:
    """Give 1 over zero, 0 under it, and a half for a tie."""
    return margins.sign().add_(1).div_(2)
