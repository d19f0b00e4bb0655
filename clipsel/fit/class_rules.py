"""Fitting the rules that score any number of classes on one set of dimensions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad
from torch.nn.utils.rnn import pad_sequence

from clipsel.fit.class_moments import ClassMoments, sum_by_label
from clipsel.fit.paths import discriminant
from clipsel.selection import (
    DiscriminantSelection,
    RegressionSelection,
    SharedSelection,
    SpreadSelection,
)

_LEAST_WHITENING_SHRINKAGE = 0.4
_WHITENING_PRIOR_ROWS = 1 / 2  # for each dimension
_RIDGE = 0.6
_OUTPUT_NOISE = 0.07  # larger outputs of the regression count by their logarithm
_ANCHOR_WEIGHT = 2.5  # of the anchors' features, beside the whitened row's
_MOST_ANCHORS = 480
_MOST_HALVINGS = 4
_ROWS_FOR_A_HALVING = 8  # so an anchor is the mean of at least four examples
_MOST_AXIS_ROWS = 256  # of a class, to find its principal axes
_WORD_STRENGTHS = (2.0, 0.7, 0.2)  # over the root of the examples in a class
_ZERO_SHOT_WEIGHT = 7.0  # of the plain cosines to the words, beside the strongest of those
_SPREAD_NOISE_FACTOR = 2.0

_Leaning = tuple[Tensor, Tensor | float]  # added to the weights [C, K] and the biases [C]


@dataclass(frozen=True)
class TrainingSet:
    """Cut down to the kept dimensions."""

    rows: Tensor  # [N, K]
    labels: Tensor  # [N]
    moments: ClassMoments
    words: Tensor | None  # [C, K]
    fields: dict[str, Any]  # those that every Selection has


def fit_discriminant(training: TrainingSet) -> list[SharedSelection]:
    """Normals with one shrunk covariance, and equal priors."""
    means, weights = training.moments.means, discriminant(training.moments)
    biases = -(weights * (means + means.mean(0))).sum(-1) / 2
    arrays = _arrays(class_weights=weights, class_biases=biases)
    return [DiscriminantSelection(**training.fields, **arrays)]


def fit_spread(training: TrainingSet) -> list[SharedSelection]:
    """Independent normals, with each class's own spread where the spreads clearly differ."""
    classes, pooled = training.moments.classes, training.moments.variance()
    freedom = (classes.count.float() - 1).clamp_min(1)  # [C, 1]
    # One imagined row at the pooled spread keeps a constant dimension from certainty.
    own = (classes.variance.float() * classes.count.float() + pooled) / (freedom + 1)
    log_ratios = (own / pooled).log()  # [C, K]
    noise = _SPREAD_NOISE_FACTOR * 2 / freedom
    signal = (log_ratios.square() - noise).mean(0).clamp_min(0)  # [K]
    precisions = 1 / (pooled * (log_ratios * signal / (signal + noise)).exp())
    centre = training.moments.means.mean(0)
    means = training.moments.means - centre
    weights = torch.cat([means * precisions, (precisions.mean(0) - precisions) / 2], -1)
    biases = ((precisions * pooled).log() - means.square() * precisions).sum(-1) / 2
    arrays = _arrays(centre=centre, class_weights=weights, class_biases=biases)
    return [SpreadSelection(**training.fields, **arrays)]


