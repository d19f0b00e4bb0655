"""Finding flipped labels, beside cleanlab; and --label-next, beside choosing at random."""

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.model_selection import cross_val_predict

import clipsel
from benchmarks import common

FLIPPED_SHARE = 0.05
FIRST_LABELS, STEP, BUDGETS, POOL = 4, 8, (16, 32, 64, 128), 100


def by_class(rows, labels):
    return {str(label): rows[labels == label] for label in (0, 1)}


def flip_trial(question, seed):
    """The share of flipped labels among as many top suspects as there are flips."""
    rows, labels = common.stacked(question.values())
    flipped = np.random.default_rng(seed).permutation(len(rows))[: round(FLIPPED_SHARE * len(rows))]
    labels[flipped] ^= 1
    suspects = clipsel.score(by_class(rows, labels), seed=seed).overall[0].suspects
    found = [
        np.flatnonzero(labels == int(s.label))[int(s.item.rpartition(":")[2])] for s in suspects
    ]
    rankings = {"clipsel": found}
    for strength in common.STRENGTHS:
        held_out = cross_val_predict(
            common.probe(strength), rows, labels, cv=8, method="predict_proba"
        )
        rankings["cleanlab", strength] = get_label_quality_scores(labels, held_out).argsort()
    return {
        name: 100 * np.isin(flipped, top[: len(flipped)]).mean() for name, top in rankings.items()
    }


def learning_trial(question, seed):
    if not (parts := common.split(question, POOL, seed)):
        return None
    pool, test, truth = parts
    rows, labels = common.stacked(pool.values())
    figures = {}
    for method in ("random", "label-next"):
        known, random = np.arange(len(rows)) % POOL < FIRST_LABELS, np.random.default_rng(seed)
        while True:
            mask = clipsel.score(by_class(rows[known], labels[known]), seed=seed).mask
            if known.sum() in BUDGETS:
                figures[f"{method} {known.sum()}"] = common.accuracy(
                    truth, common.answers(mask, test)[0]
                )
            if known.sum() >= max(BUDGETS):
                break
            unknown = random.permutation(np.flatnonzero(~known))
            if method == "random":
                known[unknown[: known.sum()]] = True
            else:
                named = clipsel.compare(rows[unknown], mask=mask, label_next=STEP).label_next
                known[unknown[[int(each.item.rpartition(":")[2]) for each in named]]] = True
    return figures


def main():
    arguments = common.data_parser(__doc__).parse_args()
    cases = [
        (each, seed) for each in common.questions(arguments) for seed in range(arguments.splits)
    ]
    found = common.run_trials(flip_trial, cases)
    common.print_table(
        "Top suspects that were flipped, %", [{n: f"{np.mean(v):.1f}" for n, v in found.items()}]
    )
    if found := common.run_trials(learning_trial, cases):
        rows = [
            {"": method}
            | {f"{n} labels": f"{np.mean(found[f'{method} {n}']):.1f}" for n in BUDGETS}
            for method in ("random", "label-next")
        ]
        common.print_table("Balanced accuracy in %", rows)


if __name__ == "__main__":
    main()
