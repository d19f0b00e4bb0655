"""Collecting what an HTML report shows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from clipsel.api.exhibits import dimension_views, exhibit
from clipsel.api.space import Space
from clipsel.files import StrPath, replacing
from clipsel.items import Batch, Item
from clipsel.predict.answer_sheet import AnswerSheet
from clipsel.render import page
from clipsel.results.comparison import Comparison
from clipsel.results.drift import Drift
from clipsel.results.evaluation import Evaluation
from clipsel.results.score import Score

if TYPE_CHECKING:
    from clipsel.fit.summary import Sample
    from clipsel.fit.validation import Validation

_SHOWN_ERRORS = 24


def report_score(
    path: StrPath,
    result: Score,
    samples: Sequence["Sample"],
    validations: Sequence["Validation"],
    space: Space,
) -> None:
    from clipsel.api.evidence import gather_evidence  # torch

    evidence = [
        gather_evidence(result, overall, sample, validation, space)
        for overall, sample, validation in zip(result.overall, samples, validations, strict=True)
    ]
    _write(path, page.score_page(result, evidence))


def report_comparison(path: StrPath, result: Comparison, sheet: AnswerSheet) -> None:
    unrelated, least_sure = (
        [(exhibit(item), answer) for item, answer in each]
        for each in (sheet.unrelated, sheet.least_sure())
    )
    histogram = sheet.histogram.tolist()
    _write(path, page.comparison_page(result, sheet.first, unrelated, least_sure, histogram))


def report_evaluation(path: StrPath, result: Evaluation, errors: Sequence[Item]) -> None:
    _write(path, page.evaluation_page(result, list(map(exhibit, errors[:_SHOWN_ERRORS]))))


def report_drift(
    path: StrPath, result: Drift, samples: list[Batch], scores: list[float], items: list[Item]
) -> None:
    exhibits = list(map(exhibit, items)) if result.drift else []
    views = dimension_views(result.dimensions, samples)
    _write(path, page.drift_page(result, exhibits, scores, views))


def _write(path: StrPath, html: str) -> None:
    with replacing(path) as file:
        file.write(html.encode(errors="backslashreplace"))
