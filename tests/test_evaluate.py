"""Judging a mask on labelled items: evaluate, and score's test split."""

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from pytest import approx
from scipy.stats import binomtest
from sklearn import metrics

import clipsel
from clipsel.predict.statistics import wilson_interval
from tests.helpers import cloud, picture_folder, save_model, views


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
    said = [each.answer for each in answers]
    unrelated = np.mean([each.answer == "unrelated" for each in answers])
    assert unrelated >= 10 / 140
    assert found["format"] == "clipsel.evaluate/1"
    assert [found[f"{kind}accuracy"] for kind in ("", "plain_", "nearest_")] == approx(
        [
            metrics.recall_score(truth, said, labels=["a", "b"], average="macro"),
            metrics.accuracy_score(truth, said),
            metrics.balanced_accuracy_score(truth, nearest),
        ],
        abs=1e-6,
    )
    assert found["confusion"] == metrics.confusion_matrix(truth, said, labels=["a", "b"]).tolist()
    precision, recall, _, counts = metrics.precision_recall_fscore_support(
        truth, said, labels=["a", "b"]
    )
    table = [[each[key] for key in ("precision", "recall", "count")] for each in found["classes"]]
    assert np.array(table) == approx(np.stack([precision, recall, counts], 1), abs=1e-6)
    assert (found["unrelated"], found["unknown_labels"]) == (approx(unrelated, abs=1e-6), {"c": 7})
    wrong = [
        each
        for each, label in zip(answers, truth, strict=True)
        if each.answer == "ba"[label == "b"]
    ]
    assert [e["probability"] for e in found["errors"]] == approx(
        sorted((w.probability for w in wrong), reverse=True), abs=1e-5
    )
    assert "7 items whose label the mask does not know: c" in cli("evaluate", "new", "-m", mask).out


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
    assert done.code == 1
    assert "--max-drop" in done.err
    assert done.json["baseline"] == {
        "accuracy": good,
        "drop": approx(good - poor),
        "f1": approx(good, abs=0.02),
        "f1_drop": approx(good - poor, abs=0.02),
        "lost_modalities": [],
        "lost_classes": [],
    }
    assert cli(*worse, good - poor + 0.001).code == 0
    assert cli("evaluate", "new", "-m", mask, "--max-drop", 0.1).refused("--baseline")


def test_a_class_that_the_mask_has_lost_fails_the_regression_gate(cli, mask):
    save("new", a=cloud(0), b=cloud(1), c=cloud(2))
    assert cli("score", "new", "-o", "three.json").code == 0
    done = cli("evaluate", "new", "-m", mask, "--baseline", "three.json", "--max-drop", 1)
    assert done.code == 1
    assert "'c'" in done.err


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
    assert ("That disagrees with the" in done.out) == disagrees
    assert (done.code, "on the test, accuracy" in done.err) == (
        (1, True) if gap < 1 else (0, False)
    )


def test_copies_count_once(mask):
    new = {name: cloud(c, 50, 0.5, seed=1) for c, name in enumerate("ab")}
    easy = {name: cloud(c, 1, 3).repeat(500, 0) for c, name in enumerate("ab")}
    found = clipsel.evaluate({c: np.concatenate([new[c], easy[c]]) for c in new}, mask=mask)
    assert (found.count, found.copies, found.read.tested) == (102, 998, 1100)
    assert found.accuracy == approx(clipsel.evaluate(new, mask=mask).accuracy, abs=0.02)


