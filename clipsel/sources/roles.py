"""Which of a file's columns holds what."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from clipsel.errors import InputError
from clipsel.settings import Settings
from clipsel.sources.columns import GROUPS, ITEMS, LABELS, PATHS, SPLITS, TEXTS, VECTORS

# For each role: the names that win, and those that count if only one of them is there.
_PLAIN_NAMES = {
    VECTORS: ("embeddings embedding", ""),
    TEXTS: ("text", "texts sentence message utterance review tweet query question content caption"),
    PATHS: ("path file_name", "image img picture image_path file_path filepath filename file"),
    ITEMS: ("items id", ""),
    LABELS: ("labels label", "class class_name category intent target"),
    GROUPS: ("groups group group_id", ""),
    SPLITS: ("splits split", ""),
}
_SHOWN_COLUMNS = 30

_notes = logging.getLogger(__name__)


@dataclass(frozen=True)
class Roles:
    """Finds columns by the user's flags, or else by their plain names."""

    settings: Settings
    labelled: bool = False  # queries need not have the columns that their examples have

    @property
    def named(self) -> dict[str, str]:
        settings = self.settings
        flags = {
            VECTORS: settings.vector_column,
            TEXTS: settings.text_column,
            PATHS: settings.path_column,
            ITEMS: settings.id_column,
            LABELS: settings.label_column,
            GROUPS: settings.group_column,
        }
        return {role: name for role, name in flags.items() if name is not None}

    def known_names(self) -> set[str]:
        plain = " ".join(names for both in _PLAIN_NAMES.values() for names in both)
        return {*plain.split(), *map(plain_name, self.named.values())}

    def of_vectors(self, file: str, header: Sequence[str], matrices: list[str]) -> dict[str, str]:
        found = self._find(file, header, [VECTORS, ITEMS, LABELS, GROUPS, SPLITS])
        if VECTORS not in found and len(matrices) != 1:
            raise InputError(
                f"cannot tell which column of {file} holds the vectors: name one of "
                f"[{listed(header)}] with --vector-column"
            )
        return found if VECTORS in found else found | {VECTORS: matrices[0]}

    def of_items(
        self, file: str, header: Sequence[str], pictures: Collection[str] = ()
    ) -> dict[str, str]:
        """`pictures`: columns that are known to hold pictures, and so win over a caption."""
        contents = [role for role in (TEXTS, PATHS) if role in self.named] or [TEXTS, PATHS]
        # A plain `id` often starts anew in each file, so it names items only on request.
        names = [ITEMS] if ITEMS in self.named else []
        found = self._find(file, header, [*contents, *names, LABELS, GROUPS, SPLITS])
        sure = [name for name in header if name in pictures]
        if len(sure) == 1 and not self.named.keys() & {TEXTS, PATHS}:
            found.pop(TEXTS, None)
            found[PATHS] = sure[0]
        if (TEXTS in found) == (PATHS in found):
            raise InputError(
                f"cannot tell which column of {file} holds the items: name one of "
                f"[{listed(header)}] with either --text-column or --path-column"
            )
        return found

    def _find(self, file: str, header: Sequence[str], roles: list[str]) -> dict[str, str]:
        found, named = {}, self.named
        for role in (each for each in roles if each in named):
            matches = [name for name in header if name == named[role]]
            matches = matches or [n for n in header if plain_name(n) == plain_name(named[role])]
            lack = f"{file} has no column '{named[role]}'. It has: {listed(header)}"
            if matches:
                found[role] = matches[0]
            elif self.labelled or role not in (LABELS, GROUPS):
                raise InputError(lack)
            else:
                _notes.warning("%s.", lack)
        for role in (each for each in roles if each not in named):
            free = [name for name in header if name not in found.values()]
            winning, others = (names.split() for names in _PLAIN_NAMES[role])
            best = [name for each in winning for name in free if plain_name(name) == each]
            possible = [name for name in free if plain_name(name) in others]
            if best or len(possible) == 1:
                found[role] = (best or possible)[0]
        for name in found.values():
            if header.count(name) > 1:
                raise InputError(f"{file} has two columns named '{name}': rename one")
        return found


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def listed(header: Sequence[str]) -> str:
    names = [name[:40] for name in header if name]
    more = ", ..." if len(names) > _SHOWN_COLUMNS else ""
    return ", ".join(names[:_SHOWN_COLUMNS]) + more
