"""The commands."""

import sys
from functools import partial
from typing import Annotated, Any

import typer
from typer import Argument, Option

import clipsel
from clipsel import settings
from clipsel.cli.find import find
from clipsel.cli.options import (
    Classes,
    GroupedCommand,
    Json,
    Labels,
    MaskFile,
    Quiet,
    Report,
    VectorOutput,
    with_settings,
)
from clipsel.cli.streams import answer_in_lines, answer_whole, emit, log, working
from clipsel.errors import InputError
from clipsel.render import documents, wording
from clipsel.render.answers import CsvLayout, JsonLayout, TableLayout
from clipsel.results import CacheInfo, Export

_PLAIN: dict[str, Any] = {
    "rich_markup_mode": None,
    "no_args_is_help": True,
    "add_completion": False,
}

app = typer.Typer(
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    **_PLAIN,
)
cache = typer.Typer(help="Show or clear the cache.", **_PLAIN)
app.add_typer(cache, name="cache")


class GateFailed(Exception):
    """The work was done, and its result is not what the caller demands."""


def _show_version(asked: bool) -> None:
    if asked:
        emit(f"clipsel {clipsel.__version__}\n")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find the CLIP dimensions that answer your question, and learn how well they do."""


@app.command(cls=GroupedCommand, epilog="photos/ -o mask.json")
@with_settings(settings.ScoreOptions)
def score(
    sources: Classes,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="The mask. [default: <a>-vs-<b>.mask.json]"),
    ] = None,
    label: Labels = None,
    test: Annotated[
        str | None, Option(metavar="SOURCE", help="Labelled items to judge the mask on as well.")
    ] = None,
    suspects: Annotated[
        str | None, Option(metavar="FILE.csv", help="Write every label that looks wrong.")
    ] = None,
    relabel: Annotated[
        list[str] | None,
        Option(metavar="FILE.csv", help="Take the labels of such a file, corrected."),
    ] = None,
    report: Report = None,
    json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Make a mask from labelled examples, and say how often it is right."""
    with working(quiet) as progress:
        result = clipsel.score(
            *sources,
            labels=label or (),
            output=output,
            save=True,
            test=test,
            suspects=suspects,
            relabel=relabel,
            report=report,
            progress=progress,
            **options,
        )
    from clipsel.render.terminal import score_text

    emit(documents.score_document(result) if json else score_text(result))
    if result.failed_gates:
        raise GateFailed(*result.failed_gates)


