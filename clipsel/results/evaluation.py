"""What `evaluate` finds."""

from msgspec import Struct

from clipsel.items import Skip
from clipsel.log import Reading
from clipsel.results.figures import ClassResult, Confusion, Mistake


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
