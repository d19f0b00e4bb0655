"""A tower on torch runs one batch at a time, within the device's memory and range."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from clipsel.encoders.tower import Tower
from clipsel.errors import UnavailableError
from clipsel.hardware import limit_torch_threads

# cuDNN's attention builds a plan for each shape in each thread, which outlasts the work itself.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

_one_at_a_time = threading.Lock()  # torch's switches hold for the whole process


class TorchTower(Tower):
    def __init__(self, model: Any, folder: Path, device: str, *, lossy: bool) -> None:
        """The model is a Network or a loaded one. With `lossy`, it runs in half precision."""
        super().__init__(folder, draft=lossy)
        self._half = lossy
        limit_torch_threads()
        self._device = torch.device(device)
        self._model = model.to(self._device)
        self.length_step = 8 if model.causal else 1
        self.on_gpu = self._device.type == "cuda"
        self.batch_pictures = 64 if self.on_gpu else 16
        self.batch_tokens = 65536 if self.on_gpu else 1024
        self._fitting_rows = 2**31  # any batch, until one runs out of memory

    def run(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        batch = torch.from_numpy(inputs)
        with _one_at_a_time, torch.inference_mode(), sdpa_kernel(_ATTENTION), _without_tf32():
            features = self._in_pieces(batch, half=self._half)
            overflowed = np.flatnonzero(~np.isfinite(features).all(axis=1)).tolist()
            if self._half and overflowed:
                features[overflowed] = self._in_pieces(batch[overflowed], half=False)
        return features

    def _in_pieces(self, batch: Tensor, *, half: bool) -> NDArray[np.float32]:
        while True:
            try:
                pieces = [
                    self._model.features(piece.to(self._device), half=half)
                    for piece in batch.split(self._fitting_rows)
                ]
                return torch.cat(pieces).float().cpu().numpy()
            except torch.OutOfMemoryError as error:
                rows = min(self._fitting_rows, len(batch))
                if rows == 1:
                    raise UnavailableError(
                        f"{self._device} has no memory for one item: free some, or use --device cpu"
                    ) from error
                self._fitting_rows = rows // 2


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Since Ampere, cuDNN rounds float32 to 10 bits unless it is told not to."""
    backends: Any = torch.backends
    switches = backends.cudnn.conv, backends.cuda.matmul
    before = [switch.fp32_precision for switch in switches]
    try:
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield
    finally:
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision
