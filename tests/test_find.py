import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from threadpoolctl import threadpool_limits

import clipsel
from clipsel.api.space import EmbeddingSpace
from clipsel.finding import pile, regression, search
from clipsel.finding.answers import Change
from clipsel.render.piles import found_summary
from tests.helpers import SAMPLES, picture_folder, unit
from tests.piles import (
    answered,
    fill_in,
    lines_of,
    made_up,
    row_of,
    session_of,
    stored,
    write_lines,
)


@pytest.fixture
def truth():
    return stored(*made_up())


def find(**options):
    return clipsel.find("pile.npy", examples="cans.npy", **options)


def list_answers(rows, truth):
    """Write answers that find did not ask for."""
    write_lines([{"item": f"pile.npy:{row}", "label": int(truth[row])} for row in rows])


def covers(estimate, value):
    low, high = estimate.interval
    return low <= round(value, 4) <= high


def answer(said, pages=3):
    for _ in range(pages):
        find(answers="a.csv", ask=20)
        fill_in(said)
    return find(answers="a.csv")


def flags(found, size):
    return np.isin(np.arange(size), [row_of(each.item) for each in found.matches])


def test_a_ranking_claims_nothing(cli, truth):
    document = cli("find", "pile.npy", "-e", "cans.npy", "--json").json
    assert (document["format"], document["searched"]) == ("clipsel.find/1", 1500)
    assert (document["checked"], document["count"], document["precision"]) == (0, None, None)
    matches = document["matches"]
    assert len(matches) == 20
    assert {each["probability"] for each in matches} == {None}
    assert [each["score"] for each in matches] == sorted(m["score"] for m in matches)[::-1]
    assert sum(truth[row_of(each["item"])] for each in matches) >= 10  # by chance, one
    printed = cli("find", "pile.npy", "-e", "cans.npy").out
    assert printed.startswith("The best 20 of 1,500 items")
    assert "%" not in printed


def test_the_ranking_beats_the_cosine():
    rows, truth, examples = made_up()
    matches = clipsel.find(rows, examples=examples, top=len(rows)).matches
    ours = average_precision_score([truth[row_of(m.item)] for m in matches], -np.arange(len(rows)))
    assert ours > average_precision_score(truth, rows @ examples.mean(0)) + 0.2


def test_the_fit_and_its_left_out_scores_are_logistic_regression():
    random = np.random.default_rng(0)
    rows = random.normal(size=(80, 5))
    labels = (rows[:, 0] + random.normal(size=80) > 0).astype(float)
    factors, left_out = regression.logistic_fit(rows @ rows.T, np.zeros(80), labels, np.ones(80))
    model = LogisticRegression(fit_intercept=False, tol=1e-8)
    assert rows.T @ factors == pytest.approx(model.fit(rows, labels).coef_[0], abs=1e-3)
    for row in range(0, 80, 8):
        model.fit(np.delete(rows, row, 0), np.delete(labels, row))
        assert left_out[row] == pytest.approx(model.decision_function(rows[[row]])[0], abs=0.03)


def peer_f1(rows, truth, examples):
    """Logistic regression against 100 rows of the pile, which asks about the least certain."""
    scaled = (np.r_[rows, examples] - rows.mean(axis=0)) / rows.std(axis=0)
    labels = dict.fromkeys(range(100), False) | dict.fromkeys(range(len(rows), len(scaled)), True)
    asked = []
    for _ in range(4):
        labels |= {row: truth[row] for row in asked}
        model = LogisticRegression(C=0.03, class_weight="balanced")
        model.fit(scaled[list(labels)], list(labels.values()))
        scores = model.decision_function(scaled[: len(rows)])
        scores[asked] = np.where(truth[asked], np.inf, -np.inf)
        asked += np.argsort(np.abs(scores))[:20].tolist()
    return f1_score(truth, scores > 0)


@threadpool_limits.wrap(1)  # so that rounding does not change which questions are asked
def test_stated_figures_hold_where_the_truth_is_known():
    trials = []
    for seed in range(96):
        rows, truth, examples = made_up(seed, wanted=30 + 5 * (seed % 16), gap=3.2)
        found, matched = answered(session_of(rows, examples), truth, 3)
        right = truth[matched].mean()
        trials.append(
            {
                "precision covered": covers(found.precision, right),
                "precision error": abs(found.precision.estimate - right),
                "count covered": covers(found.count, truth.sum()),
                "count error": abs(np.log(found.count.estimate / truth.sum())),
                "lead": f1_score(truth, matched) - peer_f1(rows, truth, examples),
            }
        )
    columns = {name: [each[name] for each in trials] for name in trials[0]}
    assert np.mean(columns["precision covered"]) >= 0.9
    assert np.mean(columns["precision error"]) < 0.05
    assert np.mean(columns["count covered"]) >= 0.9
    assert np.median(columns["count error"]) < np.log(1.3)
    assert np.mean(columns["lead"]) > 0


