"""Finding splits, classes and groups: one rule for every command."""

import io
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import clipsel
from clipsel.errors import InputError
from clipsel.log import RunLog
from clipsel.settings import Settings
from clipsel.sources.dataset import open_examples, open_items, open_labelled
from clipsel.sources.records import as_items
from tests.helpers import cloud, picture_folder, scene


def files(*paths):
    """Listing never decodes a picture, so any bytes will do."""
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x")


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8", newline="")


def items(dataset, log=None):
    chunks = dataset.chunks(5, log or RunLog())
    return [i for chunk in chunks for i in (chunk if isinstance(chunk, list) else as_items(chunk))]


def labels(dataset):
    return dataset and {item.name: item.label for item in items(dataset)}


def examples(*given, test=None, relabel=None, **settings):
    return open_examples(given, Settings(**settings), test, relabel)


def queries(*given, **settings):
    return open_items(given, Settings(**settings))


def skips(dataset):
    items(dataset, log := RunLog())
    return {skip.item: skip.reason for skip in log.skipped}


def two_classes(*folders):
    found = {f"{folder}/{name}/1.png": name for folder in folders for name in ("cat", "dog")}
    files(*found)
    return found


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
    others, test = two_classes(*(f"set/{each}" for each in beside)), two_classes(f"set/{tested}")
    train = {path: label for path, label in others.items() if not path.startswith("set/val")}
    assert list(map(labels, examples("set"))) == [train, test]
    assert ("testing on validation" in caplog.text) == tested.startswith(("val", "dev"))
    assert [side.classes for side in examples("set")] == [["cat", "dog"]] * 2
    assert labels(queries("set")) == others | test
    assert labels(open_labelled(["set"], Settings())) == test


def test_splits_given_one_by_one_or_inside_the_classes():
    train, test = two_classes("set/train"), two_classes("set/test")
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
    train, test = two_classes("set"), two_classes(f"set/{split}")
    assert list(map(labels, examples("set"))) == [train, test]


def test_a_test_split_without_labels_gives_way_to_validation(caplog):
    train, val = two_classes("set/train"), two_classes("set/val")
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


def test_a_folder_of_lists_has_the_same_items_in_every_command(cli, tiny):
    for name in ("kitten", "test"):
        write(f"set/{name}.txt", "".join(f"{name} says {word}\n" for word in "abcdef"))
    expected = {f"set/{name}.txt:{n}": name for name in ("kitten", "test") for n in range(1, 7)}
    assert labels(examples("set")[0]) == labels(queries("set")) == expected
    assert list(labels(queries({"reference": "set"}))) == list(expected)
    assert cli("embed", "set", "--model", tiny, "-o", "v.npz", "--json").json["count"] == 12
    assert cli("drift", "set", "set", "--model", tiny, "--json").json["counts"] == [12, 12]


@pytest.mark.parametrize("text", ["one line", "a\nb\nc", "Dear all,\n\nhow\nare\nyou?\n"])
def test_a_folder_of_documents_has_an_item_for_each_file(text):
    write("mail/a.txt", text)
    write("mail/b.txt", text)
    assert list(labels(queries("mail"))) == ["mail/a.txt", "mail/b.txt"]
    with pytest.raises(InputError, match=r"FOLDER/\*\.txt"):
        examples("mail")


def test_texts_with_the_names_of_splits_are_no_splits():
    for name in ("bug", "dev", "test"):
        write(f"kinds/{name}.txt", "a\nb\nc\nd\n")
    for given in (["kinds"], sorted(Path("kinds").iterdir())):
        assert examples(*given)[0].classes == ["bug", "dev", "test"]
    for name in ("train_1", "test_1"):
        files(f"set/{name}.png", f"set/{name}.txt")
    assert len(items(queries("set"))) == 4


def test_a_file_in_a_class_folder_is_one_text():
    for name in ("ham", "spam"):
        write(f"set/{name}/1.txt", "a\nb\nc\nd\ne\n")
    expected = {"set/ham/1.txt": "ham", "set/spam/1.txt": "spam"}
    assert labels(examples("set")[0]) == labels(queries("set/ham", "set/spam")) == expected


@pytest.mark.parametrize("line", ["{} {}\n", "{}\t{}\r\n", "{},{}\n", '"{}"  {} \n\n'])
def test_a_list_of_paths_and_labels(line):
    expected = {"img/a  b.png": "007", "img/c.JPG": "sea lion", "img/bare": "007"}
    if '"' in line or "," in line:
        del expected["img/bare"]
    files(*(f"set/{path}" for path in expected))
    scene().save("set/img/bare", "PNG")
    write("set/list.txt", "".join(line.format(*row) for row in expected.items()))
    found = items(examples("set/list.txt")[0])
    assert [(i.path, i.label, i.modality) for i in found] == [
        (f"set/{path}", label, "image") for path, label in expected.items()
    ]


