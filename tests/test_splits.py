"""Which items are fitted on and tested on, and corrections to their labels."""

from pathlib import Path

import numpy as np
import pytest

from clipsel.errors import InputError
from clipsel.settings import Settings
from clipsel.sources.splits import open_labelled
from tests.helpers import cloud, picture_folder
from tests.reading import examples, files, labels, queries, skips, two_classes, write


@pytest.mark.parametrize(
    ("beside", "tested"),
    [
        (["train"], "test"),
        (["Training"], "Testing"),
        (["TRAIN", "valid"], "TEST"),
        (["train", "val"], "test"),
        (["train"], "validation"),
        (["train"], "dev"),
        (["training", "validation"], "evaluation"),
        (["TrainSet"], "Hold-out"),
        (["train_en", "train_de"], "test_de"),
        (["seg_train/seg_train"], "seg_test/seg_test"),
        (["training_set"], "test_set"),
        (["train_images", "val_images"], "test"),
        (["train2017"], "val2017"),
        (["archive/train"], "archive/test"),
    ],
)
def test_split_folders_are_never_classes(beside, tested, caplog):
    others = two_classes(*(f"set/{each}" for each in beside))
    test = two_classes(f"set/{tested}")
    train = {path: label for path, label in others.items() if not path.startswith("set/val")}
    assert list(map(labels, examples("set"))) == [train, test]
    assert ("testing on validation" in caplog.text) == tested.startswith(("val", "dev"))
    assert [side.classes for side in examples("set")] == [["cat", "dog"]] * 2
    assert labels(queries("set")) == others | test
    assert labels(open_labelled(["set"], Settings())) == test


def test_splits_given_one_by_one_or_inside_the_classes():
    train = two_classes("set/train")
    test = two_classes("set/test")
    assert list(map(labels, examples("set/test", "set/train"))) == [train, test]
    write("set/README.md", "About")
    assert list(map(labels, examples(*Path("set").iterdir()))) == [train, test]
    assert list(map(labels, examples("set/train", test="set/test"))) == [train, test]
    files(*(f"by/{name}/{split}/1.png" for name in "ab" for split in ("train", "test")))
    for given in (["by"], ["by/a", "by/b"]):
        assert list(map(labels, examples(*given))) == [
            {f"by/{name}/{split}/1.png": name for name in "ab"} for split in ("train", "test")
        ]


def test_a_named_test_set_replaces_the_split_which_is_still_not_fitted_on(caplog):
    train, _, other = map(two_classes, ["set/train", "set/test", "other"])
    assert list(map(labels, examples("set", test="other"))) == [train, other]
    assert "test split of set is left out" in caplog.text


@pytest.mark.parametrize(
    "names",
    [
        ["bus", "car", "train"],
        ["plane", "train"],
        ["test_tube", "train_station"],
        [*"abcde", "test_tube", "train"],
    ],
)
def test_a_class_may_have_a_splits_word_in_its_name(names):
    files(*(f"set/{name}/1.png" for name in names))
    train, test = examples("set")
    assert (train.classes, test) == (names, None)


def test_a_class_named_train_with_subfolders_or_inside_a_split():
    files(*(f"deep/{name}/front/1.png" for name in ("bus", "car", "train")))
    assert examples("deep")[0].classes == ["bus", "car", "train"]
    files("forms/valid/front/1.png", "forms/invalid/front/1.png")
    assert examples("forms")[0].classes == ["invalid", "valid"]
    files(
        *(f"set/{split}/{name}/1.png" for split in ("train", "test") for name in ("train", "test"))
    )
    assert [side.classes for side in examples("set")] == [["test", "train"]] * 2


@pytest.mark.parametrize("split", ["test", "val"])
def test_a_held_out_folder_beside_the_classes(split):
    train = two_classes("set")
    test = two_classes(f"set/{split}")
    assert list(map(labels, examples("set"))) == [train, test]


def test_a_test_split_without_labels_gives_way_to_validation(caplog):
    train = two_classes("set/train")
    val = two_classes("set/val")
    files("set/test/1.png", "set/extra/2.png")
    sides = examples("set")
    assert list(map(labels, sides)) == [train, val]
    assert "test split of set has no labels" in caplog.text
    assert skips(sides[0]) == {"set": "1 item(s) in 'extra', which is no split that clipsel knows"}
    assert labels(queries("set")) == train | val | {"set/test/1.png": "", "set/extra/2.png": ""}


