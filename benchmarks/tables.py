"""Time and peak memory of reading large tables and folders, through the CLI and Python.

The items repeat, so that the model has little to do and the reading shows.
"""

import argparse
import io
import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.common import print_table
from benchmarks.timing import CLIPSEL, run, scratch

DISTINCT = 64
LABELS = ("even", "odd")

READ = """
import sys
from clipsel.log import RunLog
from clipsel.settings import Settings
from clipsel.sources.dataset import open_examples

train, _ = open_examples([sys.argv[1]], Settings())
print(sum(map(len, train.chunks(2048, RunLog()))))
"""
COMPARE = """
import sys, clipsel

result = clipsel.compare(sys.argv[1], mask=sys.argv[2], on_answers=lambda answers: None)
print(sum(result.tally.values()))
"""


def labels(count):
    return [LABELS[row % 2] for row in range(count)]


def text_table(count):
    texts = [f"Order {row % DISTINCT} is late, and I need it this week" for row in range(count)]
    return pa.table({"text": texts, "label": labels(count)})


def pictures():
    """Files of about 5 kB."""
    for number in range(DISTINCT):
        Image.effect_noise((96, 96), 20 + number).save(file := io.BytesIO(), "JPEG")
        yield file.getvalue()


def make_inputs(folder, rows):
    """Each source, with its number of items."""
    table, contents, files = text_table(rows), list(pictures()), rows // 20
    pyarrow.csv.write_csv(table, folder / "texts.csv")
    pq.write_table(table, folder / "texts.parquet")
    with open(folder / "texts.jsonl", "w") as file:
        for batch in table.to_batches(10_000):
            file.writelines(json.dumps(record) + "\n" for record in batch.to_pylist())
    cells = [{"bytes": contents[row % DISTINCT], "path": None} for row in range(files)]
    table = pa.table({"image": cells, "label": labels(files)})
    pq.write_table(table, folder / "pictures.parquet", use_dictionary=False, row_group_size=1000)
    with open(folder / "paths.txt", "w") as listing:
        for row, label in enumerate(labels(files)):
            path = Path("folder", label, f"{row}.jpg")
            (folder / path.parent).mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(contents[row % DISTINCT])
            listing.write(f"{path} {label}\n")
    of_texts = dict.fromkeys(["texts.csv", "texts.jsonl", "texts.parquet"], rows)
    return of_texts | dict.fromkeys(["pictures.parquet", "paths.txt", "folder"], files)


def measure(source, count, mask):
    sample = CLIPSEL, "score", source, "--max-per-class", 200, "-o", mask
    if not mask.exists():
        run(*sample)  # embeds the distinct items
    found = {
        "reading alone": run(sys.executable, "-c", READ, source),
        "score --max-per-class 200": run(*sample),
        "compare --csv": run(CLIPSEL, "compare", source, "-m", mask, "--csv"),
        "clipsel.compare": run(sys.executable, "-c", COMPARE, source, mask),
    }
    for name in ("reading alone", "clipsel.compare"):
        if int(found[name].output) != count:
            raise RuntimeError(f"{name} saw {found[name].output} of {count} items in {source}")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, default=1_000_000, help="texts; a twentieth for pictures"
    )
    rows, table = parser.parse_args().rows, []
    with scratch() as name:
        for source, count in make_inputs(Path(name), rows).items():
            mask = Path(name, "texts.json" if count == rows else "pictures.json")
            found = measure(Path(name, source), count, mask)
            table.append({"source": source, "items": f"{count:,}"} | found)
    print_table("Whole processes", table)


if __name__ == "__main__":
    main()
