"""What `score` finds, and what its report shows beside that."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from clipsel.items import Flags, Item, Modality, Skip, Vectors
from clipsel.log import Reading
from clipsel.mask import Mask
from clipsel.results.answers import Evaluation
from clipsel.results.explanation import PairWords, Shortcut
from clipsel.results.figures import ClassResult, Confusion, Dimension, Figures, Mistake
from clipsel.settings import Rule

Verdict = Literal["helps", "no difference", "hurts", "indistinguishable"]


class PairResult(Figures, frozen=True, kw_only=True):
    """The figures of two classes, on the rows of those two."""

    k: int
    dimensions: list[int]
    top: list[Dimension]


class Shorter(Struct, frozen=True):
    """The longest mask that `k="auto"` passed over, and the accuracy that it would cost."""

    k: int
    cost: float


class Overall(Figures, frozen=True, kw_only=True):
    """All classes of one modality together. With two classes these are the pair's figures."""

    verdict: Verdict  # the mask against all dimensions, under the rule in use
    ungrouped_accuracy: float | None  # with look-alikes on both sides, where that says more
    fitted_rule: str  # linear, discriminant, regression or spread
    shared: bool  # one selection serves three or more classes
    shorter: Shorter | None
    folds: int
    repeats: int
    evaluated: int  # the distinct items behind the figures
    groups: int  # of related items among those
    sampled: bool
    copies: int
    clustered: list[str]  # classes that are one group of look-alikes, and so were split by item
    conflicts: list[list[str]]  # items that stand in more than one class
    by_class: list[ClassResult] | None  # of uneven examples: what compare answers at their shares
    confusion: list[list[int]] | None  # [true class][answer]
    confused: list[Confusion]  # the commonest first
    suspects: list[Mistake]
    suspect_count: int  # with those past the end of the list
    shortcuts: list[Shortcut]

    def accuracy(self, rule: Rule) -> float:
        return self.fitted.accuracy if rule == "fitted" else self.after.accuracy

    def gated_accuracy(self, rule: Rule) -> float:
        ungrouped = self.ungrouped_accuracy
        return self.accuracy(rule) if ungrouped is None else min(self.accuracy(rule), ungrouped)

    def unmasked_accuracy(self, rule: Rule) -> float:
        return self.fitted_all.accuracy if rule == "fitted" else self.before.accuracy


class TestResult(Evaluation, frozen=True, kw_only=True):
    """The mask on the test split, beside the cross-validated figures."""

    disagrees: bool  # with those, beyond the noise of both
    leaks: list[tuple[str, str]]  # a test item, and the example that it repeats or is related to
    leak_count: int


@dataclass(frozen=True)
class Score:
    """The mask, and how well it does on items that it was not fitted on."""

    mask: Mask
    mask_path: str | None
    read: Reading
    rule: Rule
    overall: list[Overall]  # one for each modality
    results: list[PairResult]  # every pair of classes; under a shared mask, the most confused
    test: TestResult | None
    skipped: list[Skip]
    truncated: list[str]
    failed_gates: list[str]

    def hardest_pairs(self, modality: Modality) -> list[PairResult]:
        pairs = [pair for pair in self.results if pair.modality == modality]
        return sorted(pairs, key=lambda pair: (pair.fitted.accuracy, pair.fitted.auc))


@dataclass(frozen=True)
class Exhibit:
    """An item as the HTML report shows it."""

    item: Item
    text: str | None
    jpeg: bytes | None


@dataclass(frozen=True)
class DimensionView:
    dimension: Dimension
    values: tuple[list[float], list[float]]  # of each of two sides
    lowest: list[Exhibit]
    highest: list[Exhibit]


@dataclass(frozen=True)
class PairMap:
    """Held-out items of two classes, laid flat."""

    classes: list[str]
    in_first: Flags  # [N]
    before: Vectors  # [N, 2]
    after: Vectors | None  # None if the mask keeps all dimensions


@dataclass(frozen=True)
class Evidence:
    """Of one modality of a score. The scores, cosines and views are those of the hardest pair."""

    words: list[PairWords]
    shortcuts: list[Shortcut] | None  # None where bare vectors leave nothing to look at
    suspects: list[Exhibit]
    error_count: int  # of the held-out answers
    maps: list[PairMap]
    curve: dict[int, float]  # the accuracy at each size
    cosines: dict[str, dict[str, list[float]]]  # before | after -> within | between -> cosines
    scores: list[float]
    views: list[DimensionView]
