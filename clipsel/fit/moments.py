"""Counts, means and variances that can be built in chunks and merged."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

_CHUNK_VALUES = 2**19  # a float32 chunk stays in the CPU's cache between its passes
_SMALLEST_FLOAT32_VARIANCE = 1e-25


@dataclass(frozen=True)
class Moments:
    """Population moments in float64. Leading axes may stand for classes, folds or anything else."""

    count: Tensor  # [..., 1]
    mean: Tensor  # [..., D]
    variance: Tensor  # [..., D]

    @classmethod
    def of(cls, rows: Any, members: Tensor | None = None) -> Self:
        """Moments of rows [..., N, D], or of each subset of rows [N, D] in members [..., N]."""
        rows = torch.as_tensor(rows)
        if members is None and rows.dtype != torch.float64 and rows.numel() > _CHUNK_VALUES:
            # Centred float32 chunks are twice as fast, unless their squares leave its range.
            quick = cls._accumulate(rows, None, torch.float32)
            if (quick.variance.isfinite() & (quick.variance > _SMALLEST_FLOAT32_VARIANCE)).all():
                return quick
        return cls._accumulate(rows, members, torch.float64)

    @classmethod
    def _accumulate(cls, rows: Tensor, members: Tensor | None, dtype: torch.dtype) -> Self:
        *leading, length, width = rows.shape
        step = max(1, _CHUNK_VALUES * length // max(1, rows.numel()))
        # Sums are taken around a rough mean, so that no large terms cancel.
        origin = rows[..., :step, :].mean(-2, keepdim=True, dtype=dtype).nan_to_num()
        count = rows.new_full((*leading, 1), length, dtype=torch.float64)
        if members is not None:
            count = members.sum(-1, keepdim=True, dtype=torch.float64)
        total, squares = count.new_zeros(2, *count.shape[:-1], width)
        buffer = rows.new_empty((*leading, min(step, length), width), dtype=dtype)
        for start in range(0, length, step):
            chunk = rows[..., start : start + step, :]
            centred = torch.sub(chunk, origin, out=buffer[..., : chunk.shape[-2], :])
            if members is None:
                total += centred.sum(-2)
                squares += centred.square_().sum(-2)
            else:
                weights = members[..., start : start + step].to(dtype)
                total += weights @ centred
                squares += weights @ centred.square_()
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
        """The moments of both sets of rows together."""
        count = self.count + other.count
        share = other.count / count.clamp_min(1)
        step = other.mean - self.mean
        variance = self.variance.lerp(other.variance, share) + share * (1 - share) * step**2
        return type(self)(count, self.mean.lerp(other.mean, share), variance)

    def against(self, other: Self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The four arguments of a two-class metric."""
        return self.mean, other.mean, self.variance, other.variance
