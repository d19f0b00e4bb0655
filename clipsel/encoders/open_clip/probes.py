"""Made-up pictures and texts on which a fast engine must agree with the exact one.

They take no part in building the engine, so they are a fair test of it.
"""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

TEXTS = [
    "cat",
    "A photo of a red bicycle leaning against a wall.",
    "Why was I charged twice for one order?",
    "the quarterly report is due on Friday 14 March",
    "two children flying a kite on a windy beach",
    "ERROR 503: upstream timed out after 30.0 s",
    "Which river is the longest in South America?",
    "I can't log in, and the reset link doesn't work!!",
    "an oil painting of a harbour at dusk",
    "Où est la gare, s'il vous plaît ?",
    "Stir the onions over a low heat until they turn golden.",
    "best hiking boots under $100",
    "東京の夜景 🌃",
    "A close-up of frost on a spider's web, taken at dawn with a macro lens.",
    "thanks, that fixed it",
    "The committee met again to discuss the new bridge, its cost and the delays. " * 8,
]

_PICTURES = 12
_SIZES = ((1400, 1050), (480, 640), (300, 300))


def pictures() -> list[bytes]:
    """Textured scenes in colour and grey, and drawings on white, as JPEG and PNG files."""
    random, files = np.random.default_rng(0), []
    for index in range(_PICTURES):
        size, drawing = _SIZES[index % len(_SIZES)], index % 4 == 3
        picture = Image.new("RGB", size, "white") if drawing else _clouds(random, size)
        pen = ImageDraw.Draw(picture)
        for shape in (pen.ellipse, pen.rectangle) * 3:
            corners = np.sort(random.random((2, 2)) * size, axis=0).ravel().tolist()
            colour = tuple(random.integers(256, size=3).tolist())
            shape(corners, fill=colour, outline="black" if drawing else None, width=3)
        if not drawing:
            picture = Image.blend(picture.filter(ImageFilter.SMOOTH), _clouds(random, size), 0.4)
        file = io.BytesIO()
        picture.convert("L" if index % 4 == 2 else "RGB").save(file, "PNG" if drawing else "JPEG")
        files.append(file.getvalue())
    return files


def _clouds(random: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    """Noise with detail at every scale, as in a photo."""
    picture = Image.fromarray(random.integers(256, size=(2, 2, 3), dtype=np.uint8))
    for side in (8, 32, 128, 256):
        detail = Image.fromarray(random.integers(256, size=(side, side), dtype=np.uint8))
        picture = Image.blend(picture.resize(detail.size), detail.convert("RGB"), 0.25)
    return picture.resize(size)
