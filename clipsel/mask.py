"""The mask file: all that `compare` needs, so the examples may be gone."""

import math
import re
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct

from clipsel.errors import InputError, cause
from clipsel.files import StrPath, read_document, replacing
from clipsel.items import Modality, ModelId, Origin, Vectors, plain_numbers, unit_rows
from clipsel.selection import AnySelection, Array, LinearSelection, Number

FORMAT = "clipsel.mask/2"
TAGS_FORMAT = "clipsel.mask/3"  # tag_mask.py reads it
_LARGEST_NUMBER = 1e16  # a sum of products of two such numbers fits float32
_LAYER_CONSTANT = 2.0  # two rows then have a cosine of 0.8, as CLIP's do, which the radii expect

# Format 1 holds a class's mean distance but not its spread, so the radius is a generous guess.
_FORMAT_1_RADIUS_MARGIN = 0.21
_FORMAT_1_TEXT_MARGIN = 0.55  # of the distance: a loose class of texts has a long tail

_ClassNumber = Annotated[int, Meta(ge=0)]  # a place among the mask's classes


class Whitened(Struct, frozen=True):
    """An item is unrelated if its whitened cosine to every class's mean is under the least."""

    axes: Array  # [D, A]
    least_cosine: Annotated[float, Meta(ge=-1.001, le=1.001)]


class Centred(Whitened, frozen=True):
    """The same test, with angles measured from `origin`. A reader that lacks it must skip it."""

    origin: Array  # [D]


class HeldOutAnswers(Struct, frozen=True):
    """How examples were answered by masks that were not fitted on them, as columns of one table.

    Each row counts the examples of a class that had one nearest class, at about these log-odds.
    """

    labels: list[_ClassNumber]
    nearest: list[_ClassNumber]
    log_odds: list[Number]
    counts: list[Annotated[float, Meta(ge=0, le=1e12)]]

    def __post_init__(self) -> None:
        if not 0 < len(self.labels) == len(self.nearest) == len(self.log_odds) == len(self.counts):
            raise ValueError("the columns of its held-out answers must have one length")


class Summary(Struct, frozen=True):
    """What remains of one modality's examples, for each class."""

    counts: dict[str, Annotated[int, Meta(ge=1)]]
    means: dict[str, list[Annotated[float, Meta(ge=-1.001, le=1.001)]]]  # of unit vectors
    radii: dict[str, Annotated[float, Meta(ge=0, le=1e30)]]  # an item outside all is unrelated
    whitened: Whitened | None = None  # only where there were enough examples
    centred: Centred | None = None  # in its place, where the vectors lie in a narrow cone
    held_out: dict[str, HeldOutAnswers] = {}  # by the rule that answers: fitted or cosine


class Layers(Struct, frozen=True, kw_only=True):
    """A second selection, among the model's inner layers. It answers pictures."""

    depth: Annotated[int, Meta(ge=1)]  # the model stops after this many layers
    centre: Array  # [F]: of the examples' features
    spread: Array  # [F]
    selection: AnySelection
    examples: Summary

    def __post_init__(self) -> None:
        if self.centre.ndim != 1 or self.centre.shape != self.spread.shape:
            raise ValueError("its layers need a centre and a spread of one length")
        if not (self.spread > 0).all():
            raise ValueError("the spread of its layers must be over 0")

    @property
    def width(self) -> int:
        return len(self.centre) + 1

    def rows(self, features: Vectors) -> Vectors:
        return layer_rows(features, self.centre, self.spread)


def layer_rows(features: Vectors, centre: Array, spread: Array) -> Vectors:
    """Standardise inner layers' features [N, F], and make unit rows [N, F + 1] of them.

    The last dimension is a constant. With it, scaling to unit length keeps a picture that is far
    from all examples far from them.
    """
    standard = (features - centre) / (spread * len(centre) ** 0.5)
    return unit_rows(np.pad(standard, [(0, 0), (0, 1)], constant_values=_LAYER_CONSTANT))


