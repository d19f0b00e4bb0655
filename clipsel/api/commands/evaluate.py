"""clipsel evaluate."""

from collections.abc import Set
from itertools import chain
from statistics import fmean
from typing import Unpack

from msgspec.structs import replace

from clipsel.api import gates
from clipsel.api.layers import read_for
from clipsel.api.masks import (
    GivenMask,
    answerable,
    answerer_of,
    as_used,
    load_mask,
    mask_file,
)
from clipsel.api.space import EmbeddingSpace
from clipsel.api.tags.evaluate import evaluate_tags
from clipsel.api.tags.requests import load_any_mask
from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs
from clipsel.items import MODALITIES
from clipsel.log import Progress, RunLog
from clipsel.mask import Mask
from clipsel.predict.scorecard import Scorecard
from clipsel.results import DIGITS, Baseline, ClassResult, Evaluation
from clipsel.settings import EvaluateOptions, Settings, lists_options, resolve_settings
from clipsel.sources.dataset import Dataset, Given
from clipsel.sources.splits import open_labelled, summarise_reading
from clipsel.tag_mask import TagMask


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
    inputs = [settings.config, mask_file(mask), mask_file(baseline)]
    mask = load_any_mask(mask)
    if isinstance(mask, TagMask):
        return evaluate_tags(sources, mask, baseline, report, inputs, settings, progress)
    dataset = open_labelled(sources, settings)
    check_outputs({"report": report}, chain(inputs, dataset.files()))
    mask = as_used(mask, settings)
    if baseline is not None:
        baseline = load_mask(baseline)
        if settings.layers == "none":
            baseline = as_used(baseline, settings)
    gates.class_limits(settings, mask.classes)  # a bad one is refused before the slow work

    card, log = _answer(dataset, mask, settings, progress)
    result = card.evaluation()
    read = summarise_reading(None, 0, dataset, result.count + result.copies)
    result = replace(result, read=read, skipped=log.skipped, truncated=log.truncated)
    if baseline is not None:
        against = _against(baseline, mask, card, dataset, settings, progress)
        result = replace(result, baseline=against)
    result = replace(result, failed_gates=gates.on_test(result, log.skipped, settings))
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
    batches = read_for(mask.layers, dataset, space)
    if only is not None:
        parts = chain.from_iterable(batch.split_by("modality") for batch in batches)
        batches = (part for kind, part in parts if kind in only)
    card = Scorecard(answerer_of(mask, settings), batches)
    faults = [skip for skip in space.log.skipped if not skip.harmless]
    if card.is_empty and faults:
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

    now = _tested_classes(card)
    then = _tested_classes(former)
    classes = [label for label in then if label in now]
    if not classes:
        raise InputError("the mask and the baseline have no class in common among these items")
    accuracy, f1 = _mean_recall_and_f1([now[label] for label in classes])
    former_accuracy, former_f1 = _mean_recall_and_f1([then[label] for label in classes])
    return Baseline(
        accuracy=round(former_accuracy, DIGITS),
        drop=round(former_accuracy - accuracy, DIGITS),
        f1=round(former_f1, DIGITS),
        f1_drop=round(former_f1 - f1, DIGITS),
        lost_modalities=sorted(lost_modalities),
        lost_classes=[label for label in then if label not in now],
    )


def _tested_classes(card: Scorecard) -> dict[str, ClassResult]:
    return {each.label: each for each in card.evaluation().classes if each.count}


def _mean_recall_and_f1(classes: list[ClassResult]) -> tuple[float, float]:
    return fmean(each.recall or 0 for each in classes), fmean(each.f1 for each in classes)
