"""Reads texts, no further than a model could look."""

import html
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from clipsel.errors import Unreadable, cause
from clipsel.files import ENCODING, not_text

MAX_CHARACTERS = 8192  # more than the windows of a CLIP context hold
_CUT_MARK = "…"
_SPACES = re.compile(r"\s+")


def tidy(text: str) -> str:
    """Line ends, stray spaces and a byte order mark do not make a text another one.

    A text that had to be cut is one character over MAX_CHARACTERS.
    """
    text = text.strip()
    if "  " in text or not text.isprintable():  # most texts need no more
        text = " ".join(text.replace("\ufeff", "").split())
    return text if len(text) <= MAX_CHARACTERS else text[:MAX_CHARACTERS] + _CUT_MARK


def repaired(text: str) -> str:
    """Undo mojibake and HTML entities, as open_clip's tokenizers do."""
    if text.isascii() and text.isprintable() and "&" not in text:  # ftfy would take its time
        return text
    import ftfy

    return html.unescape(html.unescape(ftfy.fix_text(text)))


def read_text(path: str, encoding: str = ENCODING) -> str:
    head = ""
    with _opened(path, encoding) as file:
        while not _is_full(head) and (block := file.read(MAX_CHARACTERS)):
            head = _continued(head, block)
    text = tidy(head)
    if not text:
        raise Unreadable("holds no text")
    return text


def with_line_breaks(text: str) -> str | None:
    """Tidy each line by itself, for a person to read. Give None for a text of one line."""
    if "\n" not in text:
        return None
    lines = text[:MAX_CHARACTERS].encode(errors="replace").decode().strip().splitlines()
    return "\n".join(map(tidy, lines))


def read_with_line_breaks(path: str, encoding: str = ENCODING) -> str | None:
    with _opened(path, encoding) as file:
        return with_line_breaks(file.read(MAX_CHARACTERS))


def read_lines(path: str, encoding: str = ENCODING) -> Iterator[tuple[int, str]]:
    """Yield each non-empty line, with its number from 1."""
    with _opened(path, encoding) as file:
        number = 0
        while line := file.readline(MAX_CHARACTERS):
            number += 1
            rest = _checked(line)
            while rest and not rest.endswith("\n"):
                rest = file.readline(MAX_CHARACTERS)
                if not _is_full(line):
                    line = _continued(line, rest)
            if text := tidy(line):
                yield number, text


def _continued(head: str, block: str) -> str:
    """Runs of spaces shrink, so that they cannot hide what follows them."""
    return _SPACES.sub(" ", head + _checked(block).replace("\ufeff", ""))


def _is_full(head: str) -> bool:
    return len(head) > MAX_CHARACTERS + 2  # tidying may take a space from each end


@contextmanager
def _opened(path: str, encoding: str) -> Iterator[TextIO]:
    try:
        with open(path, encoding=encoding) as file:
            yield file
    except UnicodeError as error:
        raise Unreadable(not_text(encoding)) from error
    except OSError as error:
        raise Unreadable(cause(error)) from error


def _checked(text: str) -> str:
    if "\0" in text:  # UTF-16 without a mark decodes as UTF-8, with a NUL beside each letter
        raise Unreadable(f"holds NUL bytes, so it is {not_text(ENCODING)}")
    return text
