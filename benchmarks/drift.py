"""Drift's false alarms and power, beside a classifier two-sample test."""

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

import clipsel
from benchmarks import common

ALPHA = 0.01
# (reference size, new size, share of the new items from the neighbouring class)
CASES = [
    (100, 100, 0),
    (170, 30, 0),
    (30, 170, 0),
    (100, 100, 0.1),
    (100, 100, 0.2),
    (200, 200, 0),
    (200, 200, 0.2),
]


def trial(question, sizes, share, seed):
    random = np.random.default_rng(seed)
    own, neighbour = list(question.values())[:: (-1) ** seed]
    mixed = round(share * sizes[1])
    if len(own) < sum(sizes) - mixed or len(neighbour) < mixed:
        return None
    reference, new = np.split(random.permutation(own)[: sum(sizes) - mixed], [sizes[0]])
    new = random.permutation(np.concatenate([new, random.permutation(neighbour)[:mixed]]))
    rows, sides = common.stacked([reference, new])
    held_out = cross_val_predict(common.probe(0.003), rows, sides, method="decision_function")
    found = clipsel.drift(reference, new, alpha=ALPHA, seed=seed)
    return {"clipsel": found.drift, "classifier": roc_auc_score(sides, held_out)}


def main():
    arguments = common.data_parser(__doc__).parse_args()
    questions = common.questions(arguments)
    rows = []
    thresholds = {}
    repeated = [question for question in questions for _ in range(arguments.splits)]
    for *sizes, share in CASES:
        cases = [(q, sizes, share, seed) for seed, q in enumerate(repeated)]
        found = common.run_trials(trial, cases)
        if found:
            if not share:  # the classifier's threshold is set to give the same false-alarm rate
                thresholds[tuple(sizes)] = np.quantile(found["classifier"], 1 - ALPHA)
            alarms = np.array(found["classifier"]) > thresholds.get(tuple(sizes), np.inf)
            rows.append(
                {
                    "reference + new": " + ".join(map(str, sizes)),
                    "admixture": f"{share:.0%}",
                    "trials": len(alarms),
                    "clipsel": f"{np.mean(found['clipsel']):.1%}",
                    "classifier": f"{alarms.mean():.1%}",
                }
            )
    common.print_table(f"Alarms at alpha {ALPHA}", rows)


if __name__ == "__main__":
    main()
