"""Collects what the HTML reports show, and writes them."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from clipsel.decoding.pictures import thumbnail
from clipsel.errors import Unreadable
from clipsel.explaining.vocabulary import text_of
from clipsel.files import StrPath, replacing
from clipsel.items import Batch, Item
from clipsel.predict.answer_sheet import AnswerSheet, Shown
from clipsel.render import page
from clipsel.results.comparison import Answer, Comparison
from clipsel.results.drift import Drift
from clipsel.results.evaluation import Evaluation
from clipsel.results.evidence import DimensionView, Evidence, Exhibit
from clipsel.results.figures import Dimension
from clipsel.results.score import Score

_SHOWN_ERRORS, _SHOWN_CLASSES = 24, 12
_THUMBNAIL_SIDE = 160
_VIEWED_DIMENSIONS, _ITEMS_AT_EACH_END = 3, 4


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
