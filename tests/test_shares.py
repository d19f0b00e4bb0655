"""Answers and counts where one class is rare."""

import json
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from pytest import approx
from scipy.optimize import minimize_scalar

import clipsel
from clipsel.predict import shares
from tests.helpers import ROOT, cloud, clouds, unit

GAP = 1.3


def pile(rare, common, seed=1):
    return np.concatenate([cloud(0, rare, GAP, seed=seed), cloud(1, common, GAP, seed=seed)])


@pytest.fixture
def rare_mask():
    classes = {"rare": cloud(0, 40, GAP), "common": cloud(1, 40, GAP)}
    return clipsel.score(classes, output="m.json").mask


def test_the_estimate_is_the_most_likely_share():
    log_odds = np.random.default_rng(0).normal(np.repeat([2, -2], [100, 900]), 2)
    odds = np.stack([np.exp(log_odds), np.ones(1000)], 1).astype(np.float32)
    best = minimize_scalar(lambda s: -np.log(odds @ [s, 1 - s]).sum(), bounds=(0, 1))
    assert shares._most_likely(odds)[0] == approx(best.x, abs=0.002)


def test_answers_that_name_a_rare_class_claim_no_more_than_they_achieve():
    claimed, right, even_right, covered, errors = [], [], [], [], []
    for seed in range(10):
        classes = {"rare": cloud(0, 32, GAP, seed=seed), "common": cloud(1, 32, GAP, seed=seed)}
        mask, rows = clipsel.score(classes).mask, pile(60, 1940, seed=100 + seed)
        found, even = (clipsel.compare(rows, mask=mask, shares=s) for s in (None, "even"))
        named = [(row, a) for row, a in enumerate(found.answers) if a.answer == "rare"]
        claimed += [a.probability for _, a in named]
        right += [row < 60 for row, _ in named]
        even_right += [row < 60 for row, a in enumerate(even.answers) if a.answer == "rare"]
        low, high = found.counts["rare"].interval
        covered.append(low <= 60 <= high)
        errors.append(abs(np.log(found.counts["rare"].estimate / 60)))
    assert 0.6 < np.mean(claimed) < np.mean(right) and len(right) > 200
    assert np.mean(even_right) < 0.4 < 0.7 < np.mean(right)
    assert sum(covered) >= 9 and np.median(errors) < np.log(1.5)


def test_an_item_becomes_undecided_but_never_another_class(cli, rare_mask):
    rows = pile(30, 970)
    found, even = (clipsel.compare(rows, mask=rare_mask, shares=s) for s in ("auto", "even"))
    assert [a.nearest for a in found.answers] == [a.nearest for a in even.answers]
    changed = {(e.answer, a.answer) for e, a in zip(even.answers, found.answers, strict=True)}
    assert {each for each in changed if each[0] != each[1]} == {("rare", "undecided")}
    assert all(
        (a.probability < 0.5) == (a.answer == "undecided")
        for a in found.answers
        if a.answer != "unrelated"
    )
    forced = clipsel.compare(rows, mask=rare_mask, force_choice=True)
    assert [a.probability for a in forced.answers] == [a.probability for a in even.answers]
    assert (even.shares, even.counts, forced.shares) == (None, None, None)

    np.save("pile.npy", rows)
    last = cli("compare", "pile.npy", "-m", "m.json").out.splitlines()[-1]
    count = found.counts["rare"]
    assert "{} rare ({} to {})".format(count.estimate, *count.interval) in last
    assert "add examples of common" in last
    assert cli("compare", "pile.npy", "-m", "m.json", "--expect", "common").code == 1


def test_even_and_small_batches_stay_as_they_are_and_say_so(cli, rare_mask):
    assert not any(clipsel.compare(pile(150, 150, s), mask=rare_mask).shares for s in range(20))
    np.save("small.npy", pile(2, 150))
    assert cli("compare", "small.npy", "-m", "m.json", "--json").json["shares"] is None
    for flags in ([], ["--csv"], ["--jsonl"]):
        done = cli("compare", "small.npy", "-m", "m.json", *flags)
        assert "equally common" in done.out + done.err


