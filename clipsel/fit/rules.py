"""Fits the three rules that score any number of classes on a mask's dimensions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from clipsel.fit.moments import ClassMoments, gram_matrix, ranks_within, submatrix, sum_by_label
from clipsel.fit.ranking import CovarianceRows
from clipsel.items import Modality
from clipsel.selection import (
    DiscriminantSelection,
    RegressionSelection,
    SharedSelection,
    SpreadSelection,
)

# For each dimension, toward no correlation: a covariance needs about as many rows as dimensions.
_PRIOR_ROWS = 1
_WORD_ROWS = 8.0  # what label words are worth to the discriminant, in rows of each class
_SPREAD_NOISE_FACTOR = 2.0  # a difference in spread must be this clear of its noise

# Of the means' scatter, in the covariance that is whitened. More would whiten the classes away.
_BETWEEN_SHARE = 0.05
_RIDGE = 0.6  # added to the Gram matrix's diagonal, so it fades as examples come in
_OUTPUT_NOISE = 0.07  # larger outputs of the regression count by their logarithm
_ANCHOR_WEIGHT = 2.5  # squared cosines are small, and the ridge would else suppress them
_MOST_ANCHORS = 480  # each adds a feature to the fit, and to the file
_MOST_CLASS_ANCHORS = 8  # so that a mask of few classes stays small
_ANCHOR_ROWS = 4  # at least: a mask must not give away an example
_WORD_STRENGTH = 3.5  # over the root of a class's examples, so it fades as their mean's noise does
_ZERO_SHOT_WEIGHT = 5.0  # of a picture's plain cosines to the words, which differ only a little


@dataclass(frozen=True)
class TrainingSet:
    modality: Modality
    classes: Sequence[str]
    rows: Tensor  # [N, D]
    labels: Tensor  # [N]
    moments: ClassMoments
    words: Tensor | None  # [C, D]: text vectors of the label words

    def of_pair(self, pair: Tensor) -> Self:
        """Keep two classes [2]. Their covariance stays pooled over all."""
        in_pair = torch.isin(self.labels, pair)
        narrowed = replace(
            self,
            classes=[self.classes[label] for label in pair],
            rows=self.rows[in_pair],
            labels=(self.labels[in_pair] == pair[1]).long(),
            moments=self.moments.of_classes(pair),
            words=None if self.words is None else self.words[pair],
        )
        vars(narrowed)["covariance"] = self.covariance  # fills the cached property
        return narrowed

    @cached_property
    def shrinkage(self) -> float:
        """The prior's share in the covariance, or more where its correlations are mostly noise."""
        prior = self.moments.shrinkage(_PRIOR_ROWS * self.rows.shape[1])
        return max(prior, self.moments.noise_share())

    @cached_property
    def covariance(self) -> Tensor:  # [D, D]
        return self.moments.covariance(self.shrinkage)

    def covariance_of(self, kept: Tensor) -> Tensor:  # [K, K]
        return submatrix(self.covariance, kept)

    def covariance_rows(self) -> CovarianceRows:
        return self.covariance.numpy()

    def solve(self, targets: Tensor, kept: Tensor) -> Tensor:
        """Multiply the kept columns of targets [C, D] by the inverse of their covariance."""
        moments = self.moments
        targets = targets[:, kept]
        has_all_rows = len(self.rows) - len(self.classes) == moments.freedom
        if not has_all_rows or 2 * len(self.rows) > len(kept):
            return _solve(self.covariance_of(kept), targets)
        # Few rows of many dimensions: by Woodbury's identity, an [N, N] system will do.
        unit = (self.shrinkage * moments.variance()[kept]).sqrt()
        share = ((1 - self.shrinkage) / moments.freedom) ** 0.5
        residuals = (self.rows - moments.means[self.labels])[:, kept] * (share / unit)
        gram = residuals @ residuals.T + torch.eye(len(residuals))
        scaled = targets / unit
        correction = _solve(gram, scaled @ residuals.T) @ residuals
        return torch.div(scaled - correction, unit)

    def offsets(self, word_weight: float) -> Tensor:  # [C, D]
        """Give the class means less their centre, drawn toward what the label words imply."""
        offsets = _centred(self.moments.means)
        if self.words is None or not word_weight:
            return offsets
        spread = self.covariance.diagonal().sqrt()
        words = _centred(self.words)
        directions = self.solve(offsets, torch.arange(len(spread)))
        scale = (directions * spread).norm() / (words * spread).norm()
        worth = word_weight * _WORD_ROWS * self.moments.counts.reciprocal().mean()
        implied = scale * words @ self.covariance
        return offsets.lerp(implied, worth / (1 + worth))

    def fields(self, kept: Tensor) -> dict[str, Any]:
        """Give the fields that every Selection has."""
        return {
            "modality": self.modality,
            "classes": tuple(self.classes),
            "dimensions": kept.tolist(),
        }


def fit_discriminant(
    training: TrainingSet, kept: Tensor, word_weight: float
) -> DiscriminantSelection:
    """Fit normals with one shrunk covariance, and equal priors."""
    weights = training.solve(training.offsets(word_weight), kept)
    means = training.moments.means[:, kept]
    biases = -(weights * (means + means.mean(0))).sum(-1) / 2
    arrays = _arrays(class_weights=weights, class_biases=biases)
    return DiscriminantSelection(**training.fields(kept), **arrays)


