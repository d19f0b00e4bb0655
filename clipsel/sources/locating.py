"""Finds the files that a table names, also where its paths were written somewhere else."""

import os
from collections import defaultdict

from clipsel.errors import InputError
from clipsel.sources.folders import ADDRESS, Listing, stem_of
from clipsel.sources.places import split_in
from clipsel.sources.roles import Roles


class Locator:
    """Takes paths to count from the table's folder, until it is told to search below that."""

    def __init__(self, table_name: str, folder: str) -> None:
        self._table_name = table_name
        self._folder = folder
        self._files_by_name: dict[str, list[str]] = defaultdict(list)

    def search_below(self, roles: Roles) -> None:
        start = os.path.join(self._folder, "")
        files = [path for path in roles.files if path.startswith(start)]
        if not files:
            files = Listing(self._folder or ".", roles.settings.include, peek=False).items
        for path in files:
            for name in {os.path.basename(path), stem_of(path)}:
                self._files_by_name[name].append(os.path.normpath(path))

    def locate(self, written: str) -> str:
        if not written or ADDRESS.match(written):
            return written
        path = os.path.join(self._folder, written) if self._folder else written
        mended = _mended(written)
        if mended != written and not os.path.lexists(path):
            return self.locate(mended)
        if not self._files_by_name:
            return path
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

    def _in_own_split(self, files: list[str]) -> list[str]:
        """Keep the files in the folder of the split that the table is named as, if it is."""

        def split_of(path: str) -> str:
            return split_in(os.path.dirname(path)[len(self._folder) :]).split

        own = split_in(stem_of(self._table_name)).split
        return [path for path in files if split_of(path) == own] if own else files


def _mended(written: str) -> str:
    """Return a path as it was meant in a list that was made on Windows, or by hand."""
    return written.strip().replace("\\", "/")
