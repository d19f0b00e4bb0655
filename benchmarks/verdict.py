"""How the reported accuracy varies with the seed, and how often a verdict is false."""

import numpy as np

import clipsel
from benchmarks import common

SEEDS = 6
NULL_SIZES = ((8, 8), (32, 32), (5, 190))


def seeds_trial(question, seed):
    if not (parts := common.split(question, 90, seed)):
        return None
    found = [clipsel.score(parts[0], seed=each).overall[0] for each in range(SEEDS)]
    return {
        "standard deviation over seeds": 100 * np.std([f.fitted.accuracy for f in found], ddof=1),
        "verdict changes, % of questions": 100 * (len({f.verdict for f in found}) > 1),
    }


def null_trial(rows, sizes, seed):
    """Both classes are drawn from one, so any skill is false."""
    first, second, _ = np.split(np.random.default_rng(seed).permutation(rows), np.cumsum(sizes))
    [found] = clipsel.score(first, second, seed=seed).overall
    return {
        "reported": 100 * found.fitted.accuracy,
        "verdicts of skill": 100 * (found.verdict != "indistinguishable"),
    }


def main():
    arguments = common.data_parser(__doc__).parse_args()
    questions = common.questions(arguments)
    found = common.run_trials(seeds_trial, [(each, 0) for each in questions])
    common.print_table("90 examples a class", [{n: f"{np.mean(v):.2f}" for n, v in found.items()}])
    pools, rows = [next(iter(each.values())) for each in questions] * arguments.splits, []
    for sizes in NULL_SIZES:
        cases = [(pool, sizes, seed) for seed, pool in enumerate(pools) if len(pool) >= sum(sizes)]
        if found := common.run_trials(null_trial, cases):
            figures = {name: f"{np.mean(values):.1f}" for name, values in found.items()}
            rows.append({"examples": " + ".join(map(str, sizes)), "trials": len(cases)} | figures)
    common.print_table("Meaningless labels, in %", rows)


if __name__ == "__main__":
    main()
