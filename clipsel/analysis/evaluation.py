"""Answering each fold's held-out rows, and the figures that follow from those answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import torch
from torch import Tensor

from clipsel.analysis.calibration import Calibration
from clipsel.analysis.fitting import Labelled, Rules, fit_nested
from clipsel.analysis.rules import Pairs, cosine_margins, fitted_margins, round_robin
from clipsel.analysis.separation import mean_cosines
from clipsel.results import CosineFigures, FittedFigures, Verdict
from clipsel.settings import Settings

_RANDOM_MASKS = 8  # in all, shared among the pairs: one draw alone is noisy
_Z = NormalDist().inv_cdf(0.975)
_DIGITS = 6


@dataclass(frozen=True)
class HeldOut:
    """One rule's answers to rows that it was not fitted on."""

    pairs: Pairs
    rows: Tensor  # [N]: their places among the examples
    labels: Tensor  # [N]
    answers: Tensor  # [N]
    probabilities: Tensor  # [N, C]
    margins: Tensor  # [N, C]: the lead of the row's own class over each other class
    log_odds: Tensor  # [N, C]: the same, calibrated
    cosines: Tensor  # [2, P]: within and between; empty for the fitted rule

    @classmethod
    def of_fitted_rule(cls, data: Labelled, by_fold: Sequence[Rules]) -> Self:
        parts = []
        for rules, rows in zip(by_fold, _fold_rows(data), strict=True):
            margins = fitted_margins(data.rows[rows], rules.weights, rules.bias)
            parts += _answer(data, rows, margins, rules.slope)
        return cls._join(data, parts, torch.empty(0))

    @classmethod
    def of_cosine_rule(
        cls, data: Labelled, by_fold: Sequence[Rules], masks: Sequence[Sequence[Tensor]]
    ) -> Self:
        """`masks` holds, for each fold, one or more sets of 0/1 masks [P, D]."""
        parts, cosines = [], []
        for rules, rows, draws in zip(by_fold, _fold_rows(data), masks, strict=True):
            for keep in draws:
                margins = cosine_margins(data.rows[rows], rules.centres, keep, data.pairs)
                parts += _answer(data, rows, margins, torch.ones(()))
                cosines.append(mean_cosines(data.rows[rows], data.labels[rows], keep, data.pairs))
        return cls._join(data, parts, torch.stack(cosines).nanmean(0).nan_to_num())

    @classmethod
    def _join(cls, data: Labelled, parts: list[tuple[Tensor, ...]], cosines: Tensor) -> Self:
        rows, answers, probabilities, margins, log_odds = map(torch.cat, zip(*parts, strict=True))
        labels = data.labels[rows]
        return cls(data.pairs, rows, labels, answers, probabilities, margins, log_odds, cosines)

    @property
    def correct(self) -> Tensor:
        return (self.answers == self.labels).double()

    def confusion(self) -> list[list[int]]:
        classes = self.pairs.classes
        cells = (self.labels * classes + self.answers).bincount(minlength=classes**2)
        return list(cells.view(classes, classes).tolist())

    def slope(self) -> Tensor:  # [P]
        return Calibration.of(self.margins[..., None], self.labels, self.pairs).slope()[:, 0]

    def cosine_figures(self) -> list[CosineFigures]:
        """One for each pair, then one for all classes together."""
        within, between = (torch.cat([each, each.mean()[None]]) for each in self.cosines)
        table = torch.stack([within, between, within - between, self._accuracies(), self._aucs()])
        return [CosineFigures(*row) for row in table.T.round(decimals=_DIGITS).tolist()]

    def fitted_figures(self) -> list[FittedFigures]:
        """One for each pair, then one for all classes together."""
        own = self.probabilities.gather(-1, self.labels[:, None])[:, 0]
        losses = self._pairs_and_whole(torch.nn.functional.softplus(-self.log_odds), -own.log())
        table = torch.stack([self._accuracies(), self._aucs(), losses])
        return [
            FittedFigures(accuracy, _interval(accuracy, size), auc, loss)
            for (accuracy, auc, loss), size in zip(
                table.T.round(decimals=_DIGITS).tolist(), self._sizes().tolist(), strict=True
            )
        ]

    def verdict(self, before: Self) -> Verdict:
        """How these answers compare with `before`'s to the same rows, and with chance."""
        size = float(self._sizes()[-1])
        accuracies = [float(self._class_means(each.correct).mean()) for each in (self, before)]
        if _wilson(max(accuracies), size / 2)[0] <= 1 / self.pairs.classes:
            return "indistinguishable"
        # McNemar's test: only rows that the two answer differently carry evidence.
        differing = float(self._class_means((self.correct - before.correct).abs()).mean())
        change = accuracies[0] - accuracies[1]
        if abs(change) <= _Z * math.sqrt(differing / size):
            return "no difference"
        return "helps" if change > 0 else "hurts"

    def _accuracies(self) -> Tensor:  # [P + 1]
        return self._pairs_and_whole((self.margins.sign() + 1) / 2, self.correct)

    def _aucs(self) -> Tensor:  # [P + 1]
        leads = [self.margins[self.labels == c].T.sort().values for c in range(self.pairs.classes)]
        aucs = []
        for a, b in zip(self.pairs.first, self.pairs.second, strict=True):
            lower, upper = (
                torch.searchsorted(leads[b][a].contiguous(), -leads[a][b], right=right)
                for right in (False, True)
            )
            aucs.append(1 - (lower + upper).double().mean() / (2 * len(leads[b][a])))
        return torch.stack([*aucs, torch.stack(aucs).mean()])

    def _sizes(self) -> Tensor:
        """The number of equally weighted rows that would give each balanced figure's precision."""
        inverse = 1 / self.labels.bincount().double()
        by_pair = 4 / (inverse[self.pairs.first] + inverse[self.pairs.second])
        return torch.cat([by_pair, (len(inverse) ** 2 / inverse.sum())[None]])

    def _pairs_and_whole(self, by_rival: Tensor, by_row: Tensor) -> Tensor:
        """Class-balanced means: of [N, C] for each pair, then of [N] for all: [P + 1]."""
        means, a, b = self._class_means(by_rival), self.pairs.first, self.pairs.second
        return torch.cat([(means[a, b] + means[b, a]) / 2, self._class_means(by_row).mean()[None]])

    def _class_means(self, values: Tensor) -> Tensor:
        members = (torch.arange(self.pairs.classes)[:, None] == self.labels).double()
        return members / members.sum(-1, keepdim=True) @ values.double()


