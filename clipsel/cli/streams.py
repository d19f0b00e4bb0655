"""Sends results to stdout, and progress and notes to stderr."""

import errno
import logging
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from typing import TextIO

import typer

from clipsel.errors import UnavailableError, cause, temporary_space
from clipsel.files import plain
from clipsel.items import Skip
from clipsel.log import Progress
from clipsel.render import documents, terminal
from clipsel.results import Answer, Comparison

Ask = Callable[..., Comparison]

_SPOOL_BYTES = 2**24  # more held-back output goes to a file, so memory does not follow the batch
_ROW_WRITERS = {"json": documents.json_rows, "csv": documents.csv_rows}
_log = logging.getLogger("clipsel")


def emit(result: str | bytes) -> bool:
    """Print a result, and say whether anyone still reads. After `| head`, gates still decide.

    Text takes the encoding of stdout. Bytes are UTF-8, and stay so.
    """
    try:
        if not hasattr(sys.stdout, "buffer"):  # a StringIO, or a notebook's stream
            sys.stdout.write(result if isinstance(result, str) else result.decode())
        elif isinstance(result, str):
            sys.stdout.buffer.write(result.encode(sys.stdout.encoding, "backslashreplace"))
        else:
            sys.stdout.buffer.write(result)
        sys.stdout.flush()
    except OSError as error:
        _discard(sys.stdout)
        is_closed_on_windows = sys.platform == "win32" and error.errno == errno.EINVAL
        if not (isinstance(error, BrokenPipeError) or is_closed_on_windows):
            raise UnavailableError(f"cannot write the result: {cause(error)}") from error
        return False
    return True


def note(lines: Sequence[str]) -> None:
    """Print these lines on stderr, unless the run is quiet."""
    for line in lines:
        _log.warning(line)


def tell(line: str) -> None:
    try:
        print(plain(line), file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


@contextmanager
def working(quiet: bool, *, bar: bool = True) -> Iterator[Progress | None]:
    """Show notes from now on, and on a terminal a progress bar while the block runs."""
    _log.handlers = [logging.NullHandler() if quiet else _Notes()]
    _log.propagate = False
    shown = bar and not quiet and sys.stderr.isatty()
    if not shown:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # What a library prints must not end up in the result.
    progress_bar = _progress_bar() if shown else nullcontext()
    with redirect_stdout(sys.stderr), progress_bar as progress:
        yield progress


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    from rich.console import Console
    from rich.progress import BarColumn, TimeElapsedColumn
    from rich.progress import Progress as Bars

    columns = "{task.description}", BarColumn(), "{task.fields[count]}", TimeElapsedColumn()
    with Bars(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None, count="")

        def show(stage: str, done: int, total: int | None) -> None:
            bar.tasks[0].total = total  # update() cannot set it back to unknown
            count = f"{done:,}/{total:,}" if total else ""
            bar.update(task, description=stage, completed=done, count=count)

        yield show


def _discard(stream: TextIO) -> None:
    """Silence a stream, or the interpreter would try it again as it exits, and fail loudly."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def answer_whole(ask: Ask, form: str, quiet: bool) -> Comparison:
    """Hold the output back until the run is through, so that an error leaves no half of it."""
    rows = _ROW_WRITERS.get(form, terminal.table_rows)
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:

        def write(answers: list[Answer]) -> None:
            with temporary_space():
                pickle.dump(rows(answers, first=not spool.tell()), spool)
                spool.flush()  # or a full disk would show only once the printing has begun

        with working(quiet) as progress:
            result = ask(on_answers=write, progress=progress)
        if form == "json":
            emit(documents.before_answers(result))
        end = spool.tell()
        spool.seek(0)
        while spool.tell() < end:
            emit(pickle.load(spool))
    if form == "json":
        emit(b"]}\n")
    elif form != "csv":
        emit(terminal.text(result))
    return result


def answer_in_lines(ask: Ask, quiet: bool, *, only_prints: bool) -> Comparison:
    """Give each query its line at once: the answer, or why there is none.

    A run that only prints ends when its reader has gone, since its input may be endless.
    """
    stdout = sys.stdout

    def write(values: Sequence[object]) -> None:
        lines = b"".join(documents.encode(value) + b"\n" for value in values)
        with redirect_stdout(stdout):
            is_read = emit(lines)
        if only_prints and not is_read:
            raise typer.Exit

    def refuse(skip: Skip) -> None:
        write([{"item": skip.item, "answer": None, "error": skip.reason}])

    with working(quiet, bar=not stdout.isatty()) as progress:  # it would draw over the lines
        return ask(on_answers=write, on_unanswered=refuse, progress=progress)
