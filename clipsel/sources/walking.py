"""Listing a folder: every file becomes an item, a file of rows or a skip with its reason."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath

from clipsel.errors import Unreadable, cause
from clipsel.files import printable_path
from clipsel.items import Item, Modality, Skip

VECTOR_SUFFIXES = (".npy", ".npz", ".parquet")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
ROW_SUFFIXES = (*VECTOR_SUFFIXES, *TABLE_SUFFIXES)
TEXT_SUFFIXES = (".txt", ".md")
PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".avif", ".avifs", ".heic", ".heif", ".hif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
)
MAX_PICTURE_BYTES = 2**31

# What file managers, and Spark, leave behind.
_CLUTTER = re.compile(
    r"\..*|__macosx|@eadir|\$recycle\.bin|(eh)?thumbs\.db|desktop\.ini|icon\r"
    r"|_success|_temporary|_(common_)?metadata|_(started|committed)_\w+",
    re.IGNORECASE | re.DOTALL,
)
_ABOUT_THE_FOLDER = {"readme", "license", "licence", "credits"}


@dataclass
class Listing:
    items: list[Item] = field(default_factory=list)
    row_files: list[str] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)

    def add_file(self, path: str) -> None:
        try:
            if path.lower().endswith(ROW_SUFFIXES):
                _size_of(path)
                self.row_files.append(path)
            else:
                self.items.append(Item(printable_path(path), "", checked_modality(path), path))
        except Unreadable as error:
            self.skip(path, str(error))

    def skip(self, path: str, reason: str, *, harmless: bool = False) -> None:
        self.skipped.append(Skip(printable_path(path), reason, "", harmless))


def modality_by_name(path: str) -> Modality:
    return "text" if path.lower().endswith(TEXT_SUFFIXES) else "image"


def checked_modality(path: str) -> Modality:
    """Raises Unreadable unless the file is one picture or one text."""
    size = _size_of(path)
    if modality_by_name(path) == "text":
        return "text"
    if not path.lower().endswith(PICTURE_SUFFIXES) and not _holds_picture(path):
        raise Unreadable("not a picture or a .txt or .md text")
    if size > MAX_PICTURE_BYTES:
        raise Unreadable("over the limit of 2 GB")
    return "image"


def entries(folder: str) -> list[os.DirEntry[str]]:
    """By name, without hidden files and clutter."""
    with os.scandir(folder) as found:
        shown = [entry for entry in found if not _CLUTTER.fullmatch(entry.name)]
    return sorted(shown, key=lambda entry: entry.name)


def subfolder_names(path: str) -> set[str]:
    with suppress(OSError):
        return {entry.name for entry in entries(path) if is_folder(entry)}
    return set()


def is_about_the_folder(name: str) -> bool:
    """A README or the like, or a mask: never meant as an item."""
    stem, suffix = os.path.splitext(name.lower())
    document = stem in _ABOUT_THE_FOLDER and suffix in ("", ".rst", *TEXT_SUFFIXES)
    return document or name.endswith("mask.json")


def list_entries(root: str, found: Iterable[os.DirEntry[str]]) -> Listing:
    """These entries of the folder `root`, and all below them."""
    listing, real_root = Listing(), PurePath(os.path.realpath(root))
    seen = {real_root}

    def opened(folder: str) -> Iterator[os.DirEntry[str]]:
        try:
            yield from entries(folder)
        except OSError as error:
            listing.skip(folder, cause(error))

    stack = [iter(found)]
    while stack:
        if (entry := next(stack[-1], None)) is None:
            stack.pop()
        elif is_folder(entry):
            real = PurePath(os.path.realpath(entry.path))
            # A link upward would also pull in the other classes.
            related = real.is_relative_to(real_root) or real_root.is_relative_to(real)
            if real in seen or (entry.is_symlink() and related and not _is_hidden(real, real_root)):
                listing.skip(entry.path, "a link back into its own folders", harmless=True)
            else:
                seen.add(real)
                stack.append(opened(entry.path))
        elif is_about_the_folder(entry.name):
            listing.skip(entry.path, "describes the folder", harmless=True)
        else:
            listing.add_file(entry.path)
    return listing


def is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def leads_upward(entry: os.DirEntry[str]) -> bool:
    """A link to the folder that it is in, or to one above."""
    if not entry.is_symlink():
        return False
    folder = PurePath(os.path.realpath(os.path.dirname(entry.path)))
    return folder.is_relative_to(os.path.realpath(entry))


def _size_of(path: str) -> int:
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        raise Unreadable(cause(error)) from error
    if not stat.S_ISREG(status.st_mode):  # reading a pipe would wait for ever
        raise Unreadable("not a regular file")
    if status.st_size == 0:
        raise Unreadable("empty file")
    return status.st_size


def _is_hidden(folder: PurePath, root: PurePath) -> bool:
    """The walk does not reach such a folder by itself."""
    return any(part.startswith(".") for part in folder.parts[len(root.parts) :])


def _holds_picture(path: str) -> bool:
    from clipsel.decoding.pictures import is_picture

    return is_picture(path)
