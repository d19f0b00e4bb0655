"""Finds what separates a class from the others, and probably should not."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import median_low
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from clipsel.decoding.pictures import as_seen, opened
from clipsel.errors import Unreadable
from clipsel.explaining.permutation import FALSE_ALARM_RATE, Floats, GroupSample, auc, centred_ranks
from clipsel.explaining.vocabulary import Vocabulary, text_of
from clipsel.hardware import thread_pool, usable_cores
from clipsel.items import Batch, Indices, Item
from clipsel.results import Shortcut, ShortcutKind

_LEAST_AUC = 0.7
_WATERMARK_GAP = 0.035  # a stamp moves a picture by about 0.1, and its subject by under 0.02
_ITEMS, _PIXELS = 200, 400_000_000  # what a run measures, where each class gets its least
_LEAST_PER_CLASS = 12
_MOST_CLASSES = 200
_SIZES_TRIED = 8
_SIDE = 192
_MARGIN = 0.15  # on each side: left out of colour, brightness and blur, as a border may lie there
_GREY_CHROMA = 4  # of 255: JPEG leaves this much colour in a grey picture
_SAME_TONE = 12  # of 255
_COARSE = 3  # pixels
_BLOCKS = 4  # each way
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
        if (strength := round(max(area, 1 - area), 4)) >= _LEAST_AUC:
            shortcut = Shortcut(trait.kind, name, strength, trait.high if area > 0.5 else trait.low)
            found.setdefault((trait.kind, "" if is_pair else name), shortcut)
    return list(found.values())


def separating_traits(
    batch: Batch, groups: Indices, vocabulary: Vocabulary | None, seed: int, *, decode: bool
) -> list[tuple[Trait, str, float]]:
    """List each trait and class that stand out beyond chance, with the AUC, the strongest first.

    The class must also lie the trait's least gap from the median class: a class does not stand
    out because another one does.
    """
    random, by_class = np.random.default_rng(seed), batch.rows_by("label")
    drawn = [list(by_class)[place] for place in random.permutation(len(by_class))]
    drawn.sort(key=lambda name: len(by_class[name]) < _LEAST_PER_CLASS)
    classes = sorted(drawn[:_MOST_CLASSES])
    affordable = _affordable(batch.items) if decode else _ITEMS
    per_class = max(_LEAST_PER_CLASS, affordable // len(classes))
    sample = GroupSample(batch, groups, classes, per_class, seed)
    traits = [t for t in _traits(sample.batch, vocabulary, decode) if centred_ranks(t.values).any()]
    if not traits or len(classes) < 2:
        return []
    ranks, found = np.stack([centred_ranks(trait.values) for trait in traits], 1), []  # [U, F]
    for label, place in np.argwhere(sample.significant(ranks, FALSE_ALARM_RATE)):
        trait, known = traits[place], ~np.isnan(traits[place].values)
        labels, values = sample.labels[known], trait.values[known]
        means = {each: values[labels == each].mean() for each in set(labels)}
        gap = means.get(label, np.nan) - median_low(means.values())  # of two, the lower
        area = auc(trait.values, sample.labels == label)
        if gap * np.sign(area - 0.5) >= trait.least_gap:
            found.append((trait, classes[label], area))
    return sorted(found, key=lambda each: -abs(each[2] - 0.5))


def _affordable(items: Sequence[Item]) -> int:
    """Say how many of these to decode, going by the size of a few."""
    tried = list(map(_header, items[:: max(1, len(items) // _SIZES_TRIED)]))
    pixels = np.nansum([header.width * header.height for header in tried])
    return int(min(_ITEMS, _PIXELS * len(tried) / max(pixels, 1)))


def _traits(batch: Batch, vocabulary: Vocabulary | None, decode: bool) -> list[Trait]:
    if batch.items[0].modality == "text":
        lengths = [len(text_of(item)) or np.nan for item in batch.items]
        return [Trait("length", "longer", "shorter", np.log(1.3), np.log(lengths))]
    headers, traits = list(map(_header, batch.items)), []
    if vocabulary is not None:
        high, low = "marked with a watermark or text", "without a watermark or text"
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
        return _Header(width, height, "JPEG" if image.format == "MPO" else image.format or "")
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
    for name in sorted(set(formats.tolist()) - {""}, key=lambda name: (name != "JPEG", name))[1:]:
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


def _measured(item: Item, side: int) -> tuple[float, float, float, float]:
    try:
        image = as_seen(item.picture_source, side)
    except Unreadable:
        return np.nan, np.nan, np.nan, np.nan
    tones = np.asarray(image.convert("L"), np.float32)  # [H, W]
    top, left = (int(_MARGIN * length) for length in tones.shape)
    middle = np.s_[top : image.height - top, left : image.width - left]
    red, green, blue = np.asarray(image.convert("RGB"), np.int16)[middle].transpose(2, 0, 1)
    chroma = np.maximum(np.abs(red - green), np.abs(blue - green))
    grey = np.mean(chroma > _GREY_CHROMA) < 0.02
    # The highlights say more about the light than the mean, which follows the subject.
    brightness = (tones[middle].mean() + 2 * np.quantile(tones[middle], 0.95)) / 3
    border = any(_has_band(lines) and _has_band(lines[::-1]) for lines in (tones, tones.T))
    return float(grey), -float(brightness), _blur(tones[middle]), float(border)


def _blur(tones: Floats) -> float:
    """Return the log of coarse detail over fine detail, so that contrast cancels.

    It is that of the median block, so that a sharp stamp does not make a picture sharp.
    """
    if min(tones.shape) < 2 * _COARSE + _BLOCKS:
        return np.nan
    return float(np.median(np.log(_detail(tones, _COARSE) / _detail(tones, 1))))


def _detail(tones: Floats, step: int) -> Floats:
    """Return each block's root mean square of second differences between pixels so far apart."""
    before, middle, after = slice(-2 * step), slice(step, -step), slice(2 * step, None)
    vertical = tones[before, middle] + tones[after, middle] - 2 * tones[middle, middle]
    horizontal = tones[middle, before] + tones[middle, after] - 2 * tones[middle, middle]
    squares = Image.fromarray((np.abs(vertical) + np.abs(horizontal)) ** 2)
    means = squares.resize((_BLOCKS, _BLOCKS), Image.Resampling.BOX)
    return np.asarray(np.sqrt(np.asarray(means) + 0.5))


def _has_band(lines: Floats) -> bool:
    """Tell whether the first lines are of one tone, and end along a straight edge.

    A plain backdrop is of one tone too, but its subject comes in bit by bit.
    """
    outer = lines[: len(lines) * 2 // 5 + 1]
    unlike = np.mean(np.abs(outer - np.median(lines[0])) > _SAME_TONE, axis=1)
    end = int(np.argmax(unlike > 0.05))
    return end > 0 and bool(unlike[end : end + 2].max() > 0.6)
