"""Lists with a text or a path on each line, from a file or from stdin."""

import csv
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress

from clipsel.decoding.texts import read_lines
from clipsel.errors import InputError, Unreadable
from clipsel.files import printable_path
from clipsel.settings import LEAST_EXAMPLES
from clipsel.sources.chunks import column
from clipsel.sources.folders import ITEM_SUFFIXES
from clipsel.sources.roles import Roles
from clipsel.sources.tables import Columns, Table, in_chunks

_HEAD_LINES = 20  # they decide what a file lists; few, as a folder may hold a million files
_HEAD_CHARACTERS = 2**14  # of a line, so that a file without line ends is not read whole
_PIPE_BYTES = 2**16  # what a pipe holds on Linux, and far more than a path
_LOSSLESS = "surrogateescape"  # a file's name need not be valid text
_SUFFIX = "|".join(map(re.escape, ITEM_SUFFIXES))
_PATH_AND_REST = re.compile(
    rf'"?(?P<path>.+?(?:{_SUFFIX}))"?(?:(?P<gap>[\s,;]+)(?P<rest>.*))?', re.IGNORECASE
)
_WORD_AND_REST = re.compile(r"(?P<path>\S+)(?P<gap>\s+)(?P<rest>.*)")


def open_text(path: str, roles: Roles) -> Table:
    """Open a .txt file as a list of paths or of texts. Raise Unreadable where it is no text."""

    def read(_: bool) -> Iterator[Columns]:
        for lines in in_chunks(read_lines(path, roles.encoding)):
            yield {
                "items": column(f"{name}:{number}" for number, _ in lines),
                "texts": column(text for _, text in lines),
            }

    if lists_paths(path, roles.encoding):
        return open_paths(path, roles)
    name = printable_path(path)
    count = sum(1 for _ in read_lines(path, roles.encoding))
    if not count:
        raise Unreadable("holds no text")
    return Table(name, {"items": "", "texts": ""}, read, count=count, path=path)


def open_paths(path: str | None, roles: Roles, *, live: bool = False) -> Table:
    """Open a file, or else stdin, whose lines hold a path and then perhaps a label or columns.

    A live table reads nothing yet, and never waits to fill a chunk.
    """

    def line_chunks() -> Iterator[list[str]]:
        if path is None:
            yield from _arriving_lines() if live else in_chunks(piped)
            return
        with open(path, encoding=roles.encoding, errors=_LOSSLESS) as file:
            yield from in_chunks(file)

    def read(_: bool) -> Iterator[Columns]:
        for lines in line_chunks():
            rows = [_cells(line, folder, by_spaces=bool(header)) for line in lines if line.strip()]
            if rows:
                yield {
                    role: column([row[at] if at < len(row) else "" for row in rows])
                    for role, at in places.items()
                }

    piped = [] if path or live else [line for arrived in _arriving_lines() for line in arrived]
    head = _head(path, roles.encoding) if path else piped[:_HEAD_LINES]
    folder = os.path.dirname(path or "")
    places = {
        role: int(name) - 1
        for role, name in roles.named.items()
        if role in ("labels", "groups") and name.isdecimal()
    }
    width = max((len(_cells(line, folder, by_spaces=bool(places))) for line in head), default=1)
    if width == 2:
        places.setdefault("labels", 1)
    places = {role: at for role, at in places.items() if 0 < at < width}
    places["paths"] = 0
    header = [str(at + 1) for at in range(width)] if width > 2 else []
    found = {role: header[at] if header else "" for role, at in places.items()}
    name = printable_path(path or "stdin")
    return Table(name, found, read, header=header, path=path, folder=folder, live=live)


def lists_paths(path: str, encoding: str) -> bool:
    """Tell whether most of a file's first lines name files, be those there or not."""
    folder = os.path.dirname(path)
    lines = [line for line in _head(path, encoding) if line]
    return 2 * sum(_names_a_file(line, folder) for line in lines) > len(lines)


def lists_texts(path: str, encoding: str) -> bool:
    """Tell whether a file has a text on each line: prose is shorter, or has paragraphs."""
    lines = _head(path, encoding)
    return len(lines) >= LEAST_EXAMPLES and all(lines)


def has_tabs(path: str, encoding: str) -> bool:
    return all("\t" in line for line in _head(path, encoding) if line)


def _cells(line: str, folder: str, *, by_spaces: bool) -> list[str]:
    """Split a line at what follows its path. A single space parts columns only `by_spaces`."""
    line = line.strip()
    found = _PATH_AND_REST.fullmatch(line)
    if found and not found["rest"]:
        return [found["path"]]
    may_be_one_path = not found or "." in found["rest"]  # as in "a.jpg copy.png"
    if may_be_one_path and os.path.isfile(os.path.join(folder, line)):
        return [line]
    if not found:
        found = _WORD_AND_REST.fullmatch(line)
        if not found or not os.path.isfile(os.path.join(folder, found["path"])):
            return [line]
    cells = _split_rest(found["rest"], found["gap"], by_spaces=by_spaces)
    return [found["path"], *(printable_path(cell.strip('"')) for cell in cells)]


def _split_rest(rest: str, gap: str, *, by_spaces: bool) -> list[str]:
    """Split what follows a path, by whatever parts it from the path."""
    if delimiter := gap.strip(" ")[:1]:
        return next(csv.reader([rest], delimiter=delimiter, skipinitialspace=True))
    if len(gap) > 1:
        return re.split(" {2,}", rest)
    return re.split(" +", rest) if by_spaces else [rest]


def _head(path: str, encoding: str) -> list[str]:
    with suppress(OSError, UnicodeError), open(path, encoding=encoding, errors=_LOSSLESS) as file:
        text = "".join(file.readline(_HEAD_CHARACTERS) for _ in range(_HEAD_LINES))
        return [line.strip() for line in text.strip().split("\n")]
    return []


def _names_a_file(line: str, folder: str) -> bool:
    found = _PATH_AND_REST.fullmatch(line)
    if not found:  # a bare word is a text, even where a file has that name
        first = line.split()[0]
        is_address = first == line and "://" in line
        return is_address or ("/" in first and os.path.isfile(os.path.join(folder, first)))
    # A sentence may end in a file's name, but has spaces before any slash.
    is_one_word = " " not in re.split(r"[/\\]", found["path"])[0]
    return is_one_word or os.path.isfile(os.path.join(folder, found["path"]))


def _arriving_lines() -> Iterator[list[str]]:
    if sys.stdin is None:
        raise InputError("'-' reads paths from stdin, which is closed")
    rest = b""
    while block := sys.stdin.buffer.read1(_PIPE_BYTES):  # type: ignore[union-attr]
        *lines, rest = re.split(rb"[\r\n\0]", rest + block)
        if len(rest) > _PIPE_BYTES:
            raise InputError("stdin holds no list of paths: give one path on each line")
        yield [_decoded(line) for line in lines]
    yield [_decoded(rest)]


def _decoded(line: bytes) -> str:
    return os.fsdecode(line).lstrip("\ufeff")
