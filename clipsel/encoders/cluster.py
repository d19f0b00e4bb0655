"""Embedding on Ray Data. Files are read on the driver's node; workers get their bytes."""

import logging
import math
import os
import pickle
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from clipsel.encoders.cache import Cache
from clipsel.encoders.card import ModelCard
from clipsel.encoders.open_clip.engines import Engines
from clipsel.encoders.open_clip.tower import Content, Outcomes, encode, picture_bytes
from clipsel.errors import InputError, UnavailableError, Unreadable, cause, needs_extra
from clipsel.files import replacing
from clipsel.hardware import resolve_device
from clipsel.items import Modality
from clipsel.log import Log
from clipsel.settings import Settings

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
with needs_extra("ray", "--ray"):
    import ray
    import ray.data

_TASK_ITEMS = {"image": 32, "text": 256}
_GPU_TASK_FACTOR = 8
_CONNECT_SECONDS = 5


def encode_on_cluster(
    card: ModelCard,
    settings: Settings,
    cache: Cache,
    modality: Modality,
    contents: Sequence[Content],
) -> Iterator[tuple[str, Outcomes]]:
    if not os.path.exists(card.weights):
        from clipsel.encoders.open_clip.models import with_weights

        card = with_weights(card, cache)
    with _connected(settings.ray or ""):
        resources = ray.cluster_resources()
        cpus, gpus = (int(resources.get(kind, 0)) for kind in ("CPU", "GPU"))
        on_gpu = gpus > 0 and settings.device != "cpu"
        if not on_gpu and (settings.device.startswith("cuda") or not cpus):
            raise UnavailableError(f"the Ray cluster has no {'GPU' if cpus else 'CPU'} to run on")
        rows = [
            {"row": pickle.dumps((place, each.absolute() if isinstance(each, Path) else each))}
            for place, each in enumerate(contents)
        ]
        tasks = math.ceil(len(rows) / _TASK_ITEMS[modality] / (_GPU_TASK_FACTOR if on_gpu else 1))
        workers = min(tasks, gpus if on_gpu else cpus)
        # A GPU needs several cores to decode for it.
        threads = min(8, max(1, cpus // gpus // 2)) if on_gpu else 1
        files = {
            Path(path).name: ray.put(np.memmap(path, mode="r").view(np.ndarray))
            for path in card.files
        }
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        results = (
            ray.data.from_items(rows, override_num_blocks=tasks)
            .map_batches(
                _read_files,
                batch_size=None,
                num_cpus=0,
                label_selector=here,
                compute=ray.data.TaskPoolStrategy(size=2),
            )
            .map_batches(
                _Worker,
                batch_size=None,
                fn_constructor_args=(card, files, settings, modality, on_gpu, threads),
                compute=ray.data.ActorPoolStrategy(
                    min_size=1, initial_size=workers, max_size=tasks
                ),
                num_cpus=threads,
                num_gpus=int(on_gpu),
            )
        )
        for batch in results.iter_batches(batch_size=None):
            yield from map(pickle.loads, batch["result"])


def _read_files(batch: dict[str, Any]) -> dict[str, Any]:
    contents, unread = {}, {}
    for place, content in map(pickle.loads, batch["row"]):
        try:
            contents[place] = picture_bytes(content) if isinstance(content, Path) else content
        except Unreadable as error:
            unread[place] = str(error)
    return {"task": [pickle.dumps((contents, unread))]}


class _Worker:
    """Loads the model once, from its own node's cache or else from the driver."""

    def __init__(
        self,
        card: ModelCard,
        files: dict[str, Any],
        settings: Settings,
        modality: Modality,
        on_gpu: bool,
        threads: int,
    ) -> None:
        cache = Cache()
        folder = cache.engines / f"clipsel-{card.id.fingerprint[:32]}-files"
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            if not (folder / name).exists():
                with replacing(folder / name) as file:
                    file.write(ray.get(content).data)
        card = replace(card, weights=str(folder / Path(card.weights).name))
        device = resolve_device("cuda" if on_gpu else "cpu")
        engines = Engines(card, device, settings.precision, cache, Log())
        self._kind, self._tower = engines.kind, engines.tower(modality)
        self._options = card.preprocess, settings.batch_size, threads
        self._modality = modality

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        outcomes: Outcomes = {}
        for contents, unread in map(pickle.loads, batch["task"]):
            places, outcomes = list(contents), outcomes | unread
            for found in encode(
                self._tower, self._modality, list(contents.values()), *self._options
            ):
                outcomes |= {places[index]: outcome for index, outcome in found.items()}
        return {"result": [pickle.dumps((self._kind, outcomes))]}


@contextmanager
def _connected(address: str) -> Iterator[None]:
    """Join a running cluster. clipsel never starts one: Ray would listen on every interface."""
    host, _, port = address.rpartition(":")
    if address != "auto" and (not port.isdecimal() or "/" in host):
        raise InputError(f"--ray {address}: give auto or HOST:PORT, on a node of a running cluster")
    ours = not ray.is_initialized()
    try:
        if ours:
            if address != "auto":  # Ray itself would keep trying for minutes
                socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            ray.data.DataContext.get_current().enable_progress_bars = False
            logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        yield
    except (ray.exceptions.RayError, OSError) as error:
        reason = cause(getattr(error, "cause", None) or error)
        raise UnavailableError(
            f"the Ray cluster at {address} failed ({reason}). What it finished is in the cache"
        ) from error
    finally:
        if ours:
            with suppress(Exception):
                ray.shutdown()
