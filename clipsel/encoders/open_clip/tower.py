"""One side of a model on some engine, and how pictures and texts are fed to it on all cores."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clipsel.decoding.preprocess import Preprocess
from clipsel.decoding.texts import MAX_CHARACTERS
from clipsel.encoders.contents import read_picture
from clipsel.encoders.encoder import Encoded, Outcomes
from clipsel.encoders.open_clip.tokenizer import Tokenizer
from clipsel.errors import Unreadable
from clipsel.hardware import in_processes, thread_pool, usable_cores
from clipsel.items import Modality, unit_rows

_LEAST_PICTURES_FOR_PROCESSES = 1024  # fewer are done before those have started
_PICTURES_TO_A_PROCESS = 64


class Tower(ABC):
    on_gpu = False
    batch_pictures, batch_tokens = 4, 512
    length_step = 1  # above 1, texts are padded with zeros to a multiple of it, to share batches

    def __init__(self, folder: Path, *, lossy: bool) -> None:
        self._folder = folder
        self.lossy = lossy  # it passed the check with draft decoding

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self._folder)

    @abstractmethod
    def run(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        """Pixels [B, H, W, 3] or token ids [B, L] to features [B, D]. Threads may share it."""


class _Ready(NamedTuple):
    """An item as the model sees it."""

    place: int
    digest: bytes
    windows: Any  # pixels [n, H, W, 3], or n lists of ids
    cut: bool


_Decoded = tuple[list[_Ready], Outcomes]  # and why the others are missing


def encode(
    tower: Tower,
    modality: Modality,
    contents: Sequence[Any],
    preprocess: Preprocess,
    batch_size: int | None = None,
    threads: int | None = None,
) -> Iterator[Outcomes]:
    """Each thread prepares and runs its own batches, so decoding overlaps inference."""
    threads = threads or usable_cores()
    if modality == "image":
        decode = partial(_decode, preprocess=preprocess, draft=tower.lossy)
        run = partial(_run_pictures, tower, batch_size or tower.batch_pictures)
        numbered = list(enumerate(contents))
        if tower.on_gpu and len(contents) >= _LEAST_PICTURES_FOR_PROCESSES:
            # A GPU waits for the decoders, and many threads would wait for the interpreter.
            parts = _split(numbered, _PICTURES_TO_A_PROCESS)
            yield from map(run, in_processes(decode, parts, threads))
            return
        size = batch_size or min(tower.batch_pictures, math.ceil(len(contents) / threads)) or 1
        tasks = [partial(lambda part: run(decode(part)), part) for part in _split(numbered, size)]
    else:
        tasks = [
            partial(_run_texts, tower, batch, length)
            for length, batch in _text_batches(tower, contents, batch_size)
        ]
    if len(tasks) == 1:
        yield tasks[0]()
    else:
        yield from thread_pool(threads).map(lambda task: task(), tasks)


def _decode(contents: Sequence[tuple[int, Any]], preprocess: Preprocess, draft: bool) -> _Decoded:
    from clipsel.decoding.pictures import model_windows

    ready: list[_Ready] = []
    unread: Outcomes = {}
    for place, content in contents:
        try:
            digest, picture = read_picture(content)
            windows = model_windows(picture, preprocess, draft=draft)
            ready.append(_Ready(place, digest, *windows))
        except Unreadable as error:
            unread[place] = str(error)
    return ready, unread


def _run_pictures(tower: Tower, size: int, decoded: _Decoded) -> Outcomes:
    ready, unread = decoded
    if not ready:
        return unread
    pixels = np.concatenate([item.windows for item in ready])
    features = np.concatenate([tower.run(part) for part in _split(pixels, size)])
    return unread | _averaged(ready, features)


def _text_batches(
    tower: Tower, texts: Sequence[str], batch_size: int | None
) -> Iterator[tuple[int, list[_Ready]]]:
    """Texts of one length need no padding. Each batch comes after its length."""
    by_shape = defaultdict(list)
    for place, (windows, cut) in enumerate(tower.tokenizer(texts)):
        stepped = math.ceil(len(windows[0]) / tower.length_step) * tower.length_step
        length = min(stepped, tower.tokenizer.context)
        cut = cut or len(texts[place]) > MAX_CHARACTERS
        by_shape[len(windows), length].append(_Ready(place, b"", windows, cut))
    for (count, length), items in by_shape.items():
        rows = batch_size or tower.batch_tokens / length
        for batch in _split(items, math.ceil(rows / count)):
            yield length, batch


def _run_texts(tower: Tower, ready: list[_Ready], length: int) -> Outcomes:
    rows = [ids + [0] * (length - len(ids)) for item in ready for ids in item.windows]
    return _averaged(ready, tower.run(np.array(rows, np.int64)))


def _averaged(ready: list[_Ready], features: NDArray[np.float32]) -> Outcomes:
    """An item's vector is the mean direction of its windows'."""
    vectors = unit_rows(features)
    if len(vectors) > len(ready):
        starts = np.cumsum([0, *(len(item.windows) for item in ready[:-1])])
        vectors = unit_rows(np.add.reduceat(vectors, starts))
    finite = np.isfinite(vectors.sum(1))
    return {
        item.place: Encoded(item.digest, vector, item.cut) if fine else "the model gave NaN"
        for item, vector, fine in zip(ready, vectors, finite, strict=True)
    }


def _split(rows: Any, size: int) -> list[Any]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
