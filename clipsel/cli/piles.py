"""The commands that work on an unlabelled pile."""

from typing import Any

import clipsel
from clipsel import settings
from clipsel.cli.options import CSV, REPORT, Items, flag, pop_form, takes
from clipsel.cli.streams import emit, note, working
from clipsel.render import documents, piles, wording

FIND_EXAMPLE = 'pile/ --label "a metal can" --answers a.csv --review'


@takes(
    settings.FindOptions,
    labels=flag("--label -l [NAME=]WORDS", "What you want.", list[str]),
    examples=flag("--examples -e SOURCE", "Items that you want.", list[str]),
    answers=flag("--answers FILE.csv", "Your yes or no for some of the items."),
    review=flag("--review", "Ask in a page on this machine.", bool),
    port=flag("--port", "The page's port, for a tunnel.", int),
    ask=flag("--ask", "Add N rows to the answers, to fill in.", int),
    top=flag("--top", "Return the N best items.", int),
    min_precision=flag("--min-precision", "Cut where this share (0 to 1) should be right.", float),
    copy_to=flag("--copy-to DIR", "Copy the matches here."),
    output=flag("--output -o FILE", "Write a mask for new items."),
    report=REPORT,
    csv=CSV,
)
def find(pile: Items, *, quiet: bool = False, **options: Any) -> None:
    """Get one thing out of an unsorted pile, by words or examples."""
    form = pop_form(options)
    with working(quiet) as progress:
        found = clipsel.find(*pile, progress=progress, **options)
    outputs = _outputs(options)
    steps = piles.found_written(found, outputs)
    if options.get("ask"):
        added = f"Added {wording.counted(found.asked, 'question')} to {outputs.answers}."
        steps.append(f"{added} Write yes or no as each label, and run this again.")
    elif options.get("review"):
        steps.append(f"Your answers are in {outputs.answers}, and the same command goes on.")
    elif found.stage in ("ranked", "cut"):
        steps.append(_invitation(outputs))
    if form == "csv":
        emit(piles.matches_csv(found.matches))
        note([*piles.found_summary(found), *steps])
    elif form == "json":
        emit(documents.document("find", found))
    else:
        emit(piles.found_text(found, steps))
    note(wording.omissions(found.skipped, found.truncated))


def _outputs(options: dict[str, Any]) -> piles.Outputs:
    return piles.Outputs(*map(options.get, ("answers", "copy_to", "report", "output")))


def _invitation(outputs: piles.Outputs) -> str:
    flags = "--review" if outputs.answers else "--answers answers.csv --review"
    return f"To answer some questions in your browser, run this with {flags}."
