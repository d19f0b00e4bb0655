"""clipsel score."""

from collections.abc import Sequence
from typing import Unpack

from clipsel.embedding.embedder import Embedder
from clipsel.embedding.sources import Given, input_files, open_classes
from clipsel.files import StrPath, check_outputs, printable_path
from clipsel.items import Progress
from clipsel.mask import default_mask_path
from clipsel.results import Overall, Score
from clipsel.settings import Options, Settings, resolve_settings


def score(
    *sources: Given,
    labels: Sequence[str] = (),
    output: StrPath | None = None,
    save: bool = False,
    report: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Score:
    """Score every dimension, select a mask, and measure it on held-out examples.

    The mask is written to `output`, or with `save` to `<a>-vs-<b>.mask.json`.
    """
    settings = resolve_settings(options)
    opened, loose = open_classes(sources, settings)
    if save and output is None and len(opened) > 1:
        output = default_mask_path([source.label for source in opened])
    check_outputs([output, report], [options.get("config"), *input_files(opened)])
    embedder = Embedder(settings, progress)
    embedder.skip(loose)

    from clipsel.analysis.folds import LEAST_EXAMPLES  # torch, once the paths are known to be good
    from clipsel.api.examples import Gathered

    gathered = Gathered.of(opened, labels, LEAST_EXAMPLES, embedder, settings)
    if save and output is None:  # a labelled file names its classes only as it is read
        output = default_mask_path(gathered.classes)
        check_outputs([output, report], [])
    embedder.progress("Selecting dimensions", 0, None)
    studies = gathered.studies()
    overall, by_pair = zip(*(study.results() for study in studies), strict=True)
    result = Score(
        mask=gathered.mask(studies),
        mask_path=None if output is None else printable_path(output),
        rule=settings.rule,
        overall=list(overall),
        results=[pair for pairs in by_pair for pair in pairs],
        skipped=embedder.skipped,
        truncated=embedder.truncated,
        failed_gates=[gate for each in overall for gate in _failed_gates(each, settings)],
    )
    if output is not None:
        result.mask.save(output)
    if report is not None:
        embedder.progress("Drawing the report", 0, None)
        from clipsel.api.reports import report_score

        report_score(report, result, studies)
    return result


def _failed_gates(figures: Overall, settings: Settings) -> list[str]:
    gates = {
        "accuracy": (figures.accuracy(settings.rule), settings.min_accuracy),
        "separation": (figures.after.separation, settings.min_separation),
    }
    return [
        f"{figures.modality} {name} {value:g} is under --min-{name} {least:g}"
        for name, (value, least) in gates.items()
        if least is not None and value < least
    ]
