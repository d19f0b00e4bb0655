"""The selector: chooses a mask's rule and size on held-out rows, calibrates it, and fits it.

`tune` makes every choice that depends on the data, and `fit` carries a choice out. Both see only
the examples that they are given. Two classes are the smallest case, and a mask for each pair of
classes is this selector run on each pair.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from clipsel.errors import InputError
from clipsel.fit.accumulator import sample_quota
from clipsel.fit.calibration import fit_temperature, own_margins, small_class_bonus, tally_answers
from clipsel.fit.examples import Examples
from clipsel.fit.look_alikes import groups_by_class
from clipsel.fit.ranking import all_pairs, completed, conditional_order, mean_scores, rank
from clipsel.fit.rules import RULES, TrainingSet
from clipsel.items import Indices, Vectors
from clipsel.mask import HeldOutAnswers
from clipsel.predict.predictor import Predictor, kept_as_mask, masked_cosines
from clipsel.predict.statistics import balanced_weights
from clipsel.results import Shorter
from clipsel.selection import COSINE_TEMPERATURE, AnySelection, SharedSelection
from clipsel.settings import Rule, Settings

SIZES = (512, 256, 128, 64, 32, 16)  # under 16 dimensions a mask is brittle
_LONGEST_PAIR_MASK = 128  # unless --k asks for more: two classes gain little past it
_TOLERANCE = 0.005  # the accuracy that a shorter mask may cost
_CLEAR_GAIN = 0.04  # in accuracy, to replace the first rule: less is often luck in the folds
_CLEAR_ERRORS = 3  # the same in standard errors
_FEW_CLASSES = 10  # with more, the regression makes better use of label words
_WORD_WEIGHTS = (1, 1 / 3, 1 / 10, 0)  # down to none, as the words may be wrong
_FOLDS = 4  # few, since every candidate is fitted on each
_ENOUGH_ROWS = 2000  # held out: more would hardly change a choice
_WIDEST_REGRESSION = 1024  # its whitening matrix is part of the mask
_LONGEST_ORDER = 1024  # its time grows with the square of its length
_PLOTTED_SIZES = (*SIZES, 8, 4)  # a report also shows where the accuracy falls off
_MOST_PAIR_WORK = 5 * 10**10  # pairs x size² x dimensions


@dataclass(frozen=True)
class Plan:
    """Every choice that goes into one selection."""

    rule: str
    word_weight: float
    size: int  # 0: as many as reach the threshold
    small_class_bonus: float = 0.0  # each class's bias gains this, over its number of examples
    temperature: float = 1.0  # the factor on the scores
    cosine_scale: float = COSINE_TEMPERATURE


class Tuning(NamedTuple):
    plans: list[Plan]  # one for all classes, or one for each pair
    held_out: dict[str, HeldOutAnswers]  # of those plans, by the rule that answers
    shorter: Shorter | None = None
    curve: dict[int, float] | None = None  # the accuracy at each size
    unmasked: "Tuning | None" = None  # the same rule on all dimensions, if that differs


def tune(
    examples: Examples, settings: Settings, *, for_folds: bool = False, with_curve: bool = False
) -> Tuning:
    """Choose the rule, the size and the calibration, by cross-validation within these examples.

    A tuning `for_folds` is itself repeated, and also plans the same rule on all dimensions.
    """
    check_size(examples, settings)
    width = examples.width
    is_per_pair = settings.shared is False
    repeats = 1 if for_folds else examples.repeats
    splits = _splits(examples, settings, repeats)
    search = Search(splits)
    is_pair = is_per_pair or len(examples.classes) == 2
    sizes = sizes_to_try(width, settings, is_short=is_pair and not examples.are_layers)
    best = search.best_rule(_rules(examples, settings), sizes[0])

    plans = []
    selections = []  # for each plan, one from each split
    shorter = None
    if is_per_pair:
        for pair in all_pairs(len(examples.classes)):
            pair_search = search.of_pair(pair)
            plan, _ = pair_search.best_size(best, sizes)
            plans.append(pair_search.calibrated(plan))
            selections.append(pair_search.selections(plans[-1]))
    else:
        plan, shorter = search.best_size(best, sizes)
        plans.append(search.calibrated(plan))
        selections.append(search.selections(plans[-1]))

    held_out = _held_out_answers(examples, splits, selections)

    unmasked = None
    if for_folds and [plan.size for plan in plans] != [width]:
        plan = search.calibrated(replace(best, size=width))
        unmasked = Tuning([plan], _held_out_answers(examples, splits, [search.selections(plan)]))
    curve = None
    if with_curve:
        plotted = sorted({size for size in (width, *_PLOTTED_SIZES) if size <= width})
        curve = {size: search.accuracy(replace(best, size=size)) for size in reversed(plotted)}
    return Tuning(plans, held_out, shorter, curve, unmasked)


def _held_out_answers(
    examples: Examples, splits: Sequence["Split"], selections: list[list[AnySelection]]
) -> dict[str, HeldOutAnswers]:
    """Answer the rows that were held out with their whole groups, by either rule."""
    scores: dict[Rule, list[Vectors]] = {"fitted": [], "cosine": []}
    labels = []
    for split, fitted in zip(splits, zip(*selections, strict=True), strict=True):
        if split.whole_groups:
            centres = split.fitter.training.moments.means.numpy()
            predictor = Predictor.of(examples.classes, centres, fitted)
            labels.append(split.labels)
            for rule, parts in scores.items():
                parts.append(predictor.log_probabilities(split.rows, rule))
    group_counts = groups_by_class(examples.fold_groups, examples.labels).numpy()
    return {
        rule: tally_answers(np.concatenate(parts), np.concatenate(labels), group_counts)
        for rule, parts in scores.items()
    }


def sizes_to_try(width: int, settings: Settings, *, is_short: bool) -> list[int]:
    """List the sizes to try, the longest first."""
    if settings.k != "auto" or settings.threshold is not None:
        return [0 if settings.k == "auto" else settings.k]
    longest = width
    if is_short:
        half = max(width // 2, SIZES[-1])
        longest = min(_LONGEST_PAIR_MASK, half)
    shorter = [size for size in SIZES if size < width]
    return [size for size in (width, *shorter) if size <= longest]


def _rules(examples: Examples, settings: Settings) -> list[str]:
    """List the rules to try, the likeliest winner first."""
    rules = ["discriminant"]
    if settings.shared is False:
        return rules
    if examples.width <= _WIDEST_REGRESSION and not examples.are_layers:
        leads = examples.words is not None and len(examples.classes) > _FEW_CLASSES
        rules.insert(0 if leads else 1, "regression")
    # The dimensions of the spread rule are no use to a cosine.
    return rules if settings.rule == "cosine" else [*rules, "spread"]


class Fitter:
    """Fits selections on one training set, and remembers the orders of its dimensions."""

    def __init__(self, training: TrainingSet, settings: Settings) -> None:
        self.training = training
        self._settings = settings
        self._orders: dict[float, Tensor] = {}
        self._selections: dict[tuple[str, float, int], SharedSelection] = {}

    def for_each(self, plans: Sequence[Plan]) -> Iterator[tuple[Self, Plan]]:
        """Pair each plan with its fitter: this one, or one for each pair of classes."""
        if len(plans) == 1:
            return zip([self], plans, strict=True)
        pairs = all_pairs(len(self.training.classes))
        return zip(map(self.of_pair, pairs), plans, strict=True)

    def of_pair(self, pair: Tensor) -> Self:
        return type(self)(self.training.of_pair(pair), self._settings)

    def fit(self, plan: Plan, kept: Tensor | None = None) -> AnySelection:
        """Fit the calibrated rule. That of two classes is linear if it is the discriminant."""
        selection = self.uncalibrated(plan, kept)
        bonuses = plan.small_class_bonus * self.smallness
        return selection.calibrated(bonuses, plan.temperature, plan.cosine_scale)

    def uncalibrated(self, plan: Plan, kept: Tensor | None = None) -> SharedSelection:
        fit_rule = RULES[plan.rule]
        if kept is not None:
            return fit_rule(self.training, kept, plan.word_weight)
        key = plan.rule, plan.word_weight, plan.size
        if key not in self._selections:
            self._selections[key] = fit_rule(self.training, self.kept(plan), plan.word_weight)
        return self._selections[key]

    def kept(self, plan: Plan) -> Tensor:
        """List the mask's dimensions. To save time, all of them come in no special order."""
        width = self.training.rows.shape[1]
        if plan.size == width:
            return torch.arange(width)
        if plan.size == 0:
            reached = int((self.scores >= (self._settings.threshold or 0)).sum())
            return rank(self.scores)[: max(1, reached)]
        return self._order(plan, plan.size)

    def best_first(self, plan: Plan) -> Tensor:
        """List the mask's dimensions in their order, even if it keeps them all."""
        if plan.size < self.training.rows.shape[1]:
            return self.kept(plan)
        leading = self._order(plan, min(plan.size, _LONGEST_PAIR_MASK))
        return completed(leading, self.scores)

    @cached_property
    def scores(self) -> Tensor:  # [D]
        training = self.training
        by_class = training.moments.classes
        return mean_scores(self._settings.metric, by_class, training.rows, training.labels)

    @property
    def smallness(self) -> Vectors:  # [C]
        """One over each class's number of examples, less the mean of that."""
        inverses = self.training.moments.counts.reciprocal()
        return (inverses - inverses.mean()).numpy()

    def _order(self, plan: Plan, length: int) -> Tensor:
        # Plain RDD sees a difference in spread, which the conditional form pools away.
        if plan.rule == "spread" or not self._settings.conditional:
            return rank(self.scores)[:length]
        if len(self._orders.get(plan.word_weight, ())) < length:
            offsets = self.training.offsets(plan.word_weight)
            centre = self.training.moments.means.mean(0)
            order = conditional_order(offsets, self.training.covariance_rows(), centre, length)
            self._orders[plan.word_weight] = order
        return self._orders[plan.word_weight][:length]


