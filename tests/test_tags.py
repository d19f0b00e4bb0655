import csv
import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from sklearn import metrics

import clipsel
from clipsel.fit.moments import ClassMoments
from clipsel.fit.tag_moments import TagMoments
from clipsel.log import RunLog
from clipsel.settings import Settings
from clipsel.sources.splits import open_examples
from clipsel.tag_labels import tags_of
from tests.helpers import scene, unit

TAGS = ["a", "b", "c"]
SETS = [["kitten", "puppy"], ["kitten"], ["puppy"], []]


def drawn(count, seed=0, gap=1.3, shares=(0.4, 0.2, 0.08)):
    """Unit rows, in which each tag raises four dimensions, and their marks [N, T]."""
    random = np.random.default_rng(seed)
    marks = random.random((count, len(shares))) < shares
    rows = random.normal(2, 1, (count, 64))
    rows[:, : 4 * len(shares)] += gap * marks.repeat(4, axis=1)
    return unit(rows).astype(np.float32), marks


def store(name, rows, marks, **columns):
    labels = [json.dumps(np.array(TAGS)[own].tolist()) for own in marks]
    np.savez(name, embeddings=rows, **{"labels": labels} | columns)
    return name


def table(name, rows):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows(rows)
    return name


def read(*sources, **options):
    """The tags of each row, for the training rows and any test rows."""
    sides = open_examples(sources, Settings(**options), takes_tags=True)
    assert sides[0].has_tags
    log = RunLog()
    return [
        sorted(tags_of(label))
        for side in filter(None, sides)
        for _, chunk in side.records(log, content=False)
        for label in chunk.labels
    ]


@pytest.fixture
def tag_mask():
    clipsel.score(store("known.npz", *drawn(600)), output="tags.json")
    store("new.npz", *drawn(400, seed=1))
    return "tags.json"


@pytest.mark.parametrize(
    ("cell", "separator"),
    [
        (json.dumps, None),
        (repr, None),
        (lambda tags: repr(tuple(tags)), None),
        (lambda tags: str(np.array(tags)), None),
        (lambda tags: tags[0] if len(tags) == 1 else json.dumps({"choices": tags}), None),
        (" | ".join, "|"),
        (" ".join, " "),
        (repr, ","),
    ],
)
def test_cells(cell, separator):
    table("t.csv", [("text", "label"), *(("x", cell(tags)) for tags in SETS)])
    assert read("t.csv", tags=separator) == SETS


def test_lists_and_columns():
    records = [{"text": "x", "labels": tags} for tags in SETS]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, records)))
    pq.write_table(pa.Table.from_pylist(records), "lists.parquet")
    hot = [{"text": "x", "kitten": "kitten" in tags, "puppy": "puppy" in tags} for tags in SETS]
    pq.write_table(pa.Table.from_pylist(hot), "hot.parquet")
    table("hot.csv", [hot[0], *(row.values() for row in hot)])
    for name in ("t.jsonl", "lists.parquet", "hot.parquet", "hot.csv"):
        assert read(name) == SETS


def test_a_list_of_class_labels_has_their_names():
    features = {"labels": {"feature": {"names": ["kitten", "puppy"]}}}
    rows = pa.table({"text": list("wxyz"), "labels": [[0, 1], [0], [1], []]})
    marks = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(rows.replace_schema_metadata(marks), "t.parquet")
    assert read("t.parquet") == SETS


def test_roboflow_with_a_split_that_looks_one_hot():
    cells = {"train": ["110", "100", "010", "001"], "test": ["100", "010", "000", "001"]}
    for split, own in cells.items():
        rows = [(f"{number}.png", *marks) for number, marks in enumerate(own)]
        table(f"set/{split}/_classes.csv", [("filename", " kitten", " puppy", " Unlabeled"), *rows])
        for name, *_ in rows:
            scene().save(f"set/{split}/{name}")
    assert read("set") == [*SETS, ["kitten"], ["puppy"], [], []]