@pytest.mark.parametrize("has_texts", [False, True])
def test_a_ready_list_teaches_but_bears_no_claim(cli, truth, has_texts):
    list_answers(np.r_[np.flatnonzero(truth)[:20], np.flatnonzero(~truth)[:40]], truth)
    if has_texts:
        write_lines([line | {"text": f"about {line['item']}"} for line in lines_of()])
    found = find(answers="a.csv")
    assert (found.stage, found.count, found.precision) == ("ranked", None, None)
    assert (found.checked, found.unused) == (60, 60)
    assert "60 answers that find did not ask for" in found_summary(found)[-1]

    found = answer(truth)
    assert (found.checked, found.unused) == (120, 60)
    assert covers(found.count, truth.sum())
    assert covers(found.precision, truth[flags(found, len(truth))].mean())


def test_a_random_sample_bears_a_count_in_any_order():
    truth = stored(*made_up(size=5000, wanted=100, gap=5))
    sample = np.random.default_rng(0).permutation(5000)[:1000]
    list_answers(sample, truth)
    as_given = clipsel.find("pile.npy", answers="a.csv")
    assert as_given.count.estimate == pytest.approx(100, rel=0.2)
    list_answers(sorted(sample, key=lambda row: not truth[row]), truth)
    assert clipsel.find("./pile.npy", answers="a.csv").count == as_given.count
    assert clipsel.find("pile.npy", answers="a.csv") == as_given


def test_questions_without_their_mark_still_bear_the_estimates(truth):
    marked = answer(truth)
    write_lines([{name: line[name] for name in ("item", "label", "text")} for line in lines_of()])
    assert find(answers="a.csv") == marked


def test_corrections_alone_do_not_lower_the_estimates():
    rows, truth, examples = made_up(wanted=150, gap=3)
    session = session_of(rows, examples)
    before, matched = answered(session, truth, 2)
    wrong = np.flatnonzero(matched & ~truth).tolist()
    session.answers.save({row: Change("", "no") for row in wrong})
    after, _ = answered(session, truth, 0)
    assert after.unused == len(wrong) > 0
    assert after.count.estimate >= 0.9 * before.count.estimate


def test_one_known_item_gives_no_count():
    rows, truth, examples = made_up(wanted=2, gap=12)
    found, _ = answered(session_of(rows, examples[:1]), truth, 2)
    assert found.matches
    assert found.count is None


def test_wanted_items_that_look_like_any_other_widen_the_count():
    rows, truth, examples = made_up(gap=6)
    usual, _ = answered(session_of(rows, examples), truth, 3)
    hidden = np.flatnonzero(~truth)[:49]
    examples[:4], truth[hidden[4:]] = rows[hidden[:4]], True
    rows, truth = np.delete(rows, hidden[:4], 0), np.delete(truth, hidden[:4])
    found, _ = answered(session_of(rows, examples), truth, 3)
    assert usual.count.interval[1] < truth.sum() <= found.count.interval[1]


@pytest.mark.parametrize("noise", [0, 0.002])
def test_copies_are_right_or_wrong_together(noise):
    rows, truth, examples = made_up(size=400, wanted=30)
    copies = unit(np.tile(rows, (20, 1)) + np.random.default_rng(0).normal(0, noise, (8000, 64)))
    session = session_of(copies.astype(np.float32), examples)
    answered(session, np.tile(truth, 20), 2)
    learnt = session.search()
    asked = [row % 400 for row in session.answers.labels]
    item = next(
        r for r in learnt.best_first if r % 400 not in asked and learnt.probabilities[r] < 0.6
    )
    assert learnt.precision(np.arange(item % 400, 8000, 400)).interval == (0, 1)


