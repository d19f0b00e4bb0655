"""The rule for which column of a table holds what."""

import codecs
import logging
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clipsel.errors import InputError
from clipsel.files import ENCODING
from clipsel.settings import Settings
from clipsel.sources.folders import WITHOUT_HEADER, is_metadata


class _Names(NamedTuple):
    """How a role's column is found. Names are parted by spaces."""

    flag: str
    winning: str  # the first that a table has is taken
    possible: str = ""  # one counts if the table has no other of them


_ROLES = {
    "embeddings": _Names(
        "vector_column", "embeddings embedding", "vector vectors vec emb features"
    ),
    "texts": _Names(
        "text_column",
        "text",
        "texts sentence message utterance review tweet query question content caption",
    ),
    "paths": _Names(
        "path_column",
        "path file_name",
        "image img picture file filename filepath file_path image_path image_name "
        "image_file_name image_id",
    ),
    "items": _Names("id_column", "items id"),
    "labels": _Names("label_column", "labels label", "class class_name category intent target"),
    "groups": _Names("group_column", "groups group group_id"),
    "splits": _Names("", "splits split"),
}
_ABOUT_ROWS = ("labels", "groups", "splits")
_SHOWN_NAMES = 30  # so that an error about a wide table fits a screen
_SHOWN_CHARACTERS = 40  # a "name" may be a whole text, where there is no header

_notes = logging.getLogger(__name__)


@dataclass(frozen=True)
class Roles:
    """Finds columns by the user's flags, or else by their plain names."""

    settings: Settings
    labelled: bool = False  # queries need not have the columns that their examples have
    files: Sequence[str] = ()  # those among which the table lies, and which its `id` may name
    ignored: Collection[str] = ()  # the real paths of the run's own files, which are no tables

    @property
    def named(self) -> dict[str, str]:
        """The columns that flags name, by role."""
        flags = {role: getattr(self.settings, names.flag, None) for role, names in _ROLES.items()}
        return {role: name for role, name in flags.items() if name is not None}

    @property
    def by_number(self) -> bool:
        return any(name.isdecimal() for name in self.named.values())

    @property
    def encoding(self) -> str:
        name = self.settings.encoding or ENCODING
        try:
            "".encode(name)
        except LookupError as error:
            raise InputError(f"--encoding {name} is unknown: try cp1252 or utf-16") from error
        return ENCODING if codecs.lookup(name).name == "utf-8" else name

    def ignores(self, path: str) -> bool:
        return bool(self.ignored) and os.path.realpath(path) in self.ignored

    def known_names(self) -> set[str]:
        known = {plain_name(name) for name in self.named.values()}
        for names in _ROLES.values():
            known.update(names.winning.split(), names.possible.split())
        return known

    def of_export(self, header: Sequence[str], own: dict[str, str]) -> dict[str, str]:
        """Find the columns of a file that clipsel wrote. Flags may be meant for other files."""
        choices = [*own.items(), *self.named.items()]
        return {role: name for role, name in choices if role in own and name in header}

    def of_vectors(self, file: str, header: Sequence[str], matrices: list[str]) -> dict[str, str]:
        found = self.find(file, header, ["embeddings", "items", *_ABOUT_ROWS])
        if "embeddings" in found:
            return found
        if len(matrices) != 1:
            raise cannot_tell(file, header, "vectors", "--vector-column")
        return found | {"embeddings": matrices[0]}

    def of_items(
        self, file: str, header: Sequence[str], pictures: Sequence[str] = ()
    ) -> dict[str, str]:
        """Find the columns of a table of items. One that surely holds `pictures` beats a text."""
        # A plain `id` often starts anew in each file, so it names items only on request.
        asked = [role for role in ("texts", "paths", "items") if role in self.named]
        is_content_named = "texts" in asked or "paths" in asked
        contents = [] if is_content_named else ["texts", "paths"]
        found = self.find(file, header, [*asked, *contents, *_ABOUT_ROWS])
        if not pictures and is_metadata(file):
            pictures = [name for name in header if name.endswith("file_name")]
        if not pictures and self.files and "texts" not in found and "paths" not in found:
            pictures = [name for name in header if plain_name(name) == "id"]
        spare = [name for name in header if name and name not in found.values()]
        if contents and len(pictures) == 1:
            found.pop("texts", None)
            found["paths"] = pictures[0]
        elif contents and self.by_number and len(spare) == 1 and spare[0].isdecimal():
            found["texts"] = spare[0]
        if ("texts" in found) == ("paths" in found):
            flags = "either --text-column or --path-column"
            if "labels" not in found:
                flags += ", and the labels with --label-column"
            flags += f". {WITHOUT_HEADER}. A text that is not UTF-8 also needs --encoding"
            raise cannot_tell(file, header, "items", flags)
        return found

    def find(self, file: str, header: Sequence[str], roles: Sequence[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        named = self.named
        for role in sorted(roles, key=lambda role: role not in named):  # the flags choose first
            if role in named:
                choices = _flagged_choices(named[role], header)
            else:
                free = [name for name in header if name not in found.values()]
                choices = _plain_choices(role, free)
            if choices and header.count(choices[0]) > 1:
                raise InputError(f"{file} has two columns named '{choices[0]}': rename one")
            if choices:
                found[role] = choices[0]
            elif role in named:
                lack = f"{file} has no column '{named[role]}'. It has: {listed(header)}"
                if self.labelled or role not in _ABOUT_ROWS:
                    raise InputError(lack)
                _notes.warning("%s.", lack)
        return found


def _flagged_choices(wanted: str, header: Sequence[str]) -> list[str]:
    exact = [name for name in header if name == wanted]
    alike = [name for name in header if plain_name(name) == plain_name(wanted)]
    numbered = [name for number, name in enumerate(header, start=1) if str(number) == wanted]
    return exact + alike + numbered


def _plain_choices(role: str, header: list[str]) -> list[str]:
    winning = _ROLES[role].winning.split()
    if best := [name for each in winning for name in header if plain_name(name) == each]:
        return best
    possible = [name for name in header if plain_name(name) in _ROLES[role].possible.split()]
    return possible if len(possible) == 1 else []


def cannot_tell(file: str, header: Sequence[str], what: str, flags: str) -> InputError:
    return InputError(
        f"cannot tell which column of {file} holds the {what}: "
        f"name one of [{listed(header)}] with {flags}"
    )


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def listed(names: Iterable[str]) -> str:
    shown = [name[:_SHOWN_CHARACTERS] for name in names if name]
    if len(shown) > _SHOWN_NAMES:
        shown = [*shown[:_SHOWN_NAMES], "..."]
    return ", ".join(shown)
