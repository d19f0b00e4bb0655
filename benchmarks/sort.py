"""`clipsel sort` against logistic regression with uncertainty sampling.

The true labels give the answers, twenty at a time. Every other pile is uneven: its largest kind is
four times its smallest. A set of more than ten kinds gives each pile eight of them.
`--masks` judges the masks of `-o` on new rows instead, and `--speed` times the command and a page.
"""

import argparse
import csv
import os
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

import clipsel
from benchmarks.common import load_classes, print_table, stacked
from benchmarks.timing import CLIPSEL, run
from clipsel.finding.answers import Answers, Change
from clipsel.finding.pile import Pile
from clipsel.items import Item, unit_rows
from clipsel.sorting.groups import find_groups
from clipsel.sorting.session import Session
from clipsel.sorting.sorter import Sorter
from clipsel.sorting.subject import SortingSubject

PAGE = 20
PAGES = 3
LARGEST_PILE = 1500
MOST_KINDS = 10
DRAWN_KINDS = 8
RARE_SHARE = 0.05
WRONG_SHARE = 0.05
STRENGTHS = (10, 100, 1000)  # the peer is shown at the one that does best on each set


def draw_pile(classes, random, is_even):
    """Return a pile's rows and their kinds, and rows and kinds that are not in it."""
    parts = [random.permutation(rows) for rows in classes.values()]
    count = DRAWN_KINDS if len(parts) > MOST_KINDS else len(parts)
    parts = [parts[each] for each in random.permutation(len(parts))[:count]]
    shares = np.geomspace(1, 1 if is_even else 0.25, count) * 0.8
    sizes = shares * [len(rows) for rows in parts]
    sizes = (sizes * min(1, LARGEST_PILE / sizes.sum())).astype(int)
    pile = stacked(rows[:size] for rows, size in zip(parts, sizes, strict=True))
    new = stacked(rows[size : size + size // 4] for rows, size in zip(parts, sizes, strict=True))
    order = random.permutation(len(pile[0]))
    return pile[0][order], pile[1][order], *new


@contextmanager
def grouped(rows):
    with tempfile.TemporaryFile() as spool:
        spool.write(rows.data)
        pile = Pile(spool, len(rows), rows[:0])
        yield pile, find_groups(pile)


def pages_of(pile, groups, said, count=PAGES):
    """Yield the sorter after each page of answers."""
    sorter = Sorter(pile, groups, {}, ())
    for _ in range(count):
        labels = {**sorter.labels, **{row: said[row] for row in sorter.questions(PAGE)}}
        sorter = Sorter(pile, groups, labels, list(labels))
        yield sorter


def peer_accuracies(rows, truth, strength):
    """The first page is random, and the others have the smallest margins."""
    known = list(range(PAGE))
    for _ in range(PAGES):
        model = LogisticRegression(C=strength, max_iter=300).fit(rows[known], truth[known])
        probabilities = model.predict_proba(rows)
        answers = model.classes_[probabilities.argmax(axis=1)]
        answers[known] = truth[known]
        yield (answers == truth).mean()
        second, first = np.sort(probabilities, axis=1)[:, -2:].T
        margins = first - second
        margins[known] = np.inf
        known += margins.argsort()[:PAGE].tolist()


def is_rare_kind_asked(rows, truth, random):
    """Thin out the largest kind to 5% of the pile, and answer two pages."""
    rare = np.flatnonzero(truth == 0)
    others = np.flatnonzero(truth != 0)
    count = round(len(others) * RARE_SHARE / (1 - RARE_SHARE))
    kept = random.permutation(np.concatenate([rare[:count], others]))
    with grouped(rows[kept]) as (pile, groups):
        *_, sorter = pages_of(pile, groups, truth[kept], 2)
    return 0 in sorter.labels.values()


def trial(classes, seed, with_peer):
    random = np.random.default_rng(seed)
    rows, truth, *_ = draw_pile(classes, random, is_even=seed % 2 == 0)
    figures = defaultdict(list)
    kinds = truth.max() + 1
    is_wrong = random.random(len(truth)) < WRONG_SHARE
    careless = np.where(is_wrong, (truth + random.integers(1, kinds, len(truth))) % kinds, truth)
    with grouped(rows) as (pile, groups):
        for sorter in pages_of(pile, groups, truth):
            actual = (sorter.guesses.kinds == truth).mean()
            figures["sort"].append(actual)
            if stated := sorter.accuracy():
                low, high = stated.interval
                figures["stated - true"].append(stated.estimate - actual)
                figures["off by"].append(abs(stated.estimate - actual))
                figures["covered"].append(low <= actual <= high)
                figures["width"].append(high - low)
        *_, misled = pages_of(pile, groups, careless)
        figures["5% wrong costs"].append(actual - (misled.guesses.kinds == truth).mean())
    figures["5% kind asked"].append(is_rare_kind_asked(rows, truth, random))
    for strength in STRENGTHS if with_peer else ():
        figures[strength] = list(peer_accuracies(rows, truth, strength))
    return figures


def answer_in_file(pile_path, answers, truth):
    """Fill in three pages of questions, as a person would in a spreadsheet."""
    for _ in range(PAGES):
        clipsel.sort(pile_path, answers=answers, ask=PAGE)
        with open(answers, encoding="utf-8-sig", newline="") as file:
            lines = list(csv.DictReader(file))
        with open(answers, "w", newline="") as file:
            writer = csv.DictWriter(file, lines[0])
            writer.writeheader()
            for line in lines:
                writer.writerow(line | {"label": truth[int(line["item"].rpartition(":")[2])]})


def mask_trial(classes, seed, _):
    rows, truth, new_rows, new_truth = draw_pile(
        classes, np.random.default_rng(seed), seed % 2 == 0
    )
    with tempfile.TemporaryDirectory() as name:
        pile, answers, mask = (Path(name, each) for each in ("pile.npy", "a.csv", "mask.json"))
        np.save(pile, rows)
        answer_in_file(pile, answers, truth)
        stated = clipsel.sort(pile, answers=answers, output=mask).mask_accuracy
        found = clipsel.compare(new_rows, mask=mask).answers
    actual = np.mean([each.answer for each in found] == new_truth.astype(str))
    return {
        "mask on new rows": [actual],
        "mean probability": [np.mean([each.probability for each in found])],
        "stated": [stated.estimate],
        "off by": [abs(stated.estimate - actual)],
        "covered": [stated.interval[0] <= actual <= stated.interval[1]],
    }


def timings(count):
    """Time a page's work after new answers, and the command, on stored rows of eight kinds."""
    random = np.random.default_rng(0)
    truth = random.integers(DRAWN_KINDS, size=count)
    means = random.normal(0, 0.2, (DRAWN_KINDS, 512))
    figures = {"rows": f"{count:,}"}
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "pile.npy")
        rows = np.lib.format.open_memmap(path, "w+", np.float32, (count, 512))
        for part in np.array_split(np.arange(count), 100):
            noise = random.standard_normal((len(part), 512), np.float32)
            rows[part] = unit_rows(means[truth[part]] + noise)
        rows.flush()

        with grouped(rows) as (pile, groups):
            answers = Answers([Item("", "", "vector")] * count, pile, None)
            subject = SortingSubject(Session(answers, groups), None, wants_mask=False)
            page = subject.questions(PAGE)
            for _ in range(PAGES):
                answers.ask(page)
                answers.save({row: Change("", str(truth[row])) for row in page})
                start = time.process_time()
                page = subject.questions(PAGE)
                subject.hints(page)
                turned = time.process_time()
                subject.summary()
                figures["next page"] = f"{turned - start:.2f}"
                figures["its summary"] = f"{time.process_time() - turned:.2f}"

        file = Path(name, "a.csv")
        lines = [f"{path}:{row},{label},yes" for row, label in answers.labels.items()]
        file.write_text("\n".join(["item,label,asked", *lines]))
        start = os.times()
        done = run(CLIPSEL, "sort", path, "--answers", file, "--csv", "-q")
        end = os.times()
        used = end.children_user + end.children_system - start.children_user - start.children_system
    return figures | {"command": f"{used:.1f}", "its wall time and memory": done}


def summary(trials):
    means = {name: 100 * np.mean([each[name] for each in trials], axis=0) for name in trials[0]}
    peers = [means.pop(strength) for strength in STRENGTHS if strength in means]
    if peers:
        means["peer"] = max(peers, key=lambda each: each[-1])
        errors = 100 - means["sort"][-1:]
        means["fewer errors"] = 100 - 100 * errors / (100 - means["peer"][-1])
    return {name: " / ".join(f"{each:.1f}" for each in values) for name, values in means.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", type=Path, help="labelled folders or stored vectors")
    parser.add_argument("--piles", type=int, default=20, help="from each set")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--masks", action="store_true")
    parser.add_argument("--speed", nargs="+", type=int, metavar="ROWS")
    arguments = parser.parse_args()
    if arguments.speed:
        print_table(
            "With 60 labels, in seconds of processor time",
            [timings(count) for count in arguments.speed],
        )
        return
    one_trial = mask_trial if arguments.masks else trial
    table = []
    every_trial = []
    for path in arguments.sets:
        classes = load_classes(path)
        trials = [
            one_trial(classes, seed, not arguments.no_peer) for seed in range(arguments.piles)
        ]
        table.append({"set": path.stem, **summary(trials)})
        every_trial += trials
    table.append({"set": "all", **summary(every_trial)})
    print_table("In %, after 60 labels; or after 40 / 60; or after 20 / 40 / 60", table)


if __name__ == "__main__":
    main()
