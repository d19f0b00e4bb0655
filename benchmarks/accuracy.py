"""Two classes at default settings: accuracy, and whether score's figures are honest."""

import numpy as np

import clipsel
from benchmarks import common

SIZES = {"8": 8, "8 and 90": (8, 90), "32": 32, "90": 90}


def trial(question, sizes, seed):
    if not (parts := common.split(question, sizes, seed)):
        return None
    train, test, truth = parts
    scored = clipsel.score(train, seed=seed)
    [reported] = scored.results
    predicted, probabilities = common.answers(scored.mask, test)
    achieved = common.accuracy(truth, predicted)
    low, high = reported.fitted.interval
    return {
        "clipsel": achieved,
        "cosine": common.cosine_accuracy(train, test, truth),
        **common.probe_accuracies("probe", train, test, truth),
        "k": reported.k,
        "before": reported.before.separation,
        "after": reported.after.separation,
        "reported": 100 * reported.fitted.accuracy,
        "covered": low <= achieved / 100 <= high,
        "answers": np.stack([probabilities, predicted == truth], axis=1),
    }


def main():
    arguments = common.data_parser(__doc__).parse_args()
    questions, rows = common.questions(arguments), []
    for name, sizes in SIZES.items():
        cases = [(each, sizes, seed) for each in questions for seed in range(arguments.splits)]
        if found := common.run_trials(trial, cases):
            error = common.calibration_error(*np.concatenate(found["answers"]).T)
            rows.append(
                {"examples": name}
                | {
                    each: f"{np.mean(found[each]):.1f}"
                    for each in ("cosine", "probe", "clipsel", "reported")
                }
                | {
                    "median k": f"{np.median(found['k']):g}",
                    "separation": " to ".join(
                        f"{np.mean(found[w]):.3f}" for w in ("before", "after")
                    ),
                    "interval covers": f"{np.mean(found['covered']):.0%}",
                    "calibration error": f"{error:.3f}",
                }
            )
    common.print_table(f"Balanced accuracy in %, {len(questions)} questions", rows)


if __name__ == "__main__":
    main()
