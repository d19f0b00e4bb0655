"""Finds a model by its name and opens its towers, each prepared once and kept in the cache."""

import logging
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from clipsel.encoders import runtimes, tower
from clipsel.encoders.cache import Cache
from clipsel.encoders.encoder import HUB_PREFIX, LOCAL_PREFIX, Content, ModelCard, Outcomes
from clipsel.encoders.inner_layers import InnerLayers
from clipsel.encoders.runtimes import Engine
from clipsel.encoders.tower import Tower
from clipsel.errors import UnavailableError, cause
from clipsel.hardware import give_up_gpu, is_gpu_failure, resolve_device, usable_cores
from clipsel.items import Modality
from clipsel.log import RunLog
from clipsel.settings import Settings

_VERSION = 7  # raise it when the prepared files or their check change
_MANIFEST = "manifest.json"
_SAMPLES = {"image": b"P5 1 1 255 \0", "text": "a"}  # a PGM file of one pixel
_MOST_CORES_FOR_ONE = 4  # leaves a large machine's other cores to a service's other callers

_log = logging.getLogger(__name__)


def locate(name: str, cache: Cache) -> ModelCard:
    """Download the model if need be, and store its card."""
    from clipsel.encoders import hub

    with hub.as_unavailable(f"cannot get model {name}"):
        configs = (hub.OPEN_CLIP_CONFIG, hub.SENTENCE_MODULES)
        has_files = name.startswith((HUB_PREFIX, LOCAL_PREFIX))  # or else it is open_clip's own
        config = hub.model_file(name, *configs) if has_files else Path(hub.OPEN_CLIP_CONFIG)
        if config is None:
            raise UnavailableError(f"it has no {' or '.join(configs)} (of sentence-transformers)")
        if config.name == hub.SENTENCE_MODULES:
            from clipsel.encoders.sentence_models import read_card
        else:
            from clipsel.encoders.open_clip_models import read_card
        card = read_card(name, cache)
    cache.store_card(card)
    return card


def with_weights(card: ModelCard, cache: Cache) -> ModelCard:
    """Download the weights again if they were tidied away."""
    found = card if os.path.exists(card.weights) else locate(card.id.name, cache)
    if found.id != card.id:
        raise UnavailableError(f"the weights of {card.id.name} have changed: run this again")
    return replace(found, inner_layers=card.inner_layers, channels=card.channels)


def load_model(card: ModelCard, cache: Cache) -> Any:
    """Load an OpenClipModel or a SentenceModel, which offer the same methods."""
    from clipsel.encoders import hub

    card = with_weights(card, cache)
    with hub.as_unavailable(f"cannot load model {card.id.name}"):
        if card.preprocess is None:
            from clipsel.encoders.sentence_models import SentenceModel

            return SentenceModel(card)
        from clipsel.encoders.open_clip_models import OpenClipModel

        model = OpenClipModel(card)
        if card.inner_layers:
            return InnerLayers(model.network("image").stopping_at(card.inner_layers))
        return model


class _Manifest(Struct, frozen=True):
    engine: Engine
    files: dict[str, bytes]  # name -> digest


