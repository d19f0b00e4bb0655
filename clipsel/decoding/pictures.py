"""From a picture file to the pixels that a person would see, at the model's size."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import IO

import numpy as np
from numpy.typing import NDArray
from pi_heif import register_heif_opener
from PIL import Image, ImageOps, UnidentifiedImageError

from clipsel.decoding.preprocess import Preprocess
from clipsel.errors import Unreadable, cause

MAX_PIXELS = 2**28

_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "HEIF")  # MPO opens as JPEG
_DRAFT_FACTOR = 2  # decoding at the model's own size would change the vectors
_WHITE_LEVELS = (255, 1023, 4095, 65535)  # 8, 10, 12 and 16 bits
_LONGEST_ASPECT = 16
_LARGE_PIXELS = 50_000_000
_one_large_picture = threading.Lock()  # many cores must not multiply the memory

register_heif_opener()
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is under a 200-megapixel phone photo
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def is_picture(path: str) -> bool:
    """Whether the file starts like a picture, whatever its name."""
    with suppress(Unreadable), _as_unreadable(), Image.open(path, formats=_FORMATS):
        return True
    return False


def model_pixels(content: bytes, preprocess: Preprocess, *, draft: bool) -> NDArray[np.uint8]:
    """[H, W, 3]. With `draft`, a large picture is shrunk the quick way first."""
    least = _DRAFT_FACTOR * max(preprocess.size) if draft else None
    with _as_seen(io.BytesIO(content), least) as (picture, size):
        return np.asarray(_fitted(picture, size, preprocess, draft).convert("RGB"))


def thumbnail(path: str, side: int) -> bytes:
    """A small JPEG without the original's metadata."""
    jpeg = io.BytesIO()
    with _as_seen(path, side) as (picture, _):
        picture.thumbnail((side, side))
        picture.info.clear()
        picture.save(jpeg, "JPEG", quality=80)
    return jpeg.getvalue()


@contextmanager
def _as_seen(
    file: str | os.PathLike[str] | IO[bytes], least_side: int | None
) -> Iterator[tuple[Image.Image, tuple[int, int]]]:
    """The first frame, upright, in RGB or grey; and its full size, if it was decoded smaller."""
    with _as_unreadable(), Image.open(file, formats=_FORMATS) as picture:
        full = picture.size
        if picture.width * picture.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        drafted = least_side and picture.draft(None, (least_side, least_side))
        large = picture.width * picture.height > _LARGE_PIXELS
        with _one_large_picture if large else nullcontext():
            picture.load()
            stored = picture.size
            with suppress(Exception):  # damaged EXIF does not make the pixels unreadable
                ImageOps.exif_transpose(picture, in_place=True)
            if not drafted:
                full = picture.size
            elif picture.size != stored:
                full = full[1], full[0]
            yield _flattened(picture), full


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise Unreadable("not a JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC picture") from error
    except Image.DecompressionBombError as error:
        raise Unreadable(f"over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except MemoryError as error:
        raise Unreadable("too large for the memory that is free") from error
    except Exception as error:  # decoders raise many kinds on a damaged file
        raise Unreadable(f"damaged picture ({cause(error).partition(' (')[0]})") from error


def _flattened(picture: Image.Image) -> Image.Image:
    if picture.mode == "F" or picture.mode.startswith("I"):
        return _eight_bit(picture)
    if picture.has_transparency_data:
        layer = picture if picture.mode == "RGBA" else picture.convert("RGBA")
        ground = Image.new("RGB", picture.size, "white")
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


def _eight_bit(picture: Image.Image) -> Image.Image:
    """Deep grey files do not say which value is white: take the least usual one that fits."""
    values = np.array(picture, np.float32)
    clear = values == picture.info.get("transparency", np.nan)
    np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    levels = (1, *_WHITE_LEVELS) if picture.mode == "F" else _WHITE_LEVELS
    slack = 0.1 if picture.mode == "F" else 0  # filters overshoot a float picture's range
    white = next((level for level in levels if high <= level * (1 + slack)), high)
    black, white = (0, white) if low >= -slack * white else (low, high)
    values -= black
    values *= 255 / ((white - black) or 1)
    values[clear] = 255
    return Image.fromarray(values.round(out=values).clip(0, 255, out=values).astype(np.uint8))


def _fitted(
    picture: Image.Image, full: tuple[int, int], preprocess: Preprocess, draft: bool
) -> Image.Image:
    """open_clip's resize and centre crop. Of a long strip only the middle is resized."""
    target = np.array(preprocess.size[::-1])
    ratios = np.array(full) / target
    if preprocess.resize_mode == "squash":
        resized = target
    elif preprocess.resize_mode == "shortest" and target[0] == target[1]:
        resized = target * full // min(full)
    else:
        ratio = ratios.min() if preprocess.resize_mode == "shortest" else ratios.max()
        resized = np.maximum(1, np.round(full / ratio)).astype(int)
    kept = np.minimum(resized, _LONGEST_ASPECT * target)
    corner = (resized - kept) // 2
    left, top, right, bottom = (np.array([corner, corner + kept]) * picture.size / resized).flat
    bilinear = preprocess.interpolation == "bilinear"
    part = picture.resize(
        tuple(kept.tolist()),
        Image.Resampling.BILINEAR if bilinear else Image.Resampling.BICUBIC,
        box=(left, top, right, bottom),
        reducing_gap=2 * _DRAFT_FACTOR if draft else None,
    )
    ground = Image.new("RGB", tuple(target.tolist()), (preprocess.fill_color,) * 3)
    place = np.where(resized > target, np.round((target - resized) / 2), (target - resized) // 2)
    ground.paste(part, tuple((place + corner).astype(int).tolist()))
    return ground
