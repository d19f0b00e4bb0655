"""The failures that are not bugs. Each message names the cause and the way out."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


class ClipselError(Exception):
    """Base of clipsel's own errors."""


class InputError(ClipselError, ValueError):
    """Bad usage or input."""


class UnavailableError(ClipselError, RuntimeError):
    """The model, a device, the disk or an optional package is not available."""


class Unreadable(ClipselError):
    """One item cannot be used. The run goes on without it and reports this reason."""


def cause(error: BaseException) -> str:
    """Say in one line what a library's exception was about."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import into an error that names the extra to install."""
    try:
        yield
    except ImportError as error:
        raise UnavailableError(
            f"{purpose} needs the extra clipsel[{extra}]: "
            f"run pip install '.[{extra}]' in clipsel's source folder ({cause(error)})"
        ) from error


@contextmanager
def temporary_space() -> Iterator[None]:
    """Name the temporary folder if it has no room for what the block writes there."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise UnavailableError(
            f"cannot write to the temporary folder {tempfile.gettempdir()} ({cause(error)}): "
            "free some room there, or set TMPDIR to another folder"
        ) from error
