"""Something measured on each item that ought not to decide its class."""

from dataclasses import dataclass

from clipsel.explaining.sample import Floats
from clipsel.results.explanation import ShortcutKind


@dataclass(frozen=True)
class Trait:
    kind: ShortcutKind
    high: str  # what items with high values are. Of two classes, this side is the one named
    low: str
    least_gap: float  # between class means: a smaller one is not worth a question, however sure
    values: Floats  # [U]; NaN where an item could not be measured
