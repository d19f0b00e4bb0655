"""Writes small sources, and lists what clipsel reads from them."""

import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from clipsel.log import RunLog
from clipsel.settings import Settings
from clipsel.sources.dataset import open_items
from clipsel.sources.splits import open_examples


def files(*paths):
    """Listing never decodes a picture, so any bytes will do."""
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x")


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8", newline="")


def items(dataset, log=None):
    chunks = dataset.chunks(5, log or RunLog())
    return [i for chunk in chunks for i in (chunk if isinstance(chunk, list) else chunk.items())]


def rows(dataset):
    return [(item.text, item.label) for item in items(dataset)]


def save(path, header, cells):
    records = [dict(zip(header, row, strict=True)) for row in cells]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if path.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.endswith(".jsonl"):
        write(path, "".join(json.dumps(record) + "\n" for record in records))
    else:
        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file, "excel-tab" if ".tsv" in path else "excel").writerows([header, *cells])
    return path


def labels(dataset):
    return dataset and {item.name: item.label for item in items(dataset)}


def examples(*given, test=None, relabel=None, **settings):
    return open_examples(given, Settings(**settings), test, relabel)


def queries(*given, **settings):
    return open_items(given, Settings(**settings))


def skips(dataset):
    log = RunLog()
    items(dataset, log)
    return {skip.item: skip.reason for skip in log.skipped}


def two_classes(*folders):
    found = {f"{folder}/{name}/1.png": name for folder in folders for name in ("cat", "dog")}
    files(*found)
    return found
