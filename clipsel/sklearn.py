"""RDD selection as a scikit-learn transformer."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from clipsel.errors import needs_extra
from clipsel.fit.features import select_features
from clipsel.settings import Metric, Select, SelectorOptions, resolve_settings

with needs_extra("sklearn", "RDDSelector"):
    from sklearn.base import BaseEstimator
    from sklearn.feature_selection import SelectorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data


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
        self.dimensions_, self.scores_ = select_features(X, labels, settings)
        return self

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.dimensions_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
