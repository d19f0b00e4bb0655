"""Each model against an open_clip script: errors, steady speed, one new photo, and memory."""

import argparse
import sys
from pathlib import Path

import numpy as np

import clipsel
from benchmarks import common
from benchmarks.timing import CLIPSEL, OPEN_CLIP, fill, run, scratch, texts_in
from clipsel.encoders.card import canonical_name

PEER_BATCH = 16


def trial(classes, seed):
    figures = {}
    for examples in (8, 32):
        train, test, truth = common.split(classes, examples, seed)
        mask = clipsel.score(train, seed=seed).mask
        figures[examples] = 100 - common.accuracy(truth, common.answers(mask, test)[0])
    return figures


def errors(classes, splits):
    figures = common.run_trials(trial, [(classes, seed) for seed in range(splits)])
    return " / ".join(f"{np.mean(values):.1f}%" for values in figures.values())


def race(model, kind, one, many, count, work):
    """clipsel's steady rate is that of the items after the first. The peer times its own loop."""

    def ours(source):
        run(CLIPSEL, "cache", "clear")
        return run(CLIPSEL, "embed", source, "-o", work / "ours.npy", "--model", model)

    def peer(source):
        offline = "env", "HF_HUB_OFFLINE=1"  # spares it the requests to the hub
        options = work / "peer.npy", PEER_BATCH, 0, model
        return run(*offline, sys.executable, OPEN_CLIP, source, *options)

    first, single, several = ours(one), ours(one), ours(many)
    our_rate = (count - 1) / (several.seconds - single.seconds)
    peer_single, peer_several = peer(one), peer(many)
    peer_rate = count / float(peer_several.output)
    return {
        "side": kind,
        "preparation": first,
        "a second": f"{our_rate:.1f} against {peer_rate:.1f}: {our_rate / peer_rate:.1f} times",
        "one item": f"{single} against {peer_single}",
        "memory for many": f"{several.megabytes:,.0f} MB",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--photos", type=Path, required=True, help="with classes as subfolders")
    parser.add_argument("--texts", type=Path, required=True, help="with classes as .txt files")
    parser.add_argument("--count", type=int, default=64, help="photos to time; 4 times the texts")
    parser.add_argument("--splits", type=int, default=20, help="0 leaves the errors out")
    arguments = parser.parse_args()
    for model in map(canonical_name, arguments.models):
        with scratch() as folder:
            work, count = Path(folder), arguments.count
            photos = [fill(work / str(n), arguments.photos, n) for n in (1, count)]
            texts = [work / "one.txt", work / "many.txt"]
            for path, n in zip(texts, (1, 4 * count), strict=True):
                path.write_text("\n".join(texts_in(arguments.texts, n)), encoding="utf-8")
            rows = [
                race(model, "photos", *photos, count, work),
                race(model, "texts", *texts, 4 * count, work),
            ]
            for row, source in zip(rows, (arguments.photos, arguments.texts), strict=True):
                if arguments.splits:
                    classes = common.load_classes(source, model=model)
                    row["errors with 8 / 32 examples"] = errors(classes, arguments.splits)
        common.print_table(model, rows)


if __name__ == "__main__":
    main()
