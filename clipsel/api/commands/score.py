"""clipsel score."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Unpack

from msgspec.structs import asdict, replace

from clipsel.api.examples import read_examples, usable
from clipsel.api.masks import answerable, predictors_of
from clipsel.api.space import EmbeddingSpace
from clipsel.api.words import given_labels, words_by_class
from clipsel.files import Kind, StrPath, check_outputs, printable_path
from clipsel.items import Batch, content_keys, split
from clipsel.log import Progress
from clipsel.mask import Mask, default_mask_path
from clipsel.predict.answers import Answerer
from clipsel.predict.scorecard import Scorecard
from clipsel.render.wording import some
from clipsel.results import Evaluation, Mistake, Overall, Score, TestResult
from clipsel.settings import (
    LEAST_EXAMPLES,
    Rule,
    ScoreOptions,
    Settings,
    lists_options,
    resolve_settings,
)
from clipsel.sources.dataset import Dataset, Given
from clipsel.sources.label_files import LabelFile
from clipsel.sources.splits import open_examples, summarise_reading

if TYPE_CHECKING:
    from clipsel.fit.examples import Examples

_MOST_SEARCHED_ROWS = 50_000  # of the test, for near-copies: each is set against every example
_MOST_LISTED_LEAKS = 200
_BLOCK_ROWS = 1024
_ROUNDING_DISTANCE = 1e-5


@lists_options
def score(
    *sources: Given,
    labels: Sequence[str] = (),
    test: Given | None = None,
    output: StrPath | None = None,
    save: bool = False,
    suspects: StrPath | None = None,
    relabel: Sequence[StrPath] | StrPath | None = None,
    report: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[ScoreOptions],
) -> Score:
    """Score every dimension, select a mask, and measure it on held-out examples.

    Args:
        sources: One source for each class, {class: source}, or a data set that holds its classes.
            A source is a folder, a table, a file of lines, a vector file or an [N, D] array.
        labels: WORDS or CLASS=WORDS, one for each class: a prior beside the examples.
        test: Labelled items to judge the mask on. A data set's test split is found without it.
        output: The mask file to write.
        save: Without `output`, write the mask to `<a>-vs-<b>.mask.json`.
        suspects: A CSV file to write, with every example whose label looks wrong.
        relabel: Such files, corrected: their labels replace those of the sources.
        report: An HTML file to write.
        progress: Takes (stage, done, total).

    Returns:
        A Score, with the `mask` and its figures. Nothing is raised for its `failed_gates`.
    """
    settings = resolve_settings(options, ScoreOptions)
    training, testing = open_examples(sources, settings, test, relabel)
    if save and output is None:
        output = default_mask_path(training.classes)
    inputs = chain(training.files(), testing.files() if testing else ())
    outputs: dict[Kind, StrPath | None] = {"mask": output, "labels": suspects, "report": report}
    check_outputs(outputs, chain([settings.config, settings.label_file], inputs))
    suspects_file = None if suspects is None else LabelFile(suspects, missing_ok=True)
    training = usable(training, LEAST_EXAMPLES)
    words = words_by_class(given_labels(labels, settings), training.classes, settings)
    datasets = [training, testing] if testing else [training]
    space = EmbeddingSpace.of(datasets, settings, progress, embeds=bool(words))
    log = space.log

    # These import torch, which takes seconds: so only once the request is known to be good.
    from clipsel.explaining.shortcuts import find_shortcuts
    from clipsel.fit.masks import fit_mask
    from clipsel.fit.summary import Assessment

    modalities = read_examples(training, words, LEAST_EXAMPLES, space)
    masks, assessments, overall = [], [], []
    for examples in modalities:
        log.begin("Selecting dimensions")
        mask, tuning = fit_mask(examples, settings, space.model, with_curve=report is not None)
        masks.append(mask)
        log.begin("Cross-validating")
        assessments.append(Assessment(examples, settings, tuning, mask.selections))
        shortcuts = find_shortcuts(
            examples.batch, examples.shuffled_groups, None, settings.seed, decode=False
        )
        overall.append(assessments[-1].overall(shortcuts))
    mask = Mask.joined(masks)
    tested = _judge_on_test(testing, mask, modalities, overall, space) if testing else None
    if tested is not None and len(overall) == 1:
        overall = [_heeding(tested, overall[0])]

    fitted_count = sum(sum(each.counts) for each in overall)
    tested_count = tested.count + tested.copies if tested else 0
    result = Score(
        read=summarise_reading(training, fitted_count, testing, tested_count),
        mask=mask,
        mask_path=None if output is None else printable_path(output),
        rule=settings.rule,
        overall=overall,
        results=[pair for each in assessments for pair in each.pairs()],
        test=tested,
        skipped=log.skipped,
        truncated=log.truncated,
        failed_gates=_failed_gates(overall, tested, settings),
    )
    if output is not None:
        mask.save(output)
    if suspects_file is not None:
        for each in assessments:
            _add_suspects(suspects_file, each.examples.batch, each.suspects)
    if report is not None:
        from clipsel.api.evidence import gather_evidence
        from clipsel.api.reports import write_report

        evidence = [gather_evidence(result, each, space) for each in assessments]
        write_report(report, "score", result=result, evidences=evidence)
    return result


def _add_suspects(file: LabelFile, examples: Batch, suspects: dict[int, Mistake]) -> None:
    batch = examples.take(list(suspects))
    columns: dict[str, list[object]] = {
        "looks_like": [each.answer for each in suspects.values()],
        "probability": [each.probability for each in suspects.values()],
    }
    file.add(batch.items, [item.label for item in batch.items], batch.vectors, columns=columns)


def _judge_on_test(
    dataset: Dataset,
    mask: Mask,
    modalities: Sequence["Examples"],
    overall: list[Overall],
    space: EmbeddingSpace,
) -> TestResult:
    settings, leaks = space.settings, list[tuple[str, str]]()

    def searched_for_leaks() -> Iterator[Batch]:
        rows = 0
        for batch in space.read(answerable(dataset, mask.examples)):
            for examples in modalities:
                leaks.extend(
                    _leaks(batch, examples, settings.seed, near=rows < _MOST_SEARCHED_ROWS)
                )
            rows += len(batch.items)
            yield batch

    # The cross-validated figures take the classes to be even, and so do these.
    answerer = Answerer(predictors_of(mask), replace(settings, shares=["even"]))
    judged = Scorecard(answerer, searched_for_leaks()).evaluation()
    return TestResult(
        **asdict(judged),
        disagrees=all(_disagree(judged, each, settings.rule) for each in overall),
        leaks=leaks[:_MOST_LISTED_LEAKS],
        leak_count=len(leaks),
    )


def _leaks(
    batch: Batch, examples: "Examples", seed: int, *, near: bool
) -> Iterator[tuple[str, str]]:
    """Name each test item that repeats an example or shares its group, and that example."""
    twins = [examples.named_groups.get(item.group) for item in batch.items]
    for rows in split(range(len(twins)), _BLOCK_ROWS) if near else ():
        cosines = batch.vectors[rows] @ examples.rows.numpy().T
        for row, own in zip(rows, cosines, strict=True):
            nearest, distance = examples.items[own.argmax()], 2 - 2 * own.max()
            is_same_class = nearest.label == batch.items[row].label
            if distance < (examples.copy_reach if is_same_class else _ROUNDING_DISTANCE):
                twins[row] = nearest.name
    repeated = examples.seen.holds(content_keys(batch.vectors, seed))
    for item, twin, is_repeated in zip(batch.items, twins, repeated, strict=True):
        if twin or is_repeated:
            yield item.name, twin or "an example outside the sample"


def _disagree(test: Evaluation, overall: Overall, rule: Rule) -> bool:
    """Compare over the test's classes. Each interval counts by its half that faces the other."""
    recalls = [each.recall for each in test.classes]
    expected, facing = overall.accuracy(rule), overall.fitted.accuracy
    if None in recalls and overall.confusion:
        rows = [(c, row) for c, row in enumerate(overall.confusion) if recalls[c] is not None]
        expected = sum(row[c] / sum(row) for c, row in rows) / len(rows)
    if overall.ungrouped_accuracy is not None:  # anything between the two figures agrees
        expected = min(max(test.accuracy, expected), overall.ungrouped_accuracy)
    is_lower = test.accuracy < expected
    test_noise = test.interval[is_lower] - test.accuracy
    # The examples' interval also covers a new sample, which is half of its variance.
    own_noise = (overall.fitted.interval[not is_lower] - facing) / math.sqrt(2)
    return abs(test.accuracy - expected) > math.hypot(test_noise, own_noise)


def _heeding(test: TestResult, overall: Overall) -> Overall:
    """Classes that the test tells apart are not indistinguishable, whatever the folds found."""
    tested_classes = sum(each.count > 0 for each in test.classes)
    if overall.verdict == "indistinguishable" and test.interval[0] > 1 / tested_classes:
        return replace(overall, verdict="no difference")
    return overall


def _failed_gates(overall: list[Overall], test: TestResult | None, settings: Settings) -> list[str]:
    gates: list[tuple[str, str, float, float | None]] = []
    for each in overall:
        gates.append(
            (each.modality, "accuracy", each.gated_accuracy(settings.rule), settings.min_accuracy)
        )
        gates.append((each.modality, "separation", each.after.separation, settings.min_separation))
    if test is not None:
        gates.append(("test", "accuracy", test.accuracy, settings.min_accuracy))
    failed = [
        f"{where} {name} {value:g} is under --min-{name} {least:g}"
        for where, name, value, least in gates
        if least is not None and value < least
    ]
    if test is not None and test.unknown_labels and settings.min_accuracy is not None:
        failed.append(
            f"the mask has no class for the test's labels {some(list(test.unknown_labels))}"
        )
    return failed
