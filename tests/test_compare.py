import csv
import inspect
import io
import json
import re
import select
import subprocess
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit

import clipsel
from tests.helpers import CLIPSEL, cloud, picture_folder, save_model, unit


@pytest.fixture
def queries():
    rows = np.concatenate([cloud(0, 20, seed=1), cloud(1, 20, seed=1)])
    np.save("q.npy", rows)
    return rows


@pytest.fixture
def picture_mask(cli, tiny, folders):
    assert cli("score", *folders, "--model", tiny, "-o", "pictures.json").code == 0
    return "pictures.json"


def test_answers_follow_from_the_mask_file_alone(cli, mask, queries):
    stored = json.loads(Path(mask).read_text())
    [selection], means = (
        stored["selections"],
        np.array([*stored["examples"]["vector"]["means"].values()]),
    )
    kept = selection["dimensions"]
    first = expit(queries[:, kept] @ selection["weights"] + selection["bias"])
    after = unit(queries[:, kept]) @ unit(means[:, kept]).T

    answers = cli("compare", "q.npy", "-m", mask, "--json").json["answers"]
    assert [a["item"] for a in answers] == [f"q.npy:{row}" for row in range(40)]
    assert [a["answer"] for a in answers] == np.where(first > 0.5, "a", "b").tolist()
    assert [a["probability"] for a in answers] == approx(np.maximum(first, 1 - first), abs=1e-4)
    assert np.array([[*a["before"].values()] for a in answers]) == approx(
        queries @ unit(means).T, abs=1e-5
    )
    assert np.array([[*a["after"].values()] for a in answers]) == approx(after, abs=1e-5)
    by_cosine = cli("compare", "q.npy", "-m", mask, "--json", "--rule", "cosine").json["answers"]
    assert [a["answer"] for a in by_cosine] == ["ab"[best] for best in after.argmax(1)]


def test_table_csv_json_and_examples_agree(cli, mask, queries, monkeypatch):
    monkeypatch.setattr("clipsel.sources.tables._CHUNK_VALUES", 64 * 16)
    answers = cli("compare", "q.npy", "-m", mask, "--json").json["answers"]
    rows = list(csv.DictReader(io.StringIO(cli("compare", "q.npy", "-m", mask, "--csv").out)))
    assert [(r["item"], r["answer"], float(r["after:b"])) for r in rows] == [
        (a["item"], a["answer"], a["after"]["b"]) for a in answers
    ]
    for grounds in (["-m", mask], ["-e", "a.npy", "-e", "b.npy"]):
        lines = cli("compare", "q.npy", *grounds).out.splitlines()[1:-3]
        assert [(line.split()[-1], line.split()[0]) for line in lines] == [
            (a["item"], a["answer"]) for a in answers
        ]


def test_no_answer_is_shown_as_certain(cli, mask, queries):
    table = cli("compare", "q.npy", "-m", mask, "--report", "r.html").out
    assert ">99.9%" in table
    assert "<0.1%" in table
    assert "100.0%" not in table
    page = Path("r.html").read_text()
    assert "&gt;99.9%" in page
    assert "100.0%" not in page


def test_few_examples_use_all_dimensions_and_say_so(cli, queries):
    examples = [cloud(label, 3) for label in (0, 1)]
    np.save("a.npy", examples[0])
    np.save("b.npy", examples[1])
    done = cli("compare", "q.npy", "-e", "a.npy", "-e", "b.npy", "--json")
    assert "all dimensions" in done.err
    assert done.json["basis"] == "few examples"
    nearest = (queries @ unit(np.mean(examples, axis=1)).T).argmax(1)
    assert [a["answer"] for a in done.json["answers"]] == ["ab"[best] for best in nearest]
    assert all(a["before"] == a["after"] for a in done.json["answers"])


def test_labels_alone_and_typed_texts(cli, tiny):
    found = cli(
        "compare",
        "-t",
        "river",
        "-t",
        "oven",
        "-l",
        "oven",
        "-l",
        "wet=river",
        "--model",
        tiny,
        "--json",
    ).json
    assert [(a["item"], a["answer"]) for a in found["answers"]] == [
        ("river", "wet"),
        ("oven", "oven"),
    ]


def test_label_words_go_by_name_and_folder_names_alone_change_nothing(tiny, folders):
    def weights(classes, labels=()):
        found = clipsel.score(dict(zip(classes, folders, strict=True)), labels=labels, model=tiny)
        return found.mask.selections[0].weights

    assert weights(["red", "blue"]) == weights(["x", "y"])
    named = weights(["red", "blue"], ["blue", "red"])
    assert named == weights(["x", "y"], ["red", "blue"]) == weights(["x", "y"], ["y=blue", "x=red"])
    assert named != weights(["red", "blue"])


