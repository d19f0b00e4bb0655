"""Answers and counts where one class is rare."""

import json
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from pytest import approx

import clipsel
from clipsel.predict.shares import choose
from clipsel.predict.track_record import TrackRecord
from tests.helpers import ROOT, cloud, clouds, unit

GAP = 1.3


def pile(rare, common, seed=1):
    return np.concatenate([cloud(0, rare, GAP, seed=seed), cloud(1, common, GAP, seed=seed)])


def said(comparison):
    return [each.answer for each in comparison.answers]


def probabilities(answers):
    return np.array([each.probability for each in answers])


def claimed_and_right(comparison, count):
    """Of the answers that name the rare class, whose items come first."""
    named = np.array(said(comparison)) == "rare"
    return probabilities(comparison.answers) @ named, named[:count].sum(), named.sum()


@pytest.fixture
def rare_mask():
    classes = {"rare": cloud(0, 40, GAP), "common": cloud(1, 40, GAP)}
    return clipsel.score(classes, output="m.json").mask


@cache
def mask_of(classes):
    return clipsel.score(clouds(classes, 30, 0.3)).mask


@st.composite
def questions(draw):
    """A mask, uneven labelled rows for it, and options."""
    classes = draw(st.sampled_from([2, 5]))
    new = clouds(classes, 300, 0.3, seed=draw(st.integers(1, 99)))
    sizes = st.sampled_from([1, 6, 60, 300])
    options = {
        "shares": draw(st.sampled_from([None, "even", "examples", "c0=0.02", "c1=0.9"])),
        "min_probability": draw(st.sampled_from([None, 0.3, 0.8])),
        "rule": draw(st.sampled_from(["fitted", "cosine"])),
    }
    return mask_of(classes), {name: rows[: draw(sizes)] for name, rows in new.items()}, options


@settings(max_examples=40)
@given(questions(), st.lists(st.integers(1, 400), max_size=3))
def test_any_cut_of_a_batch_gives_the_same_answers_and_none_surer(question, cuts):
    mask, new, options = question
    rows = np.concatenate(list(new.values()))
    alone = clipsel.load(mask, **options).predict(rows)
    parts = [part for part in np.split(rows, sorted(cuts)) if len(part)]
    for batches in ([rows], parts):
        found = [a for part in batches for a in clipsel.compare(part, mask=mask, **options).answers]
        assert [each.answer for each in found] == [each.answer for each in alone]
        assert (probabilities(found) <= probabilities(alone) + 1e-4).all()


@settings(max_examples=40)
@given(questions(), st.booleans())
def test_evaluate_is_the_tally_of_compare(question, is_auto):
    mask, new, options = question
    options = options | {"shares": "auto"} if is_auto else options
    labels = [name for name, rows in new.items() for _ in rows]
    answers = said(clipsel.compare(np.concatenate(list(new.values())), mask=mask, **options))
    tally = Counter(zip(labels, answers, strict=True))
    doubled = {name: np.concatenate([rows, rows[:3]]) for name, rows in new.items()}
    found = clipsel.evaluate(doubled, mask=mask, **options)
    assert found.confusion == [[tally[label, answer] for answer in new] for label in new]
    assert found.undecided == approx(answers.count("undecided") / len(answers), abs=1e-6)
    assert found.accuracy == approx(np.mean([tally[c, c] / len(new[c]) for c in new]), abs=1e-6)
    wrong = Counter({cell: n for cell, n in tally.items() if cell[0] != cell[1] and cell[1] in new})
    assert Counter((each.label, each.answer) for each in found.errors) == wrong
    assert found.error_count == wrong.total()


@pytest.mark.parametrize("shares", [None, "auto", "examples", "rare=0.05"])
def test_the_test_of_score_is_that_of_evaluate(shares):
    examples = {"rare": cloud(0, 30, GAP), "common": cloud(1, 200, GAP)}
    test = {"rare": cloud(0, 30, GAP, seed=1), "common": cloud(1, 570, GAP, seed=1)}
    scored = clipsel.score(examples, test=test, shares=shares)
    found = clipsel.evaluate(test, mask=scored.mask, shares="auto" if shares == "auto" else None)
    assert scored.test.classes == found.classes
    assert scored.test.shares == found.shares
    assert (found.shares is None) == (shares is None)


def test_answers_that_name_a_rare_class_claim_about_what_they_achieve():
    totals = dict.fromkeys([None, "auto", "even"], np.zeros(3))
    covered = []
    for seed in range(10):
        classes = {"rare": cloud(0, 32, GAP, seed=seed), "common": cloud(1, 200, GAP, seed=seed)}
        mask = clipsel.score(classes).mask
        rows = pile(60, 1940, seed=100 + seed)
        for shares in totals:
            found = clipsel.compare(rows, mask=mask, shares=shares)
            totals[shares] = totals[shares] + claimed_and_right(found, 60)
            if shares is None:
                low, high = found.counts["rare"].interval
                covered.append(low <= 60 <= high < 300)
    excess = {
        shares: (claimed - right) / named for shares, (claimed, right, named) in totals.items()
    }
    assert -0.15 < excess[None] < 0.05
    assert -0.2 < excess["auto"] < 0.05
    assert excess["even"] > 0.3
    assert totals["auto"][1] > 200
    assert sum(covered) >= 9


