"""Measures the look of a picture, apart from its subject: colour, light, blur and border."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from clipsel.explaining.permutation import Floats

_MARGIN = 0.15  # on each side: left out of colour, brightness and blur, as a border may lie there
_GREY_CHROMA = 4  # of 255: JPEG leaves this much colour in a grey picture
_MOST_COLOURED = 0.02  # of a grey picture's pixels: room for a stamp or a mark
_SAME_TONE = 12  # of 255: room for JPEG's ripples in a plain band
_COARSE = 3  # pixels: detail of this size survives a mild blur, and that of one pixel does not
_BLOCKS = 4  # each way: a stamp covers too few of 16 blocks to move their median


class Look(NamedTuple):
    """Each value is NaN where it could not be measured."""

    grey: float = np.nan  # 0 or 1
    darkness: float = np.nan  # -255 to 0
    blur: float = np.nan
    border: float = np.nan  # 0 or 1


def look_of(image: Image.Image) -> Look:
    tones = np.asarray(image.convert("L"), np.float32)  # [H, W]
    top = int(_MARGIN * image.height)
    left = int(_MARGIN * image.width)
    middle = np.s_[top : image.height - top, left : image.width - left]

    colours = np.asarray(image.convert("RGB"), np.int16)[middle]  # [h, w, 3]
    red, green, blue = colours.transpose(2, 0, 1)
    chroma = np.maximum(np.abs(red - green), np.abs(blue - green))
    is_grey = np.mean(chroma > _GREY_CHROMA) < _MOST_COLOURED
    # The highlights say more about the light than the mean, which follows the subject.
    brightness = (tones[middle].mean() + 2 * np.quantile(tones[middle], 0.95)) / 3
    has_border = any(_has_band(lines) and _has_band(lines[::-1]) for lines in (tones, tones.T))
    return Look(
        grey=float(is_grey),
        darkness=-float(brightness),
        blur=_blur(tones[middle]),
        border=float(has_border),
    )


def _blur(tones: Floats) -> float:
    """Return the log of coarse detail over fine detail, so that contrast cancels.

    It is that of the median block, so that a sharp stamp does not make a picture sharp.
    """
    if min(tones.shape) < 2 * _COARSE + _BLOCKS:
        return np.nan
    return float(np.median(np.log(_detail(tones, _COARSE) / _detail(tones, 1))))


def _detail(tones: Floats, step: int) -> Floats:
    """Return each block's root mean square of second differences between pixels so far apart."""
    before = slice(-2 * step)
    middle = slice(step, -step)
    after = slice(2 * step, None)
    vertical = tones[before, middle] + tones[after, middle] - 2 * tones[middle, middle]
    horizontal = tones[middle, before] + tones[middle, after] - 2 * tones[middle, middle]
    squares = Image.fromarray((np.abs(vertical) + np.abs(horizontal)) ** 2)
    means = squares.resize((_BLOCKS, _BLOCKS), Image.Resampling.BOX)
    return np.asarray(np.sqrt(np.asarray(means) + 0.5))


def _has_band(lines: Floats) -> bool:
    """Tell whether the first lines are of one tone, and end along a straight edge.

    A plain backdrop is of one tone too, but its subject comes in bit by bit.
    """
    outer = lines[: len(lines) * 2 // 5 + 1]
    is_other_tone = np.abs(outer - np.median(lines[0])) > _SAME_TONE
    unlike = is_other_tone.mean(axis=1)  # the share of each line
    end = int(np.argmax(unlike > 0.05))
    return end > 0 and bool(unlike[end : end + 2].max() > 0.6)
