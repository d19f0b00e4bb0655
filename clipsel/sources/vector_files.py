"""Stored vectors in arrays and in .npy and .npz files, and writing them out.

.npy and .npz files are streamed here, as numpy's own loader reads a whole array into memory.
"""

import math
import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from clipsel.errors import InputError, cause
from clipsel.files import StrPath, printable_path, replacing
from clipsel.items import ModelId, Origin, split
from clipsel.settings import Settings
from clipsel.sources.tables import Columns, Roles, Table, chunk_rows, strings

EXPORTED = ("embeddings", "items", "labels", "modalities", "groups", "splits")

_FORMAT = "clipsel.vectors/1"
_MAX_WIDTH = 4096  # selection keeps dozens of [D, D] matrices
_RETRIEVAL_SHARD = re.compile(r"(.*[/\\]).+[/\\](?:img|text)_emb_(\d+)\.npy")  # from clip-retrieval
_IDENTITY = ("format", "model", "fingerprint")


def open_array(name: str, given: Any) -> Table:
    def read(_: bool) -> Iterator[Columns]:
        return ({"embeddings": part} for part in split(rows, chunk_rows(rows.shape[1])))

    try:
        rows = np.asarray(given)
    except ValueError as error:
        raise InputError(f"{name} is no array of vectors: {cause(error)}") from error
    origin = origin_of(name, rows.shape, {})
    return Table(name, {"embeddings": ""}, read, len(rows), origin=origin)


def open_numpy(path: str, roles: Roles) -> Table:
    """Open a .npz file, or a .npy file as one that holds a single array."""

    def read(content: bool) -> Iterator[Columns]:
        step, vectors = chunk_rows(shape[1]), found["embeddings"]
        with _arrays(path) as files:
            readers = {name: _read_rows(files[name], step) for name in found.values()}
            if not content:
                readers[vectors] = iter(split(np.empty((shape[0], 0)), step))
            for values in zip(*readers.values(), strict=True):
                arrays = dict(zip(readers, values, strict=True))
                yield {role: arrays[name] for role, name in found.items()}

    shapes, dtypes, identity = {}, {}, {}
    with _arrays(path) as files:
        for name, file in files.items():
            shape, _, dtype = _header(file)
            if name in _IDENTITY and shape == () and dtype.kind == "U":
                identity[name] = str(_read_array(file, shape, dtype))
            else:
                shapes[name], dtypes[name] = shape, dtype
    header = list(shapes)
    if header == [""]:
        found = {"embeddings": ""}
    elif identity.get("format") == _FORMAT and "embeddings" in header:
        found = roles.of_export(header, {role: role for role in EXPORTED})
    else:
        found = roles.of_vectors(path, header, [n for n in header if len(shapes[n]) == 2] or header)
    shape = shapes[found["embeddings"]]
    for role, name in list(found.items()):
        fits = role == "embeddings" or shapes[name] == shape[:1]
        if not fits and role not in roles.named and name not in ("items", "id", "labels", "label"):
            del found[role]  # such as the names of the classes, or the file's own split
        elif dtypes[name].hasobject:
            raise InputError(
                f"{path} holds pickled objects, which could run code: "
                "save vectors as np.stack(rows), and names as np.array(names, dtype=str)"
            )
        elif not fits:
            raise InputError(f"'{name}' in {path} does not have one entry for each vector")
    origin = origin_of(printable_path(path), shape, identity)
    table = Table(origin.name, found, read, shape[0], header, path, origin=origin)
    shard = _RETRIEVAL_SHARD.fullmatch(os.path.abspath(path))
    if shard and os.path.isfile(metadata := f"{shard[1]}metadata/metadata_{shard[2]}.parquet"):
        from clipsel.sources.parquet_files import with_metadata

        return with_metadata(table, metadata, roles)
    return table


def origin_of(name: str, shape: tuple[int, ...], identity: dict[str, str]) -> Origin:
    """Say where vectors come from. Refuse a format or a shape that cannot be used."""
    found, model, fingerprint = (identity.get(key, "") for key in _IDENTITY)
    if found != _FORMAT and found.startswith("clipsel."):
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
    return Origin(name, ModelId(model, fingerprint) if model and fingerprint else None, shape[1])


@contextmanager
def _arrays(path: str) -> Iterator[dict[str, IO[bytes]]]:
    """Open a file's arrays by their names. That of a .npy file has none."""
    if path.lower().endswith(".npy"):
        with open(path, "rb") as file:
            yield {"": file}
    else:
        with zipfile.ZipFile(path) as archive:
            yield {n[:-4]: archive.open(n) for n in archive.namelist() if n.endswith(".npy")}


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read an array's shape, whether it is stored by column, and its type."""
    first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)


def _read_rows(file: IO[bytes], step: int) -> Iterator[NDArray[Any]]:
    shape, by_column, dtype = _header(file)
    with ExitStack() as stack:
        if by_column and isinstance(file, zipfile.ZipExtFile):  # only a real file can be mapped
            packed, file = file, stack.enter_context(TemporaryFile())
            shutil.copyfileobj(packed, file)
            file.seek(0)
        start = file.tell()
        for first in range(0, shape[0], step):
            if by_column:  # a new map for each chunk lets go of the pages that were read
                yield np.array(np.memmap(file, dtype, "r", start, shape, "F")[first : first + step])
            else:
                yield _read_array(file, (min(step, shape[0] - first), *shape[1:]), dtype)


def _read_array(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    size = math.prod(shape) * dtype.itemsize
    if len(content := file.read(size)) < size:
        raise ValueError("the file ends early")
    return np.frombuffer(content, dtype).reshape(shape)


def write_vectors(
    path: StrPath, chunks: Iterable[Columns], model: ModelId | None, settings: Settings
) -> None:
    """Write a .npy, .npz or .parquet file."""
    name, model = Path(path).name.lower(), model or ModelId("", "")
    identity = dict(zip(_IDENTITY, (_FORMAT, model.name, model.fingerprint), strict=True))
    roles = EXPORTED[:1] if name.endswith(".npy") else EXPORTED
    chunks = ({role: chunk[role] for role in roles if role in chunk} for chunk in chunks)
    with replacing(path) as file, ExitStack() as stack:
        if name.endswith(".parquet"):
            from clipsel.sources.parquet_files import write_parquet

            write_parquet(file, chunks, identity, settings)
            return
        folder = Path(path).parent  # the temporary folder may be small
        spools = {role: _Spool(stack.enter_context(TemporaryFile(dir=folder))) for role in roles}
        for chunk in chunks:
            for role, values in chunk.items():
                spools[role].add(values if role == "embeddings" else np.array(strings(values), str))
        if name.endswith(".npy"):
            spools["embeddings"].write_to(file)
            return
        archive = stack.enter_context(zipfile.ZipFile(file, "w"))
        for role in chunk:  # a bare ZipInfo has a fixed date, so the bytes repeat
            with archive.open(zipfile.ZipInfo(f"{role}.npy"), "w", force_zip64=True) as member:
                spools[role].write_to(member)
        for key, value in identity.items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w") as member:
                npy.write_array(member, np.array(value))


class _Spool:
    """An array's chunks, on disk until its length and its longest string are known."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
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
            values = _read_array(self._file, shape, dtype)
            file.write(values.astype(widest, copy=False).view(np.uint8).data)