def test_expect_and_undecided(cli, mask):
    np.save("sure.npy", cloud(0, 5, 4))
    assert cli("compare", "sure.npy", "-m", mask, "--expect", "a").code == 0
    done = cli("compare", "sure.npy", "-m", mask, "--expect", "b")
    assert done.code == 1
    assert "5 of 5 answers are not 'b'" in done.err
    assert cli("compare", "sure.npy", "-m", mask, "--expect", "c").refused("a, b")
    np.save("even.npy", np.concatenate([cloud(0), cloud(1)]))
    done = cli("compare", "even.npy", "-m", mask, "--min-probability", 0.9, "--json")
    answers = done.json["answers"]
    assert {(a["answer"] == "undecided", a["probability"] < 0.9) for a in answers} == {
        (True, True),
        (False, False),
    }


def test_label_next_names_doubtful_and_distinct_items(mask, queries):
    rows = np.concatenate([queries, queries, cloud(0, 40, 5)])
    found = clipsel.compare(rows, mask=mask, label_next=4)
    chosen = [int(each.item.rpartition(":")[2]) for each in found.label_next]
    assert max(chosen) < 80
    assert len({row % 40 for row in chosen}) == 4
    probabilities = np.array([a.probability for a in found.answers])
    assert probabilities[chosen].mean() < probabilities[:40].mean()
    assert all(0 < each.gain < np.log(2) for each in found.label_next)


def test_an_unread_query_exits_2_after_the_rest_are_answered(cli, picture_mask):
    Path("red/02.png").write_bytes(b"not a picture")
    done = cli("compare", "red", "-m", picture_mask, "--expect", "red", "--json")
    assert done.code == 2
    assert "red/02.png" in done.err
    assert (len(done.json["answers"]), done.json["skipped"][0]["item"]) == (5, "red/02.png")
    Path("empty").mkdir()
    assert cli("compare", "blue", "empty", "-m", picture_mask, "--expect", "blue").code == 2
    assert cli("compare", "empty", "-m", picture_mask).refused("empty", "holds no")


def test_a_mask_refuses_another_model_modality_or_width(cli, picture_mask, mask, tmp_path):
    other = save_model(tmp_path / "other", seed=1)
    assert cli("compare", "red", "-m", picture_mask, "--model", other).refused("two models")
    assert cli("embed", "red", "--model", other, "-o", "other.npz").code == 0
    assert cli("compare", "other.npz", "-m", picture_mask).refused("two models")
    assert cli("compare", "-t", "hello", "-m", picture_mask).refused("no selection for text")
    assert cli("compare", "red", "-m", mask).refused("no selection for image")
    assert cli("compare", "a.npy", "-m", picture_mask).refused("48", "64")


def test_a_mask_works_from_another_folder_with_a_relative_model(
    cli, folders, tmp_path, monkeypatch
):
    save_model(tmp_path / "model")
    assert cli("score", *folders, "--model", "local-dir:model", "-o", "m.json").code == 0
    monkeypatch.chdir(picture_folder("new", (220, 30, 30), 1, first=9))
    assert cli("compare", "09.png", "-m", "../m.json", "--expect", "red").code == 0


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace("mask/2", "mask/9"), "newer release"),
        (lambda text: text.replace("mask/2", "score/1"), "not a mask"),
        (lambda text: re.sub(r'"dimensions":\[\d+', '"dimensions":[99', text), "0..63"),
        (lambda text: text.replace('"dimensions":[', '"dimensions":[99,'), "one weight"),
        (lambda text: text.replace('"radii":{"a"', '"radii":{"c"'), "match its classes"),
        (lambda text: text.replace('"weights":[', '"weights":[NaN,'), "damaged"),
        (lambda text: text.replace('"width":64', '"width":63'), "width"),
    ],
)
def test_a_bad_mask(cli, mask, edit, words):
    Path(mask).write_text(edit(Path(mask).read_text()))
    assert cli("compare", "a.npy", "-m", mask).refused(words)


def test_a_mask_saved_by_a_windows_editor(cli, mask):
    expected = cli("compare", "a.npy", "-m", mask).out
    text = json.dumps(json.loads(Path(mask).read_text()), indent=2, sort_keys=True)
    Path(mask).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert cli("compare", "a.npy", "-m", mask).out == expected
    Path(mask).write_text(text, encoding="utf-16")
    assert cli("compare", "a.npy", "-m", mask).refused("UTF-8")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a.npy"], "either --mask"),
        (["-m", "mask.json"], "nothing to answer"),
        (["a.npy", "-m", "mask.json", "-l", "x"], "either --mask"),
        (["a.npy", "-l", "x"], "clipsel find PILE"),
        (["a.npy", "-l", "x=a cat", "-l", "y=A  cat"], "same label words"),
        (["a.npy", "-e", "a.npy"], "two or more classes"),
        (["a.npy", "-e", "a.npy", "-e", "b.npy", "-l", "a=x"], "'b' has none"),
        (["-t", " ", "-m", "mask.json"], "is empty"),
        (["a.npy", "-m", "mask.json", "--json", "--jsonl"], "one of them"),
    ],
)
def test_incomplete_questions(cli, mask, arguments, words):
    assert cli("compare", *arguments).refused(words)


