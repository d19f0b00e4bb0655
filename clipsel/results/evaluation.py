"""What `evaluate` finds."""

from msgspec import Struct

from clipsel.items import Skip
from clipsel.log import Reading
from clipsel.results.figures import Confusion, Mistake


class ClassResult(Struct, frozen=True, rename={"label": "class"}):
    label: str
    count: int
    recall: float | None  # None without items
    precision: float | None  # None if it was never the answer


class Baseline(Struct, frozen=True):
    """Another mask on the same items. Both accuracies are over the classes that both know."""

    accuracy: float
    drop: float  # its accuracy less the mask's
    lost_classes: list[str]  # labels among the items that it knows, and the mask does not


class Evaluation(Struct, frozen=True, kw_only=True):
    """A mask's answers to labelled items. An item is right if its nearest class is its label."""

    accuracy: float  # balanced
    interval: tuple[float, float]
    count: int  # the items that were scored
    classes: list[ClassResult]
    confusion: list[list[int]] | None  # [true class][nearest class]
    confused: list[Confusion]  # the commonest first
    unrelated: float  # the share that was turned away
    errors: list[Mistake]  # the most confident first
    error_count: int  # with those past the end of the list
    unknown_labels: dict[str, int]  # that the mask does not know: their items are not scored
    read: Reading | None = None  # None within a Score, which has its own
    baseline: Baseline | None = None
    skipped: list[Skip] = []
    truncated: list[str] = []
    failed_gates: list[str] = []