def test_bare_paths_take_their_folders_as_classes_and_splits():
    train, test = two_classes("set/train"), two_classes("set/test")
    write("list.txt", "\n".join([*test, *train]))
    assert list(map(labels, examples("list.txt"))) == [train, test]
    assert list(map(labels, examples(list(map(Path, [*train, *test]))))) == [train, test]


def test_split_lists_beside_their_pictures():
    files(*(f"set/images/{n}.png" for n in range(4)))
    write("set/train.txt", "images/0.png a\nimages\\1.png b\n")
    write("set/test.txt", "images/2.png b\nimages/3.png a\n")
    assert list(map(labels, examples("set"))) == [
        {"set/images/0.png": "a", "set/images/1.png": "b"},
        {"set/images/2.png": "b", "set/images/3.png": "a"},
    ]
    assert len(items(queries("set"))) == 4


def test_a_list_of_paths_is_never_text():
    write("gone.txt", "old/a.jpg\nold/b c.jpg\nfile:///old/c.jpg\n")
    assert skips(queries("gone.txt")) == {
        "old/a.jpg": "No such file or directory",
        "old/b c.jpg": "No such file or directory",
        "file:///old/c.jpg": "an address, which is never fetched: download it first",
    }
    files("set/1.png")
    write("set/index.txt", "1.png\n")
    assert labels(queries("set")) == {"set/1.png": "set"}
    write("talk.txt", "I cannot open photo.jpg\nwhy is logo.png blurred?\nand/or this\n")
    assert [item.modality for item in items(queries("talk.txt"))] == ["text"] * 3


def test_labels_and_groups_from_names():
    files("set/great_dane_1.v2.jpg", "set/pug_12.png", "set/pug_3.png", "set/logo.png")
    train, _ = examples("set", label_from_name=r"(.*)_\d+", group_from_name=r"_(\d)\d*$")
    assert [(item.label, item.group) for item in items(train)] == [
        ("great_dane", "set/great_dane_1.v2.jpg"),
        ("pug", "1"),
        ("pug", "3"),
    ]
    assert train.classes == ["great_dane", "pug"]
    assert skips(train) == {"set/logo.png": "its name does not match --label-from-name"}
    np.savez("v.npz", embeddings=cloud(0, 2), items=["x_9/a_1.png", "x_9/b_2.png"])
    found = items(examples("v.npz", label_from_name="(.*)_", group_from_name="_(.*)")[0])
    assert [(item.label, item.group) for item in found] == [("a", "1"), ("b", "2")]


def test_patterns_that_cannot_work(cli):
    two_classes("set")
    assert cli("score", "set", "--label-from-name", "(").refused("no regular expression")
    assert cli("score", "set", "--label-from-name", "(z)").refused("'(z)' must match")
    assert cli("score", "set", "--group-from-name", "(z)").refused("'(z)' matches no")


def test_max_per_class_is_a_seeded_sample_of_each_side():
    counts = {"train/a": 40, "train/b": 2, "val/a": 5, "test/a": 9, "test/b": 3}
    files(*(f"set/{folder}/{n}.png" for folder, count in counts.items() for n in range(count)))
    train, test = map(labels, sides := examples("set", max_per_class=4))
    assert Counter(train.values()) == sides[0].listed_counts()["image"] == {"a": 4, "b": 2}
    assert Counter(test.values()) == {"a": 4, "b": 3}
    everything = labels(queries("set", max_per_class=4))
    validation = {name: "a" for name in everything if "/val/" in name}
    assert everything == train | validation | test and len(validation) == 4
    drawn = Counter()
    for seed in range(90):
        drawn.update(list(labels(examples("set", max_per_class=15, seed=seed)[0])))
    own = [count for name, count in drawn.items() if "/a/" in name]
    assert len(own) == 40 and 16 < min(own) <= max(own) < 52  # 34 are expected


def test_no_sample_leaves_out_a_typed_text():
    write("t.csv", "text,label\n" + "a,\n" * 9)
    found = items(open_items(["t.csv"], Settings(max_per_class=1), ["x", "y"]))
    assert [item.text for item in found] == ["a", "x", "y"]


def test_only_the_sample_is_embedded(cli, tiny, folders):
    found = clipsel.embed(*folders, model=tiny, max_per_class=2)
    assert found.count == clipsel.cache_info().vectors == 4


