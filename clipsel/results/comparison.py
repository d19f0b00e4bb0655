"""What `compare` finds."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from clipsel.items import Skip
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
