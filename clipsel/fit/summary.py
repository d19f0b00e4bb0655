"""Turns a cross-validation into figures, a verdict and a list of suspect labels."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clipsel.fit.examples import Examples
from clipsel.fit.ranking import all_pairs, pair_scores, rank
from clipsel.fit.selector import Tuning
from clipsel.fit.separation import cosine_folds, held_out_cosines
from clipsel.fit.validation import HeldOut, cross_validate
from clipsel.items import content_keys, plain_numbers
from clipsel.moments import Moments
from clipsel.predict.statistics import (
    Floats,
    class_results,
    commonest_confusions,
    effective_size,
    shown_table,
    sign_flip_p_value,
    wilson_interval,
)
from clipsel.results import (
    DIGITS,
    ClassResult,
    CosineFigures,
    Dimension,
    FittedFigures,
    Mistake,
    Overall,
    PairResult,
    Verdict,
)
from clipsel.selection import AnySelection
from clipsel.settings import Settings

_NOTABLE_DIFFERENCE = 0.05  # in accuracy, between holding out groups and single items
_VERDICT_P_VALUE = 0.01  # the test leaves out the noise of the training sets
_LEAST_DIFFERENCE = 0.005  # in accuracy: less is not worth a verdict, however sure
# These keep a result short enough to read.
_TOP_DIMENSIONS = 5
_MOST_LISTED_SUSPECTS = 200
_MOST_SHARED_PAIRS = 15


class Assessment:
    """How well the mask of one modality does on examples that were held out."""

    def __init__(
        self,
        examples: Examples,
        settings: Settings,
        tuning: Tuning,
        selections: Sequence[AnySelection],
        shares: Floats | None = None,
    ) -> None:
        """`shares` [C] are those that the mask keeps, if any."""
        self.examples = examples
        self.tuning = tuning
        self.selections = selections
        self._settings = settings
        self._shares = shares
        self._validation = cross_validate(examples, settings, shares)
        self.in_use = self._validation.in_use(settings.rule)
        self.cosine_folds = cosine_folds(examples, settings, tuning.plans)
        self._cosines = held_out_cosines(examples, self.cosine_folds, settings.seed)

    def overall(self) -> Overall:
        """Give the figures of all classes together."""
        examples = self.examples
        classes = examples.classes
        answers = {name: each.overall() for name, each in self._validation.held_out.items()}
        others = ~torch.eye(len(classes), dtype=torch.bool)
        cosines = {name: table[:, others] for name, table in self._cosines.items()}
        confusion = self.in_use.confusion().numpy()
        shares = None
        if self._shares is not None:
            shares = dict(zip(classes, self._shares.tolist(), strict=True))
        return Overall(
            modality=examples.modality,
            classes=list(classes),
            counts=[examples.counts[name] for name in classes],
            verdict=self._verdict(),
            ungrouped_accuracy=self._ungrouped_accuracy(),
            fitted_rule=self.selections[0].rule,
            shared=len(self.selections[0].classes) > 2,
            shorter=self.tuning.shorter,
            folds=self._validation.folds,
            repeats=examples.repeats,
            evaluated=len(examples.rows),
            groups=int(examples.fold_groups.max()) + 1,
            sampled=examples.sampled,
            copies=sum(examples.copies[name] for name in classes),
            clustered=examples.single_group_classes,
            conflicts=_conflicts(examples),
            shares=shares,
            by_class=self._by_class(),
            confusion=shown_table(confusion),
            confused=commonest_confusions(confusion, classes),
            suspects=list(self.suspects.values())[:_MOST_LISTED_SUSPECTS],
            suspect_count=len(self.suspects),
            shortcuts=[],
            **_figures(answers, cosines, _effective_size(examples)),
        )

    def pairs(self) -> list[PairResult]:
        """Give the figures of each pair that has a selection, or else of the most confused."""
        examples = self.examples
        held_out = self._validation.held_out
        moments = examples.training.moments.classes
        selections = self.selections
        pairs = all_pairs(len(examples.classes))
        if len(selections) < len(pairs):
            pairs = held_out["fitted"].hardest_pairs()[:_MOST_SHARED_PAIRS]
            selections = [selections[0]] * len(pairs)
        all_scores = pair_scores(
            self._settings.metric, moments, examples.rows, examples.labels, pairs
        )
        tables = {name: each.by_pair() for name, each in held_out.items()}
        labels = examples.labels.numpy()
        groups = examples.fold_groups.numpy()
        results = []
        for pair, selection, scores in zip(pairs, selections, all_scores, strict=True):
            answers = {name: table[:, *pair].tolist() for name, table in tables.items()}
            cosines = {name: table[:, pair, pair.flip(0)] for name, table in self._cosines.items()}
            in_pair = np.isin(labels, pair)
            classes = [examples.classes[label] for label in pair]
            best_first = torch.tensor(selection.dimensions)
            if len(selection.classes) > 2:  # a shared mask's order is not this pair's
                best_first = best_first[rank(scores[best_first])]
            result = PairResult(
                modality=examples.modality,
                classes=classes,
                counts=[examples.counts[name] for name in classes],
                k=len(selection.dimensions),
                dimensions=selection.dimensions,
                top=describe(best_first[:_TOP_DIMENSIONS].tolist(), scores, moments[pair]),
                **_figures(answers, cosines, effective_size(labels[in_pair], groups[in_pair])),
            )
            results.append(result)
        return results

    @cached_property
    def suspects(self) -> dict[int, Mistake]:
        """The rows whose held-out answer contradicts their label, the likeliest mistakes first."""
        held_out = self._validation.held_out["fitted_all"]
        even_own, even_rival = held_out.even
        own, rival = held_out.at_suspect_shares
        rows = torch.nonzero((even_rival > even_own) & (rival > own))[:, 0]
        rows = rows[rank((rival - own)[rows])]
        # Among many classes, a sure rival means more than a tiny probability of the own class.
        rows = rows[rank((rival.exp() - own.exp())[rows])]
        suspects = {}
        for row in rows.tolist():
            item = self.examples.items[row]
            answer = self.examples.classes[int(held_out.rival[row])]
            probability = round(float(rival[row].exp()), DIGITS)
            suspects[row] = Mistake(item.name, item.label, answer, probability, item.text)
        return suspects

    def _by_class(self) -> list[ClassResult] | None:
        """Say what compare answers in a batch at the mask's shares, or the uneven examples'."""
        shares = self.examples.uneven_shares() if self._shares is None else self._shares
        if shares is None:
            return None
        said = self.in_use.said.double().numpy()
        counts = shares * self.examples.distinct_counts.sum()
        return class_results(said * (counts / said.sum(1))[:, None], self.examples.classes)

    def _verdict(self) -> Verdict:
        """Set the mask against all dimensions, and both against chance, among even classes."""
        examples = self.examples
        masked = self.in_use
        unmasked = self._validation.unmasked(self._settings.rule)
        best = max(masked.nearest_accuracy, unmasked.nearest_accuracy)
        if not _beats_chance(best, examples):
            ungrouped = self._ungrouped.nearest_accuracy if self._ungrouped else 0
            if not _beats_chance(ungrouped, examples.ungrouped()):
                return "indistinguishable"
            # Where holding groups out costs nothing, only their number leaves doubt.
            if masked.nearest_accuracy < ungrouped - _NOTABLE_DIFFERENCE:
                return "same groups only"
        gain = masked.nearest_accuracy - unmasked.nearest_accuracy
        gains = (masked.nearest_right - unmasked.nearest_right).numpy()
        p_value = sign_flip_p_value(gains, examples.labels.numpy(), examples.fold_groups.numpy())
        if abs(gain) < _LEAST_DIFFERENCE or p_value > _VERDICT_P_VALUE:
            return "no difference"
        return "helps" if gain > 0 else "hurts"

    @cached_property
    def _ungrouped(self) -> HeldOut | None:
        """The answers with look-alikes on both sides of the folds, where those could say more."""
        grouped = self.in_use.nearest_accuracy
        is_near_perfect = grouped > 1 - _NOTABLE_DIFFERENCE
        if not self.examples.has_look_alikes:
            return None
        if is_near_perfect and _beats_chance(grouped, self.examples):
            return None
        validation = cross_validate(self.examples, self._settings, self._shares, whole_groups=False)
        return validation.in_use(self._settings.rule)

    def _ungrouped_accuracy(self) -> float | None:
        """Give that accuracy if it is notably higher, or is the only one that beats chance."""
        if self._ungrouped is None:
            return None
        grouped = self.in_use.nearest_accuracy
        ungrouped = self._ungrouped.nearest_accuracy
        has_skill = _beats_chance(grouped, self.examples)
        is_first_skill = not has_skill and _beats_chance(ungrouped, self.examples.ungrouped())
        if is_first_skill or ungrouped - grouped >= _NOTABLE_DIFFERENCE:
            return round(self._ungrouped.accuracy, DIGITS)
        return None


def confused_pairs(examples: Examples, seed: int) -> list[tuple[str, str]]:
    """List the pairs of classes that are hardest to tell apart, the hardest first."""
    classes = examples.classes
    pairs = torch.tensor([[0, 1]])
    if len(classes) > 2:
        validation = cross_validate(examples, Settings(k=examples.width, seed=seed))
        pairs = validation.held_out["fitted"].hardest_pairs()[:_MOST_SHARED_PAIRS]
    return [(classes[first], classes[second]) for first, second in pairs.tolist()]


def describe(dimensions: Sequence[int], scores: Tensor, sides: Moments) -> list[Dimension]:
    """Describe the chosen dimensions by their scores [D] and two sides' moments [2, D]."""
    table = torch.cat([scores[None], sides.mean, sides.spread])[:, list(dimensions)].numpy()
    chosen_scores = plain_numbers(table[0])
    means = map(tuple, plain_numbers(table[1:3].T))
    spreads = map(tuple, plain_numbers(table[3:].T))
    return list(map(Dimension, dimensions, chosen_scores, means, spreads))


