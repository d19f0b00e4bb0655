"""What `explain` finds. The JSON documents are these types."""

from typing import Literal

from msgspec import Struct

from clipsel.items import Skip

ShortcutKind = Literal[
    "watermark", "colour", "brightness", "blur", "border", "size", "shape", "format", "length"
]


class Word(Struct, frozen=True):
    """A word or phrase that marks one class of a pair."""

    word: str
    auc: float  # on items that had no part in choosing the word
    significant: bool  # only the user's own words are listed when they fail the test
    own: bool  # the user asked for it
    examples: list[str]  # of a text class: texts that hold the word


class PairWords(Struct, frozen=True):
    classes: list[str]
    words: dict[str, list[Word]]  # by class: the best first, then the user's own


class Shortcut(Struct, frozen=True, rename={"label": "class"}):
    """Something that separates a class from the others, and probably should not."""

    kind: ShortcutKind
    label: str
    auc: float  # of the class against all others, by this alone
    trait: str  # what the class's items are, such as "darker"


class Explanation(Struct, frozen=True):
    """What tells the classes apart."""

    pairs: list[PairWords]  # the two classes, or the most confused pairs
    shortcuts: list[Shortcut]
    skipped: list[Skip]
    truncated: list[str]
