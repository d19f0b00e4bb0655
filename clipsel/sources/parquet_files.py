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

from clipsel.errors import InputError
from clipsel.files import printable_path
from clipsel.settings import Settings
from clipsel.sources.chunks import Cells, column, filled
from clipsel.sources.roles import Roles, cannot_tell, listed
from clipsel.sources.tables import Columns, Table, chunk_rows
from clipsel.sources.tag_cells import HotColumns, with_lists_as_labels
from clipsel.sources.vector_files import origin_of

_OWN_NAMES = {
    "embeddings": "embedding",
    "items": "id",
    "labels": "label",
    "modalities": "modality",
    "groups": "group",
    "splits": "split",
}
_KEY_PREFIX = b"clipsel."
_READ_BUFFER = 2**20  # without one, a whole row group is read at once
_PICTURE_ROWS = 64  # in a chunk: each may be megabytes
_HEAD_ROWS = 1000  # they show what a column holds
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def open_parquet(path: str, roles: Roles, source: str) -> Table:
    """Open a file that is, or lies in, `source`."""

    def read(content: bool) -> Iterator[Columns]:
        left_out = () if content else ("embeddings", "pictures")
        wanted = {role: name for role, name in found.items() if role not in left_out}
        step = _PICTURE_ROWS if "pictures" in wanted else chunk_rows(width)
        names = set(wanted.values()).union(spare if hot else ()) - set(constants)
        for batch in _batches(path, names, step):
            columns: dict[str, Cells] = {}
            if not content:
                columns["embeddings"] = np.empty((len(batch), 0))  # it gives the number of rows
            for role, name in wanted.items():
                if name in constants:
                    columns[role] = filled(constants[name], len(batch))
                elif role in ("embeddings", "items") and batch[name].null_count:
                    raise InputError(f"column '{name}' of {path} has empty cells: drop those rows")
                elif role == "embeddings":
                    columns[role] = _matrix(path, batch[name], width)
                elif role == "pictures":
                    columns.update(_pictures(batch[name]))
                elif role == "labels":
                    columns[role] = _labels(batch[name], class_names, name, path)
                else:
                    columns[role] = _cells(batch[name])
            if hot:
                columns["labels"] = column(map(hot.label, _rows(batch, spare)))
            yield columns

    with pq.ParquetFile(path) as file:
        schema = file.schema_arrow
        count = file.metadata.num_rows
    identity = _identity_in(schema)
    constants = {name: cell for name, cell in _partitions(path, source) if name not in schema.names}
    header = [*schema.names, *constants]
    found = _assign(path, schema, header, identity, roles)
    class_names = _class_names(schema, found.get("labels"))
    spare = [name for name in schema.names if name not in ("id", *found.values())]
    hot = None if "labels" in found else _tag_columns(path, schema, spare, roles)
    shown = printable_path(path)
    width = 0
    origin = None
    if "embeddings" in found and count:  # Spark also writes shards without rows
        first_rows = next(_batches(path, [found["embeddings"]], size=1))
        width = len(first_rows[0][0].as_py() or ())
        origin = origin_of(shown, (count, width), identity)
    folder = os.path.dirname(path)
    named = found | {"labels": listed(spare)} if hot else found
    return Table(
        shown, named, read, count, header=header, path=path, folder=folder, origin=origin, hot=hot
    )


def _tag_columns(path: str, schema: Any, spare: list[str], roles: Roles) -> HotColumns | None:
    """Find out whether the spare columns are tags, each as a column of 0 and 1."""
    if not spare or not all(pa.types.is_primitive(schema.field(name).type) for name in spare):
        return None
    head = next(_batches(path, spare, size=_HEAD_ROWS), None)
    hot = HotColumns.among(spare, _rows(head, spare), roles.settings.tags) if head else None
    return hot if hot and hot.are_tags else None


def _rows(batch: Any, names: list[str]) -> Iterator[tuple[Any, ...]]:
    return zip(*(batch[name].to_pylist() for name in names), strict=True)


def _labels(values: Any, class_names: dict[int, str], name: str, path: str) -> Cells:
    """Read labels or lists of tags, under a ClassLabel's names. There, -1 stands for no label."""
    if not pa.types.is_nested(values.type):
        cells = _cells(values)
        return column(map(class_names.get, cells.tolist())) if class_names else cells
    lists = values.to_pylist()
    if class_names:
        lists = [tags and [class_names.get(tag, tag) for tag in tags] for tags in lists]
    return with_lists_as_labels(column(lists), name, path)


def with_metadata(table: Table, path: str, roles: Roles) -> Table:
    """Give a clip-retrieval shard the names, labels, groups and splits of its metadata file."""

    def read(content: bool) -> Iterator[Columns]:
        metadata = pq.ParquetFile(path).read(list(found.values()))
        start = 0
        for columns in table.read(content):
            own = metadata.slice(start, len(columns["embeddings"]))
            about = {role: _cells(own[name]) for role, name in found.items()}
            yield {**columns, **about}
            start += len(own)

    if pq.read_metadata(path).num_rows != table.count:
        raise InputError(f"{path} does not have one row for each vector of {table.name}")
    header = pq.read_schema(path).names
    found = roles.find(path, header, ["items", "labels", "groups", "splits"])
    if "image_path" in header and "items" not in roles.named:
        found["items"] = "image_path"
    return replace(table, roles=table.roles | found, read=read, header=header)


def _identity_in(schema: Any) -> dict[str, str]:
    return {
        key.removeprefix(_KEY_PREFIX).decode(): value.decode()
        for key, value in (schema.metadata or {}).items()
        if key.startswith(_KEY_PREFIX)
    }


