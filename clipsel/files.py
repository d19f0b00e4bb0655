"""Reading users' documents, and writing outputs whole or not at all."""

import csv
import io
import os
import re
import shutil
import sys
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO, Literal
from zipfile import BadZipFile

from clipsel.errors import ClipselError, InputError, UnavailableError, cause

StrPath = str | os.PathLike[str]
Kind = Literal["mask", "report", "vector file", "labels"]  # of an output

ENCODING = "utf-8-sig"
MAX_DOCUMENT_BYTES = 2**30

_MARKS = {
    "mask": rb'^[^{]{0,9}\{.*"format"\s*:\s*"clipsel\.mask/\d',
    "report": rb"^\s*<!doctype html>.*<title>clipsel ",
    "vector file": rb"^\x93NUMPY|^PK.*fingerprint\.npy|^PAR1.*clipsel\.fingerprint",
}
_MARKED_BYTES = 2**16
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Where a spreadsheet would start a formula, also one that splits cells at semicolons.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@])")


def printable_path(path: StrPath) -> str:
    """Return a path as valid Unicode: bytes that are not UTF-8 become \\xNN."""
    if (path := os.fspath(path)).isascii():
        return path
    return path.encode(errors=sys.getfilesystemencodeerrors()).decode(errors="backslashreplace")


def not_text(encoding: str) -> str:
    """Say that a file cannot be decoded, and what to do about it."""
    if encoding.startswith("utf-8"):
        return "not UTF-8 text: save it as UTF-8, or give a source's --encoding, such as cp1252"
    return "not text in that --encoding: name another, such as cp1252 or utf-16"


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn what a library raises for a bad file into an error that names the file."""
    try:
        yield
    except ClipselError:
        raise
    except UnicodeError as error:
        reason = not_text(getattr(error, "encoding", ""))
        raise InputError(f"cannot read {name}: {reason}") from error
    except (OSError, ValueError, EOFError, TokenError, BadZipFile, zlib.error, csv.Error) as error:
        damage = "" if getattr(error, "errno", None) else "it is damaged or of another kind: "
        raise InputError(f"cannot read {name}: {damage}{cause(error)}") from error


def read_document(path: Path, kind: str) -> str:
    with reading(f"{kind} {path}"):
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise InputError(f"{kind} {path} is over the limit of 1 GB: is it the right file?")
        return path.read_text(encoding=ENCODING)


def check_outputs(outputs: Mapping[Kind, StrPath | None], inputs: Iterable[StrPath | None]) -> None:
    """Refuse an output that cannot be written, or that would replace an input or another kind.

    A file of labels is only ever added to, and its own reader checks it.
    """
    paths = {kind: Path(p) for kind, p in outputs.items() if p is not None and not is_device(p)}
    for path in paths.values():
        target = os.path.realpath(path)
        if list(map(os.path.realpath, paths.values())).count(target) > 1:
            raise InputError(f"two outputs go to {path}: give each its own file")
        if path.is_dir():
            raise InputError(f"output {path} is a folder: name a file")
        if not Path(target).parent.is_dir():
            raise InputError(f"the folder of output {path} does not exist: create it first")
        with _writing(path), draft_in(Path(target).parent) as draft:
            draft.touch()
    existing = {_identity(path): path for path in paths.values() if path.exists()}
    for other in chain([1, 2], filter(None, inputs)) if existing else ():
        if clash := existing.get(_identity(other)):
            what = "where stdout or stderr goes" if isinstance(other, int) else "an input"
            raise InputError(f"output {clash} is also {what}: choose another name")
    for kind, path in paths.items():
        if kind in _MARKS and path.exists() and not _holds(path, kind):
            raise InputError(
                f"output {path} exists and is no {kind} that clipsel wrote: "
                "choose another name, or delete it first"
            )


def _identity(file: StrPath | int) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):  # an input that is gone is reported when it is read
        status = os.stat(file)
        return status.st_dev, status.st_ino
    return None


def _holds(path: Path, kind: str) -> bool:
    """Tell by the marks near its start or end whether a file is empty or of this kind."""
    with _writing(path), path.open("rb") as file:
        ends = file.read(_MARKED_BYTES)
        file.seek(max(0, path.stat().st_size - _MARKED_BYTES))
        ends += file.read()
    return not ends.strip() or bool(re.search(_MARKS[kind], ends, re.DOTALL))


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete."""
    if is_device(path):
        descriptor = _descriptor(Path(path))  # opened anew, a redirected file would be emptied
        with _writing(path), open(path if descriptor is None else os.dup(descriptor), "wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    with _writing(path), draft_in(target.parent) as draft:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


@contextmanager
def locked(path: StrPath) -> Iterator[None]:
    """Make other runs wait while this one reads, changes and replaces a file."""
    from filelock import FileLock  # it takes longer to import than a small run can spare

    target = Path(os.path.realpath(path))
    with _writing(path), ExitStack() as stack:
        if not is_device(path):
            stack.enter_context(FileLock(target.with_name(f".{target.name}.lock")))
        yield


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """Give a new hidden name in the folder. What still has that name in the end is deleted."""
    draft = folder / f".clipsel-{uuid.uuid4().hex}.part"
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def is_device(path: StrPath) -> bool:
    """Tell /dev/null, a pipe or an open stream, which is written to and never replaced."""
    return (own := Path(path)).is_char_device() or own.is_fifo() or _descriptor(own) is not None


def _descriptor(path: Path) -> int | None:
    """Find the open file that a path such as /dev/stdout or /dev/fd/3 stands for."""
    if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
        return int(path.name)
    is_link = path.is_symlink() and path.exists()  # a loop of links does not exist
    return _descriptor(path.parent / path.readlink()) if is_link else None


@contextmanager
def _writing(path: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"cannot write {path}: {cause(error)}") from error


def plain(text: str) -> str:
    """Return users' text with anything that a terminal would act on spelled out."""
    return text if text.isprintable() else _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def guarded(text: str) -> str:
    """Return a CSV cell that no spreadsheet takes for a formula."""
    text = plain(text)
    harmless_start = text[:1].isalnum() or text[:1] in ("", "/", ".")  # the pattern is slow
    return text if harmless_start and ";" not in text else _FORMULA.sub(r"\1'", text)


def csv_text(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()
