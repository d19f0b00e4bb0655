"""Made-up piles of several kinds, and a person who names their items."""

import tempfile

import numpy as np

from clipsel.finding.pile import Pile
from clipsel.sorting.groups import find_groups
from clipsel.sorting.sorter import Sorter
from tests.helpers import unit
from tests.piles import lines_of, row_of, write_lines

NAMES = "cat", "dog", "fox", "owl", "eel"


def made_up_kinds(seed=0, size=600, gap=1.8, shares=(0.35, 0.3, 0.2, 0.1, 0.05), layout=99):
    """A pile's rows and their kinds. A few directions vary in all kinds alike."""
    random = np.random.default_rng(seed)
    places = np.random.default_rng(layout)
    truth = random.choice(len(shares), size, p=shares)
    rows = random.normal(size=(size, 64)) * np.geomspace(1, 0.3, 64)
    rows += gap * unit(places.normal(size=(len(shares), 64)))[truth]
    return unit(rows + 3).astype(np.float32), truth


def stored_kinds(**options):
    rows, truth = made_up_kinds(**options)
    np.save("pile.npy", rows)
    return np.array(NAMES)[truth]


def name_all(truth, path="a.csv"):
    """Fill in the blank rows, as a person would in a spreadsheet."""
    lines = lines_of(path)
    for line in lines:
        line["label"] = line["label"] or truth[row_of(line["item"])]
    write_lines(lines, path)


def sorter_after(rows, said, pages):
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the pile keeps it)
    file.write(rows.tobytes())
    pile = Pile(file, len(rows), rows[:0])
    sorter = Sorter(pile, find_groups(pile), {}, ())
    for _ in range(pages):
        labels = {**sorter.labels, **{row: said[row] for row in sorter.questions(20)}}
        sorter = Sorter(pile, sorter.groups, labels, list(labels))
    return sorter