class Split(NamedTuple):
    """A training set, and the rows that it holds out."""

    fitter: Fitter
    rows: Vectors
    labels: Indices
    whole_groups: bool  # no held-out row has a look-alike in the training set

    def of_pair(self, pair: Tensor) -> Self:
        in_pair = np.isin(self.labels, pair.numpy())
        labels = (self.labels[in_pair] == int(pair[1])).astype(np.intp)
        return type(self)(self.fitter.of_pair(pair), self.rows[in_pair], labels, self.whole_groups)


def _splits(examples: Examples, settings: Settings, repeats: int) -> list[Split]:
    """Hold out folds until there are enough rows.

    Groups of look-alikes may be scenes or kinds, and the mask must serve both. So it is chosen on
    folds that keep them whole and on folds that part them, and calibrated on the former.
    """
    views = [examples, examples.ungrouped()] if examples.has_look_alikes else [examples]
    smallest = max(1, int(examples.labels.bincount().min()))
    enough = min(_ENOUGH_ROWS, sample_quota(2, examples.width) / 2)  # wide rows are sampled thinly
    share = enough / len(examples.classes) / smallest
    needed_repeats = min(repeats, math.ceil(share))
    needed_folds = math.ceil(share * _FOLDS)
    splits = []
    for view, repeat in product(views, range(needed_repeats)):
        folds = view.split(_FOLDS, settings.seed, repeat)
        for fold in folds.unique()[:needed_folds]:
            held_out = folds == fold
            fitter = Fitter(view.subset(~held_out).training, settings)
            rows = view.rows[held_out].numpy()
            labels = view.labels[held_out].numpy()
            splits.append(Split(fitter, rows, labels, view is examples))
    return splits


