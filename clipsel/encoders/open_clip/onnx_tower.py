"""A prepared tower on ONNX Runtime. It starts without torch or open_clip."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clipsel.encoders.open_clip.tower import Tower

GRAPH_FILE = "graph.onnx"


class OnnxTower(Tower):
    def __init__(self, folder: Path, *, draft: bool, cores: int = 1) -> None:
        super().__init__(folder, draft=draft)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores  # for one batch
        # Idle threads sleep. Spinning, they would starve the other callers of a service.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(
            folder / GRAPH_FILE, options, providers=["CPUExecutionProvider"]
        )

    def run(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(self._session.run(None, {"input": inputs})[0])
