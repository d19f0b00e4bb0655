"""clipsel evaluate."""

from itertools import chain
from typing import Unpack

import numpy as np
from msgspec.structs import replace

from clipsel.api.batches import read_batches
from clipsel.api.masks import GivenMask, answerable, load_mask, mask_file, predictors_of
from clipsel.api.space import Space
from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs
from clipsel.log import Log, Progress
from clipsel.mask import Mask
from clipsel.predict.scorecard import Scorecard
from clipsel.results.evaluation import Baseline, Evaluation
from clipsel.settings import EvaluateOptions, Settings, lists_options, resolve_settings
from clipsel.sources.dataset import Dataset, Given, open_labelled, summarise_reading


@lists_options
def evaluate(
    *sources: Given,
    mask: GivenMask,
    baseline: GivenMask | None = None,
    report: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[EvaluateOptions],
) -> Evaluation:
    """Measure how well a mask answers labelled items.

    Args:
        sources: Labelled items, as for `score`. Of a data set with splits, the test split is used.
        mask: A Mask or its file.
        baseline: Another mask to measure on the same items, such as the one in use.
        report: An HTML file to write.
        progress: Takes (stage, done, total).

    Returns:
        An Evaluation. Nothing is raised for its `failed_gates`.
    """
    settings = resolve_settings(options, EvaluateOptions)
    if settings.max_drop is not None and baseline is None:
        raise InputError("--max-drop is measured from another mask: name it with --baseline")
    dataset = open_labelled(sources, settings)
    inputs = [settings.config, mask_file(mask), mask_file(baseline)]
    check_outputs({"report": report}, chain(inputs, dataset.files()))
    mask, baseline = load_mask(mask), None if baseline is None else load_mask(baseline)

    log = Log(progress, strict=settings.strict)
    card = _answer(dataset, mask, settings, log)
    result = replace(card.evaluation(), skipped=log.skipped, truncated=log.truncated)
    result = replace(result, read=summarise_reading(None, 0, dataset, result.count))
    if baseline is not None:
        # Each mask brings its own model, so a change of model can be gated too.
        own_settings = replace(settings, model=None) if baseline.model else settings
        former = _answer(dataset, baseline, own_settings, Log(progress)).evaluation()
        result = replace(result, baseline=_compared(result, former))
    result = replace(result, failed_gates=_failed_gates(result, settings))
    if report is not None:
        from clipsel.api.reports import report_evaluation

        report_evaluation(report, result, [item for _, item in card.errors])
    return result


def _answer(dataset: Dataset, mask: Mask, settings: Settings, log: Log) -> Scorecard:
    dataset = answerable(dataset, mask.examples)
    space = Space.of([mask.origin, *dataset.origins], settings, log, embeds=dataset.needs_encoder)
    card = Scorecard(mask.classes, predictors_of(mask), settings.rule)
    for batch in read_batches(dataset, space, log):
        card.add(batch)
    if card.is_empty and (faults := [skip for skip in log.skipped if not skip.harmless]):
        raise InputError(f"no item could be scored. {faults[0].item}: {faults[0].reason}")
    return card


def _compared(result: Evaluation, former: Evaluation) -> Baseline:
    now, then = ({c.label: c.recall for c in each.classes if c.count} for each in (result, former))
    if not (shared := [label for label in then if label in now]):
        raise InputError("the mask and the baseline have no class in common among these items")
    accuracy, baseline = (np.mean([each[label] or 0 for label in shared]) for each in (now, then))
    lost = [label for label in then if label not in now]
    return Baseline(round(float(baseline), 6), round(float(baseline - accuracy), 6), lost)


def _failed_gates(result: Evaluation, settings: Settings) -> list[str]:
    gates, least, most = [], settings.min_accuracy, settings.max_drop
    if least is not None and result.accuracy < least:
        gates.append(f"accuracy {result.accuracy:g} is under --min-accuracy {least:g}")
    if most is not None and result.baseline is not None:
        if result.baseline.drop > most:
            gates.append(f"the drop of {result.baseline.drop:g} is over --max-drop {most:g}")
        if lost := result.baseline.lost_classes:
            gates.append(
                f"the baseline knows {len(lost)} class(es) that the mask lacks: '{lost[0]}'"
            )
    return gates
