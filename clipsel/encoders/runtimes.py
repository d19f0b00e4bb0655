"""The runtimes and precisions that can run a tower, and the order in which they are tried."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from clipsel.encoders.onnx_tower import OnnxTower
from clipsel.encoders.tower import Tower


class Engine(Struct, frozen=True):
    """An engine is one way to run a tower."""

    runtime: Literal["openvino", "onnx", "network", "torch"]  # the last runs the model as loaded
    lossy: bool  # int8 on a CPU, float16 on a GPU
    full_decoding: bool = False  # for int8 that leaves no room for the error of a draft

    def start(
        self, folder: Path, device: str, model: Callable[[], Any], cores: int = 1, threads: int = 1
    ) -> Tower:
        """Each runtime is imported only for itself: that is most of a short run."""
        draft = self.lossy and not self.full_decoding
        if self.runtime == "onnx":
            return OnnxTower(folder, draft=draft, cores=cores)
        if self.runtime == "openvino":
            from clipsel.encoders.openvino_tower import OpenVinoTower

            return OpenVinoTower(folder, draft=draft, cores=cores, threads=threads)
        from clipsel.encoders.network import Network
        from clipsel.encoders.torch_tower import TorchTower

        loaded = Network.load(folder, device) if self.runtime == "network" else model()
        return TorchTower(loaded, folder, device, lossy=self.lossy)


FASTEST_FIRST = {
    "cpu": [
        Engine("onnx", lossy=True),
        Engine("onnx", lossy=True, full_decoding=True),
        Engine("onnx", lossy=False),
    ],
    "cuda": [Engine("network", lossy=True), Engine("torch", lossy=True)],
}


def openvino_target() -> str | None:
    """Return what OpenVINO compiles for, if it is the faster runtime for pictures on this CPU."""
    try:
        from clipsel.encoders.openvino_tower import compilation_target
    except ImportError:  # it is installed on x86 alone
        return None
    return compilation_target()
