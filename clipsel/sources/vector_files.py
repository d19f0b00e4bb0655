"""Stored vectors: read at unit length, and written out.

.npy and .npz files are streamed here, as numpy's own loader reads a whole array into memory.
"""

import math
import os
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from clipsel.errors import InputError, cause
from clipsel.files import StrPath, printable_path, replacing, scratch_file
from clipsel.items import Batch, ModelId, split, unit_rows
from clipsel.settings import Settings
from clipsel.sources.columns import FORMAT, Columns, Roles, Table, chunk_rows, column, strings
from clipsel.sources.folders import VECTOR_SUFFIXES
from clipsel.sources.records import as_items

_MAX_WIDTH = 4096  # selection keeps dozens of [D, D] matrices
_IDENTITY = ("format", "model", "fingerprint")
_EXPORTED = {
    "items": "name",
    "labels": "label",
    "modalities": "modality",
    "groups": "group",
    "splits": "split",
}


def open_array(name: str, given: Any) -> Table:
    def chunks(_: bool) -> Iterator[Columns]:
        return ({"embeddings": part} for part in split(rows, chunk_rows(rows.shape[1])))

    try:
        rows = np.asarray(given)
    except ValueError as error:
        raise InputError(f"{name} is no array of vectors: {cause(error)}") from error
    return at_unit_length(Table(name, {"embeddings": ""}, chunks, shape=rows.shape))


def open_npy(path: str) -> Table:
    with open(path, "rb") as file:
        shape, _, dtype = _header(file)
    _refuse_pickle(path, dtype)

    def chunks(content: bool) -> Iterator[Columns]:
        with open(path, "rb") as file:
            vectors = _read_rows(file, chunk_rows(shape[-1])) if content else _no_rows(shape)
            yield from ({"embeddings": rows} for rows in vectors)

    return Table(printable_path(path), {"embeddings": ""}, chunks, path=path, shape=shape)


def open_npz(path: str, roles: Roles) -> Table:
    with zipfile.ZipFile(path) as archive:
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        headers = {name: _header(archive.open(f"{name}.npy")) for name in names}
        identity = {
            name: str(npy.read_array(archive.open(f"{name}.npy")))
            for name in _IDENTITY
            if name in headers and headers[name][0] == () and headers[name][2].kind == "U"
        }
    matrices = [name for name in names if len(headers[name][0]) == 2]
    if identity.get("format") == FORMAT:  # our own names; the options are then for other files
        found = Roles(Settings()).of_vectors(path, names, matrices) | {"modalities": "modalities"}
    else:
        found = roles.of_vectors(path, names, matrices or names)
    found = {role: name for role, name in found.items() if name in headers}
    shape = headers[found["embeddings"]][0]
    for role, name in list(found.items()):
        fits = role == "embeddings" or headers[name][0] == shape[:1]
        if not fits and role not in roles.named and name not in ("items", "id", "labels", "label"):
            del found[role]  # such as the names of the classes, or the file's own split
            continue
        _refuse_pickle(path, headers[name][2])
        if not fits:
            raise InputError(f"'{name}' in {path} does not have one entry for each vector")

    def chunks(content: bool) -> Iterator[Columns]:
        with zipfile.ZipFile(path) as archive, ExitStack() as stack:
            files = {role: archive.open(f"{name}.npy") for role, name in found.items()}
            if content and headers[found["embeddings"]][1]:  # stored by column: the file must seek
                unpacked = stack.enter_context(scratch_file())
                shutil.copyfileobj(files["embeddings"], unpacked)
                unpacked.seek(0)
                files["embeddings"] = unpacked
            readers = {role: _read_rows(f, chunk_rows(shape[-1])) for role, f in files.items()}
            if not content:
                readers["embeddings"] = _no_rows(shape)
            for values in zip(*readers.values(), strict=True):
                yield dict(zip(readers, values, strict=True))

    name = printable_path(path)
    return Table(name, found, chunks, path=path, header=names, shape=shape, identity=identity)


def at_unit_length(table: Table) -> Table:
    """Refuse vectors of a shape that cannot be used, and scale the others as they are read."""
    name, shape, found = table.name, table.shape, table.identity.get("format", FORMAT)
    if found != FORMAT and found.startswith("clipsel."):
        raise InputError(f"{name} is from a newer release ({found}): upgrade clipsel")
    if len(shape) != 2 or 0 in shape:
        raise InputError(
            f"{name} has shape {list(shape)}, and vectors need [N, D] with a row for "
            "each item: save a single vector as vector[None]"
        )
    if shape[1] > _MAX_WIDTH:
        raise InputError(
            f"{name} has {shape[1]} dimensions, over the limit of {_MAX_WIDTH}: "
            "if it is transposed, save it as [N, D]"
        )

    def chunks(content: bool) -> Iterator[Columns]:
        start = 0
        for chunk in table.chunks(content):
            if content:
                chunk["embeddings"] = _unit(name, chunk["embeddings"], start)
            start += len(chunk["embeddings"])
            yield chunk

    return replace(table, chunks=chunks, count=shape[0])


