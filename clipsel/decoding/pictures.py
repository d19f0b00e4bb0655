"""Turns a picture into the pixels that a person would see, and those into a model's windows."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError
from pillow_heif import register_heif_opener

from clipsel.decoding import RAW, Preprocess
from clipsel.decoding.windows import DRAFT_FACTOR, Size, Windows, windows_of
from clipsel.errors import Unreadable, cause

Picture = str | os.PathLike[str] | bytes | Image.Image

MAX_PIXELS = 2**28  # takes a 200-megapixel phone photo, and is a gigabyte when decoded

# MPO opens as JPEG, and PPM stands for all of netpbm.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "HEIF", "PPM", "JPEG2000")
_UNKNOWN = "not a JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF, HEIC, netpbm or JPEG 2000 picture"
_LARGE_PIXELS = 50_000_000  # 200 MB when decoded: larger ones take turns
_WHITE_LEVELS = (255, 1023, 4095, 65535)  # 8, 10, 12 and 16 bits
_BAND_PIXELS = 2**22  # a whole scan as floats would take gigabytes
_SAMPLED_SIDE = 512  # finer than a model sees, so no outline that counts is missed
_NEARLY_WHITE = 230  # of 255: within a tenth of white, ink hardly shows on it
_WHITE_SHARE_OF_OUTLINE = 0.5  # most of it
_WHITE_SHARE_OF_AREA = 0.25  # more than the halo of a cut-out

# Many cores must not multiply the memory. Processes that decode side by side share one lock.
one_large_picture: AbstractContextManager[object] = threading.Lock()

register_heif_opener()
# Pillow knows a 16-bit WhiteIsZero TIFF in one byte order only.
TiffImagePlugin.OPEN_INFO.setdefault((b"MM", 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is under a 200-megapixel phone photo
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def is_picture(content: Picture) -> bool:
    """Tell whether a file or its bytes start like a picture, whatever its name."""
    with suppress(Unreadable), opened(content):
        return True
    return False


def model_windows(picture: Picture, preprocess: Preprocess, *, draft: bool) -> Windows:
    """Return what the model sees. With `draft`, a large picture is shrunk the quick way first."""
    least = DRAFT_FACTOR * max(preprocess.size) if draft else None
    with _decoded(picture, least) as (image, full):
        return windows_of(image, full, preprocess, draft)


def as_seen(picture: Picture, side: int | None = None) -> Image.Image:
    """Return a new image without metadata, shrunk to fit a square of this side."""
    with _decoded(picture, side) as (image, _):
        factor = min(1, side / max(image.size)) if side else 1
        width, height = (max(1, round(each * factor)) for each in image.size)
        shown = image.resize((width, height), reducing_gap=2)
    shown.info.clear()
    return shown


def plain(image: Image.Image) -> Image.Image:
    """Return the image loaded, upright and in RGB or L: itself, if it is all that already."""
    with _decoded(image, None) as (shown, _):
        return shown


def thumbnail(picture: Picture, side: int) -> bytes:
    """Return a small JPEG without the original's metadata."""
    jpeg = io.BytesIO()
    as_seen(picture, side).save(jpeg, "JPEG", quality=80)
    return jpeg.getvalue()


@contextmanager
def opened(picture: Picture) -> Iterator[Image.Image]:
    """Open a picture without decoding it. A failure, inside the block too, is Unreadable."""
    try:
        if isinstance(picture, Image.Image):
            yield picture
            return
        file = io.BytesIO(picture) if isinstance(picture, bytes) else picture
        with Image.open(file, formats=_FORMATS) as image:
            yield image
    except UnidentifiedImageError as error:
        raise Unreadable(_UNKNOWN) from error
    except Image.DecompressionBombError as error:
        raise Unreadable(f"over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except MemoryError as error:
        raise Unreadable("too large for the memory that is free") from error
    except Unreadable:
        raise
    except Exception as error:  # decoders raise many kinds on a damaged file
        raise Unreadable(f"damaged picture ({cause(error).partition(' (')[0]})") from error


@contextmanager
def _decoded(picture: Picture, least_side: int | None) -> Iterator[tuple[Image.Image, Size]]:
    """Yield the first frame, upright and in RGB or L, and its size before any shrinking.

    The image may be the caller's own, so it is only to be read.
    """
    with opened(picture) as image:
        full = image.size
        ours = image is not picture
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if 0 in full:
            raise ValueError("it has no pixels")
        tags = getattr(image, "tag_v2", {})
        if ExifTags.Base.DNGVersion in tags or tags.get(ExifTags.Base.NewSubfileType, 0) & 1:
            raise Unreadable(RAW)  # the flag marks a reduced copy of another picture
        # The draft of a HEIC is its embedded preview, which may show something else.
        scalable = ours and image.format in ("JPEG", "MPO")
        drafted = scalable and least_side and image.draft(None, (least_side, least_side))
        large = image.width * image.height > _LARGE_PIXELS
        with one_large_picture if large else nullcontext():
            image.load()
            upright = image
            stored = image.size
            with suppress(Exception):  # damaged EXIF does not make the pixels unreadable
                if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
                    upright = image if ours else image.copy()
                    ImageOps.exif_transpose(upright, in_place=True)
            if not drafted:
                full = upright.size
            elif upright.size != stored:
                full = full[1], full[0]
            yield _flattened(upright), full


def _flattened(picture: Image.Image) -> Image.Image:
    """Return the 8-bit RGB or grey that a viewer shows, without changing the picture."""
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
    """Tell whether a picture is grey with more than 8 bits."""
    return picture.mode == "F" or picture.mode.startswith("I")


def zero_is_white(picture: Image.Image) -> bool:
    """Pillow turns such a TIFF into a positive only up to 8 bits."""
    tags = getattr(picture, "tag_v2", {})
    return is_deep(picture) and tags.get(ExifTags.Base.PhotometricInterpretation) == 0


def vanishes_on_white(layer: Image.Image) -> bool:
    """Tell whether most of a picture's outline is white, and more of it than a halo."""
    size = min(layer.width, _SAMPLED_SIDE), min(layer.height, _SAMPLED_SIDE)
    sample = layer.resize(size, Image.Resampling.NEAREST).convert("RGBA")
    red, green, blue, alpha = map(np.asarray, sample.split())  # each [H, W]
    white = (red >= _NEARLY_WHITE) & (green >= _NEARLY_WHITE) & (blue >= _NEARLY_WHITE)
    area = alpha / np.float32(255)
    padded = np.pad(area, 1, mode="edge")
    above_or_below = np.minimum(padded[:-2, 1:-1], padded[2:, 1:-1])
    left_or_right = np.minimum(padded[1:-1, :-2], padded[1:-1, 2:])
    outline = area * (1 - np.minimum(above_or_below, left_or_right))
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
    fitting = (level for level in levels if high <= level * (1 + slack))
    top = next(fitting, high)
    bottom = 0.0
    if low < -slack * top:  # signed values have no usual range
        bottom, top = low, high
    return (top, bottom) if zero_is_white(picture) else (bottom, top)


def _bands(picture: Image.Image) -> Iterator[tuple[int, NDArray[np.float32]]]:
    """Yield finite values [rows, W], with the number of their first row."""
    rows = max(1, _BAND_PIXELS // picture.width)
    for top in range(0, picture.height, rows):
        band = picture.crop((0, top, picture.width, min(top + rows, picture.height)))
        values = np.array(band, dtype=np.float32)
        yield top, np.nan_to_num(values, copy=False, posinf=0, neginf=0)
