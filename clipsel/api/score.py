"""clipsel score."""

from collections.abc import Sequence
from itertools import chain
from typing import Unpack

from clipsel.api.classes import usable
from clipsel.api.labels import given_labels, words_by_class
from clipsel.api.space import Space
from clipsel.files import Kind, StrPath, check_outputs, printable_path
from clipsel.log import Log, Progress
from clipsel.mask import Mask, default_mask_path
from clipsel.results.score import Overall, Score, TestResult
from clipsel.settings import LEAST_EXAMPLES, ScoreOptions, Settings, lists_options, resolve_settings
from clipsel.sources.dataset import Given, open_examples, summarise_reading
from clipsel.sources.label_files import LabelFile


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
    log = Log(progress, strict=settings.strict)
    embeds = bool(words) or any(each.needs_encoder for each in datasets)
    space = Space.of([o for each in datasets for o in each.origins], settings, log, embeds=embeds)

    # These import torch, which takes seconds: so only once the request is known to be good.
    from clipsel.api.examples import read_samples
    from clipsel.api.test_split import judge_on_test
    from clipsel.explaining.shortcuts import cheap_shortcuts
    from clipsel.fit.contest import choose_selector
    from clipsel.fit.fitting import fit
    from clipsel.fit.summary import find_suspects, pair_results, summarise
    from clipsel.fit.validation import cross_validate

    samples = read_samples(training, words, LEAST_EXAMPLES, space, log)
    masks, validations, overall, results = [], [], [], []
    for sample in samples:
        log.begin("Selecting dimensions")
        selector = choose_selector(sample.examples, settings)
        mask, choice = fit(sample.examples, selector, settings.metric, space.model)
        log.begin("Cross-validating")
        validation = cross_validate(sample.examples, selector, settings.seed)
        shortcuts = cheap_shortcuts(sample.batch, sample.examples.groups.numpy(), settings.seed)
        masks.append(mask)
        validations.append(validation)
        overall.append(summarise(sample, choice, validation, settings.rule, shortcuts))
        results += pair_results(sample, choice, validation, settings.metric)
    mask = Mask.joined(masks)
    tested = judge_on_test(testing, mask, samples, overall, space) if testing else None

    fitted_count = sum(sum(each.counts) for each in overall)
    result = Score(
        read=summarise_reading(training, fitted_count, testing, tested.count if tested else 0),
        mask=mask,
        mask_path=None if output is None else printable_path(output),
        rule=settings.rule,
        overall=overall,
        results=results,
        test=tested,
        skipped=log.skipped,
        truncated=log.truncated,
        failed_gates=_failed_gates(overall, tested, settings),
    )
    if output is not None:
        mask.save(output)
    for sample, validation in zip(samples, validations, strict=True) if suspects_file else ():
        found = find_suspects(sample, validation)
        places = {(i.name, i.label, i.text): row for row, i in enumerate(sample.items)}
        batch = sample.batch.take([places[s.item, s.label, s.text] for s in found])
        columns: dict[str, list[object]] = {
            "looks_like": [s.answer for s in found],
            "probability": [s.probability for s in found],
        }
        assert suspects_file is not None
        suspects_file.add(batch.items, [s.label for s in found], batch.vectors, columns=columns)
    if report is not None:
        from clipsel.api.reports import report_score

        log.begin("Drawing the report")
        report_score(report, result, samples, validations, space)
    return result


def _failed_gates(overall: list[Overall], test: TestResult | None, settings: Settings) -> list[str]:
    gates: list[tuple[str, str, float, float | None]] = []
    for each in overall:
        gates.append(
            (each.modality, "accuracy", each.accuracy(settings.rule), settings.min_accuracy)
        )
        gates.append((each.modality, "separation", each.after.separation, settings.min_separation))
    if test is not None:
        gates.append(("test", "accuracy", test.accuracy, settings.min_accuracy))
    return [
        f"{where} {name} {value:g} is under --min-{name} {least:g}"
        for where, name, value, least in gates
        if least is not None and value < least
    ]
