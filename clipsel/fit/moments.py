"""Counts, means, variances and covariances, which can be built in chunks and merged."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

_CHUNK_VALUES = 2**19  # a float32 chunk stays in the CPU's cache between its passes
_BANDS, _LEAST_BANDED_ROWS = 8, 256  # with fewer rows, mirroring costs more than it saves
_SMALLEST_FLOAT32_VARIANCE = 1e-25
_VARIANCE_PRIOR_ROWS = 8  # toward the mean variance of all dimensions
_LEAST_SHRINKAGE = 1e-3  # keeps float32 factorisations stable


@dataclass(frozen=True)
class Moments:
    """Population moments in float64. Leading axes may stand for classes, folds or anything else."""

    count: Tensor  # [..., 1]
    mean: Tensor  # [..., D]
    variance: Tensor  # [..., D]

    @classmethod
    def of(cls, rows: Any, members: Tensor | None = None) -> Self:
        """Take the moments of rows [..., N, D], or of each subset of rows [N, D] in [S, N]."""
        rows = torch.as_tensor(rows)
        if rows.dtype != torch.float64 and rows.numel() > _CHUNK_VALUES and members is None:
            # Centred float32 chunks are twice as fast, unless their squares leave its range.
            quick = cls._accumulate(rows, torch.float32)
            if (quick.variance.isfinite() & (quick.variance > _SMALLEST_FLOAT32_VARIANCE)).all():
                return quick
        return cls._accumulate(rows, torch.float64, members=members)

    @classmethod
    def by_label(cls, rows: Tensor, labels: Tensor, classes: int) -> Self:
        """Take the moments [classes, D] of the rows [N, D] with each label [N]."""
        return cls._accumulate(rows, torch.float64, labels=labels, classes=classes)

    @classmethod
    def _accumulate(
        cls,
        rows: Tensor,
        dtype: torch.dtype,
        members: Tensor | None = None,
        labels: Tensor | None = None,
        classes: int = 0,
    ) -> Self:
        *leading, length, width = rows.shape
        step = max(1, _CHUNK_VALUES * length // max(1, rows.numel()))
        # Sums are taken around a rough mean, so that no large terms cancel.
        origin = rows[..., :step, :].mean(-2, keepdim=True, dtype=dtype).nan_to_num()
        count = rows.new_full((*leading, 1), length, dtype=torch.float64)
        if members is not None:
            count = members.sum(-1, keepdim=True, dtype=torch.float64)
        if labels is not None:
            count = labels.bincount(minlength=classes)[:, None].double()

        def add(sums: Tensor, values: Tensor, chunk: slice) -> None:
            if members is not None:
                sums.addmm_(members[:, chunk].to(dtype), values)
            elif labels is not None:
                sums.index_add_(0, labels[chunk], values)
            else:
                sums += values.sum(-2)

        total, squares = count.new_zeros(2, *count.shape[:-1], width)
        buffer = rows.new_empty((*leading, min(step, length), width), dtype=dtype)
        for start in range(0, length, step):
            chunk = slice(start, start + step)
            own = rows[..., chunk, :]
            centred = torch.sub(own, origin, out=buffer[..., : own.shape[-2], :])
            add(total, centred, chunk)
            add(squares, centred.square_(), chunk)
        offset = total / count.clamp_min(1)
        variance = (squares / count.clamp_min(1) - offset**2).clamp_min(0)
        return cls(count, origin.squeeze(-2) + offset, variance)

    def __getitem__(self, index: int | Tensor) -> Self:
        return type(self)(self.count[index], self.mean[index], self.variance[index])

    def cpu(self) -> Self:
        return type(self)(self.count.cpu(), self.mean.cpu(), self.variance.cpu())

    @property
    def spread(self) -> Tensor:
        return self.variance.sqrt()

    def merge(self, other: Self) -> Self:
        """Join the moments of two sets of rows."""
        count = self.count + other.count
        share = other.count / count.clamp_min(1)
        step = other.mean - self.mean
        variance = self.variance.lerp(other.variance, share) + share * (1 - share) * step**2
        return type(self)(count, self.mean.lerp(other.mean, share), variance)

    def against(self, other: Self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Give the four arguments of a two-class metric."""
        return self.mean, other.mean, self.variance, other.variance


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
        first, second = self.classes, other.classes
        weight = first.count * second.count / (first.count + second.count).clamp_min(1)
        steps = ((second.mean - first.mean) * weight.sqrt()).float()  # [C, D]
        scatter = torch.addmm(self.scatter + other.scatter, steps.T, steps)
        merged = first.merge(second)
        return type(self)(merged, scatter, _freedom(merged))

    def of_classes(self, classes: Tensor) -> Self:
        """Keep some classes. Their covariance stays pooled over all."""
        return type(self)(self.classes[classes], self.scatter, self.freedom)

    def cut(self, dimensions: Tensor) -> Self:
        whole = self.classes
        classes = Moments(whole.count, whole.mean[:, dimensions], whole.variance[:, dimensions])
        return type(self)(classes, submatrix(self.scatter, dimensions), self.freedom)

    @cached_property
    def means(self) -> Tensor:  # [C, D]
        return self.classes.mean.float()

    @property
    def counts(self) -> Tensor:  # [C]
        return self.classes.count[:, 0].float().clamp_min(1)

    def variance(self) -> Tensor:  # [D]
        """Give the variance within the classes, shrunk toward the mean of all dimensions."""
        variance = self.scatter.diagonal() / self.freedom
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
        own = float(variances.square().sum())
        noise = (float(variances.sum()) ** 2 - own) / self.freedom
        observed = float(torch.linalg.vector_norm(self.scatter)) ** 2 - own
        return noise / observed if observed > noise else 1.0

    def shrinkage(self, prior_rows: float) -> float:
        """Give the share of a prior that is worth this many rows. It fades as examples come in."""
        return max(_LEAST_SHRINKAGE, prior_rows / (prior_rows + self.freedom))


def gram_matrix(rows: Tensor) -> Tensor:
    """Give rows.T @ rows, [D, D]. It is symmetric, so bands of its upper half save two fifths."""
    count, width = rows.shape
    if count < _LEAST_BANDED_ROWS:
        return rows.T @ rows
    gram, step = rows.new_empty(width, width), math.ceil(width / _BANDS)
    for start in range(0, width, step):
        band = slice(start, start + step)
        products = rows[:, band].T @ rows[:, start:]
        gram[band, start:], gram[start:, band] = products, products.T
    return gram


def sum_by_label(values: Tensor, labels: Tensor, count: int) -> Tensor:
    """Sum values [N, ...] by their labels, to [count, ...]."""
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, labels, values)


def ranks_within(labels: Tensor) -> Tensor:
    """Number the rows [N] of each label from 0, in their order."""
    sizes, order = labels.bincount(), labels.argsort(stable=True)
    return order.argsort() - (sizes.cumsum(0) - sizes)[labels]


def submatrix(matrix: Tensor, kept: Tensor) -> Tensor:
    return matrix.index_select(0, kept).index_select(1, kept)


def _freedom(classes: Moments) -> float:
    return max(1.0, float((classes.count - 1).clamp_min(0).sum()))
