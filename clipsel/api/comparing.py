"""clipsel compare."""

from collections.abc import Callable, Sequence

from clipsel.analysis.answers import AnswerSheet
from clipsel.api.batches import read_batches
from clipsel.api.judges import Judge, judge_by_examples, judge_by_labels, judge_by_mask
from clipsel.api.masks import GivenMask, load_mask, mask_file, mask_origin
from clipsel.api.space import Space
from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs
from clipsel.log import Log, Progress
from clipsel.results import UNDECIDED, Answer, Comparison
from clipsel.settings import Settings, takes_settings
from clipsel.sources.dataset import Dataset, Given, open_examples, open_items


@takes_settings
def compare(
    *queries: Given,
    texts: Sequence[str] = (),
    mask: GivenMask | None = None,
    examples: Sequence[Given] = (),
    labels: Sequence[str] = (),
    report: StrPath | None = None,
    on_answers: Callable[[list[Answer]], None] | None = None,
    progress: Progress | None = None,
    settings: Settings,
) -> Comparison:
    """Name the class of each query, from a mask, from examples or from label words alone.

    With `on_answers`, answers are handed over as they come and not kept.
    """
    if (mask is None) != bool(len(examples) or labels):
        raise InputError("give either --mask, or --examples, --label or both of those")
    if not queries and not texts:
        raise InputError("nothing to answer: give a file, a folder or --text")
    asked = open_items(queries, settings, texts)
    taught = open_examples(examples, settings)[0] if len(examples) else None
    taught_files = taught.files() if taught else ()
    check_outputs([report], [settings.config, mask_file(mask), *asked.files(), *taught_files])

    log = Log(progress, strict=settings.strict)
    if mask is not None:
        mask = load_mask(mask)
        judge = judge_by_mask(mask)
        asked = _answerable(asked, judge)
        origins = [mask_origin(mask), *asked.origins]
        space = Space.of(origins, settings, log, embeds=asked.needs_encoder)
    elif taught:
        judge, space = judge_by_examples(taught, labels, asked, settings, log)
    else:
        space = Space.of(asked.origins, settings, log, embeds=True)
        judge = judge_by_labels(labels, space)
    _check_classes(judge.classes, settings)
    skipped_examples = len(log.skipped)

    answers: list[Answer] = []
    sheet = AnswerSheet(judge.classes, settings)
    for batch in read_batches(_answerable(asked, judge), space, log):
        placed: dict[int, Answer] = {}
        for modality, rows in batch.rows_by("modality").items():
            part = batch if len(rows) == len(batch.items) else batch.take(rows)
            if refusal := judge.refusal(modality):
                raise InputError(f"{part.items[0].name}: {refusal}")
            placed.update(zip(rows, sheet.answer(part, judge.decider(modality)), strict=True))
        (on_answers or answers.extend)([placed[row] for row in range(len(placed))])

    unanswered = [skip for skip in log.skipped[skipped_examples:] if not skip.harmless]
    if not sheet.total:
        why = f"{unanswered[0].item}: {unanswered[0].reason}" if unanswered else "none was found"
        raise InputError(f"no query could be answered. {why}")
    result = Comparison(
        classes=judge.classes,
        rule=settings.rule,
        basis=judge.basis,
        answers=answers,
        tally=sheet.tally,
        label_next=sheet.label_next(),
        skipped=log.skipped,
        unanswered=unanswered,
        truncated=log.truncated,
        failed_gates=_failed_gates(sheet, settings.expect),
    )
    if report is not None:
        from clipsel.api.reports import report_comparison

        report_comparison(report, result, sheet)
    return result


def _check_classes(classes: list[str], settings: Settings) -> None:
    if settings.expect is not None and settings.expect not in classes:
        raise InputError(f"--expect {settings.expect} is none of the classes: {', '.join(classes)}")
    if settings.min_probability is not None and UNDECIDED in classes:
        raise InputError(f"--min-probability answers '{UNDECIDED}': rename the class of that name")


def _answerable(source: Dataset, judge: Judge) -> Dataset:
    return source.without({modality: judge.refusal(modality) for modality in ("image", "text")})


def _failed_gates(sheet: AnswerSheet, expected: str | None) -> list[str]:
    if expected is None or sheet.tally[expected] == sheet.total:
        return []
    return [f"{sheet.total - sheet.tally[expected]} of {sheet.total} answers are not '{expected}'"]
