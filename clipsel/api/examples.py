"""Reads labelled examples for each modality, and checks that the classes have enough of them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from clipsel.api.space import EmbeddingSpace
from clipsel.api.words import word_vectors
from clipsel.errors import InputError
from clipsel.hardware import limit_torch_threads
from clipsel.items import MODALITIES, Batch, Modality, Skip
from clipsel.settings import LEAST_EXAMPLES, MAX_CLASSES
from clipsel.sources.dataset import Dataset, Given

if TYPE_CHECKING:
    from clipsel.fit.examples import Examples

_LEFT_OUT = "left out: "
_FEW_CLASSES = 10  # among more, a class that is too small is left out and not refused
_LEAST_BATCH_ROWS = 2048  # from here on, the rows cost more than their batch's sum
_MOST_CLASS_VALUES = MAX_CLASSES * 768  # classes x dimensions: the most classes, with `accurate`

_notes = logging.getLogger(__name__)


def as_sources(examples: Any) -> list[Given]:
    """Take one source of examples, or a sequence of them, as a list."""
    several = isinstance(examples, Sequence) and not isinstance(examples, str | bytes)
    return list(examples) if several else [examples]


def read_examples(
    dataset: Dataset, words: Mapping[str, str], least: int, space: EmbeddingSpace
) -> list["Examples"]:
    """Read each modality of which the classes have `least` items. All keep the same classes."""
    if len(dataset.classes) * space.width > _MOST_CLASS_VALUES:
        raise InputError(
            f"{len(dataset.classes):,} classes of {space.width:,} dimensions are over the limit: "
            f"at this width, give at most {_MOST_CLASS_VALUES // space.width:,} classes"
        )
    found = _by_modality(dataset, space)
    log = space.log
    sizes = {kind: examples.independent_counts for kind, examples in found.items()}
    lacks = {
        kind: _lack_of(kind, sizes[kind], dataset.classes, least, examples.counts)
        for kind, examples in found.items()
    }
    if all(lacks.values()):
        raise _nothing_left(lacks, least, log.skipped)
    for kind, lack in lacks.items():
        if lack:
            dropped = found.pop(kind).items
            log.skip([Skip(item.name, _LEFT_OUT + lack, item.label) for item in dropped])

    classes = [c for c in dataset.classes if all(sizes[kind][c] >= least for kind in found)]
    if len(classes) < 2:
        raise InputError("too few classes have both pictures and texts: score the two apart")
    small = set(dataset.classes) - set(classes)
    reason = f"{_LEFT_OUT}the class has fewer than {least} distinct items"
    log.skip([Skip(name, reason, name) for name in dataset.classes if name in small])
    return [_with_words(examples.only(classes), words, space) for examples in found.values()]


def can_hold_out(examples: "Examples") -> bool:
    """Tell whether a mask can be fitted, and say in a note why not."""
    counts = examples.independent_counts
    classes = examples.classes
    lack = _lack_of(examples.modality, counts, classes, LEAST_EXAMPLES, strict=True)
    if lack:
        _notes.warning("Using all dimensions, with no mask: %s.", lack)
    return not lack


def _by_modality(dataset: Dataset, space: EmbeddingSpace) -> dict[Modality, "Examples"]:
    from clipsel.fit.accumulator import Accumulator  # these import torch
    from clipsel.fit.examples import Examples

    limit_torch_threads()
    settings = space.settings
    streams: dict[str, Accumulator] = {}
    device = "cpu" if settings.ray else settings.device
    for batch in _enlarged(space.read(dataset)):
        for kind, part in batch.split_by("modality"):
            streams.setdefault(kind, Accumulator(settings.seed, device)).add(part)
    space.log.begin("Grouping the examples")
    return {kind: Examples.of(kind, streams[kind]) for kind in MODALITIES if kind in streams}


def _enlarged(batches: Iterator[Batch]) -> Iterator[Batch]:
    """A file for each class makes many small batches, and each costs a [D, D] sum."""
    waiting: list[Batch] = []
    rows = 0
    for batch in batches:
        waiting.append(batch)
        rows += len(batch.items)
        if rows >= _LEAST_BATCH_ROWS:
            yield Batch.join(waiting)
            waiting = []
            rows = 0
    if waiting:
        yield Batch.join(waiting)


def _with_words(
    examples: "Examples", words: Mapping[str, str], space: EmbeddingSpace
) -> "Examples":
    import torch

    if not words:
        return examples
    vectors = word_vectors([words[name] for name in examples.classes], examples.modality, space)
    return replace(examples, words=torch.from_numpy(vectors))


def usable(dataset: Dataset, least: int) -> Dataset:
    """Refuse at once what the listing rules out, and spare a lacking modality its embedding."""
    if len(dataset.classes) > MAX_CLASSES:
        raise InputError(
            f"{len(dataset.classes):,} classes are over the limit of {MAX_CLASSES:,}: group them"
        )
    counts = dataset.listed_counts()
    if counts is None:
        return dataset
    lacks = {kind: _lack_of(kind, own, dataset.classes, least) for kind, own in counts.items()}
    if all(lacks.values()):
        raise _nothing_left(lacks, least, dataset.skipped)
    return dataset.without({kind: _LEFT_OUT + lack for kind, lack in lacks.items() if lack})


def _lack_of(
    modality: str,
    counts: Mapping[str, int],
    classes: Sequence[str],
    least: int,
    rows: Mapping[str, int] | None = None,
    *,
    strict: bool = False,
) -> str | None:
    """Say why this modality cannot be used. Among many classes, a minority may be too small."""
    small = [name for name in classes if counts.get(name, 0) < least]
    are_minority = len(classes) > max(_FEW_CLASSES, 2 * len(small))
    if not small or (are_minority and not strict):
        return None
    name = small[0]
    count = counts.get(small[0], 0)
    merged = " once copies and groups count as one" if rows and rows.get(name, 0) > count else ""
    return f"class '{name}' has {count} {modality} item(s){merged}, and at least {least} are needed"


def _nothing_left(
    lacks: Mapping[str, str | None] | Mapping[Modality, str | None], least: int, skipped: list[Skip]
) -> InputError:
    reasons = "; ".join(filter(None, lacks.values()))
    message = reasons or "the sources hold no pictures, texts or vectors"
    if len(lacks) > 1:
        message += " (pictures, texts and bare vectors are never pooled)"
    harmful = (skip for skip in skipped if not skip.harmless)
    faults = [skip for skip in harmful if not skip.reason.startswith(_LEFT_OUT)]
    if faults:
        message += f". Skipped {len(faults)}, first {faults[0]}"
    way_out = "Add items, or use compare --examples" if least > 1 else "Add items"
    return InputError(f"{message}. {way_out}")
