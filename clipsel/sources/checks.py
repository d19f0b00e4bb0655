"""Refusing labelled rows that cannot be what the user meant, before anything is embedded."""

import logging
import unicodedata
from collections import defaultdict

from clipsel.errors import InputError
from clipsel.sources.columns import GROUPS, LABELS
from clipsel.sources.part import Part
from clipsel.sources.roles import listed, plain_name
from clipsel.sources.rows import Rows
from clipsel.sources.splits import split_named

_LEAST_WORD = 3  # letters and symbols such as a and A, or C and C., may well be two classes

_notes = logging.getLogger(__name__)


def check_labels(name: str, rows: Rows) -> None:
    classes, unlabelled = rows.classes, _table_without_labels(rows)
    has_only_its_name = len(classes) == 1 and unlabelled and not unlabelled.table.stored
    if not classes or has_only_its_name:
        raise too_few_classes(name, rows)
    kinds = set(map(split_named, classes))
    by_folder = any(p.lists_bare_paths and LABELS not in p.table.roles for p in rows.parts)
    if by_folder and len(kinds) > 1 and "" not in kinds:
        raise InputError(
            f"{name} has splits ({', '.join(classes)}) but no classes: "
            "give labels after the paths, or with --label-from-name"
        )
    if (pattern := rows.settings.group_from_name) is not None:
        chunks = (c for part in rows.parts for c in part.chunks(rows.settings, content=False))
        if not any(chunk[GROUPS].any() for chunk in chunks):
            raise InputError(f"--group-from-name '{pattern}' matches no item's stem")
    for split in rows.unlabelled_splits:
        _notes.warning("The %s split of %s has no labels, and is left out.", split, name)
    if alike := _spelled_alike(classes):
        _notes.warning("These are separate classes, though spelled alike: %s.", listed(alike))


def too_few_classes(name: str, rows: Rows) -> InputError:
    if part := _table_without_labels(rows):
        return InputError(
            f"cannot tell which column of {part.table.name} holds the labels: name one of "
            f"[{listed(part.table.header)}] with --label-column"
        )
    skips = [skip for part in rows.parts for skip in part.skipped]
    faults = [skip for skip in skips if not skip.harmless or skip.item.endswith(".txt")]
    if not rows.survey:
        way_out = "it holds no items"
    elif (pattern := rows.settings.label_from_name) is not None:
        way_out = f"--label-from-name '{pattern}' must match the files' stems"
    else:
        way_out = (
            "give a source for each (such as FOLDER/*.txt), a folder with a subfolder for each, "
            "a table or vector file with labels, or --label-from-name"
        )
    if faults:
        way_out += f". Skipped {faults[0].item}: {faults[0].reason}"
    found = f"only '{rows.classes[0]}'" if rows.classes else "none"
    return InputError(f"two or more classes are needed, and {name} has {found}: {way_out}")


def _table_without_labels(rows: Rows) -> Part | None:
    """One that has columns to choose them from."""
    if rows.settings.label_from_name is not None:
        return None
    for part in rows.parts:
        table = part.table
        if LABELS not in table.roles and not part.is_class and len(table.header) > 1:
            return None if part.lists_bare_paths else part
    return None


def _spelled_alike(classes: list[str]) -> list[str]:
    spellings = defaultdict(list)
    for label in classes:
        word = plain_name(unicodedata.normalize("NFKC", label)).rstrip(".")
        if len(word) >= _LEAST_WORD:
            spellings[word].append(label)
    return [label for labels in spellings.values() if len(labels) > 1 for label in labels]
