"""A picture embeds as what a person sees: each file against its plain RGB twin."""

import io
import resource
import struct
import zlib
from pathlib import Path

import numpy as np
import open_clip
import pillow_heif
import pytest
from PIL import Image, ImageCms

from clipsel.decoding.pictures import model_pixels
from clipsel.decoding.preprocess import Preprocess
from clipsel.errors import Unreadable
from tests.helpers import installed, scene

Image.register_save("HEIF", pillow_heif.as_plugin._save)  # clipsel itself has only the decoder

PLAIN, GREY = scene(), scene().convert("L")
TURNS = Image.Transpose
STORED_AS = {
    2: TURNS.FLIP_LEFT_RIGHT,
    3: TURNS.ROTATE_180,
    4: TURNS.FLIP_TOP_BOTTOM,
    5: TURNS.TRANSPOSE,
    6: TURNS.ROTATE_90,
    7: TURNS.TRANSVERSE,
    8: TURNS.ROTATE_270,
}


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def seen(content, size=(48, 48), mode="shortest", draft=False):
    preprocess = Preprocess(size, (0, 0, 0), (1, 1, 1), "bicubic", mode, 0)
    return model_pixels(content, preprocess, draft=draft).astype(float)


def difference(content, twin, **options):
    return np.abs(seen(content, **options) - seen(saved(twin.convert("RGB")))).mean()


def blank_png(width, height, rows):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(bytes(rows * (width + 1)), 1))
        + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF"])
def test_each_format(kind):
    assert (
        difference(saved(PLAIN, kind, quality=95) if kind != "TIFF" else saved(PLAIN, kind), PLAIN)
        < 4
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_exif_turns(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = PLAIN.resize((480, 320)).transpose(STORED_AS[orientation])
    assert difference(saved(stored, kind, exif=exif.tobytes()), PLAIN, draft=True) < 4


def test_damaged_exif_is_ignored():
    assert (
        difference(saved(PLAIN, "JPEG", quality=95, exif=b"Exif\0\0II*\0\xff\xff\xff"), PLAIN) < 4
    )


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("RGBA", "GIF"), ("RGBA", "TIFF")],
)
def test_black_ink_on_a_clear_ground(mode, kind):
    ink = np.array(GREY) != np.array(GREY)[0, 0]
    layer = Image.new("RGBA", GREY.size)
    layer.putalpha(Image.fromarray(ink))
    assert difference(saved(layer.convert(mode), kind), Image.fromarray(~ink)) < 0.5


@pytest.mark.parametrize(
    ("dtype", "white", "kind"),
    [
        ("<u2", 65535, "PNG"),
        (">u2", 65535, "TIFF"),
        ("<u2", 4095, "TIFF"),
        ("i4", 65535, "TIFF"),
        ("f4", 1, "TIFF"),
        ("f4", 255, "TIFF"),
    ],
)
def test_deep_grey_is_rescaled(dtype, white, kind):
    deep = Image.fromarray((np.array(GREY) / 255 * white).astype(dtype))
    assert difference(saved(deep, kind), GREY) < 1


def test_other_colour_modes():
    assert difference(saved(PLAIN.convert("CMYK"), "JPEG", quality=95), PLAIN) < 3
    assert difference(saved(PLAIN.quantize()), PLAIN) < 0.5
    assert difference(saved(GREY.convert("1")), GREY.convert("1")) < 0.5
    profiles = ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB")
    lab = ImageCms.profileToProfile(PLAIN, *profiles, outputMode="LAB")
    assert difference(saved(lab, "TIFF"), PLAIN) < 3


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "TIFF", "MPO"])
def test_the_first_frame(kind):
    assert (
        difference(saved(PLAIN, kind, save_all=True, append_images=[scene(1, (0, 0, 0))]), PLAIN)
        < 5
    )


@pytest.mark.parametrize("mode", ["shortest", "longest", "squash"])
@pytest.mark.parametrize("size", [(48, 48), (32, 48)])
@pytest.mark.parametrize("source", [(97, 64), (33, 150), (20, 21), (48, 48), (641, 480)])
def test_resizing_matches_open_clip(mode, size, source):
    picture = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(*source, 3), dtype=np.uint8)
    )
    stock = open_clip.image_transform(size, False, mean=(0, 0, 0), std=(1, 1, 1), resize_mode=mode)
    expected = stock(picture).permute(1, 2, 0).numpy() * 255
    assert np.abs(seen(saved(picture), size, mode) - expected).mean() < 0.02


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (saved(PLAIN, "JPEG")[:900], "damaged"),
        (saved(PLAIN)[:150], "damaged"),
        (saved(PLAIN, "EPS"), "not a JPEG"),
        (saved(PLAIN, "PDF"), "not a JPEG"),
        (blank_png(20_000, 20_000, 1), "limit of 268 megapixels"),
        (blank_png(90_000, 90_000, 1), "limit of 268 megapixels"),
    ],
    ids=range(6),
)
@pytest.mark.filterwarnings("ignore:Image size")
def test_what_cannot_be_read_says_why(content, words):
    with pytest.raises(Unreadable, match=words):
        seen(content)


def test_strips_and_200_megapixels_fit_in_little_memory(tiny):
    Path("big").mkdir()
    Image.new("RGB", (1, 100_000), "red").save("big/tall.png")
    Image.new("RGB", (100_000, 1), "red").save("big/wide.png")
    Image.new("L", (16_320, 12_240), 99).save("big/phone.jpg")
    Path("big/scan.png").write_bytes(blank_png(16_320, 12_240, 12_240))

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))

    done = installed(
        "embed",
        "big",
        "--model",
        tiny,
        "--device",
        "cpu",
        "-o",
        "v.npy",
        "--strict",
        preexec_fn=cap,
        timeout=120,
    )
    assert done.code == 0, done.err
    assert len(np.load("v.npy")) == 4
