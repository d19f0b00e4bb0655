"""Reading labelled examples into one sample for each modality that the classes have."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch

from clipsel.api.batches import read_batches
from clipsel.api.classes import LEFT_OUT, lack_of, nothing_left
from clipsel.api.labels import word_vectors
from clipsel.api.space import Space
from clipsel.errors import InputError
from clipsel.fit.accumulator import Accumulator
from clipsel.fit.examples import Examples
from clipsel.fit.summary import Sample
from clipsel.hardware import limit_torch_threads
from clipsel.items import MODALITIES, Batch, Modality, Skip, group_numbers
from clipsel.log import Log
from clipsel.settings import LEAST_EXAMPLES, MAX_CLASSES
from clipsel.sources.dataset import Dataset

_LEAST_BATCH_ROWS = 2048
_MOST_CLASS_VALUES = MAX_CLASSES * 768  # classes x dimensions

_notes = logging.getLogger(__name__)


def read_samples(
    dataset: Dataset, words: Mapping[str, str], least: int, space: Space, log: Log
) -> list[Sample]:
    """A modality is kept if the classes have `least` groups of it. All keep the same classes."""
    if len(dataset.classes) * space.width > _MOST_CLASS_VALUES:
        raise InputError(
            f"{len(dataset.classes):,} classes of {space.width:,} dimensions are over the limit: "
            f"at this width, give at most {_MOST_CLASS_VALUES // space.width:,} classes"
        )
    accumulators = _accumulate(dataset, space, log)
    log.begin("Grouping the examples")
    samples = {kind: _sample(kind, each) for kind, each in accumulators.items()}
    groups = {kind: _group_counts(sample) for kind, sample in samples.items()}
    lacks = {
        kind: lack_of(kind, groups[kind], dataset.classes, least, accumulators[kind].counts)
        for kind in samples
    }
    if all(lacks.values()):
        raise nothing_left(lacks, least, log.skipped)
    for kind, lack in lacks.items():
        if lack:
            log.skip([Skip(i.name, LEFT_OUT + lack, i.label) for i in samples.pop(kind).items])

    classes = [c for c in dataset.classes if all(groups[kind][c] >= least for kind in samples)]
    if len(classes) < 2:
        raise InputError("too few classes have both pictures and texts: score the two apart")
    small = set(dataset.classes) - set(classes)
    reason = f"{LEFT_OUT}the class has fewer than {least} distinct items"
    log.skip([Skip(name, reason, name) for name in dataset.classes if name in small])
    return [_finished(sample, classes, words, space) for sample in samples.values()]


def _accumulate(dataset: Dataset, space: Space, log: Log) -> dict[Modality, Accumulator]:
    limit_torch_threads()
    settings, found = space.settings, dict[str, Accumulator]()
    device = "cpu" if settings.ray else settings.device
    for batch in _enlarged(read_batches(dataset, space, log)):
        for kind, part in batch.split_by("modality"):
            found.setdefault(kind, Accumulator(settings.seed, device)).add(part)
    return {kind: found[kind] for kind in MODALITIES if kind in found}


def _enlarged(batches: Iterator[Batch]) -> Iterator[Batch]:
    """A file for each class makes many small batches, and each costs a [D, D] sum."""
    waiting: list[Batch] = []
    rows = 0
    for batch in batches:
        waiting.append(batch)
        rows += len(batch.items)
        if rows >= _LEAST_BATCH_ROWS:
            yield Batch.join(waiting)
            waiting, rows = [], 0
    if waiting:
        yield Batch.join(waiting)


def _sample(modality: Modality, accumulator: Accumulator) -> Sample:
    (batch, labels), moments = accumulator.sampler.sample(), accumulator.moments
    assert moments is not None
    distinct = moments.classes.count[:, 0].long().numpy()
    sampled = distinct.sum() > len(labels)
    known, classes = group_numbers(batch.items), list(accumulator.counts)
    examples = Examples.of(
        modality, classes, batch.vectors, labels, known, moments if sampled else None
    )
    near_copies = np.bincount(labels) - examples.labels.bincount().numpy()
    counts = np.array(list(accumulator.counts.values()))
    items = [batch.items[place] for place in examples.places.tolist()]
    return Sample(examples, items, counts.tolist(), (counts - distinct + near_copies).tolist())


def _group_counts(sample: Sample) -> Counter[str]:
    return Counter(
        dict(zip(sample.examples.classes, sample.examples.group_counts.tolist(), strict=True))
    )


def _finished(sample: Sample, classes: list[str], words: Mapping[str, str], space: Space) -> Sample:
    """With the classes in the order that they were named, and their label words."""
    numbers = {name: number for number, name in enumerate(sample.examples.classes)}
    examples, kept = sample.examples.only(classes), set(classes)
    if words:
        vectors = word_vectors([words[name] for name in classes], examples.modality, space)
        examples = replace(examples, words=torch.from_numpy(vectors))
    return Sample(
        examples,
        [item for item in sample.items if item.label in kept],
        [sample.counts[numbers[name]] for name in classes],
        [sample.copies[numbers[name]] for name in classes],
    )


def can_hold_out(sample: Sample) -> bool:
    """Whether a mask can be fitted. Says why not."""
    examples = sample.examples
    if lack := lack_of(
        examples.modality, _group_counts(sample), examples.classes, LEAST_EXAMPLES, strict=True
    ):
        _notes.warning("Using all dimensions, with no mask: %s.", lack)
    return not lack
