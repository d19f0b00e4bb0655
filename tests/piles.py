"""Made-up piles whose truth is known, and a person who answers questions about them."""

import csv
import io
import tempfile
from pathlib import Path

import numpy as np

from clipsel.finding.answers import Answers, Change
from clipsel.finding.pile import Pile
from clipsel.finding.session import Session
from clipsel.items import Item
from clipsel.log import RunLog
from tests.helpers import unit


def made_up(seed=0, size=1500, wanted=45, gap=3.6):
    """A pile's rows, flags for the wanted ones, and 8 examples. A few directions vary widely."""
    random = np.random.default_rng(seed)
    layout = np.random.default_rng(99)
    truth = random.permutation(size) < wanted
    rows = random.normal(size=(size + 8, 64))
    rows += random.normal(size=(size + 8, 4)) @ layout.normal(0, 0.6, (4, 64))
    rows[np.r_[truth, [True] * 8]] += gap * unit(layout.normal(size=64))
    rows = unit(rows + 3).astype(np.float32)
    return rows[:size], truth, rows[size:]


def stored(rows, truth, examples):
    np.save("pile.npy", rows)
    np.save("cans.npy", examples)
    return truth


def row_of(name):
    return int(name.rpartition(":")[2])


def lines_of(path="a.csv"):
    return list(csv.DictReader(io.StringIO(Path(path).read_text("utf-8-sig"))))


def write_lines(lines, path="a.csv"):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, lines[0])
        writer.writeheader()
        writer.writerows(lines)


def fill_in(said, words=("no", "yes"), path="a.csv"):
    lines = lines_of(path)
    write_lines([line | {"label": words[int(said[row_of(line["item"])])]} for line in lines], path)


def answers_in_memory(rows, examples):
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the pile keeps it)
    file.write(rows.tobytes())
    return Answers([Item("", "", "vector")] * len(rows), Pile(file, len(rows), examples), None)


def session_of(rows, examples):
    return Session(answers_in_memory(rows, examples), 0.0)


def answered(session, said, pages):
    """Answer more pages of questions. Returns the result, and flags for its matches."""
    for _ in range(pages):
        rows = session.questions(20)
        session.answers.ask(rows)
        session.answers.save({row: Change("", "yes" if said[row] else "no") for row in rows})
    return session.found(RunLog()), np.isin(np.arange(len(said)), session.matches())