def test_the_interval_counts_a_known_group_once(mask):
    rows = np.concatenate([cloud(c, 50, 0.7, seed=1) for c in (0, 1)])
    np.savez("t.npz", embeddings=rows, labels=np.repeat(["a", "b"], 50), group=np.arange(100) // 5)
    found = clipsel.evaluate("t.npz", mask=mask)
    assert found.interval == approx(wilson_interval(found.accuracy, 20), abs=1e-5)


def test_labels_match_in_any_letter_case_and_number_form():
    mask = clipsel.score({"coat": cloud(0), "1": cloud(1)}).mask
    found = clipsel.evaluate({"Coat": cloud(0, seed=1), "1.0": cloud(1, seed=1)}, mask=mask)
    assert (found.count, found.unknown_labels) == (120, {})
    assert found.accuracy > 0.8
    twins = clipsel.score({"us": cloud(0), "US": cloud(1)}).mask
    assert clipsel.evaluate({"us": cloud(0), "Us": cloud(1)}, mask=twins).unknown_labels == {
        "Us": 60
    }


@pytest.mark.parametrize(
    "gate", [{"min_accuracy": 0}, {"min_precision": 0}, {"min_recall": 0}, {"max_drop": 1}]
)
def test_no_gate_passes_on_an_untested_class_or_unknown_labels(gate):
    classes = {name: cloud(c) for c, name in enumerate("abc")}
    mask = clipsel.score(classes).mask

    def failed(items):
        return clipsel.evaluate(items, mask=mask, baseline=mask, **gate).failed_gates

    assert failed(classes) == []
    assert "no item tests c" in failed({c: classes[c] for c in "ab"})[0]
    assert "no class for the labels d" in failed(classes | {"d": cloud(3)})[0]


def test_a_gate_on_one_class_needs_only_that_class(cli):
    clipsel.score({name: cloud(c) for c, name in enumerate("abc")}, output="m.json")
    save("new", a=cloud(0, seed=1), b=cloud(1, seed=1))
    assert cli("evaluate", "new", "-m", "m.json", "--min-recall", "a=0.5").code == 0
    assert cli("evaluate", "new", "-m", "m.json", "--min-recall", "c=0.5").code == 1
    assert cli("evaluate", "new", "-m", "m.json", "--min-recall", "d=0.5").refused("a, b, c")
    assert cli("evaluate", "new", "-m", "m.json", "--min-recall", "90").refused("0 to 1")


def test_scores_gate_fails_on_test_labels_that_the_mask_lacks():
    test = {"a": cloud(0, seed=1), "b": cloud(1, seed=1), "c": cloud(2)}
    [gate] = clipsel.score({"a": cloud(0), "b": cloud(1)}, test=test, min_accuracy=0.5).failed_gates
    assert "labels c" in gate


def test_a_gate_counts_unrelated_and_undecided_answers_as_wrong(cli, mask):
    far = np.eye(64)[60]
    save("far", a=cloud(0, gap=3) + far, b=cloud(1, gap=3) + far)
    save("near", a=cloud(0, seed=1), b=cloud(1, seed=1))
    gated = "-m", mask, "--min-accuracy", 0.75
    assert [cli("evaluate", "far", *gated, *f).code for f in ([], ["--force-choice"])] == [1, 0]
    assert [cli("evaluate", "near", *gated, "--min-probability", p).code for p in (0.99, 0)] == [
        1,
        0,
    ]


def test_precision_and_recall_are_gated_as_compare_would_answer(cli, mask):
    rare, common = cloud(0, 30, seed=1), cloud(1, 970, seed=1)
    common[0] = cloud(0, 1, 3)  # so that no precision is 1
    save("new", a=rare, b=common)
    for shares in ("auto", "even", "a=0.03"):
        answers = clipsel.compare(np.concatenate([rare, common]), mask=mask, shares=shares).answers
        named = np.array([each.answer == "a" for each in answers])
        for flag, value in (
            ("precision", named[:30].sum() / named.sum()),
            ("recall", named[:30].mean()),
        ):
            given = "evaluate", "new", "-m", mask, "--shares", shares, f"--min-{flag}"
            assert [cli(*given, f"a={value + step}").code for step in (-1e-4, 1e-4)] == [0, 1]


def test_a_drop_in_precision_fails_though_accuracy_holds():
    good = clipsel.score({"a": cloud(0, 200, 2), "b": cloud(1, 200, 2)}).mask
    [selection] = good.selections
    eager = replace(good, selections=[replace(selection, bias=selection.bias + 5)])
    new = {"a": cloud(0, 40, 2, seed=1), "b": cloud(1, 2000, 2, seed=1)}
    found = clipsel.evaluate(new, mask=eager, baseline=good, max_drop=0.08, shares="even")
    assert found.baseline.drop < 0.08
    assert ["mean F1" in gate for gate in found.failed_gates] == [True]


def test_the_drop_is_over_the_classes_that_both_know(mask):
    new = {"a": cloud(0, gap=3, seed=1), "b": cloud(1, gap=3, seed=1), "c": cloud(0, gap=3, seed=2)}
    wider = clipsel.score({name: cloud(c, gap=3) for c, name in enumerate("abc")}).mask
    found = clipsel.evaluate(new, mask=wider, baseline=mask, force_choice=True)
    assert found.accuracy < 0.7
    assert found.baseline.drop == approx(0, abs=0.02)


def test_the_baseline_brings_its_own_model(tiny, folders, tmp_path):
    other = save_model(tmp_path / "other", seed=1)
    old, new = (clipsel.score(*folders, model=each).mask for each in (other, tiny))
    found = clipsel.evaluate(*folders, mask=new, baseline=old, model=tiny)
    assert found.baseline.accuracy == clipsel.evaluate(*folders, mask=old).accuracy


def test_both_masks_answer_the_same_items_and_a_lost_modality_fails(tiny, folders):
    pictures_only = clipsel.score(*folders, model=tiny).mask
    for number in range(12):
        Path(folders[number % 2], f"{number}.txt").write_text(f"a note with the number {number}")
    both = clipsel.score(*folders, model=tiny).mask
    found = clipsel.evaluate(*folders, mask=pictures_only, baseline=both, max_drop=1)
    assert (found.baseline.drop, found.baseline.lost_modalities) == (0, ["text"])
    assert "'text'" in found.failed_gates[0]
    gained = clipsel.evaluate(*folders, mask=both, baseline=pictures_only, max_drop=0)
    assert (gained.baseline.drop, gained.failed_gates) == (0, [])


def test_a_test_split_at_chance_shows_no_skill():
    def noise(seed):
        return {name: cloud(c, 30, 0, seed=seed) for c, name in enumerate("ab")}

    assert clipsel.score(noise(0), test=noise(1)).overall[0].verdict == "indistinguishable"


def test_scores_gate_fails_on_a_class_that_its_test_lacks():
    examples = {"a": cloud(0), "b": cloud(1)}
    found = clipsel.score(examples, test={"a": cloud(0, seed=1)}, min_accuracy=0.5)
    assert ["no item tests b" in gate for gate in found.failed_gates] == [True]


@pytest.mark.parametrize("command", ["evaluate", "score"])
def test_no_gate_passes_on_what_it_could_not_read(cli, tiny, folders, command):
    assert cli("score", *folders, "--model", tiny, "-o", "m.json").code == 0
    picture_folder("test/red", (220, 30, 30), 12)
    picture_folder("test/blue", (30, 30, 220))
    Path("test/README.md").write_text("harmless")
    arguments = {
        "evaluate": ["test", "-m", "m.json", "--min-recall", 0],
        "score": [*folders, "--test", "test", "--model", tiny, "--min-accuracy", 0],
    }[command]
    assert cli(command, *arguments).code == 0
    Path("test/red/00.png").write_text("version https://git-lfs.github.com/spec/v1")
    done = cli(command, *arguments)
    assert done.code == 1
    assert "1 item could not be judged, first test/red/00.png" in done.err


def test_a_mask_that_is_known_to_hurt_is_not_kept_by_default():
    def faint(label):
        rows = np.random.default_rng(label).normal(size=(500, 1024)) + 2
        return (rows + 0.11 * label * (-1) ** np.arange(1024)).astype(np.float32)

    classes = {"a": faint(0), "b": faint(1)}
    assert clipsel.score(classes, k=128).overall[0].verdict == "hurts"
    found = clipsel.score(classes)
    assert len(found.mask.selections[0].dimensions) == 1024
    assert found.overall[0].shorter.cost > 0.03


def test_a_few_groups_that_are_all_answered_rightly_are_not_indistinguishable():
    classes = {name: views(label, 3, gap=4, count=12) for label, name in enumerate("ab")}
    [found] = clipsel.score(classes).overall
    assert found.fitted.accuracy > 0.95
    assert found.fitted.interval[0] < 0.5
    assert found.verdict == "no difference"


def test_scores_test_split_takes_the_classes_to_be_even():
    test = {"a": cloud(0, 30, seed=1), "b": cloud(1, 970, seed=1)}
    tested = clipsel.score({"a": cloud(0), "b": cloud(1)}, test=test).test
    assert (tested.shares, tested.undecided) == (None, 0)


def test_a_class_that_is_never_the_answer_fails_a_gate_on_precision(mask):
    new = {"a": cloud(1, gap=4, seed=1), "b": cloud(1, gap=4, seed=2)}
    [gate] = clipsel.evaluate(new, mask=mask, min_precision={"a": 0.1}).failed_gates
    assert "precision 0 of 'a'" in gate


def test_a_limit_for_one_class_wins_over_that_for_all(mask):
    new = {"a": cloud(0, seed=1), "b": cloud(1, seed=1)}
    [gate] = clipsel.evaluate(new, mask=mask, min_recall=["0.5", "b=0.999"]).failed_gates
    assert "'b'" in gate


def test_an_item_with_two_labels_counts_for_both(mask):
    found = clipsel.evaluate({"a": cloud(0), "b": cloud(0)}, mask=mask, force_choice=True)
    assert (found.count, found.accuracy) == (120, 0.5)
