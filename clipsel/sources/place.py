"""Where a file stands in a data set."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from msgspec import structs

from clipsel.errors import Unreadable
from clipsel.files import printable_path
from clipsel.items import Item, Skip
from clipsel.sources import lists, walking
from clipsel.sources.columns import Table
from clipsel.sources.part import Part
from clipsel.sources.roles import Roles
from clipsel.sources.tables import open_table


@dataclass(frozen=True)
class Place:
    """What the arguments and the folders above have settled."""

    roles: Roles
    label: str = ""
    is_class: bool = False  # or else the classes are still to be found, and `label` stands in
    split: str = ""

    def of_class(self, label: str) -> Self:
        return replace(self, label=label, is_class=True)

    def of_split(self, split: str) -> Self:
        return replace(self.unlabelled(), split=split)

    def unlabelled(self) -> Self:
        """For what lies beside the classes or the splits."""
        return self if self.is_class else replace(self, label="")

    def part(self, table: Table, skipped: Sequence[Skip] = ()) -> Part:
        skipped = [structs.replace(skip, label=self.label) for skip in skipped]
        return Part(table, self.label, self.is_class, self.split, skipped)

    def listed(
        self, items: Sequence[Item], skipped: Sequence[Skip] = (), path: str | None = None
    ) -> Part:
        name = self.label if path is None else printable_path(path)
        return self.part(lists.table_of_items(name, items, path), skipped)

    def file(self, path: str) -> Part:
        """A file as a source: a .txt is then a list, and not one text."""
        try:
            if path.lower().endswith((".txt", *walking.ROW_SUFFIXES)):
                if not os.path.isfile(path):  # it is read more than once
                    raise Unreadable("not a regular file")
                return self.part(open_table(path, self.roles))
            item = Item(printable_path(path), "", walking.checked_modality(path), path)
        except Unreadable as error:
            return self.listed([], [Skip(printable_path(path), str(error))], path)
        return self.listed([item], path=path)
