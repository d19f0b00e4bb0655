"""Self-contained HTML reports."""

from base64 import b64encode
from math import comb
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from clipsel.files import plain
from clipsel.render import plots, wording

_LONGEST_LINE = 2000  # with the caps on the lists, this bounds the page's size
_LONGEST_QUOTE = 300
_PHONE_DIGITS = 40  # what a phone's width holds beside a column of names


def render(name: str, **values: Any) -> str:
    """Fill in the template of this name."""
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
        short=lambda name: "/".join(name.split("/")[-2:]),
        quote=lambda text: _cut(text, _LONGEST_QUOTE),
    )
    templates.tests["narrow"] = _is_narrow
    return templates.get_template(f"{name}.html").render(**values)


def _is_narrow(counts: list[list[int]] | None) -> bool:
    """Tell whether a phone can show the whole table."""
    if counts is None:
        return False
    return len(counts) * (1 + max(2, len(str(max(map(max, counts)))))) <= _PHONE_DIGITS


def _shown(value: Any) -> Any:
    if type(value) is not str:  # a number, or markup that we made
        return value
    return plain(_cut(value, _LONGEST_LINE))


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"
