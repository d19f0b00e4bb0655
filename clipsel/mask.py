"""The mask file: all that `compare` needs, so the examples may be gone."""

import re
from itertools import combinations
from pathlib import Path
from typing import Annotated, Self

import msgspec
from msgspec import Meta, Struct

from clipsel.errors import InputError, cause
from clipsel.files import StrPath, read_document, replacing
from clipsel.items import Modality, ModelId

FORMAT = "clipsel.mask/1"

_Number = Annotated[float, Meta(ge=-1e30, le=1e30)]  # fits float32


class Selection(Struct, frozen=True):
    """The dimensions that tell one pair of classes apart, and the two rules that use them."""

    modality: Modality
    classes: tuple[str, str]
    dimensions: list[int]  # best first
    scores: list[float]  # one for every dimension of the model
    weights: list[_Number]  # weights . vector[dimensions] + bias = log-odds of classes[0]
    bias: _Number
    cosine_scale: _Number  # turns the difference of the two masked cosines into log-odds


class Examples(Struct, frozen=True):
    """What remains of one modality's examples."""

    counts: dict[str, Annotated[int, Meta(ge=1)]]
    means: dict[str, list[Annotated[float, Meta(ge=-1.001, le=1.001)]]]  # of unit vectors


class Mask(Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    model: ModelId | None  # None when made from bare vectors
    width: int
    classes: list[str]
    metric: str
    selections: list[Selection]
    examples: dict[Modality, Examples]

    def __post_init__(self) -> None:
        pairs = list(combinations(self.classes, 2))
        if not pairs or not self.examples or len(set(self.classes)) < len(self.classes):
            raise ValueError("it needs examples of two or more distinct classes")
        expected = [(modality, pair) for modality in self.examples for pair in pairs]
        if [(each.modality, each.classes) for each in self.selections] != expected:
            raise ValueError("it needs one selection for each modality and pair of classes")
        for examples in self.examples.values():
            if not examples.counts.keys() == examples.means.keys() == set(self.classes):
                raise ValueError("its examples do not match its classes")
            if any(len(mean) != self.width for mean in examples.means.values()):
                raise ValueError("a class mean does not match its width")
        for selection in self.selections:
            kept = selection.dimensions
            if not kept or len(set(kept)) < len(kept) or min(kept) < 0 or max(kept) >= self.width:
                raise ValueError(f"dimensions must be distinct and in 0..{self.width - 1}")
            if len(selection.weights) != len(kept):
                raise ValueError("it needs one weight for each kept dimension")

    def selections_for(self, modality: Modality) -> list[Selection]:
        return [each for each in self.selections if each.modality == modality]

    def save(self, path: StrPath) -> None:
        with replacing(path) as file:
            file.write(msgspec.json.encode(self) + b"\n")

    @classmethod
    def load(cls, path: StrPath) -> Self:
        text = read_document(Path(path), "mask")
        try:
            found = msgspec.json.decode(text, type=_Header).format
            if found == FORMAT:
                return msgspec.json.decode(text, type=cls)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(
                f"mask {path} is damaged or not a mask ({cause(error)}): "
                "make it again with clipsel score"
            ) from error
        if re.fullmatch(r"clipsel\.mask/\d+", found):
            raise InputError(f"mask {path} is from a newer release ({found}): upgrade clipsel")
        raise InputError(f"{path} is '{found}', not a mask: give the file that score -o wrote")


class _Header(Struct):
    format: str


def default_mask_path(classes: list[str]) -> Path:
    """`<a>-vs-<b>.mask.json` in the current folder, unless something else has that name."""
    names = [re.sub(r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|]+|^[-.]', "_", name) for name in classes]
    # 70 bytes a name keeps the whole under the file systems' 255.
    names = [name.encode()[:70].decode(errors="ignore") for name in names]
    if len(names) > 3:
        names = [names[0], f"{len(names) - 1}-others"]
    path = Path("-vs-".join(names) + ".mask.json")
    if path.exists():
        try:
            Mask.load(path)
        except InputError as error:
            raise InputError(
                f"{path} exists and is not a mask that this release reads: "
                "move it, or name the output with -o"
            ) from error
    return path
