"""Tries the model's inner layers for a new mask, and reads pictures as a mask's layers ask."""

import logging
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from clipsel.api.space import EmbeddingSpace
from clipsel.encoders.inner_layers import layer_count, usual_depths
from clipsel.errors import InputError
from clipsel.items import Batch, Vectors, unit_rows
from clipsel.log import RunLog
from clipsel.mask import Layers
from clipsel.settings import Settings
from clipsel.sources.dataset import Dataset

if TYPE_CHECKING:
    from clipsel.fit.examples import Examples
    from clipsel.fit.layers import LayerContest
    from clipsel.fit.selector import Plan

_LEAST_MODEL_LAYERS = 6  # a shallower model has no four depths to choose from
_LEAST_EXAMPLES = 16  # of each class: with fewer, hardly any gain could be clear
_MOST_CLASSES = 40  # the sample then holds that many of each

_notes = logging.getLogger(__name__)


def try_layers(
    modalities: list["Examples"], plans: list["Plan"], space: EmbeddingSpace
) -> tuple[Layers, "LayerContest"] | None:
    """Fit a selection among the inner layers, where those are asked for or clearly win."""
    from clipsel.fit.layers import LayerContest, sample_for_layers  # this imports torch

    settings = space.settings
    examples = modalities[0]
    depths = _depths_to_try(modalities, space)
    if not depths:
        return None
    sample = sample_for_layers(examples, settings.seed)
    features = _features(examples.batch.take(sample.tolist()), max(depths), space)

    space.log.begin("Trying the inner layers")
    # A lesser depth has the leading features. Each layer's have the same length, so they are equal.
    per_layer = features.shape[1] // len(depths)
    by_depth = {max(depths): features}
    if settings.layers == "auto":
        for count, depth in enumerate(depths, 1):
            by_depth[depth] = unit_rows(features[:, : count * per_layer])
    contest = LayerContest(examples, plans, sample, by_depth, settings)
    chosen = contest.winner() if settings.layers == "auto" else depths[0]
    if chosen is None:
        _notes.warning("The inner layers are not clearly better, so the embedding answers.")
        return None
    return contest.fit(chosen), contest


def read_for(layers: Layers | None, dataset: Dataset, space: EmbeddingSpace) -> Iterator[Batch]:
    """Yield pictures as rows of a mask's layers, if it has any, and stored vectors as they are."""
    if layers is None:
        return space.read(dataset)
    return as_rows_of(layers, space.stopping_at(layers.depth).read(dataset))


def through_layers(
    layers: Layers, batches: Iterable[Batch], space: EmbeddingSpace
) -> Iterator[Batch]:
    """Read the pictures of embedded batches once more, as rows of a mask's layers."""
    for batch in batches:
        if batch.items[0].picture_source:
            yield Batch(batch.items, layers.rows(_features(batch, layers.depth, space)))
        else:
            yield batch


def as_rows_of(layers: Layers, batches: Iterable[Batch]) -> Iterator[Batch]:
    for batch in batches:
        if not batch.items[0].picture_source:
            yield batch
        elif batch.vectors.shape[1] == len(layers.centre):
            yield Batch(batch.items, layers.rows(batch.vectors))
        else:
            raise InputError(
                "the mask is damaged, as its layers are not the model's: make it again"
            )


def _depths_to_try(modalities: list["Examples"], space: EmbeddingSpace) -> list[int]:
    settings = space.settings
    examples = modalities[0]
    if settings.layers is None or settings.layers == "none":
        return []
    are_pictures = len(modalities) == 1 and all(item.picture_source for item in examples.items)
    total = layer_count(space.card) if are_pictures else 0
    if settings.layers == "auto":
        are_enough = min(examples.independent_counts.values()) >= _LEAST_EXAMPLES
        if total < _LEAST_MODEL_LAYERS:
            reason = "they need a vision transformer, and pictures alone"
        elif not are_enough or len(examples.classes) > _MOST_CLASSES:
            reason = (
                f"they need {_LEAST_EXAMPLES} pictures of each of at most {_MOST_CLASSES} classes"
            )
        elif not _shapes_nothing(settings) or examples.words is not None:
            reason = "other options shape the embedding's mask"
        else:
            return usual_depths(space.card)
        _notes.warning("The inner layers were not tried, as %s.", reason)
        return []

    if not are_pictures:
        raise InputError("--layers needs pictures alone, and no texts or stored vectors")
    if not total:
        raise InputError(f"--layers needs a vision transformer, and {space.model} has none")
    if settings.label_next:
        raise InputError("--label-next knows the examples by their embedding: leave out --layers")
    if settings.shared is False or len(examples.classes) > _MOST_CLASSES:
        raise InputError(f"--layers takes at most {_MOST_CLASSES} classes, and no --per-pair")
    if settings.layers != "all" and settings.layers > total:
        raise InputError(f"--layers {settings.layers} is more than the model's {total} layers")
    return [total if settings.layers == "all" else settings.layers]


def _shapes_nothing(settings: Settings) -> bool:
    """Who shapes the embedding's mask, or picks items by it, wants that mask to answer."""
    shaping = ("k", "threshold", "select", "metric", "rule", "label_next")
    defaults = {name: getattr(Settings(), name) for name in shaping}
    return settings == replace(settings, **defaults) and settings.shared is not False


def _features(batch: Batch, depth: int, space: EmbeddingSpace) -> Vectors:
    log = RunLog()
    space.log.begin("Reading the inner layers")
    batches = list(space.stopping_at(depth).embed(batch.items, log))
    if log.skipped:
        raise InputError(f"a picture changed while it was being read, {log.skipped[0]}")
    return np.concatenate([each.vectors for each in batches])
