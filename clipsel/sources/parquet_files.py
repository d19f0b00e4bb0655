"""Parquet files of vectors, texts, paths or pictures, streamed."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import PurePath
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from clipsel.errors import InputError
from clipsel.files import printable_path
from clipsel.settings import Settings
from clipsel.sources.columns import Columns, Roles, Table, chunk_rows, column, filled, listed
from clipsel.sources.vector_files import origin_of

_OWN_COLUMNS = {"modalities": "modality", "groups": "group", "splits": "split"}
_HEAVY = ("embeddings", "pictures")
_KEY_PREFIX = "clipsel."
_READ_BUFFER = 2**20  # without one, a whole row group is read at once
_PICTURE_ROWS = 64
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def open_parquet(path: str, roles: Roles, source: str) -> Table:
    """Open a file that is, or lies in, `source`."""
    with pq.ParquetFile(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
    identity = {
        key.decode().removeprefix(_KEY_PREFIX): value.decode()
        for key, value in (schema.metadata or {}).items()
        if key.startswith(_KEY_PREFIX.encode())
    }
    constants = {name: cell for name, cell in _partitions(path, source) if name not in schema.names}
    header = [*schema.names, *constants]
    found = _assign(path, schema, header, identity, roles)
    class_names = _class_names(schema, found.get("labels"))

    def chunks(content: bool) -> Iterator[Columns]:
        wanted = {role: name for role, name in found.items() if content or role not in _HEAVY}
        step = _PICTURE_ROWS if "pictures" in wanted else chunk_rows(width)
        names = [name for name in wanted.values() if name not in constants]
        for batch in _batches(path, names, step):
            chunk: Columns = {} if content else {"embeddings": np.empty((len(batch), 0))}
            for role, name in wanted.items():
                if name in constants:
                    chunk[role] = filled(constants[name], len(batch))
                elif role in ("embeddings", "items") and batch[name].null_count:
                    raise InputError(f"column '{name}' of {path} has empty cells: drop those rows")
                elif role == "embeddings":
                    chunk[role] = _matrix(path, batch[name], width)
                elif role == "pictures":
                    chunk |= _pictures(batch[name])
                else:
                    chunk[role] = _cells(batch[name])
            if class_names:  # -1 stands for no label
                chunk["labels"] = column(map(class_names.get, chunk["labels"].tolist()))
            yield chunk

    name, width, origin = printable_path(path), 0, None
    if "embeddings" in found and count:  # Spark also writes shards without rows
        width = len(next(_batches(path, [found["embeddings"]], 1))[0][0].as_py() or ())
        origin = origin_of(name, (count, width), identity)
    folder = os.path.dirname(path) if found.keys() & {"paths", "pictures"} else None
    return Table(name, found, chunks, count, path, header, folder, origin)


def with_metadata(table: Table, path: str, roles: Roles) -> Table:
    """Give a clip-retrieval shard the names, labels, groups and splits of its metadata file."""
    with pq.ParquetFile(path) as file:
        header = file.schema_arrow.names
        if file.metadata.num_rows != table.count:
            raise InputError(f"{path} does not have one row for each vector of {table.name}")
    found = roles.find(path, header, ["items", "labels", "groups", "splits"])
    if "image_path" in header and "items" not in roles.named:
        found["items"] = "image_path"

    def chunks(content: bool) -> Iterator[Columns]:
        with pq.ParquetFile(path) as file:
            cells, start = file.read(list(found.values())), 0
        for chunk in table.chunks(content):
            own = cells.slice(start, len(chunk["embeddings"]))
            yield chunk | {role: column(own[name].to_pylist()) for role, name in found.items()}
            start += len(own)

    return replace(table, roles={**table.roles, **found}, chunks=chunks, header=header)


def write_parquet(
    file: IO[bytes], chunks: Iterable[Columns], identity: dict[str, str], settings: Settings
) -> None:
    names = {
        "embeddings": settings.vector_column or "embedding",
        "items": settings.id_column or "id",
        "labels": settings.label_column or "label",
    }
    metadata = {_KEY_PREFIX + key: value for key, value in (identity | names).items()}
    names |= _OWN_COLUMNS
    repeating = [names[role] for role in ("labels", "modalities", "splits")]
    with ExitStack() as stack:
        writer = None
        for chunk in chunks:
            columns = {names[role]: _arrow(values) for role, values in chunk.items()}
            if len(columns) < len(chunk):
                taken = ", ".join(names[role] for role in chunk)
                raise InputError(f"two Parquet columns would have one name: {taken}")
            table = pa.table(columns, metadata=metadata)
            writer = writer or stack.enter_context(
                pq.ParquetWriter(file, table.schema, use_dictionary=repeating)
            )
            writer.write_table(_conformed(table, writer.schema))


def _assign(
    path: str, schema: Any, header: list[str], identity: dict[str, str], roles: Roles
) -> dict[str, str]:
    # A fixed_shape_tensor is a list underneath.
    kinds = {field.name: getattr(field.type, "storage_type", field.type) for field in schema}
    lists = [name for name, kind in kinds.items() if hasattr(kind, "value_field")]
    floats = [name for name in lists if pa.types.is_floating(kinds[name].value_type)]
    pictures = [name for name, kind in kinds.items() if _holds_bytes(kind)]
    named = [role for role, name in roles.named.items() if name in header]
    has_vectors = "embeddings" not in identity and roles.find(path, header, ["embeddings"])
    if "embeddings" in identity:  # our own file says which columns it has
        own = {role: identity.get(role) for role in ("embeddings", "items", "labels")}
        own |= _OWN_COLUMNS
        own |= {role: roles.named[role] for role in named if role in own}
        found = {role: name for role, name in own.items() if name and name in header}
    elif not {"texts", "paths"} & set(named) and (has_vectors or (floats and not pictures)):
        # A list of floats beside a text or a path may as well be a box, or a model's scores.
        if not has_vectors and Roles(Settings()).find(path, header, ["texts", "paths"]):
            raise InputError(
                f"cannot tell whether {path} holds vectors, texts or pictures: name one of "
                f"[{listed(header)}] with --vector-column, --text-column or --path-column"
            )
        found = roles.of_vectors(path, header, floats)
        if identity and _OWN_COLUMNS["modalities"] in header:
            found["modalities"] = _OWN_COLUMNS["modalities"]
    else:
        found = roles.of_items(path, header, pictures)
    for role, name in found.items():
        if role == "embeddings" and name not in lists:
            raise InputError(f"column '{name}' of {path} does not hold lists of numbers")
        if role != "embeddings" and name in lists:
            raise InputError(f"column '{name}' of {path} holds several values in a row, not one")
    if found.get("paths") in pictures:
        found["pictures"] = found.pop("paths")
    return found


def _partitions(path: str, source: str) -> Iterator[tuple[str, str | None]]:
    """Yield the columns that Hive and Spark keep in the source's folders, as in label=cat."""
    above = len(PurePath(os.path.abspath(source)).parent.parts)
    for folder in PurePath(os.path.abspath(path)).parent.parts[above:]:
        name, is_partition, value = printable_path(folder).partition("=")
        if is_partition:
            yield unquote(name), None if value == _HIVE_NULL else unquote(value)


