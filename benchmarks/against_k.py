"""Accuracy against the number of dimensions, for clipsel and other selectors."""

import numpy as np
import pandas as pd
from mrmr import mrmr_classif
from sklearn.feature_selection import RFE, SelectKBest
from sklearn.preprocessing import scale

import clipsel
from benchmarks import common

SIZES = (8, 16, 32, 64)
EXAMPLES = (32, 90)
METHODS = ("clipsel", "top RDD", "top RDD, cosine rule", "SelectKBest", "mRMR", "RFE")


def trial(question, examples, seed):
    if not (parts := common.split(question, examples, seed)):
        return None
    train, test, truth = parts
    rows, labels = common.stacked(train.values())
    mrmr = mrmr_classif(
        pd.DataFrame(rows), pd.Series(labels), max(SIZES), n_jobs=1, show_progress=False
    )
    figures = common.probe_accuracies("probe", train, test, truth)
    standard, kept = scale(rows), np.arange(rows.shape[1])
    for k in reversed(SIZES):  # RFE goes on from the last size, one feature at a time
        kept = kept[
            RFE(common.probe(0.03)[-1], n_features_to_select=k)
            .fit(standard[:, kept], labels)
            .support_
        ]
        best = SelectKBest(k=k).fit(rows, labels).get_support()
        for name, columns in {"SelectKBest": best, "mRMR": mrmr[:k], "RFE": kept}.items():
            figures |= common.probe_accuracies(f"{name} {k}", train, test, truth, columns)
        masks = [clipsel.score(train, k=k, select=each, seed=seed).mask for each in ("auto", "top")]
        for name, mask, rule in zip(
            METHODS, [*masks, masks[1]], ("fitted", "fitted", "cosine"), strict=False
        ):
            figures[f"{name} {k}"] = common.accuracy(
                truth, common.answers(mask, test, rule=rule)[0]
            )
    return figures


def main():
    arguments = common.data_parser(__doc__).parse_args()
    questions = common.questions(arguments)
    for examples in EXAMPLES:
        cases = [(each, examples, seed) for each in questions for seed in range(arguments.splits)]
        if found := common.run_trials(trial, cases):
            rows = [
                {"": method} | {f"k = {k}": f"{np.mean(found[f'{method} {k}']):.1f}" for k in SIZES}
                for method in METHODS
            ]
            common.print_table(f"{examples} examples a class, {len(questions)} questions", rows)


if __name__ == "__main__":
    main()
