"""Taking up a mask that the caller named."""

from typing import TypeAlias

from clipsel.embedding.embedder import Embedder
from clipsel.files import StrPath
from clipsel.mask import Mask

GivenMask: TypeAlias = Mask | StrPath


def mask_file(mask: GivenMask | None) -> StrPath | None:
    return None if isinstance(mask, Mask) else mask


def use_mask(given: GivenMask, embedder: Embedder) -> Mask:
    """From here on, the embedder makes and accepts only vectors that fit the mask."""
    mask = given if isinstance(given, Mask) else Mask.load(given)
    embedder.admit(mask.model, mask.width, "the mask")
    return mask
