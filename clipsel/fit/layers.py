"""Decides whether the model's inner layers answer better than its embedding, and how many.

Shapes: N sampled pictures, F features of the layers up to some depth.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from clipsel.fit.accumulator import lowest_of_each
from clipsel.fit.examples import Examples
from clipsel.fit.look_alikes import LookAlikes, join_groups
from clipsel.fit.masks import fit_mask
from clipsel.fit.selector import Fitter, Plan
from clipsel.fit.summary import accuracy_interval
from clipsel.fit.validation import cross_validate, side_by_side, torch_alone
from clipsel.items import Flags, Indices, Vectors, content_keys, plain_numbers
from clipsel.mask import Layers, layer_rows
from clipsel.predict.predictor import Predictor
from clipsel.predict.statistics import Floats, balanced_weights, effective_size
from clipsel.results import DIGITS, LayerFigures
from clipsel.settings import Settings

_SAMPLE_PICTURES = 640  # each runs through the model once more, and a fit costs their square
_FOLDS = 4  # few, since every depth is fitted on each
_CLEAR_GAIN = 0.02  # in accuracy: less is not worth a second model in the cache
_CLEAR_ERRORS = 1  # the same in standard errors: with two, half of the true gains were missed
_DEPTH_TOLERANCE = 0.01  # the accuracy that stopping earlier may cost
_CHOICE_PARTS = 10  # the choice is made again without each, on nearly as many rows as the real one


def sample_for_layers(examples: Examples, seed: int) -> Indices:
    """Choose the rows whose layers are read: as many of each class, as far as the classes go."""
    labels = examples.labels.numpy()
    sizes = np.bincount(labels)
    quotas = np.arange(1, sizes.max() + 1)
    totals = np.minimum(sizes, quotas[:, None]).sum(1)
    quota = quotas[totals <= _SAMPLE_PICTURES].max(initial=1)
    return np.sort(lowest_of_each(content_keys(examples.rows.numpy(), seed), labels, quota))


class _Candidate(NamedTuple):
    examples: Examples
    centre: Vectors  # [F]
    spread: Vectors  # [F]


class LayerContest:
    """Sets the layers up to each depth against the embedding's mask, on the same held-out rows."""

    @torch_alone()
    def __init__(
        self,
        examples: Examples,
        plans: list[Plan],
        sample: Indices,
        features: Mapping[int, Vectors],
        settings: Settings,
    ) -> None:
        """`plans` are the embedding's. `features` [N, F] are the sample's, for each depth."""
        self._settings = settings
        in_sample = torch.zeros(len(examples.rows), dtype=torch.bool)
        in_sample[sample] = True
        examples = _with_look_alikes(examples, in_sample, features[max(features)])
        sampled = examples.subset(in_sample)
        self._candidates = {depth: _candidate(sampled, own) for depth, own in features.items()}
        self._labels = sampled.labels.numpy()
        self._groups = sampled.fold_groups.numpy()

        folds = examples.split(_FOLDS, settings.seed)
        # The embedding's mask learns from all examples, so the layers must beat that.
        self._embedding_right = _rightness(examples, folds, plans, settings)[sample]
        self._right = {}
        for depth, candidate in self._candidates.items():
            whole = [Plan("discriminant", 0, candidate.examples.width)]
            self._right[depth] = _rightness(candidate.examples, folds[in_sample], whole, settings)

    def winner(self, among: Flags | None = None) -> int | None:
        """Give the least depth that does about as well as the best, if that clearly wins."""
        rows = slice(None) if among is None else among
        weights = balanced_weights(self._labels[rows])
        accuracies = {depth: weights @ right[rows] for depth, right in self._right.items()}
        good_enough = max(accuracies.values()) - _DEPTH_TOLERANCE
        depth = min(depth for depth, accuracy in accuracies.items() if accuracy >= good_enough)
        gains = weights * (self._right[depth] - self._embedding_right)[rows]
        noise = np.linalg.norm(np.bincount(self._groups[rows], gains - weights * gains.sum()))
        return depth if gains.sum() > max(_CLEAR_GAIN, _CLEAR_ERRORS * float(noise)) else None

    def fit(self, depth: int) -> Layers:
        examples, centre, spread = self._candidates[depth]
        mask, _ = fit_mask(examples, self._settings, None)
        return Layers(
            depth=depth,
            centre=centre,
            spread=spread,
            selection=mask.selections[0],
            examples=mask.examples[examples.modality],
        )

    def figures(
        self, layers: Layers, total: int, shares: Floats | None, *, was_chosen: bool
    ) -> LayerFigures:
        """Cross-validate the layers. A row counts as theirs only if they also win without it."""
        validation = cross_validate(self._candidates[layers.depth].examples, self._settings, shares)
        held_out = validation.in_use(self._settings.rule)
        right = held_out.right.numpy().copy()
        parts = self._groups % _CHOICE_PARTS
        for part in np.unique(parts) if was_chosen else ():
            if self.winner(parts != part) is None:
                luck = held_out.nearest_right.numpy() - self._embedding_right
                right[parts == part] -= luck[parts == part]
        weights = balanced_weights(self._labels)
        accuracy = float(np.clip(weights @ right, 0, 1))
        return LayerFigures(
            depth=layers.depth,
            of=total,
            k=len(layers.selection.dimensions),
            accuracy=round(accuracy, DIGITS),
            interval=accuracy_interval(accuracy, effective_size(self._labels, self._groups)),
            embedding_accuracy=round(float(weights @ self._embedding_right), DIGITS),
            by_depth={
                depth: round(float(weights @ right), DIGITS) for depth, right in self._right.items()
            },
        )


