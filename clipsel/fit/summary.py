"""Turns a cross-validation into figures, a verdict and a list of suspect labels."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from clipsel.fit.examples import Examples
from clipsel.fit.look_alikes import cells, first_of_each
from clipsel.fit.moments import Moments
from clipsel.fit.ranking import all_pairs, pair_scores, rank
from clipsel.fit.selector import Tuning
from clipsel.fit.validation import Validation, cross_validate
from clipsel.items import content_keys, plain_numbers
from clipsel.predict.statistics import (
    class_results,
    commonest_confusions,
    effective_size,
    shown_table,
    sign_flip_p_value,
    wilson_interval,
)
from clipsel.results import (
    CosineFigures,
    Dimension,
    FittedFigures,
    Mistake,
    Overall,
    PairResult,
    Shortcut,
    Shorter,
    Verdict,
)
from clipsel.selection import AnySelection
from clipsel.settings import Metric, Rule, Settings

_DIGITS = 6
_VERDICT_P_VALUE = 0.01  # the test leaves out the noise of the training sets
_LEAST_DIFFERENCE = 0.005  # in accuracy: less is not worth a verdict, however sure
_NOTABLE_DIFFERENCE = 0.05  # in accuracy, between holding out groups and single items
_TOP_DIMENSIONS, _MOST_LISTED_SUSPECTS, _MOST_SHARED_PAIRS = 5, 200, 15


def summarise(
    examples: Examples,
    tuning: Tuning,
    validation: Validation,
    selection: AnySelection,
    shortcuts: list[Shortcut],
    settings: Settings,
) -> Overall:
    """Give the figures of all classes together."""
    classes, size = examples.classes, _effective_size(examples)
    figures: dict[str, Any] = {}
    others = ~torch.eye(len(classes), dtype=torch.bool)
    for name, held_out in validation.held_out.items():
        cosines = validation.cosines.get(name)
        means = None if cosines is None else cosines[:, others].nanmean(-1).tolist()
        figures[name] = _figures(held_out.overall(), means, size)
    in_use = validation.in_use(settings.rule)
    confusion, suspects = in_use.confusion().numpy(), find_suspects(examples, validation)
    single = examples.single_group_classes.tolist()
    by_class = None
    if shares := examples.uneven_shares():  # the sample holds less of a large class
        said = in_use.said.double().numpy()
        weights = shares.example_counts / said.sum(1)
        by_class = class_results(said * weights[:, None], classes)
    return Overall(
        modality=examples.modality,
        classes=list(classes),
        counts=[examples.counts[name] for name in classes],
        verdict=_verdict(examples, validation, settings.rule),
        ungrouped_accuracy=_ungrouped_accuracy(examples, in_use.overall()[0], settings),
        fitted_rule=selection.rule,
        shared=len(selection.classes) > 2,
        shorter=tuning.shorter and Shorter(tuning.shorter[0], round(tuning.shorter[1], 4)),
        folds=validation.folds,
        repeats=validation.repeats,
        evaluated=len(examples.rows),
        groups=int(examples.fold_groups.max()) + 1,
        sampled=examples.sampled,
        copies=sum(examples.copies[name] for name in classes),
        clustered=[name for name, is_single in zip(classes, single, strict=True) if is_single],
        conflicts=_conflicts(examples),
        by_class=by_class,
        confusion=shown_table(confusion),
        confused=commonest_confusions(confusion, classes),
        suspects=list(suspects.values())[:_MOST_LISTED_SUSPECTS],
        suspect_count=len(suspects),
        shortcuts=shortcuts,
        **figures,
    )


def pair_results(
    examples: Examples, selections: Sequence[AnySelection], validation: Validation, metric: Metric
) -> list[PairResult]:
    """Give the figures of each pair that has a selection, or else of the most confused pairs."""
    pairs, moments = all_pairs(len(examples.classes)), examples.training.moments.classes
    if len(selections) < len(pairs):
        pairs = validation.held_out["fitted"].hardest_pairs()[:_MOST_SHARED_PAIRS]
        selections = [selections[0]] * len(pairs)
    scores = pair_scores(metric, moments, examples.rows, examples.labels, pairs)
    columns = pairs, selections, scores, _pair_figures(examples, validation, pairs)
    return [
        PairResult(
            modality=examples.modality,
            classes=[examples.classes[label] for label in pair],
            counts=[examples.counts[examples.classes[label]] for label in pair],
            k=len(selection.dimensions),
            dimensions=selection.dimensions,
            top=describe(_top_dimensions(selection, own), own, moments[pair]),
            **figures,
        )
        for pair, selection, own, figures in zip(*columns, strict=True)
    ]


def confused_pairs(examples: Examples, seed: int) -> list[tuple[str, str]]:
    """List the pairs of classes that are hardest to tell apart, the hardest first."""
    classes, pairs = examples.classes, torch.tensor([[0, 1]])
    if len(classes) > 2:
        validation = cross_validate(examples, Settings(k=examples.width, seed=seed))
        pairs = validation.held_out["fitted"].hardest_pairs()[:_MOST_SHARED_PAIRS]
    return [(classes[first], classes[second]) for first, second in pairs.tolist()]


def find_suspects(examples: Examples, validation: Validation) -> dict[int, Mistake]:
    """Find the rows whose held-out answer contradicts their label, the likeliest mistakes first."""
    held_out = validation.held_out["fitted_all"]
    even_own, even_rival, own, rival = held_out.log_probabilities
    # A rare class is often the nearest by mistake, so a rival must also win at the classes' shares.
    rows = torch.nonzero((even_rival > even_own) & (rival > own))[:, 0]
    rows = rows[(rival - own)[rows].argsort(descending=True, stable=True)]
    # Among many classes, a sure rival means more than a tiny probability of the row's own class.
    rows = rows[(rival.exp() - own.exp())[rows].argsort(descending=True, stable=True)]
    found = rows.tolist(), held_out.rival[rows].tolist(), rival[rows].exp().tolist()
    suspects = {}
    for row, answer, probability in zip(*found, strict=True):
        item, looks_like = examples.items[row], examples.classes[answer]
        suspects[row] = Mistake(item.name, item.label, looks_like, round(probability, 6), item.text)
    return suspects


def describe(dimensions: Sequence[int], scores: Tensor, sides: Moments) -> list[Dimension]:
    """Describe the chosen dimensions by their scores [D] and two sides' moments [2, D]."""
    table = torch.cat([scores[None], sides.mean, sides.spread])[:, list(dimensions)].numpy()
    own, means, spreads = (plain_numbers(part.T) for part in (table[0], table[1:3], table[3:]))
    return list(map(Dimension, dimensions, own, map(tuple, means), map(tuple, spreads)))