def test_tables_that_are_classes_stay_so_with_flags():
    for name in ("spam.csv", "ham.csv"):
        table(name, [("text", "urgent", "read"), ("x", 1, 1), ("y", 0, 1)])
    assert open_examples(["spam.csv", "ham.csv"], Settings())[0].classes == ["spam", "ham"]


@pytest.mark.parametrize("separator", "| ;")
def test_joined_labels_are_not_taken_for_classes(cli, separator):
    table("t.csv", [("text", "label"), *(("x", separator.join(tags)) for tags in SETS)])
    assert cli("score", "t.csv").refused("looks like several", f"--tags '{separator}'")
    assert len(open_examples(["t.csv"], Settings(tags=""))[0].classes) == 3


def test_a_list_of_marks_is_refused(cli):
    table("t.csv", [("text", "label"), ("x", [0, 1, 1]), ("y", [1, 0, 0])])
    assert cli("score", "t.csv").refused("by 0 and 1")


def test_a_row_for_each_tag(cli):
    rows, marks = drawn(300)
    places, numbers = np.nonzero(marks)
    np.savez("rows.npz", embeddings=rows[places], labels=np.array(TAGS)[numbers])
    assert "--tags" in cli("score", "rows.npz").out
    tagged = marks.any(1)
    whole = clipsel.score(store("lists.npz", rows[tagged], marks[tagged]))
    assert clipsel.score("rows.npz", tags="|").mask == whole.mask


def test_an_export_keeps_the_tags(cli):
    rows, marks = drawn(200)
    store("bars.npz", rows, marks, labels=["|".join(np.array(TAGS)[own]) for own in marks])
    assert cli("embed", "bars.npz", "--tags", "|", "-o", "out.parquet").code == 0
    found = cli("score", "out.parquet", "--json").json
    assert [each["count"] for each in found["tags"]] == marks.sum(0).tolist()
    assert found["mask"] == "tags.mask.json"


def test_shared_moments_are_each_tags_own():
    rows, marks = map(torch.from_numpy, drawn(300))
    shared = TagMoments(rows, marks).of(2)
    own = ClassMoments.of(rows, (~marks[:, 2]).long(), 2)
    assert shared.freedom == own.freedom
    assert torch.allclose(shared.scatter, own.scatter, atol=1e-5)
    assert torch.allclose(shared.means, own.means, atol=1e-6)
    assert torch.allclose(shared.classes.variance, own.classes.variance, atol=1e-7)


def test_claims_come_true():
    result = clipsel.score(store("known.npz", *drawn(3000, gap=1)))
    for number, tag in enumerate(result.mask.tags):
        assert set(tag.selection.dimensions[:4]) == set(range(4 * number, 4 * number + 4))
    rows, truth = drawn(6000, seed=1, gap=1)
    answers = clipsel.load(result.mask).predict(rows)
    given = np.array([[tag in each.tags for tag in TAGS] for each in answers])
    claimed = np.array([list(each.probabilities.values()) for each in answers])
    assert claimed[given].mean() == pytest.approx(truth[given].mean(), abs=0.03)
    f1 = metrics.f1_score(truth, given, average="macro")
    assert result.macro_f1 == pytest.approx(f1, abs=0.03)
    best = [
        max(metrics.f1_score(own, chances > cut) for cut in np.arange(0.1, 0.9, 0.1))
        for own, chances in zip(truth.T, claimed.T, strict=True)
    ]
    assert f1 > np.mean(best) - 0.01


def test_look_alikes_do_not_flatter():
    rows, marks = drawn(60, gap=0, shares=(0.5, 0.5, 0.5))
    views = rows.repeat(6, axis=0) + np.random.default_rng(0).normal(0, 0.004, (360, 64))
    assert clipsel.score(store("views.npz", views, marks.repeat(6, axis=0))).accuracy < 0.62


def test_a_rare_tag_is_left_out_by_name(cli):
    rows, marks = drawn(200)
    marks[:, 2] = np.arange(200) < 3
    assert "without: c (3)" in cli("score", store("t.npz", rows, marks)).out
    assert clipsel.load("tags.mask.json").classes == ["a", "b"]
    assert cli("score", store("few.npz", rows[:5], marks[:5])).refused("a tag needs 4")


