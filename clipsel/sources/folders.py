"""Listing a folder: which of its files are items or tables, and why the others are neither."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from enum import IntEnum, auto
from fnmatch import fnmatch
from pathlib import PurePath
from typing import NamedTuple

from clipsel.decoding import RAW_SUFFIXES
from clipsel.errors import cause
from clipsel.files import printable_path
from clipsel.items import Modality, Skip

VECTOR_SUFFIXES = (".npy", ".npz", ".parquet")
ROW_SUFFIXES = (*VECTOR_SUFFIXES, ".csv", ".tsv", ".jsonl", ".ndjson")
TEXT_SUFFIXES = (".txt", ".md")
ITEM_SUFFIXES = (
    *TEXT_SUFFIXES,
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".avif", ".avifs", ".heic", ".heif", ".hif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
)
ADDRESS = re.compile(r"[a-zA-Z][\w+.-]+://|data:")
WITHOUT_HEADER = "Without a header, give the columns' numbers, from 1"

_MAX_PICTURE_BYTES = 2**31  # a picture's file is read into memory whole
_OTHER_FILES = {
    **dict.fromkeys([".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"], "an archive: unpack it"),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], "a workbook: save its sheet as CSV UTF-8"),
    ".arrow": "Arrow, as save_to_disk writes it: write each split with to_parquet instead",
    ".json": "JSON: for a table, write one object on each line of a .jsonl file",
    "": "not a picture: if it is a table, name it as the source, with --text-column and "
    f"--label-column. {WITHOUT_HEADER}",
}
# What file managers, and Spark, leave behind.
_CLUTTER = re.compile(
    r"\..*|__macosx|@eadir|\$recycle\.bin|(eh)?thumbs\.db|desktop\.ini|icon\r"
    r"|_success|_temporary|_(common_)?metadata|_(started|committed)_\w+",
    re.IGNORECASE | re.DOTALL,
)
# What people, contests, Hugging Face and Roboflow put beside the data.
_ABOUT_THE_FOLDER = re.compile(
    r"(readme|licen[cs]e|credits)((\.\w+)?\.(txt|md|rst))?|.*mask\.json|.*submission\w*\.csv"
    r"|dataset_(infos?|dict)\.json|state\.json|_tokenization\.txt",
    re.IGNORECASE,
)


class Priority(IntEnum):
    """An error names the first skip, so the files that are most likely the data come first."""

    NO_SUFFIX = auto()
    UNREADABLE_TABLE = auto()
    UNUSED_TABLE = auto()
    OTHER = auto()


class Omission(NamedTuple):
    """A file that is skipped, before its class is known."""

    path: str
    reason: str
    harmless: bool = False
    priority: Priority = Priority.OTHER

    def skip(self, label: str) -> Skip:
        return Skip(printable_path(self.path), self.reason, label, self.harmless)


class Listing:
    """Every file below a folder, as an item, a file of rows or an omission with its reason."""

    def __init__(self, root: str, include: Sequence[str] | None, *, peek: bool = True) -> None:
        """With `peek`, files of unknown suffixes are opened, to see whether they are pictures."""
        self.root = root
        self.folders = [root]
        self.items: list[str] = []
        self.tables: list[str] = []
        self.omitted: dict[str, Omission] = {}  # by path
        files = sorted(self._walk(), key=lambda path: path.replace(os.sep, "\0"))
        self.excluded = {path for path in files if include and not _matches(path, root, include)}
        tables = {path for path in files if path.lower().endswith(ROW_SUFFIXES)}
        if tables <= self.excluded:  # patterns for pictures leave the tables that label them
            self.excluded -= tables
        for path in files:
            if path not in self.excluded and (peek or path.lower().endswith(ITEM_SUFFIXES)):
                self._add(path, is_table=path in tables)

    def omit(
        self, path: str, reason: str, *, harmless: bool = False, priority: Priority = Priority.OTHER
    ) -> None:
        self.omitted[path] = Omission(path, reason, harmless, priority)

    def _add(self, path: str, *, is_table: bool) -> None:
        if _ABOUT_THE_FOLDER.fullmatch(os.path.basename(path)):
            self.omit(path, "describes the folder", harmless=True)
        elif fault := fault_of(path, is_table=is_table):
            self.omit(path, fault, priority=priority_of(path))
        elif is_table:
            self.tables.append(path)
        else:
            self.items.append(path)

    def _walk(self) -> Iterator[str]:
        def failed(error: OSError) -> None:
            self.omit(error.filename, cause(error))

        top = PurePath(os.path.realpath(self.root))
        seen: set[PurePath] = set()
        for folder, subfolders, names in os.walk(self.root, onerror=failed, followlinks=True):
            start = os.path.join(folder, "")
            yield from (start + name for name in names if not _CLUTTER.fullmatch(name))
            to_walk = []
            for name in sorted(subfolders):
                if _CLUTTER.fullmatch(name):
                    continue
                path = start + name
                real = PurePath(os.path.realpath(path))
                if real in seen or _leads_back(path, real, top):
                    self.omit(path, "a link back into its own folders", harmless=True)
                    continue
                seen.add(real)
                self.folders.append(path)
                to_walk.append(name)
            subfolders[:] = to_walk


def _leads_back(path: str, real: PurePath, top: PurePath) -> bool:
    """Tell a link upward, or to a folder that the walk reaches by its own name."""
    if top.is_relative_to(real):
        return True
    is_hidden = any(part.startswith(".") for part in real.parts[len(top.parts) :])
    return os.path.islink(path) and real.is_relative_to(top) and not is_hidden


def _matches(path: str, root: str, patterns: Sequence[str]) -> bool:
    """Tell whether a file's name, or its path below the root, matches a pattern."""
    below = path.removeprefix(os.path.join(root, "")).lower()
    names = (below, os.path.basename(below))
    return any(fnmatch(name, pattern.lower()) for name in names for pattern in patterns)


def fault_of(path: str, *, is_table: bool = False) -> str:
    """Say why a file is not one picture or one text, or else no table; or give ''."""
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        return cause(error)
    if not stat.S_ISREG(status.st_mode):  # reading a pipe would wait for ever
        return "not a regular file"
    if status.st_size == 0:
        return "empty file"
    name = path.lower()
    if is_table or name.endswith(TEXT_SUFFIXES):
        return ""
    if not name.endswith(ITEM_SUFFIXES) and not name.endswith(RAW_SUFFIXES):
        from clipsel.decoding.pictures import is_picture

        if not is_picture(path):
            return _OTHER_FILES.get(PurePath(name).suffix, "not a picture or a .txt or .md text")
    return "over the limit of 2 GB" if status.st_size > _MAX_PICTURE_BYTES else ""


def priority_of(path: str) -> Priority:
    """Return the priority of a file that has a fault."""
    is_bare = not PurePath(path).suffix and os.path.isfile(path) and os.path.getsize(path) > 0
    return Priority.NO_SUFFIX if is_bare else Priority.OTHER


def modality_by_name(path: str) -> Modality:
    return "text" if path.lower().endswith(TEXT_SUFFIXES) else "image"


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def is_metadata(path: str) -> bool:
    return stem_of(path).lower() == "metadata"