def _top_dimensions(selection: AnySelection, scores: Tensor) -> list[int]:
    """List a pair's first dimensions. Of a shared mask, those that score best for this pair."""
    kept = torch.tensor(selection.dimensions)
    if len(selection.classes) > 2:
        kept = kept[rank(scores[kept])]
    return kept[:_TOP_DIMENSIONS].tolist()


def _verdict(examples: Examples, validation: Validation, rule: Rule) -> Verdict:
    """Set the mask against all dimensions under the same rule, and both against chance."""
    masked = validation.in_use(rule)
    unmasked = validation.held_out["fitted_all" if rule == "fitted" else "before"]
    accuracy, unmasked_accuracy = masked.overall()[0], unmasked.overall()[0]
    lowest, _ = _interval(max(accuracy, unmasked_accuracy), _effective_size(examples))
    if lowest <= 1 / len(examples.classes):
        return "indistinguishable"
    if abs(accuracy - unmasked_accuracy) < _LEAST_DIFFERENCE:
        return "no difference"
    differences = (masked.correct - unmasked.correct).numpy()
    p_value = sign_flip_p_value(differences, examples.labels.numpy(), examples.fold_groups.numpy())
    if p_value > _VERDICT_P_VALUE:
        return "no difference"
    return "helps" if accuracy > unmasked_accuracy else "hurts"


