"""A prepared graph on ONNX Runtime. It starts without torch or open_clip."""

import ctypes
import os
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clipsel.encoders.tower import GRAPH_FILE, Tower

_ERRORS_ONLY = 3  # a level of ONNX Runtime's log

_towers_with_threads: "weakref.WeakSet[OnnxTower]" = weakref.WeakSet()


class OnnxTower(Tower):
    def __init__(self, folder: Path, *, draft: bool, cores: int = 1) -> None:
        """`cores` share each batch."""
        super().__init__(folder, draft=draft)
        self._cores = cores
        self._opening = threading.Lock()
        self._session = self._open_session()
        if cores > 1:
            _towers_with_threads.add(self)

    def run(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        with self._opening:
            if self._session is None:
                self._session = self._open_session()
        [features] = self._session.run(None, {"input": inputs})
        return np.asarray(features)

    def abandon_session(self) -> None:
        """Leave a session whose threads are gone. The next batch opens another."""
        if self._session is not None:
            # Its destructor would wait for those threads for ever, so it must never be freed.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
        self._session = None
        self._opening = threading.Lock()

    def _open_session(self) -> Any:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._cores
        # Idle threads sleep. Spinning, they would starve the other callers of a service.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = _ERRORS_ONLY
        return onnxruntime.InferenceSession(
            self._folder / GRAPH_FILE, options, providers=["CPUExecutionProvider"]
        )


def _abandon_sessions() -> None:
    for tower in _towers_with_threads:
        tower.abandon_session()


if hasattr(os, "register_at_fork"):  # a forked process inherits no threads
    os.register_at_fork(after_in_child=_abandon_sessions)
