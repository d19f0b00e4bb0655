"""A label that holds several tags. It stays one string, so it passes wherever a class does."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

NO_TAG = "[]"

_REMEMBERED_LABELS = 2**16  # few labels repeat many times, and parsing one is slow
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# numpy prints an array with no commas, and Python would join its strings into one.
_NUMPY_ENTRY = re.compile(rf"({_QUOTED}|[\d.]+)(?=\s)")
_NUMPY_ARRAY = re.compile(rf"\[\s*(?:(?:{_QUOTED}|[\d.]+)\s+)+(?:{_QUOTED}|[\d.]+)\s*\]")


def label_with(tags: Iterable[str]) -> str:
    """Write tags as a JSON list, which reads back the same whatever they hold."""
    return json.dumps(sorted(set(tags)), ensure_ascii=False)


def listed_tags(value: Any) -> list[str] | None:
    """Read a list of names or numbers, or Label Studio's choices. Anything else gives None."""
    if isinstance(value, dict) and value.keys() == {"choices"}:
        value = value["choices"]
    if isinstance(value, tuple | set) and all(type(each) is str for each in value):
        value = sorted(value)  # but numbers such as (2, 3) may well name one class
    if not isinstance(value, list) or not all(type(each) in (str, int, float) for each in value):
        return None
    return [str(each) for each in value]


@lru_cache(_REMEMBERED_LABELS)
def written_tags(label: str) -> tuple[str, ...] | None:
    """Read a label that is such a list, as JSON, Python or numpy write it."""
    if not label.startswith(("[", "{", "(")):
        return None
    if _NUMPY_ARRAY.fullmatch(label):
        label = _NUMPY_ENTRY.sub(r"\1,", label)
    for parse in (json.loads, ast.literal_eval):
        try:
            tags = listed_tags(parse(label))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return None if tags is None else tuple(tags)
    return None


def tags_of(label: str, separator: str | None = None) -> frozenset[str]:
    """Give the tags of a label: a list, names with a separator between them, or one name."""
    tags = written_tags(label)
    if tags is None:
        tags = tuple(label.split(separator)) if separator else (label,)
    return frozenset(unicodedata.normalize("NFC", tag.strip()) for tag in tags) - {""}
