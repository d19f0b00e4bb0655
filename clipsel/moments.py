"""Counts, means and variances, which can be built in chunks and merged."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

_CHUNK_VALUES = 2**19  # a float32 chunk stays in the CPU's cache between its passes
_SMALLEST_FLOAT32_VARIANCE = 1e-25  # well clear of 1e-38, where float32's squares underflow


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
            in_range = quick.variance.isfinite() & (quick.variance > _SMALLEST_FLOAT32_VARIANCE)
            if in_range.all():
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
        step = max(1, _CHUNK_VALUES * length // max(1, rows.numel()))  # rows in a chunk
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

        total = count.new_zeros(*count.shape[:-1], width)
        squares = torch.zeros_like(total)
        buffer = rows.new_empty((*leading, min(step, length), width), dtype=dtype)
        for start in range(0, length, step):
            chunk = slice(start, start + step)
            values = rows[..., chunk, :]
            room = buffer[..., : values.shape[-2], :]
            centred = torch.sub(values, origin, out=room)
            add(total, centred, chunk)
            add(squares, centred.square_(), chunk)
        divisor = count.clamp_min(1)
        offset = total / divisor
        variance = (squares / divisor - offset**2).clamp_min(0)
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
        mean = self.mean.lerp(other.mean, share)
        within = self.variance.lerp(other.variance, share)
        between = share * (1 - share) * step**2
        return type(self)(count, mean, within + between)

    def against(self, other: Self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Give the four arguments of a two-class metric."""
        return self.mean, other.mean, self.variance, other.variance
