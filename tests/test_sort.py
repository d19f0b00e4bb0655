"""clipsel sort, on piles whose truth is known."""

import csv
import io
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import clipsel
from clipsel.sorting.naming import presumed_names
from clipsel.sorting.sorter import Sorter
from tests.helpers import SAMPLES, picture_folder
from tests.kinds import NAMES, made_up_kinds, name_all, sorter_after, stored_kinds
from tests.piles import lines_of, row_of, write_lines

SORT = "sort", "pile.npy", "--answers", "a.csv"


@pytest.fixture
def truth(cli):
    """The names of a stored pile, of which three pages are answered."""
    names = stored_kinds()
    for _ in range(3):
        assert cli(*SORT, "--ask", 20, "--json").json["asked"] == 20
        name_all(names)
    return names


def answers_in(document):
    return np.array([each["answer"] for each in document["answers"]])


def test_sixty_labels_sort_a_pile_and_the_figure_is_true(cli, truth):
    result = cli(*SORT, "--json").json
    answers = answers_in(result)
    actual = (answers == truth).mean()
    low, high = result["accuracy"]["interval"]
    assert result["format"] == "clipsel.sort/1"
    assert (result["sorted"], result["checked"]) == (600, 60)
    assert result["tally"] == Counter(answers.tolist())
    assert actual > 0.8
    assert low <= actual <= high < 1
    checked = {each["item"] for each in result["answers"] if each["checked"]}
    assert checked == {line["item"] for line in lines_of()}

    chances = np.array([each["probability"] for each in result["answers"]])
    is_sure = chances > np.median(chances)
    assert (answers == truth)[is_sure].mean() > (answers == truth)[~is_sure].mean() + 0.05
    assert chances.mean() == pytest.approx(result["accuracy"]["estimate"], abs=0.02)


def test_the_table_the_csv_and_python_agree(cli, truth):
    result = clipsel.sort("pile.npy", answers="a.csv")
    lines = list(csv.DictReader(io.StringIO(cli(*SORT, "--csv").out.lstrip("\ufeff"))))
    assert [line["answer"] for line in lines] == [each.answer for each in result.answers]
    table = cli(*SORT).out
    assert f"Sorted 600 items under 5 names. About {result.accuracy.estimate:.0%}" in table
    assert ["cat", str(result.tally["cat"])] in [line.split() for line in table.splitlines()]


def test_the_order_of_the_rows_and_the_case_of_a_name_do_not_matter(cli, truth):
    before = cli(*SORT, "--json").json
    lines = lines_of()
    random.Random(0).shuffle(lines)
    last = max(lines, key=lambda line: row_of(line["item"]))
    last["label"] = last["label"].upper()
    write_lines(lines)
    assert cli(*SORT, "--json").json == before


def test_an_unsure_item_gets_no_name_and_is_not_asked_again(cli, truth):
    lines = lines_of()
    lines[-1]["label"] = "Skip"
    write_lines(lines)
    result = cli(*SORT, "--ask", 30, "--json").json
    assert answers_in(result)[row_of(lines[-1]["item"])] is None
    assert (result["unsorted"], set(result["tally"])) == (1, set(NAMES))
    assert len({line["item"] for line in lines_of()}) == 90


def test_labels_that_a_person_chose_bear_no_figure(cli):
    truth = stored_kinds()
    write_lines([{"item": f"pile.npy:{row}", "label": truth[row]} for row in range(100)])
    result = cli(*SORT, "--json").json
    assert result["checked"] == 100
    assert result["accuracy"] is None
    assert "--review" in cli(*SORT).out


def test_kinds_without_a_name_are_left_unsorted_and_asked_about(cli):
    truth = stored_kinds(gap=5)
    known = np.flatnonzero(np.isin(truth, ["cat", "dog"]))[:50]
    write_lines([{"item": f"pile.npy:{row}", "label": truth[row]} for row in known])
    answers = answers_in(cli(*SORT, "--ask", 10, "--json").json)
    assert set(answers[~np.isin(truth, ["cat", "dog"])]) == {None}
    assert (answers == truth)[truth == "cat"].mean() > 0.8
    assert {truth[row_of(line["item"])] for line in lines_of()} == set(NAMES)


