"""Processes that decode pictures for a GPU. As many threads would wait for the interpreter."""

import os
import pickle
import signal
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

from joblib.externals import loky

from clipsel.decoding import pictures
from clipsel.encoders.open_clip.inputs import Inputs
from clipsel.errors import UnavailableError

_IDLE_SECONDS = 60


class Decoders:
    """They start afresh, without the caller's script. Threads may share them."""

    def __init__(self, count: int) -> None:
        self._pool = loky.ProcessPoolExecutor(
            count,
            timeout=_IDLE_SECONDS,
            initializer=_start,
            initargs=(loky.backend.get_context().Lock(),),
            env={"OPENBLAS_NUM_THREADS": "1"},  # numpy would start a thread for each core
        )

    def run(self, decode: Callable[[Any], Inputs], contents: Any) -> Inputs:
        """The pixels come back through a file: reading them from a pipe keeps the caller busy."""
        with tempfile.TemporaryDirectory(prefix="clipsel-") as folder:
            path = Path(folder, "pixels")
            try:
                self._pool.submit(_decode_to, path, os.getcwd(), decode, contents).result()
            except loky.BrokenProcessPool as error:
                decoders.cache_clear()
                raise UnavailableError(
                    "a process that decodes pictures was killed, perhaps for lack of memory"
                ) from error
            with path.open("rb") as file:
                return Inputs(*pickle.load(file))


@cache
def decoders(count: int) -> Decoders:
    return Decoders(count)


if hasattr(os, "register_at_fork"):  # they are no children of a forked process
    os.register_at_fork(after_in_child=decoders.cache_clear)


def _start(lock: AbstractContextManager[object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches all; the caller's process reports
    pictures.share_large_picture_lock(lock)


def _decode_to(path: Path, here: str, decode: Callable[[Any], Inputs], contents: Any) -> None:
    os.chdir(here)  # the caller may have moved since this process started
    with path.open("wb") as file:
        pickle.dump(decode(contents), file, pickle.HIGHEST_PROTOCOL)
