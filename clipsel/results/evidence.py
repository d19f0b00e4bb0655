"""What the HTML reports show beside the results."""

from dataclasses import dataclass

from clipsel.items import Flags, Item, Vectors
from clipsel.results.explanation import PairWords, Shortcut
from clipsel.results.figures import Dimension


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
