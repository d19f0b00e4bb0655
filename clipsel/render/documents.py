"""Results as JSON and CSV. Those of `compare` are written a batch of answers at a time."""

import re
from functools import lru_cache
from typing import Any

import msgspec

from clipsel.files import csv_text, guarded
from clipsel.render import tags
from clipsel.results import Answer, Comparison, Score
from clipsel.tag_results import TagAnswer, TagScore

_C1_CONTROL = re.compile(rb"\xc2([\x80-\x9f])")  # JSON allows these raw; terminals act on them
_ONLY_IN_PYTHON = "mask", "mask_path", "batch", "answers"
_ANSWER_COLUMNS = "item answer probability runner_up runner_up_probability nearest text"
_MOST_COSINE_CLASSES = 3  # with more, the columns of cosines would bury the answer

_class_cell = lru_cache(4096)(guarded)


def encode(value: Any) -> bytes:
    return _C1_CONTROL.sub(lambda found: b"\\u%04x" % found[1][0], msgspec.json.encode(value))


def document(command: str, result: Any) -> bytes:
    """Encode a command's result under the name of its format."""
    fields = msgspec.structs.asdict(result) if isinstance(result, msgspec.Struct) else vars(result)
    shown: dict[str, Any] = {"format": f"clipsel.{command}/1"}
    if isinstance(result, Score | TagScore):
        shown |= {
            "mask": result.mask_path,
            "model": result.mask.model,
            "tags": None,
            "layers": None,
        }
    shown |= {name: value for name, value in fields.items() if name not in _ONLY_IN_PYTHON}
    if isinstance(result, Comparison):
        shown["unanswered"] = len(result.unanswered)
    return encode(shown) + b"\n"


def before_answers(result: Comparison) -> bytes:
    """Give the document of `compare`, up to the bracket that opens its answers."""
    return document("compare", result).removesuffix(b"}\n") + b',"answers":['


def json_rows(answers: list[Answer], *, first: bool) -> bytes:
    listed = encode(answers)[1:-1]
    return listed if first else b"," + listed


def csv_rows(answers: list[Any], *, first: bool) -> bytes:
    if isinstance(answers[0], TagAnswer):
        return tags.csv_rows(answers, first=first)
    classes = list(answers[0].before) if len(answers[0].before) <= _MOST_COSINE_CLASSES else []
    cosines = [guarded(f"{when}:{name}") for when in ("before", "after") for name in classes]
    rows: list[list[Any]] = [_ANSWER_COLUMNS.split() + cosines] if first else []
    for each in answers:
        row = [
            guarded(each.item),
            _class_cell(each.answer),
            each.probability,
            _class_cell(each.runner_up),
            each.runner_up_probability,
            _class_cell(each.nearest),
            guarded(each.text or ""),
        ]
        row += map(each.before.get, classes)
        row += map(each.after.get, classes)
        rows.append(row)
    return csv_text(rows).encode()