def _conflicts(examples: Examples) -> list[list[str]]:
    """Name the items that stand in more than one class with the very same vector."""
    names = defaultdict(list)
    for key, item in zip(content_keys(examples.rows.numpy()).tolist(), examples.items, strict=True):
        names[key].append(item.name)
    return sorted(sorted(each) for each in names.values() if len(each) > 1)


def _figures(answers: dict[str, Any], cosines: dict[str, Tensor], size: float) -> dict[str, Any]:
    """Give the fields of Figures, from each one's (accuracy, loss, AUC) and cosines [2, pairs]."""
    figures: dict[str, Any] = {}
    for name, values in answers.items():
        accuracy, loss, auc = (round(value, DIGITS) for value in values)
        if name in cosines:
            means = cosines[name].nanmean(-1)  # with very few groups, one may have no pair of rows
            means = means.nan_to_num(float(means.nanmean().nan_to_num()))
            within, between = (round(mean, DIGITS) for mean in means.tolist())
            separation = round(within - between, DIGITS)
            figures[name] = CosineFigures(within, between, separation, accuracy, auc)
        else:
            figures[name] = FittedFigures(accuracy, accuracy_interval(accuracy, size), auc, loss)
    return figures


def _effective_size(examples: Examples) -> float:
    return effective_size(examples.labels.numpy(), examples.fold_groups.numpy())


def _beats_chance(accuracy: float, examples: Examples) -> bool:
    return accuracy_interval(accuracy, _effective_size(examples))[0] > 1 / len(examples.classes)


def accuracy_interval(accuracy: float, size: float) -> tuple[float, float]:
    """Give a 95% interval for the accuracy on as many new groups as there were among the examples.

    The estimate and the new sample each bring their own noise, which halves the size. Wilson's
    interval ends just under 100%, which new items often reach, so its top is one item higher.
    """
    low, high = wilson_interval(accuracy, size / 2)
    return round(low, DIGITS), round(min(1.0, high + 1 / size), DIGITS)
