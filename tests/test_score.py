import csv
import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image
from pytest import approx

import clipsel
from clipsel.fit import accumulator
from clipsel.items import ModelId
from clipsel.render import wording
from clipsel.settings import DEFAULT_MODEL
from tests.helpers import cloud, picture_folder, unit


def test_pictures_end_to_end(cli, tiny):
    folders = picture_folder("red", (220, 30, 30), 40), picture_folder("blue", (30, 30, 220), 40)
    done = cli("score", *folders, "--model", tiny)
    assert done.code == 0
    assert done.err == ""
    lines = done.out.splitlines()
    assert lines[0].startswith("Read 80 items")
    assert lines[1].startswith("red vs blue")
    assert lines[3].startswith("The mask is right on 100.0% of new items")
    assert "50%" in lines[3]
    assert lines[4].startswith("It keeps 16 of 48 dimensions. All of them give 100.0%")
    for words in ("all 48 dimensions", "16 at random", "the mask's 16", "RDD", "Next:"):
        assert words in done.out
    assert len(lines) <= 22
    assert not re.search("dealt|nats|fitted rule|the gap", done.out)
    picture_folder("new", (30, 30, 220), 2, first=50)
    answers = cli("compare", "new", "--mask", "red-vs-blue.mask.json", "--json").json["answers"]
    assert [(a["item"], a["answer"]) for a in answers] == [
        ("new/50.png", "blue"),
        ("new/51.png", "blue"),
    ]


def test_documents_have_their_fields_and_the_same_bytes_each_time(cli, vectors):
    first, first_mask = cli("score", *vectors, "--json"), Path("a-vs-b.mask.json").read_bytes()
    assert cli("score", *vectors, "--json").out == first.out
    assert Path("a-vs-b.mask.json").read_bytes() == first_mask
    assert cli("score", *vectors, "--json", "--seed", 1).out != first.out
    assert (first.json["format"], first.json["mask"]) == ("clipsel.score/1", "a-vs-b.mask.json")
    [result], mask = first.json["results"], json.loads(first_mask)
    assert (result["modality"], result["classes"], result["counts"]) == (
        "vector",
        ["a", "b"],
        [60, 60],
    )
    assert set(result["random"]) == {"within", "between", "separation", "accuracy", "auc"}
    assert (
        set(result["fitted"])
        == set(result["fitted_all"])
        == {"accuracy", "interval", "auc", "log_loss"}
    )
    assert (mask["format"], mask["width"], mask["model"]) == ("clipsel.mask/2", 64, None)
    assert mask["selections"][0]["dimensions"] == result["dimensions"]
    assert len(result["dimensions"]) == result["k"]


def test_top_is_plain_rdd_in_order_and_threshold_cuts_it():
    a, b = cloud(0).astype(float), cloud(1).astype(float)
    ratio = ((a.mean(0) - b.mean(0)) ** 2 + a.var(0) + b.var(0)) / (2 * a.std(0) * b.std(0))
    expected = 2 * (np.sqrt(ratio) - 1)
    [top] = clipsel.score(a, b, select="top", k=10).mask.selections
    assert top.scores == approx(expected, abs=1e-5)
    assert top.dimensions == np.argsort(-expected)[:10].tolist()
    assert clipsel.score(a, b).mask.selections[0].scores == top.scores
    [cut] = clipsel.score(a, b, threshold=0.15).mask.selections
    assert sorted(cut.dimensions) == np.flatnonzero(expected >= 0.15).tolist()


@pytest.mark.parametrize(
    "metric", ["frechet-distance", "kl", "mean-kl", "dirrelation", "empirical-kl"]
)
def test_other_metrics_find_the_planted_dimensions(metric):
    found = clipsel.score(cloud(0, 1500, 2), cloud(1, 1500, 2), metric=metric, k=8)
    assert sorted(found.results[0].dimensions) == list(range(8))


def test_ties_go_to_the_lower_dimension():
    a, b = (np.tile(cloud(label)[:, :1], 20) + np.eye(1, 20) for label in (0, 1))
    dimensions = clipsel.score(a, b, select="top", k=20).results[0].dimensions
    assert [each for each in dimensions if each] == list(range(1, 20))


def test_shuffled_labels_give_chance_and_no_gap():
    found = [
        clipsel.score(cloud(0, 30, 0, 256, seed), cloud(1, 30, 0, 256, seed)).overall[0]
        for seed in range(12)
    ]
    for figures in ("before", "after", "random", "fitted"):
        assert np.mean([getattr(each, figures).accuracy for each in found]) == approx(0.5, abs=0.06)
    assert np.mean([each.after.separation for each in found]) == approx(0, abs=0.003)
    assert [each.verdict for each in found].count("indistinguishable") >= 11