@app.command(cls=GroupedCommand, epilog="new_photos/ --mask mask.json")
@with_settings(settings.CompareOptions)
def compare(
    queries: Annotated[
        list[str] | None,
        Argument(
            help="Pictures, folders, tables, files of lines or vectors; - for paths on stdin."
        ),
    ] = None,
    mask: MaskFile = None,
    examples: Annotated[
        list[str] | None,
        Option(
            "--examples",
            "-e",
            metavar="SOURCE",
            help="Examples of a class, or a folder of classes.",
        ),
    ] = None,
    label: Labels = None,
    text: Annotated[
        list[str] | None, Option("--text", "-t", help="A query typed in place.")
    ] = None,
    report: Report = None,
    json: Json = False,
    jsonl: Annotated[
        bool, Option("--jsonl", help="Print each answer at once, as a line of JSON.")
    ] = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    copy_to: Annotated[
        str | None, Option(metavar="DIR", help="Copy each file into a subfolder for its answer.")
    ] = None,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Answer "kitten or puppy?" from a mask, examples or labels."""
    if json + jsonl + csv > 1:
        raise InputError("--json, --jsonl and --csv all go to stdout: give one of them")
    ask = partial(
        clipsel.compare,
        *queries or (),
        texts=text or (),
        mask=mask,
        examples=examples or (),
        labels=label or (),
        copy_to=copy_to,
        report=report,
        **options,
    )
    layout = JsonLayout() if json else CsvLayout() if csv else TableLayout(sys.stdout.encoding)
    if jsonl:
        only_prints = not (copy_to or report or options["expect"] or options["config"])
        result = answer_in_lines(ask, quiet, only_prints=only_prints)
    else:
        result = answer_whole(ask, layout, quiet)
    notes = wording.omissions(result.skipped, result.truncated)
    if csv or jsonl:  # the table and the JSON document say these themselves
        notes += [f"Label next: {wording.named(s.item, s.text)}" for s in result.label_next]
        notes += wording.share_notes(result)
    for note in notes:
        log.warning(note)
    if result.unanswered:
        first = result.unanswered[0]
        raise InputError(
            f"{len(result.unanswered)} could not be answered, first {first.item}: {first.reason}"
        )
    if result.failed_gates:
        raise GateFailed(*result.failed_gates)


app.command(cls=GroupedCommand, epilog='pile/ --label "a metal can" --answers a.csv --review')(find)


@app.command(cls=GroupedCommand, epilog="test_photos/ --mask mask.json --min-recall 0.9")
@with_settings(settings.EvaluateOptions)
def evaluate(
    sources: Classes,
    mask: Annotated[str, Option("--mask", "-m", metavar="FILE", help="A mask from score.")],
    baseline: Annotated[
        str | None, Option(metavar="FILE", help="Another mask to measure on the same items.")
    ] = None,
    report: Report = None,
    json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Measure a mask on labelled items."""
    with working(quiet) as progress:
        result = clipsel.evaluate(
            *sources, mask=mask, baseline=baseline, report=report, progress=progress, **options
        )
    from clipsel.render.terminal import evaluation_text

    emit(documents.document("evaluate", result) if json else evaluation_text(result))
    if result.failed_gates:
        raise GateFailed(*result.failed_gates)


@app.command(cls=GroupedCommand, epilog="photos/")
@with_settings(settings.ReadingOptions)
def explain(
    sources: Classes,
    words: Annotated[
        list[str] | None, Option("--words", "-w", help="A word or phrase of your own to test.")
    ] = None,
    json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Say in words what tells the classes apart, and find shortcuts."""
    with working(quiet) as progress:
        result = clipsel.explain(*sources, words=words or (), progress=progress, **options)
    from clipsel.render.terminal import explanation_text

    emit(documents.document("explain", result) if json else explanation_text(result))


@app.command(cls=GroupedCommand, epilog="photos/ -o vectors.npz")
@with_settings(settings.EmbedOptions)
def embed(
    sources: Annotated[
        list[str], Argument(help="Pictures, folders, tables, files of lines or vectors.")
    ],
    output: VectorOutput,
    json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Export unit vectors, with their names and labels."""
    with working(quiet) as progress:
        result = clipsel.embed(*sources, output=output, progress=progress, **options)
    _show_export("embed", result, json)


@app.command(cls=GroupedCommand, epilog="mask.json vectors.npz -o small.npz")
@with_settings(settings.ApplyOptions)
def apply(
    mask: Annotated[str, Argument(help="A mask from score.")],
    vectors: Annotated[list[str], Argument(help="Vector files, or folders of them.")],
    output: VectorOutput,
    pair: Annotated[
        tuple[str, str] | None, Option(metavar="A B", help="Which two classes, if there are more.")
    ] = None,
    json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Cut stored vectors down to a mask."""
    with working(quiet) as progress:
        result = clipsel.apply(
            mask, *vectors, output=output, pair=pair, progress=progress, **options
        )
    _show_export("apply", result, json)


@app.command(cls=GroupedCommand, epilog="last_week/ this_week/")
@with_settings(settings.DriftOptions)
def drift(
    reference: Annotated[str, Argument(help="The data as it was.")],
    new: Annotated[str, Argument(help="The data as it is now.")],
    mask: MaskFile = None,
    report: Report = None,
    json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Test whether the data has changed. Exits 1 if so."""
    with working(quiet) as progress:
        result = clipsel.drift(
            reference, new, mask=mask, report=report, progress=progress, **options
        )
    from clipsel.render.terminal import drift_text

    emit(documents.document("drift", result) if json else drift_text(result))
    if result.drift:
        raise GateFailed


@cache.command()
def info(json: Json = False) -> None:
    """Show where the cache is and what it holds."""
    _show_cache(clipsel.cache_info(), json)


@cache.command()
def clear(
    everything: Annotated[bool, Option("--all", help="Remove the prepared models too.")] = False,
    json: Json = False,
) -> None:
    """Remove the cached vectors."""
    _show_cache(clipsel.cache_clear(everything=everything), json)


def _show_export(kind: str, result: Export, json: bool) -> None:
    for line in wording.omissions(result.skipped, result.truncated):
        log.warning(line)
    emit(documents.document(kind, result, "batch") if json else wording.exported(result) + "\n")


def _show_cache(found: CacheInfo, json: bool) -> None:
    emit(documents.document("cache", found) if json else wording.cache_summary(found) + "\n")
