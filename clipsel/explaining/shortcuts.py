"""What separates a class from the others, and probably should not."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from clipsel.explaining.sample import (
    FALSE_ALARM_RATE,
    SHUFFLES,
    Floats,
    Sample,
    centred_ranks,
    p_values,
)
from clipsel.explaining.texts import length_trait
from clipsel.explaining.trait import Trait
from clipsel.explaining.vocabulary import Vocabulary
from clipsel.items import Batch, Item
from clipsel.results.explanation import Shortcut

_LEAST_AUC = 0.7
_WATERMARK_GAP = 0.035  # a stamp moves a picture by about 0.1, and its subject by under 0.02
_ITEMS, _PIXELS = 200, 400_000_000  # what a run measures, where each class gets its least
_LEAST_PER_CLASS = 12
_MOST_CLASSES = 200
_SIZES_TRIED = 8


def find_shortcuts(
    batch: Batch, groups: NDArray[np.integer], vocabulary: Vocabulary | None, seed: int
) -> list[Shortcut]:
    """The strongest first. The batch has one modality; only watermarks need the vocabulary."""
    return _shortcuts(batch, groups, vocabulary, seed, decode=True)


def cheap_shortcuts(batch: Batch, groups: NDArray[np.integer], seed: int = 0) -> list[Shortcut]:
    """Only size, shape, format and length, for which no picture is decoded."""
    return _shortcuts(batch, groups, None, seed, decode=False)


def _shortcuts(
    batch: Batch,
    groups: NDArray[np.integer],
    vocabulary: Vocabulary | None,
    seed: int,
    *,
    decode: bool,
) -> list[Shortcut]:
    random = np.random.default_rng(seed)
    sample, traits = measure(batch, groups, vocabulary, random, decode=decode)
    found: dict[tuple[str, str], Shortcut] = {}
    for trait, label, area in separating(sample, traits, random):
        strength = round(max(area, 1 - area), 4)
        name, what = sample.classes[label], trait.high if area > 0.5 else trait.low
        if strength >= _LEAST_AUC:
            # With two classes, what is said of one is also said of the other.
            key = trait.kind, name if len(sample.classes) > 2 else ""
            found.setdefault(key, Shortcut(trait.kind, name, strength, what))
    return list(found.values())


def measure(
    batch: Batch,
    groups: NDArray[np.integer],
    vocabulary: Vocabulary | None,
    random: np.random.Generator,
    *,
    decode: bool,
) -> tuple[Sample, list[Trait]]:
    """A sample of bounded cost, and such traits as its items have."""
    by_class = batch.rows_by("label")
    drawn = [list(by_class)[place] for place in random.permutation(len(by_class))]
    drawn.sort(key=lambda name: len(by_class[name]) < _LEAST_PER_CLASS)
    classes = sorted(drawn[:_MOST_CLASSES])
    affordable = _affordable(batch.items) if decode else _ITEMS
    per_class = max(_LEAST_PER_CLASS, affordable // len(classes))
    sample = Sample.of(batch, groups, classes, per_class, random)
    items, traits = sample.batch.items, []
    if items[0].modality == "text":
        return sample, [length_trait(items)]
    if vocabulary is not None:
        marks = sample.batch.vectors @ vocabulary.watermark
        high, low = "marked with a watermark or text", "without a watermark or text"
        traits.append(Trait("watermark", high, low, _WATERMARK_GAP, marks))
    if any(map(_has_picture, items)):
        from clipsel.explaining import pictures  # PIL

        headers = [pictures.header_of(item) for item in items]
        traits += pictures.header_traits(headers)
        traits += pictures.pixel_traits(items, headers) if decode else []
    return sample, traits


def separating(
    sample: Sample, traits: Sequence[Trait], random: np.random.Generator
) -> list[tuple[Trait, int, float]]:
    """Each trait and class that stand out beyond chance, with the class's AUC against the rest.

    The strongest come first. The class must also lie the trait's least gap from the median
    class: a class does not stand out because another one does.
    """
    traits = [trait for trait in traits if centred_ranks(trait.values).any()]
    if not traits or len(sample.classes) < 2:
        return []
    ranks = np.stack([centred_ranks(trait.values) for trait in traits], 1)  # [U, F]
    counts = np.bincount(sample.labels)
    starts, pairs = np.cumsum(counts) - counts, (counts * (counts.sum() - counts))[:, None]
    areas = 0.5 + np.add.reduceat(ranks, starts) / pairs  # [C, F]

    # Mann-Whitney statistics. The min-P test allows for all classes and traits at once.
    orders = sample.shuffles(SHUFFLES, random)
    sums = np.stack([np.add.reduceat(ranks[order], starts) for order in orders])
    statistics = np.abs(sums) / np.sqrt(pairs)  # [1 + P, C, F]
    largest = statistics.max(1).T  # [F, 1 + P]
    least_p = np.min([p_values(each, each) for each in largest], axis=0)  # [1 + P]
    found = []
    for place, trait in enumerate(traits):
        alone = p_values(largest[place], statistics[0, :, place])  # [C]
        significant = p_values(-least_p, -alone) <= FALSE_ALARM_RATE
        gaps = _gaps(trait.values, starts) * np.sign(areas[:, place] - 0.5)
        for label in np.flatnonzero(significant & (gaps >= trait.least_gap)):
            found.append((trait, int(label), float(areas[label, place])))
    return sorted(found, key=lambda each: -abs(each[2] - 0.5))


def _gaps(values: Floats, starts: NDArray[np.integer]) -> Floats:
    """Each class's mean less that of the median class, which of two is the lower: [C]."""
    known = np.add.reduceat(~np.isnan(values), starts, dtype=int)
    means = np.add.reduceat(np.nan_to_num(values), starts) / np.where(known, known, np.nan)
    return np.asarray(means - np.nanquantile(means, 0.5, method="lower"))


def _affordable(items: Sequence[Item]) -> int:
    """How many of these to decode, going by the size of a few."""
    tried = list(filter(_has_picture, items[:: max(1, len(items) // _SIZES_TRIED)]))
    if not tried:
        return _ITEMS
    from clipsel.explaining.pictures import header_of  # PIL

    pixels = np.nansum([header.width * header.height for header in map(header_of, tried)])
    return int(min(_ITEMS, _PIXELS * len(tried) / max(pixels, 1)))


def _has_picture(item: Item) -> bool:
    return item.modality == "image" and (item.path is not None or item.picture is not None)