class Mask(Struct, frozen=True, kw_only=True):
    """The dimensions that answer one question, with their rule. `clipsel.score` makes one.

    For each modality, `selections` holds one selection for all the classes, or one for each pair.
    `examples` has each class's count, mean and radius. `model` is None for bare vectors.
    `shares` says how common each class is, where that was given or learnt from a pile.
    `layers` holds a second selection, where the model's inner layers answer pictures better.
    """

    format: str = FORMAT
    model: ModelId | None
    width: int
    classes: list[str]
    metric: str
    selections: list[AnySelection]
    examples: dict[Modality, Summary]
    shares: dict[str, Annotated[float, Meta(gt=0, lt=1)]] | None = None
    layers: Layers | None = None

    def __post_init__(self) -> None:
        classes = set(self.classes)
        if not 2 <= len(classes) == len(self.classes) or not self.examples:
            raise ValueError("it needs examples of two or more distinct classes")
        if self.shares is not None and self.shares.keys() != classes:
            raise ValueError("its shares do not match its classes")
        for modality, summary in self.examples.items():
            if not summary.counts.keys() == summary.means.keys() == summary.radii.keys() == classes:
                raise ValueError("its examples do not match its classes")
            if any(len(mean) != self.width for mean in summary.means.values()):
                raise ValueError("a class mean does not match its width")
            for bound in filter(None, (summary.whitened, summary.centred)):
                if bound.axes.shape[:-1] != (self.width,):
                    raise ValueError("its whitened axes do not match its width")
            if summary.centred and summary.centred.origin.shape != (self.width,):
                raise ValueError("its origin does not match its width")
            for answers in summary.held_out.values():
                if max(answers.labels + answers.nearest) >= len(classes):
                    raise ValueError("its held-out answers do not match its classes")
            if not self._covers_classes(self.selections_for(modality)):
                raise ValueError("it needs one selection for all classes, or one for each pair")
        for selection in self.selections:
            kept = selection.dimensions
            if not kept or len(set(kept)) < len(kept) or min(kept) < 0 or max(kept) >= self.width:
                raise ValueError(f"dimensions must be distinct and in 0..{self.width - 1}")
        self.of_layers()  # which checks itself

    def of_layers(self) -> Self | None:
        """Give the selection among the inner layers as a mask of its own, on their rows."""
        if self.layers is None:
            return None
        return type(self)(
            model=None,
            width=self.layers.width,
            classes=self.classes,
            metric=self.metric,
            selections=[self.layers.selection],
            examples={"image": self.layers.examples},
        )

    def _covers_classes(self, selections: list[AnySelection]) -> bool:
        covered = [each.classes for each in selections]
        if covered == [tuple(self.classes)]:
            return True
        linear = all(isinstance(each, LinearSelection) for each in selections)
        return linear and covered == list(combinations(self.classes, 2))

    @classmethod
    def joined(cls, masks: Sequence[Self]) -> Self:
        """Join the masks of one question's modalities into one."""
        selections = [selection for mask in masks for selection in mask.selections]
        examples = {kind: summary for mask in masks for kind, summary in mask.examples.items()}
        return msgspec.structs.replace(masks[0], selections=selections, examples=examples)

    @property
    def origin(self) -> Origin:
        return Origin("the mask", self.model, self.width)

    def selections_for(self, modality: Modality) -> list[AnySelection]:
        return [each for each in self.selections if each.modality == modality]

    def save(self, path: StrPath) -> None:
        """Write the mask as JSON, whole or not at all."""
        with replacing(path) as file:
            file.write(msgspec.json.encode(self, enc_hook=plain_numbers) + b"\n")

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a mask of this or any earlier release."""
        return cls.parse(read_document(Path(path), "mask"), path)

    @classmethod
    def parse(cls, text: str, path: StrPath) -> Self:
        try:
            found = msgspec.json.decode(text, type=_Header).format
            if found == "clipsel.mask/1":
                return msgspec.convert(_from_format_1(msgspec.json.decode(text)), cls)
            if found == FORMAT:
                return msgspec.json.decode(text, type=cls, dec_hook=_array)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise InputError(
                f"mask {path} is damaged or not a mask ({cause(error)}): "
                "make it again with clipsel score"
            ) from error
        if found == TAGS_FORMAT:
            raise InputError(f"{path} is a mask of tags, which only compare and evaluate take")
        if re.fullmatch(r"clipsel\.mask/\d+", found):
            raise InputError(f"mask {path} is from a newer release ({found}): upgrade clipsel")
        raise InputError(f"{path} is '{found}', not a mask: give the file that score -o wrote")


class _Header(Struct):
    format: str


def _array(_: type, lists: Any) -> Array:
    values = np.array(lists, np.float64, ndmin=1)
    if not (np.abs(values) <= _LARGEST_NUMBER).all():
        raise ValueError("it holds a number that is not finite, or too large to compute with")
    return values.astype(np.float32)


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    for selection in document["selections"]:
        selection["rule"] = "linear"
    for modality, summary in document["examples"].items():
        summary["radii"] = {}
        for name, mean in summary["means"].items():
            count = summary["counts"][name]
            variance = max(0, 1 - math.hypot(*mean) ** 2)  # of unit rows around their mean
            distance = math.sqrt(variance * (count + 1) / max(1, count - 1))  # of a new row
            tail = _FORMAT_1_TEXT_MARGIN * distance if modality == "text" else 0
            summary["radii"][name] = distance + max(tail, _FORMAT_1_RADIUS_MARGIN)
    return document | {"format": FORMAT}


def file_name_of(class_name: str) -> str:
    """Make a class's name harmless in a path. Three of 70 bytes fit a file name of 255."""
    name = re.sub(r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|]+|^[-.]', "_", class_name)
    return name.encode()[:70].decode(errors="ignore")


def default_mask_path(classes: list[str]) -> Path:
    """`<a>-vs-<b>.mask.json` in the current folder, unless something else has that name."""
    names = list(map(file_name_of, classes))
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
