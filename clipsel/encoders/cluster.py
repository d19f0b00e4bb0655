"""This encoder runs on Ray Data. Files are read on the driver's node; workers get their bytes."""

import logging
import os
import pickle
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from clipsel.encoders import hub
from clipsel.encoders.cache import Cache
from clipsel.encoders.encoder import Content, ModelCard, Outcomes
from clipsel.encoders.engines import LocalEncoder, with_weights
from clipsel.errors import InputError, UnavailableError, cause, needs_extra
from clipsel.files import replacing
from clipsel.items import Modality, split
from clipsel.log import RunLog
from clipsel.settings import Settings

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
with needs_extra("ray", "--ray"):
    import ray
    from ray.data import ActorPoolStrategy, TaskPoolStrategy

_TASK_ITEMS = {"image": 32, "text": 256}  # enough work to outweigh a task's own cost
_GPU_TASK_FACTOR = 8  # a GPU is through a task that much sooner, at least
_MOST_THREADS = 8  # for a GPU's worker, so that it leaves a large node's cores to others
_RETRIES = 3  # outlasts a lost node, but not an item that kills each worker
_CONNECT_SECONDS = 5  # the head is on this node's own network
_TOKENIZER_FOLDER = "tokenizer"
_TEXT_MODEL_FOLDER = "text-model"

Resources = dict[str, float]

_log = logging.getLogger(__name__)


class _Pool(NamedTuple):
    device: str
    cpus: int  # for each worker
    size: int  # the workers that fit on the nodes which are up


@dataclass(frozen=True)
class RayEncoder:
    """Runs a LocalEncoder on each worker."""

    card: ModelCard
    settings: Settings

    def encode(self, modality: Modality, contents: Sequence[Content]) -> Iterator[Outcomes]:
        with _connected(self.settings.ray or ""):
            running, startable = _nodes()
            pool = _plan(running, startable, self.settings.device)
            if not pool.size:
                _log.warning("Waiting for the Ray cluster to start a worker node.")
            on_gpu = pool.device == "cuda"
            task_items = _TASK_ITEMS[modality] * (_GPU_TASK_FACTOR if on_gpu else 1)
            sendable = [_sendable(content) for content in contents]
            parts = split(list(enumerate(sendable)), task_items)
            tasks = [{"task": pickle.dumps(part)} for part in parts]
            files = {
                name: ray.put(np.memmap(path, mode="r").view(np.ndarray))
                for name, path in _model_files(self.card, modality).items()
            }
            settings = replace(self.settings, device=pool.device)
            here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
            readers = TaskPoolStrategy(size=min(len(tasks), 2))
            first = min(len(tasks), pool.size or 1)
            results = (
                ray.data.from_items(tasks, override_num_blocks=len(tasks))
                .map(_read_files, num_cpus=0, label_selector=here, compute=readers)
                .map(
                    _Worker,
                    fn_constructor_args=(self.card, files, settings, modality, pool.cpus),
                    compute=ActorPoolStrategy(min_size=1, initial_size=first, max_size=len(tasks)),
                    num_cpus=pool.cpus,
                    num_gpus=int(on_gpu),
                    max_task_retries=_RETRIES,
                )
            )
            for row in results.iter_rows():
                yield pickle.loads(row["result"])


def _nodes() -> tuple[list[Resources], list[Resources]]:
    """Return the nodes that are up, and the kinds of node that the autoscaler may start."""
    config = ray._private.state.state.get_cluster_config()  # as Ray Data itself asks
    groups = config.node_group_configs if config else ()
    running = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return running, [dict(group.resources) for group in groups if group.max_count]


def _plan(running: list[Resources], startable: list[Resources], device: str) -> _Pool:
    """A worker must fit on one node, whatever the cluster has in all."""
    gpu_nodes = [node for node in running + startable if node.get("GPU")]
    if gpu_nodes and device != "cpu":
        # A GPU needs several cores to decode for it.
        cores = int(min(node.get("CPU", 0) / node["GPU"] for node in gpu_nodes))
        cpus = min(cores, _MOST_THREADS, max(1, cores // 2))
        return _Pool("cuda", cpus, sum(int(node.get("GPU", 0)) for node in running))
    if device.startswith("cuda"):
        raise UnavailableError("the Ray cluster has no GPU to run on")
    if not any(node.get("CPU") for node in running + startable):
        raise UnavailableError("the Ray cluster has no CPU to run on, and no autoscaler to add one")
    return _Pool("cpu", 1, sum(int(node.get("CPU", 0)) for node in running))


def _model_files(card: ModelCard, modality: Modality) -> dict[str, Path]:
    """Return all that a worker needs to load the model without the hub, by its place there."""
    found = with_weights(card, Cache())
    files = {Path(card.weights).name: Path(found.weights)}
    if config := hub.text_model_config(card):
        files[f"{_TEXT_MODEL_FOLDER}/{config.name}"] = config
    if modality == "text":
        for path in hub.tokenizer_files(found):
            files[f"{_TOKENIZER_FOLDER}/{path.name}"] = path
    return files


def _sendable(content: Content) -> Content:
    if isinstance(content, Path):
        return content.absolute()
    return content if isinstance(content, bytes | str) else content.copy()  # without its decoder


def _read_files(row: dict[str, bytes]) -> dict[str, bytes]:
    """Put each file's bytes in the place of its path, or say why they are missing."""
    read = {}
    unread = {}
    for place, content in pickle.loads(row["task"]):
        try:
            read[place] = content.read_bytes() if isinstance(content, Path) else content
        except OSError as error:
            unread[place] = cause(error)
    return {"task": pickle.dumps((read, unread))}


class _Worker:
    """Loads the model once, from its own node's cache or else from the driver."""

    def __init__(
        self,
        card: ModelCard,
        files: dict[str, Any],
        settings: Settings,
        modality: Modality,
        cpus: int,
    ) -> None:
        folder = Cache().engines / f"{card.folder_prefix}-files"
        for name, content in files.items():
            path = folder / name
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                with replacing(path) as file:
                    file.write(ray.get(content).data)
        card = replace(
            card,
            weights=str(folder / Path(card.weights).name),
            tokenizer_folder=str(folder / _TOKENIZER_FOLDER),
            text_model_folder=str(folder / _TEXT_MODEL_FOLDER),
        )
        self._encoder = LocalEncoder(card, settings, RunLog(), threads=max(1, cpus))
        self._modality = modality

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        read, outcomes = pickle.loads(row["task"])
        places = list(read)
        for found in self._encoder.encode(self._modality, list(read.values())):
            outcomes |= {places[index]: outcome for index, outcome in found.items()}
        return {"result": pickle.dumps(outcomes)}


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
