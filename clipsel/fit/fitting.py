"""From examples to a mask."""

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from clipsel.fit.calibration import Calibration, inverse_temperature, rival_margins
from clipsel.fit.class_moments import ClassMoments, sum_by_label
from clipsel.fit.class_rules import TrainingSet, fit_regression
from clipsel.fit.examples import Examples
from clipsel.fit.ranking import all_pairs, mean_scores, pair_scores
from clipsel.fit.selector import Choice, Selector
from clipsel.fit.threads import torch_alone
from clipsel.items import ModelId, plain_numbers
from clipsel.mask import Mask, Summary
from clipsel.predict.intervals import balanced_weights
from clipsel.predict.novelty import Balls
from clipsel.predict.predictor import Predictor
from clipsel.selection import COSINE_TEMPERATURE, AnySelection, LinearSelection
from clipsel.settings import Metric

# Distances from a class mean spread by about this much in CLIP's space, for pictures and texts.
_PRIOR_SPREAD, _PRIOR_RELATIVE_SPREAD, _SPREAD_PRIOR_ROWS = 0.055, 0.12, 20
_MEAN_DISTANCE_PRIOR_ROWS = 4  # toward that of the median class
_RADIUS_SPREADS = 3.1  # the distances are skewed: this loses under 1% of true items
_UNBOUNDED = 2.0  # no unit row lies farther from a mean
_UNCALIBRATED_FACTOR = 2.0


@torch_alone()
def fit(
    examples: Examples, selector: Selector, metric: Metric, model: ModelId | None
) -> tuple[Mask, Choice]:
    """The mask of one modality, and the choice behind it."""
    choice, moments = selector.choose(), examples.moments
    if len(choice.selections) == 1:
        scores = mean_scores(metric, moments, examples.rows, examples.labels)[None]
    else:
        pairs = all_pairs(len(examples.classes))
        scores = pair_scores(metric, moments, examples.rows, examples.labels, pairs)
    scales = _cosine_scales(examples, selector, len(choice.selections))
    selections = [
        _as_stored(replace(selection, scores=plain_numbers(own.numpy()), cosine_scale=scale))
        for selection, own, scale in zip(choice.selections, scores, scales, strict=True)
    ]
    columns = (
        moments.classes.count[:, 0].long().tolist(),
        plain_numbers(moments.means.numpy()),
        plain_numbers(class_radii(examples).numpy()),
    )
    summary = Summary(*(dict(zip(examples.classes, each, strict=True)) for each in columns))
    mask = Mask(
        model=model,
        width=examples.width,
        classes=list(examples.classes),
        metric=metric,
        selections=selections,
        examples={examples.modality: summary},
    )
    return mask, choice


def fit_few(examples: Examples) -> Predictor:
    """For classes too small to hold examples out: all dimensions, and no calibration."""
    classes, modality, centres = examples.classes, examples.modality, examples.moments.means.numpy()
    novelty = Balls(centres, class_radii(examples).numpy())
    if examples.words is None:
        return Predictor.of_centres(classes, modality, centres, novelty)
    fields = {
        "modality": modality,
        "classes": tuple(classes),
        "dimensions": list(range(examples.width)),
    }
    training = TrainingSet(examples.rows, examples.labels, examples.moments, examples.words, fields)
    rule = fit_regression(training)[0]  # the variant that leans most on the words
    return Predictor.of(classes, centres, [rule.scaled(_UNCALIBRATED_FACTOR)], novelty)


def class_radii(examples: Examples) -> Tensor:
    """How far from its mean a new item of each class may lie: [C].

    Each row's distance is taken from the mean of its class without its own group.
    """
    labels, classes = examples.labels, len(examples.classes)
    counts = labels.bincount()
    cells = (examples.groups * classes + labels).unique(return_inverse=True)[1]
    related = sum_by_label(examples.rows, cells, int(cells.max()) + 1)[cells]
    others = (counts[labels] - cells.bincount()[cells]).clamp_min(1)
    centres = (sum_by_label(examples.rows, labels, classes)[labels] - related) / others[:, None]
    # The mask's means rest on all the rows, and so lie a little nearer.
    nearer = ((1 + 1 / counts[labels]) / (1 + 1 / others)).sqrt()
    distances = (examples.rows - centres).norm(dim=-1) * nearer

    moments = ClassMoments.of(distances[:, None], labels, classes).classes
    own, groups = moments.mean[:, 0], examples.group_counts
    if not (measured := groups > 1).any():
        return torch.full((classes,), _UNBOUNDED)
    typical = own[measured].quantile(0.5)
    share = torch.where(measured, groups / (groups + _MEAN_DISTANCE_PRIOR_ROWS), 0)
    mean = (typical + (own - typical) * share).maximum(own * measured - _PRIOR_SPREAD)
    prior = (_PRIOR_RELATIVE_SPREAD * mean).clamp_min(_PRIOR_SPREAD)
    squares = moments.variance[:, 0] * groups * measured + _SPREAD_PRIOR_ROWS * prior**2
    spread = (squares / (groups - 1 + _SPREAD_PRIOR_ROWS)).sqrt()
    return (mean + _RADIUS_SPREADS * spread * (1 + 2 / groups).sqrt()).float()


def _cosine_scales(examples: Examples, selector: Selector, count: int) -> list[float]:
    """For each of the mask's selections, from the held-out differences of masked cosines."""
    folds, labels = selector.repeats[0], examples.labels
    margins = torch.zeros(len(labels), len(examples.classes))
    for rows, choice in zip(folds.held_out, selector.choose_in_folds(folds), strict=True):
        predictor = Predictor.of(examples.classes, choice.centres.numpy(), choice.selections)
        _, found = predictor.margins(examples.rows[rows].numpy(), labels[rows].numpy(), "cosine")
        margins[rows] = torch.from_numpy(found) / COSINE_TEMPERATURE
    if count > 1 or len(examples.classes) == 2:
        return list(plain_numbers(Calibration.of(margins[..., None], labels).slope()[:, 0].numpy()))
    weights = torch.from_numpy(balanced_weights(labels.numpy()))
    scale = inverse_temperature(rival_margins(-margins, labels), weights, len(examples.classes))
    return [round(scale, 6)]


def _as_stored(selection: AnySelection) -> AnySelection:
    """Rounded as in the file, so that the mask answers alike before and after it is saved."""
    if isinstance(selection, LinearSelection):
        weights, bias = (plain_numbers(np.array(v)) for v in (selection.weights, selection.bias))
        return replace(selection, weights=weights, bias=bias)
    arrays = {
        name: np.array(plain_numbers(value), np.float32)
        for name in selection.__struct_fields__
        if isinstance(value := getattr(selection, name), np.ndarray)
    }
    return replace(selection, **arrays)
