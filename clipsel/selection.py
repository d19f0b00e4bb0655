"""A selection: the dimensions that tell some classes apart, and the rule that uses them.

In a mask file, the field `rule` names the kind. Only the linear one has `weights` and `bias`, so
a script that reads those never gets another rule. docs/formats.md has the formulas.
"""

from typing import Annotated, TypeAlias, cast

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from clipsel.items import Modality

Number = Annotated[float, Meta(ge=-1e30, le=1e30)]  # fits float32
Array: TypeAlias = np.ndarray  # float32; nested lists in the file

COSINE_TEMPERATURE = 100.0  # how CLIP's training turned cosines into log-odds


class Selection(Struct, frozen=True, kw_only=True, tag_field="rule"):
    modality: Modality
    classes: tuple[str, ...]
    dimensions: list[int]  # best first
    scores: list[float] = []  # the plain metric, for every dimension of the model
    cosine_scale: Number = COSINE_TEMPERATURE  # turns masked cosines into log-odds

    @property
    def rule(self) -> str:
        return str(self.__struct_config__.tag)


class LinearSelection(Selection, frozen=True, kw_only=True, tag="linear"):
    """Of two classes: weights . vector[dimensions] + bias is the log-odds of the first."""

    weights: list[Number]
    bias: Number

    def __post_init__(self) -> None:
        if len(self.classes) != 2 or len(self.weights) != len(self.dimensions):
            raise ValueError("it needs two classes, and one weight for each kept dimension")


class _ClassScores(Selection, frozen=True, kw_only=True):
    """class_weights . features + class_biases are the log-probabilities, but for a constant."""

    class_weights: Array  # [C, features]
    class_biases: Array  # [C]

    def features(self, kept: Array) -> Array:
        return kept

    def outputs(self, rows: Array) -> Array:
        """Apply the weights and biases to the features of rows [N, D]: [N, C]."""
        features = self.features(rows.take(self.dimensions, axis=1))
        return np.asarray(features @ self.class_weights.T + self.class_biases)

    def link(self, outputs: Array) -> Array:
        """Turn the outputs [N, C] of the weights and biases into scores."""
        return outputs

    def calibrated(self, bonuses: Array, factor: float, cosine_scale: float) -> "AnySelection":
        """Add bonuses [C] to the biases, and multiply the scores by a factor."""
        weights = self.class_weights * factor
        biases = (self.class_biases + bonuses) * factor
        changes = {"class_weights": weights, "class_biases": biases, "cosine_scale": cosine_scale}
        return cast(AnySelection, replace(self, **changes))

    def _check_shapes(self, features: int, **others: tuple[int, ...]) -> None:
        classes = len(self.classes)
        expected = {"class_weights": (classes, features), "class_biases": (classes,)} | others
        for name, shape in expected.items():
            if getattr(self, name).shape != shape:
                raise ValueError(f"{name} must have the shape {list(shape)}")


class DiscriminantSelection(_ClassScores, frozen=True, kw_only=True, tag="discriminant"):
    """The features are the kept dimensions."""

    def calibrated(self, bonuses: Array, factor: float, cosine_scale: float) -> "AnySelection":
        """With two classes, the result is the linear rule."""
        if len(self.classes) > 2:
            return super().calibrated(bonuses, factor, cosine_scale)
        weights = self.class_weights * factor
        biases = (self.class_biases + bonuses) * factor
        return LinearSelection(
            modality=self.modality,
            classes=self.classes,
            dimensions=self.dimensions,
            cosine_scale=cosine_scale,
            weights=(weights[0] - weights[1]).tolist(),
            bias=float(biases[0] - biases[1]),
        )

    def __post_init__(self) -> None:
        self._check_shapes(len(self.dimensions))


class SpreadSelection(_ClassScores, frozen=True, kw_only=True, tag="spread"):
    """The features are the kept dimensions less the centre, and then their squares."""

    centre: Array  # [K]

    def features(self, kept: Array) -> Array:
        return np.hstack([kept - self.centre, (kept - self.centre) ** 2])

    def __post_init__(self) -> None:
        self._check_shapes(2 * len(self.dimensions), centre=(len(self.dimensions),))


class RegressionSelection(_ClassScores, frozen=True, kw_only=True, tag="regression"):
    """The features are the whitened row at unit length, and then its nearness to each anchor.

    A regression's outputs are like probabilities, not like their logarithms. So the scores are
    `sharpness` times their asinh, which is a logarithm that also takes outputs under zero.
    """

    centre: Array  # [K]
    whitening: Array  # [K, K]
    anchors: Array  # [K, A]: whitened means of classes, or of parts of them
    sharpness: Annotated[float, Meta(gt=0, le=1e30)]

    def features(self, kept: Array) -> Array:
        whitened = (kept - self.centre) @ self.whitening
        whitened /= np.linalg.norm(whitened, axis=1, keepdims=True).clip(min=1e-30)
        return np.hstack([whitened, (whitened @ self.anchors).clip(min=0) ** 2])

    def link(self, outputs: Array) -> Array:
        return np.asarray(self.sharpness * np.arcsinh(outputs))

    def calibrated(self, bonuses: Array, factor: float, cosine_scale: float) -> "AnySelection":
        biases = self.class_biases + bonuses
        sharpness = self.sharpness * factor
        return replace(self, class_biases=biases, sharpness=sharpness, cosine_scale=cosine_scale)

    def __post_init__(self) -> None:
        kept = len(self.dimensions)
        anchors = self.anchors.shape[-1]
        self._check_shapes(
            kept + anchors, centre=(kept,), whitening=(kept, kept), anchors=(kept, anchors)
        )


SharedSelection: TypeAlias = DiscriminantSelection | SpreadSelection | RegressionSelection
AnySelection: TypeAlias = LinearSelection | SharedSelection
