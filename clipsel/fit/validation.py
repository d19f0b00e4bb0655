"""The one cross-validation: each fold is answered by a mask that owes nothing to its labels."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from clipsel.fit.examples import Examples
from clipsel.fit.ranking import all_pairs
from clipsel.fit.selector import Fitter, Plan, Tuning, tune
from clipsel.items import Vectors
from clipsel.predict.predictor import Predictor, track_records
from clipsel.predict.shares import choose
from clipsel.predict.statistics import Floats, balanced_weights
from clipsel.predict.track_record import TrackRecord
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

    def unmasked(self, rule: Rule) -> "HeldOut":
        return self.held_out["fitted_all" if rule == "fitted" else "before"]


@contextmanager
def torch_alone() -> Iterator[None]:
    """Give numpy one thread: its idle ones spin after each product, and would starve torch's."""
    # The limit holds for the whole process, so two threads could not both undo it.
    is_main = threading.current_thread() is threading.main_thread()
    with threadpool_limits({"libscipy_openblas": 1}) if is_main else nullcontext():
        yield


@torch_alone()
def cross_validate(
    examples: Examples,
    settings: Settings,
    shares: Floats | None = None,
    *,
    whole_groups: bool = True,
) -> Validation:
    """Answer rows with the mask, all dimensions and random masks, none of which saw them.

    With `shares` [C], the rule in use answers at those.
    """
    grouped = examples if whole_groups else examples.ungrouped()
    folds = []
    for repeat in range(examples.repeats):
        numbers = grouped.split(examples.most_folds, settings.seed, repeat)
        folds += fit_folds(examples, settings, numbers)

    fitted_shares = shares if settings.rule == "fitted" else None
    cosine_shares = shares if settings.rule == "cosine" else None
    # A rare class is often the nearest by mistake, which must not make a label suspect.
    suspect_shares = examples.uneven_shares()
    held_out = {
        "before": HeldOut(examples, "cosine", cosine_shares),
        "fitted_all": HeldOut(examples, "fitted", fitted_shares, suspect_shares),
    }
    drops_any = any(fold.masked is not fold.unmasked for fold in folds)
    if drops_any:
        held_out["after"] = HeldOut(examples, "cosine", cosine_shares)
        held_out["random"] = HeldOut(examples, "cosine")
        held_out["fitted"] = HeldOut(examples, "fitted", fitted_shares)
    else:  # the answers would be the same, and many classes make them slow
        held_out["after"] = held_out["random"] = held_out["before"]
        held_out["fitted"] = held_out["fitted_all"]

    random = np.random.default_rng(settings.seed)
    for fold in folds:
        held_out["before"].add(fold.unmasked, fold.rows)
        held_out["fitted_all"].add(fold.unmasked, fold.rows)
        if drops_any:
            shuffled = compared_masks(fold.masked.keep, random)["random"]
            held_out["after"].add(fold.masked, fold.rows)
            held_out["random"].add(fold.masked.keeping(shuffled), fold.rows)
            held_out["fitted"].add(fold.masked, fold.rows)
    return Validation(held_out, len(folds) // examples.repeats)


def fit_folds(examples: Examples, settings: Settings, folds: Tensor) -> list[Fold]:
    """Fit a mask without each of the folds [N], with every choice made without it too.

    The choices for the even folds are made within the odd ones, and the other way round. That
    takes two searches in place of one for each fold.
    """

    def fit_half(half: int) -> list[Fold]:
        tuning = tune(examples.subset(folds % 2 != half), settings, for_folds=True)
        counts = examples.labels.bincount().tolist()
        records = track_records(counts, tuning.held_out)
        unmasked_records = track_records(counts, (tuning.unmasked or tuning).held_out)
        fitted = []
        for number in folds[folds % 2 == half].unique():
            is_held_out = folds == number
            fitter = Fitter(examples.subset(~is_held_out).training, settings)
            masked = unmasked = _predictor(fitter, tuning.plans, records)
            if tuning.unmasked:
                unmasked = _predictor(fitter, tuning.unmasked.plans, unmasked_records)
            fitted.append(Fold(is_held_out.nonzero()[:, 0], tuning, masked, unmasked))
        return fitted

    return [fold for half in side_by_side(fit_half, (0, 1)) for fold in half]


def _predictor(fitter: Fitter, plans: list[Plan], records: dict[str, TrackRecord]) -> Predictor:
    selections = [each.fit(plan) for each, plan in fitter.for_each(plans)]
    centres = fitter.training.moments.means.numpy()
    predictor = Predictor.of(fitter.training.classes, centres, selections)
    return replace(predictor, track_records=records)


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

    def __init__(
        self,
        examples: Examples,
        rule: Rule,
        shares: Floats | None = None,
        suspect_shares: Floats | None = None,
    ) -> None:
        """Rows are answered at `shares` [C], and their labels doubted at `suspect_shares`."""
        self._examples = examples
        self._rule = rule
        self._shares = shares
        self._suspect_shares = suspect_shares
        count = len(examples.rows)
        classes = len(examples.classes)
        self.nearest_right = torch.zeros(count, dtype=torch.float64)
        self.right = torch.zeros(count, dtype=torch.float64)
        self.said = torch.zeros(classes, classes + 1)  # by true class; the last is undecided
        self.rival = torch.zeros(count, dtype=torch.long)  # the likeliest class but the row's own
        self.even = torch.zeros(2, count)  # the log-probabilities of its own class and its rival
        self.at_suspect_shares = torch.zeros(2, count)
        self._pair_correct = torch.zeros(classes, classes)
        self._pair_loss = torch.zeros(classes, classes)
        self.rightly_ranked = torch.zeros(classes, classes)
        self._ranked = torch.zeros(classes, classes)

    def add(self, predictor: Predictor, rows: Tensor) -> None:
        """Answer one fold's rows [n]."""
        classes = len(self._examples.classes)
        weight = 1 / self._examples.repeats
        labels = self._examples.labels[rows]
        vectors = self._examples.rows[rows].numpy()
        log_probabilities, log_odds = predictor.margins(vectors, labels.numpy(), self._rule)

        def at(shares: Floats | None) -> Vectors:
            if shares is None:
                return log_probabilities
            return predictor.track_record(self._rule).at_shares(log_probabilities, shares)

        even = torch.from_numpy(log_probabilities)  # [n, C]
        choice = choose(log_probabilities, at(self._shares))
        said = torch.from_numpy(np.where(choice.is_decided, choice.best_two[:, 0], classes))
        self.nearest_right[rows] += (even.argmax(-1) == labels).double() * weight
        self.right[rows] += (said == labels).double() * weight
        self.said.index_put_((labels, said), torch.tensor(weight), accumulate=True)

        self.rival[rows] = even.scatter(-1, labels[:, None], -torch.inf).argmax(-1)
        own_and_rival = torch.stack([labels, self.rival[rows]], -1)
        doubting = torch.from_numpy(at(self._suspect_shares))
        self.even[:, rows] += even.gather(-1, own_and_rival).T * weight
        self.at_suspect_shares[:, rows] += doubting.gather(-1, own_and_rival).T * weight

        margins = torch.from_numpy(log_odds)  # [n, C]
        counts = labels.bincount(minlength=classes).float()
        self._pair_correct.index_add_(0, labels, _step(margins))
        self._pair_loss.index_add_(0, labels, torch.nn.functional.softplus(-margins))
        self.rightly_ranked.index_add_(0, labels, _rightly_ranked(margins, labels).T)
        self._ranked.addr_(counts, counts)

    def confusion(self) -> Tensor:
        """Count the rows by [true class, answer], without the undecided."""
        wrong = self.said.round().long().fill_diagonal_(0)
        right = (self._examples.labels.bincount() - wrong.sum(-1)).clamp_min(0)
        return wrong[:, :-1] + torch.diag(right)

    @property
    def accuracy(self) -> float:
        return self._balanced_mean(self.right)

    @property
    def nearest_accuracy(self) -> float:
        return self._balanced_mean(self.nearest_right)

    def overall(self) -> tuple[float, float, float]:
        """Give balanced accuracy, log-loss, and the mean AUC of all pairs (Hand and Till 2001)."""
        aucs = (self.rightly_ranked / self._ranked).fill_diagonal_(torch.nan)
        log_loss = -self._balanced_mean(self.even[0])
        return self.accuracy, log_loss, float(aucs.nanmean().nan_to_num(0.5))

    def by_pair(self) -> Tensor:
        """Give the same for every two classes on their own, as if even: [3, C, C]."""
        counts = self._examples.labels.bincount()[:, None] * self._examples.repeats
        means = torch.stack([self._pair_correct, self._pair_loss]) / counts
        aucs = (self.rightly_ranked / self._ranked).nan_to_num(0.5)
        return torch.cat([(means + means.mT) / 2, aucs[None]])

    def hardest_pairs(self) -> Tensor:
        """List all pairs [P, 2], the least accurate first; of equals, by their log-loss."""
        pairs = all_pairs(len(self._examples.classes))
        accuracy, loss, _ = self.by_pair()[:, pairs[:, 0], pairs[:, 1]]
        by_loss = loss.argsort(descending=True, stable=True)
        by_accuracy = accuracy[by_loss].argsort(stable=True)
        return pairs[by_loss[by_accuracy]]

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
