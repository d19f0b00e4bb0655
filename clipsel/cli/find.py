"""The command `find`, and what it prints."""

from collections.abc import Iterator
from typing import Annotated, Any
from urllib.parse import urlsplit

from msgspec.structs import astuple
from typer import Argument, Option

import clipsel
from clipsel.cli.options import Json, Quiet, Report, with_settings
from clipsel.cli.streams import emit, log, tell, working
from clipsel.errors import InputError
from clipsel.files import csv_text, guarded, plain
from clipsel.render import documents, wording
from clipsel.results import Found, Match
from clipsel.settings import FindOptions

_SHOWN_CHARACTERS = 100  # of a text
_SCREEN_LINES = 30


@with_settings(FindOptions)
def find(
    pile: Annotated[list[str], Argument(help="Folders, tables, files of lines or vectors.")],
    label: Annotated[
        list[str] | None, Option("--label", "-l", metavar="[NAME=]WORDS", help="What you want.")
    ] = None,
    examples: Annotated[
        list[str] | None, Option("--examples", "-e", metavar="SOURCE", help="Items that you want.")
    ] = None,
    answers: Annotated[
        str | None, Option(metavar="FILE.csv", help="Your yes or no for some of the items.")
    ] = None,
    review: Annotated[bool, Option("--review", help="Ask in a page on this machine.")] = False,
    ask: Annotated[int, Option(metavar="N", help="Add N rows to the answers, to fill in.")] = 0,
    top: Annotated[int | None, Option(metavar="N", help="Return the N best items.")] = None,
    min_precision: Annotated[
        float | None, Option(metavar="X", help="Cut where this share (0 to 1) should be right.")
    ] = None,
    copy_to: Annotated[str | None, Option(metavar="DIR", help="Copy the matches here.")] = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Write a mask for new items.")
    ] = None,
    report: Report = None,
    json: Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Get one thing out of an unsorted pile, from words or a few examples."""
    if json and csv:
        raise InputError("--json and --csv both go to stdout: give one of them")
    with working(quiet) as progress:
        found = clipsel.find(
            *pile,
            labels=label or (),
            examples=examples or (),
            answers=answers,
            ask=ask,
            review=review and _tell_address,
            top=top,
            min_precision=min_precision,
            copy_to=copy_to,
            report=report,
            output=output,
            progress=progress,
            **options,
        )
    steps = [f"Wrote the mask {output}."] if output else []
    if ask:
        added = f"Added {wording.counted(found.asked, 'question')} to {answers}."
        steps.append(f"{added} Write yes or no as each label, and run this again.")
    elif found.stage in ("ranked", "cut"):
        flags = "--review" if answers else "--answers answers.csv --review"
        steps.append(f"To answer some questions in your browser, run this with {flags}.")
    if json:
        emit(documents.document("find", vars(found), "mask"))
    elif csv:
        cells = (
            [guarded(c) if isinstance(c, str) else c for c in astuple(m)] for m in found.matches
        )
        emit(csv_text([Match.__struct_fields__, *cells]).encode())
    else:
        emit("".join(plain(line) + "\n" for line in _lines(found, steps)))
    summary = [*wording.found_summary(found), *steps] if csv else []
    for note in [*summary, *wording.omissions(found.skipped, found.truncated)]:
        log.warning(note)


def _tell_address(address: str) -> None:
    port = urlsplit(address).port
    tell(f"Open {address}")
    tell(f"From another machine, first run: ssh -L {port}:127.0.0.1:{port} THIS_HOST")
    tell("Each answer is saved at once. Press Finish there, or Ctrl-C here, for the result.")


def _lines(found: Found, steps: list[str]) -> Iterator[str]:
    yield from wording.found_summary(found)
    if found.matches:
        yield from ["", f"{'score' if found.stage == 'ranked' else 'probability':>11}  item"]
    for each in found.matches:
        chance = each.probability
        figure = f"{each.score:.1f}" if chance is None else f"{min(chance, 0.99):.0%}"
        figure = "checked" if each.checked else figure
        yield f"{figure:>11}  {each.item}  {(each.text or '')[:_SHOWN_CHARACTERS]}".rstrip()
    # The first lines of a long list have scrolled away.
    ending = [*(wording.found_summary(found) if len(found.matches) > _SCREEN_LINES else []), *steps]
    yield from ["", *ending] if ending else []
