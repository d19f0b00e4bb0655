"""A training set of few rows and thousands of dimensions, which never forms their covariance.

Shapes: N rows, D dimensions, K kept dimensions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from clipsel.fit.moments import ClassMoments, gram_matrix
from clipsel.fit.ranking import CovarianceRows
from clipsel.fit.rules import TrainingSet
from clipsel.items import Modality
from clipsel.moments import Moments


class _DiagonalMoments(ClassMoments):
    """Its `scatter` is only the diagonal [D]."""

    def squares(self) -> Tensor:
        return self.scatter

    def noise_share(self) -> float:
        return 0  # with so few rows, the prior already shrinks the correlations more


@dataclass(frozen=True)
class _Factored:
    """The covariance factor.T @ factor + diag(ridge)."""

    factor: Tensor  # [N, D]
    ridge: Tensor  # [D]

    def diagonal(self) -> np.ndarray:
        return (self.factor.square().sum(0) + self.ridge).numpy()

    def __getitem__(self, dimension: int) -> np.ndarray:
        row = self.factor[:, dimension] @ self.factor
        row[dimension] += self.ridge[dimension]
        return row.numpy()


class WideTrainingSet(TrainingSet):
    @classmethod
    def of(cls, modality: Modality, classes: Sequence[str], rows: Tensor, labels: Tensor) -> Self:
        by_class = Moments.by_label(rows, labels, len(classes))
        squares = (by_class.variance * by_class.count).sum(0).float()
        freedom = max(1, len(rows) - len(classes))
        return cls(
            modality, classes, rows, labels, _DiagonalMoments(by_class, squares, freedom), None
        )

    def covariance_of(self, kept: Tensor) -> Tensor:
        factored = self._factored
        return gram_matrix(factored.factor[:, kept]) + torch.diag(factored.ridge[kept])

    def covariance_rows(self) -> CovarianceRows:
        return self._factored

    @cached_property
    def _factored(self) -> _Factored:
        residuals = self.rows - self.moments.means[self.labels]
        share = ((1 - self.shrinkage) / self.moments.freedom) ** 0.5
        return _Factored(residuals * share, self.moments.variance() * self.shrinkage)
