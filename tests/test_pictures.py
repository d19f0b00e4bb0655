"""A picture embeds as what a person sees: each file against its plain RGB twin."""

import io
import resource
import struct
import zlib
from pathlib import Path

import numpy as np
import open_clip
import pytest
from PIL import Image, ImageCms

from clipsel.decoding import Preprocess
from clipsel.decoding.pictures import as_seen, model_windows, thumbnail
from clipsel.errors import Unreadable
from tests.drawing import ring, saved
from tests.helpers import installed, scene

PLAIN = scene()
GREY = scene().convert("L")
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


def windows(content, size=(48, 48), mode="shortest", draft=False):
    preprocess = Preprocess(size, (0, 0, 0), (1, 1, 1), "bicubic", mode, 0)
    return model_windows(content, preprocess, draft=draft)


def seen(*arguments, **options):
    [pixels] = windows(*arguments, **options).pixels
    return pixels.astype(float)


def difference(content, twin, **options):
    return np.abs(seen(content, **options) - seen(saved(twin.convert("RGB")))).mean()


def blank_png(width, height, rows, bits=8):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, 0, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(bytes(rows * (width * bits // 8 + 1)), 1))
        + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize(
    "kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "PPM", "JPEG2000"]
)
def test_each_format(kind):
    content = saved(PLAIN, kind) if kind == "TIFF" else saved(PLAIN, kind, quality=95)
    assert difference(content, PLAIN) < 4


def test_netpbm_in_grey_bits_and_text():
    assert difference(saved(GREY, "PPM"), GREY) == 0
    assert difference(saved(GREY.convert("1"), "PPM"), GREY.convert("1")) == 0
    numbers = " ".join(str(4 * int(value)) for value in np.array(GREY).flat)
    assert difference(f"P2\n# a comment\n96 64\n1020\n{numbers}\n".encode(), GREY) < 0.5


def test_a_heic_preview_is_never_embedded():
    """Even in a program that has registered pillow-heif, whose draft is the preview."""
    content = saved(PLAIN.resize((288, 192)), "HEIF", thumbnails=[144])
    assert Image.open(io.BytesIO(content)).draft(None, (96, 96))
    assert np.array_equal(seen(content, draft=True), seen(content))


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
        ("<u2", 65535, "PPM"),
        ("<u2", 65535, "JPEG2000"),
    ],
)
def test_deep_grey_is_rescaled(dtype, white, kind):
    deep = Image.fromarray((np.array(GREY) / 255 * white).astype(dtype))
    assert difference(saved(deep, kind), GREY) < 1


@pytest.mark.parametrize(("dtype", "white"), [("<u2", 65535), (">u2", 65535), ("f4", 1)])
def test_a_deep_tiff_whose_zero_is_white(dtype, white):
    negative = Image.fromarray(((1 - np.array(GREY) / 255) * white).astype(dtype))
    assert difference(saved(negative, "TIFF", tiffinfo={262: 0}), GREY) < 1


@pytest.mark.parametrize(
    ("layer", "ground"),
    [
        (ring("white"), "grey"),
        (ring((255, 255, 255, 120)), "grey"),
        (ring("white").convert("LA"), "grey"),
        (ring("white").quantize(), "grey"),
        (ring("white", "black"), "grey"),
        (ring("black", "white", 1), "white"),
        (ring("white", "red", 1), "white"),  # a cut-out with a halo
        (ring("gold"), "white"),
    ],
)
def test_a_clear_ground_is_one_on_which_the_picture_shows(layer, ground):
    twin = Image.alpha_composite(Image.new("RGBA", layer.size, ground), layer.convert("RGBA"))
    assert difference(saved(layer), twin) < 0.5


def test_deep_white_ink_on_a_clear_ground():
    ink = np.array(ring("white"))[..., 3] > 0
    content = saved(Image.fromarray(ink * np.uint16(65535)), transparency=0)
    assert np.array_equal(seen(content)[..., 0], np.where(ink, 255, 128))


@pytest.mark.parametrize("mode", ["shortest", "longest", "squash"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_picture_is_seen_in_windows(mode, axis):
    tiles = [np.array(scene(seed, size=(48, 48))) for seed in range(3)]
    found = windows(saved(Image.fromarray(np.concatenate(tiles, axis))), mode=mode)
    assert np.array_equal(found.pixels, tiles)
    assert not found.cut


@pytest.mark.parametrize("width", [121, 150, 500, 16 * 48])
def test_every_part_of_a_long_picture_is_in_a_window(width):
    for left in (*range(0, width - 2, 23), width - 2):
        strip = Image.new("L", (width, 48), 200)
        strip.paste(0, (left, 0, left + 2, 48))
        found = windows(strip)
        assert not found.cut
        assert found.pixels.min() < 100
        assert len(found.pixels) <= 2  # the blank ones are left out


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("width", [77, 85, 96, 120])
def test_every_part_of_a_wide_picture_is_seen(width, turned):
    for left in (*range(0, width - 4, 7), width - 4):
        frame = Image.new("L", (width, 48), 200)
        frame.paste(0, (left, 0, left + 4, 48))
        found = windows(frame.transpose(TURNS.TRANSPOSE) if turned else frame)
        assert not found.cut
        assert found.pixels.min(axis=(1, 2, 3)).max() < 150  # and the blank ones are left out


def test_a_wide_picture_is_its_two_ends_and_the_whole():
    frame = scene(size=(85, 48))
    expected = [frame.crop((0, 0, 48, 48)), frame.crop((37, 0, 85, 48)), frame.resize((48, 48))]
    assert np.array_equal(windows(frame).pixels, np.array(expected))


@pytest.mark.parametrize("size", [(400, 300), (300, 400), (600, 400), (333, 500), (602, 400)])
def test_a_cameras_photo_is_one_window(size):
    assert len(windows(scene(size=size), draft=True).pixels) == 1


def test_windows_are_bounded_and_say_so():
    noise = np.random.default_rng(0).integers(256, size=(48, 48 * 40, 3), dtype=np.uint8)
    found = windows(Image.fromarray(noise))
    assert len(found.pixels) == 16
    assert found.cut
    assert np.array_equal(found.pixels[[0, -1]], [noise[:, :48], noise[:, -48:]])


def test_a_pil_image_is_seen_like_its_file_and_left_unchanged():
    exif = Image.Exif()
    exif[0x0112] = 6
    content = saved(PLAIN.resize((960, 640)).transpose(STORED_AS[6]), "JPEG", exif=exif)
    image, untouched = (Image.open(io.BytesIO(content)) for _ in range(2))
    assert difference(image, PLAIN, draft=True) < 4
    small = as_seen(image, 30)
    assert small.size == (30, 20)
    assert as_seen(content, 30).size == small.size
    assert not Image.open(io.BytesIO(thumbnail(image, 30))).getexif()
    assert image.tobytes() == untouched.tobytes()
    assert image.info == untouched.info
    assert as_seen(PLAIN) is not PLAIN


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
@pytest.mark.parametrize("source", [(97, 64), (63, 150), (20, 21), (48, 48), (641, 480), (90, 160)])
def test_resizing_matches_open_clip(mode, size, source):
    picture = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(*source, 3), dtype=np.uint8)
    )
    aspect = source[0] * size[1] / (source[1] * size[0])
    if mode == "shortest" and max(aspect, 1 / aspect) > 1.55:
        assert len(windows(saved(picture), size, mode).pixels) == 3
        return
    stock = open_clip.image_transform(size, False, mean=(0, 0, 0), std=(1, 1, 1), resize_mode=mode)
    expected = stock(picture).permute(1, 2, 0).numpy() * 255
    assert np.abs(seen(saved(picture), size, mode) - expected).mean() < 0.02
    if max(source) < 200:  # a larger one is first shrunk by averaging
        assert np.abs(seen(saved(picture), size, mode, draft=True) - expected).mean() < 0.5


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


def test_strips_and_the_largest_pictures_fit_in_little_memory(tiny):
    Path("big").mkdir()
    Image.new("RGB", (1, 100_000), "red").save("big/tall.png")
    Image.new("RGB", (100_000, 1), "red").save("big/wide.png")
    Image.new("L", (16_320, 12_240), 99).save("big/phone.jpg")
    Path("big/scan.png").write_bytes(blank_png(16_320, 12_240, 12_240))
    Path("big/deep.png").write_bytes(blank_png(16_384, 16_384, 16_384, bits=16))

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)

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
    assert len(np.load("v.npy")) == 5


def test_the_preview_of_a_raw_file_is_never_embedded(cli, tiny, folders):
    """A DNG has its version tag, and the first picture of a NEF is marked as a reduced copy."""
    PLAIN.save("red/dng.tif", tiffinfo={50706: bytes([1, 4, 0, 0])})
    PLAIN.save("red/nef.tif", tiffinfo={254: 1})
    PLAIN.save("red/whole.tif", tiffinfo={254: 0})
    cli("embed", "red", "--model", tiny, "-o", "v.npy")
    Path("red/cached.NEF").write_bytes(Path("red/whole.tif").read_bytes())
    found = cli("embed", "red", "--model", tiny, "-o", "w.npy", "--json").json
    skipped = [each["item"] for each in found["skipped"] if "RAW" in each["reason"]]
    assert skipped == ["red/cached.NEF", "red/dng.tif", "red/nef.tif"]
    assert len(np.load("w.npy")) == 7
