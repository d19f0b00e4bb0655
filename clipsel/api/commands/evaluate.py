"""clipsel evaluate."""

from collections.abc import Set
from itertools import chain
from typing import Unpack

import numpy as np
from msgspec.structs import replace

from clipsel.api.masks import GivenMask, answerable, load_mask, mask_file, predictors_of
from clipsel.api.space import EmbeddingSpace
from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs
from clipsel.items import MODALITIES
from clipsel.log import Progress, RunLog
from clipsel.mask import Mask
from clipsel.predict.answers import Answerer
from clipsel.predict.scorecard import Scorecard
from clipsel.predict.shares import by_class
from clipsel.render.wording import some
from clipsel.results import Baseline, Evaluation
from clipsel.settings import EvaluateOptions, Settings, lists_options, resolve_settings
from clipsel.sources.dataset import Dataset, Given
from clipsel.sources.splits import open_labelled, summarise_reading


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
    for flag, limits in (("precision", settings.min_precision), ("recall", settings.min_recall)):
        by_class(limits or (), mask.classes, f"--min-{flag}")  # refused before the slow work

    card, log = _answer(dataset, mask, settings, progress)
    result = card.evaluation()
    read = summarise_reading(None, 0, dataset, result.count + result.copies)
    result = replace(result, read=read, skipped=log.skipped, truncated=log.truncated)
    if baseline is not None:
        result = replace(
            result, baseline=_against(baseline, mask, card, dataset, settings, progress)
        )
    result = replace(result, failed_gates=_failed_gates(result, settings))
    if report is not None:
        from clipsel.api.reports import write_report

        write_report(report, "evaluate", result=result, items=[item for _, item in card.errors])
    return result


def _answer(
    dataset: Dataset,
    mask: Mask,
    settings: Settings,
    progress: Progress | None,
    only: Set[str] | None = None,
) -> tuple[Scorecard, RunLog]:
    """Answer the items that the mask has a selection for, or only those of some modalities."""
    if only is not None:
        dataset = dataset.without({kind: "not shared" for kind in MODALITIES if kind not in only})
    dataset = answerable(dataset, mask.examples)
    space = EmbeddingSpace.of([dataset], settings, progress, mask)
    batches = space.read(dataset)
    if only is not None:
        batches = (
            own for each in batches for kind, own in each.split_by("modality") if kind in only
        )
    card = Scorecard(Answerer(predictors_of(mask), settings, mask.shares), batches)
    if card.is_empty and (faults := [skip for skip in space.log.skipped if not skip.harmless]):
        raise InputError(f"no item could be scored. {faults[0]}")
    return card, space.log


def _against(
    baseline: Mask,
    mask: Mask,
    card: Scorecard,
    dataset: Dataset,
    settings: Settings,
    progress: Progress | None,
) -> Baseline:
    """Set the two masks against each other on the items and classes that both can answer."""
    settings = replace(settings, strict=False)  # what only one of them can answer is no fault
    # Each mask brings its own model, so a change of model can be gated too.
    own_settings = replace(settings, model=None) if baseline.model else settings
    former, _ = _answer(dataset, baseline, own_settings, progress)
    shared = card.modalities & former.modalities
    lost_modalities = former.modalities - card.modalities
    if card.modalities != former.modalities:
        card, _ = _answer(dataset, mask, settings, progress, shared)
        former, _ = _answer(dataset, baseline, own_settings, progress, shared)

    now, then = (
        {c.label: c for c in each.evaluation().classes if c.count} for each in (card, former)
    )
    if not (classes := [label for label in then if label in now]):
        raise InputError("the mask and the baseline have no class in common among these items")
    new, old = (np.mean([[of[c].recall or 0, of[c].f1] for c in classes], 0) for of in (now, then))
    (accuracy, f1), (drop, f1_drop) = old.round(6).tolist(), (old - new).round(6).tolist()
    lost_classes = [label for label in then if label not in now]
    return Baseline(accuracy, drop, f1, f1_drop, sorted(lost_modalities), lost_classes)


def _failed_gates(result: Evaluation, settings: Settings) -> list[str]:
    gates, guarded, names = [], set(), [each.label for each in result.classes]
    least, most = settings.min_accuracy, settings.max_drop
    if least is not None or most is not None:
        guarded = set(names)
    if least is not None and result.accuracy < least:
        gates.append(f"accuracy {result.accuracy:g} is under --min-accuracy {least:g}")
    for figure, entries in (("precision", settings.min_precision), ("recall", settings.min_recall)):
        limits = by_class(entries or (), names, f"--min-{figure}")
        for each in result.classes:
            value, limit = getattr(each, figure) or 0, limits.get(each.label, limits.get(None))
            if limit is not None:
                guarded.add(each.label)
                if each.count and value < limit:
                    gates.append(
                        f"{figure} {value:g} of '{each.label}' is under --min-{figure} {limit:g}"
                    )
    if most is not None and (baseline := result.baseline) is not None:
        for figure, drop in (("accuracy", baseline.drop), ("mean F1", baseline.f1_drop)):
            if drop > most:
                gates.append(f"the drop of {drop:g} in {figure} is over --max-drop {most:g}")
        if lost := baseline.lost_classes + baseline.lost_modalities:
            gates.append(f"the baseline answers '{some(lost)}', and the mask does not")
    if untested := [c.label for c in result.classes if c.label in guarded and not c.count]:
        gates.append(f"no item tests {some(untested)}: add some, as a gate must see every class")
    if guarded and result.unknown_labels:
        gates.append(f"the mask has no class for the labels {some(list(result.unknown_labels))}")
    return gates
