"""A picture at the model's size: open_clip's one view of it, or several along a long one."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from clipsel.decoding.preprocess import Preprocess

MAX_WINDOWS = 16
DRAFT_FACTOR = 2  # shrinking the quick way to the model's own size would change the vectors

_LONG = 2.5  # wide screens and film, up to 2.39:1, are framed around their centre
_BLANK_RANGE = 8  # of 255: what compression leaves on a plain ground

Size = tuple[int, int]  # width, height


class Windows(NamedTuple):
    pixels: NDArray[np.uint8]  # [n, H, W, 3]
    cut: bool  # the picture is so long that there are gaps between its windows


def is_long(full: Size, preprocess: Preprocess) -> bool:
    return _length(full, preprocess) > _LONG


def windows_of(picture: Image.Image, full: Size, preprocess: Preprocess, draft: bool) -> Windows:
    """`full` is the picture's size before it was decoded smaller."""
    if not is_long(full, preprocess):
        return Windows(np.asarray(_fitted(picture, full, preprocess, draft))[None], cut=False)
    needed = math.ceil(_length(full, preprocess))
    target, size = np.array(preprocess.size[::-1]), np.array(picture.size)
    window = np.minimum(size, target * (size / target).min())
    views = [
        _resized(picture, target, preprocess, draft, (*corner, *np.minimum(corner + window, size)))
        for corner in np.linspace((0, 0), size - window, min(needed, MAX_WINDOWS))
    ]
    pixels = np.stack([np.asarray(view.convert("RGB")) for view in views])
    # A blank window would only draw all long pictures towards one vector.
    shown = [not _is_blank(view) for view in views]
    return Windows(pixels[shown] if any(shown) else pixels, cut=needed > MAX_WINDOWS)


def _length(full: Size, preprocess: Preprocess) -> float:
    """How many of the model's windows fit along the picture."""
    height, width = preprocess.size
    shorter, longer = sorted((full[0] * height, full[1] * width))
    return longer / shorter


def _is_blank(view: Image.Image) -> bool:
    extremes = np.array(view.getextrema())  # [channels, 2], or [2] if grey
    return bool(np.diff(extremes).max() <= _BLANK_RANGE)


def _fitted(picture: Image.Image, full: Size, preprocess: Preprocess, draft: bool) -> Image.Image:
    """open_clip's resize, and its centre crop or padding."""
    target = np.array(preprocess.size[::-1])
    ratios = np.array(full) / target
    if preprocess.resize_mode == "squash":
        size = target
    elif preprocess.resize_mode == "shortest" and target[0] == target[1]:
        size = target * full // min(full)
    else:
        ratio = ratios.min() if preprocess.resize_mode == "shortest" else ratios.max()
        size = np.maximum(1, np.round(full / ratio)).astype(int)
    ground = Image.new("RGB", tuple(target.tolist()), (preprocess.fill_color,) * 3)
    place = np.where(size > target, np.round((target - size) / 2), (target - size) // 2)
    # A draft resizes only the part that the crop keeps, which rounds a little differently.
    margin = np.maximum(0, -place) if draft else np.zeros(2)
    shown = np.minimum(size, target) if draft else size
    box = np.array([margin, margin + shown]) * picture.size / size
    part = _resized(picture, shown, preprocess, draft, tuple(box.ravel().tolist()))
    ground.paste(part, tuple((place + margin).astype(int).tolist()))
    return ground


def _resized(
    picture: Image.Image,
    size: NDArray[np.int_],
    preprocess: Preprocess,
    draft: bool,
    box: tuple[float, float, float, float],
) -> Image.Image:
    bilinear = preprocess.interpolation == "bilinear"
    return picture.resize(
        tuple(size.tolist()),
        Image.Resampling.BILINEAR if bilinear else Image.Resampling.BICUBIC,
        box=box,
        reducing_gap=2 * DRAFT_FACTOR if draft else None,
    )