def test_words_name_only_the_groups_that_they_fit():
    rows, truth = made_up_kinds(gap=5)
    start = sorter_after(rows, truth, 0)
    words = np.stack([rows[truth == kind].mean(0) - rows.mean(0) for kind in (0, 1, 2)])
    presumed = presumed_names(start.groups, words)
    kinds = Sorter(start.pile, start.groups, {}, (), presumed=presumed).guesses.kinds
    assert (kinds == truth)[truth < 3].mean() > 0.9
    assert (kinds < 0)[truth >= 3].mean() > 0.9


def test_it_beats_regression_on_the_same_labels_and_its_interval_covers():
    ours = []
    theirs = []
    covered = []
    off_by = []
    for seed in range(12):
        rows, truth = made_up_kinds(seed, gap=1.5 + seed % 3 / 4, layout=seed)
        sorter = sorter_after(rows, truth, 3)
        known = list(sorter.labels)
        peer = LogisticRegression(C=1e4, max_iter=500).fit(rows[known], truth[known])
        theirs.append(peer.score(rows, truth))
        ours.append((sorter.guesses.kinds == truth).mean())
        stated = sorter.accuracy()
        covered.append(stated.interval[0] <= ours[-1] <= stated.interval[1])
        off_by.append(abs(stated.estimate - ours[-1]))
    assert 1 - np.mean(ours) < 0.8 * (1 - np.mean(theirs))
    assert sum(covered) >= 10
    assert np.mean(off_by) < 0.06


def test_a_small_kind_that_stands_apart_is_asked_about():
    """Forty random questions would miss it in one pile of eight."""
    for seed in range(20):
        rows, truth = made_up_kinds(seed, gap=2.5, layout=seed)
        assert set(sorter_after(rows, truth, 2).labels.values()) == set(truth)


def test_labels_that_have_nothing_to_do_with_the_items_get_a_low_figure():
    rows, _ = made_up_kinds()
    said = np.random.default_rng(0).integers(4, size=len(rows))
    sorter = sorter_after(rows, said, 3)
    low, high = sorter.accuracy().interval
    assert low <= (sorter.guesses.kinds == said).mean() <= high < 0.65


def test_copies_are_asked_once_and_go_together():
    rows, truth = made_up_kinds(size=100)
    sorter = sorter_after(np.tile(rows, (3, 1)), np.tile(truth, 3), 2)
    assert len({row % 100 for row in sorter.labels}) == 40
    assert sorter.checked.sum() == 120
    assert (sorter.guesses.kinds.reshape(3, 100) == sorter.guesses.kinds[:100]).all()


@pytest.mark.parametrize("size", [1, 2, 7, 45])
def test_a_small_pile_can_be_labelled_to_its_end(cli, size):
    truth = stored_kinds(size=size)
    assert "None of the" in cli(*SORT, "--ask", 60).out
    name_all(truth)
    result = cli(*SORT, "--ask", 5, "--json").json
    assert (result["asked"], result["accuracy"]["interval"]) == (0, [1, 1])
    assert (answers_in(result) == truth).all()


def test_a_small_pile_with_an_unsure_item_gives_a_mask(cli):
    truth = stored_kinds(size=30, shares=(0.5, 0.5), gap=5)
    truth[0] = "?"
    cli(*SORT, "--ask", 30)
    name_all(truth)
    assert "All are right by your labels" in cli(*SORT, "-o", "mask.json").out
    assert sorted(clipsel.load("mask.json").mask.classes) == ["cat", "dog"]