def _unit(name: str, rows: NDArray[Any], start: int) -> NDArray[np.float32]:
    if rows.dtype.kind != "f":
        raise InputError(f"{name} holds {rows.dtype} values: save the vectors as floats")
    vectors = unit_rows(rows)
    if (bad := np.flatnonzero(np.isnan(vectors[:, 0]))).size:
        fault = "holds NaN or infinity" if rows[bad[0]].any() else "is all zeros"
        raise InputError(f"row {start + bad[0]} of {name} {fault}: drop it or embed it again")
    return vectors


def as_batch(chunk: Columns) -> Batch:
    return Batch(as_items(chunk), chunk["embeddings"])


def as_columns(batch: Batch) -> Columns:
    """Make columns of a batch, whose items all have a group and a split if the first has."""
    return {"embeddings": batch.vectors} | {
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
    """Write a .npy, .npz or .parquet file, and return its number of rows."""
    count = 0

    def counted(chunk: Columns) -> Columns:
        nonlocal count
        count += len(chunk["embeddings"])
        return {role: chunk[role] for role in ("embeddings", *_EXPORTED) if role in chunk}

    name, model = os.fspath(path).lower(), model or ModelId("", "")
    identity = dict(zip(_IDENTITY, (FORMAT, model.name, model.fingerprint), strict=True))
    chunks = map(counted, chunks)
    folder = Path(path).parent  # for scratch files: the temporary folder may be small
    with replacing(path) as file:
        if name.endswith(".parquet"):
            from clipsel.sources.parquet_files import write_parquet

            write_parquet(file, chunks, identity, settings)
        elif name.endswith(".npz"):
            _write_npz(file, chunks, identity, folder)
        else:
            _write_npy(file, chunks, folder)
    return count


def _write_npy(file: IO[bytes], chunks: Iterable[Columns], folder: Path) -> None:
    with _Spool(folder) as spool:
        for chunk in chunks:
            spool.add(chunk["embeddings"])
        spool.write_to(file)


def _write_npz(
    file: IO[bytes], chunks: Iterable[Columns], identity: dict[str, str], folder: Path
) -> None:
    with ExitStack() as stack:
        spools: dict[str, _Spool] = {}
        for chunk in chunks:
            spools = spools or {name: stack.enter_context(_Spool(folder)) for name in chunk}
            for name, values in chunk.items():
                spools[name].add(values if name == "embeddings" else np.array(strings(values), str))
        # A bare ZipInfo has a fixed date, so the same vectors give the same bytes.
        with zipfile.ZipFile(file, "w") as archive:
            for name, spool in spools.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    spool.write_to(member)
            for name, value in identity.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                    npy.write_array(member, np.array(value))


class _Spool(ExitStack):
    """An array's chunks, on disk until its length and its longest string are known."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._file = self.enter_context(scratch_file(folder))
        self._chunks: list[tuple[tuple[int, ...], np.dtype[Any]]] = []

    def add(self, values: NDArray[Any]) -> None:
        self._file.write(np.ascontiguousarray(values).data)
        self._chunks.append((values.shape, values.dtype))

    def write_to(self, file: IO[bytes]) -> None:
        shapes, dtypes = zip(*self._chunks, strict=True)
        widest = np.result_type(*set(dtypes))
        shape = (sum(each[0] for each in shapes), *shapes[0][1:])
        header = {"descr": npy.dtype_to_descr(widest), "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(file, header)
        self._file.seek(0)
        for shape, dtype in self._chunks:
            values = _read_exactly(self._file, math.prod(shape), dtype)
            file.write(values.astype(widest, copy=False).view(np.uint8).data)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read an array's shape, whether it is stored by column, and its type."""
    first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)


def _refuse_pickle(path: str, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise InputError(
            f"{path} holds pickled objects, which could run code: "
            "save vectors as np.stack(rows), and names as np.array(names, dtype=str)"
        )


def _read_rows(file: IO[bytes], step: int) -> Iterator[NDArray[Any]]:
    (length, *rest), by_column, dtype = _header(file)
    start = file.tell()
    for first in range(0, length, step):
        count = min(step, length - first)
        if by_column and rest:
            columns = []
            for place in range(rest[0]):
                file.seek(start + (place * length + first) * dtype.itemsize)
                columns.append(_read_exactly(file, count, dtype))
            yield np.stack(columns, axis=1)
        else:
            yield _read_exactly(file, count * math.prod(rest), dtype).reshape(count, *rest)


def _no_rows(shape: tuple[int, ...]) -> Iterator[NDArray[Any]]:
    """Make empty chunks of the same lengths as the vectors', [n, 0]."""
    step = chunk_rows(shape[-1])
    return (np.empty((min(step, shape[0] - first), 0)) for first in range(0, shape[0], step))


def _read_exactly(file: IO[bytes], count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    content = file.read(count * dtype.itemsize)
    if len(content) < count * dtype.itemsize:
        raise ValueError("the file ends early")
    return np.frombuffer(content, dtype)
