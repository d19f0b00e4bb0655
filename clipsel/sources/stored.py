"""Stored vectors: between batches and columns, and out to a file."""

import os
from collections.abc import Iterable
from itertools import repeat
from pathlib import Path
from typing import Any

from clipsel.errors import InputError
from clipsel.files import StrPath, replacing
from clipsel.items import Batch, Item, ModelId
from clipsel.settings import Settings
from clipsel.sources import numpy_files
from clipsel.sources.columns import (
    GROUPS,
    ITEMS,
    LABELS,
    MODALITIES,
    PATHS,
    PICTURES,
    SPLITS,
    TEXTS,
    VECTORS,
    Columns,
    column,
    identity_of,
    strings,
)
from clipsel.sources.walking import VECTOR_SUFFIXES

_EXPORTED = {
    ITEMS: "name",
    LABELS: "label",
    MODALITIES: "modality",
    GROUPS: "group",
    SPLITS: "split",
}


class SplitItem(Item, frozen=True, gc=False):
    """An item of a data set that has splits. An export keeps its split."""

    split: str = ""


def as_items(chunk: Columns) -> list[Item]:
    def cells(role: str) -> Iterable[Any]:
        if role not in chunk:
            return repeat(None)
        return strings(chunk[role]) if role in _EXPORTED else chunk[role].tolist()

    fields = [cells(role) for role in (ITEMS, LABELS, MODALITIES, PATHS, TEXTS, PICTURES, GROUPS)]
    if SPLITS not in chunk:
        return list(map(Item, *fields))
    return list(map(SplitItem, *fields, cells(SPLITS)))


def as_batch(chunk: Columns) -> Batch:
    return Batch(as_items(chunk), chunk[VECTORS])


def as_columns(batch: Batch) -> Columns:
    """All items of a data set have a group, or none has; and so with splits."""
    return {VECTORS: batch.vectors} | {
        role: column([getattr(item, field) for item in batch.items])
        for role, field in _EXPORTED.items()
        if getattr(batch.items[0], field, None) is not None
    }


def check_vector_output(path: StrPath) -> None:
    if not os.fspath(path).lower().endswith(VECTOR_SUFFIXES):
        raise InputError(f"output {os.fspath(path)} must end in .npz, .npy or .parquet")


def write_vectors(
    path: StrPath, chunks: Iterable[Columns], model: ModelId | None, settings: Settings
) -> int:
    """Returns the number of rows written."""
    count = 0

    def counted(chunk: Columns) -> Columns:
        nonlocal count
        count += len(chunk[VECTORS])
        return {role: chunk[role] for role in (VECTORS, *_EXPORTED) if role in chunk}

    name, identity = os.fspath(path).lower(), identity_of(model)
    chunks = map(counted, chunks)
    folder = Path(path).parent  # for scratch files: the temporary folder may be small
    with replacing(path) as file:
        if name.endswith(".parquet"):
            from clipsel.sources.parquet_files import write_parquet

            write_parquet(file, chunks, identity, settings)
        elif name.endswith(".npz"):
            numpy_files.write_npz(file, chunks, identity, folder)
        else:
            numpy_files.write_npy(file, chunks, folder)
    return count
