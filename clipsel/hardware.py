"""The cores and the GPU that this process may use."""

import ctypes
import sys
from functools import cache

from clipsel.errors import UnavailableError

_CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


@cache
def usable_cores() -> int:
    """Within the affinity mask and the container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def limit_torch_threads() -> None:
    """torch counts the host's cores, which starves it under a container's quota."""
    import torch

    if torch.get_num_threads() > usable_cores():
        torch.set_num_threads(usable_cores())


def resolve_device(wanted: str) -> str:
    """'cpu' or 'cuda:N'. Without a GPU driver, torch is not imported to find that out."""
    if wanted == "cpu":
        return "cpu"
    count, index = _gpu_count(), int(wanted.partition(":")[2] or 0)
    if index < count:
        return f"cuda:{index}"
    if wanted == "auto":
        return "cpu"
    raise UnavailableError(f"--device {wanted}: torch sees {count} CUDA GPU(s). Use --device cpu")


def _gpu_count() -> int:
    try:
        ctypes.CDLL(_CUDA_DRIVER)
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0