class LocalEncoder:
    """Runs a model in this process, and opens each side when it is first needed.

    Threads may share it. With the device "auto", a GPU that cannot take the model gives way to
    the CPU.
    """

    def __init__(
        self, card: ModelCard, settings: Settings, log: RunLog, threads: int | None = None
    ) -> None:
        self._card = card
        self._settings = settings
        self._run_log = log
        self._threads = threads
        self._cache = Cache()
        self._opening = threading.Lock()
        self._towers: dict[Modality, Tower] = {}
        self._model: Any = None

    def encode(self, modality: Modality, contents: Sequence[Content]) -> Iterator[Outcomes]:
        # One batch on each core beats all cores on one batch, unless items come one by one.
        cores = min(self._threads or usable_cores(), _MOST_CORES_FOR_ONE)
        with self._opening:
            opened = self.tower(modality, cores if len(contents) == 1 else 1)
        preprocess = self._card.view
        batch_size = self._settings.batch_size
        yield from tower.encode(opened, modality, contents, preprocess, batch_size, self._threads)

    def tower(self, modality: Modality, cores: int) -> Tower:
        """Return one side of the model. If it is opened now, `cores` will share each batch."""
        if modality not in self._towers:
            try:
                self._towers[modality] = self._open(modality, cores)
            except RuntimeError as error:
                if not is_gpu_failure(error) or self._device == "cpu":
                    raise
                self._device = give_up_gpu(self._settings.device, error.__cause__ or error)
                self._towers = {}
                self._model = None
                return self.tower(modality, cores)
        return self._towers[modality]

    @cached_property
    def _device(self) -> str:
        return resolve_device(self._settings.device)

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory()

    def _loaded_model(self) -> Any:
        if self._model is None:
            self._model = load_model(self._card, self._cache)
        return self._model

    def _open(self, modality: Modality, cores: int) -> Tower:
        held = self._model
        folder, engine = self._prepared_anywhere(modality)
        if engine.runtime != "torch":
            self._model = held  # preparation's gigabytes are not kept
        threads = self._threads or usable_cores()
        opened = engine.start(folder, self._device, self._loaded_model, cores, threads)
        if self._device != "cpu":  # a GPU shows only at work whether it has the room
            list(tower.encode(opened, modality, [_SAMPLES[modality]], self._card.view))
        return opened

    def _prepared_anywhere(self, modality: Modality) -> tuple[Path, Engine]:
        kind = self._device.partition(":")[0]
        precision = self._settings.precision
        name = (
            f"{self._card.folder_prefix}-{self._card.side(modality)}-{kind}-{precision}-{_VERSION}"
        )
        tried = runtimes.FASTEST_FIRST[kind]
        if precision == "fp32":
            tried = [engine for engine in tried if not engine.lossy]
        elif modality == "image" and kind == "cpu" and (target := runtimes.openvino_target()):
            name = f"{name}-{target}"
            tried = [Engine("openvino", lossy=True), *tried]
        try:
            return self._prepared(self._cache.engines / name, modality, tried)
        except OSError as error:
            _log.warning("Cannot keep the prepared model in the cache: %s.", cause(error))
        with suppress(OSError):
            return self._prepared(Path(self._scratch.name, name), modality, tried)
        try:  # the model as loaded needs room only for a tokenizer
            return self._prepared(Path(self._scratch.name, name), modality, tried=[])
        except OSError as error:
            raise UnavailableError(
                f"cannot write the prepared model to {self._cache.folder} or to the temporary "
                f"folder {tempfile.tempdir} ({cause(error)}): "
                "set CLIPSEL_CACHE_DIR or TMPDIR to a folder with room"
            ) from error

    def _prepared(
        self, folder: Path, modality: Modality, tried: list[Engine]
    ) -> tuple[Path, Engine]:
        engine = self._stored(folder)
        if engine is None:
            from filelock import FileLock

            self._run_log.begin(f"Preparing the {modality} model (once)")
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{folder}.lock"):  # a second run waits, then finds the work done
                engine = self._stored(folder) or self._prepare(folder, modality, tried)
        return folder, engine

    def _stored(self, folder: Path) -> Engine | None:
        with suppress(OSError, msgspec.DecodeError):
            manifest = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=_Manifest)
            digests = self._cache.file_digests([str(folder / name) for name in manifest.files])
            if digests == list(manifest.files.values()):
                return manifest.engine
        return None

    def _prepare(self, folder: Path, modality: Modality, tried: list[Engine]) -> Engine:
        """The manifest is written last, so an interrupted preparation is just done again."""
        from clipsel.encoders.preparation import prepare

        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            model = self._loaded_model()
            engine = prepare(self._card, model, modality, self._device, tried, folder)
            digests = self._cache.digests_by_path(sorted(folder.iterdir()))
            files = {Path(path).name: digest for path, digest in digests.items()}
            manifest = _Manifest(engine, files)
            (folder / _MANIFEST).write_bytes(msgspec.json.encode(manifest))
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return engine
