"""Collecting what an HTML report shows."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from clipsel.api.space import Space
from clipsel.decoding.pictures import thumbnail
from clipsel.decoding.texts import read_text
from clipsel.errors import Unreadable
from clipsel.files import StrPath, replacing
from clipsel.items import Batch, Item
from clipsel.predict.answer_sheet import AnswerSheet
from clipsel.render import page
from clipsel.results.comparison import Comparison
from clipsel.results.drift import Drift
from clipsel.results.evaluation import Evaluation
from clipsel.results.evidence import DimensionView, Evidence, Exhibit
from clipsel.results.figures import Dimension
from clipsel.results.score import Score

if TYPE_CHECKING:
    from clipsel.fit.summary import Sample
    from clipsel.fit.validation import Validation

_THUMBNAIL_SIDE = 128
_VIEWED_DIMENSIONS, _ITEMS_AT_EACH_END, _SHOWN_SUSPECTS = 4, 4, 12


def report_score(
    path: StrPath,
    result: Score,
    samples: Sequence["Sample"],
    validations: Sequence["Validation"],
    space: Space,
) -> None:
    """With many classes, the plots of dimensions and cosines are of the hardest pair."""
    from clipsel.fit.curves import cosine_samples, sweep

    evidence = []
    for sample, validation, overall in zip(samples, validations, result.overall, strict=True):
        hardest = result.hardest_pairs(overall.modality)[0]
        selections = result.mask.selections_for(overall.modality)
        selection = next(each for each in selections if set(hardest.classes) <= set(each.classes))
        by_label = dict(sample.batch.split_by("label"))
        by_name = {(item.label, item.name): item for item in sample.items}
        evidence.append(
            Evidence(
                sides=hardest.classes,
                scores=selection.scores,
                marked=hardest.dimensions,
                dimensions=_views(hardest.top, [by_label[name] for name in hardest.classes]),
                exhibits=[
                    _exhibit(by_name[s.label, s.item]) for s in overall.suspects[:_SHOWN_SUSPECTS]
                ],
                cosines=cosine_samples(sample.examples, validation, hardest.classes),
                sweep=sweep(sample, space.settings),
            )
        )
    _write(path, page.score_page(result, evidence))


def report_comparison(path: StrPath, result: Comparison, sheet: AnswerSheet) -> None:
    least_sure = [(_exhibit(item), answer) for item, answer in sheet.least_sure()]
    _write(path, page.comparison_page(result, sheet.first, least_sure, sheet.histogram.tolist()))


def report_evaluation(path: StrPath, result: Evaluation, errors: Sequence[Item]) -> None:
    _write(path, page.evaluation_page(result, list(map(_exhibit, errors[:_SHOWN_SUSPECTS]))))


def report_drift(
    path: StrPath, result: Drift, samples: list[Batch], scores: list[float], items: list[Item]
) -> None:
    evidence = Evidence(
        sides=["reference", "new"],
        scores=scores,
        marked=[each.dimension for each in result.dimensions],
        dimensions=_views(result.dimensions, samples),
        exhibits=list(map(_exhibit, items)),
    )
    _write(path, page.drift_page(result, evidence))


def _views(dimensions: list[Dimension], sides: list[Batch]) -> list[DimensionView]:
    items, views = [item for side in sides for item in side.items], []
    for dimension in dimensions[:_VIEWED_DIMENSIONS]:
        first, second = (side.vectors[:, dimension.dimension] for side in sides)
        order = np.concatenate([first, second]).argsort(kind="stable")
        lowest, highest = (
            [_exhibit(items[row]) for row in end[:_ITEMS_AT_EACH_END]]
            for end in (order, order[::-1])
        )
        views.append(DimensionView(dimension, (first.tolist(), second.tolist()), lowest, highest))
    return views


def _exhibit(item: Item) -> Exhibit:
    """Only files that this run read itself are shown, never one that a vector file names."""
    with suppress(Unreadable):
        if item.path and item.modality == "image":
            return Exhibit(item, None, thumbnail(item.path, _THUMBNAIL_SIDE))
        return Exhibit(item, read_text(item.path) if item.path else item.text, None)
    return Exhibit(item, None, None)


def _write(path: StrPath, html: str) -> None:
    with replacing(path) as file:
        file.write(html.encode(errors="backslashreplace"))
