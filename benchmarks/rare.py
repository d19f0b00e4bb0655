"""One class against all others, in batches where it is rare: are answers and counts honest?

A label such as joy|love makes an item one of both classes.
"""

import logging
from collections import defaultdict

import numpy as np
from joblib import Parallel, delayed

import clipsel
from benchmarks import common
from clipsel.fit.examples import Examples
from clipsel.fit.masks import fit_mask
from clipsel.settings import Settings

EXAMPLES = ((8, 8), (32, 32), (32, 300), (100, 3000))  # of the wanted class, and of the rest
SHARES = (0.02, 0.1, 0.5)
LEAST_WANTED = 90
LEAST_BATCH = 100
MOST_REST = 5000
WAYS = ("default", "auto", "given")


def trial(wanted, rest, seed):
    logging.disable()
    wanted = np.random.default_rng(seed).permutation(wanted)
    rest = np.random.default_rng(seed).permutation(rest)
    found = {}
    for own, others in EXAMPLES:
        new = wanted[own:]
        new_rest = rest[others : others + MOST_REST]
        if min(len(new), len(new_rest)) < LEAST_BATCH / 2:
            continue
        rows = np.concatenate([wanted[:own], rest[:others]])
        examples = Examples.of_rows("vector", rows, ["wanted"] * own + ["rest"] * others, seed)
        mask, _ = fit_mask(examples, Settings(seed=seed), None)
        for share in SHARES:
            count = min(len(new), int(len(new_rest) * share / (1 - share)))
            rows = np.concatenate([new[:count], new_rest[: int(count * (1 - share) / share)]])
            if len(rows) >= LEAST_BATCH:
                found[others, share] = tallies(rows, count, mask)
    return found


def tallies(rows, count, mask):
    """The first `count` rows are the wanted ones."""
    found = {"wanted": count}
    for way, shares in zip(WAYS, (None, "auto", {"wanted": count / len(rows)}), strict=True):
        result = clipsel.compare(rows, mask=mask, shares=shares)
        named = np.array([answer.answer == "wanted" for answer in result.answers])
        found[f"{way} named"] = named.sum()
        found[f"{way} right"] = named[:count].sum()
        found[f"{way} claimed"] = np.array([each.probability for each in result.answers]) @ named
        if way == "default":
            related = sum(answer.answer != "unrelated" for answer in result.answers[:count])
            estimate = (result.counts or {}).get("wanted")
            found["rare"] = any(each.label == "wanted" for each in result.rare)
            found["shifted"] = result.shifted
            found["counted"] = estimate is not None
            found["covered"] = (
                bool(estimate) and estimate.interval[0] <= related <= estimate.interval[1]
            )
    return found


def summary(trials):
    total = {name: sum(each[name] for each in trials) for name in trials[0]}
    row = {"batches": len(trials)}
    for way in WAYS:
        named = max(1, total[f"{way} named"])
        claimed = 100 * total[f"{way} claimed"] / named
        right = 100 * total[f"{way} right"] / named
        found = 100 * total[f"{way} right"] / total["wanted"]
        row[f"{way}: claimed / right / found"] = f"{claimed:.0f} / {right:.0f} / {found:.0f}"
    for name in ("rare", "shifted", "counted"):
        row[name] = f"{100 * total[name] / len(trials):.0f}"
    row["covers"] = f"{100 * total['covered'] / total['counted']:.0f}" if total["counted"] else ""
    return row


def cases(folder, count):
    """Yield the rows of a class, those of all others, and a seed."""
    classes = common.load_classes(folder)
    sizes = defaultdict(int)
    for label, rows in classes.items():
        for name in label.split("|"):
            sizes[name] += len(rows)
    total = sum(map(len, classes.values()))
    names = [name for name, size in sizes.items() if LEAST_WANTED <= size < total / 2]
    chosen = np.resize(np.random.default_rng(1).permutation(sorted(names)), count)
    for seed, name in enumerate(chosen, 100):
        wanted = [rows for label, rows in classes.items() if name in label.split("|")]
        rest = [rows for label, rows in classes.items() if name not in label.split("|")]
        yield np.concatenate(wanted), np.concatenate(rest), seed


def main():
    arguments = common.data_parser(__doc__).parse_args()
    cells = defaultdict(list)
    for folder in arguments.folders:
        trials = (delayed(trial)(*case) for case in cases(folder, arguments.splits))
        for found in Parallel(-1)(trials):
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
