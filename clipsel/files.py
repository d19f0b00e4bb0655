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
MAX_DOCUMENT_BYTES = 2**30  # a mask or a config file is read into memory whole

_STDOUT_AND_STDERR = (1, 2)
# What shows that a file is an output of clipsel's, and so may be replaced.
_MARKS = {
    "mask": rb'^[^{]{0,9}\{.*"format"\s*:\s*"clipsel\.mask/\d',
    "report": rb"^\s*<!doctype html>.*<title>clipsel ",
    "vector file": rb"^\x93NUMPY|^PK.*fingerprint\.npy|^PAR1.*clipsel\.fingerprint",
}
_MARKED_BYTES = 2**16  # at each end: zip and Parquet files list their contents last
# Control characters, line separators, marks of direction, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Where a spreadsheet would start a formula, also one that splits cells at semicolons.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@])")


def printable_path(path: StrPath) -> str:
    """Return a path as valid Unicode: bytes that are not UTF-8 become \\xNN."""
    text = os.fspath(path)
    if text.isascii():
        return text
    raw = text.encode(errors=sys.getfilesystemencodeerrors())
    return raw.decode(errors="backslashreplace")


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
    paths = {
        kind: Path(path)
        for kind, path in outputs.items()
        if path is not None and not is_device(path)
    }
    targets = [os.path.realpath(path) for path in paths.values()]
    for path, target in zip(paths.values(), targets, strict=True):
        if targets.count(target) > 1:
            raise InputError(f"two outputs go to {path}: give each its own file")
        _check_writable(path, Path(target).parent)
    _check_apart(paths.values(), inputs)
    for kind, path in paths.items():
        if kind in _MARKS and path.exists() and not _holds(path, kind):
            raise InputError(
                f"output {path} exists and is no {kind} that clipsel wrote: "
                "choose another name, or delete it first"
            )


def _check_writable(path: Path, folder: Path) -> None:
    if path.is_dir():
        raise InputError(f"output {path} is a folder: name a file")
    if not folder.is_dir():
        raise InputError(f"the folder of output {path} does not exist: create it first")
    with _writing(path), draft_in(folder) as draft:
        draft.touch()


def _check_apart(outputs: Iterable[Path], inputs: Iterable[StrPath | None]) -> None:
    existing = {_identity(path): path for path in outputs if path.exists()}
    if not existing:  # listing the inputs may take a pass over a table
        return
    for other in chain(_STDOUT_AND_STDERR, filter(None, inputs)):
        if clash := existing.get(_identity(other)):
            what = "where stdout or stderr goes" if isinstance(other, int) else "an input"
            raise InputError(f"output {clash} is also {what}: choose another name")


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
        with _writing(path):
            device = path if descriptor is None else os.dup(descriptor)
            with open(device, "wb") as file:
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
    file = Path(path)
    return file.is_char_device() or file.is_fifo() or _descriptor(file) is not None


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
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda found: ascii(found[0]).strip("'"), text)


def guarded(text: str) -> str:
    """Return a CSV cell that no spreadsheet takes for a formula."""
    text = plain(text)
    harmless_start = text[:1].isalnum() or text[:1] in ("", "/", ".")  # the pattern is slow
    if harmless_start and ";" not in text:
        return text
    return _FORMULA.sub(r"\1'", text)


def csv_text(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()