def test_the_mask_answers_next_weeks_pile(cli):
    truth = stored(*made_up(gap=5))
    found = answer(truth)
    outcome = cli("find", "pile.npy", "-e", "cans.npy", "--answers", "a.csv", "-o", "m.json")
    assert "Wrote the mask m.json" in outcome.out
    mask = clipsel.Mask.load("m.json")
    assert (mask.classes, mask.metric) == (["cans", "other"], "rdd")
    assert mask.shares["cans"] == pytest.approx(found.count.estimate / 1500, abs=0.001)
    rows, truth, _ = made_up(seed=1, gap=5)
    answers = clipsel.compare(rows, mask="m.json").answers
    named = np.array([each.answer == "cans" for each in answers])
    assert truth[named].mean() > 0.9
    assert named[truth].mean() > 0.7
    stated = find(answers="a.csv", output="m.json").mask_f1
    assert f"an F1 of about {stated.estimate:.0%}" in outcome.out
    assert 0.8 < stated.estimate <= f1_score(truth, named)  # the search doubts what is right


def test_answers_win_and_lead_the_output(cli, truth):
    found = answer(truth)
    said = {each["item"]: each["label"] for each in lines_of()}
    checked = [each for each in found.matches if each.checked]
    assert {each.item for each in checked} == {item for item in said if said[item] == "yes"}
    assert found.matches[: len(checked)] == checked
    assert found.checked == 60
    assert all(0.5 <= each.probability < 1 for each in found.matches[len(checked) :])
    arguments = "find", "pile.npy", "-e", "cans.npy", "--answers", "a.csv"
    first = cli(*arguments).out.splitlines()[0]
    assert first.startswith(f"{len(found.matches)} matches among 1,500 items. About ")
    table = list(csv.DictReader(io.StringIO(cli(*arguments, "--csv").out)))
    assert [(x["item"], float(x["probability"])) for x in table] == [
        (each.item, each.probability) for each in found.matches
    ]


def test_min_precision_moves_the_cut(truth):
    usual = answer(truth)
    strict, loose = (find(answers="a.csv", min_precision=each) for each in (0.99, 0.6))
    assert len(strict.matches) < len(usual.matches) < len(loose.matches)
    assert strict.precision.estimate >= 0.99
    assert 0.6 <= loose.precision.estimate < 0.62
    noes = {each["item"] for each in lines_of() if each["label"] == "no"}
    assert noes
    assert not noes & {each.item for each in find(answers="a.csv", top=1500).matches}


def test_nothing_is_asked_twice_nor_is_a_copy():
    rows, truth, examples = made_up(size=600, wanted=30)
    near = unit(rows + np.random.default_rng(0).normal(0, 0.002, rows.shape))
    said = np.r_[truth, truth, truth, [True] * 8]
    stored(np.concatenate([rows, rows, near, examples]), said, examples)
    find(answers="a.csv", ask=20)  # these wait for their answers while more are asked
    found = answer(said)
    asked = [row_of(each["item"]) for each in lines_of()]
    assert len({row % 600 for row in asked}) == len(asked) == 80
    assert max(asked) < 1800
    yes = [row for row in asked if said[row] and row < 600]
    checked = {row_of(each.item) for each in found.matches if each.checked}
    assert yes
    assert checked >= {*yes, *(row + 600 for row in yes), *range(1800, 1808)}
    assert found.count.interval[0] <= said.sum() <= found.count.interval[1]


def test_an_absent_thing_returns_nothing(cli):
    truth = stored(*made_up(wanted=0))
    assert answer(truth, 1).stage == "ranked"
    found = answer(truth, 1)
    assert (found.matches, found.precision, found.count.interval[0]) == ([], None, 0)
    printed = cli("find", "pile.npy", "-e", "cans.npy", "--answers", "a.csv").out
    assert printed.startswith("The thing seems to be absent")


def test_one_long_list_of_questions_finds_a_very_rare_thing():
    truth = stored(*made_up(wanted=2, gap=8))
    find(answers="a.csv", ask=40)
    fill_in(truth)
    assert flags(find(answers="a.csv"), len(truth))[truth].all()


def test_it_says_when_more_answers_would_add_little():
    truth = stored(*made_up(gap=6))
    assert answer(truth, 1).stage == "cut"
    found = answer(truth, 3)
    assert found.stage == "settled"
    assert found_summary(found)[-1].endswith("More would add little.")
    assert (flags(found, len(truth)) == truth).all()


def test_answers_that_are_all_yes_support_no_claim(truth):
    rows = "".join(f"pile.npy:{row},yes\n" for row in np.flatnonzero(truth)[:15])
    Path("a.csv").write_text("item,label\n" + rows)
    found = clipsel.find("pile.npy", answers="a.csv")
    assert (found.stage, found.checked, found.count, found.precision) == ("ranked", 15, None, None)


