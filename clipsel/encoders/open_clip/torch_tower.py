"""A tower run by open_clip itself: on a GPU, and for every model that has no graph."""

import threading
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from open_clip.model import CLIP
from torch import Tensor
from torch.func import functional_call

from clipsel.encoders.card import ModelCard
from clipsel.encoders.open_clip.models import load_tokenizer
from clipsel.errors import UnavailableError
from clipsel.hardware import limit_torch_threads


def is_causal(model: Any) -> bool:
    """Whether the text side is pooled at the end token, which sees nothing after it."""
    return type(model) is CLIP and model.text_pool_type == "argmax" and model.attn_mask is not None


class TorchTower:
    def __init__(self, model: Any, card: ModelCard, device: str, *, lossy: bool) -> None:
        """`lossy` runs in half precision."""
        limit_torch_threads()
        self._device, self._card, self.lossy = torch.device(device), card, lossy
        self._model = model.to(self._device)
        self._on_gpu = self._device.type == "cuda"
        self.batch_size = 64 if self._on_gpu else 16
        self._fitting_rows = 2**31
        self._one_at_a_time = threading.Lock()  # the other threads decode meanwhile
        self._mean, self._std = (
            torch.tensor(values, device=self._device)[:, None, None]
            for values in (card.preprocess.mean, card.preprocess.std)
        )

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self._card)

    def tokenize(self, text: str) -> tuple[NDArray[np.int64], bool]:
        length = self.tokenizer.context_length
        ids, longer = (self.tokenizer([text], size)[0].numpy() for size in (length, length + 1))
        # With room for one more token, a text that was cut ends differently.
        cut = bool((ids != longer[:-1]).any()) and ids[-2] != ids[-1]
        return (ids[: ids.argmax() + 1] if is_causal(self._model) else ids), bool(cut)

    def run(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        batch = torch.from_numpy(inputs)
        batch = batch.pin_memory() if self._on_gpu else batch
        with self._one_at_a_time, torch.inference_mode():
            features = self._in_pieces(batch, half=self.lossy)
            overflowed = ~features.isfinite().all(-1)
            if self.lossy and overflowed.any():
                features[overflowed] = self._in_pieces(batch[overflowed], half=False)
        return features.numpy()

    def _in_pieces(self, batch: Tensor, *, half: bool) -> Tensor:
        while True:
            try:
                with torch.autocast(self._device.type, torch.float16, enabled=half):
                    pieces = [self._features(piece) for piece in batch.split(self._fitting_rows)]
                return torch.cat(pieces).float().cpu()
            except torch.OutOfMemoryError as error:
                if (rows := min(self._fitting_rows, len(batch))) == 1:
                    raise UnavailableError(
                        f"{self._device} has no memory for one item: free some, or use --device cpu"
                    ) from error
                self._fitting_rows = rows // 2

    def _features(self, batch: Tensor) -> Any:
        model, batch = self._model, batch.to(self._device, non_blocking=True)
        if batch.dtype == torch.uint8:
            pixels = batch.permute(0, 3, 1, 2).contiguous() / 255
            return model.encode_image((pixels - self._mean) / self._std)
        if not is_causal(model):
            return model.encode_text(batch)
        length = batch.shape[1]
        shortened = {
            "positional_embedding": model.positional_embedding[:length],
            "attn_mask": model.attn_mask[:length, :length],
        }
        return functional_call(model, shortened, kwargs={"text": batch})["text_features"]
