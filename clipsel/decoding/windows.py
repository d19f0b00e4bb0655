"""Cuts a picture into the windows that a model sees, so that no large part goes unseen."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from clipsel.decoding import Preprocess

Size = tuple[int, int]  # width, height
Box = tuple[float, float, float, float]  # left, top, right, bottom

MAX_WINDOWS = 16  # bounds the cost of one picture
DRAFT_FACTOR = 2  # shrinking the quick way to the model's own size would change the vectors

_WIDE = 1.55  # just over a camera's 3:2, which is framed around its centre
_LONG = 2.5  # just over film's 2.39:1; squashed from further, shapes are lost
_BLANK_RANGE = 8  # of 255: what compression leaves on a plain ground


class Windows(NamedTuple):
    pixels: NDArray[np.uint8]  # [n, H, W, 3]
    cut: bool  # the picture is so long that there are gaps between its windows


def is_wide(full: Size, preprocess: Preprocess) -> bool:
    """Tell whether the model's own crop would lose too much of a picture that is not long."""
    crops = preprocess.resize_mode == "shortest"
    return crops and _WIDE < _length(full, preprocess) <= _LONG


def is_long(full: Size, preprocess: Preprocess) -> bool:
    return preprocess.resize_mode != "whole" and _length(full, preprocess) > _LONG


def windows_of(picture: Image.Image, full: Size, preprocess: Preprocess, draft: bool) -> Windows:
    """Return open_clip's one view, or several of a picture whose original size `full` needs it."""
    if is_long(full, preprocess):
        needed = math.ceil(_length(full, preprocess))
        boxes = _boxes_along(picture, preprocess, min(needed, MAX_WINDOWS))
        return Windows(_views(picture, boxes, preprocess, draft), cut=needed > MAX_WINDOWS)
    if is_wide(full, preprocess):
        # The ends would cut a thing in the middle in two, and the whole shows it in one piece.
        boxes = [*_boxes_along(picture, preprocess, 2), (0, 0, *picture.size)]
        return Windows(_views(picture, boxes, preprocess, draft), cut=False)
    view = _fitted(picture, full, preprocess, draft)
    return Windows(np.asarray(view)[None], cut=False)


def _length(full: Size, preprocess: Preprocess) -> float:
    """Return how many of the model's windows fit along the picture."""
    height, width = preprocess.size
    shorter, longer = sorted((full[0] * height, full[1] * width))
    return longer / shorter


def _boxes_along(picture: Image.Image, preprocess: Preprocess, count: int) -> list[Box]:
    """Spread the largest boxes of the model's shape evenly, from one end to the other."""
    target = np.array(preprocess.size[::-1])
    size = np.array(picture.size)
    window = np.minimum(size, target * (size / target).min())
    corners = np.linspace((0, 0), size - window, count)
    return [(*corner, *np.minimum(corner + window, size)) for corner in corners]


def _views(
    picture: Image.Image, boxes: list[Box], preprocess: Preprocess, draft: bool
) -> NDArray[np.uint8]:
    target = np.array(preprocess.size[::-1])
    views = [_resized(picture, target, preprocess, draft, box) for box in boxes]
    # A blank window would only draw all such pictures towards one vector.
    shown = [view for view in views if not _is_blank(view)] or views
    return np.stack([np.asarray(view.convert("RGB")) for view in shown])


def _is_blank(view: Image.Image) -> bool:
    extremes = np.array(view.getextrema())  # [channels, 2], or [2] if grey
    return bool(np.diff(extremes).max() <= _BLANK_RANGE)


def _fitted(picture: Image.Image, full: Size, preprocess: Preprocess, draft: bool) -> Image.Image:
    """Resize as open_clip does, with its centre crop or padding."""
    target = np.array(preprocess.size[::-1])
    ratios = np.array(full) / target
    if preprocess.resize_mode in ("squash", "whole"):
        size = target
    elif preprocess.resize_mode == "shortest" and target[0] == target[1]:
        size = target * full // min(full)
    else:
        ratio = ratios.min() if preprocess.resize_mode == "shortest" else ratios.max()
        size = np.maximum(1, np.round(full / ratio)).astype(int)
    ground = Image.new("RGB", tuple(target.tolist()), (preprocess.fill_color,) * 3)
    spare = target - size  # negative where the picture is cropped
    place = np.where(spare < 0, np.round(spare / 2), spare // 2)
    # A draft resizes only the part that the crop keeps, which rounds a little differently.
    margin = np.maximum(0, -place) if draft else np.zeros(2)
    shown = np.minimum(size, target) if draft else size
    box = np.array([margin, margin + shown]) * picture.size / size
    part = _resized(picture, shown, preprocess, draft, tuple(box.ravel().tolist()))
    corner = (place + margin).astype(int)
    ground.paste(part, tuple(corner.tolist()))
    return ground


def _resized(
    picture: Image.Image,
    size: NDArray[np.int_],
    preprocess: Preprocess,
    draft: bool,
    box: Box,
) -> Image.Image:
    bilinear = preprocess.interpolation == "bilinear"
    return picture.resize(
        tuple(size.tolist()),
        Image.Resampling.BILINEAR if bilinear else Image.Resampling.BICUBIC,
        box=box,
        reducing_gap=2 * DRAFT_FACTOR if draft else None,
    )