def _assign(
    path: str, schema: Any, header: list[str], identity: dict[str, str], roles: Roles
) -> dict[str, str]:
    # A fixed_shape_tensor is a list underneath.
    types = {field.name: getattr(field.type, "storage_type", field.type) for field in schema}
    lists = [name for name, kind in types.items() if hasattr(kind, "value_field")]
    floats = [name for name in lists if pa.types.is_floating(types[name].value_type)]
    binaries = [name for name, kind in types.items() if _holds_bytes(kind)]
    pictures = [
        name for name in binaries if pa.types.is_struct(types[name]) or _holds_pictures(path, name)
    ]
    asks_for_items = any(roles.named.get(role) in header for role in ("texts", "paths"))
    exported = {role: identity.get(role, name) for role, name in _OWN_NAMES.items()}
    if identity and exported["embeddings"] in header:
        found = roles.of_export(header, exported)
    elif not asks_for_items and roles.find(path, header, ["embeddings"]):
        found = roles.of_vectors(path, header, floats)
    elif asks_for_items or pictures or not floats:
        found = roles.of_items(path, header, pictures)
    elif _has_plain_items(path, header):  # the floats may be a box
        raise cannot_tell(path, header, "items", "--vector-column, --text-column or --path-column")
    else:
        found = roles.of_vectors(path, header, floats)
    if found.get("paths") in binaries:
        found["pictures"] = found.pop("paths")
    nested = [name for name, kind in types.items() if pa.types.is_nested(kind)]
    for role, name in found.items():
        if role == "embeddings" and name not in lists:
            raise InputError(f"column '{name}' of {path} does not hold lists of numbers")
        holds_tags = role == "labels" and name in lists
        if role not in ("embeddings", "pictures") and name in nested and not holds_tags:
            raise InputError(f"column '{name}' of {path} holds several values in a row, not one")
    return found


def _has_plain_items(path: str, header: list[str]) -> bool:
    return bool(Roles(Settings()).find(path, header, ["texts", "paths"]))


def _holds_pictures(path: str, name: str) -> bool:
    """Tell a column of pictures from one of other bytes, such as hashes, by its first cells."""
    from clipsel.decoding.pictures import is_picture

    head = next(_batches(path, [name], size=_PICTURE_ROWS), None)
    cells = [cell for cell in head[name].to_pylist() if cell] if head else []
    return not cells or any(is_picture(cell) for cell in cells)


def _partitions(path: str, source: str) -> Iterator[tuple[str, str | None]]:
    """Yield the columns that Hive and Spark keep in the source's folders, as in label=cat."""
    above = len(PurePath(os.path.abspath(source)).parent.parts)
    for folder in PurePath(os.path.abspath(path)).parent.parts[above:]:
        name, is_partition, value = printable_path(folder).partition("=")
        if is_partition:
            yield unquote(name), None if value == _HIVE_NULL else unquote(value)


def _class_names(schema: Any, label_column: str | None) -> dict[int, str]:
    """Return the names of a Hugging Face ClassLabel, whose cells are numbers."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        kind = schema.field(label_column).type
        if pa.types.is_integer(getattr(kind, "value_type", kind)):
            feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][label_column]
            if isinstance(feature, list):  # a list of labels is written in either of two ways
                [feature] = feature
            return dict(enumerate(feature.get("feature", feature)["names"]))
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
    return {
        "pictures": column(row["bytes"] or None for row in rows),
        "paths": column(None if row["bytes"] else row.get("path") for row in rows),
    }


def _cells(values: Any) -> Cells:
    if values.null_count:  # numpy would turn whole numbers into floats
        return column(values.to_pylist())
    return np.asarray(values.to_numpy(zero_copy_only=False))


def _matrix(path: str, values: Any, width: int) -> Cells:
    lists = getattr(values, "storage", values)
    if (lists.value_lengths().to_numpy() != width).any():
        raise InputError(f"the vectors in {path} differ in length: each must have {width} numbers")
    numbers = np.asarray(lists.flatten().to_numpy(zero_copy_only=False))
    return numbers.reshape(-1, width)


def write_parquet(
    file: IO[bytes], chunks: Iterable[Columns], identity: dict[str, str], settings: Settings
) -> None:
    """Write vectors. The metadata names their columns, so that reading them needs no flags."""
    asked = Roles(settings).named
    chosen = {role: asked.get(role, _OWN_NAMES[role]) for role in ("embeddings", "items", "labels")}
    names = _OWN_NAMES | chosen
    metadata = {_KEY_PREFIX + key.encode(): value for key, value in (identity | chosen).items()}
    repeating = [names[role] for role in ("labels", "modalities", "splits")]
    first_types: dict[str, Any] = {}
    writer = None
    with ExitStack() as stack:
        for columns in chunks:
            arrays = {
                names[role]: _arrow_array(role, values, first_types)
                for role, values in columns.items()
            }
            if len(arrays) < len(columns):
                raise InputError(f"two Parquet columns would have one name: {list(names.values())}")
            table = pa.table(arrays).replace_schema_metadata(metadata)
            if writer is None:
                writer = pq.ParquetWriter(file, table.schema, use_dictionary=repeating)
                stack.enter_context(writer)
            writer.write_table(table)


def _arrow_array(role: str, values: Cells, first_types: dict[str, Any]) -> Any:
    """Give a column the type that it first had, or text if it was then empty."""
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    array = pa.array(values)
    kind = first_types.setdefault(role, pa.string() if array.type == pa.null() else array.type)
    if kind not in (array.type, pa.string()) and array.null_count < len(array):
        raise InputError("the sources' ids or labels differ in type: write them as .npz")
    return array.cast(kind)
