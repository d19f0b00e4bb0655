"""Whole processes on stored vectors: `score`, against LogisticRegressionCV."""

import argparse
import sys
from pathlib import Path

import numpy as np

from benchmarks import common
from benchmarks.timing import CLIPSEL, median, run, scratch

PEER = Path(__file__).with_name("peers") / "probe_script.py"
IN_PYTHON = "import sys, clipsel; clipsel.score(sys.argv[1], output=sys.argv[2])"


def race(vectors, mask, repeats):
    contenders = {
        "LogisticRegressionCV": (sys.executable, PEER, vectors),
        "on one thread": ("env", "OMP_NUM_THREADS=1", sys.executable, PEER, vectors),
        "clipsel score": (CLIPSEL, "score", vectors, "-o", mask),
        "clipsel.score": (sys.executable, "-c", IN_PYTHON, vectors, mask),
    }
    rounds = [[run(*command) for command in contenders.values()] for _ in range(repeats)]
    return dict(zip(contenders, map(median, zip(*rounds, strict=True)), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path, help="data sets of many classes")
    parser.add_argument("--examples", type=int, nargs="+", required=True, help="for each source")
    parser.add_argument("--repeats", type=int, default=3)
    arguments, table = parser.parse_args(), []
    for source, examples in zip(arguments.sources, arguments.examples, strict=True):
        classes = common.load_classes(source, max_per_class=examples)
        rows, labels = common.stacked(classes.values())
        with scratch() as folder:
            vectors = Path(folder, "vectors.npz")
            np.savez(vectors, embeddings=rows, labels=labels)
            found = race(vectors, Path(folder, "mask.json"), arguments.repeats)
        table.append({"set": source.name, "classes": len(classes), "examples": examples} | found)
    common.print_table("Whole processes", table)


if __name__ == "__main__":
    main()
