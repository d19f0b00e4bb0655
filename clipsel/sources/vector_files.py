"""Stored vectors in arrays and in .npy and .npz files, and the marks of clipsel's own files.

.npy and .npz files are streamed here, as numpy's own loader reads a whole array into memory.
"""

import math
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from clipsel.errors import InputError, cause
from clipsel.files import printable_path
from clipsel.items import ModelId, Origin, split
from clipsel.sources.roles import Roles
from clipsel.sources.tables import Columns, Table, chunk_rows

_EXPORTED = ("embeddings", "items", "labels", "modalities", "groups", "splits")
_FORMAT = "clipsel.vectors/1"
_MAX_WIDTH = 4096  # selection keeps dozens of [D, D] matrices
_IDENTITY = ("format", "model", "fingerprint")
_SURELY_FOR_EACH_ROW = ("items", "id", "labels", "label")


class Header(NamedTuple):
    """What a .npy file says about its array."""

    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype[Any]


def open_array(name: str, given: Any) -> Table:
    def read(_: bool) -> Iterator[Columns]:
        for some in split(rows, chunk_rows(origin.width)):
            yield {"embeddings": some}

    try:
        rows = np.asarray(given)
    except ValueError as error:
        raise InputError(f"{name} is no array of vectors: {cause(error)}") from error
    origin = origin_of(name, rows.shape, {})
    return Table(name, {"embeddings": ""}, read, count=len(rows), origin=origin)


def open_numpy(path: str, roles: Roles) -> Table:
    """Open a .npz file, or a .npy file as one that holds a single array."""

    def read(content: bool) -> Iterator[Columns]:
        step = chunk_rows(origin.width)
        with _arrays(path) as files:
            readers = {name: _read_rows(files[name], step) for name in found.values()}
            if not content:
                readers[found["embeddings"]] = iter(split(np.empty((shape[0], 0)), step))
            for values in zip(*readers.values(), strict=True):
                arrays = dict(zip(readers, values, strict=True))
                yield {role: arrays[name] for role, name in found.items()}

    headers, identity = _headers_and_identity(path)
    found = _fitting(path, _assign(path, headers, identity, roles), headers, roles)
    shape = headers[found["embeddings"]].shape
    origin = origin_of(printable_path(path), shape, identity)
    return Table(
        origin.name, found, read, count=shape[0], header=list(headers), path=path, origin=origin
    )


def identity_of(model: ModelId | None) -> dict[str, str]:
    """Return the marks that a file of this model's vectors gets."""
    model = model or ModelId("", "")
    return {"format": _FORMAT, "model": model.name, "fingerprint": model.fingerprint}


def origin_of(name: str, shape: tuple[int, ...], identity: dict[str, str]) -> Origin:
    """Say where vectors come from. Refuse a format or a shape that cannot be used."""
    own_format = identity.get("format", "")
    if own_format != _FORMAT and own_format.startswith("clipsel."):
        raise InputError(f"{name} is from a newer release ({own_format}): upgrade clipsel")
    if len(shape) != 2 or 0 in shape:
        raise InputError(
            f"{name} has shape {list(shape)}, and vectors need [N, D] with a row for "
            "each item: save a single vector as vector[None]"
        )
    width = shape[1]
    if width > _MAX_WIDTH:
        raise InputError(
            f"{name} has {width} dimensions, over the limit of {_MAX_WIDTH}: "
            "if it is transposed, save it as [N, D]"
        )
    model = ModelId(identity.get("model", ""), identity.get("fingerprint", ""))
    return Origin(name, model if model.name and model.fingerprint else None, width)


def read_array(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    size = math.prod(shape) * dtype.itemsize
    content = file.read(size)
    if len(content) < size:
        raise ValueError("the file ends early")
    return np.frombuffer(content, dtype).reshape(shape)


def _headers_and_identity(path: str) -> tuple[dict[str, Header], dict[str, str]]:
    headers = {}
    identity = {}
    with _arrays(path) as files:
        for name, file in files.items():
            header = _read_header(file)
            if name in _IDENTITY and header.shape == () and header.dtype.kind == "U":
                identity[name] = str(read_array(file, header.shape, header.dtype))
            else:
                headers[name] = header
    return headers, identity


def _assign(
    path: str, headers: dict[str, Header], identity: dict[str, str], roles: Roles
) -> dict[str, str]:
    names = list(headers)
    if names == [""]:
        return {"embeddings": ""}
    if identity.get("format") == _FORMAT and "embeddings" in names:
        return roles.of_export(names, {role: role for role in _EXPORTED})
    matrices = [name for name in names if len(headers[name].shape) == 2]
    return roles.of_vectors(path, names, matrices or names)


def _fitting(
    path: str, found: dict[str, str], headers: dict[str, Header], roles: Roles
) -> dict[str, str]:
    """Keep the arrays that have an entry for each vector, and refuse those that should have."""
    one_for_each = headers[found["embeddings"]].shape[:1]
    kept = {}
    for role, name in found.items():
        fits = role == "embeddings" or headers[name].shape == one_for_each
        if not fits and role not in roles.named and name not in _SURELY_FOR_EACH_ROW:
            continue  # such as the names of the classes, or the file's own split
        if headers[name].dtype.hasobject:
            raise InputError(
                f"{path} holds pickled objects, which could run code: "
                "save vectors as np.stack(rows), and names as np.array(names, dtype=str)"
            )
        if not fits:
            raise InputError(f"'{name}' in {path} does not have one entry for each vector")
        kept[role] = name
    return kept


@contextmanager
def _arrays(path: str) -> Iterator[dict[str, IO[bytes]]]:
    """Open a file's arrays by their names. That of a .npy file has none."""
    if path.lower().endswith(".npy"):
        with open(path, "rb") as file:
            yield {"": file}
    else:
        with zipfile.ZipFile(path) as archive:
            members = [name for name in archive.namelist() if name.endswith(".npy")]
            yield {name.removesuffix(".npy"): archive.open(name) for name in members}


def _read_header(file: IO[bytes]) -> Header:
    if npy.read_magic(file) == (1, 0):
        return Header(*npy.read_array_header_1_0(file))
    return Header(*npy.read_array_header_2_0(file))


def _read_rows(file: IO[bytes], step: int) -> Iterator[NDArray[Any]]:
    header = _read_header(file)
    if header.by_column:
        yield from _read_by_column(file, header, step)
        return
    count, *row_shape = header.shape
    for first in range(0, count, step):
        yield read_array(file, (min(step, count - first), *row_shape), header.dtype)


def _read_by_column(file: IO[bytes], header: Header, step: int) -> Iterator[NDArray[Any]]:
    with ExitStack() as stack:
        if isinstance(file, zipfile.ZipExtFile):  # only a real file can be mapped
            unpacked = stack.enter_context(TemporaryFile())
            shutil.copyfileobj(file, unpacked)
            unpacked.seek(0)
            file = unpacked
        start = file.tell()
        for first in range(0, header.shape[0], step):
            # A new map for each chunk lets go of the pages that were read.
            mapped = np.memmap(
                file, header.dtype, mode="r", offset=start, shape=header.shape, order="F"
            )
            rows = np.array(mapped[first : first + step])
            del mapped
            yield rows
