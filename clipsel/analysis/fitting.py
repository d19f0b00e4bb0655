"""Nested cross-validation: a finished set of rules for all rows, and one for each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from clipsel.analysis.calibration import Calibration
from clipsel.analysis.folds import MANY_CLASSES, Folds
from clipsel.analysis.moments import ClassMoments
from clipsel.analysis.rules import Pairs, fitted_margins
from clipsel.analysis.selection import Paths, Problem, fit_paths, rank, score_dimensions
from clipsel.errors import InputError
from clipsel.settings import Settings

# Under 16 dimensions a mask is brittle, however well it does on the examples.
CANDIDATE_SIZES = (16, 24, 32, 48, 64, 96, 128)
# A covariance pooled over several classes supports longer masks. Past MANY_CLASSES they cost
# too much time.
_POOLED_SIZES = (192, 256)


@dataclass(frozen=True)
class Labelled:
    """One modality's examples."""

    rows: Tensor  # [N, D]: all of them, or a sample
    labels: Tensor  # [N]
    distinct: Tensor  # [N] bool: one copy of each item
    folds: Folds
    moments: ClassMoments  # of every row, sampled or not
    pairs: Pairs
    words: Tensor | None  # [C, D]: text vectors of the label words

    def by_class(self, chosen: Tensor) -> list[Tensor]:
        return [self.rows[chosen & (self.labels == label)] for label in range(self.pairs.classes)]

    def only(self, first: int, second: int) -> "Labelled":
        """The same folds over two of the classes."""
        chosen = (self.labels == first) | (self.labels == second)
        by_class = self.by_class(chosen)
        return Labelled(
            rows=self.rows[chosen],
            labels=(self.labels[chosen] == second).long(),
            distinct=self.distinct[chosen],
            folds=replace(self.folds, cell=self.folds.cell[chosen]),
            moments=ClassMoments.of([by_class[first], by_class[second]]),
            pairs=Pairs(2),
            words=None if self.words is None else self.words[[first, second]],
        )


@dataclass(frozen=True)
class Rules:
    """Each pair's mask and calibrated rule, from one training set."""

    centres: Tensor  # [C, D]
    order: Tensor  # [P, K]: the first k of each are kept
    k: Tensor  # [P]
    weights: Tensor  # [P, D], zero outside the mask
    bias: Tensor  # [P]
    slope: Tensor  # [P]: log-odds per unit of margin

    def keep(self, order: Tensor) -> Tensor:
        """0/1 masks [P, D] of the first k dimensions in `order`."""
        first = torch.arange(order.shape[-1]) < self.k[:, None]
        return torch.zeros_like(self.weights).scatter_(-1, order, first.float())


def fit_nested(data: Labelled, settings: Settings) -> tuple[Rules, list[Rules]]:
    """Rules from all rows, and from each fold's training rows.

    Each gets its k and its calibration from splits of its own training rows alone.
    """
    wanted = [frozenset[int](), *data.folds.outer]
    # Fold i's inner split for cell j is fold j's for cell i, so each is fitted once.
    inner = [split for held_out in wanted for split in data.folds.inner(held_out).values()]
    splits = list(dict.fromkeys(wanted + inner))
    paths, centres = _fit_splits(data, splits, settings)
    leads = {split: _held_out_leads(data, split, paths[split]) for split in set(inner)}

    finished = []
    for held_out in wanted:
        training = data.distinct & ~data.folds.rows_in(held_out)
        pooled = torch.zeros_like(leads[inner[0]])
        for cell, split in data.folds.inner(held_out).items():
            pooled[data.folds.cell == cell] = leads[split][data.folds.cell == cell]
        calibration = Calibration.of(pooled[training], data.labels[training], data.pairs)
        finished.append(_finish(paths[held_out], centres[held_out], calibration))
    return finished[0], finished[1:]


def _fit_splits(
    data: Labelled, splits: Sequence[frozenset[int]], settings: Settings
) -> tuple[dict[frozenset[int], Paths], dict[frozenset[int], Tensor]]:
    candidates = torch.tensor(_candidate_sizes(settings, data.rows.shape[-1], data.pairs.classes))
    problems, centres, rankings, sizes = [], {}, [], []
    for split in splits:
        rows = data.by_class(~data.folds.rows_in(split))
        moments = ClassMoments.of(rows) if split else data.moments
        problems.append(Problem.of(moments, data.pairs, data.words))
        centres[split] = moments.classes.mean.float()
        size = candidates.expand(len(data.pairs), -1)
        if not settings.conditional:
            scores = score_dimensions(settings.metric, moments, rows, data.pairs)
            rankings.append(rank(scores))
            if settings.threshold is not None:
                size = (scores >= settings.threshold).sum(-1, keepdim=True)
                if not split and not size.all():
                    raise InputError(
                        f"no dimension reaches --threshold {settings.threshold:g}: the best "
                        f"scores {float(scores.amax(-1).min()):.4g}. Lower it, or use --k"
                    )
        sizes.append(size.clamp_min(1))
    ranking = torch.stack(rankings) if rankings else None
    paths = fit_paths(problems, data.pairs, torch.stack(sizes), ranking)
    return dict(zip(splits, paths, strict=True)), centres


def _candidate_sizes(settings: Settings, width: int, classes: int) -> list[int]:
    if settings.k == "auto":
        sizes = CANDIDATE_SIZES + (_POOLED_SIZES if 2 < classes <= MANY_CLASSES else ())
        return [k for k in sizes if k <= width // 2] or [min(width, sizes[0])]
    if settings.k > width:
        raise InputError(f"--k {settings.k} is more than the vectors' {width} dimensions")
    return [settings.k]


def _held_out_leads(data: Labelled, split: frozenset[int], paths: Paths) -> Tensor:
    """Each held-out row's margin for its class against each rival, at each size: [N, C, S]."""
    weights = paths.dense_weights(data.rows.shape[-1])
    classes, sizes = data.pairs.classes, weights.shape[1]
    leads = data.rows.new_zeros(len(data.rows), classes, sizes)
    held_out = data.folds.rows_in(split)
    for label, duels in enumerate(data.pairs.index):
        chosen = held_out & (data.labels == label)
        margins = fitted_margins(
            data.rows[chosen], weights[duels].flatten(0, 1), paths.bias[duels].flatten()
        )
        side = (torch.arange(classes) - label).sign()
        leads[chosen] = margins.unflatten(-1, (classes, sizes)) * side[:, None]
    return leads


def _finish(paths: Paths, centres: Tensor, calibration: Calibration) -> Rules:
    chosen = torch.arange(len(paths.order)), calibration.smallest_adequate(len(centres) - 1)
    return Rules(
        centres=centres,
        order=paths.order,
        k=paths.sizes[chosen],
        weights=paths.dense_weights(centres.shape[-1])[chosen],
        bias=paths.bias[chosen] - calibration.threshold()[chosen].float(),
        slope=calibration.slope()[chosen].float(),
    )
