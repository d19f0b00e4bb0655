"""Ways to plant a shortcut in a picture, for tests and benchmarks."""

from msgspec.structs import replace
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

from clipsel.items import Batch


def labelled(batch, labels):
    pairs = zip(batch.items, labels, strict=True)
    return Batch([replace(item, label=str(label)) for item, label in pairs], batch.vectors)


def written(picture, text, places, height, opacity=255, outline=0):
    layer = Image.new("RGBA", picture.size)
    font = ImageFont.load_default(picture.height * height)
    for x, y in places:
        place = (x * picture.width, y * picture.height)
        ink = (255, 255, 255, opacity)
        ImageDraw.Draw(layer).text(
            place, text, ink, font, stroke_width=outline, stroke_fill="black"
        )
    return Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB")


def _tiled(picture):
    places = [(x, y) for x in (0.05, 0.55) for y in (0.15, 0.45, 0.75)]
    return written(picture, "pixelbank", places, 0.07, opacity=140)


def _cropped(picture):
    side = min(picture.size)
    return ImageOps.fit(picture, (side, side))


def _barred(picture):
    inner = ImageOps.fit(picture, (picture.width, picture.height * 3 // 4))
    return ImageOps.pad(inner, picture.size, color="black")


def _framed(picture):
    return ImageOps.expand(ImageOps.crop(picture, 10), 10, "white")


# name -> (the shortcut's kind, the change, the file's suffix)
PLANTS = {
    "shop's stamp": (
        "watermark",
        lambda p: written(p, "ShopName", [(0.25, 0.75)], 0.07, outline=1),
        "jpg",
    ),
    "small address": (
        "watermark",
        lambda p: written(p, "www.photos.example", [(0.45, 0.2)], 0.04, outline=1),
        "jpg",
    ),
    "faint tiles": ("watermark", _tiled, "jpg"),
    "grey": ("colour", ImageOps.grayscale, "jpg"),
    "dark": ("brightness", lambda p: ImageEnhance.Brightness(p).enhance(0.6), "jpg"),
    "blurred": ("blur", lambda p: p.filter(ImageFilter.GaussianBlur(min(p.size) / 200)), "jpg"),
    "white frame": ("border", _framed, "jpg"),
    "black bars": ("border", _barred, "jpg"),
    "small": ("size", lambda p: p.reduce(3), "jpg"),
    "square": ("shape", _cropped, "jpg"),
    "PNG": ("format", lambda p: p, "png"),
}
