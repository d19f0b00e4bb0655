"""The commands. A flag is the keyword of the same name in the command's Python function."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer
from typer import Argument, Option

import clipsel
from clipsel import settings
from clipsel.cli import piles, sorting
from clipsel.cli.options import (
    CSV,
    ITEMS,
    REPORT,
    GroupedCommand,
    Items,
    flag,
    paths,
    pop_form,
    takes,
)
from clipsel.cli.streams import answer_in_lines, answer_whole, emit, note, working
from clipsel.errors import InputError
from clipsel.render import documents, terminal, wording

_PLAIN: dict[str, Any] = {"rich_markup_mode": None, "no_args_is_help": True}

Classes = Annotated[list[str], paths("A folder or file for each class, or one that has them all.")]
Queries = Annotated[list[str] | None, paths(f"{ITEMS}; - for paths on stdin.")]
VectorOutput = Annotated[
    str, Option("--output", "-o", metavar="FILE", help="A .npz, .npy or .parquet file.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

_LABELS = flag("--label -l [CLASS=]WORDS", "Words for a class; one for each.", list[str])
_MASK = flag("--mask -m FILE", "A mask from score.")

app = typer.Typer(
    pretty_exceptions_enable=False,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    **_PLAIN,
)
cache = typer.Typer(help="Show or clear the cache.", **_PLAIN)
app.add_typer(cache, name="cache")


class GateFailed(Exception):
    """The work was done, and its result is not what the caller demands."""


@app.callback(invoke_without_command=True)
def _main(version: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    """Find the CLIP dimensions that answer your question, and learn how well they do."""
    if version:
        emit(f"clipsel {clipsel.__version__}\n")
        raise typer.Exit


@app.command(cls=GroupedCommand, epilog="photos/ -o mask.json")
@takes(
    settings.ScoreOptions,
    output=flag("--output -o FILE", "The mask. [default: <a>-vs-<b>.mask.json]"),
    labels=_LABELS,
    test=flag("--test SOURCE", "Labelled items to judge the mask on as well."),
    suspects=flag("--suspects FILE.csv", "Write every label that looks wrong."),
    relabel=flag("--relabel FILE.csv", "Take the labels of such a file, corrected.", list[str]),
    report=REPORT,
)
def score(sources: Classes, **options: Any) -> None:
    """Make a mask from examples, and say how often it is right."""
    _check_gates(_run(clipsel.score, *sources, save=True, **options).failed_gates)


@app.command(cls=GroupedCommand, epilog="new_photos/ --mask mask.json")
@takes(
    settings.CompareOptions,
    mask=_MASK,
    examples=flag("--examples -e SOURCE", "Examples of a class, or of several.", list[str]),
    labels=_LABELS,
    texts=flag("--text -t TEXT", "A query typed in place.", list[str]),
    copy_to=flag("--copy-to DIR", "Copy each file into a subfolder for its answer."),
    report=REPORT,
    csv=CSV,
    jsonl=flag("--jsonl", "Print each answer at once, as a line of JSON.", bool),
)
def compare(queries: Queries = None, **options: Any) -> None:
    """Answer "kitten or puppy?" from a mask, examples or labels."""
    form = pop_form(options)
    quiet = options.pop("quiet", False)
    ask = partial(clipsel.compare, *queries or (), **options)
    if form == "jsonl":
        only_prints = options.keys().isdisjoint(["copy_to", "report", "expect", "config"])
        result = answer_in_lines(ask, quiet, only_prints=only_prints)
    else:
        result = answer_whole(ask, form, quiet)
    notes = wording.omissions(result.skipped, result.truncated)
    if form in ("csv", "jsonl"):  # the table and the JSON document say these themselves
        notes += [f"Label next: {wording.named(s.item, s.text)}" for s in result.label_next]
        notes += wording.share_notes(result)
    note(notes)
    if result.unanswered:
        first = result.unanswered[0]
        raise InputError(f"{len(result.unanswered)} could not be answered, first {first}")
    _check_gates(result.failed_gates)


app.command(cls=GroupedCommand, epilog=piles.FIND_EXAMPLE)(piles.find)
app.command(cls=GroupedCommand, epilog=sorting.SORT_EXAMPLE)(sorting.sort)


@app.command(cls=GroupedCommand, epilog="test_photos/ --mask mask.json --min-recall 0.9")
@takes(
    settings.EvaluateOptions,
    baseline=flag("--baseline FILE", "Another mask to measure on the same items."),
    report=REPORT,
)
def evaluate(
    sources: Classes,
    mask: Annotated[str, Option("--mask", "-m", metavar="FILE", help="A mask from score.")],
    **options: Any,
) -> None:
    """Measure a mask on labelled items."""
    _check_gates(_run(clipsel.evaluate, *sources, mask=mask, **options).failed_gates)


@app.command(cls=GroupedCommand, epilog="photos/")
@takes(
    settings.ReadingOptions,
    words=flag("--words -w WORDS", "A word or phrase of your own to test.", list[str]),
)
def explain(sources: Classes, **options: Any) -> None:
    """Say in words what tells the classes apart, and find shortcuts."""
    _run(clipsel.explain, *sources, **options)


@app.command(cls=GroupedCommand, epilog="photos/ -o vectors.npz")
@takes(settings.EmbedOptions)
def embed(sources: Items, output: VectorOutput, **options: Any) -> None:
    """Export unit vectors, with their names and labels."""
    result = _run(clipsel.embed, *sources, output=output, **options)
    note(wording.omissions(result.skipped, result.truncated))


@app.command(cls=GroupedCommand, epilog="mask.json vectors.npz -o small.npz")
@takes(
    settings.ApplyOptions,
    pair=flag("--pair A B", "Which two classes, if there are more.", tuple[str, str]),
)
def apply(
    mask: Annotated[str, Argument(help="A mask from score.")],
    vectors: Annotated[list[str], paths("Vector files, or folders of them.")],
    output: VectorOutput,
    **options: Any,
) -> None:
    """Cut stored vectors down to a mask."""
    result = _run(clipsel.apply, mask, *vectors, output=output, **options)
    note(wording.omissions(result.skipped, result.truncated))


@app.command(cls=GroupedCommand, epilog="last_week/ this_week/")
@takes(settings.DriftOptions, mask=_MASK, report=REPORT)
def drift(
    reference: Annotated[str, Argument(help="The data as it was.")],
    new: Annotated[str, Argument(help="The data as it is now.")],
    **options: Any,
) -> None:
    """Test whether the data has changed. Exits 1 if so."""
    result = _run(clipsel.drift, reference, new, **options)
    if result.drift or result.failed_gates:
        raise GateFailed(*result.failed_gates)


@cache.command()
def info(json: Json = False) -> None:
    """Show where the cache is and what it holds."""
    _show("cache", clipsel.cache_info(), json)


@cache.command()
def clear(
    everything: Annotated[bool, Option("--all", help="Remove the prepared models too.")] = False,
    json: Json = False,
) -> None:
    """Remove the cached vectors."""
    _show("cache", clipsel.cache_clear(everything=everything), json)


def _run(function: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    """Call a command's function, and print its result."""
    json = options.pop("json", False)
    with working(options.pop("quiet", False)) as progress:
        result = function(*inputs, progress=progress, **options)
    _show(function.__name__, result, json)
    return result


def _show(command: str, result: Any, json: bool) -> None:
    emit(documents.document(command, result) if json else terminal.text(result))


def _check_gates(failed: list[str]) -> None:
    if failed:
        raise GateFailed(*failed)
