"""Traits of pictures, from their headers and their pixels. Each is blind to the others."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags

from clipsel.decoding.pictures import as_seen, opened
from clipsel.errors import Unreadable
from clipsel.explaining.sample import Floats
from clipsel.explaining.trait import Trait
from clipsel.hardware import usable_cores
from clipsel.items import Item

_SIDE = 192
_MARGIN = 0.15  # on each side: left out of colour, brightness and blur, as a border may lie there
_GREY_CHROMA = 4  # of 255: JPEG leaves this much colour in a grey picture
_SAME_TONE = 12  # of 255
_COARSE = 3  # pixels
_BLOCKS = 4  # each way
_LEAST_SHARE = 0.15  # the gap in a trait that a picture either has or lacks
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations


class Header(NamedTuple):
    width: float = np.nan
    height: float = np.nan
    format: str = ""


def header_of(item: Item) -> Header:
    with suppress(Unreadable), opened(item.path or item.picture) as image:
        width, height = image.size
        with suppress(Exception):  # damaged EXIF leaves the size as it is stored
            # Without the first test Pillow decodes a whole PNG to look for EXIF.
            if (
                "exif" in image.info
                and image.getexif()[ExifTags.Base.Orientation] in _QUARTER_TURNS
            ):
                width, height = height, width
        return Header(width, height, "JPEG" if image.format == "MPO" else image.format or "")
    return Header()


def header_traits(headers: Sequence[Header]) -> list[Trait]:
    widths, heights = np.log([(header.width, header.height) for header in headers]).T
    aspects = widths - heights
    traits = [
        Trait("size", "smaller", "larger", np.log(1.25), -(widths + heights) / 2),
        Trait("shape", "squarer", "less square", np.log(1.1), -np.abs(aspects)),
        Trait("shape", "wider", "taller", np.log(1.15), aspects),
    ]
    formats = np.array([header.format for header in headers])
    # The others are compared with one format, which is JPEG if that is among them.
    for name in sorted(set(formats.tolist()) - {""}, key=lambda name: (name != "JPEG", name))[1:]:
        values = np.where(formats == "", np.nan, formats == name)
        traits.append(
            Trait("format", f"saved as {name}", f"not saved as {name}", _LEAST_SHARE, values)
        )
    return traits


def pixel_traits(items: Sequence[Item], headers: Sequence[Header]) -> list[Trait]:
    # All at one size, or small pictures would pass for sharp ones.
    longest = [max(header.width, header.height) for header in headers if header.width > 0]
    side = min(_SIDE, int(np.quantile(longest or [_SIDE], 0.1)))
    with ThreadPoolExecutor(usable_cores()) as pool:
        grey, dark, blur, border = np.array(list(pool.map(lambda i: _measured(i, side), items))).T
    return [
        Trait("colour", "grey", "in colour", _LEAST_SHARE, grey),
        Trait("brightness", "darker", "brighter", 20, dark),
        Trait("blur", "blurred", "sharper", 0.25, blur),
        Trait("border", "framed by a border", "without a border", _LEAST_SHARE, border),
    ]


def _measured(item: Item, side: int) -> tuple[float, float, float, float]:
    try:
        image = as_seen(item.path or item.picture, side).image
    except Unreadable:
        return np.nan, np.nan, np.nan, np.nan
    tones = np.asarray(image.convert("L"), np.float32)  # [H, W]
    top, left = (int(_MARGIN * length) for length in tones.shape)
    middle = np.s_[top : image.height - top, left : image.width - left]
    red, green, blue = np.asarray(image.convert("RGB"), np.int16)[middle].transpose(2, 0, 1)
    chroma = np.maximum(np.abs(red - green), np.abs(blue - green))
    grey = np.mean(chroma > _GREY_CHROMA) < 0.02
    # The highlights say more about the light than the mean, which follows the subject.
    brightness = (tones[middle].mean() + 2 * np.quantile(tones[middle], 0.95)) / 3
    border = any(_has_band(lines) and _has_band(lines[::-1]) for lines in (tones, tones.T))
    return float(grey), -float(brightness), _blur(tones[middle]), float(border)


def _blur(tones: Floats) -> float:
    """The log of coarse detail over fine detail, so that contrast cancels.

    It is that of the median block, so that a sharp stamp does not make a picture sharp.
    """
    if min(tones.shape) < 2 * _COARSE + _BLOCKS:
        return np.nan
    return float(np.median(np.log(_detail(tones, _COARSE) / _detail(tones, 1))))


def _detail(tones: Floats, step: int) -> Floats:
    """Each block's root mean square of second differences between pixels this far apart."""
    height, width = ((length - 2 * _COARSE) // _BLOCKS for length in tones.shape)

    def moved(down: int, right: int) -> Floats:
        return tones[_COARSE + down :, _COARSE + right :][: height * _BLOCKS, : width * _BLOCKS]

    vertical = moved(-step, 0) + moved(step, 0) - 2 * moved(0, 0)
    horizontal = moved(0, -step) + moved(0, step) - 2 * moved(0, 0)
    squares = (np.abs(vertical) + np.abs(horizontal)) ** 2
    return np.asarray(np.sqrt(squares.reshape(_BLOCKS, height, _BLOCKS, width).mean((1, 3)) + 0.5))


def _has_band(lines: Floats) -> bool:
    """Whether the first lines are of one tone, and end along a straight edge.

    A plain backdrop is of one tone too, but its subject comes in bit by bit.
    """
    outer = lines[: len(lines) * 2 // 5 + 1]
    unlike = np.mean(np.abs(outer - np.median(lines[0])) > _SAME_TONE, axis=1)
    end = int(np.argmax(unlike > 0.05))
    return end > 0 and bool(unlike[end : end + 2].max() > 0.6)