def test_the_estimate_sees_the_whole_of_a_long_sorted_stream(monkeypatch, rare_mask):
    rows = pile(100, 2900)
    expected = clipsel.compare(rows, mask=rare_mask)
    monkeypatch.setattr("clipsel.predict.predictor._VALUES_AT_ONCE", 200)
    monkeypatch.setattr("clipsel.predict.answers._ROWS_IN_MEMORY", 250)
    spooled = clipsel.compare(rows, mask=rare_mask)
    assert [(a.item, a.answer) for a in spooled.answers] == [
        (a.item, a.answer) for a in expected.answers
    ]
    monkeypatch.setattr("clipsel.predict.answers._SAMPLE_ROWS", 1000)
    assert clipsel.compare(rows, mask=rare_mask).counts["rare"].estimate == approx(100, rel=0.4)


def test_unrelated_items_are_in_no_classs_count(rare_mask):
    found = clipsel.compare(np.concatenate([pile(30, 970), -cloud(0, 500)]), mask=rare_mask)
    total = sum(each.estimate for each in found.counts.values())
    assert total == approx(1500 - found.tally["unrelated"], abs=1)
    assert found.counts["rare"].estimate == approx(30, rel=0.6)


def test_known_shares_reach_every_way_of_asking(cli, rare_mask):
    rows = pile(10, 40)
    np.save("new.npy", rows)
    expected = clipsel.compare(rows, mask=rare_mask, shares={"rare": 0.02})
    assert expected.shares == {"rare": 0.02, "common": 0.98} and expected.tally["undecided"]
    lines = cli("compare", "new.npy", "-m", "m.json", "--jsonl", "--shares", "rare=0.02").out
    learnt = replace(rare_mask, shares=expected.shares)
    for answers in (
        [json.loads(line)["probability"] for line in lines.splitlines()],
        [a.probability for a in clipsel.load("m.json", shares="rare=0.02").predict(rows)],
        [a.probability for a in clipsel.load(learnt).predict(rows)],
        [a.probability for a in clipsel.compare(rows, mask=learnt).answers],
    ):
        assert answers == approx([a.probability for a in expected.answers], abs=1e-5)
    assert clipsel.compare(rows, mask=learnt, shares="even").shares is None


def test_few_examples_cannot_make_a_rare_answer_sure():
    sure = np.log(np.array([[1 - 1e-4, 1e-4]], np.float32))
    found = [
        np.exp(shares.Shares(np.array([0.02, 0.98]), np.array([n, n])).adjusted(sure))[0, 0]
        for n in (8, 32, 300, 10**6)
    ]
    assert found == sorted(found) and found[0] < 0.5
    assert found[-1] == approx(0.02 / (0.02 + 0.98e-4), abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--shares", "cat=0.1"], "rare, common"),
        (["--shares", "rare=3%"], "0 to 1"),
        (["--shares", "rare=1"], "more than 0"),
        (["--shares", "0.1"], "CLASS=X"),
        (["--shares", "rare=0.1", "--shares", "common=0.5"], "add up to 1"),
        (["--shares", "rare=0.1", "--force-choice"], "leave out --shares"),
    ],
)
def test_bad_shares(cli, rare_mask, vectors, flags, words):
    assert cli("compare", "a.npy", "-m", "m.json", *flags).refused(words)


@pytest.mark.parametrize("shared", [True, False])
def test_many_classes(shared):
    mask, new = clipsel.score(clouds(6, 30, 0.35), shared=shared).mask, clouds(6, 900, 0.35, seed=1)
    sizes = dict(zip(new, [900, 300, 300, 300, 100, 20], strict=True))
    found = clipsel.compare(np.concatenate([new[c][:n] for c, n in sizes.items()]), mask=mask)
    assert all(
        found.counts[c].interval[0] <= n <= found.counts[c].interval[1] for c, n in sizes.items()
    )
    assert found.counts["c0"].estimate == approx(900, rel=0.15)
    assert clipsel.compare(np.concatenate(list(new.values())), mask=mask).shares is None


