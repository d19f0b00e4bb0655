"""A picture tower on OpenVINO, which does all between the 8-bit products in bfloat16."""

import os
import sys
import threading
import weakref
import zlib
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clipsel.encoders.tower import GRAPH_FILE, Tower
from clipsel.hardware import thread_pool

# On being imported, OpenVINO reports its use. Without this module, it takes a silent stand-in.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

_COMPILED_FILE = "compiled.bin"

_open_towers: "weakref.WeakSet[OpenVinoTower]" = weakref.WeakSet()


class OpenVinoTower(Tower):
    batch_pictures = 8

    def __init__(self, folder: Path, *, draft: bool, cores: int, threads: int) -> None:
        """Of all `threads`, `cores` share each batch."""
        super().__init__(folder, draft=draft)
        self._threads = threads
        self._streams = threads // cores
        mapped = np.memmap(folder / _COMPILED_FILE, mode="c")
        self._file = openvino.Tensor(mapped, shared_memory=True)
        self._loading = threading.Lock()
        self._idle: SimpleQueue[Any] | None = None  # the requests that no batch is using
        _open_towers.add(self)

    def run(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        with self._loading:
            # A lasting thread holds OpenVINO's pool open: a forked process would abort closing it.
            idle = self._idle or thread_pool(1).submit(self._load).result()
            self._idle = idle
        request = idle.get()
        try:
            return np.asarray(request.infer(inputs)[0])
        finally:
            idle.put(request)

    def _load(self) -> SimpleQueue[Any]:
        options = {
            "INFERENCE_NUM_THREADS": self._threads,
            "NUM_STREAMS": self._streams,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,  # two runs would take the same cores
        }
        model = openvino.Core().import_model(self._file, "CPU", options)
        requests: SimpleQueue[Any] = SimpleQueue()
        for _ in range(self._streams):  # made later, a request would wait for a running batch
            requests.put(model.create_infer_request())
        return requests


def compile_graph(folder: Path) -> None:
    """Put the graph's compiled form in its place, which loads in a sixth of the time."""
    compiled = openvino.Core().compile_model(folder / GRAPH_FILE, "CPU").export_model()
    for path in folder.iterdir():
        path.unlink()
    (folder / _COMPILED_FILE).write_bytes(compiled.getbuffer())


def compilation_target() -> str | None:
    """Name all that a compiled graph depends on, as machines may share a cache.

    Return None for a CPU without bfloat16, where ONNX Runtime is up to twice as fast.
    """
    if openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT") != openvino.Type.bf16:
        return None
    instructions = np.show_config("dicts")["SIMD Extensions"].get("found")
    target = f"{openvino.__version__} {instructions}"
    return f"{zlib.crc32(target.encode()):x}"


def _unload_all() -> None:
    """A forked process would wait for ever for a model's threads. The next batch loads it again."""
    for tower in _open_towers:
        tower._idle = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_unload_all)
