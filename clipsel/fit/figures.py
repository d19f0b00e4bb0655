"""The figures and the verdict that follow from a cross-validation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from clipsel.fit.examples import Examples
from clipsel.fit.moments import Moments
from clipsel.fit.validation import Validation
from clipsel.items import plain_numbers
from clipsel.predict.intervals import effective_size, sign_flip_p_value, wilson_interval
from clipsel.results.figures import CosineFigures, Dimension, FittedFigures
from clipsel.results.score import Verdict
from clipsel.settings import Rule

_DIGITS = 6
_VERDICT_P_VALUE = 0.01  # the test leaves out the noise of the training sets
_LEAST_DIFFERENCE = 0.005  # in accuracy: less is not worth a verdict, however sure


def overall_figures(examples: Examples, validation: Validation) -> dict[str, Any]:
    """The five kinds of figures for all classes together, by their names in Figures."""
    size, figures = _size(examples), {}
    others = ~torch.eye(len(examples.classes), dtype=torch.bool)
    for name, held_out in validation.held_out.items():
        cosines = validation.cosines.get(name)
        means = None if cosines is None else cosines[:, others].nanmean(-1).tolist()
        figures[name] = _figures(held_out.overall(), means, size)
    return figures


def pair_figures(examples: Examples, validation: Validation, pairs: Tensor) -> list[dict[str, Any]]:
    """The same for each of the pairs of classes [P, 2]."""
    (first, second), classes = pairs.T, len(examples.classes)
    cells, cell_sizes = (examples.groups * classes + examples.labels).unique(return_counts=True)
    squares = torch.bincount(cells % classes, cell_sizes.square().double())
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


def verdict(examples: Examples, validation: Validation, rule: Rule) -> Verdict:
    """The mask against all dimensions under the same rule, and both against chance."""
    names = ("fitted", "fitted_all") if rule == "fitted" else ("after", "before")
    masked, unmasked = (validation.held_out[name] for name in names)
    accuracy, unmasked_accuracy = masked.overall()[0], unmasked.overall()[0]
    # Folds share their training rows, which about doubles the variance of an accuracy.
    lowest, _ = wilson_interval(max(accuracy, unmasked_accuracy), _size(examples) / 2)
    if lowest <= 1 / len(examples.classes):
        return "indistinguishable"
    if abs(accuracy - unmasked_accuracy) < _LEAST_DIFFERENCE:
        return "no difference"
    differences = (masked.correct - unmasked.correct).numpy()
    p_value = sign_flip_p_value(differences, examples.labels.numpy(), examples.groups.numpy())
    if p_value > _VERDICT_P_VALUE:
        return "no difference"
    return "helps" if accuracy > unmasked_accuracy else "hurts"


def describe(dimensions: Sequence[int], scores: Tensor, sides: Moments) -> list[Dimension]:
    """The chosen dimensions of scores [D] and of two sides' moments [2, D]."""
    table = torch.cat([scores[None], sides.mean, sides.spread])[:, list(dimensions)].numpy()
    own, means, spreads = (plain_numbers(part.T) for part in (table[0], table[1:3], table[3:]))
    return list(map(Dimension, dimensions, own, map(tuple, means), map(tuple, spreads)))


def _size(examples: Examples) -> float:
    return effective_size(examples.labels.numpy(), examples.groups.numpy())


def _figures(
    answers: Sequence[float], cosines: Sequence[float] | None, size: float
) -> CosineFigures | FittedFigures:
    accuracy, loss, auc = (round(value, _DIGITS) for value in answers)
    if cosines is None:
        return FittedFigures(accuracy, _interval(accuracy, size), auc, loss)
    within, between = torch.tensor(cosines).nan_to_num().tolist()
    rounded = (round(value, _DIGITS) for value in (within, between, within - between))
    return CosineFigures(*rounded, accuracy, auc)  # type: ignore[call-arg]


def _interval(accuracy: float, size: float) -> tuple[float, float]:
    """A 95% interval for the accuracy on as many new groups as there were among the examples.

    The estimate and the new sample each bring their own noise, which halves the size. Accuracy
    on those items moves in steps of one item, so each end is one step wider.
    """
    low, high = wilson_interval(accuracy, size / 2)
    return round(max(0.0, low - 1 / size), _DIGITS), round(min(1.0, high + 1 / size), _DIGITS)
