"""The mask of `find -o` on the next pile, and what answers that find did not ask for can bear.

Each source is a labelled data set. The true labels give the answers.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import f1_score

import clipsel
from benchmarks.common import print_table
from benchmarks.find import EXAMPLES, PAGES, answered, session_of

SHARE = 0.025
LARGEST_PILE = 2500
SMALLEST_CLASS = 100


def split(labels, name, random):
    """Return the rows of the examples, of a pile, and of later wanted and other items."""
    own = random.permutation(np.flatnonzero(labels == name))
    rest = random.permutation(np.flatnonzero(labels != name))
    others = min(LARGEST_PILE, len(rest) * 2 // 3)
    last = EXAMPLES + int(others * SHARE)
    pile = random.permutation(np.r_[own[EXAMPLES:last], rest[:others]])
    return own[:EXAMPLES], pile, own[last:][:400], rest[others:][:LARGEST_PILE]


def find_with(rows, examples, labels, asked, *, with_mask=False):
    with TemporaryDirectory() as folder:
        pile = Path(folder, "pile.npy")
        answers = Path(folder, "a.csv")
        np.save(pile, rows)
        lines = [f"{pile}:{row},{label},{asked}\n" for row, label in labels.items()]
        answers.write_text("item,label,asked\n" + "".join(lines))
        output = Path(folder, "mask.json") if with_mask else None
        return clipsel.find(pile, examples=examples, answers=answers, output=output)


def share_named(mask, rows):
    return np.mean([each.answer == "wanted" for each in clipsel.compare(rows, mask=mask).answers])


def covers(estimate, value):
    return estimate.interval[0] <= round(value, 4) <= estimate.interval[1]


def mask_trial(rows, truth, examples, later_wanted, later_others):
    session = session_of(rows, examples)
    _, matched = answered(session, truth, PAGES)
    unchecked = ~session.search().checked
    found = find_with(rows, examples, session.answers.labels, "yes", with_mask=True)
    # The next pile has the same share. All later wanted items count, for less noise.
    right = SHARE * share_named(found.mask, later_wanted)
    f1 = 2 * right / (right + share_named(found.mask, later_others) + SHARE)
    return {
        "the search's F1, unchecked": f1_score(truth[unchecked], matched[unchecked]),
        "the mask's F1, next pile": f1,
        "its stated F1": found.mask_f1.estimate,
        "that is off by": abs(found.mask_f1.estimate - f1),
        "that is covered": covers(found.mask_f1, f1),
    }


def list_trial(rows, truth, examples):
    lists = {
        "20 yeses and 40 noes": np.r_[np.flatnonzero(truth)[:20], np.flatnonzero(~truth)[:40]],
        "500 at random": np.arange(500),
    }
    figures = {}
    for name, listed in lists.items():
        found = find_with(rows, examples, {row: truth[row] for row in listed}, "")
        figures[f"{name}: a count is stated"] = found.count is not None
        if found.count:
            figures[f"{name}: it is covered"] = covers(found.count, truth.sum())
    return figures


def measure(source, arguments):
    batch = clipsel.embed(source, model=arguments.model).batch
    labels = np.array([item.label for item in batch.items])
    names, sizes = np.unique(labels, return_counts=True)
    names = np.setdiff1d(names[sizes >= SMALLEST_CLASS], arguments.skip)
    random = np.random.default_rng(arguments.seed)
    columns = defaultdict(list)
    for name in np.resize(random.permutation(names), arguments.piles):
        parts = split(labels, name, random)
        examples, rows, *later = (batch.vectors[part] for part in parts)
        truth = labels[parts[1]] == name
        figures = mask_trial(rows, truth, examples, *later) | list_trial(rows, truth, examples)
        for figure, value in figures.items():
            columns[figure].append(value)
    return {figure: f"{np.mean(values):.2f}" for figure, values in columns.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--skip", nargs="*", default=[], help="classes that are never wanted")
    parser.add_argument("--piles", type=int, default=6)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    for source in arguments.sources:
        figures = measure(source, arguments)
        print_table(source.stem, [{"": name, "mean": mean} for name, mean in figures.items()])