def test_an_item_in_both_classes_is_reported(cli):
    np.save("a.npy", cloud(0))
    np.save("b.npy", np.concatenate([cloud(1), cloud(0)[5:6]]))
    assert "In more than one class: a.npy:5 = b.npy:60" in cli("score", "a.npy", "b.npy").out


def test_an_easy_question_keeps_a_sturdy_mask():
    [found] = clipsel.score(cloud(0, gap=20), cloud(1, gap=20)).results
    assert (found.fitted.accuracy, found.k) == (1, 16)


def test_the_reported_figures_predict_new_rows():
    scored = clipsel.score({"a": cloud(0, 500, 0.7), "b": cloud(1, 500, 0.7)})
    new = [cloud(label, 3000, 0.7, seed=1) for label in (0, 1)]
    answers = clipsel.compare(np.concatenate(new), mask=scored.mask).answers
    right = np.array([a.nearest for a in answers]) == np.repeat(["a", "b"], 3000)
    [reported] = scored.results
    assert reported.fitted.interval[0] < right.mean() < reported.fitted.interval[1]
    assert np.mean([a.probability for a in answers]) == approx(right.mean(), abs=0.03)
    a, b = (unit(rows[:, reported.dimensions]) for rows in new)
    gap = ((a @ a.T).mean() + (b @ b.T).mean()) / 2 - (a @ b.T).mean()
    assert reported.after.separation == approx(gap, rel=0.3)


def test_flipped_labels_lead_the_suspects():
    a, b = cloud(0, gap=3), cloud(1, gap=3)
    a[7], b[9] = b[9].copy(), a[7].copy()
    suspects = clipsel.score({"a": a, "b": b}).overall[0].suspects
    assert {(s.item, s.answer) for s in suspects[:2]} == {("a:7", "b"), ("b:9", "a")}
    assert all(0.5 < each.probability <= 1 for each in suspects)


def test_many_classes(cli):
    Path("set").mkdir()
    for label, name in enumerate("wxyz"):
        np.save(f"set/{name}.npy", cloud(label, 30, 1 if label < 2 else 3))
    [shared] = clipsel.score("set").mask.selections
    assert shared.classes == tuple("wxyz")
    found = cli("score", "set", "--per-pair", "-o", "m.json", "--json").json
    assert ["".join(r["classes"]) for r in found["results"]] == ["wx", "wy", "wz", "xy", "xz", "yz"]
    confusion = np.array(found["overall"][0]["confusion"])
    assert confusion.sum(1).tolist() == [30] * 4
    assert found["overall"][0]["fitted"]["accuracy"] == approx(confusion.trace() / 120, abs=1e-6)
    text = cli("score", "set", "-o", "m.json").out
    assert "top dimensions for w vs x" in text
    np.save("new.npy", cloud(3, 10, 4, seed=1))
    assert cli("compare", "new.npy", "-m", "m.json", "--expect", "z").code == 0


def test_a_large_stream_gives_exact_moments_and_says_it_was_sampled(cli, monkeypatch):
    monkeypatch.setattr("clipsel.sources.tables._CHUNK_VALUES", 64 * 100)
    monkeypatch.setattr(accumulator, "SAMPLE_ROWS", 200)
    rows = cloud(0, 950)
    np.save("a.npy", rows)
    np.save("b.npy", cloud(1, 700))
    assert "seeded sample of 200" in cli("score", "a.npy", "b.npy").out
    mask = clipsel.Mask.load("a-vs-b.mask.json")
    assert mask.examples["vector"].means["a"] == approx(rows.mean(0), abs=1e-6)
    backwards = clipsel.score({"a": rows[::-1], "b": cloud(1, 700)}).mask
    assert backwards.selections[0].dimensions == mask.selections[0].dimensions


def test_gates(cli, vectors):
    assert cli("score", *vectors, "--min-accuracy", 0.7, "--min-separation", 0.01).code == 0
    for gate in ("--min-accuracy", "--min-separation"):
        done = cli("score", *vectors, gate, 0.999, "--json")
        assert done.code == 1
        assert gate in done.err
        assert len(done.json["failed_gates"]) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--k", 65], "64 dimensions"),
        (["--k", 0], "k = 0"),
        (["--k", "many"], "many"),
        (["--k", 3, "--threshold", 0.1], "one of them"),
        (["--threshold", 50], "no dimension reaches"),
        (["--min-accuracy", 90], "<= 1"),
        (["--min-accuracy", "nan"], "min-accuracy"),
    ],
)
def test_bad_options(cli, vectors, options, words):
    assert cli("score", *vectors, *options).refused(words)


