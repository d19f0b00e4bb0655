"""Collects what the HTML reports show, and writes them."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from clipsel.decoding.pictures import thumbnail
from clipsel.errors import Unreadable
from clipsel.explaining.vocabulary import text_of
from clipsel.files import StrPath, replacing
from clipsel.items import Batch, Item
from clipsel.predict.answers import Decided
from clipsel.render import page
from clipsel.results import (
    Answer,
    Comparison,
    Dimension,
    DimensionView,
    Drift,
    Evaluation,
    Evidence,
    Exhibit,
    Found,
    Score,
)

_FIRST_ANSWERS, _LEAST_SURE, _SUREST, _HISTOGRAM_BINS = 200, 24, 6, 20
_SHOWN_ERRORS, _SHOWN_CLASSES = 24, 12
_THUMBNAIL_SIDE = 160
_VIEWED_DIMENSIONS, _ITEMS_AT_EACH_END = 3, 4

Shown = tuple[Item, Answer]


class AnswerSheet:
    """Keeps what the report of `compare` shows."""

    def __init__(self) -> None:
        self.first: list[Answer] = []
        self.unrelated: list[Shown] = []  # the first of them
        self.unrelated_count = 0
        self.least_sure: list[Shown] = []
        self.surest: dict[str, list[Shown]] = defaultdict(list)  # of each class
        self.histogram = np.zeros(_HISTOGRAM_BINS, int)  # of the related items' probabilities

    def add(self, decided: Decided, answers: list[Answer]) -> None:
        """Note some answers. An unrelated item's doubt says nothing, so it is kept apart."""
        items, _, unrelated, _ = decided.scored
        shown = list(zip(items, answers, strict=True))
        self.first += answers[: _FIRST_ANSWERS - len(self.first)]
        self.unrelated_count += int(unrelated.sum())
        room = _LEAST_SURE - len(self.unrelated)
        self.unrelated += [shown[row] for row in np.flatnonzero(unrelated)[:room]]
        related = [shown[row] for row in np.flatnonzero(~unrelated)]
        self.least_sure = heapq.nsmallest(_LEAST_SURE, self.least_sure + related, _lead)
        for item, answer in related:
            if answer.answer == answer.nearest:
                self.surest[answer.answer].append((item, answer))
        for name, own in self.surest.items():
            self.surest[name] = heapq.nlargest(_SUREST, own, _lead)
        probabilities = decided.probabilities[~unrelated, 0].clip(max=1)
        self.histogram += np.histogram(probabilities, _HISTOGRAM_BINS, (0, 1))[0]


def _lead(shown: Shown) -> float:
    return abs(shown[1].probability - shown[1].runner_up_probability)


def report_score(path: StrPath, result: Score, evidence: Sequence[Evidence]) -> None:
    sections = list(zip(result.overall, evidence, strict=True))
    _write(path, page.render("score", result=result, sections=sections))


def report_comparison(path: StrPath, result: Comparison, sheet: AnswerSheet) -> None:
    def exhibits(shown: Sequence[Shown]) -> list[tuple[Exhibit, Answer]]:
        return [(exhibit(item), answer) for item, answer in shown]

    commonest = sorted(sheet.surest, key=lambda name: -result.tally[name])[:_SHOWN_CLASSES]
    html = page.render(
        "compare",
        result=result,
        sheet=sheet,
        surest={name: exhibits(sheet.surest[name]) for name in commonest},
        unrelated=exhibits(sheet.unrelated),
        least_sure=exhibits(sheet.least_sure),
    )
    _write(path, html)


def report_evaluation(path: StrPath, result: Evaluation, errors: Sequence[Item]) -> None:
    exhibits = list(map(exhibit, errors[:_SHOWN_ERRORS]))
    _write(path, page.render("evaluate", result=result, exhibits=exhibits))


def report_found(path: StrPath, result: Found, matches: Sequence[Item]) -> None:
    _write(path, page.render("find", result=result, exhibits=list(map(exhibit, matches))))


def report_drift(
    path: StrPath, result: Drift, samples: list[Batch], scores: list[float], items: list[Item]
) -> None:
    exhibits = list(map(exhibit, items)) if result.drift else []
    views = dimension_views(result.dimensions, samples)
    _write(path, page.render("drift", result=result, exhibits=exhibits, scores=scores, views=views))


def _write(path: StrPath, html: str) -> None:
    with replacing(path) as file:
        file.write(html.encode(errors="backslashreplace"))


def exhibit(item: Item) -> Exhibit:
    """Only files that this run read itself are shown, never one that a vector file names."""
    if item.modality != "image":
        return Exhibit(item, text_of(item) or None, None)
    picture = item.path if item.picture is None else item.picture
    if picture is not None:
        with suppress(Unreadable):
            return Exhibit(item, None, thumbnail(picture, _THUMBNAIL_SIDE))
    return Exhibit(item, None, None)


def dimension_views(dimensions: Sequence[Dimension], sides: Sequence[Batch]) -> list[DimensionView]:
    items, views = [item for side in sides for item in side.items], []
    for dimension in dimensions[:_VIEWED_DIMENSIONS]:
        first, second = (side.vectors[:, dimension.dimension] for side in sides)
        order = np.concatenate([first, second]).argsort(kind="stable")
        lowest, highest = (
            [exhibit(items[row]) for row in end[:_ITEMS_AT_EACH_END]]
            for end in (order, order[::-1])
        )
        views.append(DimensionView(dimension, (first.tolist(), second.tolist()), lowest, highest))
    return views