class Search:
    """Judges plans by their answers to the held-out rows of some splits."""

    def __init__(self, splits: Sequence[Split]) -> None:
        training = splits[0].fitter.training
        self._splits = splits
        self._classes = len(training.classes)
        self._word_weights = _WORD_WEIGHTS if training.words is not None else (0,)
        self._labels = np.concatenate([split.labels for split in splits])
        self._weights = balanced_weights(self._labels)
        self._cache: dict[Plan, tuple[Vectors, float]] = {}

    def of_pair(self, pair: Tensor) -> Self:
        return type(self)([split.of_pair(pair) for split in self._splits])

    def best_rule(self, rules: Sequence[str], size: int) -> Plan:
        """Keep the first rule unless another clearly beats it.

        With more classes the others win more often, so they need less evidence. But the weights
        of label words make many candidates, and one of those may gain a standard error by luck.
        """
        candidates = []
        for rule in rules:
            word_weights = (0,) if rule == "spread" else self._word_weights
            candidates += [Plan(rule, weight, size) for weight in word_weights]
        first, *others = candidates
        rivals = self._classes - 1
        if not others or self.accuracy(first) > 1 - _CLEAR_GAIN / rivals:
            return first
        best = max(others, key=self.accuracy)
        changes = np.sign(self._margins(best)) - np.sign(self._margins(first))
        gains = self._weights * changes / 2
        errors = max(_CLEAR_ERRORS / rivals**0.5, 1 if first.word_weight else 0)
        noise = errors * np.linalg.norm(gains)
        return best if gains.sum() > max(_CLEAR_GAIN / rivals, noise) else first

    def best_size(self, plan: Plan, sizes: list[int]) -> tuple[Plan, Shorter | None]:
        """Halve the mask until that costs too much. Also give the size that did, and its cost."""
        accuracies: dict[int, float] = {}
        for size in sizes:
            accuracies[size] = self._smooth_accuracy(replace(plan, size=size))
            if accuracies[size] < max(accuracies.values()) - _TOLERANCE:
                break
        best = max(accuracies.values())
        costs = {size: best - accuracy for size, accuracy in accuracies.items()}
        tolerance = _TOLERANCE / (self._classes - 1)  # an item can lose to any of its rivals
        chosen = min(size for size, cost in costs.items() if cost <= tolerance)
        shorter = (Shorter(size, round(cost, 4)) for size, cost in costs.items() if size < chosen)
        return replace(plan, size=chosen), next(shorter, None)

    def calibrated(self, plan: Plan) -> Plan:
        """Add the bonus and the factors that turn the plan's scores into probabilities."""
        scores, bonus = self._held_out(plan)
        cosines = np.concatenate([_cosines(split, plan) for split in self._splits])
        used = np.concatenate([np.full(len(s.labels), s.whole_groups) for s in self._splits])
        return replace(
            plan,
            small_class_bonus=bonus,
            temperature=fit_temperature(scores[used], self._labels[used]),
            cosine_scale=fit_temperature(cosines[used], self._labels[used]),
        )

    def selections(self, plan: Plan) -> list[AnySelection]:
        return [split.fitter.fit(plan) for split in self._splits]

    def accuracy(self, plan: Plan) -> float:
        return float(self._weights @ (self._margins(plan) > 0))

    def _smooth_accuracy(self, plan: Plan) -> float:
        """Count a near miss in part, which takes noise out of the comparison of two sizes."""
        margins = torch.from_numpy(self._margins(plan))
        softness = margins.std(correction=0) / len(margins) ** (1 / 3)
        rightness = torch.special.ndtr(margins / (softness + 1e-12))
        return float(self._weights @ rightness.numpy())

    def _margins(self, plan: Plan) -> Vectors:
        scores, _ = self._held_out(plan)
        return own_margins(scores, self._labels)

    def _held_out(self, plan: Plan) -> tuple[Vectors, float]:
        """Give the held-out rows' scores [n, C], and the small classes' bonus that is in them."""
        if plan in self._cache:
            return self._cache[plan]
        output_parts = []
        smallness_parts = []
        inverse_sizes = []
        for split in self._splits:
            selection = split.fitter.uncalibrated(plan)
            part = selection.outputs(split.rows)
            output_parts.append(part)
            smallness_parts.append(np.broadcast_to(split.fitter.smallness, part.shape))
            counts = split.fitter.training.moments.counts
            inverse_sizes.append(float(counts.reciprocal().mean()))
        outputs = np.concatenate(output_parts)
        smallness = np.concatenate(smallness_parts)
        bonus = small_class_bonus(outputs, smallness, self._labels, float(np.mean(inverse_sizes)))
        self._cache[plan] = selection.link(outputs + bonus * smallness), bonus
        return self._cache[plan]


def _cosines(split: Split, plan: Plan) -> Vectors:  # [n, C]
    keep = kept_as_mask([split.fitter.kept(plan).tolist()], split.rows.shape[1])
    return masked_cosines(split.rows, split.fitter.training.moments.means.numpy(), keep)


def check_size(examples: Examples, settings: Settings) -> None:
    width = examples.width
    k = _LONGEST_PAIR_MASK if settings.k == "auto" else settings.k
    if settings.k != "auto" and k > width:
        raise InputError(f"--k {k} is more than the vectors' {width} dimensions")
    if _LONGEST_ORDER < k < width and settings.conditional:
        raise InputError(f"--k {k} would take too long: give at most 1024, or --select top")
    pairs = math.comb(len(examples.classes), 2)
    if settings.shared is False and pairs > 1 and pairs * k**2 * width > _MOST_PAIR_WORK:
        raise InputError(
            f"{pairs:,} masks of {k} among {width} dimensions would take too long: "
            "use --shared, or a smaller --k"
        )
