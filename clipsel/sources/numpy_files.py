""".npy and .npz files, streamed. numpy's own loader reads a whole array into memory."""

import math
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from clipsel.errors import InputError
from clipsel.files import printable_path, scratch_file
from clipsel.items import split
from clipsel.settings import Settings
from clipsel.sources.columns import (
    FORMAT,
    MODALITIES,
    VECTORS,
    Columns,
    Table,
    chunk_rows,
    identity_of,
    strings,
)
from clipsel.sources.roles import Roles


def table_of_array(name: str, rows: NDArray[Any]) -> Table:
    def chunks(_: bool) -> Iterator[Columns]:
        return ({VECTORS: part} for part in split(rows, chunk_rows(rows.shape[1])))

    return Table(name, [VECTORS], chunks, shape=rows.shape)


def open_npy(path: str) -> Table:
    with open(path, "rb") as file:
        shape, _, dtype = _header(file)
    _refuse_pickle(path, dtype)

    def chunks(content: bool) -> Iterator[Columns]:
        with open(path, "rb") as file:
            vectors = _read_rows(file, chunk_rows(shape[-1])) if content else _no_rows(shape)
            yield from ({VECTORS: rows} for rows in vectors)

    return Table(printable_path(path), [VECTORS], chunks, path=path, shape=shape)


def open_npz(path: str, roles: Roles) -> Table:
    with zipfile.ZipFile(path) as archive:
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        headers = {name: _header(archive.open(f"{name}.npy")) for name in names}
        identity = {
            name: str(npy.read_array(archive.open(f"{name}.npy")))
            for name in identity_of(None)
            if name in headers and headers[name][0] == () and headers[name][2].kind == "U"
        }
    matrices = [name for name in names if len(headers[name][0]) == 2]
    if identity.get("format") == FORMAT:  # our own names; the options are then for other files
        found = Roles(Settings()).of_vectors(path, names, matrices) | {MODALITIES: MODALITIES}
    else:
        found = roles.of_vectors(path, names, matrices or names)
    found = {role: name for role, name in found.items() if name in headers}
    shape = headers[found[VECTORS]][0]
    for role, name in list(found.items()):
        fits = role == VECTORS or headers[name][0] == shape[:1]
        if not fits and role not in roles.named and name not in ("items", "id", "labels", "label"):
            del found[role]  # such as the names of the classes, or the file's own split
            continue
        _refuse_pickle(path, headers[name][2])
        if not fits:
            raise InputError(f"'{name}' in {path} does not have one entry for each vector")

    def chunks(content: bool) -> Iterator[Columns]:
        with zipfile.ZipFile(path) as archive, ExitStack() as stack:
            files = {role: archive.open(f"{name}.npy") for role, name in found.items()}
            if content and headers[found[VECTORS]][1]:  # stored by column: the file must seek
                unpacked = stack.enter_context(scratch_file())
                shutil.copyfileobj(files[VECTORS], unpacked)
                unpacked.seek(0)
                files[VECTORS] = unpacked
            readers = {role: _read_rows(f, chunk_rows(shape[-1])) for role, f in files.items()}
            if not content:
                readers[VECTORS] = _no_rows(shape)
            for values in zip(*readers.values(), strict=True):
                yield dict(zip(readers, values, strict=True))

    name = printable_path(path)
    return Table(name, found, chunks, path=path, header=names, shape=shape, identity=identity)


def write_npy(file: IO[bytes], chunks: Iterable[Columns], folder: Path) -> None:
    with _Spool(folder) as spool:
        for chunk in chunks:
            spool.add(chunk[VECTORS])
        spool.write_to(file)


def write_npz(
    file: IO[bytes], chunks: Iterable[Columns], identity: dict[str, str], folder: Path
) -> None:
    with ExitStack() as stack:
        spools: dict[str, _Spool] = {}
        for chunk in chunks:
            spools = spools or {name: stack.enter_context(_Spool(folder)) for name in chunk}
            for name, values in chunk.items():
                spools[name].add(values if name == VECTORS else np.array(strings(values), str))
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
    """The shape, whether it is stored by column, and the type."""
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
            for column in range(rest[0]):
                file.seek(start + (column * length + first) * dtype.itemsize)
                columns.append(_read_exactly(file, count, dtype))
            yield np.stack(columns, axis=1)
        else:
            yield _read_exactly(file, count * math.prod(rest), dtype).reshape(count, *rest)


def _no_rows(shape: tuple[int, ...]) -> Iterator[NDArray[Any]]:
    """Chunks of the same lengths as the vectors', [n, 0]."""
    step = chunk_rows(shape[-1])
    return (np.empty((min(step, shape[0] - first), 0)) for first in range(0, shape[0], step))


def _read_exactly(file: IO[bytes], count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    content = file.read(count * dtype.itemsize)
    if len(content) < count * dtype.itemsize:
        raise ValueError("the file ends early")
    return np.frombuffer(content, dtype)
