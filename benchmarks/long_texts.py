"""Accuracy on long texts: clipsel's mean of windows, against open_clip's first window."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import clipsel
from benchmarks import common
from benchmarks.timing import OPEN_CLIP, run

EXAMPLES = 32


def stock_classes(folder, names, model):
    classes = {}
    with TemporaryDirectory() as work:
        for name in names:
            output = Path(work, "v.npy")
            run(sys.executable, OPEN_CLIP, folder / f"{name}.txt", output, 16, 0, model)
            classes[name] = np.load(output)
    return classes


def trial(versions, seed):
    figures = {}
    for name, classes in versions.items():
        train, test, truth = common.split(classes, EXAMPLES, seed)
        mask = clipsel.score(train, seed=seed).mask
        figures[name] = common.accuracy(truth, common.answers(mask, test)[0])
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="of .txt classes, a text a line")
    parser.add_argument("--model", default="ViT-B-32/openai")
    parser.add_argument("--splits", type=int, default=20)
    arguments = parser.parse_args()
    rows = []
    for folder in arguments.folders:
        whole = common.load_classes(folder, model=arguments.model)
        versions = {"first window": stock_classes(folder, whole, arguments.model), "all": whole}
        figures = common.run_trials(trial, [(versions, seed) for seed in range(arguments.splits)])
        row = {"set": folder.name, "texts": sum(map(len, whole.values()))}
        rows.append(row | {name: f"{np.mean(values):.1f}" for name, values in figures.items()})
    common.print_table(arguments.model, rows)


if __name__ == "__main__":
    main()
