"""clipsel compare."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Unpack

from clipsel.analysis.answers import AnswerSheet
from clipsel.api.judges import Judge, judge_by_examples, judge_by_labels, judge_by_mask
from clipsel.api.masks import GivenMask, mask_file, use_mask
from clipsel.embedding.embedder import Embedder
from clipsel.embedding.sources import (
    Given,
    Source,
    input_files,
    open_classes,
    open_sources,
    typed_source,
)
from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs
from clipsel.items import Progress, Skip
from clipsel.results import UNDECIDED, Answer, Comparison
from clipsel.settings import Options, Settings, resolve_settings


def compare(
    *queries: Given,
    texts: Sequence[str] = (),
    mask: GivenMask | None = None,
    examples: Sequence[Given] = (),
    labels: Sequence[str] = (),
    report: StrPath | None = None,
    on_answers: Callable[[list[Answer]], None] | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Name the class of each query, from a mask, from examples or from label words alone.

    With `on_answers`, answers are handed over as they come and not kept.
    """
    settings = resolve_settings(options)
    if (mask is None) != bool(len(examples) or labels):
        raise InputError("give either --mask, or --examples, --label or both of those")
    if not queries and not texts:
        raise InputError("nothing to answer: give a file, a folder or --text")
    sources = [*open_sources(queries, settings), typed_source(texts)]
    taught, loose = open_classes(examples, settings) if len(examples) else ([], [])
    inputs = [options.get("config"), mask_file(mask), *input_files([*sources, *taught])]
    check_outputs([report], inputs)

    embedder = Embedder(settings, progress)
    if mask is not None:
        judge = judge_by_mask(use_mask(mask, embedder))
    elif taught:
        embedder.skip(loose)
        judge = judge_by_examples(taught, labels, embedder, settings)
    else:
        judge = judge_by_labels(labels, embedder)
    _check_classes(judge.classes, settings)
    skipped_examples = len(embedder.skipped)
    sources = [_answerable(source, judge) for source in sources]
    embedder.plan(sources)

    answers: list[Answer] = []
    sheet = AnswerSheet(judge.classes, settings)
    for batch in embedder.batches(sources):
        placed: dict[int, Answer] = {}
        for modality, rows in batch.rows_by("modality").items():
            part = batch if len(rows) == len(batch.items) else batch.take(rows)
            if refusal := judge.refusal(modality):
                raise InputError(f"{part.items[0].name}: {refusal}")
            placed.update(zip(rows, sheet.answer(part, judge.decider(modality)), strict=True))
        (on_answers or answers.extend)([placed[row] for row in range(len(placed))])

    unanswered = [skip for skip in embedder.skipped[skipped_examples:] if not skip.harmless]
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
        skipped=embedder.skipped,
        unanswered=unanswered,
        truncated=embedder.truncated,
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


def _answerable(source: Source, judge: Judge) -> Source:
    if source.path and not source.size and all(skip.harmless for skip in source.skipped):
        empty = Skip(source.path, "holds no pictures, texts or vectors", source.label)
        return replace(source, skipped=[*source.skipped, empty])
    return source.without({modality: judge.refusal(modality) for modality in ("image", "text")})


def _failed_gates(sheet: AnswerSheet, expected: str | None) -> list[str]:
    if expected is None or sheet.tally[expected] == sheet.total:
        return []
    return [f"{sheet.total - sheet.tally[expected]} of {sheet.total} answers are not '{expected}'"]
