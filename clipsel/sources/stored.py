"""Stored vectors, in and out: the checks that every format shares."""

import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import NDArray

from clipsel.errors import ClipselError, InputError, cause
from clipsel.files import StrPath, printable_path, replacing
from clipsel.items import Batch, Item, Modality, ModelId, unit_rows
from clipsel.settings import Settings
from clipsel.sources import columns, numpy_files
from clipsel.sources.columns import ITEMS, LABELS, MODALITIES, VECTORS, Columns, Table
from clipsel.sources.walking import VECTOR_SUFFIXES


@dataclass(frozen=True)
class Stored:
    name: str
    table: Table
    path: str | None = None

    def __post_init__(self) -> None:
        shape, found = self.table.shape, self.table.identity.get("format", columns.FORMAT)
        if found != columns.FORMAT and found.startswith("clipsel."):
            raise InputError(f"{self.name} is from a newer release ({found}): upgrade clipsel")
        if len(shape) != 2 or 0 in shape:
            raise InputError(
                f"{self.name} has shape {list(shape)}, and vectors need [N, D] with a row for "
                "each item: save a single vector as vector[None]"
            )
        if shape[1] > columns.MAX_WIDTH:
            raise InputError(
                f"{self.name} has {shape[1]} dimensions, over the limit of {columns.MAX_WIDTH}: "
                "if it is transposed, save it as [N, D]"
            )

    @classmethod
    def open(cls, path: str, settings: Settings) -> Self:
        with _reading(path):
            if path.lower().endswith(".parquet"):
                from clipsel.sources.parquet_files import open_parquet

                table = open_parquet(path, settings)
            elif path.lower().endswith(".npz"):
                table = numpy_files.open_npz(path, settings)
            else:
                table = numpy_files.open_npy(path)
        return cls(printable_path(path), table, path)

    @classmethod
    def of_array(cls, name: str, rows: NDArray[Any]) -> Self:
        def chunks() -> Iterator[Columns]:
            step = columns.chunk_rows(rows.shape[1])
            return ({VECTORS: rows[start : start + step]} for start in range(0, len(rows), step))

        return cls(name, Table(rows.shape, [VECTORS], {}, chunks))

    @property
    def model(self) -> ModelId | None:
        name, fingerprint = (self.table.identity.get(key) for key in ("model", "fingerprint"))
        return ModelId(name, fingerprint) if name and fingerprint else None

    def columns(self, label: str, modality: Modality, *, own_labels: bool) -> Iterator[Columns]:
        """Chunks with unit vectors, and with every column filled in."""
        start = 0
        with _reading(self.name):
            for chunk in self.table.chunks():
                chunk[VECTORS] = self._unit(chunk[VECTORS], start)
                count = len(chunk[VECTORS])
                if not (own_labels and LABELS in chunk):
                    chunk[LABELS] = np.full(count, label)
                kinds = chunk.get(MODALITIES, np.full(count, "vector"))
                if not np.isin(kinds, get_args(Modality)).all():
                    raise ValueError("it names an unknown modality")
                chunk[MODALITIES] = np.where(kinds == "vector", modality, kinds)
                if ITEMS not in chunk:
                    chunk[ITEMS] = np.array(
                        [f"{self.name}:{n}" for n in range(start, start + count)], object
                    )
                yield chunk
                start += count

    def _unit(self, rows: NDArray[Any], start: int) -> NDArray[np.float32]:
        if rows.dtype.kind != "f":
            raise InputError(f"{self.name} holds {rows.dtype} values: save the vectors as floats")
        vectors = unit_rows(rows)
        if (bad := np.flatnonzero(np.isnan(vectors[:, 0]))).size:
            fault = "holds NaN or infinity" if rows[bad[0]].any() else "is all zeros"
            raise InputError(
                f"row {start + bad[0]} of {self.name} {fault}: drop it or embed it again"
            )
        return vectors


def as_batch(chunk: Columns) -> Batch:
    names, labels, modalities = (_strings(chunk[role]) for role in (ITEMS, LABELS, MODALITIES))
    return Batch(list(map(Item, names, labels, modalities)), chunk[VECTORS])


def as_columns(batch: Batch) -> Columns:
    fields = {ITEMS: "name", LABELS: "label", MODALITIES: "modality"}
    return {VECTORS: batch.vectors} | {
        role: np.array([getattr(item, field) for item in batch.items], object)
        for role, field in fields.items()
    }


def check_vector_output(path: StrPath) -> None:
    if not os.fspath(path).lower().endswith(VECTOR_SUFFIXES):
        raise InputError(f"output {os.fspath(path)} must end in .npz, .npy or .parquet")
    if os.fspath(path).lower().endswith(".parquet"):
        from clipsel.sources import parquet_files  # noqa: F401  # a missing extra fails now


def write_vectors(
    path: StrPath, chunks: Iterable[Columns], model: ModelId | None, settings: Settings
) -> int:
    """Returns the number of rows written."""
    count = 0

    def counted(chunk: Columns) -> Columns:
        nonlocal count
        count += len(chunk[VECTORS])
        return {role: chunk[role] for role in (VECTORS, ITEMS, LABELS, MODALITIES)}

    name, identity = os.fspath(path).lower(), columns.identity_of(model)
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


def _strings(values: NDArray[Any]) -> Any:
    if values.dtype.kind == "S":
        values = values.astype(str)
    return list(map(str, values.tolist()))


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except ClipselError:
        raise
    except (OSError, ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{name} is damaged or not a vector file ({cause(error)}): save it again"
        ) from error
