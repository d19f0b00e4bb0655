"""Choosing the fastest engine that agrees with open_clip, and keeping it in the cache."""

import logging
import shutil
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from clipsel.encoders.cache import Cache
from clipsel.encoders.card import ModelCard
from clipsel.encoders.open_clip.onnx_tower import GRAPH_FILE, OnnxTower, write_tokenizer
from clipsel.encoders.open_clip.tower import Tower, encode
from clipsel.errors import cause
from clipsel.items import Modality, Vectors
from clipsel.log import Log
from clipsel.settings import Precision

_VERSION = 1  # of the graphs and the check
_MANIFEST = "manifest.json"
_LOSSY_MEAN_COSINE, _LOSSY_LEAST_COSINE = 0.998, 0.99
_EXACT_LEAST_COSINE = 0.99999

_log = logging.getLogger(__name__)


class Engine(Struct, frozen=True):
    runtime: Literal["onnx", "torch"]
    lossy: bool  # int8 on ONNX Runtime, float16 on torch


class _Manifest(Struct, frozen=True):
    engine: Engine
    files: dict[str, bytes]  # name -> digest


_REFERENCE = Engine("torch", lossy=False)
_FASTEST_FIRST = {
    "cpu": [Engine("onnx", lossy=True), Engine("onnx", lossy=False)],
    "cuda": [Engine("torch", lossy=True)],
}


class Engines:
    """The towers of one model on one device, each opened when it is first needed."""

    def __init__(
        self, card: ModelCard, device: str, precision: Precision, cache: Cache, log: Log
    ) -> None:
        self.kind = device.partition(":")[0]
        self._card, self._device, self._precision = card, device, precision
        self._cache, self._run_log = cache, log
        self._towers: dict[Modality, Tower] = {}

    def tower(self, modality: Modality) -> Tower:
        if modality not in self._towers:
            self._towers[modality] = self._open(modality)
        return self._towers[modality]

    @cached_property
    def _model(self) -> Any:
        from clipsel.encoders.open_clip.models import load_model

        return load_model(self._card, self._cache)

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory()

    def _open(self, modality: Modality) -> Tower:
        parts = self._card.id.fingerprint[:32], modality, self.kind, self._precision, _VERSION
        name = "clipsel-" + "-".join(map(str, parts))
        try:
            return self._open_in(self._cache.engines / name, modality)
        except OSError as error:
            _log.warning("Cannot keep the prepared model in the cache: %s.", cause(error))
        with suppress(OSError):
            return self._open_in(Path(self._scratch.name, name), modality)
        return self._start(_REFERENCE, Path())

    def _open_in(self, folder: Path, modality: Modality) -> Tower:
        if (engine := self._stored(folder)) is None:
            from filelock import FileLock

            self._run_log.begin(f"Preparing the {modality} model (once)")
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{folder}.lock"):  # a second run waits, then finds the work done
                engine = self._stored(folder) or self._prepare(folder, modality)
        return self._start(engine, folder)

    def _stored(self, folder: Path) -> Engine | None:
        with suppress(OSError, msgspec.DecodeError):
            manifest = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=_Manifest)
            digests = self._cache.file_digests([str(folder / name) for name in manifest.files])
            if digests == list(manifest.files.values()):
                return manifest.engine
        return None

    def _prepare(self, folder: Path, modality: Modality) -> Engine:
        """The manifest is written last, so an interrupted preparation is just done again."""
        try:
            engine = self._choose(folder, modality)
            paths = sorted(folder.iterdir())
            digests = self._cache.file_digests([str(path) for path in paths])
            files = {path.name: digest for path, digest in zip(paths, digests, strict=True)}
            (folder / _MANIFEST).write_bytes(
                msgspec.json.encode({"engine": engine, "files": files})
            )
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return engine

    def _choose(self, folder: Path, modality: Modality) -> Engine:
        from clipsel.encoders.open_clip import probes

        contents = probes.pictures() if modality == "image" else probes.TEXTS
        reference, expected = self._start(_REFERENCE, folder), None
        for engine in _FASTEST_FIRST[self.kind]:
            _empty(folder)
            if engine.lossy and self._precision == "fp32":
                continue
            if engine.runtime == "onnx" and not self._export(reference, modality, folder, engine):
                continue
            if expected is None:
                expected = self._vectors(reference, modality, contents)
            found = self._vectors(self._start(engine, folder), modality, contents)
            if _agrees((found * expected).sum(1), engine):
                return engine
        _empty(folder)
        return _REFERENCE

    def _export(self, reference: Any, modality: Modality, folder: Path, engine: Engine) -> bool:
        from clipsel.encoders.open_clip.graph import is_plain, write_graph

        if not is_plain(self._model, modality):
            return False
        if modality == "text":
            if not hasattr(reference.tokenizer, "bpe_ranks"):
                return False
            write_tokenizer(reference.tokenizer, folder)
        path = folder / GRAPH_FILE
        write_graph(self._model, modality, self._card.preprocess, path, quantised=engine.lossy)
        return True

    def _start(self, engine: Engine, folder: Path) -> Tower:
        if engine.runtime == "onnx":
            return OnnxTower(folder, lossy=engine.lossy)
        from clipsel.encoders.open_clip.torch_tower import TorchTower

        return TorchTower(self._model, self._card, self._device, lossy=engine.lossy)

    def _vectors(self, tower: Tower, modality: Modality, contents: list[Any]) -> Vectors:
        vectors = np.full((len(contents), self._card.width), np.nan, np.float32)
        for outcomes in encode(tower, modality, contents, self._card.preprocess):
            for place, outcome in outcomes.items():
                vectors[place] = getattr(outcome, "vector", np.nan)
        return vectors


def _agrees(cosines: Vectors, engine: Engine) -> bool:
    _log.debug("%s: mean cosine %.6f, least %.6f", engine, cosines.mean(), cosines.min())
    if engine.lossy:
        return bool(cosines.mean() >= _LOSSY_MEAN_COSINE and cosines.min() >= _LOSSY_LEAST_COSINE)
    return bool(cosines.min() >= _EXACT_LEAST_COSINE)


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
