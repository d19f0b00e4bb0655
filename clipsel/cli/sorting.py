"""The command that sorts an unlabelled pile."""

from typing import Any

import clipsel
from clipsel import settings
from clipsel.cli.options import CSV, REPORT, Items, flag, pop_form, takes
from clipsel.cli.streams import emit, note, working
from clipsel.render import sorting, wording
from clipsel.render.piles import Outputs

SORT_EXAMPLE = "pile/ --answers a.csv --review --copy-to sorted/"


@takes(
    settings.FindOptions,
    labels=flag("--label -l NAME[=WORDS]", "A kind to start from.", list[str]),
    answers=flag("--answers FILE.csv", "Your names for some of the items."),
    review=flag("--review", "Ask in a page on this machine.", bool),
    port=flag("--port", "The page's port, for a tunnel.", int),
    ask=flag("--ask", "Add N rows to the answers, to fill in.", int),
    copy_to=flag("--copy-to DIR", "Copy the files here, into a folder for each name."),
    output=flag("--output -o FILE", "Write a mask for new items."),
    report=REPORT,
    csv=CSV,
)
def sort(pile: Items, *, quiet: bool = False, **options: Any) -> None:
    """Sort an unlabelled pile: name a few items, and the rest follow."""
    form = pop_form(options)
    with working(quiet) as progress:
        result = clipsel.sort(*pile, progress=progress, **options)
    outputs = Outputs(*map(options.get, ("answers", "copy_to", "report", "output")))
    steps = sorting.sorting_written(result, outputs)
    if options.get("ask"):
        added = f"Added {wording.counted(result.asked, 'question')} to {outputs.answers}."
        steps.append(f"{added} Write a name as each label, and run this again.")
    elif options.get("review"):
        steps.append(f"Your labels are in {outputs.answers}, and the same command goes on.")
    elif result.accuracy is None or result.unsorted:
        flags = "--review" if outputs.answers else "--answers answers.csv --review"
        steps.append(f"To name some items in your browser, run this with {flags}.")
    if form == "csv":
        for part in sorting.sorting_csv(result.answers):
            emit(part)
        note([*sorting.sorting_summary(result), *steps])
    elif form == "json":
        emit(sorting.sorting_json(result))
    else:
        emit(sorting.sorting_text(result, steps + sorting.how_to_get(result, outputs)))
    note(wording.omissions(result.skipped, result.truncated))