@pytest.mark.parametrize("suffix", [".npz", ".parquet"])
def test_an_export_keeps_splits_and_groups(tiny, suffix):
    for number, folder in enumerate(["train/a", "train/b", "test/a", "test/b"]):
        picture_folder(f"set/{folder}", (60 * number, 0, 0), 2)
    scene().save("set/loose.png")
    clipsel.embed("set", model=tiny, group_from_name="0(1)", output=f"v{suffix}")
    clipsel.embed(f"v{suffix}", output=f"again{suffix}")

    def facts(sides):
        return [[(i.name, i.label, i.group, i.modality) for i in items(side)] for side in sides]

    direct = facts(examples("set", group_from_name="0(1)"))
    assert facts(examples(f"v{suffix}")) == facts(examples(f"again{suffix}")) == direct
    assert [len(side) for side in direct] == [4, 4] and direct[0][1][2] == "1"


def test_an_export_without_them_has_no_such_columns(tiny, folders):
    write("list.txt", "red/00.png\nblue/00.png")
    clipsel.embed("red", "list.txt", model=tiny, output="v.npz")
    assert not {"groups", "splits"} & set(np.load("v.npz"))


def test_pictures_in_memory(tiny, folders):
    paths = sorted(folders[0].iterdir())[:3]
    expected = clipsel.embed(*paths, model=tiny).batch.vectors
    mixed = [paths[0], Image.open(paths[1]), paths[2].read_bytes()]
    for given in ([mixed], mixed, [iter(mixed)]):
        assert clipsel.embed(*given, model=tiny).batch.vectors == pytest.approx(expected, abs=1e-5)
    assert labels(examples({"x": mixed, 7: ["blue/00.png"]})[0]) == {
        "red/00.png": "x",
        "x:1": "x",
        "x:2": "x",
        "blue/00.png": "7",
    }
    assert examples(["red", "blue"])[0].classes == ["red", "blue"]
    assert items(queries([[1.0, 0.0], [0.0, 1.0]]))[1].name == "array0:1"


def test_stdin_as_examples(monkeypatch):
    expected = two_classes("set")
    for listed in ("\n".join(expected), "\0".join(expected) + "\0"):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(listed.encode())))
        assert labels(examples("-")[0]) == expected


def test_stdin_as_queries_is_read_as_it_arrives(monkeypatch):
    files("a.png", "b.png")
    arriving = [b"a.png\ngone.png\nb.", b"png\n", b""]

    class Pipe:
        def read1(self, _):
            return arriving.pop(0)

    monkeypatch.setattr("sys.stdin", type("Stdin", (), {"buffer": Pipe()}))
    dataset, log = open_items(["-"], Settings(), live=True), RunLog()
    dataset = dataset.without({"text": "no texts"})
    assert not any(dataset.files()) and dataset.needs_encoder and dataset.listed_counts() is None
    assert dataset.classes == [] and len(arriving) == 3
    chunks = dataset.chunks(100, log)
    assert [item.path for item in next(chunks)] == ["a.png"] and len(arriving) == 2
    assert [skip.item for skip in log.skipped] == ["gone.png"]
    assert [item.path for item in next(chunks)] == ["b.png"] and len(arriving) == 1
    assert not list(chunks)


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
    assert "new classes: hen" in caplog.text and "leaves out 1 " in caplog.text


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
        ("item,label\nset/cat/1.png,dog\n\nset/cat/9.png,dog", "row 4 .* named 'set/cat/9.png'"),
        ("item,label\nset/cat/1.png,dog\nset/cat/1.png,cat", "row 3 .* a second label"),
        ("item,answer\nset/cat/1.png,dog", "needs the columns item and label"),
    ],
)
def test_bad_corrections(text, words):
    two_classes("set")
    write("fixes.csv", text)
    with pytest.raises(InputError, match=words):
        examples("set", relabel="fixes.csv")


def test_a_listed_class_named_like_a_split_is_a_class(cli, tiny):
    folders = picture_folder("car", (200, 0, 0)), picture_folder("test", (0, 0, 200))
    lines = [f"{path} {folder.name}" for folder in folders for path in folder.iterdir()]
    Path("list.txt").write_text("\n".join(lines))
    found = cli("score", "list.txt", "--model", tiny, "--json").json
    assert found["overall"][0]["classes"] == ["car", "test"] and found["test"] is None


@pytest.mark.parametrize("locked", ["set", "set/dog"])
def test_a_folder_that_cannot_be_listed_is_a_skip(monkeypatch, locked):
    def scandir(path, real=os.scandir):
        if path == locked:
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    two_classes("set")
    monkeypatch.setattr(os, "scandir", scandir)
    assert skips(queries("set")) == {locked: "Permission denied"}