def _scaling(features: Vectors) -> tuple[Vectors, Vectors]:
    """Give the features' centre and spread [F], as a mask stores them. They use no label."""
    spread = features.std(0)
    spread = spread.clip(min=spread.max() / 1000 + 1e-12)  # a constant feature stays small
    centre = np.array(plain_numbers(features.mean(0)), np.float32)
    return centre, np.array(plain_numbers(spread), np.float32)


def _candidate(sampled: Examples, features: Vectors) -> _Candidate:
    centre, spread = _scaling(features)
    rows = torch.from_numpy(layer_rows(features, centre, spread))
    return _Candidate(replace(sampled, rows=rows, words=None, are_layers=True), centre, spread)


def _with_look_alikes(examples: Examples, in_sample: Tensor, features: Vectors) -> Examples:
    """Join the groups that the layers see. They know an object again better than the embedding."""
    rows = torch.from_numpy(layer_rows(features, *_scaling(features)))
    found = LookAlikes.among(rows, examples.labels[in_sample]).with_strays()
    seen = torch.arange(len(in_sample)) + len(in_sample)
    seen[in_sample] = found
    return replace(examples, groups=join_groups(examples.groups, seen))


def _rightness(examples: Examples, folds: Tensor, plans: list[Plan], settings: Settings) -> Floats:
    """Give each row [N] 1 if a mask that was fitted without its fold names its class, else 0."""

    def nearest(held_out: Tensor) -> Indices:
        fitter = Fitter(examples.subset(~held_out).training, settings)
        selections = [each.fit(plan) for each, plan in fitter.for_each(plans)]
        centres = fitter.training.moments.means.numpy()
        predictor = Predictor.of(examples.classes, centres, selections)
        scores = predictor.log_probabilities(examples.rows[held_out].numpy(), "fitted")
        return np.asarray(scores.argmax(1))

    held_outs = [folds == fold for fold in folds.unique()]
    right = np.zeros(len(folds))
    for held_out, answers in zip(held_outs, side_by_side(nearest, held_outs), strict=True):
        right[held_out] = answers == examples.labels[held_out].numpy()
    return right