def fit_regression(training: TrainingSet) -> list[SharedSelection]:
    """Ridge regression on whitened rows, in variants that lean on the class means and words.

    The squared cosines to a few anchors let it bend as a kernel would, with no example stored.
    """
    centre, labels = training.moments.means.mean(0), training.labels
    classes, width = training.moments.means.shape
    counts = labels.bincount(minlength=classes).clamp_min(1)
    factor = torch.linalg.cholesky(_covariance_to_whiten(training.moments))
    whitening = torch.linalg.solve_triangular(factor, torch.eye(width), upper=False).T
    whitened = (training.rows - centre) @ whitening
    rows = normalize(whitened)
    means = normalize(sum_by_label(rows, labels, classes))
    anchors = _anchors(rows, labels, means)
    features = torch.cat([rows, _ANCHOR_WEIGHT * (rows @ anchors.T).relu().square()], -1)
    weights, biases = _balanced_ridge(features, labels, counts)
    weights[:, width:] *= _ANCHOR_WEIGHT

    leanings: list[_Leaning] = [(means / 2, 0.0), (torch.zeros_like(means), 0.0)]
    if training.words is not None:
        # Halfway between reading the words as a direction and as a class mean.
        words = training.words - training.words.mean(0)
        words = (normalize(words @ factor) + normalize(words @ whitening)) / 2
        # One strength for all classes, or the small ones would outscore the rest.
        strengths = [each * counts.rsqrt().mean() for each in _WORD_STRENGTHS]
        with_words = [normalize(means + s * words) * (1 + s) / 2 + s * words for s in strengths]
        leanings = [(each, 0.0) for each in with_words] + leanings
        if training.fields["modality"] != "text":  # CLIP's training calibrates no text to a text
            units = normalize(training.words)
            zero_shot = _ZERO_SHOT_WEIGHT * strengths[0] * (units - units.mean(0))
            length = whitened.norm(dim=-1).mean()  # a row is about centre + length factor u
            leanings.insert(0, (with_words[0] + length * zero_shot @ factor, zero_shot @ centre))
    shared = _arrays(centre=centre, whitening=whitening, anchors=anchors.T)
    return [
        RegressionSelection(
            **training.fields,
            **shared,
            **_arrays(class_weights=(weights + pad(own, (0, len(anchors)))) / _OUTPUT_NOISE),
            **_arrays(class_biases=(biases + offsets) / _OUTPUT_NOISE),
            sharpness=1.0,
        )
        for own, offsets in leanings
    ]


RULES: dict[str, Callable[[TrainingSet], list[SharedSelection]]] = {
    "discriminant": fit_discriminant,
    "regression": fit_regression,
    "spread": fit_spread,
}


def _covariance_to_whiten(moments: ClassMoments) -> Tensor:
    """Within the classes. Where they are tiny, the scatter of their means stands in for it."""
    counts = moments.classes.count.float()
    offsets = moments.means - moments.means.mean(0)
    between = offsets.T @ offsets * (moments.freedom / float(counts.sum()))
    borrowed = ClassMoments(moments.classes, moments.scatter + between)
    fading = moments.shrinkage(_WHITENING_PRIOR_ROWS * len(between))
    return borrowed.covariance(_LEAST_WHITENING_SHRINKAGE * (1 - fading) + fading * 0.95)


def _anchors(rows: Tensor, labels: Tensor, means: Tensor) -> Tensor:
    """Unit vectors [A, K]: the means of each class's halves along its principal axes."""
    most = min(_MOST_HALVINGS, _MOST_ANCHORS // (2 * len(means)))
    if not most:
        return means if len(means) <= _MOST_ANCHORS else means[:0]
    sizes = labels.bincount(minlength=len(means))
    by_class = rows[labels.argsort(stable=True)].split(sizes.tolist())
    members = pad_sequence(list(by_class), batch_first=True)  # [C, n, K]
    present = (torch.arange(members.shape[1]) < sizes[:, None])[..., None]  # [C, n, 1]
    along = members @ _principal_axes(by_class, most)  # [C, n, most]
    ranks = along.where(present, torch.inf).argsort(1).argsort(1)
    upper = ranks >= sizes[:, None, None] // 2
    halves = torch.cat([upper, ~upper], -1).float().mT @ members  # [C, 2 most, K]
    halvings = sizes[:, None] // _ROWS_FOR_A_HALVING
    used = (torch.arange(along.shape[-1]) < halvings).repeat(1, 2)
    return normalize(torch.cat([halves[used], means[halvings[:, 0] == 0]]))


def _principal_axes(by_class: Sequence[Tensor], count: int) -> Tensor:
    """Of each class's rows, the widest first, at any length: [C, K, count]."""
    samples = [rows[:: 1 + len(rows) // _MOST_AXIS_ROWS] for rows in by_class]
    centred = pad_sequence([rows - rows.mean(0) for rows in samples], batch_first=True)
    vectors: Tensor = torch.linalg.eigh(centred @ centred.mT).eigenvectors
    return centred.mT @ vectors[..., -count:].flip(-1)


def _balanced_ridge(features: Tensor, labels: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Weights [C, F] and biases [C] toward each class's indicator, as if the classes were even."""
    size = counts.float().mean()
    class_means = sum_by_label(features, labels, len(counts)) / counts[:, None]
    centre = class_means.mean(0)
    weighted = (features - centre) * (size / counts[labels, None]).sqrt()
    gram = weighted.T @ weighted
    gram.diagonal().add_(_RIDGE)
    targets = size * (class_means - centre).T
    weights = torch.cholesky_solve(targets, torch.linalg.cholesky(gram)).T
    return weights, -weights @ centre


def _arrays(**tensors: Tensor) -> dict[str, Any]:
    return {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}
