"""Default vectors against stock open_clip: their cosines, and the answers that follow."""

import argparse
import sys
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import clipsel
from benchmarks import common
from benchmarks.timing import OPEN_CLIP, run


def stock_classes(folder, names, model):
    classes = {}
    with TemporaryDirectory() as work:
        for name in names:
            source, output = next(folder.glob(f"{name}.txt"), folder / name), Path(work, "v.npy")
            run(sys.executable, OPEN_CLIP, source, output, 16, 0, model)
            classes[name] = np.load(output)
    return classes


def trial(default, exact, seed):
    """Accuracy with the mask and the queries each from default or from stock vectors."""
    splits = [common.split(each, 32, seed) for each in (default, exact)]
    if not all(splits):
        return None
    (default_train, default_test, truth), (exact_train, exact_test, _) = splits
    masks = [clipsel.score(train, seed=seed).mask for train in (default_train, exact_train)]
    cases = {
        "stock": (masks[1], exact_test),
        "default": (masks[0], default_test),
        "default mask on stock": (masks[0], exact_test),
    }
    return {name: common.accuracy(truth, common.answers(*case)[0]) for name, case in cases.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", nargs="+", type=Path, help="of plain RGB or grey pictures, or of .txt classes"
    )
    parser.add_argument("--model", default="ViT-B-32/openai")
    parser.add_argument("--splits", type=int, default=10)
    arguments, rows = parser.parse_args(), []
    for folder in arguments.folders:
        default, fp32 = (
            common.load_classes(folder, model=arguments.model, precision=precision)
            for precision in ("auto", "fp32")
        )
        stock = stock_classes(folder, default, arguments.model)
        row = {"set": folder.name, "items": sum(map(len, stock.values()))}
        for name, found in {"default": default, "fp32": fp32}.items():
            cosines = np.concatenate([(found[c] * stock[c]).sum(1) for c in stock])
            row[f"{name}: mean / least cosine"] = f"{cosines.mean():.5f} / {cosines.min():.5f}"
        cases = [
            ({c: default[c] for c in pair}, {c: stock[c] for c in pair}, seed)
            for pair in combinations(stock, 2)
            for seed in range(arguments.splits)
        ]
        rows.append(
            row | {n: f"{np.mean(v):.2f}" for n, v in common.run_trials(trial, cases).items()}
        )
    common.print_table(arguments.model, rows)


if __name__ == "__main__":
    main()
