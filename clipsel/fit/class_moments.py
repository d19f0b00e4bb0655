"""Each class's moments, and how dimensions vary together inside the classes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from clipsel.fit.moments import Moments

_VARIANCE_PRIOR_ROWS = 8  # toward the mean variance of all dimensions
LEAST_SHRINKAGE = 1e-3  # keeps float32 factorisations stable


@dataclass(frozen=True)
class ClassMoments:
    classes: Moments  # [C, D]
    scatter: Tensor  # [D, D]: outer products of rows less their class mean, summed

    @classmethod
    def of(cls, rows: Tensor, labels: Tensor, classes: int) -> Self:
        moments, residuals = moments_by_label(rows, labels, classes)
        return cls(moments, residuals.T @ residuals)

    def merge(self, other: Self) -> Self:
        """Both sets of rows together. They list the same classes."""
        first, second = self.classes, other.classes
        weight = first.count * second.count / (first.count + second.count).clamp_min(1)
        steps = ((second.mean - first.mean) * weight.sqrt()).float()  # [C, D]
        scatter = torch.addmm(self.scatter + other.scatter, steps.T, steps)
        return type(self)(first.merge(second), scatter)

    def cut(self, dimensions: Tensor) -> Self:
        whole = self.classes
        classes = Moments(whole.count, whole.mean[:, dimensions], whole.variance[:, dimensions])
        return type(self)(classes, self.scatter[dimensions][:, dimensions])

    @property
    def means(self) -> Tensor:  # [C, D]
        return self.classes.mean.float()

    @property
    def freedom(self) -> float:
        """The degrees of freedom of the pooled covariance."""
        return max(1.0, float(self.classes.count.sum()) - len(self.classes.count))

    def variance(self) -> Tensor:  # [D]
        """Within the classes, shrunk toward the mean of all dimensions."""
        variance = self.scatter.diagonal() / self.freedom
        typical = variance.mean().clamp_min(1e-12)
        return variance.lerp(typical, self.shrinkage(_VARIANCE_PRIOR_ROWS))

    def covariance(self, shrinkage: float) -> Tensor:  # [D, D]
        """Within the classes, with the correlations shrunk toward zero."""
        matrix = self.scatter * ((1 - shrinkage) / self.freedom)
        matrix.diagonal().add_(self.variance() * shrinkage)
        return matrix

    def correlation_shrinkage(self, prior_rows: float) -> float:
        """The prior's share, or more where the correlations are mostly noise."""
        return max(self.shrinkage(prior_rows), self._noise_share)

    @cached_property
    def _noise_share(self) -> float:
        """Of the squared covariances between dimensions, as in Ledoit and Wolf (2004)."""
        variances = self.scatter.diagonal().double()
        own = float(variances.square().sum())
        noise = (float(variances.sum()) ** 2 - own) / self.freedom
        observed = float(torch.linalg.vector_norm(self.scatter)) ** 2 - own
        return noise / observed if observed > noise else 1.0

    def shrinkage(self, prior_rows: float) -> float:
        """The share of a prior that is worth this many rows. It fades as examples come in."""
        return max(LEAST_SHRINKAGE, prior_rows / (prior_rows + self.freedom))


def moments_by_label(rows: Tensor, labels: Tensor, count: int) -> tuple[Moments, Tensor]:
    """The moments [count, D] of the rows with each label, and each row less its label's mean."""
    sizes = labels.bincount(minlength=count)[:, None]
    origin = rows[:1].sum(0)  # sums around one of the rows lose no digits
    offsets = sum_by_label(rows - origin, labels, count) / sizes.clamp_min(1)
    means = origin + offsets
    residuals = rows - means[labels]
    variances = sum_by_label(residuals.square(), labels, count) / sizes.clamp_min(1)
    return Moments(sizes.double(), means.double(), variances.double()), residuals


def sum_by_label(values: Tensor, labels: Tensor, count: int) -> Tensor:
    """Values [N, ...] to sums [count, ...]."""
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, labels, values)
