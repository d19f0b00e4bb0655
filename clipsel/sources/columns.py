"""A vector file as named columns that are read and written a chunk of rows at a time."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from clipsel.errors import InputError
from clipsel.items import ModelId
from clipsel.settings import Settings

FORMAT = "clipsel.vectors/1"
VECTORS, ITEMS, LABELS, MODALITIES = "embeddings", "items", "labels", "modalities"
MAX_WIDTH = 4096  # selection keeps dozens of [D, D] matrices

Columns = dict[str, NDArray[Any]]  # VECTORS [n, D], and any of the others [n]

_CHUNK_VALUES = 2**22


@dataclass(frozen=True)
class Table:
    shape: tuple[int, ...]
    roles: Collection[str]  # the columns that its chunks hold
    identity: dict[str, str]
    chunks: Callable[[], Iterator[Columns]]


def chunk_rows(width: int) -> int:
    return _CHUNK_VALUES // max(64, width)


def identity_of(model: ModelId | None) -> dict[str, str]:
    name, fingerprint = (model.name, model.fingerprint) if model else ("", "")
    return {"format": FORMAT, "model": name, "fingerprint": fingerprint}


def assign_roles(
    name: str, columns: Collection[str], matrices: list[str], settings: Settings
) -> dict[str, str]:
    """Which of a file's columns hold the vectors, names, labels and modalities."""
    wishes = {
        VECTORS: (settings.vector_column, [VECTORS, "embedding", *matrices[: len(matrices) == 1]]),
        ITEMS: (settings.id_column, [ITEMS, "id"]),
        LABELS: (settings.label_column, [LABELS, "label"]),
    }
    roles = {}
    for role, (named, usual) in wishes.items():
        if named is not None and named not in columns:
            raise InputError(f"{name} has no column '{named}'. It has: {', '.join(columns)}")
        if column := named or next((each for each in usual if each in columns), None):
            roles[role] = column
    if VECTORS not in roles:
        raise InputError(
            f"cannot tell which column of {name} holds the vectors: name one of "
            f"[{', '.join(columns)}] with --vector-column"
        )
    return roles
