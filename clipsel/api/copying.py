"""Sorting files into a folder for each answer. Nothing is overwritten or moved."""

import hashlib
import logging
import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from clipsel.errors import InputError, UnavailableError, cause
from clipsel.files import StrPath, draft_in
from clipsel.items import Item
from clipsel.mask import file_name_of

Likeness = tuple[str, str, int]  # of files that may be one: the stem, the suffix and the size

_STEM_BYTES = 200  # leaves room for a number in a name of 255 bytes
_NAMED_STRAYS = 10  # a line or two

_notes = logging.getLogger(__name__)


class Copier:
    """Copies each file once, whole or not at all, with its mode and times."""

    def __init__(self, folder: StrPath, sources: Sequence[object]) -> None:
        self._given = os.fspath(folder)
        self._root = Path(os.path.realpath(folder))
        if self._root.exists() and not self._root.is_dir():
            raise InputError(f"--copy-to {folder} is a file: name a folder")
        self._sources = {Path(os.path.realpath(each)): each for each in _folders(sources)}
        self._refuse_source(self._root)
        self._numbers = Counter[Path]()  # of the namesakes that were tried
        # Files that are there are hashed only once another has their name and size.
        self._unhashed: dict[Likeness, list[Path]] = defaultdict(list)
        self._hashed: dict[Likeness, dict[bytes, set[Path]]] = defaultdict(dict)
        self._has_files = False
        self._no_file = ""  # the name of the first item that is no file
        self._twice: list[str] = []  # the files that stand under two answers
        self._placed: set[Path] = set()  # the copies of this run's items, new or already there
        for path in (*self._root.glob("*"), *self._root.glob("*/*")):
            if path.is_file() and path.parent not in self._sources:
                self._remember(path)

    def copy(self, items: Sequence[Item], answers: Sequence[str]) -> None:
        """Copy each item into the folder of its answer, or for '' into the folder itself."""
        for item, answer in zip(items, answers, strict=True):
            if item.path is None:
                self._no_file = self._no_file or item.name
                continue
            self._has_files = True
            try:
                self._copy(Path(item.path), self._folder_for(answer))
            except OSError as error:
                raise UnavailableError(f"cannot copy {item.name}: {cause(error)}") from error

    def copy_to_each(self, item: Item, answers: Sequence[str]) -> None:
        """Copy an item that has several answers at once into the folder of each."""
        known = len(self._twice)
        self.copy([item] * len(answers), answers)
        del self._twice[known:]
        if item.path is not None:
            source = Path(item.path)
            folders = {path.parent for path in self._copies_of(source)}
            if folders.difference(map(self._folder_for, answers)):
                self._twice.append(source.name)

    def finish(self) -> None:
        """Say what was not copied, and what an earlier run has left under another answer."""
        if self._no_file and not self._has_files:
            raise InputError(f"--copy-to copies files, and {self._no_file} is none: use --csv")
        if self._no_file:
            _notes.warning("--copy-to leaves out what is no file, such as %s.", self._no_file)
        if self._twice:
            _notes.warning(
                "%s file(s) now stand under two answers in %s, such as %s: an earlier run "
                "answered otherwise. Use a new folder for each run.",
                f"{len(self._twice):,}",
                self._given,
                self._twice[0],
            )

    def note_strays(self) -> list[str]:
        """Name the files in the folder itself that this run did not put there. Return the note."""
        files = (path for path in self._root.glob("*") if path.is_file())
        strays = sorted(path.name for path in files if path not in self._placed)
        if not strays:
            return []
        names = ", ".join(strays[:_NAMED_STRAYS])
        if len(strays) > _NAMED_STRAYS:
            names += f" and {len(strays) - _NAMED_STRAYS:,} more"
        note = (
            f"{self._given} also holds {len(strays):,} file(s) that are no matches now: {names}. "
            "clipsel deletes nothing, so delete them, or give --copy-to a new folder."
        )
        _notes.warning("%s", note)
        return [note]

    def _refuse_source(self, folder: Path) -> None:
        for place in (folder, *folder.parents):
            if place in self._sources:
                raise InputError(
                    f"--copy-to {self._given} lies in {self._sources[place]}, or would fill it, "
                    "and the next run would read the copies too: name a folder outside the sources"
                )

    def _folder_for(self, answer: str) -> Path:
        name = file_name_of(answer)
        if name != answer:  # so that a/b and a:b do not share a folder
            name += "-" + hashlib.sha256(answer.encode()).hexdigest()[:6]
        folder = self._root / name
        if folder.is_symlink():
            raise InputError(f"{folder} is a link, which could lead anywhere: remove it")
        self._refuse_source(folder)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _copy(self, source: Path, folder: Path) -> None:
        copies = self._copies_of(source)
        in_folder = {path for path in copies if path.parent == folder}
        if copies - in_folder:
            self._twice.append(source.name)
        if in_folder:
            self._placed |= in_folder
            return
        with draft_in(folder) as draft:
            shutil.copy2(source, draft)
            first = folder / source.name
            target = first
            while not _claim(draft, target):
                self._numbers[first] += 1
                number = self._numbers[first] + 1
                target = folder / f"{_short(source.stem)}-{number}{source.suffix}"
        self._remember(target)
        self._placed.add(target)

    def _remember(self, path: Path) -> None:
        size = path.stat().st_size
        unnumbered = re.sub(r"-\d+$", "", path.stem)
        for stem in {_short(path.stem), _short(unnumbered)}:
            self._unhashed[stem, path.suffix, size].append(path)

    def _copies_of(self, source: Path) -> set[Path]:
        """Find this file's earlier copies, under its name or that with a number."""
        likeness = _short(source.stem), source.suffix, source.stat().st_size
        for path in self._unhashed.pop(likeness, ()):
            self._hashed[likeness].setdefault(_digest(path), set()).add(path)
        known = self._hashed.get(likeness)
        return known.get(_digest(source), set()) if known else set()


def _folders(given: object) -> Iterator[str]:
    if isinstance(given, str | os.PathLike):
        if os.path.isdir(given):
            yield os.fspath(given)
    elif isinstance(given, Mapping):
        yield from _folders(list(given.values()))
    elif isinstance(given, list | tuple):
        for each in given:
            yield from _folders(each)


def _claim(draft: Path, target: Path) -> bool:
    """Give a finished copy its name, unless another file has that."""
    try:
        os.link(draft, target)
    except OSError:  # the name is taken, or the disk has no hard links
        if os.path.lexists(target):
            return False
        os.rename(draft, target)
    return True


def _short(stem: str) -> str:
    return os.fsencode(stem)[:_STEM_BYTES].decode(errors="ignore")


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