def test_the_csv_has_the_text_and_the_runner_up_whatever_the_classes(cli, tiny):
    Path("q.txt").write_text("=river\noven")
    labels = ["river", "oven", *(f"thing {n}" for n in range(20))]
    Path("labels.txt").write_text("\r\n".join(labels) + "\r\n\r\n", encoding="utf-8-sig")
    arguments = "compare", "q.txt", "--label-file", "labels.txt", "--model", tiny
    rows = list(csv.DictReader(io.StringIO(cli(*arguments, "--csv").out)))
    assert len(rows[0]) == 7
    assert [row["text"] for row in rows] == ["'=river", "oven"]
    answer = cli(*arguments, "--json").json["answers"][1]
    by_cosine = sorted(labels, key=answer["before"].get, reverse=True)
    assert [rows[1]["answer"], rows[1]["runner_up"]] == by_cosine[:2]
    assert (
        float(rows[1]["runner_up_probability"])
        == answer["runner_up_probability"]
        < answer["probability"]
    )
    assert cli(*arguments).out.splitlines()[2].endswith("q.txt:2  oven")


def test_class_names_are_label_words_only_on_request(tiny, folders):
    def weights(**options):
        return clipsel.score(*folders, model=tiny, **options).mask.selections[0].weights

    assert weights(label_names=True) == weights(labels=["red", "blue"]) != weights()


def test_python_takes_what_a_caller_would_write(tiny, mask, queries):
    by_name = clipsel.compare(queries, examples={"x": cloud(0), "y": cloud(1)})
    assert by_name.classes == ["x", "y"]
    one = clipsel.compare(texts="cat", labels=["cat", "oven"], model=tiny)
    assert [each.item for each in one.answers] == ["cat"]
    with pytest.raises(clipsel.InputError, match="unknown option 'min_accuracy'"):
        clipsel.compare(queries, mask=mask, min_accuracy=1)


def test_help_is_enough_to_use_the_api():
    assert {"score", "compare", "evaluate", "explain", "load", "Mask"} <= set(dir(clipsel))
    for name in ("score", "compare", "evaluate", "explain", "load", "drift", "embed", "apply"):
        function = getattr(clipsel, name)
        *named, options = inspect.signature(function).parameters.values()
        names = [each.name for each in named] + list(
            get_args(options.annotation)[0].__annotations__
        )
        assert [each for each in names if f"    {each}: " not in function.__doc__] == []
    assert "    k: " in clipsel.score.__doc__
    assert "    k: " not in clipsel.embed.__doc__


def test_copy_to_sorts_and_never_overwrites_or_leaves_its_folder(cli, tiny, folders):
    clipsel.score({"../up": "red", "blue": "blue"}, model=tiny, output="m.json")
    Path("out/blue").mkdir(parents=True)
    Path("out/blue/00.png").write_text("mine")
    for _ in range(2):
        assert cli("compare", *folders, "-m", "m.json", "--copy-to", "out").code == 0
    assert Path("out/blue/00.png").read_text() == "mine"
    assert Path("out/blue/00-2.png").read_bytes() == Path("blue/00.png").read_bytes()
    [other] = set(Path("out").iterdir()) - {Path("out/blue")}
    assert (len(list(other.iterdir())), len(list(Path("out/blue").iterdir()))) == (6, 7)
    assert not Path("up").exists()
    assert len(list(Path("red").iterdir())) == 6
    assert cli("compare", "red", "-m", "m.json", "--copy-to", "red/sorted").refused("lies in red")
    Path("linked").mkdir()
    Path("linked/blue").symlink_to(Path("red").absolute())
    assert cli("compare", "blue", "-m", "m.json", "--copy-to", "linked").refused("is a link")


def test_jsonl_answers_each_line_as_it_arrives(picture_mask):
    command = [CLIPSEL, "compare", "-", "-m", picture_mask, "--jsonl"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        for path, answer in (("red/01.png", "red"), ("absent.png", None), ("blue/01.png", "blue")):
            print(path, file=run.stdin, flush=True)
            assert select.select([run.stdout], [], [], 120)[0]
            line = json.loads(run.stdout.readline())
            assert (line["item"], line["answer"]) == (path, answer)
    assert run.returncode == 2


@pytest.mark.parametrize(
    "flag",
    [["--threshold", 0.9], ["--k", 8], ["--metric", "kl"], ["--label-names"], ["--per-pair"]],
)
def test_options_that_shape_a_mask_are_refused_beside_one(cli, mask, flag):
    assert cli("compare", "a.npy", "-m", mask, *flag).refused("beside --mask", "--min-probability")


def test_a_config_file_may_hold_such_options(cli, mask):
    Path("c.toml").write_text("k = 8")
    assert cli("compare", "a.npy", "-m", mask, "--config", "c.toml").code == 0


def test_endless_input_ends_when_the_reader_has_gone(tiny, folders):
    clipsel.score(*folders, model=tiny, output="m.json")
    pipeline = f"yes red/00.png | timeout 100 {CLIPSEL} compare - -m m.json --jsonl | head -1"
    script = pipeline + "; exit ${PIPESTATUS[1]}"
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["answer"]) == (0, "red")