def test_four_items_are_enough_and_three_are_not(cli, vectors):
    np.save("b.npy", cloud(1, 4))
    assert cli("score", *vectors).code == 0
    np.save("b.npy", cloud(1, 3))
    assert cli("score", *vectors).refused("'b' has 3", "at least 4")
    np.save("b.npy", cloud(1, 2).repeat(3, axis=0))
    assert cli("score", *vectors).refused("'b' has 2", "copies")


@pytest.mark.parametrize("counts", [(4, 4), (5, 9), (7, 40)])
def test_tiny_classes_get_fair_figures(counts):
    [clear] = clipsel.score(cloud(0, counts[0], 5), cloud(1, counts[1], 5)).results
    assert clear.fitted.accuracy == 1
    assert clear.after.within > clear.after.between > 0


def test_too_many_classes_are_refused_at_once():
    with pytest.raises(clipsel.InputError, match="limit of 2,000"):
        clipsel.score(dict.fromkeys(map(str, range(2001)), cloud(0, 4)))
    with pytest.raises(clipsel.InputError, match="at most 375 classes"):
        clipsel.score(dict.fromkeys(map(str, range(400)), cloud(0, 4, width=4096)))


def test_suspects_go_to_a_file_and_come_back_corrected(cli):
    a, b = cloud(0, gap=4), cloud(1, gap=4)
    a[7], b[9] = b[9].copy(), a[7].copy()
    np.save("=a.npy", a)
    np.save("b.npy", b)
    done = cli("score", "=a.npy", "b.npy", "--suspects", "s.csv")
    assert "2 labels may be wrong" in done.out
    with open("s.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {(row["item"], row["looks_like"]) for row in rows} == {
        ("'=a.npy:7", "b"),
        ("b.npy:9", "'=a"),
    }
    Path("s.csv").write_text(
        "item;label\n" + "".join(f"{r['item']};{r['looks_like']}\n" for r in rows)
    )
    [found] = cli("score", "=a.npy", "b.npy", "--relabel", "s.csv", "--json").json["overall"]
    assert (found["suspects"], found["fitted"]["accuracy"], found["counts"]) == ([], 1, [60, 60])


def test_a_cut_list_says_how_many_more_and_the_file_has_them_all(cli):
    np.save("a.npy", cloud(0, 900, 0.4))
    np.save("b.npy", cloud(1, 900, 0.4))
    [found] = cli("score", "a.npy", "b.npy", "--suspects", "s.csv", "--json").json["overall"]
    count = found["suspect_count"]
    assert count > len(found["suspects"]) == 200
    assert count == approx(1800 * (1 - found["fitted_all"]["accuracy"]), rel=0.1)
    assert len(Path("s.csv").read_text().splitlines()) == count + 1
    assert f"{count} label" in cli("score", "a.npy", "b.npy").out


def test_score_asks_about_a_shortcut_that_it_can_see_for_nothing(cli, tiny):
    picture_folder("a", (200, 0, 0), 12)
    for path in picture_folder("b", (0, 0, 200), 12).iterdir():
        Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()
    assert "clipsel explain" in cli("score", "a", "b", "--model", tiny).out
    [found] = cli("score", "a", "b", "--model", tiny, "--json").json["overall"]
    assert {each["kind"] for each in found["shortcuts"]} == {"format"}


def test_the_headline_claims_nothing_where_chance_is_not_ruled_out(cli, vectors):
    assert "Chance is 50%." in cli("score", *vectors).out
    np.save("b.npy", cloud(0, seed=1))
    assert "cannot show that it beats chance" in cli("score", *vectors).out


@pytest.mark.parametrize(
    ("modality", "gap", "advice"),
    [("text", 0.7, "text"), ("image", 0.7, "accurate"), ("text", 5, None)],
)
def test_a_better_model_is_suggested_where_it_would_help(modality, gap, advice):
    scored = clipsel.score(cloud(0, gap=gap), cloud(1, gap=gap), modality=modality)
    mask = replace(scored.mask, model=ModelId(DEFAULT_MODEL, ""))
    lines = wording.model_advice(dataclasses.replace(scored, mask=mask))
    assert [line.split()[1] for line in lines] == ([advice] if advice else [])
