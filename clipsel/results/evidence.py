"""What the HTML reports show beside the results."""

from dataclasses import dataclass, field

from clipsel.items import Item
from clipsel.results.figures import Dimension, Figures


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
