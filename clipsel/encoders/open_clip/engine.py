"""The ways to run a tower."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from clipsel.decoding.preprocess import Preprocess
from clipsel.encoders.open_clip.onnx_tower import OnnxTower
from clipsel.encoders.open_clip.tower import Tower


class Engine(Struct, frozen=True):
    runtime: Literal["onnx", "network", "torch"]  # the last is open_clip's own modules
    lossy: bool  # int8 on ONNX Runtime, else float16
    full_decoding: bool = False  # for int8 that leaves no room for the error of a draft

    def start(
        self,
        folder: Path,
        device: str,
        preprocess: Preprocess,
        model: Callable[[], Any],
        cores: int = 1,
    ) -> Tower:
        """Each runtime is imported only for itself: that is most of a short run."""
        if self.runtime == "onnx":
            return OnnxTower(folder, draft=self.lossy and not self.full_decoding, cores=cores)
        if self.runtime == "network":
            from clipsel.encoders.open_clip.half_tower import HalfTower

            return HalfTower(folder, device)
        from clipsel.encoders.open_clip.module_tower import ModuleTower

        return ModuleTower(model(), preprocess, folder, device, lossy=self.lossy)
