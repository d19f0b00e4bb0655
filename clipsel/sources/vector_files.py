"""Stored vectors in arrays and in .npy and .npz files, and writing them out.

.npy and .npz files are streamed here, as numpy's own loader reads a whole array into memory.
"""

import math
import os
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from clipsel.errors import InputError, cause
from clipsel.files import StrPath, printable_path, replacing, scratch_file
from clipsel.items import Batch, ModelId, Origin, split
from clipsel.settings import Settings
from clipsel.sources.columns import Columns, Roles, Table, chunk_rows, column, strings
from clipsel.sources.folders import VECTOR_SUFFIXES
from clipsel.sources.records import ITEM_FIELDS, as_items

_FORMAT = "clipsel.vectors/1"
_MAX_WIDTH = 4096  # selection keeps dozens of [D, D] matrices
_IDENTITY = ("format", "model", "fingerprint")
_EXPORTED = ("items", "labels", "modalities", "groups", "splits")


def open_array(name: str, given: Any) -> Table:
    def chunks(_: bool) -> Iterator[Columns]:
        return ({"embeddings": part} for part in split(rows, chunk_rows(rows.shape[1])))

    try:
        rows = np.asarray(given)
    except ValueError as error:
        raise InputError(f"{name} is no array of vectors: {cause(error)}") from error
    origin = origin_of(name, rows.shape, {})
    return Table(name, {"embeddings": ""}, chunks, len(rows), origin=origin)


def open_numpy(path: str, roles: Roles) -> Table:
    """Open a .npz file, or a .npy file as one that holds a single array."""
    with _arrays(path) as files:
        headers = {name: _header(file) for name, file in files.items()}
        identity = {
            name: str(_read_exactly(files[name], 1, dtype)[0])
            for name, (shape, _, dtype) in headers.items()
            if name in _IDENTITY and shape == () and dtype.kind == "U"
        }
    names, is_ours = list(headers), identity.get("format") == _FORMAT
    if is_ours or "" in names:  # the flags are then for other files
        roles = Roles(Settings())
    found = roles.of_vectors(path, names, [n for n in names if len(headers[n][0]) == 2] or names)
    if is_ours and "modalities" in names:
        found["modalities"] = "modalities"
    shape, by_column, _ = headers[found["embeddings"]]
    for role, name in list(found.items()):
        fits = role == "embeddings" or headers[name][0] == shape[:1]
        if not fits and role not in roles.named and name not in ("items", "id", "labels", "label"):
            del found[role]  # such as the names of the classes, or the file's own split
        elif headers[name][2].hasobject:
            raise InputError(
                f"{path} holds pickled objects, which could run code: "
                "save vectors as np.stack(rows), and names as np.array(names, dtype=str)"
            )
        elif not fits:
            raise InputError(f"'{name}' in {path} does not have one entry for each vector")

    def chunks(content: bool) -> Iterator[Columns]:
        step, vectors = chunk_rows(shape[-1]), found["embeddings"]
        with _arrays(path) as files, ExitStack() as stack:
            if content and by_column and vectors:  # it must seek, which is slow in an archive
                unpacked = stack.enter_context(scratch_file())
                shutil.copyfileobj(files[vectors], unpacked)
                unpacked.seek(0)
                files[vectors] = unpacked
            readers = {name: _read_rows(files[name], step) for name in found.values()}
            if not content:
                readers[vectors] = iter(split(np.empty((shape[0], 0)), step))
            for values in zip(*readers.values(), strict=True):
                arrays = dict(zip(readers, values, strict=True))
                yield {role: arrays[name] for role, name in found.items()}

    origin = origin_of(printable_path(path), shape, identity)
    return Table(origin.name, found, chunks, shape[0], path, names, origin=origin)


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


def as_batch(chunk: Columns) -> Batch:
    return Batch(as_items(chunk), chunk["embeddings"])


def as_columns(batch: Batch) -> Columns:
    """Make columns of a batch, whose items all have a group and a split if the first has."""
    return {"embeddings": batch.vectors} | {
        role: column(getattr(item, field) for item in batch.items)
        for role, field in ITEM_FIELDS.items()
        if role in _EXPORTED and getattr(batch.items[0], field, None) is not None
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
    identity = dict(zip(_IDENTITY, (_FORMAT, model.name, model.fingerprint), strict=True))
    chunks = map(counted, chunks)
    folder = Path(path).parent  # for scratch files: the temporary folder may be small
    with replacing(path) as file:
        if name.endswith(".parquet"):
            from clipsel.sources.parquet_files import write_parquet

            write_parquet(file, chunks, identity, settings)
        elif name.endswith(".npz"):
            _write_npz(file, chunks, identity, folder)
        else:
            with _Spool(folder) as spool:
                for chunk in chunks:
                    spool.add(chunk["embeddings"])
                spool.write_to(file)
    return count


def _write_npz(
    file: IO[bytes], chunks: Iterable[Columns], identity: dict[str, str], folder: Path
) -> None:
    with ExitStack() as stack:
        spools = defaultdict[str, _Spool](lambda: stack.enter_context(_Spool(folder)))
        for chunk in chunks:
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


@contextmanager
def _arrays(path: str) -> Iterator[dict[str, IO[bytes]]]:
    """Open a file's arrays by their names. That of a .npy file has none."""
    if path.lower().endswith(".npy"):
        with open(path, "rb") as file:
            yield {"": file}
    else:
        with zipfile.ZipFile(path) as archive:
            yield {n[:-4]: archive.open(n) for n in archive.namelist() if n.endswith(".npy")}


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


def _read_exactly(file: IO[bytes], count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    content = file.read(count * dtype.itemsize)
    if len(content) < count * dtype.itemsize:
        raise ValueError("the file ends early")
    return np.frombuffer(content, dtype)
