"""Measures the cosines within and between classes, on rows that took no part in the mask."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from clipsel.fit.examples import Examples
from clipsel.fit.look_alikes import first_of_each, groups_by_class
from clipsel.fit.moments import sum_by_label
from clipsel.fit.selector import Fitter, Plan
from clipsel.fit.validation import compared_masks, side_by_side, torch_alone
from clipsel.items import Vectors
from clipsel.predict.predictor import Pairs, kept_as_mask
from clipsel.settings import Settings


class CosineFold(NamedTuple):
    rows: Tensor  # [n]: held out, and no two of one group
    keep: Vectors  # [1 or P, D]: the 0/1 masks that were made without them


@torch_alone()
def cosine_folds(examples: Examples, settings: Settings, plans: Sequence[Plan]) -> list[CosineFold]:
    """Make masks of the final sizes without each fold. Separation depends much on the size."""
    groups = int(groups_by_class(examples.fold_groups, examples.labels).median())
    count = min(examples.most_folds, groups // 2)  # a cosine within a class takes two groups
    folds = examples.split(count, settings.seed)
    shuffled = torch.from_numpy(np.random.default_rng(0).permutation(len(folds)))

    def without(held_out: Tensor) -> CosineFold:
        kept = [list(range(examples.width))]
        if [plan.size for plan in plans] != [examples.width]:
            fitter = Fitter(examples.subset(~held_out).training, settings)
            kept = [each.kept(plan).tolist() for each, plan in fitter.for_each(plans)]
        # Two rows of one group would raise the cosine within a class, or between two.
        rows = shuffled[held_out[shuffled]]
        rows = rows[first_of_each(examples.fold_groups[rows])]
        return CosineFold(rows, kept_as_mask(kept, examples.width))

    return side_by_side(without, [folds == fold for fold in folds.unique()])


def held_out_cosines(
    examples: Examples, folds: Sequence[CosineFold], seed: int
) -> dict[str, Tensor]:
    """Average `mean_cosines` over the folds that have rows for it: before, after and random."""
    random = np.random.default_rng(seed)
    classes = len(examples.classes)
    sums: dict[str, Tensor] = {}
    counts = torch.zeros(2, classes, classes)
    for held_out, keep in folds:
        rows = examples.rows[held_out]
        labels = examples.labels[held_out]
        for name, mask in compared_masks(keep, random).items():
            found = mean_cosines(rows, labels, torch.from_numpy(mask), classes)
            sums[name] = found.nan_to_num() + sums.get(name, 0)
        counts += ~found.isnan()
    return {name: total / counts for name, total in sums.items()}


def mean_cosines(rows: Tensor, labels: Tensor, keep: Tensor, classes: int) -> Tensor:
    """Give the mean cosine within each class, and between it and each rival: [2, C, C].

    `keep` [1 or P, D] is the 0/1 mask of all classes, or of each pair. NaN where rows are lacking.
    """
    counts = labels.bincount(minlength=classes)[:, None]
    if len(keep) == 1:
        sums = _sums_under_one_mask(rows, labels, keep, classes)
    else:
        sums = _sums_under_pair_masks(rows, labels, keep, classes)
    within = (sums.within - sums.selves) / (counts * (counts - 1))
    within = within.where(counts > 1, torch.nan)
    between = sums.between / (counts * counts.T)
    return torch.stack([within.expand_as(between), between])


class _CosineSums(NamedTuple):
    within: Tensor  # [C, 1 or C]: over all ordered pairs of a class's rows, selves included
    selves: Tensor  # [C, 1 or C]: a row's cosine to itself is 1, or 0 where the mask leaves nothing
    between: Tensor  # [C, C]


def _sums_under_one_mask(rows: Tensor, labels: Tensor, keep: Tensor, classes: int) -> _CosineSums:
    units = normalize(rows * keep)
    totals = sum_by_label(units, labels, classes)  # [C, D]
    return _CosineSums(
        within=totals.square().sum(-1, keepdim=True),
        selves=sum_by_label(units.square().sum(-1, keepdim=True), labels, classes),
        between=totals @ totals.T,
    )


def _sums_under_pair_masks(rows: Tensor, labels: Tensor, keep: Tensor, classes: int) -> _CosineSums:
    totals = rows.new_empty(classes, classes, rows.shape[1])  # of unit rows, for each rival's mask
    selves = rows.new_empty(classes, classes)
    for label, pairs in enumerate(Pairs(classes).index):
        members = rows[labels == label]  # [n, D]
        masks = keep[pairs]  # [C, D]
        lengths = (members.square() @ masks.T).sqrt()  # [n, C]
        scales = lengths.clamp_min(1e-12).reciprocal()
        totals[label] = scales.T @ members * masks
        selves[label] = (lengths > 0).sum(0)
    return _CosineSums(
        within=totals.square().sum(-1),
        selves=selves,
        between=(totals * totals.transpose(0, 1)).sum(-1),
    )
