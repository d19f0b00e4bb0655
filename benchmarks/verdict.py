"""How the reported accuracy varies with the seed, and what random labels score."""

import numpy as np

import clipsel
from benchmarks import common

SEEDS = 6
NULL_SIZES = ((8, 8), (32, 32), (5, 190))
RANDOM_SHAPES = ((2, 4), (2, 30), (3, 5), (5, 11), (10, 8), (10, 30), (50, 4), (50, 30))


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
        "verdicts of skill": 100 * found.has_skill,
    }


def random_trial(rows, classes, count, seed):
    drawn = np.random.default_rng(seed).permutation(rows)[: classes * count]
    [found] = clipsel.score(*np.split(drawn, classes), seed=seed).overall
    return {
        "reported": 100 * found.fitted.accuracy,
        "verdicts of skill": 100 * found.has_skill,
    }


def random_labels(folder):
    """Small shapes get more runs, as each of theirs is noisier."""
    pool, rows = np.concatenate(list(common.load_classes(folder).values())), []
    for classes, count in RANDOM_SHAPES:
        runs = int(np.clip(60_000 / (classes**2 * count), 20, 1000))
        found = common.run_trials(random_trial, [(pool, classes, count, s) for s in range(runs)])
        row = {
            "classes x rows": f"{classes} x {count}",
            "runs": runs,
            "chance": f"{100 / classes:.1f}",
        }
        row |= {name: f"{np.mean(values):.1f}" for name, values in found.items()}
        rows.append(row | {"standard error": f"{np.std(found['reported']) / runs**0.5:.1f}"})
    common.print_table("Random labels, in %", rows)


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
    random_labels(arguments.folders[0])


if __name__ == "__main__":
    main()
