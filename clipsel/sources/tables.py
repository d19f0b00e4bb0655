"""Opening any file of rows, with the checks that every format shares."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clipsel.errors import ClipselError, InputError, Unreadable, cause
from clipsel.files import NOT_UTF8
from clipsel.items import unit_rows
from clipsel.sources import lists, numpy_files, text_tables
from clipsel.sources.columns import FORMAT, MAX_WIDTH, VECTORS, Columns, Table
from clipsel.sources.roles import Roles
from clipsel.sources.walking import VECTOR_SUFFIXES

_RETRIEVAL_SHARD = re.compile(r"(?:img|text)_emb_(\d+)\.npy")


def open_table(path: str, roles: Roles, *, may_be_empty: bool = False) -> Table:
    """Its chunks stop with an error if the file is no longer the one that was opened."""
    with _reading(path):
        version, table = _version(path), _open(path, roles)

    def check_unchanged() -> None:
        if not os.path.exists(path) or _version(path) != version:
            raise InputError(f"{path} changed while it was being read: run again")

    def chunks(content: bool) -> Iterator[Columns]:
        with _reading(path):
            check_unchanged()
            try:
                for chunk in table.chunks(content):
                    check_unchanged()
                    yield chunk
            except Unreadable as error:
                raise InputError(f"cannot read {path}: {error}") from error

    watched = replace(table, chunks=chunks)
    if may_be_empty and table.shape[:1] == (0,):
        return replace(watched, count=0)
    return _checked(watched) if table.stored else watched


def open_array(name: str, rows: Any) -> Table:
    try:
        return _checked(numpy_files.table_of_array(name, np.asarray(rows)))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{name} is no array of vectors: {cause(error)}") from error


def _open(path: str, roles: Roles) -> Table:
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".parquet":
        from clipsel.sources.parquet_files import open_parquet

        return open_parquet(path, roles)
    if suffix == ".npz":
        return numpy_files.open_npz(path, roles)
    if suffix == ".npy":
        return _with_names(numpy_files.open_npy(path), path)
    if suffix in (".csv", ".tsv"):
        return text_tables.open_sheet(path, roles)
    if suffix in (".jsonl", ".ndjson"):
        return text_tables.open_json_lines(path, roles)
    return lists.open_paths(path) if lists.lists_paths(path) else lists.open_lines(path)


def _with_names(table: Table, path: str) -> Table:
    folder, name = os.path.split(os.path.abspath(path))
    if shard := _RETRIEVAL_SHARD.fullmatch(name):
        metadata = os.path.join(os.path.dirname(folder), "metadata", f"metadata_{shard[1]}.parquet")
        if os.path.isfile(metadata):
            from clipsel.sources.parquet_files import with_retrieval_names

            return with_retrieval_names(table, metadata)
    return table


def _checked(table: Table) -> Table:
    """Stored vectors of a shape that can be used, read at unit length."""
    name, shape, found = table.name, table.shape, table.identity.get("format", FORMAT)
    if found != FORMAT and found.startswith("clipsel."):
        raise InputError(f"{name} is from a newer release ({found}): upgrade clipsel")
    if len(shape) != 2 or 0 in shape:
        raise InputError(
            f"{name} has shape {list(shape)}, and vectors need [N, D] with a row for "
            "each item: save a single vector as vector[None]"
        )
    if shape[1] > MAX_WIDTH:
        raise InputError(
            f"{name} has {shape[1]} dimensions, over the limit of {MAX_WIDTH}: "
            "if it is transposed, save it as [N, D]"
        )

    def chunks(content: bool) -> Iterator[Columns]:
        start = 0
        for chunk in table.chunks(content):
            if content:
                chunk[VECTORS] = _unit(name, chunk[VECTORS], start)
            start += len(chunk[VECTORS])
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


def _version(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except ClipselError:
        raise
    except (OSError, ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        if path.lower().endswith(VECTOR_SUFFIXES) and not isinstance(error, PermissionError):
            raise InputError(
                f"{path} is damaged or not a vector file ({cause(error)}): save it again"
            ) from error
        reason = NOT_UTF8 if isinstance(error, UnicodeDecodeError) else cause(error)
        raise InputError(f"cannot read {path}: {reason}") from error
