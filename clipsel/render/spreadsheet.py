"""CSV files for people. Users' text stays text in a spreadsheet."""

from collections.abc import Sequence
from functools import lru_cache

from clipsel.files import csv_text, guarded
from clipsel.results.comparison import Answer

MOST_COSINE_CLASSES = 3  # with more, the columns of cosines would bury the answer

_class_cell = lru_cache(4096)(guarded)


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
    names += [guarded(f"{when}:{name}") for when in ("before", "after") for name in classes]
    rows = [
        [
            *(guarded(a.item), _class_cell(a.answer), a.probability),
            *(_class_cell(a.runner_up), a.runner_up_probability),
            *(_class_cell(a.nearest), guarded(a.text or "")),
            *(table[name] for table in (a.before, a.after) for name in classes),
        ]
        for a in answers
    ]
    return csv_text([names, *rows] if header else rows).encode()
