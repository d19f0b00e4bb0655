"""Taking up a mask that the caller named."""

from typing import TypeAlias

from clipsel.files import StrPath
from clipsel.items import Origin
from clipsel.mask import Mask

GivenMask: TypeAlias = Mask | StrPath


def mask_file(mask: GivenMask | None) -> StrPath | None:
    return None if isinstance(mask, Mask) else mask


def load_mask(given: GivenMask) -> Mask:
    return given if isinstance(given, Mask) else Mask.load(given)


def mask_origin(mask: Mask) -> Origin:
    return Origin("the mask", mask.model, mask.width)
