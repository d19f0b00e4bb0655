"""Answers as a table, CSV or JSON, written a batch at a time."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Protocol

from rich.cells import cell_len

from clipsel.files import plain
from clipsel.render import documents, wording
from clipsel.render.spreadsheet import MOST_COSINE_CLASSES, answers_csv
from clipsel.results.comparison import UNDECIDED, UNRELATED, Answer, Comparison

_SHOWN_CHARACTERS = 80  # of a text


class Layout(Protocol):
    def rows(self, answers: list[Answer], *, first: bool) -> bytes: ...

    def frame(self, result: Comparison) -> tuple[bytes, bytes]:
        """What goes before and after all the rows."""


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
        lines = [wording.tally(result)]
        if result.label_next:
            lines += ["Label these next (expected gain in nats):"]
            lines += [f"  {each.gain:.5f}  {each.item}" for each in result.label_next]
        return b"", self._encoded(map(plain, lines))

    def _lines(self, answers: list[Answer], first: bool) -> Iterator[str]:
        classes = list(answers[0].before)
        few = 0 < len(classes) <= MOST_COSINE_CLASSES
        names = classes or {name for a in answers for name in (a.answer, a.runner_up)}
        width = max(cell_len(plain(name)) for name in [*names, UNDECIDED, UNRELATED])
        headers = [plain(name) for name in classes] if few else ["runner-up"]
        sizes = [max(16, cell_len(header)) for header in headers] if few else [width + 7]
        if first:
            if few:
                masked = any(each.before != each.after for each in answers)
                yield (
                    " " * (width + 15) + "cosine" + (" before -> after the mask" if masked else "")
                )
            cells = map(_padded, headers, sizes)
            yield "  ".join([_padded("answer", width), "probability", *cells, "item"])
        for each in answers:
            probability = "" if each.answer == UNRELATED else f"{each.probability:.1%}"
            if few:
                columns = [_cosines(each, name) for name in classes]
            else:
                columns = [f"{_padded(each.runner_up, width)} {each.runner_up_probability:6.1%}"]
            cells = map(str.ljust, columns, sizes)
            yield "  ".join(
                [_padded(each.answer, width), probability.rjust(11), *cells, _named(each)]
            )

    def _encoded(self, lines: Iterator[str]) -> bytes:
        return ("\n".join(lines) + "\n").encode(self._encoding, "backslashreplace")


@lru_cache(4096)
def _padded(name: str, width: int) -> str:
    return plain(name) + " " * (width - cell_len(plain(name)))


def _cosines(answer: Answer, name: str) -> str:
    before = f"{answer.before[name]:6.3f}"
    return before if answer.before == answer.after else f"{before} -> {answer.after[name]:6.3f}"


def _named(answer: Answer) -> str:
    if answer.text is None or answer.text == answer.item:
        return plain(answer.item)
    return plain(f"{answer.item}  {answer.text[:_SHOWN_CHARACTERS]}")
