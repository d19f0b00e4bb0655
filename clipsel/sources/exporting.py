"""Writes vectors, with what is known about them, to a .npy, .npz or .parquet file."""

import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from clipsel.files import StrPath, replacing
from clipsel.items import ModelId
from clipsel.settings import Settings
from clipsel.sources.chunks import Chunk, strings
from clipsel.sources.tables import Columns
from clipsel.sources.vector_files import identity_of, read_array


def write_vectors(
    path: StrPath, chunks: Iterable[Chunk], model: ModelId | None, settings: Settings
) -> None:
    name = Path(path).name.lower()
    folder = Path(path).parent  # for the spools: the temporary folder may be small
    with replacing(path) as file:
        if name.endswith(".parquet"):
            from clipsel.sources.parquet_files import write_parquet  # pyarrow is slow to import

            write_parquet(file, map(_columns_of, chunks), identity_of(model), settings)
        elif name.endswith(".npy"):
            _write_npy(file, chunks, folder)
        else:
            _write_npz(file, map(_columns_of, chunks), identity_of(model), folder)


def _columns_of(chunk: Chunk) -> Columns:
    columns = {
        "embeddings": chunk.stored_vectors,
        "items": chunk.names,
        "labels": chunk.labels,
        "modalities": chunk.modalities,
    }
    if chunk.groups is not None:
        columns["groups"] = chunk.groups
    if chunk.shows_splits:
        columns["splits"] = chunk.splits
    return columns


def _write_npy(file: IO[bytes], chunks: Iterable[Chunk], folder: Path) -> None:
    with TemporaryFile(dir=folder) as store:
        spool = _Spool(store)
        for chunk in chunks:
            spool.add(chunk.stored_vectors)
        spool.write_to(file)


def _write_npz(
    file: IO[bytes], chunks: Iterable[Columns], identity: dict[str, str], folder: Path
) -> None:
    with ExitStack() as stack:
        spools: dict[str, _Spool] = {}
        for columns in chunks:
            for role, values in columns.items():
                if role not in spools:
                    spools[role] = _Spool(stack.enter_context(TemporaryFile(dir=folder)))
                spools[role].add(values if role == "embeddings" else np.array(strings(values), str))
        archive = stack.enter_context(zipfile.ZipFile(file, "w"))
        for role, spool in spools.items():  # a bare ZipInfo has a fixed date, so the bytes repeat
            with archive.open(zipfile.ZipInfo(f"{role}.npy"), "w", force_zip64=True) as member:
                spool.write_to(member)
        for key, value in identity.items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w") as member:
                npy.write_array(member, np.array(value))


class _Spool:
    """An array's chunks, on disk until its length and its longest string are known."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._shapes: list[tuple[int, ...]] = []
        self._dtypes: list[np.dtype[Any]] = []

    def add(self, values: NDArray[Any]) -> None:
        self._file.write(np.ascontiguousarray(values).data)
        self._shapes.append(values.shape)
        self._dtypes.append(values.dtype)

    def write_to(self, file: IO[bytes]) -> None:
        widest = np.result_type(*set(self._dtypes))
        count = sum(shape[0] for shape in self._shapes)
        header = {
            "descr": npy.dtype_to_descr(widest),
            "fortran_order": False,
            "shape": (count, *self._shapes[0][1:]),
        }
        npy.write_array_header_1_0(file, header)
        self._file.seek(0)
        for shape, dtype in zip(self._shapes, self._dtypes, strict=True):
            values = read_array(self._file, shape, dtype)
            file.write(values.astype(widest, copy=False).view(np.uint8).data)
