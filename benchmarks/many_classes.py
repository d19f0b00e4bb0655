"""All the classes of each folder at once, with 32 examples of each."""

import numpy as np

import clipsel
from benchmarks import common


def trial(classes, seed):
    if not (parts := common.split(classes, 32, seed)):
        return None
    train, test, truth = parts
    scored = clipsel.score(train, seed=seed)
    return {
        "cosine": common.cosine_accuracy(train, test, truth),
        **common.probe_accuracies("probe", train, test, truth),
        "clipsel": common.accuracy(truth, common.answers(scored.mask, test)[0]),
        "reported": 100 * scored.overall[0].fitted.accuracy,
        "median k": np.median([pair.k for pair in scored.results]),
    }


def main():
    arguments, rows = common.data_parser(__doc__).parse_args(), []
    for folder in arguments.folders:
        classes = common.load_classes(folder)
        found = common.run_trials(trial, [(classes, seed) for seed in range(arguments.splits)])
        figures = {name: f"{np.mean(values):.1f}" for name, values in found.items()}
        rows.append({"set": folder.name, "classes": len(classes)} | figures)
    common.print_table("Balanced accuracy in %", rows)


if __name__ == "__main__":
    main()
