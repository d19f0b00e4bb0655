"""Whole processes with an empty vector cache, against an open_clip script and ONNX Runtime."""

import argparse
import os
import shutil
import sys
from itertools import product
from pathlib import Path

from benchmarks.common import print_table
from benchmarks.timing import CLIPSEL, fill, median, run, scratch, texts_in

PEERS = Path(__file__).with_name("peers")
PHOTOS, LARGE_PHOTOS, TEXTS, TUNING_ITEMS = 400, 40, 300, 32


def lines(path, source, count):
    path.write_text("\n".join(texts_in(source, count)) + "\n")
    return path


def peer(name, *arguments):
    return run(sys.executable, PEERS / f"{name}_script.py", *arguments)


def uncached(*arguments):
    run(CLIPSEL, "cache", "clear")
    return run(CLIPSEL, *arguments)


def race(name, source, sample, ours, work, repeats):
    """The peers get the settings that were fastest on the sample. The runs take turns."""
    output = work / "peer.npy"
    torch_best = (
        min(
            product((16, 64), (0, 1)),
            key=lambda s: float(peer("open_clip", sample, output, *s).output),
        )
        if sample
        else (1, 0)
    )
    onnx_best = (
        min((4, 16, 64), key=lambda b: float(peer("onnx", work, sample, output, b).output))
        if sample
        else 1
    )
    contenders = {
        "open_clip": lambda: peer("open_clip", source, output, *torch_best),
        "ONNX Runtime fp32": lambda: peer("onnx", work, source, output, onnx_best),
        "clipsel fp32": lambda: uncached(*ours, "--precision", "fp32"),
        "clipsel": lambda: uncached(*ours),
    }
    rounds = [[start() for start in contenders.values()] for _ in range(repeats)]
    runs = dict(zip(contenders, map(median, zip(*rounds, strict=True)), strict=True))
    stock, clipsel = runs["open_clip"], runs["clipsel"]
    return (
        {"case": name}
        | runs
        | {
            "times faster": f"{stock.seconds / clipsel.seconds:.1f}",
            "against its loop alone": f"{float(stock.output) / clipsel.seconds:.1f}"
            if sample
            else "",
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="a folder of ordinary photos")
    parser.add_argument("--texts", type=Path, required=True, help="a folder of .txt files")
    parser.add_argument("--large", type=Path, help="a folder of phone photos")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with scratch() as folder:
        work = Path(folder)
        photos, mask = fill(work / "photos", arguments.photos, PHOTOS), work / "mask.json"
        texts, export = lines(work / "texts.txt", arguments.texts, TEXTS), ("-o", work / "ours.npy")
        one = shutil.copy(next(photos.glob("a/*")), work)
        peer("onnx", work)
        first = [
            run(CLIPSEL, "embed", each, *export)
            for each in (one, lines(work / "one.txt", arguments.texts, 1))
        ]
        run(CLIPSEL, "embed", one, work / "one.txt", *export, "--precision", "fp32")
        run(CLIPSEL, "score", photos, "-o", mask)
        os.environ["HF_HUB_OFFLINE"] = "1"  # spares the peer its requests to the hub

        cases = {
            f"{PHOTOS} photos": (photos, fill(work / "few", arguments.photos, TUNING_ITEMS)),
            f"{len(texts.read_text().splitlines()):,} texts": (
                texts,
                lines(work / "few.txt", arguments.texts, TUNING_ITEMS),
            ),
        }
        if arguments.large:
            cases[f"{LARGE_PHOTOS} phone photos"] = (
                fill(work / "large", arguments.large, LARGE_PHOTOS),
            ) * 2
        rows = [
            race(name, *each, ("embed", each[0], *export), work, arguments.repeats)
            for name, each in cases.items()
        ]
        rows += [
            race(
                "compare one photo",
                one,
                None,
                ("compare", one, "-m", mask),
                work,
                arguments.repeats,
            )
        ]
        print_table("With an empty vector cache", rows)

        run(CLIPSEL, "embed", photos, *export)
        warm = {
            "import torch": (sys.executable, "-c", "import torch"),
            "score, 2 x 200": (CLIPSEL, "score", photos, "-o", mask),
            "score --report": (CLIPSEL, "score", photos, "-o", mask, "--report", work / "r.html"),
            "drift, 2 x 200": (CLIPSEL, "drift", photos / "a", photos / "b"),
            "compare, 400": (CLIPSEL, "compare", photos, "-m", mask),
            "--help": (CLIPSEL, "--help"),
            "a mistyped path": (CLIPSEL, "score", work / "absent", photos),
        }
        rows = [
            {"case": name, "": median(run(*c, codes=(0, 1, 2)) for _ in range(5))}
            for name, c in warm.items()
        ]
        rows += [
            {"case": f"first {kind}, with preparation", "": each}
            for kind, each in zip(("picture", "text"), first, strict=True)
        ]
        print_table("With cached vectors; and the first run", rows)


if __name__ == "__main__":
    main()
