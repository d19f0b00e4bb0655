"""clipsel score."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Unpack

import numpy as np
from msgspec.structs import asdict, replace

from clipsel.api import gates
from clipsel.api.examples import read_examples, usable
from clipsel.api.layers import through_layers, try_layers
from clipsel.api.leaks import Leaks
from clipsel.api.masks import answerable, answerer_of
from clipsel.api.space import EmbeddingSpace
from clipsel.api.tags.requests import for_scoring_classes
from clipsel.api.words import given_labels, words_by_class
from clipsel.encoders.inner_layers import layer_count
from clipsel.files import Kind, StrPath, check_outputs, printable_path
from clipsel.items import Batch
from clipsel.log import Progress
from clipsel.mask import Mask, default_mask_path
from clipsel.predict.scorecard import Scorecard
from clipsel.predict.shares import AUTO, given_shares
from clipsel.results import Evaluation, LayerFigures, Mistake, Overall, Score, TestResult
from clipsel.settings import (
    LEAST_EXAMPLES,
    Rule,
    ScoreOptions,
    lists_options,
    resolve_settings,
)
from clipsel.sources.dataset import Dataset, Given
from clipsel.sources.label_files import LabelFile
from clipsel.sources.splits import open_examples, summarise_reading
from clipsel.tag_results import TagScore

if TYPE_CHECKING:
    from clipsel.fit.examples import Examples
    from clipsel.fit.judging import Judged
    from clipsel.fit.layers import LayerContest

_MOST_LISTED_LEAKS = 200  # enough to see where they come from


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
) -> Score | TagScore:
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
        If the labels are tags, a TagScore.
    """
    settings = resolve_settings(options, ScoreOptions)
    training, testing = open_examples(sources, settings, test, relabel, takes_tags=True)
    if training.has_tags:
        from clipsel.api.tags.score import Outputs, score_tags

        named = Outputs(output, suspects, report, save)
        return score_tags(training, testing, labels, named, progress)
    settings = for_scoring_classes(settings, options)
    if save and output is None:
        output = default_mask_path(training.classes)
    inputs = chain(training.files(), testing.files() if testing else ())
    outputs: dict[Kind, StrPath | None] = {"mask": output, "labels": suspects, "report": report}
    check_outputs(outputs, chain([settings.config, settings.label_file], inputs))
    suspects_file = None if suspects is None else LabelFile(suspects, missing_ok=True)
    training = usable(training, LEAST_EXAMPLES)
    words = words_by_class(given_labels(labels, settings), training.classes, settings)
    given_shares(settings.shares, training.classes, np.ones(len(training.classes)))  # refused early
    datasets = [training, testing] if testing else [training]
    space = EmbeddingSpace.of(datasets, settings, progress, embeds=bool(words))
    log = space.log

    modalities = read_examples(training, words, LEAST_EXAMPLES, space)
    judged = _judge_each(modalities, space, with_curve=report is not None)
    mask = Mask.joined([each.mask for each in judged])
    overall = [each.overall for each in judged]
    assessments = [each.assessment for each in judged]
    layers = None
    if found := try_layers(modalities, assessments[0].tuning.plans, space):
        mask = replace(mask, layers=found[0])
        layers = _judge_layers(mask, found[1], space)
    failed_gates = [gate for each in overall for gate in gates.on_examples(each, layers, settings)]

    tested = None
    if testing:
        skipped_examples = len(log.skipped)
        tested = _judge_on_test(testing, mask, modalities, space)
        if layers:
            disagrees = _differs(tested, layers.accuracy, layers.accuracy, layers.interval)
        else:
            disagrees = all(_disagree(tested, each, settings.rule) for each in overall)
        tested = replace(tested, disagrees=disagrees)
        on_test = gates.on_test(tested, log.skipped[skipped_examples:], settings)
        failed_gates += [f"on the test, {gate}" for gate in on_test]
        if len(overall) == 1:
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
        layers=layers,
        skipped=log.skipped,
        truncated=log.truncated,
        failed_gates=failed_gates,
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


def _judge_each(
    modalities: Sequence["Examples"], space: EmbeddingSpace, *, with_curve: bool
) -> list["Judged"]:
    # These import torch, which takes seconds: so only once the request is known to be good.
    from clipsel.explaining.shortcuts import find_shortcuts
    from clipsel.fit.judging import fit_and_judge

    settings = space.settings
    counts = np.sum([examples.distinct_counts for examples in modalities], 0)
    shares = given_shares(settings.shares, modalities[0].classes, counts)
    results = []
    for examples in modalities:
        judged = fit_and_judge(
            examples, settings, space.model, space.log, shares=shares, with_curve=with_curve
        )
        shortcuts = find_shortcuts(
            examples.batch, examples.shuffled_groups, None, settings.seed, decode=False
        )
        results.append(judged._replace(overall=replace(judged.overall, shortcuts=shortcuts)))
    return results


def _judge_layers(mask: Mask, contest: "LayerContest", space: EmbeddingSpace) -> LayerFigures:
    assert mask.layers is not None
    shares = None if mask.shares is None else np.array(list(mask.shares.values()))
    was_chosen = space.settings.layers == "auto"
    return contest.figures(mask.layers, layer_count(space.card), shares, was_chosen=was_chosen)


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
    space: EmbeddingSpace,
) -> TestResult:
    settings = space.settings
    # Given shares are in the mask by now. Only auto is left to the test's batch.
    answering = settings if settings.shares == AUTO else replace(settings, shares=None)
    dataset = answerable(dataset, mask.examples)
    leaks = Leaks(modalities, settings.seed)
    batches = leaks.watching(space.read(dataset))
    if mask.layers:  # leaks are found by the embedding, so pictures are read both ways
        batches = through_layers(mask.layers, batches, space)
    evaluation = Scorecard(answerer_of(mask, answering), batches).evaluation()
    return TestResult(
        **asdict(evaluation),
        disagrees=False,
        leaks=leaks.pairs[:_MOST_LISTED_LEAKS],
        leak_count=len(leaks.pairs),
    )


def _disagree(test: Evaluation, overall: Overall, rule: Rule) -> bool:
    """Compare over the test's classes."""
    expected = overall.accuracy(rule)
    tested = [label for label, each in enumerate(test.classes) if each.count]
    if len(tested) < len(test.classes) and overall.confusion:
        confusion = np.array(overall.confusion)
        recalls = confusion.diagonal() / confusion.sum(1).clip(min=1)
        expected = float(recalls[tested].mean())
    if overall.ungrouped_accuracy is not None:  # anything between the two figures agrees
        expected = min(max(test.accuracy, expected), overall.ungrouped_accuracy)
    return _differs(test, expected, overall.fitted.accuracy, overall.fitted.interval)


def _differs(
    test: Evaluation, expected: float, accuracy: float, interval: tuple[float, float]
) -> bool:
    """The examples' `interval` lies around their `accuracy`. Each counts by the half that faces."""
    is_lower = test.accuracy < expected
    test_noise = test.interval[is_lower] - test.accuracy
    # The examples' interval also covers a new sample, which is half of its variance.
    examples_noise = interval[not is_lower] - accuracy
    return abs(test.accuracy - expected) > math.hypot(test_noise, examples_noise / math.sqrt(2))


def _heeding(test: TestResult, overall: Overall) -> Overall:
    """Classes that the test tells apart are not indistinguishable, whatever the folds found."""
    tested_classes = sum(each.count > 0 for each in test.classes)
    if not overall.has_skill and test.interval[0] > 1 / tested_classes:
        return replace(overall, verdict="no difference")
    return overall
