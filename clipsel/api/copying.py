"""Sorting pictures into a folder for each answer. Nothing is overwritten or moved."""

import filecmp
import hashlib
import logging
import os
import shutil
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from clipsel.errors import InputError, UnavailableError, cause
from clipsel.files import StrPath
from clipsel.items import Item
from clipsel.mask import file_name_of
from clipsel.results.comparison import Answer

_notes = logging.getLogger(__name__)


class Copier:
    def __init__(self, folder: StrPath, queries: Sequence[object]) -> None:
        self._root = Path(os.path.realpath(folder))
        if self._root.exists() and not self._root.is_dir():
            raise InputError(f"--copy-to {folder} is a file: name a folder")
        for query in queries:
            named = isinstance(query, str | os.PathLike) and os.path.isdir(query)
            if named and self._root.is_relative_to(os.path.realpath(str(query))):
                raise InputError(
                    f"--copy-to {folder} lies in {query}, where the next run would take the copies "
                    "for queries: name a folder outside it"
                )
        self._told_of_others = False

    def copy(self, items: Sequence[Item], answers: Sequence[Answer]) -> None:
        for item, answer in zip(items, answers, strict=True):
            if item.path is not None:
                try:
                    _copy_into(self._folder_for(answer.answer), Path(item.path))
                except OSError as error:
                    raise UnavailableError(f"cannot copy {item.name}: {cause(error)}") from error
            elif not self._told_of_others:
                self._told_of_others = True
                _notes.warning(
                    "--copy-to leaves out items that are not files, such as %s.", item.name
                )

    def _folder_for(self, answer: str) -> Path:
        name = file_name_of(answer)
        if name != answer:  # so that a/b and a:b do not share a folder
            name += "-" + hashlib.sha256(answer.encode()).hexdigest()[:6]
        folder = self._root / name
        if folder.is_symlink():
            raise InputError(
                f"{folder} is a link, which could lead outside {self._root}: remove it"
            )
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def _copy_into(folder: Path, source: Path) -> None:
    """A name that another file has gets a number. A file that is already there is left alone."""
    for number in count(1):
        target = folder / (source.name if number == 1 else f"{source.stem}-{number}{source.suffix}")
        try:
            copy = target.open("xb")
        except FileExistsError:
            if target.is_file() and filecmp.cmp(source, target, shallow=False):
                return
            continue
        try:
            with copy, source.open("rb") as original:
                shutil.copyfileobj(original, copy)
        except BaseException:
            target.unlink()
            raise
        return
