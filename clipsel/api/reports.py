"""Writes the HTML reports, each a page that needs no other file."""

import heapq
from base64 import b64encode
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from math import comb
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import rc_context

from clipsel.decoding.pictures import thumbnail
from clipsel.errors import Unreadable
from clipsel.explaining.vocabulary import text_of
from clipsel.files import StrPath, plain, replacing
from clipsel.items import Batch, Item
from clipsel.predict.answers import Decided
from clipsel.render import piles, plots, wording
from clipsel.results import Answer

# These keep a page under 5 MB, and fill whole rows of its grid.
_FIRST_ANSWERS = 200
_LEAST_SURE = 24
_SUREST = 6
_HISTOGRAM_BINS = 20  # of five points each
_THUMBNAIL_SIDE = 160  # a cell of the grid
_LONGEST_LINE = 2000  # with the caps on the lists, this bounds the page's size
_LONGEST_QUOTE = 300  # a text then takes about as much room as a picture
_PHONE_DIGITS = 40  # what a phone's width holds beside a column of names

Shown = tuple[Item, Answer]


def write_report(path: StrPath, command: str, **values: Any) -> None:
    """Fill in this command's template, and write it."""
    templates = Environment(
        loader=PackageLoader("clipsel.render"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: plain(_cut(value, _LONGEST_LINE)) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        piles=piles, plots=plots, wording=wording, zip=zip, comb=comb, along=_along
    )
    templates.filters.update(
        picture=_data_url,
        text=lambda item: "" if item.modality == "image" else text_of(item),
        chance=wording.chance,
        percent="{:.1%}".format,
        thousands="{:,}".format,
        short=lambda name: "/".join(name.split("/")[-2:]),
        quote=lambda text: _cut(text, _LONGEST_QUOTE),
    )
    templates.tests["narrow"] = _is_narrow
    with rc_context(plots.STYLE):
        html = templates.get_template(f"{command}.html").render(**values)
    with replacing(path) as file:
        file.write(html.encode(errors="backslashreplace"))


class AnswerSheet:
    """Keeps what the report of `compare` shows."""

    def __init__(self) -> None:
        self.first: list[Answer] = []
        self.unrelated: list[Shown] = []  # the first of them
        self.least_sure: list[Shown] = []
        self.surest: dict[str, list[Shown]] = defaultdict(list)  # of each class
        self.histogram = np.zeros(_HISTOGRAM_BINS, int)  # of the related items' probabilities

    def add(self, decided: Decided, answers: list[Answer]) -> None:
        """Note some answers. An unrelated item's doubt says nothing, so it is kept apart."""
        unrelated = decided.scored.unrelated
        shown = list(zip(decided.scored.items, answers, strict=True))
        self.first += answers[: _FIRST_ANSWERS - len(self.first)]
        room = _LEAST_SURE - len(self.unrelated)
        self.unrelated += [shown[row] for row in np.flatnonzero(unrelated)[:room]]
        related = [shown[row] for row in np.flatnonzero(~unrelated)]
        self.least_sure = heapq.nsmallest(_LEAST_SURE, self.least_sure + related, _lead)
        for item, answer in related:
            if answer.names_class:
                self.surest[answer.answer].append((item, answer))
        for name, own in self.surest.items():
            self.surest[name] = heapq.nlargest(_SUREST, own, _lead)
        probabilities = decided.probabilities[~unrelated, 0].clip(max=1)
        self.histogram += np.histogram(probabilities, _HISTOGRAM_BINS, (0, 1))[0]


def _lead(shown: Shown) -> float:
    return abs(shown[1].probability - shown[1].runner_up_probability)


def _along(dimension: int, sides: Sequence[Batch]) -> tuple[list[Any], list[Item]]:
    """Return each side's values in one dimension, and all the items from lowest to highest."""
    values = [side.vectors[:, dimension] for side in sides]
    items = [item for side in sides for item in side.items]
    return values, [items[row] for row in np.concatenate(values).argsort(kind="stable")]


def _data_url(item: Item) -> Markup | None:
    if item.picture_source:
        with suppress(Unreadable):
            jpeg = b64encode(thumbnail(item.picture_source, _THUMBNAIL_SIDE))
            return Markup("data:image/jpeg;base64," + jpeg.decode())
    return None


def _is_narrow(counts: list[list[int]] | None) -> bool:
    """Tell whether a phone can show the whole table."""
    if counts is None:
        return False
    largest = max(map(max, counts))
    column_digits = 1 + max(2, len(str(largest)))
    return len(counts) * column_digits <= _PHONE_DIGITS


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"