def _class_names(schema: Any, label_column: str | None) -> dict[int, str]:
    """Return the names of a Hugging Face ClassLabel, whose cells are numbers."""
    with suppress(KeyError, TypeError, ValueError):
        if pa.types.is_integer(schema.field(label_column).type):
            features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
            return dict(enumerate(features[label_column]["names"]))
    return {}


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" for field in kind)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _batches(path: str, names: list[str], size: int) -> Iterator[Any]:
    with pq.ParquetFile(path, buffer_size=_READ_BUFFER, pre_buffer=False) as file:
        yield from file.iter_batches(size, columns=list(dict.fromkeys(names)))


def _pictures(cells: Any) -> Columns:
    """Read bytes, or Hugging Face's {bytes, path}, whose path counts where it has no bytes."""
    records = [each if isinstance(each, dict) else {"bytes": each} for each in cells.to_pylist()]
    keys = {"pictures": "bytes", "paths": "path"}
    return {role: column([each.get(key) for each in records]) for role, key in keys.items()}


def _cells(values: Any) -> NDArray[Any]:
    if values.null_count:  # numpy would turn whole numbers into floats
        return column(values.to_pylist())
    return np.asarray(values.to_numpy(zero_copy_only=False))


def _matrix(path: str, values: Any, width: int) -> NDArray[Any]:
    lists = getattr(values, "storage", values)
    if (lists.value_lengths().to_numpy() != width).any():
        raise InputError(f"the vectors in {path} differ in length: each must have {width} numbers")
    return np.asarray(lists.flatten().to_numpy(zero_copy_only=False)).reshape(-1, width)


def _conformed(table: Any, schema: Any) -> Any:
    """Cast a chunk to the file's types. One whose labels are all missing has none for them."""
    for field, cells in zip(schema, table.columns, strict=True):
        if cells.type != field.type and cells.null_count < len(cells) and field.type != pa.string():
            raise InputError("the sources' ids or labels differ in type: write them as .npz")
    return table if table.schema == schema else table.cast(schema)


def _arrow(values: NDArray[Any]) -> Any:
    if values.ndim == 1:
        cells = pa.array(values)
        return cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
