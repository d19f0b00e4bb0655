"""What `sort` finds. Its JSON document is this type."""

from dataclasses import dataclass

from msgspec import Struct

from clipsel.items import Skip
from clipsel.mask import Mask
from clipsel.results import Estimate

LEAST_ANSWERS = 40  # for an accuracy: the first page holds only typical items, which are easy


class Placed(Struct, frozen=True, gc=False):
    """Where one item goes."""

    item: str
    answer: str | None  # None if its kind has no name yet, or the person was unsure of it
    probability: float | None  # that the answer is right
    checked: bool  # it, or an exact copy of it, has a label
    text: str | None


@dataclass(frozen=True)
class Sorting:
    """A pile's items in their order. An estimate is None until the labels can support it."""

    sorted: int  # how many items have an answer
    unsorted: int
    checked: int  # how many labels there are
    tally: dict[str, int]  # the items under each name
    accuracy: Estimate | None  # the share of the sorted items that is right
    answers: list[Placed]
    skipped: list[Skip]
    truncated: list[str]
    asked: int = 0  # how many rows this run added to the answers file
    mask: Mask | None = None
    mask_accuracy: Estimate | None = None  # on new items like the pile's
