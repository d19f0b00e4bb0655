"""The classes' moments with their shared covariance, and sums by class."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from clipsel.moments import Moments

_BANDS = 8  # they hold 9/16 of the matrix; narrower ones would save little more
_LEAST_BANDED_ROWS = 256  # with fewer rows, mirroring costs more than it saves
# The mean variance of all dimensions counts as this many rows: it steadies only tiny classes.
_VARIANCE_PRIOR_ROWS = 8
_LEAST_SHRINKAGE = 1e-3  # keeps float32 factorisations stable


@dataclass(frozen=True)
class ClassMoments:
    """Each class's moments, and how dimensions vary together inside the classes."""

    classes: Moments  # [C, D]
    scatter: Tensor  # [D, D]: outer products of rows less their class mean, summed
    freedom: float  # the scatter's degrees of freedom: rows less classes

    @classmethod
    def of(cls, rows: Tensor, labels: Tensor, classes: int) -> Self:
        moments = Moments.by_label(rows, labels, classes)
        residuals = rows - moments.mean.to(rows.dtype)[labels]
        return cls(moments, gram_matrix(residuals), _freedom(moments))

    def merge(self, other: Self) -> Self:
        """Join the moments of two sets of rows that list the same classes."""
        first = self.classes
        second = other.classes
        weight = first.count * second.count / (first.count + second.count).clamp_min(1)
        steps = ((second.mean - first.mean) * weight.sqrt()).float()  # [C, D]
        scatter = torch.addmm(self.scatter + other.scatter, steps.T, steps)
        merged = first.merge(second)
        return type(self)(merged, scatter, _freedom(merged))

    def of_classes(self, classes: Tensor) -> Self:
        """Keep some classes. Their covariance stays pooled over all."""
        return type(self)(self.classes[classes], self.scatter, self.freedom)

    def cut(self, dimensions: Tensor) -> Self:
        """Keep some dimensions."""
        mean = self.classes.mean[:, dimensions]
        variance = self.classes.variance[:, dimensions]
        classes = Moments(self.classes.count, mean, variance)
        return type(self)(classes, submatrix(self.scatter, dimensions), self.freedom)

    @cached_property
    def means(self) -> Tensor:  # [C, D]
        return self.classes.mean.float()

    @property
    def counts(self) -> Tensor:  # [C]
        return self.classes.count[:, 0].float().clamp_min(1)

    def squares(self) -> Tensor:  # [D]
        return self.scatter.diagonal()

    def variance(self) -> Tensor:  # [D]
        """Give the variance within the classes, shrunk toward the mean of all dimensions."""
        variance = self.squares() / self.freedom
        # Classes of one row show no variance within them, so that between them stands in.
        typical = variance.mean() if variance.any() else self.means.var(0).mean()
        return variance.lerp(typical.clamp_min(1e-12), self.shrinkage(_VARIANCE_PRIOR_ROWS))

    def covariance(self, shrinkage: float) -> Tensor:  # [D, D]
        """Give the covariance within the classes, with its correlations shrunk toward zero."""
        matrix = self.scatter * ((1 - shrinkage) / self.freedom)
        matrix.diagonal().add_(self.variance() * shrinkage)
        return matrix

    def noise_share(self) -> float:
        """Say how much of the squared covariances is noise, as in Ledoit and Wolf (2004)."""
        variances = self.scatter.diagonal().double()
        on_diagonal = float(variances.square().sum())
        noise = (float(variances.sum()) ** 2 - on_diagonal) / self.freedom
        observed = float(torch.linalg.vector_norm(self.scatter)) ** 2 - on_diagonal
        return noise / observed if observed > noise else 1.0

    def shrinkage(self, prior_rows: float) -> float:
        """Give the share of a prior that is worth this many rows. It fades as examples come in."""
        return max(_LEAST_SHRINKAGE, prior_rows / (prior_rows + self.freedom))


def gram_matrix(rows: Tensor) -> Tensor:
    """Give rows.T @ rows, [D, D]. It is symmetric, so bands of its upper half save two fifths."""
    count, width = rows.shape
    if count < _LEAST_BANDED_ROWS:
        return rows.T @ rows
    gram = rows.new_empty(width, width)
    step = math.ceil(width / _BANDS)
    for start in range(0, width, step):
        band = slice(start, start + step)
        products = rows[:, band].T @ rows[:, start:]
        gram[band, start:] = products
        gram[start:, band] = products.T
    return gram


def sum_by_label(values: Tensor, labels: Tensor, count: int) -> Tensor:
    """Sum values [N, ...] by their labels, to [count, ...]."""
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, labels, values)


def ranks_within(labels: Tensor) -> Tensor:
    """Number the rows [N] of each label from 0, in their order."""
    sizes = labels.bincount()
    starts = sizes.cumsum(0) - sizes  # [C]: where each label begins, once the rows are sorted
    sorted_places = labels.argsort(stable=True).argsort()
    return sorted_places - starts[labels]


def submatrix(matrix: Tensor, kept: Tensor) -> Tensor:
    return matrix.index_select(0, kept).index_select(1, kept)


def _freedom(classes: Moments) -> float:
    return max(1.0, float((classes.count - 1).clamp_min(0).sum()))