def test_items_that_pass_for_a_rare_class_set_a_ceiling_on_its_answers():
    def world(seed):
        twins = cloud(0, 100, 3, seed=seed + 50)
        common = np.concatenate([cloud(1, 2900, 0, seed=seed), twins])
        return {"rare": cloud(0, 150, 3, seed=seed), "common": common}

    mask = clipsel.score(world(0), shares="examples").mask
    found = clipsel.compare(np.concatenate(list(world(1).values())), mask=mask)
    claimed, right, named = claimed_and_right(found, 150)
    assert named > 100
    assert claimed / named == approx(right / named, abs=0.07)
    assert max(each.probability for each in found.answers if each.answer == "rare") < 0.8


def test_a_rare_class_is_named_with_how_many_answers_are_right_and_the_flag(cli, rare_mask):
    np.save("pile.npy", pile(30, 970))
    found = clipsel.compare("pile.npy", mask=rare_mask)
    [rare] = found.rare
    claimed, _, named = claimed_and_right(found, 30)
    assert (rare.label, rare.answers, rare.likely_right) == ("rare", named, round(claimed))
    assert found.shares is None
    for flags in ([], ["--csv"]):
        done = cli("compare", "pile.npy", "-m", "m.json", *flags)
        assert f"about {rare.likely_right} of the {named} answers for rare" in done.out + done.err
        assert "--shares auto" in done.out + done.err


def test_auto_answers_as_if_the_estimate_had_been_given(rare_mask):
    rows = pile(100, 900)
    found = clipsel.compare(rows, mask=rare_mask, shares="auto")
    expected = clipsel.compare(rows, mask=rare_mask, shares=found.shares)
    assert found.shares["rare"] == approx(0.1, abs=0.06)
    assert said(found) == said(expected)
    assert probabilities(found.answers) == approx(probabilities(expected.answers), abs=1e-4)


@pytest.mark.parametrize("shift", ["aside", "fainter"])
def test_auto_takes_no_answer_from_a_class_that_only_looks_different(shift):
    mask = clipsel.score({"a": cloud(0, 200, 2), "b": cloud(1, 200, 2)}).mask
    rows = np.concatenate([cloud(0, 200, 0.3, seed=1), cloud(1, 200, 0.3, seed=1)])
    if shift == "aside":
        rows = np.concatenate([cloud(1, 200, 0.6, seed=2), cloud(1, 200, 2, seed=1)])
        rows[:, 40:50] += 0.05
    found = clipsel.compare(rows, mask=mask, shares="auto")
    assert said(found) == said(clipsel.compare(rows, mask=mask, shares="even"))
    assert found.shifted == (shift == "aside")
    assert found.counts is None


def test_no_count_is_given_whose_interval_says_nothing():
    counts = []
    for seed in range(12):
        examples = {"rare": cloud(0, 8, 1, seed=seed), "common": cloud(1, 8, 1, seed=seed)}
        found = clipsel.compare(pile(40, 360, seed=20), examples=examples)
        if found.rare:
            counts.append((found.counts or {}).get("rare"))
    assert None in counts
    assert all(each.interval[1] - each.interval[0] <= 202 for each in counts if each)


@pytest.mark.parametrize(
    ("chance", "least", "shown", "is_decided"),
    [
        (0.6, 0, 0, True),
        (0.4, 0, 0, False),
        (0.11, 0, 0, False),
        (0.09, 0, 1, True),
        (0.09, 0.95, 0, False),
    ],
)
def test_an_item_is_undecided_only_while_its_nearest_class_has_a_chance(
    chance, least, shown, is_decided
):
    choice = choose(np.log([[0.9, 0.1]]), np.log([[chance, 1 - chance]]), least)
    assert choice.best_two.tolist() == [[shown, 1 - shown]]
    assert choice.probabilities[0, 0] == approx([chance, 1 - chance][shown])
    assert choice.is_decided.tolist() == [is_decided]


def test_an_item_that_goes_to_the_likelier_class_shows_that_classs_probability(cli, rare_mask):
    np.save("pile.npy", np.concatenate([pile(30, 300), -cloud(0, 20)]))
    given = "compare", "pile.npy", "-m", "m.json", "--shares", "rare=0.02"
    answers = cli(*given, "--json").json["answers"]
    handed = [a for a in answers if (a["nearest"], a["answer"]) == ("rare", "common")]
    assert {each["runner_up"] for each in handed} == {"rare"}
    assert min(each["probability"] for each in handed) > 0.9
    assert all(a["runner_up"] != a["nearest"] for a in answers if a["answer"] == "unrelated")
    [line] = [x for x in cli(*given).out.splitlines() if x.endswith(handed[0]["item"])]
    assert line.split()[:3] == ["common", f"{handed[0]['probability']:.1%}", "rare"]