@dataclass(frozen=True)
class Validation:
    rules: Rules  # from all rows
    held_out: dict[str, HeldOut]
    cosine_folds: list[tuple[Rules, Tensor]]  # the rules and held-out rows behind the cosines

    @classmethod
    def of(cls, data: Labelled, settings: Settings) -> Self:
        rules, by_fold = fit_nested(data, settings)
        held_out = _evaluate(data, by_fold, settings.seed)
        if data.folds.thin:
            # Answers need all the training rows they can get, and `within` two held-out ones.
            data = replace(data, folds=data.folds.paired())
            by_fold = fit_nested(data, settings)[1]
            paired = _evaluate(data, by_fold, settings.seed)
            held_out = {n: replace(each, cosines=paired[n].cosines) for n, each in held_out.items()}
        return cls(rules, held_out, list(zip(by_fold, _fold_rows(data), strict=True)))


def _evaluate(data: Labelled, by_fold: Sequence[Rules], seed: int) -> dict[str, HeldOut]:
    """Held-out answers on all dimensions, the mask and random masks, and by the fitted rule."""
    generator = torch.Generator().manual_seed(seed)
    shape = by_fold[0].weights.shape
    draws = range(math.ceil(_RANDOM_MASKS / len(data.pairs)))
    masks = {
        "before": [[torch.ones(shape)]] * len(by_fold),
        "after": [[rules.keep(rules.order)] for rules in by_fold],
        "random": [
            [rules.keep(torch.rand(shape, generator=generator).argsort()) for _ in draws]
            for rules in by_fold
        ],
    }
    held_out = {name: HeldOut.of_cosine_rule(data, by_fold, each) for name, each in masks.items()}
    return held_out | {"fitted": HeldOut.of_fitted_rule(data, by_fold)}


def _fold_rows(data: Labelled) -> list[Tensor]:
    """Each fold's held-out rows. Copies count once, or they would inflate every figure."""
    return [
        (data.folds.rows_in(cells) & data.distinct).nonzero()[:, 0] for cells in data.folds.outer
    ]


def _answer(
    data: Labelled, rows: Tensor, margins: Tensor, slope: Tensor
) -> list[tuple[Tensor, ...]]:
    parts: list[tuple[Tensor, ...]] = []
    step = data.pairs.rows_at_once
    for chunk, margin in zip(rows.split(step), margins.split(step), strict=True):
        own = torch.arange(len(chunk)), data.labels[chunk]
        log_odds = margin * slope
        leads = (data.pairs.duels(each)[own] for each in (margin, log_odds))
        parts.append((chunk, *round_robin(log_odds, data.pairs), *leads))
    return parts


def _interval(accuracy: float, size: float) -> tuple[float, float]:
    """A 95% interval for the accuracy on as many new items as there were examples.

    The estimate and the new sample each bring their own noise, which halves the size. Accuracy
    on those items moves in steps of one item, so each end is one step wider.
    """
    low, high = _wilson(accuracy, size / 2)
    return round(max(0.0, low - 1 / size), _DIGITS), round(min(1.0, high + 1 / size), _DIGITS)


def _wilson(share: float, size: float) -> tuple[float, float]:
    spread = _Z**2 / size
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * max(0, share * (1 - share)) + spread**2 / 4) / (1 + spread)
    return centre - half, centre + half
