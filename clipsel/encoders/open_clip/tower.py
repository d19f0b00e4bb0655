"""One side of a model on some engine, and how pictures and texts are fed to it on all cores."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clipsel.decoding.preprocess import Preprocess
from clipsel.encoders.encoder import Encoded, Outcomes
from clipsel.encoders.open_clip.inputs import Inputs, picture_inputs, text_inputs
from clipsel.encoders.open_clip.tokenizer import Tokenizer
from clipsel.hardware import thread_pool, usable_cores
from clipsel.items import Modality, split, unit_rows

_LEAST_PICTURES_FOR_PROCESSES = 1024  # fewer are done before those have started


class Tower(ABC):
    on_gpu = False
    batch_pictures, batch_tokens = 4, 512
    length_step = 1  # above 1, texts are padded with zeros to a multiple of it, to share batches

    def __init__(self, folder: Path, *, draft: bool) -> None:
        self._folder = folder
        self.draft = draft  # large pictures are shrunk the quick way

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self._folder)

    @abstractmethod
    def run(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        """Pixels [B, H, W, 3] or token ids [B, L] to features [B, D]. Threads may share it."""


def encode(
    tower: Tower,
    modality: Modality,
    contents: Sequence[Any],
    preprocess: Preprocess,
    batch_size: int | None = None,
    threads: int | None = None,
) -> Iterator[Outcomes]:
    threads = threads or usable_cores()
    if modality == "image":
        return _encode_pictures(tower, contents, preprocess, batch_size, threads)
    tokens = tower.tokenizer(contents)
    batches = list(text_inputs(tokens, tower.length_step, tower.batch_tokens, batch_size))
    # A GPU takes one batch at a time, and the texts need no more work.
    return _on_threads(partial(_run, tower), batches, 1 if tower.on_gpu else threads)


def _encode_pictures(
    tower: Tower,
    contents: Sequence[Any],
    preprocess: Preprocess,
    batch_size: int | None,
    threads: int,
) -> Iterator[Outcomes]:
    """Each thread decodes and runs its own batches, so decoding overlaps inference."""
    size = batch_size or min(tower.batch_pictures, math.ceil(len(contents) / threads)) or 1
    parts = [dict(part) for part in split(list(enumerate(contents)), size)]
    decode = partial(picture_inputs, preprocess=preprocess, draft=tower.draft)
    if tower.on_gpu and len(contents) >= _LEAST_PICTURES_FOR_PROCESSES:
        from clipsel.encoders.open_clip.decoders import decoders

        decode = partial(decoders(threads).run, decode)
        threads *= 2  # a process has its next batch while the last one waits for the GPU

    def decode_and_run(part: dict[int, Any]) -> Outcomes:
        return _run(tower, decode(part), batch_size or tower.batch_pictures)

    return _on_threads(decode_and_run, parts, threads)


def _on_threads(
    work: Callable[[Any], Outcomes], batches: Sequence[Any], threads: int
) -> Iterator[Outcomes]:
    alone = len(batches) == 1 or threads == 1
    yield from map(work, batches) if alone else thread_pool(threads).map(work, batches)


def _run(tower: Tower, inputs: Inputs, most_windows: int | None = None) -> Outcomes:
    """An item's vector is the mean direction of its windows'."""
    outcomes: Outcomes = dict(inputs.unread)
    if not inputs.places:
        return outcomes
    parts = split(inputs.windows, most_windows or len(inputs.windows))
    vectors = unit_rows(np.concatenate([tower.run(part) for part in parts]))
    if len(vectors) > len(inputs.places):
        vectors = unit_rows(np.add.reduceat(vectors, np.cumsum(inputs.counts) - inputs.counts))
    device = "cuda" if tower.on_gpu else "cpu"
    encoded = map(partial(Encoded, device=device), inputs.digests, vectors, inputs.cut)
    outcomes.update(zip(inputs.places, encoded, strict=True))
    for row in np.flatnonzero(~np.isfinite(vectors.sum(1))):
        outcomes[inputs.places[row]] = "the model gave NaN"
    return outcomes
