"""Default vectors against stock open_clip: their cosines, and the answers that follow."""

import argparse
import sys
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import clipsel
from benchmarks import common
from benchmarks.timing import run

SCRIPT = Path(__file__).with_name("peers") / "open_clip_script.py"


def stock_vectors(source, model, scratch):
    run(sys.executable, SCRIPT, source, scratch, 16, 0, model)
    return np.load(scratch)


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
    parser.add_argument("--model", default="ViT-B-32-quickgelu/openai")
    parser.add_argument("--splits", type=int, default=10)
    arguments, rows = parser.parse_args(), []
    for folder in arguments.folders:
        with TemporaryDirectory() as work:
            default, fp32 = (
                common.load_classes(folder, model=arguments.model, precision=p)
                for p in ("auto", "fp32")
            )
            sources = {name: next(folder.glob(f"{name}.txt"), folder / name) for name in default}
            stock = {
                name: stock_vectors(path, arguments.model, Path(work, "v.npy"))
                for name, path in sources.items()
            }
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
