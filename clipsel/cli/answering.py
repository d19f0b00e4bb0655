"""Printing compare's answers, whose number has no bound."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout

import typer

from clipsel.cli.streams import emit, working
from clipsel.items import Skip
from clipsel.render.answers import Layout
from clipsel.render.documents import encode
from clipsel.results.comparison import Answer, Comparison

Ask = Callable[..., Comparison]

_SPOOL_BYTES = 2**24


def answer_whole(ask: Ask, layout: Layout, quiet: bool) -> Comparison:
    """The output is held back until the run is through, so that an error leaves no half of it."""
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:

        def write(answers: list[Answer]) -> None:
            spool.write(layout.rows(answers, first=not spool.tell()))

        with working(quiet) as progress:
            result = ask(on_answers=write, progress=progress)
        head, tail = layout.frame(result)
        emit(head)
        spool.seek(0)
        while block := spool.read(_SPOOL_BYTES):
            emit(block)
        emit(tail)
    return result


def answer_in_lines(ask: Ask, quiet: bool, *, only_prints: bool) -> Comparison:
    """Give each query its line at once: the answer, or why there is none.

    A run that only prints ends when its reader has gone, since its input may be endless.
    """
    stdout = sys.stdout

    def write(values: Sequence[object]) -> None:
        with redirect_stdout(stdout):
            is_read = emit(b"".join(encode(value) + b"\n" for value in values))
        if only_prints and not is_read:
            raise typer.Exit

    def refuse(skip: Skip) -> None:
        write([{"item": skip.item, "answer": None, "error": skip.reason}])

    with working(quiet, bar=not stdout.isatty()) as progress:  # it would draw over the lines
        return ask(on_answers=write, on_unanswered=refuse, progress=progress)
