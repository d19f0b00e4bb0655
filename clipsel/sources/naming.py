"""The class name that a source gives to its items."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from clipsel.errors import InputError
from clipsel.files import printable_path

_SHARD = re.compile(r"^(part|shard|chunk|(img|text)_emb)[-_.]?\d|\d-of-\d", re.IGNORECASE)


def is_shard(path: str) -> bool:
    return bool(_SHARD.search(os.path.basename(path)))


def is_picture_object(data: Any) -> bool:
    """Bytes or a PIL image, told without importing PIL."""
    return isinstance(data, bytes | bytearray | memoryview) or hasattr(data, "getbands")


def is_item_list(data: Any) -> bool:
    """Paths and pictures, as against rows of numbers."""
    return isinstance(data, list | tuple) and (
        not data
        or any(isinstance(each, str | os.PathLike) or is_picture_object(each) for each in data)
    )


def source_names(sources: Sequence[Any]) -> list[str]:
    """Namesakes get as much of their path as tells them apart."""
    options = [_options(data, place) for place, data in enumerate(sources)]
    for _ in range(max(map(len, options), default=0)):
        uses = Counter(name for name, _ in {(each[0], each[-1]) for each in options})
        options = [each[1:] if uses[each[0]] > 1 and each[1:] else each for each in options]
    return [each[0] for each in options]


def refuse_overlap(paths: Sequence[str]) -> None:
    """No source may be, or lie inside, another."""
    real = sorted((PurePath(os.path.realpath(path)).parts, path) for path in paths)
    for (outer_parts, outer), (inner_parts, inner) in itertools.pairwise(real):
        if inner_parts[: len(outer_parts)] == outer_parts:
            raise InputError(
                f"{inner} is, or lies inside, {outer}: each class needs its own source"
            )


def _options(data: Any, place: int) -> list[str]:
    if not isinstance(data, str):
        kind = "picture" if is_picture_object(data) else "list" if is_item_list(data) else "array"
        return [f"{kind}{place}"]
    full = PurePath(printable_path(os.path.abspath(data)))
    parts = (*full.parts[:-1], full.name if os.path.isdir(data) else full.stem)
    return ["/".join(parts[-n:]) for n in range(1, len(parts))] + [full.name, str(full)]
