"""Finds one thing in an unsorted pile. This file holds a search's result, and its sentences."""

import math
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from clipsel.items import Skip
from clipsel.mask import Mask
from clipsel.results.answers import Estimate
from clipsel.settings import ReadingOptions

# What the answers support so far: no claim, a cut, a cut that more answers would hardly move,
# or that the pile does not hold the thing.
Stage = Literal["ranked", "cut", "settled", "absent"]


class FindOptions(ReadingOptions, total=False):
    k: int | Literal["auto"]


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
    count: Estimate | None  # of the wanted items in the pile
    precision: Estimate | None  # the share of the matches that are wanted
    matches: list[Match]
    skipped: list[Skip]
    truncated: list[str]
    asked: int = 0  # how many rows this run added to the answers file
    mask: Mask | None = None

    def sentences(self) -> list[str]:
        """Say the result, the most important sentence first."""
        pile, answers = counted(self.searched, "item"), counted(self.checked, "answer")
        if self.stage == "absent":
            return [
                f"The thing seems to be absent from these {pile}: none of {answers} is yes.",
                "If you know that it is there, try other words or examples.",
            ]
        if self.stage == "ranked":
            return [
                f"The best {len(self.matches):,} of {pile}, which may be wrong.",
                "It takes ten or more answers, both yes and no, to tell how many are right.",
            ]
        lines = [f"{counted(len(self.matches), 'match', 'matches')} among {pile}."]
        if self.precision:
            low, high = self.precision.interval
            span = f"{math.floor(round(100 * low, 2))}% to {math.ceil(round(100 * high, 2))}%"
            about = f"About {self.precision.estimate:.0%} of them are right ({span})."
            lines[0] += " All are right by your answers." if low == 1 else f" {about}"
        if self.count:
            low, high = self.count.interval
            about = f"about {self.count.estimate:,} of what you want ({low:,} to {high:,})"
            lines.append(f"The pile holds {about if low < high else f'{low:,} of what you want'}.")
        more = "More would add little" if self.stage == "settled" else "More would improve it"
        return [*lines, f"This rests on {answers}. {more}."]


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"