def test_a_training_split_alone_is_fitted_on_and_a_test_split_only_by_name():
    train = two_classes("set/train")
    files("set/unlabelled/1.png")
    assert list(map(labels, examples("set"))) == [train, None]
    test = two_classes("only/test")
    with pytest.raises(InputError, match=r"no labelled training rows: its splits are \[test\]"):
        examples("only")
    assert list(map(labels, examples("only/test"))) == [test, None]


def test_splits_without_classes_are_refused(cli):
    files("set/train/1.png", "set/test/1.png")
    write("list.txt", "set/train/1.png\nset/test/1.png\n")
    for given in (["set"], ["set/train", "set/test"]):
        assert cli("score", *given).refused("two or more classes", "has none")
    assert cli("score", "list.txt").refused("two or more classes", "has none")


@pytest.mark.parametrize("given", ["set", "set/cat"])
def test_one_class_is_enough_to_evaluate(given):
    files("set/cat/1.png")
    assert labels(open_labelled([given], Settings())) == {"set/cat/1.png": "cat"}
    with pytest.raises(InputError, match="has only 'cat'"):
        examples(given)


def test_an_empty_class_stays_a_class_and_named_ones_keep_their_order():
    two_classes("set")
    Path("set/bird").mkdir()
    assert examples("set/dog", "set/bird", "set/cat")[0].classes == ["dog", "bird", "cat"]
    assert examples("set")[0].listed_counts() == {"image": {"cat": 1, "dog": 1}}
    assert skips(queries("set/bird")) == {"set/bird": "holds no pictures, texts or vectors"}


def test_a_listed_class_named_like_a_split_is_a_class(cli, tiny):
    folders = picture_folder("car", (200, 0, 0)), picture_folder("test", (0, 0, 200))
    lines = [f"{path} {folder.name}" for folder in folders for path in folder.iterdir()]
    Path("list.txt").write_text("\n".join(lines))
    found = cli("score", "list.txt", "--model", tiny, "--json").json
    assert found["overall"][0]["classes"] == ["car", "test"]
    assert found["test"] is None


def test_relabel_files_lines_and_rows(caplog):
    files("cat/1.png", "cat/2.png")
    write("dog.txt", "one\ntwo\n")
    write("-1.csv", "text\nthree\nfour\n")
    np.savez("owl.npz", embeddings=cloud(0, 2), items=["=x;@y\x1b", "C:\\new"])
    write(
        "fixes.csv",
        "\ufeffitem;label;looks_like;probability;text\r\ncat/1.png;dog;dog;0,9;\r\ncat/2.png;;;;\r\n"
        "dog.txt:2;'-1;;;\"two\n\"\r\n;;;;\r\n'-1.csv:0; owl ;;;\r\n"
        "\"'=x;'@y\\x1b\";cat;;;\r\nC:\\new;hen;;;\r\n",
    )
    train, _ = examples("cat", "dog.txt", "-1.csv", "owl.npz", relabel="fixes.csv")
    assert labels(train) == {
        "cat/1.png": "dog",
        "dog.txt:1": "dog",
        "dog.txt:2": "-1",
        "-1.csv:0": "owl",
        "-1.csv:1": "-1",
        "=x;@y\x1b": "cat",
        "C:\\new": "hen",
    }
    assert train.classes == ["cat", "dog", "-1", "owl", "hen"]
    assert "new classes: hen" in caplog.text
    assert "leaves out 1 " in caplog.text


def test_relabel_keeps_the_sample_and_tells_the_sides_apart():
    rows = "".join(f"{n},text {n},{'ab'[n % 2]}\n" for n in range(20))
    write("set/train.csv", "id,text,label\n" + rows)
    write("set/test.csv", "id,text,label\n" + rows + "t,last,a\n")
    write("fixes.csv", "item,label\n" + "".join(f"{n},b\n" for n in (0, 2, "t")))
    train, test = map(labels, examples("set", id_column="id", relabel="fixes.csv"))
    assert (train["0"], test["0"], test["t"]) == ("b", "a", "b")
    for seed in range(5):
        sample = {"id_column": "id", "max_per_class": 3, "seed": seed}
        before = labels(examples("set", **sample)[0])
        assert list(labels(examples("set", relabel="fixes.csv", **sample)[0])) == list(before)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("item,label\n\nset/cat/9.png,dog", "named 'set/cat/9.png' .row 3"),
        ("item,label\nset/cat/1.png,dog\nset/cat/1.png,cat", "row 3 .* a second label"),
        ("item,answer\nset/cat/1.png,dog", "needs the columns item and label"),
    ],
)
def test_bad_corrections(text, words):
    two_classes("set")
    write("fixes.csv", text)
    with pytest.raises(InputError, match=words):
        examples("set", relabel="fixes.csv")