def test_min_precision_moves_the_cut(cli):
    store("t.npz", *drawn(3000, gap=1))
    plain = clipsel.score("t.npz").tags
    moved = clipsel.score("t.npz", min_precision={"b": 0.9}, output="m.json").tags
    assert moved[0] == plain[0]
    assert plain[1].precision < 0.9 <= moved[1].precision
    tested = clipsel.evaluate(store("new.npz", *drawn(6000, seed=1, gap=1)), mask="m.json")
    assert tested.classes[1].precision == pytest.approx(0.9, abs=0.05)
    failed = cli("score", store("noise.npz", *drawn(300, gap=0)), "--min-precision", "c=0.9")
    assert failed.code == 1
    assert "no cut reaches --min-precision for c" in failed.err


def test_evaluate_agrees_with_scikit_learn(cli, tag_mask):
    truth = drawn(400, seed=1)[1]
    answers = cli("compare", "new.npz", "-m", tag_mask, "--json").json["answers"]
    given = np.array([[tag in each["tags"] for tag in TAGS] for each in answers])
    found = cli("evaluate", "new.npz", "-m", tag_mask, "--json").json
    accuracies = list(map(metrics.balanced_accuracy_score, truth.T, given.T))
    expected = {
        "micro_f1": metrics.f1_score(truth, given, average="micro"),
        "macro_f1": metrics.f1_score(truth, given, average="macro"),
        "plain_accuracy": metrics.accuracy_score(truth, given),
        "accuracy": np.mean(accuracies),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    precisions = metrics.precision_score(truth, given, average=None)
    assert [each["precision"] for each in found["classes"]] == pytest.approx(precisions, abs=1e-5)
    tested = clipsel.score("known.npz", test="new.npz").test
    assert tested.macro_f1 == found["macro_f1"]


def test_the_interval_covers(tag_mask):
    mask = clipsel.load(tag_mask).mask
    truth = clipsel.evaluate(store("t.npz", *drawn(20_000, seed=2)), mask=mask).accuracy
    intervals = [
        clipsel.evaluate(store("t.npz", *drawn(300, seed)), mask=mask).interval
        for seed in range(10, 50)
    ]
    assert sum(low <= truth <= high for low, high in intervals) >= 35
    assert max(high - low for low, high in intervals) < 0.1


def test_gates(cli, tag_mask):
    def evaluate(*flags, mask=tag_mask):
        return cli("evaluate", "new.npz", "-m", mask, *flags)

    assert evaluate("--min-recall", 0.5, "--min-precision", 0.5, "--min-accuracy", 0.7).code == 0
    assert "of 'b' is under --min-recall" in evaluate("--min-recall", "b=0.999").err
    assert evaluate("--min-accuracy", 0.99).code == 1
    clipsel.score(store("noise.npz", *drawn(300, gap=0)), output="worse.json")
    assert evaluate("--baseline", tag_mask, "--max-drop", 0.05, mask="worse.json").code == 1
    assert evaluate("--baseline", "worse.json", "--max-drop", 0).code == 0
    assert cli("score", "known.npz", "--min-separation", 0.5).code == 1


def test_all_forms_of_answers_agree(cli, tag_mask):
    ask = ["compare", "new.npz", "-m", tag_mask]
    document = cli(*ask, "--json").json
    answers = document["answers"]
    assert list(answers[0]) == ["item", "tags", "probabilities", "text"]
    assert list(map(json.loads, cli(*ask, "--jsonl").out.splitlines())) == answers
    rows = list(csv.DictReader(io.StringIO(cli(*ask, "--csv").out)))
    assert [json.loads(row["tags"]) for row in rows] == [sorted(each["tags"]) for each in answers]
    assert float(rows[0]["probability:b"]) == answers[0]["probabilities"]["b"]
    assert f"{document['untagged']} with no tag" in cli(*ask).out
    [alone] = clipsel.load(tag_mask).predict(drawn(400, seed=1)[0][7])
    assert alone.probabilities == pytest.approx(answers[7]["probabilities"], abs=1e-5)
    for each in cli(*ask, "--json", "--min-probability", 0.9).json["answers"]:
        assert set(each["tags"]) == {tag for tag, p in each["probabilities"].items() if p > 0.9}


def test_expect(cli, tag_mask):
    np.save("sure.npy", drawn(5, gap=4, shares=(1, 1, 0))[0])
    ask = ["compare", "sure.npy", "-m", tag_mask, "--expect"]
    assert [cli(*ask, name).code for name in ("a", "b", "c", "untagged")] == [0, 0, 1, 1]
    assert cli(*ask, "d").refused("nor a tag")


def test_suspects_are_found_and_corrected(cli):
    rows, marks = drawn(600, gap=3)
    marks[:6, 1] ^= True
    store("t.npz", rows, marks)
    before = cli("score", "t.npz", "--suspects", "s.csv", "--json").json
    assert {each["item"] for each in before["suspects"]} <= {f"t.npz:{row}" for row in range(6)}
    assert before["suspect_count"] >= 5
    listed = list(csv.DictReader(Path("s.csv").read_text("utf-8-sig").splitlines()))
    table("s.csv", [listed[0], *((row | {"label": row["looks_like"]}).values() for row in listed)])
    after = cli("score", "t.npz", "--relabel", "s.csv", "--json")
    assert after.json["suspect_count"] <= 6 - before["suspect_count"]
    assert after.json["macro_f1"] > before["macro_f1"]
    assert not after.err


def test_pictures_are_copied_and_reported(cli, tiny):
    hostile = "<b id=x>red"
    rows = [("path", "label")]
    Path("pictures").mkdir()
    for number in range(48):
        red, blue = number % 2, number // 2 % 2
        scene(number, (30 + 200 * red, 30, 30 + 200 * blue)).save(f"pictures/{number}.png")
        rows.append((f"pictures/{number}.png", "|".join([hostile] * red + ["blue"] * blue)))
    table("t.csv", rows)
    scored = cli("score", "t.csv", "--tags", "|", "--model", tiny, "--report", "score.html")
    assert scored.code == 0
    ask = ["compare", "pictures", "-m", "tags.mask.json", "--copy-to", "out"]
    compared = cli(*ask, "--json", "--report", "compare.html")
    assert "two answers" not in compared.err
    for each in compared.json["answers"]:
        copies = list(Path("out").glob(f"*/{Path(each['item']).name}"))
        assert len(copies) == max(1, len(each["tags"]))
    assert len(list(Path("out/blue").iterdir())) == compared.json["tally"]["blue"]
    assert "two answers" in cli(*ask, "--min-probability", 1).err
    cli("evaluate", "t.csv", "--tags", "|", "-m", "tags.mask.json", "--report", "evaluate.html")
    for name in ("score", "compare", "evaluate"):
        page = Path(f"{name}.html").read_text()
        assert "&lt;b id=x&gt;red" in page
        assert hostile not in page
    assert cli("compare", "-t", "a text", "-m", "tags.mask.json").refused("no selection for text")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("score known.npz --per-pair", "does not work with tags"),
        ("score known.npz --label x", "does not work with tags"),
        ("score known.npz --max-per-class 9", "does not work with tags"),
        ("score a.npy b.npy --min-precision 0.9", "these labels are classes"),
        ("compare new.npz -m tags.json --shares auto", "does not work with tags"),
        ("compare new.npz --examples known.npz", "are tags"),
        ("explain known.npz", "are tags"),
        ("evaluate new.npz -m mask.json", "are tags"),
        ("evaluate new.npz -m tags.json --baseline mask.json", "mask of tags too"),
        ("apply tags.json new.npz -o small.npz", "mask of tags"),
        ("drift known.npz new.npz -m tags.json", "mask of tags"),
    ],
)
def test_refusals(cli, tag_mask, mask, arguments, words):
    assert cli(*arguments.split()).refused(words)


def test_a_damaged_mask_is_refused(cli, tag_mask):
    document = json.loads(Path(tag_mask).read_text())
    document["tags"][0]["selection"]["dimensions"][0] = 64
    Path(tag_mask).write_text(json.dumps(document))
    assert cli("compare", "new.npz", "-m", tag_mask).refused("damaged")
