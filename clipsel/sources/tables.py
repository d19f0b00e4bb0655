"""Opening any file of rows, and finding the files that its rows name."""

import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from tokenize import TokenError

from clipsel.errors import ClipselError, InputError, Unreadable, cause
from clipsel.files import not_text
from clipsel.sources import label_files, text_tables, vector_files
from clipsel.sources.columns import ADDRESS, CHUNK_ROWS, Columns, Roles, Table, stem_of
from clipsel.sources.folders import HELD_OUT, VECTOR_SUFFIXES, Listing, split_in

_RETRIEVAL_SHARD = re.compile(r"(?:img|text)_emb_(\d+)\.npy")  # what clip-retrieval writes


def open_table(path: str, roles: Roles, source: str) -> Table:
    """Open a file of rows. Its chunks stop with an error if the file has changed since."""

    def version() -> tuple[int, int, int] | None:
        status = os.stat(path) if os.path.exists(path) else None
        return status and (status.st_ino, status.st_size, status.st_mtime_ns)

    def check_unchanged() -> None:
        if version() != opened:
            raise InputError(f"{path} changed while it was being read: run again")

    def chunks(content: bool) -> Iterator[Columns]:
        with _reading(path, roles):
            check_unchanged()
            try:
                for chunk in table.chunks(content):
                    check_unchanged()
                    yield chunk
            except Unreadable as error:
                raise InputError(f"cannot read {path}: {error}") from error

    if path != source and split_in(stem_of(path))[0] in HELD_OUT:
        roles = replace(roles, labelled=False)  # a contest's test rows come without their labels
    with _reading(path, roles):
        opened, table = version(), _read_by_suffix(path, roles, source)
    return with_files(replace(table, chunks=chunks), roles)


def _read_by_suffix(path: str, roles: Roles, source: str) -> Table:
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".parquet":
        from clipsel.sources.parquet_files import open_parquet

        return open_parquet(path, roles, source)
    if suffix in (".npy", ".npz"):
        folder, name = os.path.split(os.path.abspath(path))
        shard = _RETRIEVAL_SHARD.fullmatch(name)
        metadata = shard and os.path.join(folder, "..", "metadata", f"metadata_{shard[1]}.parquet")
        table = vector_files.open_numpy(path, roles)
        if metadata and os.path.isfile(metadata):
            from clipsel.sources.parquet_files import with_metadata

            return with_metadata(table, os.path.normpath(metadata), roles)
        return table
    if suffix in (".jsonl", ".ndjson"):
        return text_tables.open_json_lines(path, roles)
    if suffix == ".txt":
        return text_tables.open_text(path, roles)
    return label_files.as_source(text_tables.open_sheet(path, roles), roles)


def with_files(table: Table, roles: Roles) -> Table:
    """Let written paths count from the table's folder; or else find them by name below it."""
    if (folder := table.folder) is None:
        return table
    by_name: dict[str, list[str]] = defaultdict(list)

    def located(written: str) -> str:
        if not (written := written.strip()) or ADDRESS.match(written):
            return written
        path = os.path.join(folder, written) if folder else written
        if "\\" in written and not os.path.lexists(path):  # a list that was made on Windows
            return located(written.replace("\\", "/"))
        return found_by_name(written) or path if by_name else path

    def found_by_name(written: str) -> str:
        above, name = os.path.split(os.path.normpath(written))
        found = [p for p in by_name.get(name, ()) if os.path.dirname(p).endswith(above)]
        if len(found) > 1 and (split := split_in(stem_of(table.name))[0]):
            found = [p for p in found if split_in(os.path.dirname(p)[len(folder) :])[0] == split]
        if len(found) > 1:
            raise InputError(
                f"'{written}' in {table.name} may be {found[0]} or {found[1]}: "
                "write more of its path, or choose with --include"
            )
        return found[0] if found else ""

    table = table.mapped("paths", located)
    head = list(islice(table.paths(), CHUNK_ROWS)) if table.path else []
    if head and not any(os.path.isfile(path) or ADDRESS.match(path) for path in head):
        below = [path for path in roles.files if path.startswith(os.path.join(folder, ""))]
        for path in below or Listing(folder or ".", roles.settings.include, peek=False).items:
            for name in {os.path.basename(path), stem_of(path)}:
                by_name[name].append(os.path.normpath(path))
    return table


@contextmanager
def _reading(path: str, roles: Roles) -> Iterator[None]:
    try:
        yield
    except ClipselError:
        raise
    except (OSError, ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        if path.lower().endswith(VECTOR_SUFFIXES) and not isinstance(error, PermissionError):
            raise InputError(
                f"{path} is damaged or not a vector file ({cause(error)}): save it again"
            ) from error
        reason = not_text(roles.encoding) if isinstance(error, UnicodeError) else cause(error)
        raise InputError(f"cannot read {path}: {reason}") from error
