"""Time and memory on made-up inputs, at a size and at ten times that size."""

import argparse
import io
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import print_table
from benchmarks.timing import CLIPSEL, run, scratch
from clipsel.encoders.cache import Cache
from clipsel.encoders.cached_encoder import CachedEncoder
from clipsel.encoders.encoder import Encoded, digest_of
from clipsel.items import unit_rows
from clipsel.settings import DEFAULT_MODEL, Settings

WIDTH = 512


def rows(random, count, centre):
    return unit_rows(random.standard_normal((count, WIDTH), np.float32) + centre)


def vector_classes(folder, classes, count):
    folder.mkdir()
    random = np.random.default_rng(0)
    for label in range(classes):
        centre = 1 + 0.15 * random.standard_normal(WIDTH, np.float32)
        file = np.lib.format.open_memmap(folder / f"{label}.npy", "w+", np.float16, (count, WIDTH))
        for part in np.array_split(file, 1 + count // 50_000):
            part[:] = rows(random, len(part), centre)
    return folder


def cached_pictures(folder, count):
    """Distinct 20 kB files, with made-up vectors put straight into the cache."""
    random, picture, cache = np.random.default_rng(count), io.BytesIO(), Cache()
    Image.effect_noise((200, 200), 64).save(picture, "JPEG")
    for label in (0, 1):
        (folder / str(label)).mkdir(parents=True)
        results = []
        for index, vector in enumerate(
            rows(random, count // 2, 1 + 0.15 * random.normal(size=WIDTH))
        ):
            content = picture.getvalue() + random.bytes(8)
            (folder / str(label) / f"{index}.jpg").write_bytes(content)
            results.append(Encoded(digest_of(content), vector, False))
        if not (card := cache.card(DEFAULT_MODEL)):
            run(CLIPSEL, "embed", folder / "0" / "0.jpg", "-o", folder.with_suffix(".npy"))
            card = cache.card(DEFAULT_MODEL)
        cache.store_vectors(
            CachedEncoder(None, card, Settings(), cache).space("image", "cpu"), results
        )
    time.sleep(2)  # the cache does not trust the times of files that are younger
    return folder


def commands(folder, mask):
    first, second = sorted(folder.iterdir())[:2]
    return {
        "score": ("score", folder, "-o", mask),
        "compare --csv": ("compare", first, second, "-m", mask, "--csv"),
        "apply": ("apply", mask, first, second, "-o", mask.with_name("cut.npy")),
        "drift": ("drift", first, second),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=1_000_000, help="rows of stored vectors")
    largest, table = parser.parse_args().largest, []
    with scratch() as name:
        work, mask = Path(name), Path(name, "mask.json")
        inputs = {
            f"{n:,} float16 rows": lambda p, n=n: vector_classes(p, 2, n // 2)
            for n in (largest // 10, largest)
        }
        inputs |= {
            f"{n:,} cached pictures": lambda p, n=n: cached_pictures(p, n)
            for n in (largest // 500, largest // 100, largest // 10)
        }
        inputs |= {
            f"{n} classes x 50 rows": lambda p, n=n: vector_classes(p, n, 50) for n in (10, 100)
        }
        for place, (title, make) in enumerate(inputs.items()):
            found = commands(make(work / str(place)), mask)
            if "pictures" in title:
                run(CLIPSEL, *found["score"])  # the first run reads every file
            wanted = [c for c in found if "float16" in title or c != "apply"]
            table.append(
                {"input": title} | {c: run(CLIPSEL, *found[c], codes=(0, 1)) for c in wanted}
            )
    print_table("Whole processes", table)


if __name__ == "__main__":
    main()
