"""Sharing the cores while fitting."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

Task = TypeVar("Task")
Result = TypeVar("Result")


@contextmanager
def torch_alone() -> Iterator[None]:
    """numpy gets one thread: its idle ones spin after each product, and would starve torch's."""
    # The limit holds for the whole process, so two threads could not both undo it.
    is_main = threading.current_thread() is threading.main_thread()
    with threadpool_limits({"libscipy_openblas": 1}) if is_main else nullcontext():
        yield


def side_by_side(work: Callable[[Task], Result], tasks: Sequence[Task], most: int) -> list[Result]:
    """A fit is many small steps, so one task on each core beats all cores on one task."""
    cores = torch.get_num_threads()
    workers = max(1, min(cores, most, len(tasks)))
    share = cores // workers
    try:
        with ThreadPoolExecutor(workers, "clipsel", torch.set_num_threads, (share,)) as pool:
            return list(pool.map(work, tasks))
    finally:
        torch.set_num_threads(cores)  # it also sets the number for threads that start later
