"""From any of Pillow's modes to the 8-bit RGB or grey that a viewer shows."""

import io
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

_WHITE_LEVELS = (255, 1023, 4095, 65535)  # 8, 10, 12 and 16 bits
_BAND_PIXELS = 2**22  # a whole scan as floats would take gigabytes
_SAMPLED_SIDE = 512
_NEARLY_WHITE = 230
_WHITE_SHARE_OF_OUTLINE, _WHITE_SHARE_OF_AREA = 0.5, 0.25


def flattened(picture: Image.Image) -> Image.Image:
    """A picture that is already RGB or grey is returned itself. None is changed."""
    if is_deep(picture):
        picture = _eight_bit(picture)
    if picture.has_transparency_data:
        layer = picture if picture.mode in ("RGBA", "LA") else picture.convert("RGBA")
        # White and black both show on grey.
        ground = Image.new("RGB", picture.size, "grey" if vanishes_on_white(layer) else "white")
        ground.paste(layer, mask=layer)
        return ground
    if picture.mode == "CMYK" and (profile := picture.info.get("icc_profile")):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):  # viewers also ignore a profile that is damaged
            screen = ImageCms.createProfile("sRGB")
            shown = ImageCms.profileToProfile(
                picture, io.BytesIO(profile), screen, outputMode="RGB"
            )
            return shown or picture
    return picture if picture.mode in ("RGB", "L") else picture.convert("RGB")


def is_deep(picture: Image.Image) -> bool:
    """Whether it is grey with more than 8 bits."""
    return picture.mode == "F" or picture.mode.startswith("I")


def zero_is_white(picture: Image.Image) -> bool:
    """Pillow turns such a TIFF into a positive only up to 8 bits."""
    tags = getattr(picture, "tag_v2", {})
    return is_deep(picture) and tags.get(ExifTags.Base.PhotometricInterpretation) == 0


def vanishes_on_white(layer: Image.Image) -> bool:
    """Whether most of its outline is white, and a fair part of its area: more than a halo."""
    size = min(layer.width, _SAMPLED_SIDE), min(layer.height, _SAMPLED_SIDE)
    sample = layer.resize(size, Image.Resampling.NEAREST).convert("RGBA")
    red, green, blue, alpha = map(np.asarray, sample.split())  # each [H, W]
    white = (red >= _NEARLY_WHITE) & (green >= _NEARLY_WHITE) & (blue >= _NEARLY_WHITE)
    area = alpha / np.float32(255)
    padded = np.pad(area, 1, mode="edge")
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    outline = area * (1 - np.minimum.reduce(neighbours))
    return bool(
        outline[white].sum() > _WHITE_SHARE_OF_OUTLINE * outline.sum()
        and area[white].sum() > _WHITE_SHARE_OF_AREA * area.sum()
    )


def _eight_bit(picture: Image.Image) -> Image.Image:
    black, white = _black_and_white(picture)
    clear_value = picture.info.get("transparency")
    result = Image.new("L" if clear_value is None else "LA", picture.size)
    for top, values in _bands(picture):
        levels = (values - black) * (255 / ((white - black) or 1))
        band = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
        if clear_value is not None:
            band.putalpha(Image.fromarray(values != clear_value))
        result.paste(band, (0, top))
    return result


def _black_and_white(picture: Image.Image) -> tuple[float, float]:
    """Deep grey files do not say how far their values go: take the least usual range that fits."""
    extremes = np.array([(values.min(), values.max()) for _, values in _bands(picture)])
    low, high = float(extremes.min()), float(extremes.max())
    levels = (1, *_WHITE_LEVELS) if picture.mode == "F" else _WHITE_LEVELS
    slack = 0.1 if picture.mode == "F" else 0  # filters overshoot a float picture's range
    top = next((level for level in levels if high <= level * (1 + slack)), high)
    bottom, top = (0, top) if low >= -slack * top else (low, high)
    return (top, bottom) if zero_is_white(picture) else (bottom, top)


def _bands(picture: Image.Image) -> Iterator[tuple[int, NDArray[np.float32]]]:
    """Finite values [rows, W], with the number of their first row."""
    rows = max(1, _BAND_PIXELS // picture.width)
    for top in range(0, picture.height, rows):
        band = picture.crop((0, top, picture.width, min(top + rows, picture.height)))
        yield top, np.nan_to_num(np.array(band, np.float32), copy=False, posinf=0, neginf=0)
