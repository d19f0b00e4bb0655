"""Opening a model's towers: each is prepared once, and kept in the cache."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from clipsel.encoders.cache import Cache
from clipsel.encoders.card import ModelCard
from clipsel.encoders.open_clip.engine import Engine
from clipsel.encoders.open_clip.tower import Tower, encode
from clipsel.errors import UnavailableError, cause
from clipsel.hardware import give_up_gpu, is_gpu_failure, resolve_device
from clipsel.items import Modality
from clipsel.log import Log
from clipsel.settings import Precision

_VERSION = 2  # of the prepared files and the check
_MANIFEST = "manifest.json"
_SAMPLES = {"image": b"P5 1 1 255 \0", "text": "a"}  # a PGM file of one pixel

_log = logging.getLogger(__name__)


class _Manifest(Struct, frozen=True):
    engine: Engine
    files: dict[str, bytes]  # name -> digest


class Engines:
    """The towers of one model on one device, each opened when it is first needed."""

    def __init__(
        self,
        card: ModelCard,
        device: str,
        precision: Precision,
        cache: Cache,
        log: Log,
        cores: int = 1,
    ) -> None:
        """With the device "auto", a GPU that cannot take the model gives way to the CPU.

        `cores` work on one batch together.
        """
        self._wanted, self._device = device, resolve_device(device)
        self._card, self._precision, self._cache, self._run_log = card, precision, cache, log
        self._cores = cores
        self._towers: dict[Modality, Tower] = {}
        self._model: Any = None

    @property
    def kind(self) -> str:
        return self._device.partition(":")[0]

    def tower(self, modality: Modality) -> Tower:
        if modality not in self._towers:
            try:
                self._towers[modality] = self._open(modality)
            except RuntimeError as error:
                if self.kind == "cpu" or not is_gpu_failure(error):
                    raise
                self._device = give_up_gpu(self._wanted, error.__cause__ or error)
                self._towers, self._model = {}, None
                return self.tower(modality)
        return self._towers[modality]

    def _loaded_model(self) -> Any:
        from clipsel.encoders.open_clip.models import load_model

        if self._model is None:
            self._model = load_model(self._card, self._cache)
        return self._model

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
        with _needing_disk():
            folder = Path(self._scratch.name, name)
            with suppress(OSError):
                return self._open_in(folder, modality)
            return self._open_in(folder, modality, fast=False)  # this writes only a tokenizer

    def _open_in(self, folder: Path, modality: Modality, *, fast: bool = True) -> Tower:
        held = self._model
        if (engine := self._stored(folder)) is None:
            from filelock import FileLock

            self._run_log.begin(f"Preparing the {modality} model (once)")
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{folder}.lock"):  # a second run waits, then finds the work done
                engine = self._stored(folder) or self._prepare(folder, modality, fast)
        if engine.runtime != "torch":
            self._model = held  # preparation's gigabytes are not kept
        preprocess = self._card.preprocess
        tower = engine.start(folder, self._device, preprocess, self._loaded_model, self._cores)
        if self.kind == "cuda":  # a GPU shows only at work whether it has the room
            list(encode(tower, modality, [_SAMPLES[modality]], preprocess))
        return tower

    def _stored(self, folder: Path) -> Engine | None:
        with suppress(OSError, msgspec.DecodeError):
            manifest = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=_Manifest)
            digests = self._cache.file_digests([str(folder / name) for name in manifest.files])
            if digests == list(manifest.files.values()):
                return manifest.engine
        return None

    def _prepare(self, folder: Path, modality: Modality, fast: bool) -> Engine:
        """The manifest is written last, so an interrupted preparation is just done again."""
        from clipsel.encoders.open_clip.preparation import candidates, prepare

        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            tried = candidates(self.kind, self._precision) if fast else []
            engine = prepare(
                self._card, self._loaded_model(), modality, self._device, tried, folder
            )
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


@contextmanager
def _needing_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(
            f"cannot write the prepared model anywhere ({cause(error)}): "
            "set CLIPSEL_CACHE_DIR to a folder with room"
        ) from error
