"""What `compare` and `evaluate` find."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from clipsel.items import Skip
from clipsel.log import Reading
from clipsel.results.figures import ClassResult, Confusion, Mistake
from clipsel.settings import Rule

UNDECIDED, UNRELATED = "undecided", "unrelated"

Basis = Literal["mask", "few examples", "labels"]  # only a mask's probabilities are calibrated


class Answer(Struct, frozen=True, gc=False):
    """One item's answer: a class, "unrelated" or "undecided"."""

    item: str
    answer: str
    nearest: str  # the most probable class if all were even, whatever the answer
    probability: float  # of that class, if the item is of one of the classes
    runner_up: str
    runner_up_probability: float
    before: dict[str, float]  # the cosine to each class's mean, on all dimensions
    after: dict[str, float]  # and on the mask's
    text: str | None


class Suggestion(Struct, frozen=True):
    """An item worth labelling, with the expected information gain of its label in nats."""

    item: str
    gain: float
    text: str | None


class Estimate(Struct, frozen=True):
    estimate: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Comparison:
    """The answers in the order of the queries, and how many of each there were."""

    classes: list[str]
    rule: Rule
    basis: Basis
    answers: list[Answer]
    tally: dict[str, int]
    shares: dict[str, float] | None  # None where the probabilities take the classes to be even
    counts: dict[str, Estimate] | None  # where the shares were estimated from the batch
    label_next: list[Suggestion]
    skipped: list[Skip]
    unanswered: list[Skip]  # those of the skipped that were queries
    truncated: list[str]
    failed_gates: list[str]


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
    confusion: list[list[int]] | None  # [true class][nearest class]
    confused: list[Confusion]  # the commonest first
    undecided: float  # the share that was left open
    shares: dict[str, float] | None  # of the classes, as the answers allowed for them
    unrelated: float  # the share that was turned away
    errors: list[Mistake]  # the most confident first
    error_count: int  # with those past the end of the list
    unknown_labels: dict[str, int]  # that the mask does not know: their items are not scored
    read: Reading | None = None  # None within a Score, which has its own
    baseline: Baseline | None = None
    skipped: list[Skip] = []
    truncated: list[str] = []
    failed_gates: list[str] = []
