"""How many true items are turned away as unrelated, and how many items of another kind."""

import logging
from pathlib import Path

import numpy as np

import clipsel
from benchmarks import common
from clipsel.settings import DEFAULT_MODEL


def turned_away(rows, **grounds):
    answers = clipsel.compare(rows, **grounds).answers
    return 100 * np.mean([each.answer == "unrelated" for each in answers])


def trial(classes, count, examples, others, seed):
    """With no examples, the classes' names are the label words."""
    logging.disable()
    names = np.random.default_rng(seed).permutation(list(classes)).tolist()
    if not (parts := common.split({c: classes[c] for c in names[:count]}, examples, seed)):
        return None
    train, test, _ = parts
    if examples:
        grounds = {"mask": clipsel.score(train, k=16, seed=seed).mask}
    else:
        labels = [name.replace("_", " ") for name in train]
        grounds = {"labels": labels, "modality": "image", "model": DEFAULT_MODEL}
    if left_out := [classes[name] for name in names[count:]]:
        others = others | {"its other classes": np.concatenate(left_out)[::5]}
    found = {"true items": test} | others
    return {name: turned_away(rows, **grounds) for name, rows in found.items()}


def main():
    parser = common.data_parser(__doc__)
    parser.add_argument("--unlike", nargs="+", type=Path, required=True, help="of other kinds")
    parser.add_argument("--classes", type=int, default=2, help="how many the mask has")
    parser.add_argument("--examples", type=int, nargs="+", default=[4, 8, 32, 90])
    arguments, rows = parser.parse_args(), []
    unlike = {
        path: clipsel.embed(path, max_per_class=1000).batch.vectors for path in arguments.unlike
    }
    for folder in arguments.folders:
        classes = common.load_classes(folder)
        others = {
            p.name: rows[:: 1 + len(rows) // 500] for p, rows in unlike.items() if p != folder
        }
        for examples in arguments.examples:
            cases = [
                (classes, arguments.classes, examples, others, s) for s in range(arguments.splits)
            ]
            if found := common.run_trials(trial, cases):
                figures = {name: f"{np.mean(values):.1f}" for name, values in found.items()}
                rows.append({"set": folder.name, "examples": examples} | figures)
    common.print_table("Turned away, in %", rows)


if __name__ == "__main__":
    main()
