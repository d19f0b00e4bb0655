"""A tower run by open_clip's own modules: the reference, and the engine for any architecture."""

from pathlib import Path
from typing import Any

import torch
from open_clip.model import CLIP
from torch import Tensor
from torch.func import functional_call

from clipsel.decoding.preprocess import Preprocess
from clipsel.encoders.open_clip.architectures import is_causal
from clipsel.encoders.open_clip.torch_tower import TorchTower


class ModuleTower(TorchTower):
    def __init__(
        self, model: Any, preprocess: Preprocess, folder: Path, device: str, *, lossy: bool
    ) -> None:
        super().__init__(folder, device, lossy=lossy)
        self._model = model.to(self._device)
        self._mean, self._std = (
            torch.tensor(values, device=self._device)[:, None, None]
            for values in (preprocess.mean, preprocess.std)
        )

    def _features(self, batch: Tensor, *, half: bool) -> Any:
        with torch.autocast(self._device.type, torch.float16, enabled=half):
            return self._pictures(batch) if batch.dtype == torch.uint8 else self._texts(batch)

    def _pictures(self, batch: Tensor) -> Any:
        pixels = batch.permute(0, 3, 1, 2).contiguous() / 255
        return self._model.encode_image((pixels - self._mean) / self._std)

    def _texts(self, batch: Tensor) -> Any:
        model, length = self._model, batch.shape[1]
        if type(model) is not CLIP or not is_causal(model):
            return model.encode_text(batch)
        shortened = {  # this class takes only texts of its whole context
            "positional_embedding": model.positional_embedding[:length],
            "attn_mask": model.attn_mask[:length, :length],
        }
        return functional_call(model, shortened, kwargs={"text": batch})["text_features"]
