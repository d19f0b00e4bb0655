"""What the commands find with tags. The JSON documents are these types."""

from dataclasses import dataclass

from msgspec import Struct

from clipsel.items import Skip
from clipsel.log import Reading
from clipsel.results import Comparison, Evaluation
from clipsel.tag_mask import TagMask


class TagAnswer(Struct, frozen=True, gc=False):
    """One item's tags, the likeliest first, and its probability of each of the mask's tags."""

    item: str
    tags: list[str]
    probabilities: dict[str, float]
    text: str | None


@dataclass(frozen=True)
class TagComparison(Comparison):
    """`tally` counts the items that got each tag, and `shares` are the tags' among the examples."""

    answers: list[TagAnswer]  # type: ignore[assignment]
    cuts: dict[str, float]
    count: int
    untagged: int  # the items that got no tag


class TagEvaluation(Evaluation, frozen=True, kw_only=True):
    """`accuracy` is the mean of the tags' balanced accuracies, and `classes` has a row for each.

    `plain_accuracy` is the share of the items whose tags are all right. An error's label and
    answer are lists of tags, and its probability is that of the surest mistake among them.
    """

    micro_f1: float  # of all answers together
    macro_f1: float  # the mean of the tags that have items
    accuracies: dict[str, float]  # of each tag, balanced


class TagTest(TagEvaluation, frozen=True, kw_only=True):
    leaks: list[tuple[str, str]]  # a test item, and the example that it repeats or is related to
    leak_count: int


class TagFigures(Struct, frozen=True, kw_only=True):
    """One tag's figures, on examples that its selection was not fitted on."""

    tag: str
    count: int
    k: int
    precision: float | None  # None if no item got the tag
    recall: float
    f1: float
    cut: float
    accuracy: float  # balanced
    separation: float | None  # None if no fold holds two of its items


class TagSuspect(Struct, frozen=True):
    """An example that seems to lack a tag of its label, or to have another."""

    item: str
    tags: list[str]
    looks_like: list[str]  # with those changes made
    probability: float  # of the surest of them
    text: str | None


@dataclass(frozen=True)
class TagScore:
    """The mask of tags, and how well it does on items that it was not fitted on."""

    mask: TagMask
    mask_path: str | None
    read: Reading
    count: int  # the distinct items behind the figures
    sampled: bool
    folds: int
    tags: list[TagFigures]
    micro_f1: float
    macro_f1: float
    accuracy: float  # the mean of the tags'
    left_out: dict[str, int]  # tags with too few items on either side, and how many have them
    suspects: list[TagSuspect]
    suspect_count: int  # with those past the end of the list
    test: TagTest | None
    skipped: list[Skip]
    truncated: list[str]
    failed_gates: list[str]
