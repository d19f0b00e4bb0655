"""What held-out margins say about a rule: its error, its threshold and its confidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from clipsel.fit.class_moments import moments_by_label
from clipsel.fit.ranking import all_pairs

ERROR_TOLERANCE = 0.004  # a smaller mask may cost this much expected error
_LEAST_SLOPE = 1e-3  # a rule without signal keeps its direction, at even odds
_BISECTIONS = 16
_RIVALS = 24
_TINY = 1e-12


@dataclass(frozen=True)
class Calibration:
    """Two normals of one variance, fitted to each pair's held-out margins. All are [P, S]."""

    gap: Tensor
    middle: Tensor
    variance: Tensor
    departure: Tensor  # the variance of each size's margin less the reference size's
    count: Tensor

    @classmethod
    def of(cls, margins: Tensor, labels: Tensor, reference: int = -1) -> Self:
        """`margins` [N, C, S]: of each row's own class against each other class."""
        both = torch.stack([margins, margins - margins[..., reference, None]], -1)  # [N, C, S, 2]
        classes = both.shape[1]
        moments, _ = moments_by_label(both.flatten(1), labels, classes)
        mean = moments.mean.view(classes, *both.shape[1:])[..., 0]
        squares = (moments.variance * moments.count).view(classes, *both.shape[1:])
        a, b = all_pairs(classes).T
        count = moments.count[a] + moments.count[b]
        pooled = (squares[a, b] + squares[b, a]) / (count[..., None] - 2).clamp_min(1)
        gap, middle = mean[a, b] + mean[b, a], (mean[a, b] - mean[b, a]) / 2
        return cls(gap, middle, pooled[..., 0] + _TINY, pooled[..., 1], count.clamp_min(1))

    @classmethod
    def mean(cls, repeats: Sequence[Self]) -> Self:
        columns = ([getattr(each, field.name) for each in repeats] for field in fields(cls))
        return cls(*(torch.stack(column).mean(0) for column in columns))

    def smallest_adequate(self, reference: int, rivals: int) -> Tensor:
        """Which of the ascending sizes, up to the reference, to keep: [P].

        Comparing each size's own held-out error mostly compares noise. So a size counts as the
        reference plus its departure as noise, unless it beats that by two standard errors.
        """
        noisy_variance = self.variance[:, reference, None] + self.departure
        as_noise = self.gap[:, reference, None] / noisy_variance.sqrt()
        standard_error = 2 * (self.departure / self.count).sqrt()
        at_least = (self.gap - 2 * standard_error) / self.variance.sqrt()
        separation = torch.maximum(as_noise, at_least).clamp_min(0)[:, : reference + 1]
        error: Tensor = torch.special.ndtr(-separation / 2)
        tolerance = ERROR_TOLERANCE / rivals  # an item can lose to any of its rivals
        return (error <= error.amin(-1, keepdim=True) + tolerance).max(-1).indices

    def threshold(self) -> Tensor:
        """The midpoint of the two classes' margins, kept near zero unless it is clear of noise."""
        noise = 4 * self.variance / self.count  # two standard errors, squared
        return self.middle * self.middle.square() / (self.middle.square() + noise)

    def slope(self) -> Tensor:
        """Log-odds per unit of margin, with equal priors for the two classes."""
        # One imagined row at each class's opposite side keeps a few lucky rows from certainty.
        variance = self.variance + self.gap**2 / self.count
        return (self.gap / variance).clamp_min(_LEAST_SLOPE)


def rival_margins(scores: Tensor, labels: Tensor) -> Tensor:
    """Each row's class against its strongest rivals, and then a sample of the others: [N, R].

    `scores` are [N, C]. Where the sample meets a class that is not one of the others, it is inf.
    """
    classes, labels = scores.shape[1], labels[:, None]
    rivals = scores.scatter(-1, labels, -torch.inf)
    strongest = rivals.topk(min(_RIVALS, classes - 1))
    others = rivals.scatter_(-1, strongest.indices, -torch.inf)[:, :: _sample_step(classes)]
    return scores.gather(-1, labels) - torch.cat([strongest.values, others], -1)


def inverse_temperature(margins: Tensor, weights: Tensor, classes: int) -> float:
    """The factor on class scores at which the top probability is right as often as it says.

    `margins` are those of rival_margins, for held-out rows with these weights.
    """
    scores = torch.nn.functional.pad(-margins, (1, 0))  # the row's own class scores 0
    scores = scores - scores.amax(-1, keepdim=True)
    counts = torch.ones(scores.shape[1])  # how many classes each column stands for
    counts[1 + min(_RIVALS, classes - 1) :] = _sample_step(classes)
    right = (margins[:, 0] > 0).double()
    count = len(margins)
    accuracy = float(weights @ right / weights.sum()) * count / (count + 1)  # never certain
    scale = float(margins[:, 0].abs().median()) + _TINY
    low, high = math.log(_LEAST_SLOPE / scale), math.log(1e3 / scale)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        confidence = 1 / ((scores * math.exp(middle)).exp() @ counts).double()
        overconfident = weights @ confidence / weights.sum() > accuracy
        low, high = (low, middle) if overconfident else (middle, high)
    return math.exp(low)


def _sample_step(classes: int) -> int:
    return math.ceil(classes / _RIVALS)
