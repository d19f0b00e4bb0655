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
from clipsel.sources.tables import Columns, Roles, Table, cannot_tell, chunk_rows, column, filled
from clipsel.sources.vector_files import EXPORTED, origin_of

_OWN_NAMES = dict(zip(EXPORTED, "embedding id label modality group split".split(), strict=True))  # noqa: SIM905
_KEY_PREFIX = b"clipsel."
_READ_BUFFER = 2**20  # without one, a whole row group is read at once
_PICTURE_ROWS = 64
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def open_parquet(path: str, roles: Roles, source: str) -> Table:
    """Open a file that is, or lies in, `source`."""

    def read(content: bool) -> Iterator[Columns]:
        heavy = () if content else ("embeddings", "pictures")
        wanted = {role: name for role, name in found.items() if role not in heavy}
        step = _PICTURE_ROWS if "pictures" in wanted else chunk_rows(width)
        for batch in _batches(path, set(wanted.values()) - set(constants), step):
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

    with pq.ParquetFile(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
    identity = {
        key.removeprefix(_KEY_PREFIX).decode(): value.decode()
        for key, value in (schema.metadata or {}).items()
        if key.startswith(_KEY_PREFIX)
    }
    constants = {name: cell for name, cell in _partitions(path, source) if name not in schema.names}
    header = [*schema.names, *constants]
    found = _assign(path, schema, header, identity, roles)
    class_names = _class_names(schema, found.get("labels"))
    name, width, origin = printable_path(path), 0, None
    if "embeddings" in found and count:  # Spark also writes shards without rows
        width = len(next(_batches(path, [found["embeddings"]], 1))[0][0].as_py() or ())
        origin = origin_of(name, (count, width), identity)
    return Table(name, found, read, count, header, path, os.path.dirname(path), origin)


def with_metadata(table: Table, path: str, roles: Roles) -> Table:
    """Give a clip-retrieval shard the names, labels, groups and splits of its metadata file."""

    def read(content: bool) -> Iterator[Columns]:
        cells, start = pq.ParquetFile(path).read(list(found.values())), 0
        for chunk in table.read(content):
            own = cells.slice(start, len(chunk["embeddings"]))
            yield chunk | {role: _cells(own[name]) for role, name in found.items()}
            start += len(own)

    if pq.read_metadata(path).num_rows != table.count:
        raise InputError(f"{path} does not have one row for each vector of {table.name}")
    header = pq.read_schema(path).names
    found = roles.find(path, header, ["items", "labels", "groups", "splits"])
    if "image_path" in header and "items" not in roles.named:
        found["items"] = "image_path"
    return replace(table, roles=table.roles | found, read=read, header=header)


def _assign(
    path: str, schema: Any, header: list[str], identity: dict[str, str], roles: Roles
) -> dict[str, str]:
    # A fixed_shape_tensor is a list underneath.
    kinds = {field.name: getattr(field.type, "storage_type", field.type) for field in schema}
    lists = [name for name, kind in kinds.items() if hasattr(kind, "value_field")]
    floats = [name for name in lists if pa.types.is_floating(kinds[name].value_type)]
    pictures = [name for name, kind in kinds.items() if _holds_bytes(kind)]
    asks_for_items = any(roles.named.get(role) in header for role in ("texts", "paths"))
    own = {role: identity.get(role, name) for role, name in _OWN_NAMES.items()}
    if identity and own["embeddings"] in header:
        found = roles.of_export(header, own)
    elif not asks_for_items and roles.find(path, header, ["embeddings"]):
        found = roles.of_vectors(path, header, floats)
    elif asks_for_items or pictures or not floats:
        found = roles.of_items(path, header, pictures)
    elif Roles(Settings()).find(path, header, ["texts", "paths"]):  # the floats may be a box
        raise cannot_tell(path, header, "items", "--vector-column, --text-column or --path-column")
    else:
        found = roles.of_vectors(path, header, floats)
    if found.get("paths") in pictures:
        found["pictures"] = found.pop("paths")
    nested = [name for name, kind in kinds.items() if pa.types.is_nested(kind)]
    for role, name in found.items():
        if role == "embeddings" and name not in lists:
            raise InputError(f"column '{name}' of {path} does not hold lists of numbers")
        if role not in ("embeddings", "pictures") and name in nested:
            raise InputError(f"column '{name}' of {path} holds several values in a row, not one")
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


def _batches(path: str, names: Iterable[str], size: int) -> Iterator[Any]:
    with pq.ParquetFile(path, buffer_size=_READ_BUFFER, pre_buffer=False) as file:
        yield from file.iter_batches(size, columns=list(names))


def _pictures(cells: Any) -> Columns:
    """Read bytes, or Hugging Face's {bytes, path}, whose path counts where it has no bytes."""
    rows = [each if isinstance(each, dict) else {"bytes": each} for each in cells.to_pylist()]
    paths = column(None if row["bytes"] else row.get("path") for row in rows)
    return {"pictures": column(row["bytes"] or None for row in rows), "paths": paths}


def _cells(values: Any) -> NDArray[Any]:
    if values.null_count:  # numpy would turn whole numbers into floats
        return column(values.to_pylist())
    return np.asarray(values.to_numpy(zero_copy_only=False))


def _matrix(path: str, values: Any, width: int) -> NDArray[Any]:
    lists = getattr(values, "storage", values)
    if (lists.value_lengths().to_numpy() != width).any():
        raise InputError(f"the vectors in {path} differ in length: each must have {width} numbers")
    return np.asarray(lists.flatten().to_numpy(zero_copy_only=False)).reshape(-1, width)


def write_parquet(
    file: IO[bytes], chunks: Iterable[Columns], identity: dict[str, str], settings: Settings
) -> None:
    """Write vectors. The metadata names their columns, so that reading them needs no flags."""

    def cells(role: str, values: NDArray[Any]) -> Any:
        """Give a column the type that it first had, or text if it was then empty."""
        if values.ndim == 2:
            return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        own = pa.array(values)
        kind = kinds.setdefault(role, pa.string() if own.type == pa.null() else own.type)
        if kind not in (own.type, pa.string()) and own.null_count < len(own):
            raise InputError("the sources' ids or labels differ in type: write them as .npz")
        return own.cast(kind)

    asked, kinds, writer = Roles(settings).named, dict[str, Any](), None
    chosen = {role: asked.get(role, _OWN_NAMES[role]) for role in ("embeddings", "items", "labels")}
    names = _OWN_NAMES | chosen
    metadata = {_KEY_PREFIX + key.encode(): value for key, value in (identity | chosen).items()}
    repeating = [names[role] for role in ("labels", "modalities", "splits")]
    with ExitStack() as stack:
        for chunk in chunks:
            table = pa.table({names[r]: cells(r, own) for r, own in chunk.items()})
            table = table.replace_schema_metadata(metadata)
            if table.num_columns < len(chunk):
                raise InputError(f"two Parquet columns would have one name: {list(names.values())}")
            writer = writer or stack.enter_context(
                pq.ParquetWriter(file, table.schema, use_dictionary=repeating)
            )
            writer.write_table(table)
