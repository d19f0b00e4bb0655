"""From a picture's file, bytes or PIL image to the pixels that a person would see."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import NamedTuple

from pi_heif import register_heif_opener  # type: ignore[import-untyped,unused-ignore]
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from clipsel.decoding.colours import flattened
from clipsel.decoding.preprocess import Preprocess
from clipsel.decoding.windows import DRAFT_FACTOR, Size, Windows, windows_of
from clipsel.errors import Unreadable, cause

Picture = str | os.PathLike[str] | bytes | Image.Image

MAX_PIXELS = 2**28

# MPO opens as JPEG, and PPM stands for all of netpbm.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "HEIF", "PPM", "JPEG2000")
_UNKNOWN = "not a JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF, HEIC, netpbm or JPEG 2000 picture"
_LARGE_PIXELS = 50_000_000
# Many cores must not multiply the memory.
_one_large_picture: AbstractContextManager[object] = threading.Lock()

register_heif_opener()
# Pillow knows a 16-bit WhiteIsZero TIFF in one byte order only.
TiffImagePlugin.OPEN_INFO.setdefault((b"MM", 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is under a 200-megapixel phone photo
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class Seen(NamedTuple):
    image: Image.Image  # the first frame, upright, in RGB or L
    full_size: Size  # upright, before any shrinking
    format: str  # Pillow's name, such as JPEG; empty for an image made in memory


def share_large_picture_lock(lock: AbstractContextManager[object]) -> None:
    """For processes that decode side by side."""
    global _one_large_picture
    _one_large_picture = lock


def is_picture(path: str) -> bool:
    """Whether the file starts like a picture, whatever its name."""
    with suppress(Unreadable), opened(path):
        return True
    return False


def model_windows(picture: Picture, preprocess: Preprocess, *, draft: bool) -> Windows:
    """With `draft`, a large picture is shrunk the quick way first."""
    least = DRAFT_FACTOR * max(preprocess.size) if draft else None
    with _decoded(picture, least) as seen:
        return windows_of(seen.image, seen.full_size, preprocess, draft)


def as_seen(picture: Picture, side: int | None = None) -> Seen:
    """A new image without metadata, shrunk to fit a square of this side."""
    with _decoded(picture, side) as seen:
        size = seen.image.size
        if side and max(size) > side:
            width, height = (max(1, round(each * side / max(size))) for each in size)
            size = width, height
        image = seen.image.resize(size, reducing_gap=2)
    image.info.clear()
    return seen._replace(image=image)


def plain(image: Image.Image) -> Image.Image:
    """Loaded, upright, and in RGB or L: the image itself if it is all that already."""
    with _decoded(image, None) as seen:
        return seen.image


def thumbnail(picture: Picture, side: int) -> bytes:
    """A small JPEG without the original's metadata."""
    jpeg = io.BytesIO()
    as_seen(picture, side).image.save(jpeg, "JPEG", quality=80)
    return jpeg.getvalue()


@contextmanager
def opened(picture: Picture) -> Iterator[Image.Image]:
    """As it is stored, and not decoded yet. A failure, inside the block too, is Unreadable."""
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
    except Exception as error:  # decoders raise many kinds on a damaged file
        raise Unreadable(f"damaged picture ({cause(error).partition(' (')[0]})") from error


@contextmanager
def _decoded(picture: Picture, least_side: int | None) -> Iterator[Seen]:
    """The image may be the caller's own, so it is only to be read."""
    with opened(picture) as image:
        full, ours = image.size, image is not picture
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if 0 in full:
            raise ValueError("it has no pixels")
        # The draft of a HEIC is its embedded preview, which may show something else.
        scalable = ours and image.format in ("JPEG", "MPO")
        drafted = scalable and least_side and image.draft(None, (least_side, least_side))
        large = image.width * image.height > _LARGE_PIXELS
        with _one_large_picture if large else nullcontext():
            image.load()
            upright, stored = image, image.size
            with suppress(Exception):  # damaged EXIF does not make the pixels unreadable
                if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
                    upright = image if ours else image.copy()
                    ImageOps.exif_transpose(upright, in_place=True)
            if not drafted:
                full = upright.size
            elif upright.size != stored:
                full = full[1], full[0]
            yield Seen(flattened(upright), full, image.format or "")
