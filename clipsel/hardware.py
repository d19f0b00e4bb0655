"""Finds the cores and the GPU that this process may use."""

import ctypes
import logging
import os
import re
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from clipsel.errors import UnavailableError, cause

_CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_GPU_LIBRARIES = re.compile("cuda|cublas|cudnn", re.IGNORECASE)

_log = logging.getLogger(__name__)


@cache
def usable_cores() -> int:
    """Count the cores within the affinity mask and the container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


@cache
def thread_pool(threads: int) -> ThreadPoolExecutor:
    """Return a pool whose threads start as needed, and then last: a GPU keeps state for each."""
    return ThreadPoolExecutor(threads, thread_name_prefix="clipsel")


if hasattr(os, "register_at_fork"):  # a forked process has none of those threads
    os.register_at_fork(after_in_child=thread_pool.cache_clear)


def limit_torch_threads() -> None:
    """torch counts the host's cores, which starves it under a container's quota."""
    import torch

    if torch.get_num_threads() > usable_cores():
        torch.set_num_threads(usable_cores())


@cache
def resolve_device(wanted: str) -> str:
    """Return 'cpu' or 'cuda:N'. Without a GPU driver, torch is not imported for that."""
    if wanted == "cpu":
        return "cpu"
    count = _gpu_count()
    index = int(wanted.partition(":")[2] or 0)
    if index < count:
        try:
            _try_gpu(f"cuda:{index}")
        except RuntimeError as error:  # it has no kernels in this torch, or is full or taken
            return give_up_gpu(wanted, error)
        return f"cuda:{index}"
    if wanted == "auto":
        return "cpu"
    raise UnavailableError(f"--device {wanted}: torch sees {count} CUDA GPU(s). Use --device cpu")


def give_up_gpu(wanted: str, error: BaseException) -> str:
    """Return 'cpu', unless a GPU was asked for by name."""
    if wanted != "auto":
        raise UnavailableError(
            f"--device {wanted}: the GPU cannot be used ({cause(error)}). Use --device cpu"
        ) from error
    _log.warning("The GPU cannot be used (%s): going on with the CPU.", cause(error))
    return "cpu"


def is_gpu_failure(error: BaseException) -> bool:
    """torch reports most of them as a plain RuntimeError, which names the library."""
    return isinstance(error, RuntimeError) and bool(_GPU_LIBRARIES.search(cause(error)))


def _try_gpu(device: str) -> None:
    import torch

    with warnings.catch_warnings(action="ignore"):  # torch's own advice takes a screen
        torch.ones(1, device=device).item()


def _gpu_count() -> int:
    try:
        ctypes.CDLL(_CUDA_DRIVER)
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0
