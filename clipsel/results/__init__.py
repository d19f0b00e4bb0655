"""What the commands find. The JSON documents are these types, less the fields for display."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from clipsel.items import Batch, Item, Modality, ModelId, Skip
from clipsel.mask import Mask
from clipsel.settings import Rule

UNDECIDED = "undecided"

Basis = Literal["mask", "few examples", "labels"]  # only a mask's probabilities are calibrated
Verdict = Literal["helps", "no difference", "hurts", "indistinguishable"]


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


class Dimension(Struct, frozen=True):
    """One dimension's score, and its mean and standard deviation on each of two sides."""

    dimension: int
    score: float
    means: tuple[float, float]
    spreads: tuple[float, float]


class Suspect(Struct, frozen=True, rename={"label": "class"}):
    """An example whose held-out answer contradicts its label."""

    item: str
    label: str
    answer: str
    probability: float


class Figures(Struct, frozen=True, kw_only=True):
    modality: Modality
    classes: list[str]
    counts: list[int]
    before: CosineFigures
    after: CosineFigures
    random: CosineFigures
    fitted: FittedFigures


class PairResult(Figures, frozen=True, kw_only=True):
    k: int
    dimensions: list[int]
    top: list[Dimension]


class Overall(Figures, frozen=True, kw_only=True):
    """All classes of one modality together. With two classes these are the pair's figures."""

    verdict: Verdict
    folds: int
    evaluated: int  # the distinct items behind the figures
    sampled: bool
    copies: int
    conflicts: list[list[str]]  # items that stand in more than one class
    confusion: list[list[int]]  # [true class][answer]
    suspects: list[Suspect]

    def accuracy(self, rule: Rule) -> float:
        return self.fitted.accuracy if rule == "fitted" else self.after.accuracy


@dataclass(frozen=True)
class Score:
    mask: Mask
    mask_path: str | None
    rule: Rule
    overall: list[Overall]  # one for each modality
    results: list[PairResult]  # one for each selection, in the mask's order
    skipped: list[Skip]
    truncated: list[str]
    failed_gates: list[str]

    def hardest_pairs(self, modality: Modality) -> list[PairResult]:
        pairs = [pair for pair in self.results if pair.modality == modality]
        return sorted(pairs, key=lambda pair: (pair.fitted.accuracy, pair.fitted.auc))


class Answer(Struct, frozen=True, gc=False):
    item: str
    answer: str
    probability: float  # of the likeliest class, also when the answer is "undecided"
    before: dict[str, float]
    after: dict[str, float]


class Suggestion(Struct, frozen=True):
    """An item worth labelling, with the expected information gain of its label in nats."""

    item: str
    gain: float


@dataclass(frozen=True)
class Comparison:
    classes: list[str]
    rule: Rule
    basis: Basis
    answers: list[Answer]
    tally: dict[str, int]
    label_next: list[Suggestion]
    skipped: list[Skip]
    unanswered: list[Skip]  # those of the skipped that were queries
    truncated: list[str]
    failed_gates: list[str]


class Influence(Struct, frozen=True):
    """A new item, and the log-odds that it comes from the new data and not the reference."""

    item: str
    score: float


class Drift(Struct, frozen=True, kw_only=True):
    drift: bool
    p_value: float
    alpha: float
    effect: float
    min_effect: float
    modality: Modality
    sources: list[str]
    counts: list[int]
    tested: list[int]  # the distinct items behind the p-value
    width: int  # how many dimensions were tested
    permutations: int
    dimensions: list[Dimension]
    items: list[Influence]
    skipped: list[Skip]
    truncated: list[str]


class Export(Struct, frozen=True):
    """What `embed` or `apply` made."""

    output: str | None
    count: int
    width: int
    model: ModelId | None
    skipped: list[Skip]
    truncated: list[str]
    batch: Batch | None  # the items and their vectors, where no output was named


class CacheInfo(Struct, frozen=True):
    path: str
    vectors: int
    bytes: int
    models: list[str]


@dataclass(frozen=True)
class Exhibit:
    """An item as the HTML report shows it."""

    item: Item
    text: str | None
    jpeg: bytes | None


@dataclass(frozen=True)
class DimensionView:
    dimension: Dimension
    values: tuple[list[float], list[float]]
    lowest: list[Exhibit]
    highest: list[Exhibit]


@dataclass(frozen=True)
class Evidence:
    """What the HTML report draws for two sets of items."""

    sides: list[str]
    scores: list[float]
    marked: list[int]
    dimensions: list[DimensionView]
    exhibits: list[Exhibit]
    # before | after -> within | between -> cosines of held-out pairs
    cosines: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    sweep: dict[int, Figures] = field(default_factory=dict)  # k -> held-out figures