def test_even_and_small_batches_stay_as_they_are_and_say_so(cli, rare_mask):
    assert not any(clipsel.compare(pile(150, 150, s), mask=rare_mask).rare for s in range(20))
    np.save("small.npy", pile(2, 30))
    assert cli("compare", "small.npy", "-m", "m.json", "--json").json["rare"] == []
    for flags in ([], ["--csv"], ["--jsonl"]):
        done = cli("compare", "small.npy", "-m", "m.json", *flags)
        assert "equally common" in done.out + done.err


def test_the_estimate_sees_the_whole_of_a_long_sorted_stream(monkeypatch, rare_mask):
    rows = pile(100, 2900)
    expected = clipsel.compare(rows, mask=rare_mask, shares="auto")
    monkeypatch.setattr("clipsel.predict.answers._ROWS_IN_MEMORY", 250)
    spooled = clipsel.compare(*np.split(rows, 15), mask=rare_mask, shares="auto")
    assert spooled.counts == expected.counts
    assert said(spooled) == said(expected)


def test_unrelated_items_are_in_no_classs_count(rare_mask):
    alone = clipsel.compare(pile(30, 970), mask=rare_mask)
    found = clipsel.compare(np.concatenate([pile(30, 970), -cloud(0, 500)]), mask=rare_mask)
    assert found.counts["rare"] == alone.counts["rare"]


def test_known_shares_reach_every_way_of_asking(cli, rare_mask):
    rows = pile(10, 40)
    np.save("new.npy", rows)
    expected = clipsel.compare(rows, mask=rare_mask, shares={"rare": 0.02})
    assert expected.shares == {"rare": 0.02, "common": 0.98}
    assert expected.tally["undecided"]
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
    records = [TrackRecord(np.array([n, n])) for n in (8, 32, 300, np.inf)]
    found = [np.exp(each.at_shares(sure, np.array([0.02, 0.98])))[0, 0] for each in records]
    assert found == sorted(found)
    assert found[0] < 0.5
    assert found[-1] == approx(0.02 / (0.02 + 0.98e-4), abs=1e-3)


def test_auto_is_refused_where_there_is_no_batch(cli, rare_mask, vectors):
    assert cli("compare", "a.npy", "-m", "m.json", "--jsonl", "--shares", "auto").refused("CLASS=X")
    with pytest.raises(clipsel.InputError, match="whole batch"):
        clipsel.load(rare_mask, shares="auto")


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
    for name, size in sizes.items():
        low, high = found.counts[name].interval
        assert low <= size <= high
    assert found.counts["c0"].estimate == approx(900, rel=0.2)
    assert "c5" in [each.label for each in found.rare]
    assert clipsel.compare(np.concatenate(list(new.values())), mask=mask).rare == []


def test_a_mask_without_held_out_answers_takes_given_shares_and_estimates_none(caplog):
    path = ROOT / "tests/released/mask-1.json"
    [(modality, summary), *_] = clipsel.Mask.load(path).examples.items()
    (first, one), (_, other) = list(summary.means.items())[:2]
    rows = np.repeat([one, other], [10, 490], axis=0)
    rows = unit(rows + np.random.default_rng(0).normal(0, 0.002, rows.shape))
    found = clipsel.compare(rows, mask=path, modality=modality, shares="auto")
    assert (found.tally[first], found.shares) == (10, None)
    assert "held-out answers" in caplog.text
    at_shares = clipsel.compare(rows, mask=path, modality=modality, shares={first: 0.02})
    assert at_shares.answers[0].probability < found.answers[0].probability - 0.3


@pytest.mark.parametrize("shares", [[], ["--shares", "examples"], ["--shares", "rare=0.1"]])
def test_scores_figures_are_what_its_mask_then_achieves(cli, monkeypatch, shares):
    monkeypatch.setattr("clipsel.fit.accumulator.SAMPLE_ROWS", 2000)
    np.save("rare.npy", cloud(0, 150, GAP))
    np.save("common.npy", cloud(1, 4850, GAP))
    scoring = "score", "rare.npy", "common.npy", "-o", "m.json", *shares
    [found] = cli(*scoring, "--json").json["overall"]
    share = 0.1 if "rare=0.1" in shares else 0.03
    count = round(20_000 * share)
    new = {"rare": cloud(0, count, GAP, seed=1), "common": cloud(1, 20_000 - count, GAP, seed=1)}
    achieved = clipsel.evaluate(new, mask="m.json")
    assert found["by_class"][0] == {
        "class": "rare",
        "count": round(5000 * share),
        "recall": approx(achieved.classes[0].recall, abs=0.1),
        "precision": approx(achieved.classes[0].precision, abs=0.12),
    }
    assert found["fitted"]["accuracy"] == approx(achieved.accuracy, abs=0.05)
    assert achieved.shares == (approx({"rare": share, "common": 1 - share}) if shares else None)
    printed = cli(*scoring).out
    assert "(precision)" in printed
    assert ("--shares examples" in printed) == (not shares)


def test_even_examples_get_no_table_of_classes():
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
    assert answers[0] == name
    assert f"({name})" in answers
    assert len(set(answers)) == 3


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
