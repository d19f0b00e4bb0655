"""CSV files for people. Users' text stays text in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from clipsel.render.wording import plain
from clipsel.results.comparison import Answer
from clipsel.results.figures import Mistake

MOST_COSINE_CLASSES = 3  # with more, the columns of cosines would bury the answer

# Where a spreadsheet would start a formula, also one that splits cells at semicolons.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@])")


def answers_csv(answers: Sequence[Answer], *, header: bool) -> bytes:
    classes = list(answers[0].before) if len(answers[0].before) <= MOST_COSINE_CLASSES else []
    names = [
        "item",
        "answer",
        "probability",
        "runner_up",
        "runner_up_probability",
        "nearest",
        "text",
    ]
    names += [_cell(f"{when}:{name}") for when in ("before", "after") for name in classes]
    rows = [
        [
            *(_cell(a.item), _class_cell(a.answer), a.probability),
            *(_class_cell(a.runner_up), a.runner_up_probability),
            *(_class_cell(a.nearest), _cell(a.text or "")),
            *(table[name] for table in (a.before, a.after) for name in classes),
        ]
        for a in answers
    ]
    return _csv([names, *rows] if header else rows).encode()


def suspects_csv(suspects: Iterable[Mistake]) -> bytes:
    """With a byte order mark, or a spreadsheet would misread names that `relabel` must match."""
    rows = [
        [_cell(s.item), _cell(s.label), _cell(s.answer), s.probability, _cell(s.text or "")]
        for s in suspects
    ]
    return _csv([["item", "label", "looks_like", "probability", "text"], *rows]).encode("utf-8-sig")


def _csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _cell(text: str) -> str:
    text = plain(text)
    harmless_start = text[:1].isalnum() or text[:1] in ("", "/", ".")  # the pattern is slow
    return text if harmless_start and ";" not in text else _FORMULA.sub(r"\1'", text)


_class_cell = lru_cache(4096)(_cell)
