"""Preparation picks the fastest engine that agrees with the model, and writes its files.

The probes are made up, and take no part in building an engine, so they are a fair test of it.
"""

import io
import logging
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from clipsel.encoders import hub
from clipsel.encoders.encoder import ModelCard
from clipsel.encoders.graph import write_graph
from clipsel.encoders.network import Network
from clipsel.encoders.runtimes import Engine
from clipsel.encoders.tokenizer import Tokenizer, write_tokenizer
from clipsel.encoders.tower import GRAPH_FILE, encode
from clipsel.errors import cause
from clipsel.hardware import is_gpu_failure
from clipsel.items import Modality, Vectors, unit_rows

_LOSSY_MEAN_COSINE = 0.998  # the agreement that the docs promise for int8 and float16
_LOSSY_LEAST_COSINE = 0.99  # and for the worst probe
# For inner layers, whose cosines are taken without what all pictures share, and so are lower.
_CENTRED_MEAN_COSINE = 0.995
_EXACT_LEAST_COSINE = 0.99999  # room for float32's rounding alone

_REFERENCE = Engine("torch", lossy=False)

_PROBE_TEXTS = [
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
_PROBE_PICTURES = 12  # each of four kinds in each size
_PROBE_SIZES = ((1400, 1050), (480, 640), (300, 300))  # the first is large enough for a draft

_log = logging.getLogger(__name__)


def prepare(
    card: ModelCard, model: Any, modality: Modality, device: str, tried: list[Engine], folder: Path
) -> Engine:
    """Return the first of `tried` that passes the check, or else the reference."""
    contents: list[Any] = _probe_pictures() if modality == "image" else _PROBE_TEXTS
    if modality == "image":
        model.check_resizing(contents)
    else:
        with hub.as_unavailable(f"cannot load the tokenizer of {card.id.name}"):
            backend, template = model.tokenizer()
        write_tokenizer(backend, template, folder)
        tokens = Tokenizer(folder)(contents)
        model.check_tokens(contents, tokens)
        contents = list(compress(contents, ~tokens.unreadable))
    tokenizer_files = set(folder.iterdir())

    @cache
    def vectors(engine: Engine) -> Vectors:
        tower = engine.start(folder, device, lambda: model)
        found = np.full((len(contents), card.width), np.nan, np.float32)
        for outcomes in encode(tower, modality, contents, card.view):
            for place, outcome in outcomes.items():
                found[place] = getattr(outcome, "vector", np.nan)
        return found

    def cosines_to_reference(engine: Engine) -> Vectors:
        found = vectors(engine)
        expected = vectors(_REFERENCE)
        if card.inner_layers:  # most of their length is the same for all pictures
            centre = expected.mean(axis=0)
            found = unit_rows(found - centre)
            expected = unit_rows(expected - centre)
        return np.asarray((found * expected).sum(axis=1))

    for engine in tried:
        try:
            if engine.runtime != "torch":
                _write(engine, model.network(modality), folder)
            if _agrees(cosines_to_reference(engine), engine, card):
                return engine
        except Exception as error:  # an unknown architecture may fail anywhere, in any way
            if isinstance(error, OSError | MemoryError) or is_gpu_failure(error):
                raise  # the machine's state of today must not be stored as the model's
            _log.debug("%s: %s", engine, cause(error))
        for path in set(folder.iterdir()) - tokenizer_files:
            path.unlink()
    return _REFERENCE


def _write(engine: Engine, network: Network, folder: Path) -> None:
    if engine.runtime == "network":
        network.save_in_half(folder)
        return
    openvino = engine.runtime == "openvino"
    write_graph(network, folder / GRAPH_FILE, quantised=engine.lossy, openvino=openvino)
    if openvino:
        from clipsel.encoders.openvino_tower import compile_graph

        compile_graph(folder)


def _agrees(cosines: Vectors, engine: Engine, card: ModelCard) -> bool:
    _log.debug("%s: mean cosine %.6f, least %.6f", engine, cosines.mean(), cosines.min())
    if engine.lossy:
        least_mean = _CENTRED_MEAN_COSINE if card.inner_layers else _LOSSY_MEAN_COSINE
        return bool(cosines.mean() >= least_mean and cosines.min() >= _LOSSY_LEAST_COSINE)
    return bool(cosines.min() >= _EXACT_LEAST_COSINE)


def _probe_pictures() -> list[bytes]:
    """Draw textured scenes in colour and grey, and drawings on white, as JPEG and PNG files."""
    random = np.random.default_rng(0)
    files = []
    for index in range(_PROBE_PICTURES):
        size = _PROBE_SIZES[index % len(_PROBE_SIZES)]
        grey = index % 4 == 2
        drawing = index % 4 == 3
        picture = Image.new("RGB", size, "white") if drawing else _clouds(random, size)
        pen = ImageDraw.Draw(picture)
        for shape in (pen.ellipse, pen.rectangle) * 3:
            corners = np.sort(random.random((2, 2)) * size, axis=0).ravel().tolist()
            colour = tuple(random.integers(256, size=3).tolist())
            shape(corners, fill=colour, outline="black" if drawing else None, width=3)
        if not drawing:
            smooth = picture.filter(ImageFilter.SMOOTH)
            picture = Image.blend(smooth, _clouds(random, size), alpha=0.4)
        file = io.BytesIO()
        picture.convert("L" if grey else "RGB").save(file, "PNG" if drawing else "JPEG")
        files.append(file.getvalue())
    return files


def _clouds(random: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    """Draw noise with detail at every scale, as in a photo."""
    picture = Image.fromarray(random.integers(256, size=(2, 2, 3), dtype=np.uint8))
    for side in (8, 32, 128, 256):
        detail = Image.fromarray(random.integers(256, size=(side, side), dtype=np.uint8))
        picture = Image.blend(picture.resize(detail.size), detail.convert("RGB"), alpha=0.25)
    return picture.resize(size)