def test_the_mask_does_on_new_items_what_sort_says(cli):
    covered = []
    overstated = []
    overclaimed = []
    for seed in range(5):
        truth = stored_kinds(seed=seed, layout=seed, gap=1.5)
        Path("a.csv").unlink(missing_ok=True)
        for _ in range(3):
            cli(*SORT, "--ask", 20)
            name_all(truth)
        stated = cli(*SORT, "-o", "mask.json", "--json").json["mask_accuracy"]
        rows, kinds = made_up_kinds(seed=10 + seed, size=2000, layout=seed, gap=1.5)
        found = clipsel.compare(rows, mask="mask.json").answers
        actual = np.mean([each.answer for each in found] == np.array(NAMES)[kinds])
        covered.append(stated["interval"][0] <= actual <= stated["interval"][1])
        overstated.append(stated["estimate"] - actual)
        overclaimed.append(np.mean([each.probability for each in found]) - actual)
    assert sum(covered) >= 4
    assert -0.08 < np.mean(overstated) < 0.02  # the figure leans low
    assert -0.08 < np.mean(overclaimed) < 0.02


def test_pictures_are_copied_and_reported_and_names_stay_text(cli, tiny):
    picture_folder("pile", (220, 30, 30), 15)
    picture_folder("pile", (30, 30, 220), 15, first=15)
    command = "sort", "pile", "--model", tiny, "--answers", "pile/a.csv"
    cli(*command, "--ask", 16)
    lines = lines_of("pile/a.csv")
    for line in lines:
        line["label"] = "=red" if int(Path(line["item"]).stem) < 15 else "../<b>blue"
    lines[-1]["label"] = "skip"
    write_lines(lines, "pile/a.csv")
    outcome = cli(*command, "--copy-to", "out", "--report", "r.html", "--csv")
    assert outcome.code == 0
    assert ",'=red," in outcome.out
    folders = [sorted(int(file.stem) for file in each.iterdir()) for each in Path("out").iterdir()]
    unsure = int(Path(lines[-1]["item"]).stem)
    expected = [[n for n in range(start, start + 15) if n != unsure] for start in (0, 15)]
    assert sorted(folders) == expected
    report = Path("r.html").read_text()
    assert "../&lt;b&gt;blue" in report
    assert "Not sorted</bdi>: 1 item" in report


@pytest.mark.real_model
def test_two_names_do_not_take_the_clothes(cli):
    piles = SAMPLES / "pets", SAMPLES / "clothes"
    answers = cli("sort", *piles, "-l", "cat", "-l", "dog", "--json").json["answers"]
    assert {each["answer"] for each in answers if "clothes" in each["item"]} == {None}
    assert sum(f"/{each['answer']}/" in each["item"] for each in answers) >= 8


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "--answers answers.csv --review"),
        (("--ask", 5), "--answers"),
        (("-l", "skip"), "unsure"),
        (("-l", "=a cat"), "needs a name"),
        (("-l", "cat", "-l", "Cat=a kitten"), "same name"),
        (("--answers", "a.csv", "--ask", 5, "-o", "m.json"), "a mask needs"),
        (("--answers", "a.csv", "--ask", 5, "--copy-to", "out"), "--csv"),
        (("--answers", "found.csv"), "find's answers about 'a can'"),
        (("--answers", "few.csv", "-o", "m.json"), "40 of sort's questions"),
        (("--answers", "many.csv"), "300 names"),
    ],
)
def test_refusals_write_nothing(cli, arguments, words):
    stored_kinds()
    write_lines([{"item": "pile.npy:0", "label": "yes", "question": "a can"}], "found.csv")
    write_lines([{"item": "pile.npy:0", "label": "cat"}], "few.csv")
    write_lines([{"item": f"pile.npy:{row}", "label": f"n{row}"} for row in range(300)], "many.csv")
    before = set(Path().glob("[!.]*"))
    assert cli("sort", "pile.npy", *arguments).refused(words)
    assert set(Path().glob("[!.]*")) == before


def test_a_bare_pile_is_pointed_to_sort(cli):
    stored_kinds()
    assert cli("score", "pile.npy").refused("clipsel sort PILE")