def test_a_mask_of_the_first_format():
    path = ROOT / "tests/released/mask-1.json"
    [(modality, summary), *_] = clipsel.Mask.load(path).examples.items()
    (first, one), (_, other) = list(summary.means.items())[:2]
    rows = np.repeat([one, other], [10, 490], axis=0)
    rows = unit(rows + np.random.default_rng(0).normal(0, 0.002, rows.shape))
    found = clipsel.compare(rows, mask=path, modality=modality)
    assert found.counts[first].estimate == approx(10, abs=3)


def test_score_gives_precision_and_recall_at_the_shares_of_its_examples(cli, monkeypatch):
    monkeypatch.setattr("clipsel.fit.accumulator.SAMPLE_ROWS", 2000)
    np.save("rare.npy", cloud(0, 150, GAP))
    np.save("common.npy", cloud(1, 4850, GAP))
    [found] = cli("score", "rare.npy", "common.npy", "-o", "m.json", "--json").json["overall"]
    new = {"rare": cloud(0, 600, GAP, seed=1), "common": cloud(1, 19400, GAP, seed=1)}
    achieved = clipsel.evaluate(new, mask="m.json", shares="rare=0.03").classes[0]
    assert found["by_class"][0] == {
        "class": "rare",
        "count": 150,
        "recall": approx(achieved.recall, abs=0.1),
        "precision": approx(achieved.precision, abs=0.12),
    }
    assert "(precision)" in cli("score", "rare.npy", "common.npy", "-o", "m.json").out
    assert clipsel.score(cloud(0), cloud(1)).overall[0].by_class is None


def test_suspects_allow_for_the_shares():
    rare, common = cloud(0, 45, GAP), cloud(1, 1455, GAP)
    common[:3] = cloud(0, 3, 3, seed=5)
    [found] = clipsel.score({"rare": rare, "common": common}).overall
    accused = [each.item for each in found.suspects if each.label == "common"]
    assert set(accused[:3]) == {"common:0", "common:1", "common:2"}
    assert len(accused) < found.confusion[1][0] / 4


@pytest.mark.parametrize("name", ["unrelated", "undecided"])
def test_a_class_with_the_name_of_an_open_answer_is_kept_apart(name):
    mask = clipsel.score({name: cloud(0, gap=3), "b": cloud(1, gap=3)}).mask
    own, other = (np.mean(cloud(c, gap=3), 0) for c in (0, 1))
    found = clipsel.compare(np.stack([own, -own, own + other]), mask=mask, min_probability=0.99)
    answers = [each.answer for each in found.answers]
    assert answers[0] == name and f"({name})" in answers and len(set(answers)) == 3


def test_label_next_shows_texts_and_skips_what_is_labelled(cli, tiny):
    examples = {"a": cloud(0, 20), "b": cloud(1, 20)}
    np.savez("known.npz", embeddings=cloud(0, 20, seed=2), labels=["a"] * 20)
    asked = [np.concatenate(list(examples.values())), "known.npz", {"new": cloud(1, 5, seed=1)}]
    found = clipsel.compare(*asked, examples=examples, label_next=30).label_next
    assert sorted(each.item for each in found) == [f"new:{row}" for row in range(5)]
    Path("lines.txt").write_text("a first line\nand a second one\n")
    words = "--label", "cat", "--label", "dog", "--model", tiny
    listing = cli("compare", "lines.txt", *words, "--label-next", 2).out.split("Label these")[1]
    assert "and a second one" in listing
    assert cli("compare", "lines.txt", *words[2:]).refused("clipsel find")
