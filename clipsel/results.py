"""What the commands find. The JSON documents are these types."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from clipsel.items import Batch, Modality, ModelId, Skip
from clipsel.log import Reading
from clipsel.mask import Mask
from clipsel.settings import Rule

UNDECIDED = "undecided"
UNRELATED = "unrelated"
DIGITS = 6  # of a figure in a result: float32 holds no more
MOST_TABLE_CLASSES = 200  # past this, a result lists no number for every class or pair

Basis = Literal["mask", "few examples", "labels"]  # only a mask's probabilities are calibrated
Verdict = Literal["helps", "no difference", "hurts", "same groups only", "indistinguishable"]
ShortcutKind = Literal[
    "watermark", "colour", "brightness", "blur", "border", "size", "shape", "format", "length"
]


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
        recall = self.recall or 0
        precision = self.precision or 0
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


class Answer(Struct, frozen=True, gc=False):
    """One item's answer: a class, "unrelated" or "undecided"."""

    item: str
    answer: str
    nearest: str  # the most probable class if all were even, whatever the answer
    probability: float  # of the answer, or of the nearest class where the answer is no class
    runner_up: str
    runner_up_probability: float
    before: dict[str, float]  # the cosine to each class's mean, on all dimensions
    after: dict[str, float]  # and on the mask's
    text: str | None

    @property
    def names_class(self) -> bool:
        """Shares may hand an item to another class. Its nearest is then the runner-up."""
        return self.nearest in (self.answer, self.runner_up)


class Suggestion(Struct, frozen=True):
    """An item worth labelling, with the expected information gain of its label in nats."""

    item: str
    gain: float
    text: str | None


class Estimate(Struct, frozen=True):
    estimate: float
    interval: tuple[float, float]


class RareClass(Struct, frozen=True, rename={"label": "class"}):
    """A class that looks rare in a batch, so that the probabilities of its answers are lowered."""

    label: str
    answers: int
    likely_right: int  # if the items are like the examples


@dataclass(frozen=True)
class Comparison:
    """The answers in the order of the queries, and how many of each there were."""

    classes: list[str]
    rule: Rule
    basis: Basis
    answers: list[Answer]
    tally: dict[str, int]
    shares: dict[str, float] | None  # None where the answers take the classes to be even
    counts: dict[str, Estimate] | None  # where a class looks rare: those that can be counted
    rare: list[RareClass]
    shifted: bool  # a class seemed rare, but the items are too unlike the examples to tell
    label_next: list[Suggestion]
    skipped: list[Skip]
    unanswered: list[Skip]  # those of the skipped that were queries
    truncated: list[str]
    failed_gates: list[str]
    # Of the inner layers that answered the pictures, if any did.
    depth: int | None = field(default=None, kw_only=True)


class Baseline(Struct, frozen=True):
    """Another mask on the same items. Both figures are over the classes that both know."""

    accuracy: float
    drop: float  # its accuracy less the mask's
    f1: float  # the mean over those classes
    f1_drop: float
    lost_modalities: list[str]  # of items that it answers, and the mask does not
    lost_classes: list[str]  # labels among the items that it knows, and the mask does not


class Evaluation(Struct, frozen=True, kw_only=True):
    """A mask's answers to labelled items. An item is right if compare would answer its label."""

    accuracy: float  # balanced
    interval: tuple[float, float]
    plain_accuracy: float  # the share of all items
    nearest_accuracy: float  # balanced, if every item were given its nearest class
    count: int  # the distinct items that were scored
    copies: int  # of those, which count once
    classes: list[ClassResult]
    confusion: list[list[int]] | None  # [true class][answer], without the answers that are no class
    confused: list[Confusion]  # the commonest first
    undecided: float  # the share that was left open
    shares: dict[str, float] | None  # of the classes, as the answers allowed for them
    unrelated: float  # the share that was turned away
    errors: list[Mistake]  # answered with another class, the most confident first
    error_count: int  # with those past the end of the list
    unknown_labels: dict[str, int]  # that the mask does not know: their items are not scored
    read: Reading | None = None  # None within a Score, which has its own
    baseline: Baseline | None = None
    skipped: list[Skip] = []
    truncated: list[str] = []
    failed_gates: list[str] = []


class Word(Struct, frozen=True):
    """A word or phrase that marks one class of a pair."""

    word: str
    auc: float  # on items that had no part in choosing the word
    significant: bool  # only the user's own words are listed when they fail the test
    own: bool  # the user asked for it
    examples: list[str]  # of a text class: texts that hold the word


class PairWords(Struct, frozen=True):
    classes: list[str]
    words: dict[str, list[Word]]  # by class: the best first, then the user's own


class Shortcut(Struct, frozen=True, rename={"label": "class"}):
    """Something that separates a class from the others, and probably should not."""

    kind: ShortcutKind
    label: str
    auc: float  # of the class against all others, by this alone
    trait: str  # what the class's items are, such as "darker"


class Explanation(Struct, frozen=True):
    """What tells the classes apart."""

    pairs: list[PairWords]  # the two classes, or the most confused pairs
    shortcuts: list[Shortcut]
    skipped: list[Skip]
    truncated: list[str]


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
    shares: dict[str, float] | None  # that the mask keeps, and at which the accuracies are
    by_class: list[ClassResult] | None  # in a batch at those shares, or at the uneven examples'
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

    @property
    def has_skill(self) -> bool:
        """Whether it beats chance on items of new groups."""
        return self.verdict not in ("same groups only", "indistinguishable")

    def unmasked_accuracy(self, rule: Rule) -> float:
        return self.fitted_all.accuracy if rule == "fitted" else self.before.accuracy


class TestResult(Evaluation, frozen=True, kw_only=True):
    """The mask on the test split, beside the cross-validated figures."""

    disagrees: bool  # with those, beyond the noise of both
    leaks: list[tuple[str, str]]  # a test item, and the example that it repeats or is related to
    leak_count: int


class LayerFigures(Struct, frozen=True, kw_only=True):
    """The selection among the model's inner layers, which answers pictures."""

    depth: int  # the model stops after this many layers
    of: int  # that the model has
    k: int
    accuracy: float  # it allows for the choice of these layers
    interval: tuple[float, float]
    embedding_accuracy: float  # on the same pictures and groups
    by_depth: dict[int, float]  # the accuracy of all the dimensions, at each depth that was tried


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
    layers: LayerFigures | None
    skipped: list[Skip]
    truncated: list[str]
    failed_gates: list[str]

    def hardest_pairs(self, modality: Modality) -> list[PairResult]:
        pairs = [pair for pair in self.results if pair.modality == modality]
        return sorted(pairs, key=lambda pair: (pair.fitted.accuracy, pair.fitted.auc))


class Influence(Struct, frozen=True):
    """A new item, and the log-odds that it comes from the new data and not the reference."""

    item: str
    score: float


class Drift(Struct, frozen=True, kw_only=True):
    """Whether the new data differs from the reference, and where."""

    drift: bool
    p_value: float
    alpha: float
    effect: float
    min_effect: float
    modality: Modality
    sources: list[str]
    counts: list[int]
    tested: list[int]  # the rows behind the p-value: one of each group on each side
    width: int  # how many dimensions were tested
    permutations: int
    changes: list[str]  # in words, such as "darker"
    dimensions: list[Dimension]
    items: list[Influence]
    skipped: list[Skip]
    truncated: list[str]
    failed_gates: list[str] = []  # beside the drift itself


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