def fit_spread(training: TrainingSet, kept: Tensor, word_weight: float) -> SpreadSelection:
    """Fit independent normals, with each class's own spread where the spreads clearly differ."""
    moments = training.moments
    counts = moments.counts[:, None]  # [C, 1]
    pooled = moments.variance()[kept]  # [K]
    freedom = (counts - 1).clamp_min(1)  # [C, 1]
    # One imagined row at the pooled spread keeps a constant dimension from certainty.
    squares = moments.classes.variance[:, kept].float() * counts
    class_variances = (squares + pooled) / (freedom + 1)
    log_ratios = (class_variances / pooled).log()  # [C, K]
    noise = _SPREAD_NOISE_FACTOR * 2 / freedom
    signal = (log_ratios.square() - noise).mean(0).clamp_min(0)  # [K]
    trusted_ratios = (log_ratios * signal / (signal + noise)).exp()
    precisions = 1 / (pooled * trusted_ratios)

    centre = moments.means[:, kept].mean(0)
    means = moments.means[:, kept] - centre
    linear_weights = means * precisions
    square_weights = (precisions.mean(0) - precisions) / 2
    weights = torch.cat([linear_weights, square_weights], dim=-1)
    biases = ((precisions * pooled).log() - means.square() * precisions).sum(-1) / 2
    arrays = _arrays(centre=centre, class_weights=weights, class_biases=biases)
    return SpreadSelection(**training.fields(kept), **arrays)


def fit_regression(training: TrainingSet, kept: Tensor, word_weight: float) -> RegressionSelection:
    """Fit a ridge regression on whitened rows, and add their cosines to the class means.

    The squared cosines to a few anchors let it bend as a kernel would, with no example stored.
    """
    moments = training.moments.cut(kept)
    labels = training.labels
    centre = moments.means.mean(0)
    classes, width = moments.means.shape
    counts = labels.bincount(minlength=classes).clamp_min(1)
    factor = torch.linalg.cholesky(_covariance_to_whiten(moments))
    whitening = torch.linalg.solve_triangular(factor, torch.eye(width), upper=False).T
    whitened = (training.rows.index_select(1, kept) - centre) @ whitening
    rows = normalize(whitened)

    means = normalize(sum_by_label(rows, labels, classes))
    anchors = _anchors(rows, labels, counts, means)
    nearness = (rows @ anchors.T).relu().square()  # [N, A]
    features = torch.cat([rows, _ANCHOR_WEIGHT * nearness], dim=-1)
    weights, biases = _balanced_ridge(features, labels, counts)
    weights[:, width:] *= _ANCHOR_WEIGHT

    prior = means / 2  # [C, K]
    if training.words is not None and word_weight:
        # One strength for all classes, or the small ones would outscore the rest.
        strength = word_weight * _WORD_STRENGTH * counts.rsqrt().mean()
        words = training.words[:, kept]
        prior += strength * normalize(_centred(words) @ factor)
        if training.modality != "text":  # CLIP's training calibrates no text to a text
            zero_shot = _ZERO_SHOT_WEIGHT * strength * _centred(normalize(words))
            length = whitened.norm(dim=-1).mean()  # a row is about centre + length factor u
            prior += length * zero_shot @ factor
            biases += zero_shot @ centre
    arrays = _arrays(
        centre=centre,
        whitening=whitening,
        anchors=anchors.T,
        class_weights=(weights + pad(prior, (0, len(anchors)))) / _OUTPUT_NOISE,
        class_biases=biases / _OUTPUT_NOISE,
    )
    return RegressionSelection(**training.fields(kept), **arrays, sharpness=1.0)


RULES: dict[str, Callable[[TrainingSet, Tensor, float], SharedSelection]] = {
    "discriminant": fit_discriminant,
    "regression": fit_regression,
    "spread": fit_spread,
}


def _centred(rows: Tensor) -> Tensor:
    return rows - rows.mean(0)


def _solve(covariance: Tensor, rows: Tensor) -> Tensor:
    """Multiply rows [C, K] by the inverse of a covariance [K, K]."""
    return torch.cholesky_solve(rows.T, torch.linalg.cholesky(covariance)).T


def _covariance_to_whiten(moments: ClassMoments) -> Tensor:
    """Shrink halfway and more, and add some of the means' scatter: tiny classes show no other."""
    offsets = _centred(moments.means)
    usual_shrinkage = moments.shrinkage(_PRIOR_ROWS * offsets.shape[1])
    within = moments.covariance((1 + usual_shrinkage) / 2)
    return within + _BETWEEN_SHARE * offsets.T @ offsets / len(offsets)


def _anchors(rows: Tensor, labels: Tensor, counts: Tensor, means: Tensor) -> Tensor:
    """Cut each class into equal parts by the rival that its rows resemble: unit means [A, K]."""
    most = min(_MOST_CLASS_ANCHORS, _MOST_ANCHORS // len(counts))
    if not most:
        return rows[:0]
    cosines_to_rivals = (rows @ means.T).scatter(1, labels[:, None], -torch.inf)  # [N, C]
    order = cosines_to_rivals.argmax(1).argsort(stable=True)
    labels = labels[order]
    parts = (counts // _ANCHOR_ROWS).clamp(1, most)  # [C]
    first_part = parts.cumsum(0) - parts  # [C]
    part_in_class = ranks_within(labels) * parts[labels] // counts[labels]  # [N]
    numbers = first_part[labels] + part_in_class
    return normalize(sum_by_label(rows[order], numbers, int(parts.sum())))


def _balanced_ridge(features: Tensor, labels: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Fit weights [C, F] and biases [C] to each class's indicator, as if classes were even."""
    size = counts.float().mean()
    class_means = sum_by_label(features, labels, len(counts)) / counts[:, None]
    centre = class_means.mean(0)
    weighted = (features - centre) * (size / counts[labels, None]).sqrt()
    gram = gram_matrix(weighted)
    gram.diagonal().add_(_RIDGE)
    weights = _solve(gram, size * (class_means - centre))
    return weights, -weights @ centre


def _arrays(**tensors: Tensor) -> dict[str, Any]:
    return {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}
