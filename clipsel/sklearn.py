"""RDD selection as a scikit-learn transformer."""

from typing import Any, Literal, Self

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray

from clipsel.errors import needs_extra
from clipsel.fit.examples import Examples
from clipsel.fit.ranking import mean_scores, rank
from clipsel.fit.selector import SIZES, Fitter, Plan, tune
from clipsel.items import Indices, unit_rows
from clipsel.moments import Moments
from clipsel.settings import (
    LEAST_EXAMPLES,
    Metric,
    Select,
    SelectorOptions,
    Settings,
    resolve_settings,
)

with needs_extra("sklearn", "RDDSelector"):
    from sklearn.base import BaseEstimator
    from sklearn.feature_selection import SelectorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data

_UNIT_TOLERANCE = 0.01  # rows that were stored in float16 or rounded still count as unit rows


class RDDSelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Keeps the features that `clipsel score` would. The parameters are its options.

    With more than two classes these are the features of one shared mask. After `fit`,
    `dimensions_` lists the kept features, best first, and `scores_` holds each feature's mean score
    over the pairs of classes.
    """

    def __init__(
        self,
        k: int | Literal["auto"] = "auto",
        *,
        threshold: float | None = None,
        select: Select = "auto",
        metric: Metric = "rdd",
        seed: int = 0,
    ) -> None:
        self.k = k
        self.threshold = threshold
        self.select = select
        self.metric = metric
        self.seed = seed

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("RDDSelector needs two or more classes, and got 1 class")
        settings = resolve_settings(self.get_params(), SelectorOptions)
        rows = torch.tensor(X)
        numbers = torch.from_numpy(labels)
        moments = Moments.by_label(rows, numbers, len(self.classes_))
        scores = mean_scores(settings.metric, moments, rows, numbers)
        self.scores_ = scores.numpy()
        if settings.threshold is None:
            self.dimensions_ = _kept_features(X, labels, settings)
        else:
            passing = int((scores >= settings.threshold).sum())
            self.dimensions_ = rank(scores)[:passing].tolist()
        return self

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.dimensions_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _kept_features(matrix: NDArray[np.float64], labels: Indices, settings: Settings) -> list[int]:
    width = matrix.shape[1]
    lengths = np.linalg.norm(matrix, axis=1)
    if np.abs(lengths - 1).max() <= _UNIT_TOLERANCE:
        rows = unit_rows(matrix)
    else:  # the priors take all features to share one scale, as an embedding's do
        spread = matrix.std(0)
        standard = (matrix - matrix.mean(0)) / np.where(spread > 0, spread, 1)
        rows = np.ascontiguousarray(standard / width**0.5, np.float32)
    examples = Examples.of_rows("vector", rows, list(map(str, labels)), settings.seed)
    if settings.k != "auto":
        settings = replace(settings, k=min(settings.k, width))
    if min(examples.independent_counts.values()) >= LEAST_EXAMPLES:
        [plan] = tune(examples, settings).plans
    else:  # too few rows to hold any out
        size = min(SIZES[-1], width) if settings.k == "auto" else settings.k
        plan = Plan("discriminant", 0, size)
    return Fitter(examples.training, settings).best_first(plan).tolist()
