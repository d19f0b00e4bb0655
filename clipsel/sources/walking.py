"""Listing a folder: every file becomes an item, a vector file or a skip with its reason."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath

from clipsel.errors import cause
from clipsel.files import printable_path
from clipsel.items import Item, Skip

VECTOR_SUFFIXES = (".npy", ".npz", ".parquet")
TEXT_SUFFIXES = (".txt", ".md")
MAX_PICTURE_BYTES = 2**31

_PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".avif", ".avifs", ".heic", ".heif", ".hif"),
)
_CLUTTER = {
    "__macosx",
    "@eadir",
    "$recycle.bin",
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "icon\r",
}
_ABOUT_THE_FOLDER = {"readme", "license", "licence", "credits"}


@dataclass
class Listing:
    items: list[Item] = field(default_factory=list)
    vector_files: list[str] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)

    def add_file(self, path: str, label: str) -> None:
        name, lowered = printable_path(path), path.lower()
        try:
            status = os.stat(path)
        except OSError as error:
            self.skipped.append(Skip(name, cause(error), label))
            return
        if not stat.S_ISREG(status.st_mode):  # reading a pipe would wait for ever
            self.skipped.append(Skip(name, "not a regular file", label))
        elif status.st_size == 0:
            self.skipped.append(Skip(name, "empty file", label))
        elif lowered.endswith(VECTOR_SUFFIXES):
            self.vector_files.append(path)
        elif lowered.endswith(TEXT_SUFFIXES):
            self.items.append(Item(name, label, "text", path))
        elif not lowered.endswith(_PICTURE_SUFFIXES) and not _holds_picture(path):
            self.skipped.append(Skip(name, "not a picture or a .txt or .md text", label))
        elif status.st_size > MAX_PICTURE_BYTES:
            self.skipped.append(Skip(name, "over the limit of 2 GB", label))
        else:
            self.items.append(Item(name, label, "image", path))


def entries(folder: str) -> list[os.DirEntry[str]]:
    """By name, without hidden files and the clutter that file managers leave."""
    with os.scandir(folder) as found:
        shown = [e for e in found if e.name[0] != "." and e.name.lower() not in _CLUTTER]
    return sorted(shown, key=lambda entry: entry.name)


def is_about_the_folder(name: str) -> bool:
    """A README or the like, or a mask: never meant as an item."""
    stem, suffix = os.path.splitext(name.lower())
    document = stem in _ABOUT_THE_FOLDER and suffix in ("", ".rst", *TEXT_SUFFIXES)
    return document or name.endswith("mask.json")


def list_folder(root: str, label: str) -> Listing:
    listing, real_root = Listing(), PurePath(os.path.realpath(root))
    seen = {real_root}

    def skip(path: str, reason: str, *, harmless: bool = False) -> None:
        listing.skipped.append(Skip(printable_path(path), reason, label, harmless))

    def opened(folder: str) -> Iterator[os.DirEntry[str]]:
        try:
            yield from entries(folder)
        except OSError as error:
            skip(folder, cause(error))

    stack = [opened(root)]
    while stack:
        if (entry := next(stack[-1], None)) is None:
            stack.pop()
        elif is_folder(entry):
            real = PurePath(os.path.realpath(entry.path))
            # A link upward would also pull in the other classes.
            related = real.is_relative_to(real_root) or real_root.is_relative_to(real)
            if real in seen or (entry.is_symlink() and related and not _is_hidden(real, real_root)):
                skip(entry.path, "a link back into its own folders", harmless=True)
            else:
                seen.add(real)
                stack.append(opened(entry.path))
        elif is_about_the_folder(entry.name):
            skip(entry.path, "describes the folder", harmless=True)
        else:
            listing.add_file(entry.path, label)
    return listing


def is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def _is_hidden(folder: PurePath, root: PurePath) -> bool:
    """The walk does not reach such a folder by itself."""
    return any(part.startswith(".") for part in folder.parts[len(root.parts) :])


def _holds_picture(path: str) -> bool:
    from clipsel.decoding.pictures import is_picture

    return is_picture(path)
