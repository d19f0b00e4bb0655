"""Parquet files with a column of fixed-size lists, streamed."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from clipsel.errors import InputError, needs_extra
from clipsel.settings import Settings
from clipsel.sources.columns import (
    ITEMS,
    LABELS,
    MODALITIES,
    VECTORS,
    Columns,
    Table,
    assign_roles,
    chunk_rows,
)

with needs_extra("parquet", "Parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_MODALITY_COLUMN = "modality"
_KEY_PREFIX = "clipsel."
_READ_BUFFER = 2**20  # without one, a whole row group is read at once


def open_parquet(path: str, settings: Settings) -> Table:
    with pq.ParquetFile(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
    identity = {
        key.decode().removeprefix(_KEY_PREFIX): value.decode()
        for key, value in (schema.metadata or {}).items()
        if key.startswith(_KEY_PREFIX.encode())
    }
    lists = [field.name for field in schema if hasattr(field.type, "value_field")]
    roles = assign_roles(path, schema.names, lists, settings)
    if roles[VECTORS] not in lists:
        raise InputError(f"column '{roles[VECTORS]}' of {path} does not hold lists of numbers")
    if identity and _MODALITY_COLUMN in schema.names:
        roles[MODALITIES] = _MODALITY_COLUMN

    def batches(size: int) -> Iterator[Any]:
        with pq.ParquetFile(path, buffer_size=_READ_BUFFER, pre_buffer=False) as file:
            yield from file.iter_batches(size, columns=list(set(roles.values())))

    def chunks() -> Iterator[Columns]:
        for batch in batches(chunk_rows(width)):
            for name in roles.values():
                if batch[name].null_count:
                    raise InputError(f"column '{name}' of {path} has empty cells: drop those rows")
            yield {
                role: _matrix(path, batch[name], width)
                if role == VECTORS
                else batch[name].to_numpy(zero_copy_only=False)
                for role, name in roles.items()
            }

    width = len(next(batches(1))[roles[VECTORS]][0].as_py() or ()) if count else 0
    return Table((count, width), roles, identity, chunks)


def write_parquet(
    file: IO[bytes], chunks: Iterable[Columns], identity: dict[str, str], settings: Settings
) -> None:
    names = {
        VECTORS: settings.vector_column or "embedding",
        ITEMS: settings.id_column or "id",
        LABELS: settings.label_column or "label",
        MODALITIES: _MODALITY_COLUMN,
    }
    if len(set(names.values())) < len(names):
        raise InputError(f"two Parquet columns would have one name: {', '.join(names.values())}")
    metadata = {_KEY_PREFIX + key: value for key, value in identity.items()}
    with ExitStack() as stack:
        writer = None
        for chunk in chunks:
            columns = {names[role]: _arrow(values) for role, values in chunk.items()}
            table = pa.table(columns, metadata=metadata)
            writer = writer or stack.enter_context(
                pq.ParquetWriter(
                    file, table.schema, use_dictionary=[names[LABELS], _MODALITY_COLUMN]
                )
            )
            if table.schema != writer.schema:
                raise InputError("the sources' ids or labels differ in type: write them as .npz")
            writer.write_table(table)


def _matrix(path: str, lists: Any, width: int) -> NDArray[Any]:
    if (lists.value_lengths().to_numpy() != width).any():
        raise InputError(f"the vectors in {path} differ in length: each must have {width} numbers")
    return np.asarray(lists.flatten().to_numpy(zero_copy_only=False)).reshape(-1, width)


def _arrow(values: NDArray[Any]) -> Any:
    if values.ndim == 1:
        return pa.array(values)
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
