"""What held-out margins say about a rule: its error, its threshold and its confidence."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from clipsel.analysis.moments import Moments
from clipsel.analysis.rules import Pairs

_ERROR_TOLERANCE = 0.004  # a smaller mask may cost this much expected error
_LEAST_SLOPE = 1e-3  # a rule without signal keeps its direction, at even odds
_TINY = 1e-12


@dataclass(frozen=True)
class Calibration:
    """Two normals of one variance, fitted to each pair's held-out margins. All are [P, S]."""

    gap: Tensor
    middle: Tensor
    variance: Tensor
    departure: Tensor  # the variance of each size's margin less the largest size's
    count: Tensor

    @classmethod
    def of(cls, leads: Tensor, labels: Tensor, pairs: Pairs) -> Self:
        """`leads` [N, C, S]: each row's margin for its own class against each other class."""
        both = torch.stack([leads, leads - leads[..., -1:]], -1)  # [N, C, S, 2]
        shape = (pairs.classes, *both.shape[1:])
        moments = Moments.of(both.flatten(1), torch.arange(pairs.classes)[:, None] == labels)
        mean = moments.mean.view(shape)[..., 0]
        squares = (moments.variance * moments.count).view(shape)
        a, b = pairs.first, pairs.second
        count = moments.count[a] + moments.count[b]
        pooled = (squares[a, b] + squares[b, a]) / (count[..., None] - 2).clamp_min(1)
        gap, middle = mean[a, b] + mean[b, a], (mean[a, b] - mean[b, a]) / 2
        return cls(gap, middle, pooled[..., 0] + _TINY, pooled[..., 1], count)

    def smallest_adequate(self, rivals: int) -> Tensor:
        """Which of the S ascending sizes to keep: [P].

        Comparing each size's own held-out error mostly compares noise. So a size counts as the
        largest plus its departure as noise, unless it beats that by two standard errors.
        """
        as_noise = self.gap[:, -1:] / (self.variance[:, -1:] + self.departure).sqrt()
        standard_error = 2 * (self.departure / self.count).sqrt()
        at_least = (self.gap - 2 * standard_error) / self.variance.sqrt()
        error: Tensor = torch.special.ndtr(-torch.maximum(as_noise, at_least).clamp_min(0) / 2)
        tolerance = _ERROR_TOLERANCE / rivals  # an item can lose to any of its rivals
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
