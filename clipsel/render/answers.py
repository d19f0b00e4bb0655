"""Writes answers as a table, CSV or JSON, a batch at a time."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Protocol

from rich.cells import cell_len

from clipsel.files import csv_text, guarded, plain
from clipsel.render import documents, wording
from clipsel.results import UNDECIDED, UNRELATED, Answer, Comparison

_MOST_COSINE_CLASSES = 3  # with more, the columns of cosines would bury the answer

_class_cell = lru_cache(4096)(guarded)


class Layout(Protocol):
    def rows(self, answers: list[Answer], *, first: bool) -> bytes: ...

    def frame(self, result: Comparison) -> tuple[bytes, bytes]:
        """Give what goes before and after all the rows."""


class JsonLayout:
    def rows(self, answers: list[Answer], *, first: bool) -> bytes:
        listed = documents.encode(answers)[1:-1]
        return listed if first else b"," + listed

    def frame(self, result: Comparison) -> tuple[bytes, bytes]:
        return documents.comparison_frame(result)


class CsvLayout:
    def rows(self, answers: list[Answer], *, first: bool) -> bytes:
        return answers_csv(answers, header=first)

    def frame(self, result: Comparison) -> tuple[bytes, bytes]:
        return b"", b""


class TableLayout:
    """Lines padded by hand: a rich table would hold every row, and takes a millisecond on each."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding

    def rows(self, answers: list[Answer], *, first: bool) -> bytes:
        return self._encoded(self._lines(answers, first))

    def frame(self, result: Comparison) -> tuple[bytes, bytes]:
        lines = ["", "Label these next, as they would teach most:"] if result.label_next else []
        lines += [f"  {wording.named(each.item, each.text)}" for each in result.label_next]
        lines += ["", wording.tally(result), " ".join(wording.share_notes(result))]
        return b"", self._encoded(map(plain, lines))

    def _lines(self, answers: list[Answer], first: bool) -> Iterator[str]:
        names = answers[0].before or {name for a in answers for name in (a.nearest, a.runner_up)}
        width = max(cell_len(plain(name)) for name in [*names, UNDECIDED, UNRELATED])
        if first:
            headers = _padded("answer", width), "probability", _padded("or else", width + 7), "item"
            yield "  ".join(headers)
        for each in answers:
            probability, other = f"{each.probability:.1%}", " " * (width + 7)
            if each.answer == each.nearest:
                other = f"{_padded(each.runner_up, width)} {each.runner_up_probability:6.1%}"
            elif UNDECIDED in each.answer:
                probability, other = "", f"{_padded(each.nearest, width)} {each.probability:6.1%}"
            else:
                probability = ""
            item = plain(wording.named(each.item, each.text))
            yield "  ".join([_padded(each.answer, width), probability.rjust(11), other, item])

    def _encoded(self, lines: Iterator[str]) -> bytes:
        return ("\n".join(lines) + "\n").encode(self._encoding, "backslashreplace")


@lru_cache(4096)
def _padded(name: str, width: int) -> str:
    return plain(name) + " " * (width - cell_len(plain(name)))


def answers_csv(answers: Sequence[Answer], *, header: bool) -> bytes:
    classes = list(answers[0].before) if len(answers[0].before) <= _MOST_COSINE_CLASSES else []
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
