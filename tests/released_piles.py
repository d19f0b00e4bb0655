"""Small piles with the same bytes on every machine: the released files of labels are for them."""

from pathlib import Path

import numpy as np

TEXTS = ["=1+1", "007", "plain words", "one; two", 'she said "no", twice', "caf\u00e9", "-5;+3"]


def write_vectors():
    """Write pile.npy, whose first 20 of 120 rows are wanted, and the same rows with ids."""
    rows = np.random.RandomState(0).normal(size=(120, 64)).astype("f4")
    rows[:20, :8] += 3
    np.save("pile.npy", rows)
    np.save("wanted.npy", rows[:3] + 0.5)
    np.savez("ids.npz", embeddings=rows, id=[f"id-{row}" for row in range(120)])
    np.save("a.npy", rows[:23])
    np.save("b.npy", rows[23:])
    return rows


def write_pictures():
    Path("photos").mkdir()
    for number in range(6):
        pixels = bytes((number * 40 + at * (number + 1)) % 256 for at in range(192))
        Path(f"photos/{number}.ppm").write_bytes(b"P6 8 8 255\n" + pixels)


def write_texts():
    Path("lines.txt").write_text("\n".join(TEXTS), encoding="utf-8")
