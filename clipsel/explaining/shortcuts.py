"""Finds what separates a class from the others, and probably should not."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import median_low
from typing import NamedTuple

import numpy as np
from PIL import ExifTags

from clipsel.decoding.pictures import as_seen, opened
from clipsel.errors import Unreadable
from clipsel.explaining.permutation import FALSE_ALARM_RATE, Floats, GroupSample, auc, centred_ranks
from clipsel.explaining.pixels import Look, look_of
from clipsel.explaining.vocabulary import Vocabulary, text_of
from clipsel.hardware import thread_pool, usable_cores
from clipsel.items import Batch, Indices, Item
from clipsel.results import Shortcut, ShortcutKind

_LEAST_AUC = 0.7  # a weaker trait, however sure, could not carry a classifier
_WATERMARK_GAP = 0.035  # a stamp moves a picture by about 0.1, and its subject by under 0.02
# What a run measures, where each class gets its least. Both bound the time of decoding.
_ITEMS = 200
_PIXELS = 400_000_000  # 33 photos of 12 megapixels
_LEAST_PER_CLASS = 12  # with fewer, even a perfect trait hardly passes the test among many classes
_MOST_CLASSES = 200  # so that at most 2,400 items are measured
_SIZES_TRIED = 8  # headers that are read to guess a set's usual size
_SIDE = 192  # pixels: about what the model sees, and quick to decode
_LEAST_SHARE = 0.15  # the gap in a trait that a picture either has or lacks
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations


class Trait(NamedTuple):
    """A trait is measured on each item, and ought not to decide its class."""

    kind: ShortcutKind
    high: str  # what items with high values are. Of two classes, this side is the one named
    low: str
    least_gap: float  # between class means: a smaller one is not worth a question, however sure
    values: Floats  # [U]; NaN where an item could not be measured


class _Header(NamedTuple):
    width: float = np.nan
    height: float = np.nan
    format: str = ""


def find_shortcuts(
    batch: Batch, groups: Indices, vocabulary: Vocabulary | None, seed: int, *, decode: bool = True
) -> list[Shortcut]:
    """List a batch's shortcuts, the strongest first. Only watermarks need the vocabulary.

    Without `decode`, only size, shape, format and length are looked at.
    """
    found: dict[tuple[str, str], Shortcut] = {}
    is_pair = len(batch.rows_by("label")) == 2  # what is said of one is then said of the other
    for trait, name, area in separating_traits(batch, groups, vocabulary, seed, decode=decode):
        strength = round(max(area, 1 - area), 4)
        if strength >= _LEAST_AUC:
            description = trait.high if area > 0.5 else trait.low
            shortcut = Shortcut(trait.kind, name, strength, description)
            found.setdefault((trait.kind, "" if is_pair else name), shortcut)
    return list(found.values())


def separating_traits(
    batch: Batch, groups: Indices, vocabulary: Vocabulary | None, seed: int, *, decode: bool
) -> list[tuple[Trait, str, float]]:
    """List each trait and class that stand out beyond chance, with the AUC, the strongest first.

    The class must also lie the trait's least gap from the median class: a class does not stand
    out because another one does.
    """
    classes = _measured_classes(batch, seed)
    affordable = _affordable(batch.items) if decode else _ITEMS
    per_class = max(_LEAST_PER_CLASS, affordable // len(classes))
    sample = GroupSample(batch, groups, classes, per_class, seed)
    traits = _traits(sample.batch, vocabulary, decode)
    traits = [trait for trait in traits if centred_ranks(trait.values).any()]  # those that vary
    if not traits or len(classes) < 2:
        return []
    ranks = np.stack([centred_ranks(trait.values) for trait in traits], axis=1)  # [U, F]
    found = []
    for label, place in np.argwhere(sample.significant(ranks, FALSE_ALARM_RATE)):
        trait = traits[place]
        gap = _gap_to_median_class(trait.values, sample.labels, label)
        area = auc(trait.values, sample.labels == label)
        if gap * np.sign(area - 0.5) >= trait.least_gap:
            found.append((trait, classes[label], area))
    return sorted(found, key=lambda each: -abs(each[2] - 0.5))


def _measured_classes(batch: Batch, seed: int) -> list[str]:
    """Draw the classes to measure. Those with enough items go first."""
    by_class = batch.rows_by("label")
    names = list(by_class)
    drawn = [names[place] for place in np.random.default_rng(seed).permutation(len(names))]
    drawn.sort(key=lambda name: len(by_class[name]) < _LEAST_PER_CLASS)
    return sorted(drawn[:_MOST_CLASSES])


def _gap_to_median_class(values: Floats, labels: Indices, label: int) -> float:
    """Subtract the median class's mean from this class's. Of two, the median is the lower."""
    known = ~np.isnan(values)
    means = {each: values[known & (labels == each)].mean() for each in set(labels[known])}
    return float(means.get(label, np.nan) - median_low(means.values()))


def _affordable(items: Sequence[Item]) -> int:
    """Say how many of these to decode, going by the size of a few."""
    step = max(1, len(items) // _SIZES_TRIED)
    tried = list(map(_header, items[::step]))
    pixels = np.nansum([header.width * header.height for header in tried])
    return int(min(_ITEMS, _PIXELS * len(tried) / max(pixels, 1)))


def _traits(batch: Batch, vocabulary: Vocabulary | None, decode: bool) -> list[Trait]:
    if batch.items[0].modality == "text":
        lengths = [len(text_of(item)) or np.nan for item in batch.items]
        return [Trait("length", "longer", "shorter", np.log(1.3), np.log(lengths))]
    headers = list(map(_header, batch.items))
    traits = []
    if vocabulary is not None:
        high = "marked with a watermark or text"
        low = "without a watermark or text"
        marks = batch.vectors @ vocabulary.watermark
        traits.append(Trait("watermark", high, low, _WATERMARK_GAP, marks))
    traits += _header_traits(headers)
    if decode and any(header.width > 0 for header in headers):
        traits += _pixel_traits(batch.items, headers)
    return traits


def _header(item: Item) -> _Header:
    if item.picture_source is None:
        return _Header()
    with suppress(Unreadable), opened(item.picture_source) as image:
        width, height = image.size
        with suppress(Exception):  # damaged EXIF leaves the size as it is stored
            # Without the first test Pillow decodes a whole PNG to look for EXIF.
            turn = "exif" in image.info and image.getexif()[ExifTags.Base.Orientation]
            if turn in _QUARTER_TURNS:
                width, height = height, width
        file_format = "JPEG" if image.format == "MPO" else image.format
        return _Header(width, height, file_format or "")
    return _Header()


def _header_traits(headers: Sequence[_Header]) -> list[Trait]:
    widths, heights = np.log([(header.width, header.height) for header in headers]).T
    aspects = widths - heights
    traits = [
        Trait("size", "smaller", "larger", np.log(1.25), -(widths + heights) / 2),
        Trait("shape", "squarer", "less square", np.log(1.1), -np.abs(aspects)),
        Trait("shape", "wider", "taller", np.log(1.15), aspects),
    ]
    formats = np.array([header.format for header in headers])
    # The others are compared with one format, which is JPEG if that is among them.
    names = sorted(set(formats.tolist()) - {""}, key=lambda name: (name != "JPEG", name))
    for name in names[1:]:
        values = np.where(formats == "", np.nan, formats == name)
        traits.append(
            Trait("format", f"saved as {name}", f"not saved as {name}", _LEAST_SHARE, values)
        )
    return traits


def _pixel_traits(items: Sequence[Item], headers: Sequence[_Header]) -> list[Trait]:
    # All at one size, or small pictures would pass for sharp ones.
    longest = [max(header.width, header.height) for header in headers if header.width > 0]
    side = min(_SIDE, int(np.quantile(longest, 0.1)))
    measured = thread_pool(usable_cores()).map(lambda item: _measured(item, side), items)
    grey, dark, blur, border = np.array(list(measured)).T
    return [
        Trait("colour", "grey", "in colour", _LEAST_SHARE, grey),
        Trait("brightness", "darker", "brighter", 20, dark),
        Trait("blur", "blurred", "sharper", 0.25, blur),
        Trait("border", "framed by a border", "without a border", _LEAST_SHARE, border),
    ]


def _measured(item: Item, side: int) -> Look:
    try:
        image = as_seen(item.picture_source, side)
    except Unreadable:
        return Look()
    return look_of(image)
