"""Whether score's figure holds for new objects, on the magnetic tiles of Huang et al.

Each tile was photographed at six exposures. Score is not told which pictures show one tile.
"""

import argparse
import re
from pathlib import Path

import numpy as np

import clipsel
from benchmarks import common

LARGEST_STEP = 700  # between the numbers in the names of one tile's pictures


def tile_numbers(paths):
    numbers = np.array([int(re.search(r"num_(\d+)", path.name)[1]) for path in paths])
    ordered = np.sort(numbers)
    tile_starts = ordered[1:][np.diff(ordered) > LARGEST_STEP]
    return np.searchsorted(tile_starts, numbers, side="right")


def trial(rows, labels, tiles, most, seed):
    """Score whole tiles, up to `most` pictures of a class, and test on a third of the tiles."""
    random = np.random.default_rng(seed)
    count = tiles.max() + 1
    is_new = random.permutation(count)[tiles] < count // 3
    if set(labels[is_new]) != set(labels[~is_new]):  # the two figures must be of the same classes
        return None
    train = {}
    for name in np.unique(labels).tolist():
        own = np.flatnonzero(~is_new & (labels == name))
        by_tile = np.argsort(random.permutation(count)[tiles[own]], kind="stable")
        train[name] = rows[own[by_tile[:most]]]
    scored = clipsel.score(train, seed=seed)
    answers = clipsel.compare(rows[is_new], mask=scored.mask).answers
    return {
        "reported": 100 * scored.overall[0].fitted.accuracy,
        "on new tiles": common.accuracy(labels[is_new], [each.nearest for each in answers]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the one with MT_Blowhole and the others")
    parser.add_argument("--examples", type=int, nargs="+", default=[32, 80, 1000])
    parser.add_argument("--splits", type=int, default=24)
    arguments = parser.parse_args()

    paths = sorted(arguments.folder.glob("MT_*/Imgs/*.jpg"))
    rows = clipsel.embed(*paths).batch.vectors
    labels = np.array([path.parents[1].name for path in paths])
    tiles = tile_numbers(paths)
    table = []
    for most in arguments.examples:
        cases = [(rows, labels, tiles, most, seed) for seed in range(arguments.splits)]
        found = common.run_trials(trial, cases)
        table.append({"examples": most} | {n: f"{np.mean(v):.1f}" for n, v in found.items()})
    common.print_table("Balanced accuracy, in %", table)


if __name__ == "__main__":
    main()