@pytest.mark.parametrize("size", [1, 2, 12])
def test_a_tiny_pile_can_be_answered_whole(size):
    truth = stored(*made_up(size=size, wanted=1))
    found = answer(truth, 1)
    assert found.count.interval == found.precision.interval == (1, 1)
    assert find(answers="a.csv", ask=5).asked == 0


@pytest.mark.parametrize("words", [("NO", " Yes "), ("n", "y"), ("FALSE", "TRUE"), ("0", "1")])
def test_answers_as_people_type_them(truth, words):
    clean = answer(truth, 1)
    fill_in(truth, words)
    assert find(answers="a.csv") == clean


def test_answers_that_make_no_sense_are_refused(cli, truth):
    rows = np.load("pile.npy")
    np.save("pile.npy", np.concatenate([rows, rows[:1]]))
    arguments = "find", "pile.npy", "-e", "cans.npy", "--answers", "a.csv", "--ask", 5
    for lines, words in [
        ("pile.npy:3,maybe", ["row 2", "'maybe'", "yes, no or skip"]),
        ("pile.npy:0,yes\npile.npy:1500,no", ["pile.npy:1500", "a copy"]),
        ("other.npy:0,yes", ["no item is named"]),
    ]:
        Path("a.csv").write_text(f"item,label\n{lines}\n")
        assert cli(*arguments).refused(*words)
        assert Path("a.csv").read_text() == f"item,label\n{lines}\n"


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ("", "--label"),
        ("-l =", "empty"),
        ("-e cans.npy --ask 5", "--answers"),
        ("-e cans.npy --review", "--answers"),
        ("-e cans.npy -o m.json", "--answers"),
        ("-e cans.npy --min-precision 0.9", "--answers"),
        ("-e cans.npy --answers missing.csv", "missing.csv"),
        ("-e cans.npy --answers a.csv --ask 501", "500"),
        ("-e cans.npy --answers a.csv --ask 5 --min-precision 95", "0.95"),
        ("-e cans.npy --answers a.csv --ask 5 --min-precision 0.9 --top 3", "give one"),
        ("-e cans.npy --answers a.csv --ask 5 -o m.json", "answers"),
        ("-e cans.npy --top 0", "--top"),
        ("-e cans.npy --report pile.npy", "input"),
        ("-e cans.npy --json --csv", "stdout"),
        ("--answers a.csv --ask 5", "--label"),
        ("-e cans.npy --answers a.csv --review --copy-to out", "--csv"),
        ("-e cans.npy --answers a.csv --ask 5 --report a.csv", "two outputs"),
        ("-e cans.npy --port 8765", "--review"),
        ("-e cans.npy --answers a.csv --review --port 70000", "65535"),
    ],
)
def test_bad_requests_are_refused(cli, truth, flags, word, monkeypatch):
    monkeypatch.delattr(EmbeddingSpace, "read")  # a refusal must come before any reading
    assert cli("find", "pile.npy", *flags.split()).refused(word)
    assert not Path("a.csv").exists()


def test_a_pile_of_many_blocks_gives_the_same(truth, monkeypatch):
    in_one = answer(truth, 1)
    monkeypatch.setattr(pile, "_BLOCK_ROWS", 256)
    in_many = find(answers="a.csv")
    assert [each.item for each in in_many.matches] == [each.item for each in in_one.matches]


@pytest.mark.parametrize("wanted", [60, 1500])
def test_ranking_only_the_best_again_finds_the_same(wanted, monkeypatch):
    rows, truth, examples = made_up(size=5000, wanted=wanted, gap=4.5)
    session = session_of(rows, examples)
    _, usual = answered(session, truth, 3)
    monkeypatch.setattr(search, "_LEAST_RANKED_AGAIN", len(rows))
    whole = search.search(session.answers.pile, 0.0, session.search().answers).probabilities >= 0.5
    assert f1_score(whole, usual) > 0.98


def test_pictures_are_copied_and_shown(cli, tiny):
    picture_folder("pile", (30, 30, 220), 30)
    picture_folder("pile", (220, 30, 30), 4, first=30)
    picture_folder("red", (220, 30, 30), 2, first=40)
    Path("pile/note.txt").write_text("a stray text")
    arguments = "find", "pile", "-e", "red", "--model", tiny, "--copy-to", "out"
    outcome = cli(*arguments, "--top", 4, "--report", "r.html", "--json")
    copied = {path.name for path in Path("out").iterdir()}
    assert copied == {Path(each["item"]).name for each in outcome.json["matches"]}
    assert len(copied & {f"{number}.png" for number in range(30, 34)}) >= 3
    assert "note.txt" in outcome.err
    assert "among pictures" in outcome.err
    assert Path("r.html").read_text().count("data:image/jpeg") == 4 + 2  # with the examples
    strays = ", ".join(sorted(Path(each["item"]).name for each in outcome.json["matches"][2:]))
    assert f"no matches now: {strays}. " in cli(*arguments, "--top", 2).err
    assert cli("find", "red", "-e", "pile/note.txt", "--model", tiny).refused("among texts")


