"""Embedding against the best peers, side by side: steady rates, one new item, and agreement.

SOURCE is a folder of photos, or of .txt files with a text on each line. Each peer runs at the
settings that were fastest on a part of the items. A peer's steady rate is that of its own loop.
clipsel's is that of the items that a whole process has more than one with a single item, so it
includes hashing and caching. The peers ignore EXIF turns, so turned photos lower clipsel's cosine.
"""

import argparse
import os
import sys
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from benchmarks.timing import CLIPSEL, fill, photos_in, run, scratch, texts_in
from clipsel.encoders.encoder import HUB_PREFIX, canonical_name
from clipsel.items import unit_rows

PEERS = Path(__file__).with_name("peers")


def peers(model, has_photos, work):
    """Return each peer's script, its settings in float32, and the settings to choose from."""
    if model.startswith(HUB_PREFIX + "sentence-transformers/"):
        name = model.removeprefix(HUB_PREFIX)
        tried = product((32, 128), [name], ("float32", "bfloat16"))
        return {"sentence": ((32, name, "float32"), list(tried))}
    tried = product((16, 64), (0, 2) if has_photos else [0], [model], ["cpu"], ["pure_bf16"])
    exact = 32, 0, model, "cpu", "fp32"
    found = {"open_clip": (exact, [exact, *tried])}
    for batch in (1, 4, 16) if has_photos else ():  # too close to choose among on a few items
        found[f"openvino {batch}"] = None, [(batch, model, work)]
    return found


def uncached(*arguments):
    run(CLIPSEL, "cache", "clear")
    return run(CLIPSEL, *arguments)


def inputs(source, count, work):
    """Write one item, a fifth of the items, and all of them."""
    counts = 1, count // 5, count
    if photos_in(source):
        return [fill(work / str(n), source, n) for n in counts]
    for n in counts:
        (work / f"{n}.txt").write_text("\n".join(texts_in(source, n)), encoding="utf-8")
    return [work / f"{n}.txt" for n in counts]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="SOURCE")
    parser.add_argument("--model", default="fast")
    parser.add_argument("--count", type=int, default=640)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    model = canonical_name(arguments.model)
    with scratch() as folder:
        work = Path(folder)
        one, some, many = inputs(arguments.source, arguments.count, work)

        def ours(source):
            return uncached("embed", source, "-o", work / "clipsel.npy", "--model", model)

        def peer(name, source, settings):
            script = PEERS / f"{name.split()[0]}_script.py"
            output = work / f"{name}.npy"
            return run(sys.executable, script, source, output, *settings)

        print(f"clipsel's first run, which prepares the model: {ours(one)}")
        os.environ["HF_HUB_OFFLINE"] = "1"  # spares the peers their requests to the hub
        best = {}
        for name, (exact, tried) in peers(model, one.is_dir(), work).items():
            if exact:
                peer(name, many, exact)
                stock = np.load(work / f"{name}.npy")
            best[name] = min(tried, key=lambda each: float(peer(name, some, each).output))

        singles, loops = ({name: [] for name in ("clipsel", *best)} for _ in range(2))
        for _ in range(arguments.repeats):  # the programs take turns
            singles["clipsel"].append(ours(one))
            loops["clipsel"].append(ours(many).seconds - singles["clipsel"][-1].seconds)
            for name, settings in best.items():
                singles[name].append(peer(name, one, (1, *settings[1:])))
                loops[name].append(float(peer(name, many, settings).output))
        rows = []
        for name, seconds in loops.items():
            cosines = (unit_rows(np.load(work / f"{name}.npy")) * stock).sum(1)
            row = {
                "program": name,
                "settings": " ".join(str(each) for each in best.get(name, ()) if each != work),
                "items a second": f"{len(stock) / np.median(seconds):,.1f}",
                "one new item": sorted(singles[name])[len(seconds) // 2],
                "cosine to float32: mean, least": f"{cosines.mean():.4f}, {cosines.min():.4f}",
            }
            rows.append(row)
    print_table(f"{model}, {len(stock):,} items", rows)


if __name__ == "__main__":
    main()
