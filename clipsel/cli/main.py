"""The entry point: the one place where an outcome becomes an exit code."""

import ctypes
import gc
import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import suppress

from clipsel.errors import ClipselError, InputError, cause

DONE = 0
GATE_FAILED = 1
BAD_INPUT = 2
UNAVAILABLE = 3
INTERRUPTED = 130  # as a shell reports Ctrl-C: 128 + SIGINT

_YOUNG_OBJECTS = 200_000  # imports and answers make many objects and hardly any garbage
_ENVIRONMENT = {
    "HF_HUB_VERBOSITY": "critical",
    "TRANSFORMERS_VERBOSITY": "error",
    # Idle threads sleep. By default they spin, which on a busy machine starves those with work.
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_THREAD_TIMEOUT": "4",
}


def run() -> None:
    # Other libraries' warnings are nothing that a user of this tool can act on.
    warnings.simplefilter("ignore")
    logging.getLogger().addHandler(logging.NullHandler())
    for name, value in _ENVIRONMENT.items():  # read once, as each library loads
        os.environ.setdefault(name, value)
    _fill_closed_streams()
    _tidy_up_on_signals()
    _set_c_exit_code(UNAVAILABLE)
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        code = main(sys.argv[1:])
    except KeyboardInterrupt:
        code = INTERRUPTED
    except Exception:  # Python's own code for this is 1, which would read as a failed gate
        with suppress(OSError):
            traceback.print_exc()
            print("error: internal error. Please report it with the lines above.", file=sys.stderr)
        code = UNAVAILABLE
    gc.freeze()  # or the interpreter would sift all of torch's objects as it exits
    _set_c_exit_code(code)
    sys.exit(code)


def main(arguments: Sequence[str]) -> int:
    from clipsel.cli.commands import GateFailed, app
    from clipsel.cli.streams import tell

    try:
        app(list(arguments), prog_name="clipsel")
    except SystemExit as stop:
        if stop.code == GATE_FAILED:  # typer's code for a closed pipe, and for an abort
            return DONE if isinstance(stop.__context__, BrokenPipeError) else UNAVAILABLE
        return int(stop.code or DONE)
    except GateFailed as failure:
        for gate in failure.args:
            tell(f"gate failed: {gate}")
        return GATE_FAILED
    except ClipselError as error:
        tell(f"error: {error}")
        return BAD_INPUT if isinstance(error, InputError) else UNAVAILABLE
    except (OSError, MemoryError) as error:
        tell(f"error: the disk or the memory gave out ({cause(error)})")
        return UNAVAILABLE
    return DONE


def _fill_closed_streams() -> None:
    """Open the closed streams, or the first file would take a number and get what is printed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115


def _tidy_up_on_signals() -> None:
    """A cancelled job and a closed terminal end as Ctrl-C does. Under nohup the run goes on."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number is not None and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


def _set_c_exit_code(code: int) -> None:
    """Whatever C's exit() is called with from now on, the process ends with this code.

    OpenBLAS and OpenMP call exit(1) when memory runs out, which would read as a failed gate.
    """
    if os.name == "posix":
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(code), None)  # the last one runs first