def test_the_answers_file_may_lie_in_the_pile(cli, tiny):
    picture_folder("pile", (30, 30, 220), 8)
    arguments = "find", "pile", "-l", "red", "--model", tiny, "--answers", "pile/a.csv", "--json"
    assert [cli(*arguments, "--ask", 2).json["searched"] for _ in range(2)] == [8, 8]
    assert len(lines_of("pile/a.csv")) == 4


def test_the_answers_file_is_no_table_of_the_pile(cli, tiny):
    Path("pile").mkdir()
    for name in "xy":
        write_lines([{"text": f"{name} number {n}"} for n in range(5)], f"pile/{name}.csv")
    arguments = "find", "pile", "-l", "red", "--model", tiny, "--answers", "pile/a.csv", "--json"
    assert [cli(*arguments, "--ask", 3).json["searched"] for _ in range(2)] == [10, 10]


def test_answers_outlive_a_moved_pile_and_a_deleted_photo_but_not_another_question(cli, tiny):
    picture_folder("pile", (30, 30, 220), 8)
    options = "--model", tiny, "--answers", "a.csv", "--json"
    cli("find", "pile", "-l", "a can", *options, "--ask", 4)
    lines = [line | {"label": "yes"} for line in lines_of()]
    write_lines(lines)
    Path(lines[0]["item"]).unlink()
    Path("pile").rename("moved")
    outcome = cli("find", "moved", "-l", "a can", *options)
    assert outcome.json["checked"] == 3
    assert lines[0]["item"] in outcome.err
    assert cli("find", "moved", "-l", "a box", *options).refused("a can", "another file")


def test_every_label_counts(tiny):
    picture_folder("pile", (30, 30, 220), 8)

    def scores(*labels):
        return {m.item: m.score for m in clipsel.find("pile", labels=labels, model=tiny).matches}

    assert scores("red", "a box") == pytest.approx(scores("a box", "red"), abs=0.002)
    assert scores("red", "a box") != pytest.approx(scores("red"), abs=0.002)


def test_sources_may_share_their_ids():
    rows, _, examples = made_up(size=200)
    np.savez("jan.npz", embeddings=rows[::2], id=range(100))
    np.savez("feb.npz", embeddings=rows[1::2], id=range(100))
    clipsel.find("jan.npz", "feb.npz", examples=examples, answers="a.csv", ask=60)
    write_lines([line | {"label": "no"} for line in lines_of()])
    assert clipsel.find("jan.npz", "feb.npz", examples=examples, answers="a.csv").checked == 60


def test_runs_at_once_count_only_the_rows_that_they_add(truth):
    arguments = "find pile.npy -e cans.npy --answers a.csv --ask 20 --json"
    command = [sys.executable, "-m", "clipsel", *arguments.split()]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    asked = [json.loads(run.communicate()[0])["asked"] for run in runs]
    assert sum(asked) == len({line["item"] for line in lines_of()}) == len(lines_of())


def test_texts_stay_text(cli, tiny):
    texts = ["=1+1 evil", "\x1b[31m red", "<b>bold</b>", "plain words"]
    Path("lines.txt").write_text("\n".join(texts))
    arguments = "find", "lines.txt", "-l", "words", "--model", tiny
    printed = cli(*arguments, "--answers", "a.csv", "--ask", 4, "--report", "r.html").out
    assert "plain words" in printed
    assert "\x1b" not in printed
    assert "'=1+1 evil" in cli(*arguments, "--csv").out
    assert "'=1+1 evil" in [each["text"] for each in lines_of()]
    assert "&lt;b&gt;bold" in Path("r.html").read_text()


@pytest.mark.real_model
def test_words_find_pictures_and_texts():
    shutil.copytree(SAMPLES / "clothes", "pile")
    shutil.copytree(SAMPLES / "pets", "pile/pets")
    found = clipsel.find("pile", labels="cat", top=9)
    assert sum("/cat/" in Path(each.item).as_posix() for each in found.matches) >= 8
    for model in ("fast", "text"):
        found = clipsel.find(SAMPLES / "sentences", labels="a dog", top=5, model=model)
        assert sum("puppy" in each.item for each in found.matches) >= 4
