"""clipsel score, on tagged examples."""

from collections.abc import Sequence
from itertools import chain, compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from clipsel.api import gates
from clipsel.api.leaks import Leaks
from clipsel.api.masks import answerable
from clipsel.api.space import EmbeddingSpace
from clipsel.api.tags.evaluate import card_of
from clipsel.api.tags.reading import Tagged, gather
from clipsel.api.tags.requests import check_settings
from clipsel.errors import InputError
from clipsel.files import Kind, StrPath, check_outputs, printable_path
from clipsel.hardware import limit_torch_threads
from clipsel.items import Batch, Flags, Vectors
from clipsel.log import Progress
from clipsel.predict.tag_card import TagCounts, doubts
from clipsel.predict.tags import NEVER
from clipsel.render.wording import some
from clipsel.results import DIGITS
from clipsel.settings import Settings
from clipsel.sources.dataset import Dataset
from clipsel.sources.label_files import LabelFile
from clipsel.sources.splits import summarise_reading
from clipsel.tag_labels import label_with, tags_of
from clipsel.tag_mask import TagMask
from clipsel.tag_results import TagFigures, TagScore, TagSuspect, TagTest

if TYPE_CHECKING:
    from clipsel.fit.tag_examples import TagExamples
    from clipsel.fit.tags import FittedTag

DEFAULT_PATH = "tags.mask.json"

_MOST_ITEMS = 50_000  # the search for look-alikes costs its square
_FULL_SAMPLE_WIDTH = 512  # of wider vectors the sample has fewer, so that its memory stays bounded
_MOST_LISTED = 200  # suspects or leaks: enough to see where they come from


class Outputs(NamedTuple):
    mask: StrPath | None
    suspects: StrPath | None
    report: StrPath | None
    save: bool  # write the mask even if it has no name


def score_tags(
    training: Dataset,
    testing: Dataset | None,
    labels: Sequence[str],
    outputs: Outputs,
    progress: Progress | None,
) -> TagScore:
    settings = training.settings
    check_settings(settings, has_words=bool(labels))
    output = DEFAULT_PATH if outputs.save and outputs.mask is None else outputs.mask
    paths: dict[Kind, StrPath | None] = {
        "mask": output,
        "labels": outputs.suspects,
        "report": outputs.report,
    }
    inputs = chain([settings.config], training.files(), testing.files() if testing else ())
    check_outputs(paths, inputs)
    suspects_file = LabelFile(outputs.suspects, missing_ok=True) if outputs.suspects else None
    names = sorted({tag for label in training.classes for tag in tags_of(label, settings.tags)})
    if not names:
        raise InputError(f"no item of {training.name} has a tag")
    least_precisions = gates.class_limits(settings, names)["precision"]
    space = EmbeddingSpace.of([training, testing] if testing else [training], settings, progress)
    log = space.log
    read = _read(training, space)

    # These import torch, which takes seconds: so only once the request is known to be good.
    from clipsel.fit.tag_examples import TagExamples
    from clipsel.fit.tags import fit_tags

    limit_torch_threads()
    log.begin("Grouping the examples")
    batch = Batch(read.items, read.values)
    tagged = TagExamples.of(batch, read.tag_sets, read.seen, settings.seed)
    log.begin("Selecting dimensions")
    fitted = fit_tags(tagged, settings, least_precisions)
    mask = TagMask(
        model=space.model,
        width=space.width,
        modality=tagged.examples.modality,
        metric=settings.metric,
        tags=[each.tag for each in fitted],
    )

    truth = tagged.marks.numpy()
    probabilities = np.stack([each.probabilities for each in fitted], 1)  # [N, T]
    counts = TagCounts(probabilities > np.array([each.cut for each in mask.tags]), truth)
    figures = _figures(fitted, counts)
    suspects = _suspects(read, mask, probabilities, truth)
    failed_gates = _failed_gates(figures, counts.accuracy, settings)

    tested = None
    if testing:
        skipped_examples = len(log.skipped)
        tested = _judge_on_test(testing, mask, tagged, space)
        # A cut that is set to just reach a precision would miss it on every second test.
        gating = replace(settings, min_precision=None)
        on_test = gates.on_test(tested, log.skipped[skipped_examples:], gating)
        failed_gates += [f"on the test, {gate}" for gate in on_test]

    tested_count = tested.count + tested.copies if tested else 0
    result = TagScore(
        mask=mask,
        mask_path=None if output is None else printable_path(output),
        read=summarise_reading(training, read.rows, testing, tested_count),
        count=len(read.items),
        sampled=read.sampled,
        folds=int(tagged.folds.max()) + 1,
        tags=figures,
        micro_f1=counts.micro_f1,
        macro_f1=counts.macro_f1,
        accuracy=counts.accuracy,
        left_out=tagged.left_out,
        suspects=list(suspects.values())[:_MOST_LISTED],
        suspect_count=len(suspects),
        test=tested,
        skipped=log.skipped,
        truncated=log.truncated,
        failed_gates=failed_gates,
    )
    if output is not None:
        mask.save(output)
    if suspects_file is not None:
        _add_suspects(suspects_file, batch, suspects)
    if outputs.report is not None:
        from clipsel.api.tags.reports import write_score_report

        write_score_report(outputs.report, result, read.items, probabilities, list(suspects))
    return result


