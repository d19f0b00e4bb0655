"""Opens one file of rows with the reader for its kind, and says what its name stands for."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from clipsel.files import reading
from clipsel.sources import label_sheets, line_lists, text_tables, vector_files
from clipsel.sources.folders import stem_of
from clipsel.sources.places import HELD_OUT, TRAIN, paired_splits, split_in
from clipsel.sources.roles import Roles
from clipsel.sources.tables import Table

NUMPY_SUFFIXES = (".npy", ".npz")

_SHARD = re.compile(r"^(part|shard|chunk|(img|text)_emb)[-_.]?\d|\d-of-\d", re.IGNORECASE)
_RETRIEVAL_SHARD = re.compile(r"(.*[/\\]).+[/\\](?:img|text)_emb_(\d+)\.npy")  # from clip-retrieval


def open_table(path: str, roles: Roles, source: str) -> Table:
    """Open a file that is, or lies in, `source`."""
    if path != source and split_in(stem_of(path)).split in HELD_OUT:
        roles = replace(roles, labelled=False)  # a contest's test rows come without their labels
    with reading(path):
        table = _by_suffix(path, roles, source)
    table.find_files(roles)
    return table


def _by_suffix(path: str, roles: Roles, source: str) -> Table:
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".parquet":
        from clipsel.sources.parquet_files import open_parquet  # pyarrow is slow to import

        return open_parquet(path, roles, source)
    if suffix in NUMPY_SUFFIXES:
        return _with_any_metadata(vector_files.open_numpy(path, roles), path, roles)
    if suffix in (".jsonl", ".ndjson"):
        return text_tables.open_json_lines(path, roles)
    if suffix != ".txt":
        return label_sheets.open_sheet_or_labels(path, roles)
    if roles.by_number and line_lists.has_tabs(path, roles.encoding):
        return text_tables.open_sheet(path, roles)
    return line_lists.open_text(path, roles)


def _with_any_metadata(table: Table, path: str, roles: Roles) -> Table:
    shard = _RETRIEVAL_SHARD.fullmatch(os.path.abspath(path))
    if not shard:
        return table
    metadata = f"{shard[1]}metadata/metadata_{shard[2]}.parquet"
    if not os.path.isfile(metadata):
        return table
    from clipsel.sources.parquet_files import with_metadata

    return with_metadata(table, metadata, roles)


def is_shard(path: str) -> bool:
    """Tell a name such as part-0, which says nothing about the rows."""
    return bool(_SHARD.search(stem_of(path)))


def splits_by_name(tables: Mapping[str, Table | None], labelled: Collection[str]) -> dict[str, str]:
    """Find the splits among files of rows, and folders (None), that stand side by side.

    A table that needs no name for its labels is a split if its name has a split's word at all.
    """
    names = {}
    for path, table in tables.items():
        if table is None:
            names[path] = os.path.basename(os.path.abspath(path))
        elif table.path:
            names[path] = stem_of(path)
    paired = paired_splits(names.values())
    has_lines = any(table and table.roles.get("texts") == "" for table in tables.values())
    if has_lines and TRAIN not in paired.values():  # as in bug.txt, dev.txt and test.txt
        paired = {}
    splits = {}
    for path, name in names.items():
        split = split_in(name).split
        if split and (name in paired or path in labelled):
            splits[path] = split
    return splits
