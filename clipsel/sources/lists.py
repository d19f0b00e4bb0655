"""Files with an item on each line: a text, a path, or a path and its label."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from clipsel.decoding import texts
from clipsel.errors import InputError, Unreadable
from clipsel.files import ENCODING, printable_path
from clipsel.items import Item
from clipsel.sources.columns import (
    CHUNK_ROWS,
    ITEMS,
    LABELS,
    MODALITIES,
    PATHS,
    PICTURES,
    TEXTS,
    Columns,
    Table,
    column,
)
from clipsel.sources.walking import PICTURE_SUFFIXES, TEXT_SUFFIXES

Row = TypeVar("Row")

STDIN = "-"

_SUFFIX = "|".join(map(re.escape, (*PICTURE_SUFFIXES, *TEXT_SUFFIXES)))
_PATH_AND_LABEL = re.compile(rf'"?(.+?(?:{_SUFFIX}))"?(?:[\s,;]+"?(.*?)"?)?', re.IGNORECASE)
_HEAD_CHARACTERS, _HEAD_LINES = 2**14, 20
_LEAST_LINES = 4  # what a class needs
_PIPE_BYTES = 2**16


def in_chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    rows = iter(rows)
    while chunk := list(islice(rows, CHUNK_ROWS)):
        yield chunk


def table_of_items(name: str, items: Sequence[Item], path: str | None = None) -> Table:
    fields = {
        ITEMS: "name",
        MODALITIES: "modality",
        PATHS: "path",
        TEXTS: "text",
        PICTURES: "picture",
    }

    def chunks(_: bool) -> Iterator[Columns]:
        for chunk in in_chunks(items):
            yield {role: column([getattr(i, key) for i in chunk]) for role, key in fields.items()}

    return Table(name, fields, chunks, len(items), path)


def table_of_paths(name: str, paths: Sequence[str]) -> Table:
    def chunks(_: bool) -> Iterator[Columns]:
        return ({PATHS: column(chunk)} for chunk in in_chunks(paths))

    return Table(name, [PATHS], chunks, len(paths), folder="")


def open_lines(path: str) -> Table:
    """Raises Unreadable where the file is no text."""
    name, count = printable_path(path), sum(1 for _ in texts.read_lines(path))
    if not count:
        raise Unreadable("holds no text")

    def chunks(_: bool) -> Iterator[Columns]:
        for chunk in in_chunks(texts.read_lines(path)):
            names = [f"{name}:{number}" for number, _ in chunk]
            yield {ITEMS: column(names), TEXTS: column([text for _, text in chunk])}

    return Table(name, [ITEMS, TEXTS], chunks, count, path)


def open_paths(path: str) -> Table:
    folder = os.path.dirname(path)

    def chunks(_: bool) -> Iterator[Columns]:
        with open(path, encoding=ENCODING, errors="surrogateescape") as file:
            yield from _path_chunks(in_chunks(file), folder, labelled)

    labelled = _has_labels(_head(path), folder)
    roles = [PATHS, LABELS] if labelled else [PATHS]
    return Table(printable_path(path), roles, chunks, path=path, folder=folder)


def open_stdin(*, live: bool) -> Table:
    """A live table reads nothing until its chunks are asked for, and never waits to fill one."""
    lines = [] if live else [line for arrived in _arriving_lines() for line in arrived]
    labelled = _has_labels(lines, "")

    def chunks(_: bool) -> Iterator[Columns]:
        if not live:
            yield from _path_chunks(in_chunks(lines), "", labelled)
            return
        for arrived in _arriving_lines():
            yield from _path_chunks([arrived], "", _has_labels(arrived, ""))

    return Table("stdin", [PATHS, LABELS] if labelled else [PATHS], chunks, folder="", live=live)


def lists_paths(path: str) -> bool:
    """Whether most of a file's first lines name files, be those there or not."""
    lines = [line for line in _head(path) if line][:_HEAD_LINES]
    folder = os.path.dirname(path)
    return 2 * sum(_names_a_file(line, folder) for line in lines) > len(lines)


def lists_texts(path: str) -> bool:
    """Whether a file looks like a text on each line: prose is shorter, or has paragraphs."""
    lines = _head(path)[:_HEAD_LINES]
    return len(lines) >= _LEAST_LINES and all(lines)


def _head(path: str) -> list[str]:
    with suppress(OSError), open(path, encoding=ENCODING, errors="surrogateescape") as file:
        lines = [file.readline(_HEAD_CHARACTERS) for _ in range(_HEAD_LINES)]
        return [line.strip() for line in "".join(lines).strip().split("\n")]
    return []


def _names_a_file(line: str, folder: str) -> bool:
    found = _PATH_AND_LABEL.fullmatch(line)
    if not found:  # a bare word is a text, even where a file has that name
        first = line.split()[0]
        is_address = first == line and "://" in line
        return is_address or ("/" in first and os.path.isfile(os.path.join(folder, first)))
    path = found[1]
    # A sentence may end in a file's name, but has spaces before any slash.
    is_one_word = " " not in re.split(r"[/\\]", path)[0]
    return is_one_word or os.path.isfile(os.path.join(folder, path))


def _has_labels(lines: list[str], folder: str) -> bool:
    return any(_path_and_label(line, folder)[1] for line in lines[:_HEAD_LINES])


def _path_and_label(line: str, folder: str) -> tuple[str, str]:
    line = line.strip()
    found = _PATH_AND_LABEL.fullmatch(line)
    if found and not found[2]:
        return found[1], ""
    if not line or os.path.isfile(os.path.join(folder, line)):  # as in "a.jpg copy.png"
        return line, ""
    if found:
        return found[1], printable_path(found[2])
    first, *rest = line.split(maxsplit=1)
    if rest and os.path.isfile(os.path.join(folder, first)):
        return first, printable_path(rest[0])
    return line, ""


def _path_chunks(groups: Iterable[list[str]], folder: str, labelled: bool) -> Iterator[Columns]:
    for lines in groups:
        if rows := [_path_and_label(line, folder) for line in lines if line.strip()]:
            paths, labels = map(column, zip(*rows, strict=True))
            yield {PATHS: paths, LABELS: labels} if labelled else {PATHS: paths}


def _arriving_lines() -> Iterator[list[str]]:
    if sys.stdin is None:
        raise InputError("'-' reads paths from stdin, which is closed")
    rest = b""
    while block := sys.stdin.buffer.read1(_PIPE_BYTES):  # type: ignore[union-attr]
        *lines, rest = re.split(rb"[\r\n\0]", rest + block)
        if len(rest) > _PIPE_BYTES:
            raise InputError("stdin holds no list of paths: give one path on each line")
        yield [os.fsdecode(line).lstrip("\ufeff") for line in lines]
    yield [os.fsdecode(rest).lstrip("\ufeff")]
