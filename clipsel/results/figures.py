"""Held-out figures, and the dimensions behind them."""

from msgspec import Struct

from clipsel.items import Modality

MOST_TABLE_CLASSES = 200  # past this, a result lists no number for every class or pair


class CosineFigures(Struct, frozen=True):
    """Held-out cosines on one set of dimensions, and how well the cosine rule does there."""

    within: float
    between: float
    separation: float
    accuracy: float
    auc: float


class FittedFigures(Struct, frozen=True):
    accuracy: float
    interval: tuple[float, float]
    auc: float
    log_loss: float


class Figures(Struct, frozen=True, kw_only=True):
    modality: Modality
    classes: list[str]
    counts: list[int]
    before: CosineFigures  # all dimensions
    after: CosineFigures  # the mask
    random: CosineFigures  # random masks of the same size
    fitted: FittedFigures  # the mask
    fitted_all: FittedFigures  # the same rule on all dimensions


class Dimension(Struct, frozen=True):
    """One dimension's score, and its mean and standard deviation on each of two sides."""

    dimension: int
    score: float
    means: tuple[float, float]
    spreads: tuple[float, float]


class ClassResult(Struct, frozen=True, rename={"label": "class"}):
    label: str
    count: int
    recall: float | None  # None without items
    precision: float | None  # None if it was never the answer

    @property
    def f1(self) -> float:
        recall, precision = self.recall or 0, self.precision or 0
        return 2 * recall * precision / (recall + precision) if recall else 0


class Confusion(Struct, frozen=True, rename={"label": "class"}):
    """How many items of one class were taken for another."""

    label: str
    answer: str
    count: int


class Mistake(Struct, frozen=True, rename={"label": "class"}):
    """An item whose answer contradicts its label."""

    item: str
    label: str
    answer: str
    probability: float
    text: str | None = None
