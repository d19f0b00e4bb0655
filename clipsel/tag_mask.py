"""The file of a mask of tags: for each tag, a selection that tells its items from the rest."""

from typing import Annotated, Self

import msgspec
from msgspec import Meta, Struct

from clipsel.errors import InputError, cause
from clipsel.files import StrPath, replacing
from clipsel.items import Modality, ModelId, Origin
from clipsel.mask import TAGS_FORMAT, HeldOutAnswers
from clipsel.selection import LinearSelection


class Tag(Struct, frozen=True):
    """One tag. The first class of its selection has the tag, and the second does not."""

    tag: str
    share: Annotated[float, Meta(gt=0, lt=1)]  # of the examples that have it
    cut: Annotated[float, Meta(ge=0, le=1)]  # an item gets the tag above this probability
    selection: LinearSelection
    held_out: HeldOutAnswers


class TagMask(Struct, frozen=True, kw_only=True):
    """The dimensions, rule and cut of each tag. `clipsel.score` makes one from tagged examples."""

    format: str = TAGS_FORMAT
    model: ModelId | None
    width: Annotated[int, Meta(ge=1, le=2**16)]
    modality: Modality
    metric: str
    tags: list[Tag]

    def __post_init__(self) -> None:
        if not 0 < len(set(self.classes)) == len(self.tags):
            raise ValueError("it needs one or more distinct tags")
        for tag in self.tags:
            kept = tag.selection.dimensions
            if not kept or len(set(kept)) < len(kept) or min(kept) < 0 or max(kept) >= self.width:
                raise ValueError(f"dimensions must be distinct and in 0..{self.width - 1}")
            if max(tag.held_out.labels + tag.held_out.nearest) > 1:
                raise ValueError("a tag's held-out answers must be of two classes")

    @property
    def classes(self) -> list[str]:
        return [each.tag for each in self.tags]

    @property
    def origin(self) -> Origin:
        return Origin("the mask", self.model, self.width)

    def save(self, path: StrPath) -> None:
        """Write the mask as JSON, whole or not at all."""
        with replacing(path) as file:
            file.write(msgspec.json.encode(self) + b"\n")

    @classmethod
    def parse(cls, text: str, path: StrPath) -> Self | None:
        """Read the text of a file, or give None if it does not claim to be a mask of tags."""
        try:
            if msgspec.json.decode(text, type=_Header).format != TAGS_FORMAT:
                return None
        except (ValueError, RecursionError):
            return None
        try:
            return msgspec.json.decode(text, type=cls)
        except ValueError as error:
            raise InputError(
                f"mask {path} is damaged ({cause(error)}): make it again with clipsel score"
            ) from error


class _Header(Struct):
    format: str
