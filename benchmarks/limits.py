"""`score` at the limits on classes, dimensions and rows, alone and together."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from benchmarks.timing import CLIPSEL, run

CASES = [  # classes, rows a class, dimensions
    (2, 50, 4096),
    (2, 5000, 4096),
    (10, 200, 4096),
    (375, 16, 4096),
    (1000, 16, 512),
    (2000, 16, 768),
]


def write_classes(path, classes, count, width):
    random = np.random.default_rng(0)
    means = 1 + 6 / width**0.5 * random.standard_normal((classes, 1, width), np.float32)
    rows = means + random.standard_normal((classes, count, width), np.float32)
    np.savez(path, embeddings=rows.reshape(-1, width), labels=np.repeat(range(classes), count))


def main():
    with tempfile.TemporaryDirectory() as folder:
        vectors, mask = Path(folder, "vectors.npz"), Path(folder, "mask.json")
        for classes, count, width in CASES:
            write_classes(vectors, classes, count, width)
            row = {"classes x rows x dimensions": f"{classes:,} x {count:,} x {width:,}"}
            row["score"] = run(CLIPSEL, "score", vectors, "-o", mask)
            print_table("A whole process", [row | {"mask": f"{mask.stat().st_size / 1e6:.1f} MB"}])


if __name__ == "__main__":
    main()
