"""Self-contained HTML reports."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from clipsel.render import plots, wording
from clipsel.results.comparison import Answer, Comparison
from clipsel.results.drift import Drift
from clipsel.results.evaluation import Evaluation
from clipsel.results.evidence import Evidence, Exhibit
from clipsel.results.score import Score

_LONGEST_TEXT = 400  # with the caps on the lists, this bounds the page's size


def score_page(result: Score, evidence: Sequence[Evidence]) -> str:
    return _render(
        "score", result=result, sections=list(zip(result.overall, evidence, strict=True))
    )


def comparison_page(
    result: Comparison,
    first: Sequence[Answer],
    least_sure: Sequence[tuple[Exhibit, Answer]],
    histogram: Sequence[int],
) -> str:
    return _render(
        "compare", result=result, first=first, least_sure=least_sure, histogram=histogram
    )


def evaluation_page(result: Evaluation, exhibits: Sequence[Exhibit]) -> str:
    return _render("evaluate", result=result, exhibits=exhibits)


def drift_page(result: Drift, evidence: Evidence) -> str:
    return _render("drift", result=result, evidence=evidence)


def _render(name: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader("clipsel.render"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(plots=plots, wording=wording, zip=zip)
    templates.filters["data_url"] = lambda jpeg: Markup(
        "data:image/jpeg;base64," + b64encode(jpeg).decode()
    )
    templates.filters["percent"] = "{:.1%}".format
    return templates.get_template(f"{name}.html").render(**values)


def _shown(value: Any) -> Any:
    if type(value) is not str:  # a number, or markup that we made
        return value
    return wording.plain(value[:_LONGEST_TEXT]) + "…" * (len(value) > _LONGEST_TEXT)
