"""Choosing the fastest engine that agrees with open_clip, and writing its files."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from clipsel.encoders.card import ModelCard
from clipsel.encoders.open_clip import probes
from clipsel.encoders.open_clip.architectures import is_causal, read_network
from clipsel.encoders.open_clip.engine import Engine
from clipsel.encoders.open_clip.graph import write_graph
from clipsel.encoders.open_clip.half_tower import write_network
from clipsel.encoders.open_clip.onnx_tower import GRAPH_FILE
from clipsel.encoders.open_clip.tokenizer_export import write_tokenizer
from clipsel.encoders.open_clip.tower import encode
from clipsel.errors import cause
from clipsel.hardware import is_gpu_failure
from clipsel.items import Modality, Vectors
from clipsel.settings import Precision

_LOSSY_MEAN_COSINE, _LOSSY_LEAST_COSINE = 0.998, 0.99
_EXACT_LEAST_COSINE = 0.99999

_REFERENCE = Engine("torch", lossy=False)
_FASTEST_FIRST = {
    "cpu": [
        Engine("onnx", lossy=True),
        Engine("onnx", lossy=True, full_decoding=True),
        Engine("onnx", lossy=False),
    ],
    "cuda": [Engine("network", lossy=True), Engine("torch", lossy=True)],
}

_log = logging.getLogger(__name__)


def candidates(kind: str, precision: Precision) -> list[Engine]:
    return [engine for engine in _FASTEST_FIRST[kind] if precision != "fp32" or not engine.lossy]


def prepare(
    card: ModelCard, model: Any, modality: Modality, device: str, tried: list[Engine], folder: Path
) -> Engine:
    """The first of `tried` that passes the check, or else the reference."""
    if modality == "text":
        write_tokenizer(card, folder, padded=not is_causal(model))
    tokenizer_files = set(folder.iterdir())
    contents = probes.pictures() if modality == "image" else probes.TEXTS

    @cache
    def vectors(engine: Engine) -> Vectors:
        tower = engine.start(folder, device, card.preprocess, lambda: model)
        found = np.full((len(contents), card.width), np.nan, np.float32)
        for outcomes in encode(tower, modality, contents, card.preprocess):
            for place, outcome in outcomes.items():
                found[place] = getattr(outcome, "vector", np.nan)
        return found

    for engine in tried:
        try:
            _export(engine, card, model, modality, folder)
            if _agrees((vectors(engine) * vectors(_REFERENCE)).sum(1), engine):
                return engine
        except Exception as error:  # an unknown architecture may fail anywhere, in any way
            if isinstance(error, OSError | MemoryError) or is_gpu_failure(error):
                raise  # the machine's state of today must not be stored as the model's
            _log.debug("%s: %s", engine, cause(error))
        for path in set(folder.iterdir()) - tokenizer_files:
            path.unlink()
    return _REFERENCE


def _export(engine: Engine, card: ModelCard, model: Any, modality: Modality, folder: Path) -> None:
    if engine.runtime == "torch":
        return
    network = read_network(model, modality, card.preprocess)
    if engine.runtime == "onnx":
        write_graph(network, folder / GRAPH_FILE, quantised=engine.lossy)
    else:
        write_network(network, folder)


def _agrees(cosines: Vectors, engine: Engine) -> bool:
    _log.debug("%s: mean cosine %.6f, least %.6f", engine, cosines.mean(), cosines.min())
    if engine.lossy:
        return bool(cosines.mean() >= _LOSSY_MEAN_COSINE and cosines.min() >= _LOSSY_LEAST_COSINE)
    return bool(cosines.min() >= _EXACT_LEAST_COSINE)
