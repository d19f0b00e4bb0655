"""Small pictures, and their files as bytes."""

import io

from PIL import Image, ImageDraw


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def ring(outline, fill=None, width=6):
    layer = Image.new("RGBA", (48, 48), (255, 255, 255, 0))
    ImageDraw.Draw(layer).ellipse((4, 4, 44, 44), fill, outline, width)
    return layer