def _ungrouped_accuracy(examples: Examples, grouped: float, settings: Settings) -> float | None:
    """Cross-validate with look-alikes on both sides, and give that accuracy if it says more.

    It does if it is notably higher, or beats chance where the groups are too few to show that.
    """
    chance = 1 / len(examples.classes)
    has_skill = _interval(grouped, _effective_size(examples))[0] > chance
    if not examples.has_look_alikes or (has_skill and grouped > 1 - _NOTABLE_DIFFERENCE):
        return None
    validation = cross_validate(examples, settings, whole_groups=False)
    accuracy = validation.in_use(settings.rule).overall()[0]
    lowest, _ = _interval(accuracy, _effective_size(examples.ungrouped()))
    is_telling = (lowest > chance and not has_skill) or accuracy - grouped >= _NOTABLE_DIFFERENCE
    return round(accuracy, _DIGITS) if is_telling else None


def _pair_figures(
    examples: Examples, validation: Validation, pairs: Tensor
) -> list[dict[str, Any]]:
    (first, second), own_cells = pairs.T, cells(examples.fold_groups, examples.labels)
    squares = examples.labels[first_of_each(own_cells)].bincount(own_cells.bincount().double() ** 2)
    variances = squares / examples.labels.bincount().square()  # of a class's mean, over one row's
    sizes = (4 / (variances[first] + variances[second])).tolist()
    found: list[dict[str, Any]] = [{} for _ in sizes]
    for name, held_out in validation.held_out.items():
        answers, means = held_out.by_pair()[:, first, second].T.tolist(), [None] * len(sizes)
        if (cosines := validation.cosines.get(name)) is not None:
            both = torch.stack([cosines[:, first, second], cosines[:, second, first]])
            means = both.nanmean(0).T.tolist()
        for figures, own, own_means, size in zip(found, answers, means, sizes, strict=True):
            figures[name] = _figures(own, own_means, size)
    return found


def _conflicts(examples: Examples) -> list[list[str]]:
    """Name the items that stand in more than one class with the very same vector."""
    names = defaultdict(list)
    for key, item in zip(content_keys(examples.rows.numpy()).tolist(), examples.items, strict=True):
        names[key].append(item.name)
    return sorted(sorted(each) for each in names.values() if len(each) > 1)


def _effective_size(examples: Examples) -> float:
    return effective_size(examples.labels.numpy(), examples.fold_groups.numpy())


def _figures(
    answers: Sequence[float], cosines: Sequence[float] | None, size: float
) -> CosineFigures | FittedFigures:
    accuracy, loss, auc = (round(value, _DIGITS) for value in answers)
    if cosines is None:
        return FittedFigures(accuracy, _interval(accuracy, size), auc, loss)
    known = torch.tensor(cosines)  # with very few groups, one of the two may have no pair of rows
    within, between = known.nan_to_num(float(known.nanmean().nan_to_num())).tolist()
    rounded = (round(value, _DIGITS) for value in (within, between, within - between))
    return CosineFigures(*rounded, accuracy, auc)  # type: ignore[call-arg]


def _interval(accuracy: float, size: float) -> tuple[float, float]:
    """Give a 95% interval for the accuracy on as many new groups as there were among the examples.

    The estimate and the new sample each bring their own noise, which halves the size. Wilson's
    interval ends just under 100%, which new items often reach, so its top is one item higher.
    """
    low, high = wilson_interval(accuracy, size / 2)
    return round(low, _DIGITS), round(min(1.0, high + 1 / size), _DIGITS)
