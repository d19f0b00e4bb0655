"""Self-contained HTML reports."""

from base64 import b64encode
from collections.abc import Sequence
from math import comb
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from clipsel.files import plain
from clipsel.render import plots, wording
from clipsel.results.comparison import UNRELATED, Answer, Comparison
from clipsel.results.drift import Drift
from clipsel.results.evaluation import Evaluation
from clipsel.results.evidence import DimensionView, Evidence, Exhibit
from clipsel.results.score import Score

_LONGEST_LINE = 2000  # with the caps on the lists, this bounds the page's size
_LONGEST_QUOTE = 300
_PHONE_DIGITS = 40  # what a phone's width holds beside a column of names


def score_page(result: Score, evidence: Sequence[Evidence]) -> str:
    return _render(
        "score", result=result, sections=list(zip(result.overall, evidence, strict=True))
    )


def comparison_page(
    result: Comparison,
    first: Sequence[Answer],
    unrelated: Sequence[tuple[Exhibit, Answer]],
    least_sure: Sequence[tuple[Exhibit, Answer]],
    histogram: Sequence[int],
) -> str:
    return _render(
        "compare",
        result=result,
        first=first,
        unrelated=unrelated,
        unrelated_count=result.tally.get(UNRELATED, 0),
        least_sure=least_sure,
        histogram=histogram,
    )


def evaluation_page(result: Evaluation, exhibits: Sequence[Exhibit]) -> str:
    return _render("evaluate", result=result, exhibits=exhibits)


def drift_page(
    result: Drift,
    exhibits: Sequence[Exhibit],
    scores: Sequence[float],
    views: Sequence[DimensionView],
) -> str:
    return _render("drift", result=result, exhibits=exhibits, scores=scores, views=views)


def _render(name: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader("clipsel.render"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(plots=plots, wording=wording, zip=zip, comb=comb)
    templates.filters.update(
        data_url=lambda jpeg: Markup("data:image/jpeg;base64," + b64encode(jpeg).decode()),
        percent="{:.1%}".format,
        thousands="{:,}".format,
        quote=lambda text: _cut(text, _LONGEST_QUOTE),
    )
    templates.tests["narrow"] = _is_narrow
    return templates.get_template(f"{name}.html").render(**values)


def _is_narrow(counts: list[list[int]] | None) -> bool:
    """Whether a phone can show the whole table."""
    if counts is None:
        return False
    return len(counts) * (1 + max(2, len(str(max(map(max, counts)))))) <= _PHONE_DIGITS


def _shown(value: Any) -> Any:
    if type(value) is not str:  # a number, or markup that we made
        return value
    return plain(_cut(value, _LONGEST_LINE))


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"
