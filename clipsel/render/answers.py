"""Answers as a table, CSV or JSON, written a batch at a time."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Protocol

from rich.cells import cell_len

from clipsel.render import documents, wording
from clipsel.render.wording import plain
from clipsel.results import UNDECIDED, Answer, Comparison

# Where a spreadsheet would start a formula, also one that splits cells at semicolons.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@])")
_MOST_TABLE_CLASSES = 3


class Layout(Protocol):
    def rows(self, answers: list[Answer], *, first: bool) -> bytes: ...

    def frame(self, result: Comparison) -> tuple[bytes, bytes]:
        """What goes before and after all the rows."""


class JsonLayout:
    def rows(self, answers: list[Answer], *, first: bool) -> bytes:
        return b"," * (not first) + documents.encode(answers)[1:-1]

    def frame(self, result: Comparison) -> tuple[bytes, bytes]:
        return documents.comparison_frame(result)


class CsvLayout:
    def rows(self, answers: list[Answer], *, first: bool) -> bytes:
        text = io.StringIO()
        writer, classes = csv.writer(text, lineterminator="\n"), list(answers[0].before)
        names = {name: _cell(name) for name in [*classes, UNDECIDED]}
        if first:
            cosines = [_cell(f"{when}:{name}") for when in ("before", "after") for name in classes]
            writer.writerow(["item", "answer", "probability", *cosines])
        writer.writerows(
            (_cell(a.item), names[a.answer], a.probability, *a.before.values(), *a.after.values())
            for a in answers
        )
        return text.getvalue().encode()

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
        few = len(classes) <= _MOST_TABLE_CLASSES
        shown = {name: plain(name) for name in ["answer", *classes, UNDECIDED]}
        width = max(map(cell_len, shown.values()))
        padded = {name: text + " " * (width - cell_len(text)) for name, text in shown.items()}
        headers = [shown[name] for name in classes] if few else ["its class", "nearest other"]
        sizes = [max(16, cell_len(header)) for header in headers]
        if first:
            cells = [h + " " * (size - cell_len(h)) for h, size in zip(headers, sizes, strict=True)]
            yield " " * (width + 15) + "cosine before -> after the mask"
            yield "  ".join([padded["answer"], "probability", *cells, "item"])
        line = "  ".join(
            ["%s", "%10.1f%%", *("%6.3f -> %6.3f" + " " * (n - 16) for n in sizes), "%s"]
        )
        for a in answers:
            ranked = (
                classes if few else sorted(classes, key=lambda c: (c != a.answer, -a.after[c]))[:2]
            )
            cosines = [table[name] for name in ranked for table in (a.before, a.after)]
            yield line % (padded[a.answer], 100 * a.probability, *cosines, plain(a.item))

    def _encoded(self, lines: Iterator[str]) -> bytes:
        return ("\n".join(lines) + "\n").encode(self._encoding, "backslashreplace")


def _cell(text: str) -> str:
    text = plain(text)
    return text if text[:1].isalnum() and ";" not in text else _FORMULA.sub(r"\1'", text)
