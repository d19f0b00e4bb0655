"""What `drift` finds."""

from msgspec import Struct

from clipsel.items import Modality, Skip
from clipsel.results.figures import Dimension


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
