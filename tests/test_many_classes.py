"""One mask for all classes, and the rules beside the linear one."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx

import clipsel
from clipsel.fit.rules import RULES, fit_regression
from clipsel.fit.selector import tune
from clipsel.settings import Settings
from tests.helpers import accuracy_of, cloud, clouds, examples_of, unit


def spread(seed, count=150):
    classes = {}
    for label, name in enumerate("ab"):
        classes[name] = np.random.default_rng([seed, label]).normal(size=(count, 128))
        classes[name][:, 10 * label : 10 * label + 10] *= 4
    return classes


def crossed_clusters(seed, noise):
    """Each class is two opposite clusters, so the two have one mean."""
    axes = unit(np.random.default_rng(7).normal(size=(2, 64)))
    sides = np.tile([1, -1], 60)[:, None]
    return {
        name: 2 + 10 * sides * axis + np.random.default_rng([seed, n]).normal(0, noise, (120, 64))
        for n, (name, axis) in enumerate(zip("ab", axes, strict=True))
    }


def test_one_mask_serves_all(cli):
    Path("set").mkdir()
    for label in range(12):
        np.save(f"set/c{label:02}.npy", cloud(label, 30, 3 if label > 1 else 0.7, 256))
    found = cli("score", "set", "-o", "m.json", "--json").json
    [selection] = json.loads(Path("m.json").read_text())["selections"]
    assert len(selection["classes"]) == 12
    assert "weights" not in selection
    assert set(range(8, 48)) > set(selection["dimensions"][:10]) - set(range(8))
    assert 16 <= len(selection["dimensions"]) <= 64
    assert len(found["results"]) == 15
    assert found["results"][0]["classes"] == ["c00", "c01"]
    assert {found["overall"][0]["confused"][0][key] for key in ("class", "answer")} == {
        "c00",
        "c01",
    }
    assert cli("apply", "m.json", "set/c03.npy", "-o", "small.npy").code == 0
    assert np.load("small.npy") == approx(
        unit(cloud(3, 30, 3, 256)[:, selection["dimensions"]]), abs=1e-6
    )
    assert len(cli("score", "set", "--per-pair", "-o", "p.json", "--json").json["results"]) == 66


@pytest.mark.parametrize(
    "options", [{}, {"k": 20}, {"k": 20, "select": "top"}, {"threshold": 0.05}]
)
def test_the_reported_accuracy_is_that_on_new_rows_and_the_file_answers_alike(options):
    scored = clipsel.score(clouds(30, 40, 0.45), output="m.json", **options)
    new = clouds(30, 100, 0.45, seed=1)
    assert scored.overall[0].fitted.accuracy == approx(accuracy_of(scored.mask, new), abs=0.035)
    answers = [clipsel.compare(new["c3"], mask=each).answers for each in (scored.mask, "m.json")]
    assert answers[0] == answers[1]


def test_a_mask_that_cannot_be_shortened_says_what_that_would_cost(cli):
    np.savez(
        "v.npz",
        embeddings=np.concatenate(list(clouds(20, 30, 0.35).values())),
        labels=np.repeat(range(20), 30),
    )
    [found] = cli("score", "v.npz", "--json").json["overall"]
    assert found["shorter"]["k"] == 32
    assert found["shorter"]["cost"] > 0.004
    text = cli("score", "v.npz").out
    assert "keeps all 64 dimensions" in text
    assert "32 would cost" in text
    assert "AUC" not in text
    assert len(text.splitlines()) < 36


def test_among_many_classes_a_small_one_is_named_and_left_out():
    classes = clouds(12)
    scored = clipsel.score(classes | {"c5": classes["c5"][:3]})
    assert scored.mask.classes == [name for name in classes if name != "c5"]
    assert [(skip.label, "fewer than 4" in skip.reason) for skip in scored.skipped] == [
        ("c5", True)
    ]
    new = clouds(12, seed=1)
    assert accuracy_of(scored.mask, {name: new[name] for name in scored.mask.classes}) > 0.9


def test_past_200_classes_results_hold_no_table_of_all():
    scored = clipsel.score(clouds(210, 5, 1, 32), k=32)
    assert scored.overall[0].confusion is None
    assert len(scored.overall[0].confused) <= 50
    [answer] = clipsel.compare(clouds(210, 1, 1, 32, seed=1)["c7"], mask=scored.mask).answers
    assert (answer.nearest, answer.before) == ("c7", {})


def test_a_difference_in_spread_is_found_by_rdd_and_answered():
    scored = clipsel.score(spread(0), output="m.json")
    [selection] = json.loads(Path("m.json").read_text())["selections"]
    assert selection["rule"] == "spread"
    assert "weights" not in selection
    assert set(selection["dimensions"][:16]) <= set(range(20))
    assert scored.overall[0].fitted.accuracy > 0.95 < accuracy_of("m.json", spread(1))
    assert clipsel.score(spread(0), shared=False).overall[0].verdict == "indistinguishable"


@pytest.mark.parametrize("noise", [0.1, 0.5, 1.5])
def test_classes_of_several_clusters(noise):
    scored = clipsel.score(crossed_clusters(0, noise))
    [found] = scored.overall
    assert accuracy_of(scored.mask, crossed_clusters(1, noise)) > 0.95
    assert (found.ungrouped_accuracy or found.fitted.accuracy) > 0.95


def test_two_ordinary_classes_keep_the_linear_rule():
    masks = [
        clipsel.score(cloud(0, 40, 0.6, seed=s), cloud(1, 40, 0.6, seed=s)).mask for s in range(10)
    ]
    assert {mask.selections[0].rule for mask in masks} == {"linear"}


@pytest.mark.parametrize("classes", [crossed_clusters(0, 1.5), clouds(3, 7, 0.2)])
def test_a_mask_holds_none_of_its_examples(classes):
    examples = examples_of({c: unit(r).astype("f4") for c, r in classes.items()})
    selection = fit_regression(examples.training, torch.arange(64), 0)
    rows = unit(np.concatenate(list(classes.values())))[:, selection.dimensions]
    assert (unit((rows - selection.centre) @ selection.whitening) @ selection.anchors).max() < 0.8


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda rows: rows[:-1], "shape"),
        (lambda rows: [rows[0][1:], *rows[1:]], "damaged"),
        (lambda rows: [[1e300] * len(r) for r in rows], "not finite"),
    ],
)
def test_a_damaged_rule_is_refused(cli, vectors, edit, words):
    clipsel.score(clouds(11), output="m.json")
    mask = json.loads(Path("m.json").read_text())
    mask["selections"][0]["class_weights"] = edit(mask["selections"][0]["class_weights"])
    Path("m.json").write_text(json.dumps(mask))
    assert cli("compare", "a.npy", "-m", "m.json").refused(words)


def test_the_regression_is_calibrated_among_many_classes(monkeypatch):
    """Some items are far noisier than others, as real ones are."""

    def drawn(count, seed):
        random = np.random.default_rng(seed)
        means = np.random.default_rng(9).normal(2, 0.5, (80, 1, 64))
        noise = random.normal(size=(80, count, 64)) * random.uniform(0.6, 1.4, (80, count, 1))
        return unit(means + noise).astype(np.float32)

    monkeypatch.setattr("clipsel.fit.selector._rules", lambda *_: ["regression"])
    mask = clipsel.score({str(c): rows for c, rows in enumerate(drawn(16, 0))}, k=64).mask
    answers = clipsel.compare(drawn(50, 1).reshape(-1, 64), mask=mask).answers
    right = np.array([each.nearest == str(row // 50) for row, each in enumerate(answers)])
    said = np.array([each.probability for each in answers])
    gaps = np.bincount((said * 5).astype(int), said - right)
    assert np.abs(gaps).sum() / len(said) < 0.04


@pytest.mark.parametrize(("classes", "rule"), [(10, "discriminant"), (11, "regression")])
def test_with_label_words_many_classes_start_from_the_regression(classes, rule):
    examples = examples_of(clouds(classes, 8, 2))
    with_words = replace(examples, words=examples.training.moments.means)
    assert tune(with_words, Settings()).plans[0].rule == rule


def test_suspects_come_surest_first():
    classes = clouds(12, 20, spread=0.35)
    classes["c0"][0] = unit(classes["c1"].mean(0))
    suspects = clipsel.score(classes).overall[0].suspects
    assert (suspects[0].item, suspects[0].answer) == ("c0:0", "c1")
    assert len(suspects) > 10


@pytest.mark.parametrize("rule", list(RULES))
def test_no_huge_number_in_a_mask_gives_nan(cli, vectors, monkeypatch, rule):
    monkeypatch.setattr("clipsel.fit.selector._rules", lambda *_: [rule])
    clipsel.score(clouds(3), output="m.json")
    mask = json.loads(Path("m.json").read_text())
    [selection] = mask["selections"]
    for name in selection.keys() & {"centre", "class_weights", "whitening", "anchors"}:
        for size in (1e38, 1e15):
            huge = selection | {name: np.full(np.shape(selection[name]), size).tolist()}
            Path("bad.json").write_text(json.dumps(mask | {"selections": [huge]}))
            done = cli("compare", "a.npy", "-m", "bad.json", "--csv")
            is_answered = size < 1e38 and done.code == 0 and "nan" not in done.out
            assert is_answered or done.refused("damaged")
