"""Finds the files that a table names, also where its paths were written somewhere else."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from clipsel.errors import InputError
from clipsel.sources.folders import ADDRESS, Listing, stem_of
from clipsel.sources.places import split_in
from clipsel.sources.roles import Roles

Ending = tuple[str, ...]  # the last parts of a path

_ABSOLUTE = re.compile("/|[a-zA-Z]:/")


class Locator:
    """Takes paths to count from the table's folder, until it is told to search below that."""

    def __init__(self, table_name: str, folder: str) -> None:
        self._table_name = table_name
        self._folder = folder
        self._files_by_name: dict[str, list[str]] = defaultdict(list)
        self._files_by_ending: dict[Ending, list[str]] = defaultdict(list)
        self._rows_by_ending: Counter[Ending] = Counter()

    def search_below(self, roles: Roles, written: Iterable[str]) -> None:
        """List the files below the folder. `written` has all of the table's paths."""
        start = os.path.join(self._folder, "")
        files = [path for path in roles.files if path.startswith(start)]
        if not files:
            files = Listing(self._folder or ".", roles.settings.include, peek=False).items
        for path in files:
            for name in {os.path.basename(path), stem_of(path)}:
                self._files_by_name[name].append(os.path.normpath(path))
        for path in set(filter(_ABSOLUTE.match, map(_mended, written))):
            self._rows_by_ending.update(_endings(path))
        for path in map(os.path.normpath, files if self._rows_by_ending else ()):
            for ending in _endings(path):
                self._files_by_ending[ending].append(path)

    def locate(self, written: str) -> str:
        if not written or ADDRESS.match(written):
            return written
        path = os.path.join(self._folder, written) if self._folder else written
        mended = _mended(written)
        if mended != written and not os.path.lexists(path):
            return self.locate(mended)
        if not self._files_by_name:
            return path
        if _ABSOLUTE.match(written):
            found = [] if os.path.lexists(path) else self._ending_alike(written)
        else:
            found = self._namesakes(written)
        if len(found) > 1:
            found = self._in_own_split(found)
        if len(found) > 1:
            raise InputError(
                f"'{written}' in {self._table_name} may be {found[0]} or {found[1]}: "
                "write more of its path, or choose with --include"
            )
        return found[0] if found else path

    def _namesakes(self, written: str) -> list[str]:
        above, name = os.path.split(os.path.normpath(written))
        files = self._files_by_name.get(name, [])
        return [path for path in files if os.path.dirname(path).endswith(above)]

    def _ending_alike(self, written: str) -> list[str]:
        """Find another machine's path here: the files whose paths end most like it.

        An ending that another row shares says nothing, so no file stands in for a lost namesake.
        """
        for ending in _endings(written):
            if self._rows_by_ending[ending] == 1 and ending in self._files_by_ending:
                return self._files_by_ending[ending]
        return []

    def _in_own_split(self, files: list[str]) -> list[str]:
        """Keep the files in the folder of the split that the table is named as, if it is."""

        def split_of(path: str) -> str:
            return split_in(os.path.dirname(path)[len(self._folder) :]).split

        own = split_in(stem_of(self._table_name)).split
        return [path for path in files if split_of(path) == own] if own else files


def _endings(path: str) -> list[Ending]:
    """Return a path's last parts, from all of them down to the file's name."""
    parts = tuple(path.replace(os.sep, "/").split("/"))
    return [parts[start:] for start in range(len(parts))]


def _mended(written: str) -> str:
    """Return a path as it was meant in a list that was made on Windows, or by hand."""
    return written.strip().replace("\\", "/")
