"""clipsel evaluate, with a mask of tags."""

from collections.abc import Iterable, Sequence
from itertools import chain
from statistics import fmean

from msgspec.structs import replace

from clipsel.api import gates
from clipsel.api.masks import answerable
from clipsel.api.space import EmbeddingSpace
from clipsel.api.tags.reading import gather
from clipsel.api.tags.requests import check_settings, load_any_mask
from clipsel.errors import InputError
from clipsel.files import StrPath, check_outputs
from clipsel.items import Batch
from clipsel.log import Progress, RunLog
from clipsel.mask import Mask
from clipsel.predict.tag_card import TagCard
from clipsel.predict.tags import Tagger
from clipsel.results import DIGITS, Baseline
from clipsel.settings import Settings
from clipsel.sources.dataset import Dataset, Given
from clipsel.sources.splits import open_labelled, summarise_reading
from clipsel.tag_mask import TagMask
from clipsel.tag_results import TagEvaluation


def evaluate_tags(
    sources: Sequence[Given],
    mask: TagMask,
    baseline: Mask | TagMask | StrPath | None,
    report: StrPath | None,
    inputs: Sequence[StrPath | None],
    settings: Settings,
    progress: Progress | None,
) -> TagEvaluation:
    """`inputs` are the files beside the sources that the report may not replace."""
    check_settings(settings)
    dataset = open_labelled(sources, settings, tagged=True)
    check_outputs({"report": report}, chain(inputs, dataset.files()))
    former = None if baseline is None else load_any_mask(baseline)
    if isinstance(former, Mask):
        raise InputError("the baseline of a mask of tags must be a mask of tags too")
    gates.class_limits(settings, mask.classes)  # a bad one is refused before the slow work

    card, log = _answer(dataset, mask, settings, progress)
    result = card.evaluation
    read = summarise_reading(None, 0, dataset, result.count + result.copies)
    result = replace(result, read=read, skipped=log.skipped, truncated=log.truncated)
    if former is not None:
        # Each mask brings its own model, so a change of model can be gated too.
        own_settings = replace(settings, model=None) if former.model else settings
        former_card, _ = _answer(dataset, former, own_settings, progress)
        against = _against(result, former_card.evaluation)
        result = replace(result, baseline=against)
    result = replace(result, failed_gates=gates.on_test(result, log.skipped, settings))
    if report is not None:
        from clipsel.api.tags.reports import write_tag_report

        write_tag_report(report, "evaluate", result=result, items=card.wrong_items)
    return result


def card_of(batches: Iterable[Batch], mask: TagMask, space: EmbeddingSpace) -> TagCard:
    settings = space.settings
    tagger = Tagger(mask, settings.min_probability)
    read = gather(batches, tagger.probabilities, settings.tags, settings.seed, space.log)
    return TagCard(tagger, read.items, read.tag_sets, read.values, read.rows - len(read.items))


def _against(result: TagEvaluation, former: TagEvaluation) -> Baseline:
    """Set two masks against each other on the tags that both know and the items have."""
    now = {each.label: each for each in result.classes if each.count}
    then = {each.label: each for each in former.classes if each.count}
    tags = [tag for tag in then if tag in now]
    if not tags:
        raise InputError("the mask and the baseline have no tag in common among these items")
    accuracy = fmean(result.accuracies[tag] for tag in tags)
    former_accuracy = fmean(former.accuracies[tag] for tag in tags)
    former_f1 = fmean(then[tag].f1 for tag in tags)
    return Baseline(
        accuracy=round(former_accuracy, DIGITS),
        drop=round(former_accuracy - accuracy, DIGITS),
        f1=round(former_f1, DIGITS),
        f1_drop=round(former_f1 - fmean(now[tag].f1 for tag in tags), DIGITS),
        lost_modalities=[],
        lost_classes=[tag for tag in then if tag not in now],
    )


def _answer(
    dataset: Dataset, mask: TagMask, settings: Settings, progress: Progress | None
) -> tuple[TagCard, RunLog]:
    dataset = answerable(dataset, [mask.modality])
    space = space_for(dataset, mask, settings, progress)
    return card_of(space.read(dataset), mask, space), space.log


def space_for(
    dataset: Dataset, mask: TagMask, settings: Settings, progress: Progress | None
) -> EmbeddingSpace:
    log = RunLog(progress, strict=settings.strict)
    origins = [mask.origin, *dataset.origins]
    return EmbeddingSpace(origins, settings, log, embeds=dataset.needs_encoder)
