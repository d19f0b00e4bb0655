"""Accuracy against the number of dimensions, for clipsel and other selectors."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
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
    parser = common.data_parser(__doc__)
    parser.add_argument("--plot", help="a picture file to write")
    arguments = parser.parse_args()
    questions, figure = common.questions(arguments), Figure((9, 3.6), layout="constrained")
    for examples, axes in zip(EXAMPLES, figure.subplots(1, len(EXAMPLES)), strict=True):
        cases = [(each, examples, seed) for each in questions for seed in range(arguments.splits)]
        if not (found := common.run_trials(trial, cases)):
            continue
        rows = []
        for method in METHODS:
            means = [np.mean(found[f"{method} {k}"]) for k in SIZES]
            axes.plot(SIZES, means, "o-", label=method, linewidth=2.5 if method == "clipsel" else 1)
            rows.append(
                {"": method} | {f"k = {k}": f"{m:.1f}" for k, m in zip(SIZES, means, strict=True)}
            )
        axes.axhline(
            np.mean(found["probe"]), color="black", linestyle="--", label="probe, all dimensions"
        )
        axes.set(
            xscale="log",
            xlabel="k",
            ylabel="balanced accuracy, %",
            title=f"{examples} examples a class",
        )
        axes.set_xticks(SIZES, list(map(str, SIZES)))
        axes.minorticks_off()
        common.print_table(f"{examples} examples a class, {len(questions)} questions", rows)
    if arguments.plot:
        entries = figure.axes[0].get_legend_handles_labels()
        figure.legend(*entries, loc="outside right center", fontsize=8, frameon=False)
        figure.savefig(arguments.plot, dpi=110)


if __name__ == "__main__":
    main()
