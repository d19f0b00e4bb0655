"""What an engine offers, and how pictures and texts are fed through one on all cores."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from clipsel.decoding.pictures import model_pixels
from clipsel.decoding.preprocess import Preprocess
from clipsel.encoders.cache import digest_of
from clipsel.encoders.encoder import Encoded
from clipsel.errors import Unreadable, cause
from clipsel.hardware import usable_cores
from clipsel.items import Modality, unit_rows

Content = Path | bytes | str  # a picture's file or bytes, or a text
Outcomes = dict[int, Encoded | str]  # by place in the input: the vector, or why there is none

_TOKENS_PER_PICTURE = 64  # a batch of texts holds about as many tokens as one of pictures


class Tower(Protocol):
    """One side of a model. `run` may be called from several threads."""

    lossy: bool  # it passed the check with draft decoding
    batch_size: int  # in pictures

    def tokenize(self, text: str) -> tuple[NDArray[np.int64], bool]:
        """The token ids, and whether the text was cut to fit."""

    def run(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        """Pixels [B, H, W, 3] or token ids [B, L] to features [B, D]."""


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
    prepare: Callable[[int], tuple[bytes, NDArray[Any], bool]]
    if modality == "image":
        size = batch_size or min(tower.batch_size, math.ceil(len(contents) / threads)) or 1
        batches = _split(range(len(contents)), size)

        def prepare(place: int) -> tuple[bytes, NDArray[Any], bool]:
            # Hashed again here: the vector belongs to these bytes, even if the file just changed.
            content = picture_bytes(contents[place])
            return digest_of(content), model_pixels(content, preprocess, draft=tower.lossy), False
    else:
        tokens = [tower.tokenize(text) for text in contents]
        by_length = defaultdict(list)  # texts of one length need no padding
        for place, (ids, _) in enumerate(tokens):
            by_length[len(ids)].append(place)
        budget = tower.batch_size * _TOKENS_PER_PICTURE
        batches = [
            batch
            for length, places in by_length.items()
            for batch in _split(places, batch_size or math.ceil(budget / length))
        ]

        def prepare(place: int) -> tuple[bytes, NDArray[Any], bool]:
            return digest_of(contents[place].encode()), *tokens[place]

    def work(places: Sequence[int]) -> Outcomes:
        outcomes: Outcomes = {}
        ready = {}
        for place in places:
            try:
                ready[place] = prepare(place)
            except Unreadable as error:
                outcomes[place] = str(error)
        if ready:
            vectors = unit_rows(tower.run(np.stack([given for _, given, _ in ready.values()])))
            for (place, (digest, _, cut)), vector in zip(ready.items(), vectors, strict=True):
                finite = np.isfinite(vector).all()
                outcomes[place] = Encoded(digest, vector, cut) if finite else "the model gave NaN"
        return outcomes

    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(work, batches)
    finally:
        pool.shutdown(cancel_futures=True)


def picture_bytes(content: Path | bytes) -> bytes:
    try:
        return content if isinstance(content, bytes) else content.read_bytes()
    except OSError as error:
        raise Unreadable(cause(error)) from error


def _split(places: Sequence[int], size: int) -> list[Sequence[int]]:
    return [places[start : start + size] for start in range(0, len(places), size)]