def _read(training: Dataset, space: EmbeddingSpace) -> Tagged:
    modalities = set(training.listed_counts() or ())

    def vectors_of(batch: Batch) -> Vectors:
        modalities.update(item.modality for item in batch.items)
        _check_one_modality(modalities)
        return batch.vectors

    _check_one_modality(modalities)
    settings = space.settings
    most = _MOST_ITEMS * _FULL_SAMPLE_WIDTH // max(_FULL_SAMPLE_WIDTH, space.width)
    return gather(space.read(training), vectors_of, settings.tags, settings.seed, space.log, most)


def _check_one_modality(modalities: set[str]) -> None:
    if len(modalities) > 1:
        kinds = " and ".join(sorted(modalities))
        raise InputError(f"a mask of tags is for one kind of item: score {kinds} items apart")


def _figures(fitted: Sequence["FittedTag"], counts: TagCounts) -> list[TagFigures]:
    by_tag = counts.by_tag([each.tag.tag for each in fitted])
    return [
        TagFigures(
            tag=found.label,
            count=found.count,
            k=len(each.tag.selection.dimensions),
            precision=found.precision,
            recall=found.recall or 0.0,
            f1=round(found.f1, DIGITS),
            cut=each.tag.cut,
            accuracy=round(float(accuracy), DIGITS),
            separation=each.separation,
        )
        for each, found, accuracy in zip(fitted, by_tag, counts.accuracies, strict=True)
    ]


def _failed_gates(figures: list[TagFigures], accuracy: float, settings: Settings) -> list[str]:
    failed = gates.under("accuracy", accuracy, settings.min_accuracy)
    for each in figures:
        whose = f" of '{each.tag}'"
        failed += gates.under("separation", each.separation or 0, settings.min_separation, whose)
    if never := [each.tag for each in figures if each.cut == NEVER]:
        failed.append(f"no cut reaches --min-precision for {some(never)}, which no item will get")
    return failed


def _suspects(
    read: Tagged, mask: TagMask, probabilities: Vectors, truth: Flags
) -> dict[int, TagSuspect]:
    """Find the examples with a doubtful tag, by their rows, the surest first."""
    doubted = doubts(probabilities, truth, np.array([each.share for each in mask.tags]))
    sureness = doubted.max(1)
    tags = mask.classes
    suspects = {}
    for row in np.argsort(-sureness, kind="stable")[: np.count_nonzero(sureness)].tolist():
        own = read.tag_sets[row]
        suspects[row] = TagSuspect(
            item=read.items[row].name,
            tags=sorted(own),
            looks_like=sorted(own.symmetric_difference(compress(tags, doubted[row]))),
            probability=round(float(sureness[row]), DIGITS),
            text=read.items[row].text,
        )
    return suspects


def _add_suspects(file: LabelFile, examples: Batch, suspects: dict[int, TagSuspect]) -> None:
    batch = examples.take(list(suspects))
    columns: dict[str, list[object]] = {
        "looks_like": [label_with(each.looks_like) for each in suspects.values()],
        "probability": [each.probability for each in suspects.values()],
    }
    file.add(batch.items, [item.label for item in batch.items], batch.vectors, columns=columns)


def _judge_on_test(
    dataset: Dataset, mask: TagMask, tagged: "TagExamples", space: EmbeddingSpace
) -> TagTest:
    leaks = Leaks([tagged.examples], space.settings.seed)
    batches = leaks.watching(space.read(answerable(dataset, [mask.modality])))
    return TagTest(
        **asdict(card_of(batches, mask, space).evaluation),
        leaks=leaks.pairs[:_MOST_LISTED],
        leak_count=len(leaks.pairs),
    )
