"""Judging a mask on labelled items: evaluate, and score's test split."""

from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy.stats import binomtest
from sklearn import metrics

import clipsel
from tests.helpers import cloud, picture_folder


def save(folder, **classes):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, rows in classes.items():
        np.save(f"{folder}/{name}.npy", rows)
    return folder


def test_the_figures_are_scikit_learns(cli, mask):
    a, b = cloud(0, 40, 0.7, seed=1), np.concatenate([cloud(1, 90, 0.7, seed=1), -cloud(1, 10)])
    found = cli("evaluate", save("new", a=a, b=b, c=cloud(2, 7)), "-m", mask, "--json").json
    answers = clipsel.compare(np.concatenate([a, b]), mask=mask).answers
    truth, nearest = ["a"] * 40 + ["b"] * 100, [each.nearest for each in answers]
    unrelated = np.mean([each.answer == "unrelated" for each in answers])
    assert unrelated >= 10 / 140
    assert found["format"] == "clipsel.evaluate/1"
    assert found["accuracy"] == approx(metrics.balanced_accuracy_score(truth, nearest), abs=1e-6)
    assert found["confusion"] == metrics.confusion_matrix(truth, nearest).tolist()
    precision, recall, _, counts = metrics.precision_recall_fscore_support(truth, nearest)
    table = [[each[key] for key in ("precision", "recall", "count")] for each in found["classes"]]
    assert np.array(table) == approx(np.stack([precision, recall, counts], 1), abs=1e-6)
    assert (found["unrelated"], found["unknown_labels"]) == (approx(unrelated, abs=1e-6), {"c": 7})
    wrong = [each for each, label in zip(answers, truth, strict=True) if each.nearest != label]
    assert [e["probability"] for e in found["errors"]] == approx(
        sorted((w.probability for w in wrong), reverse=True), abs=1e-5
    )
    assert (
        "7 item(s) whose label the mask does not know: c" in cli("evaluate", "new", "-m", mask).out
    )


@pytest.mark.parametrize("copies", [1, 5])
def test_the_interval_is_wilsons_on_the_distinct_items(mask, copies):
    new = {name: cloud(c, 50, 0.7, seed=1).repeat(copies, 0) for c, name in enumerate("ab")}
    found = clipsel.evaluate(new, mask=mask)
    expected = binomtest(round(100 * found.accuracy), 100).proportion_ci(method="wilson")
    assert found.interval == approx(expected, abs=1e-5)


def test_gates(cli, mask):
    save("new", a=cloud(0, 200, seed=1), b=cloud(1, 200, seed=1))
    assert cli("score", "a.npy", "b.npy", "--k", 1, "-o", "poor.json").code == 0
    good, poor = (clipsel.evaluate("new", mask=each).accuracy for each in (mask, "poor.json"))
    assert cli("evaluate", "new", "-m", mask, "--min-accuracy", good).code == 0
    assert cli("evaluate", "new", "-m", mask, "--min-accuracy", good + 0.001).code == 1
    assert cli("evaluate", "new", "-m", mask, "--baseline", "poor.json", "--max-drop", 0).code == 0
    worse = "evaluate", "new", "-m", "poor.json", "--baseline", mask, "--json", "--max-drop"
    done = cli(*worse, good - poor - 0.001)
    assert done.code == 1 and "--max-drop" in done.err
    assert done.json["baseline"] == {
        "accuracy": good,
        "drop": approx(good - poor),
        "lost_classes": [],
    }
    assert cli(*worse, good - poor + 0.001).code == 0
    assert cli("evaluate", "new", "-m", mask, "--max-drop", 0.1).refused("--baseline")


def test_a_class_that_the_mask_has_lost_fails_the_regression_gate(cli, mask):
    save("new", a=cloud(0), b=cloud(1), c=cloud(2))
    assert cli("score", "new", "-o", "three.json").code == 0
    done = cli("evaluate", "new", "-m", mask, "--baseline", "three.json", "--max-drop", 1)
    assert done.code == 1 and "'c'" in done.err


def test_no_known_label_is_an_error(cli, mask):
    assert cli("evaluate", save("new", x=cloud(0), y=cloud(1)), "-m", mask).refused("x, y", "a, b")


def test_score_reports_the_test_split_as_evaluate_does(cli, tiny):
    for name, ground in {"red": (220, 30, 30), "blue": (30, 30, 220)}.items():
        picture_folder(f"set/train/{name}", ground)
        picture_folder(f"set/test/{name}", ground, 3, first=5)
    found = cli("score", "set", "--model", tiny, "-o", "m.json", "--json").json
    assert found["overall"][0]["counts"] == [6, 6]
    assert found["test"]["leaks"] == [
        [f"set/{s}/{c}/05.png" for s in ("test", "train")] for c in ("blue", "red")
    ]
    evaluated = cli("evaluate", "set", "-m", "m.json", "--json").json
    assert all(found["test"][key] == evaluated[key] for key in ("accuracy", "interval", "classes"))
    assert (evaluated["count"], found["test"]["disagrees"]) == (6, False)


@pytest.mark.parametrize(("gap", "disagrees"), [(1, False), (0.2, True), (4, True)])
def test_a_test_set_unlike_the_examples_is_called_out(cli, gap, disagrees):
    save("train", a=cloud(0, 200), b=cloud(1, 200))
    save("held", a=cloud(0, 200, gap, seed=1), b=cloud(1, 200, gap, seed=1))
    done = cli("score", "train", "--test", "held", "--min-accuracy", 0.8)
    assert ("disagrees with the cross-validated" in done.out) == disagrees
    assert (done.code, "test accuracy" in done.err) == ((1, True) if gap < 1 else (0, False))
