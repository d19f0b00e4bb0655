"""A tower is one side of a model on some engine. Pictures and texts are fed to it on all cores."""

import math
import os
import pickle
import signal
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clipsel.decoding import Preprocess
from clipsel.encoders.encoder import Encoded, Outcomes, read_picture
from clipsel.encoders.tokenizer import UNREADABLE, Tokenizer
from clipsel.errors import UnavailableError, Unreadable, temporary_space
from clipsel.hardware import thread_pool, usable_cores
from clipsel.items import Indices, Modality, split, unit_rows

GRAPH_FILE = "graph.onnx"
_LEAST_PICTURES_FOR_PROCESSES = 1024  # fewer are done before those have started
_IDLE_SECONDS = 60  # decoding processes outlast the pause between chunks, but not a long one


class Tower(ABC):
    on_gpu = False
    # On a CPU each core takes its own batches, and small ones spread the work evenly.
    batch_pictures = 4
    batch_tokens = 512
    length_step = 1  # above 1, texts are padded with zeros to a multiple of it, to share batches

    def __init__(self, folder: Path, *, draft: bool) -> None:
        self._folder = folder
        self.draft = draft  # large pictures are shrunk the quick way

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self._folder)

    @abstractmethod
    def run(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        """Turn pixels [B, H, W, 3] or token ids [B, L] into features [B, D], from any thread."""


class Inputs(NamedTuple):
    """A batch of N items, with their W windows in order."""

    places: list[int]  # [N], among the contents that were asked for
    digests: list[bytes]  # [N], empty but for a picture's bytes
    cut: list[bool]  # [N]
    counts: Indices  # [N], of windows
    windows: NDArray[Any]  # pixels [W, height, width, 3], or token ids [W, L]
    unread: dict[int, str]  # by place: why an item is not among them


def encode(
    tower: Tower,
    modality: Modality,
    contents: Sequence[Any],
    preprocess: Preprocess | None,
    batch_size: int | None = None,
    threads: int | None = None,
) -> Iterator[Outcomes]:
    """Each thread decodes and runs its own batches, so decoding overlaps inference."""
    threads = threads or usable_cores()
    if modality == "text" or preprocess is None:
        batches = list(_text_inputs(tower, contents, batch_size))
        # A GPU takes one batch at a time, and the texts need no more work.
        return _on_threads(partial(_run, tower), batches, 1 if tower.on_gpu else threads)
    # Each core gets as many batches as the others, so that none idles at the end.
    per_core = max(1, math.ceil(len(contents) / threads))
    turns = 1 if tower.on_gpu else math.ceil(per_core / tower.batch_pictures)
    size = batch_size or min(tower.batch_pictures, math.ceil(per_core / turns))
    parts = [dict(part) for part in split(list(enumerate(contents)), size)]
    decode = partial(picture_inputs, preprocess=preprocess, draft=tower.draft)
    if tower.on_gpu and len(contents) >= _LEAST_PICTURES_FOR_PROCESSES:
        decode = partial(_in_a_process, _processes(threads), decode)
        threads *= 2  # a process has its next batch while the last one waits for the GPU

    def decode_and_run(part: dict[int, Any]) -> Outcomes:
        return _run(tower, decode(part), batch_size or tower.batch_pictures)

    return _on_threads(decode_and_run, parts, threads)


def _on_threads(
    work: Callable[[Any], Outcomes], batches: Sequence[Any], threads: int
) -> Iterator[Outcomes]:
    if len(batches) == 1 or threads == 1:
        yield from map(work, batches)
    else:
        yield from thread_pool(threads).map(work, batches)


def picture_inputs(contents: dict[int, Any], preprocess: Preprocess, draft: bool) -> Inputs:
    from clipsel.decoding.pictures import model_windows

    read = {}
    digests = []
    unread = {}
    for place, content in contents.items():
        try:
            digest, picture = read_picture(content)
            read[place] = model_windows(picture, preprocess, draft=draft)
            digests.append(digest)
        except Unreadable as error:
            unread[place] = str(error)
    pixels = [each.pixels for each in read.values()]
    return Inputs(
        places=list(read),
        digests=digests,
        cut=[each.cut for each in read.values()],
        counts=np.array([len(each) for each in pixels], np.intp),
        windows=np.concatenate(pixels) if pixels else np.empty(0),
        unread=unread,
    )


def _text_inputs(tower: Tower, texts: Sequence[str], batch_size: int | None) -> Iterator[Inputs]:
    """A batch holds texts of one length, rounded up to a multiple of the tower's step."""
    tokens = tower.tokenizer(texts)
    step = tower.length_step
    context = tokens.ids.shape[1]
    steps = np.ceil(tokens.lengths / step).astype(int)
    lengths = np.minimum(context, steps * step)
    starts = np.cumsum(tokens.counts) - tokens.counts
    if tokens.unreadable.any():
        unread = dict.fromkeys(np.flatnonzero(tokens.unreadable).tolist(), UNREADABLE)
        yield Inputs([], [], [], counts=np.empty(0, np.intp), windows=np.empty(0), unread=unread)
    shapes = set(zip(tokens.counts.tolist(), lengths.tolist(), strict=True))
    for count, length in sorted(shapes):
        alike = np.flatnonzero((tokens.counts == count) & (lengths == length) & ~tokens.unreadable)
        rows = batch_size or tower.batch_tokens / length
        for places in split(alike, math.ceil(rows / count)):
            windows = starts[places, None] + np.arange(count)
            yield Inputs(
                places=places.tolist(),
                digests=[b""] * len(places),
                cut=tokens.cut[places].tolist(),
                counts=tokens.counts[places],
                windows=tokens.ids[windows.ravel(), :length].astype(np.int64),
                unread={},
            )


def _run(tower: Tower, inputs: Inputs, most_windows: int | None = None) -> Outcomes:
    """An item's vector is the mean direction of its windows'."""
    outcomes: Outcomes = dict(inputs.unread)
    if not inputs.places:
        return outcomes
    parts = split(inputs.windows, most_windows or len(inputs.windows))
    features = np.concatenate([tower.run(part) for part in parts])  # [W, D]
    vectors = unit_rows(features)
    if len(vectors) > len(inputs.places):
        starts = np.cumsum(inputs.counts) - inputs.counts
        vectors = unit_rows(np.add.reduceat(vectors, starts))  # [N, D]
    device = "cuda" if tower.on_gpu else "cpu"
    rows = zip(inputs.places, inputs.digests, vectors, inputs.cut, strict=True)
    for place, digest, vector, cut in rows:
        outcomes[place] = Encoded(digest, vector, cut, device)
    for row in np.flatnonzero(~np.isfinite(vectors.sum(axis=1))):
        outcomes[inputs.places[row]] = "the model gave NaN"
    return outcomes


@cache
def _processes(count: int) -> Any:
    """Start processes that decode for a GPU. As many threads would wait for the interpreter."""
    from joblib.externals import loky  # its processes start afresh, without the caller's script

    return loky.ProcessPoolExecutor(
        count,
        timeout=_IDLE_SECONDS,
        initializer=_start_process,
        initargs=(loky.backend.get_context().Lock(),),
        env={"OPENBLAS_NUM_THREADS": "1"},  # numpy would start a thread for each core
    )


if hasattr(os, "register_at_fork"):  # they are no children of a forked process
    os.register_at_fork(after_in_child=_processes.cache_clear)


def _in_a_process(processes: Any, decode: Callable[[Any], Inputs], contents: Any) -> Inputs:
    """The pixels come back through a file: reading them from a pipe keeps the caller busy."""
    with temporary_space(), tempfile.TemporaryDirectory(prefix="clipsel-") as folder:
        path = Path(folder, "pixels")
        try:
            processes.submit(_decode_to, path, os.getcwd(), decode, contents).result()
        except BrokenExecutor as error:
            _processes.cache_clear()
            raise UnavailableError(
                "a process that decodes pictures was killed, perhaps for lack of memory"
            ) from error
        with path.open("rb") as file:
            return Inputs(*pickle.load(file))


def _start_process(lock: AbstractContextManager[object]) -> None:
    from clipsel.decoding import pictures

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches all; the caller's process reports
    pictures.one_large_picture = lock


def _decode_to(path: Path, here: str, decode: Callable[[Any], Inputs], contents: Any) -> None:
    os.chdir(here)  # the caller may have moved since this process started
    with path.open("wb") as file:
        pickle.dump(decode(contents), file, pickle.HIGHEST_PROTOCOL)
