"""One class against all others, in batches where it is rare: are answers and counts honest?"""

import logging
from collections import defaultdict

import numpy as np
from joblib import Parallel, delayed

import clipsel
from benchmarks import common

EXAMPLES = ((8, 8), (32, 32), (32, 300))  # of the wanted class, and of the rest
SHARES = (0.02, 0.1, 0.5)
LEAST_WANTED, MOST_REST = 90, 3000


def trial(wanted, rest, seed):
    logging.disable()
    wanted, rest = (np.random.default_rng(seed).permutation(rows) for rows in (wanted, rest))
    found = {}
    for own, others in EXAMPLES:
        examples = {"wanted": wanted[:own], "rest": rest[:others]}
        mask = clipsel.score(examples, seed=seed).mask
        for share in SHARES:
            new, new_rest = wanted[32:], rest[300 : 300 + MOST_REST]
            count = min(len(new), int(len(new_rest) * share / (1 - share)))
            rows = np.concatenate([new[:count], new_rest[: int(count * (1 - share) / share)]])
            if len(rows) >= 200:
                found[others, share] = tallies(rows, count, mask)
    return found


def tallies(rows, count, mask):
    """The first `count` rows are the wanted ones."""
    result, found = clipsel.compare(rows, mask=mask), {}
    for when, each in (("", result), ("even ", clipsel.compare(rows, mask=mask, shares="even"))):
        named = np.array([answer.answer == "wanted" for answer in each.answers])
        claimed = np.array([answer.probability for answer in each.answers]) @ named
        found |= {f"{when}named": named.sum(), f"{when}right": named[:count].sum()}
        found[f"{when}claimed"] = claimed
    estimate = result.counts and result.counts["wanted"]
    guess = estimate.estimate if estimate else found["named"]
    return found | {
        "found": found["right"] / count,
        "changed": estimate is not None,
        "covered": estimate.interval[0] <= count <= estimate.interval[1] if estimate else np.nan,
        "error": abs(np.log(max(1, guess) / count)),
    }


def summary(trials):
    column = {name: np.array([each[name] for each in trials], float) for name in trials[0]}

    def claimed_and_right(when):
        named = max(1, column[f"{when}named"].sum())
        return " / ".join(
            f"{100 * column[when + n].sum() / named:.0f}" for n in ("claimed", "right")
        )

    covered = column["covered"][column["changed"] > 0]
    return {
        "batches": len(trials),
        "--shares even: claimed / right": claimed_and_right("even "),
        "claimed / right": claimed_and_right(""),
        "named": f"{100 * column['found'].mean():.0f}",
        "found uneven": f"{100 * column['changed'].mean():.0f}",
        "interval covers": f"{100 * covered.mean():.0f}" if len(covered) else "",
        "count is off by": f"{np.exp(np.median(column['error'])):.2f}",
    }


def main():
    arguments, cells = common.data_parser(__doc__).parse_args(), defaultdict(list)
    for folder in arguments.folders:
        classes = common.load_classes(folder)
        total = sum(map(len, classes.values()))
        names = [name for name, rows in classes.items() if LEAST_WANTED <= len(rows) < total / 2]
        names = np.resize(np.random.default_rng(1).permutation(names), arguments.splits)
        rests = (np.concatenate([r for c, r in classes.items() if c != name]) for name in names)
        cases = zip((classes[name] for name in names), rests, range(100, 10**6), strict=False)
        for found in Parallel(-1)(delayed(trial)(*case) for case in cases):
            for cell, figures in found.items():
                cells["all", *cell].append(figures)
                cells[folder.stem, *cell].append(figures)
    rows = [
        {"set": name, "examples of the rest": others, "share": f"{share:.0%}"} | summary(trials)
        for (name, others, share), trials in sorted(cells.items())
    ]
    common.print_table("In %", rows)


if __name__ == "__main__":
    main()
