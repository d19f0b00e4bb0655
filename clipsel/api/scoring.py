"""clipsel score."""

from collections.abc import Sequence

from clipsel.files import StrPath, check_outputs, printable_path
from clipsel.log import Log, Progress
from clipsel.mask import default_mask_path
from clipsel.results import Overall, Score
from clipsel.settings import Settings, takes_settings
from clipsel.sources.dataset import Given, open_examples


@takes_settings
def score(
    *sources: Given,
    labels: Sequence[str] = (),
    output: StrPath | None = None,
    save: bool = False,
    report: StrPath | None = None,
    progress: Progress | None = None,
    settings: Settings,
) -> Score:
    """Score every dimension, select a mask, and measure it on held-out examples.

    The mask is written to `output`, or with `save` to `<a>-vs-<b>.mask.json`.
    """
    opened, _ = open_examples(sources, settings)
    if save and output is None and opened.classes:
        output = default_mask_path(opened.classes)
    check_outputs([output, report], [settings.config, *opened.files()])
    log = Log(progress, strict=settings.strict)

    from clipsel.analysis.folds import LEAST_EXAMPLES  # torch, once the paths are known to be good
    from clipsel.api.examples import Gathered

    gathered = Gathered.of(opened, labels, LEAST_EXAMPLES, [], False, settings, log)
    if save and output is None:  # a labelled file names its classes only as it is read
        output = default_mask_path(gathered.classes)
        check_outputs([output, report], [])
    log.begin("Selecting dimensions")
    studies = gathered.studies()
    overall, by_pair = zip(*(study.results() for study in studies), strict=True)
    result = Score(
        mask=gathered.mask(studies),
        mask_path=None if output is None else printable_path(output),
        rule=settings.rule,
        overall=list(overall),
        results=[pair for pairs in by_pair for pair in pairs],
        skipped=log.skipped,
        truncated=log.truncated,
        failed_gates=[gate for each in overall for gate in _failed_gates(each, settings)],
    )
    if output is not None:
        result.mask.save(output)
    if report is not None:
        log.begin("Drawing the report")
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
