"""The entry point: the one place where an outcome becomes an exit code."""

import gc
import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence

from clipsel.errors import ClipselError, InputError, cause

DONE, GATE_FAILED, BAD_INPUT, UNAVAILABLE, INTERRUPTED = 0, 1, 2, 3, 130

_YOUNG_OBJECTS = 200_000  # imports and answers make many objects and hardly any garbage


def run() -> None:
    # Other libraries' warnings are nothing that a user of this tool can act on.
    warnings.simplefilter("ignore")
    logging.getLogger().addHandler(logging.NullHandler())
    os.environ.setdefault("HF_HUB_VERBOSITY", "critical")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled job also tidies up
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        code = main(sys.argv[1:])
    except KeyboardInterrupt:
        code = INTERRUPTED
    except Exception:  # Python's own code for this is 1, which would read as a failed gate
        traceback.print_exc()
        print("error: internal error. Please report it with the lines above.", file=sys.stderr)
        code = UNAVAILABLE
    gc.freeze()  # or the interpreter would sift all of torch's objects as it exits
    sys.exit(code)


def main(arguments: Sequence[str]) -> int:
    from clipsel.cli.commands import GateFailed, app
    from clipsel.cli.streams import tell

    try:
        app(arguments, prog_name="clipsel")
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
