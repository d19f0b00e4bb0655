"""What the commands that work on an unlabelled pile find. The JSON documents are these types."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from clipsel.items import Skip
from clipsel.mask import Mask
from clipsel.results import Estimate

# What a search's answers support so far: no claim, a cut, a cut that more answers would hardly
# move, or that the pile does not hold the thing.
Stage = Literal["ranked", "cut", "settled", "absent"]


class Match(Struct, frozen=True, gc=False):
    """One item that a search returns."""

    item: str
    score: float  # in standard deviations above the pile's mean
    probability: float | None  # that it is wanted
    checked: bool  # it, or an exact copy of it, has an answer or is an example
    text: str | None


@dataclass(frozen=True)
class Found:
    """The matches, best first. An estimate is None until answers can support it."""

    stage: Stage
    searched: int
    checked: int  # how many answers there are
    unused: int  # of those: they teach the ranking, but cannot bear an estimate
    count: Estimate | None  # of the wanted items in the pile
    precision: Estimate | None  # the share of the matches that are wanted
    matches: list[Match]
    skipped: list[Skip]
    truncated: list[str]
    asked: int = 0  # how many rows this run added to the answers file
    mask_f1: Estimate | None = None  # for the wanted items of another pile like this one
    mask: Mask | None = None
