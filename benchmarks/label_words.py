"""What the class names add as --label words. The folders should hold pictures or their vectors."""

import logging

import numpy as np

import clipsel
from benchmarks import common


def trial(question, examples, seed):
    logging.disable()
    if not (parts := common.split(question, examples, seed)):
        return None
    train, test, truth = parts
    figures = {}
    for name, labels in {
        "without": [],
        "with labels": [c.replace("_", " ") for c in train],
    }.items():
        found = clipsel.compare(test, examples=[train], labels=labels, seed=seed)
        figures[name] = common.accuracy(
            truth, [found.classes.index(a.nearest) for a in found.answers]
        )
    return figures


def main():
    arguments = common.data_parser(__doc__).parse_args()
    questions, rows = common.questions(arguments), []
    for examples in (2, 8, 32):
        cases = [(each, examples, seed) for each in questions for seed in range(arguments.splits)]
        found = common.run_trials(trial, cases)
        rows.append({"examples": examples} | {n: f"{np.mean(v):.1f}" for n, v in found.items()})
    common.print_table(f"Balanced accuracy in %, {len(questions)} questions", rows)


if __name__ == "__main__":
    main()
