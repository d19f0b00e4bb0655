"""Lists, names, samples and stdin: every command reads the same items from them."""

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
from clipsel.sources.dataset import open_items
from tests.helpers import cloud, picture_folder, scene
from tests.reading import examples, files, items, labels, queries, skips, two_classes, write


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
    train = two_classes("set/train")
    test = two_classes("set/test")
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
    sides = examples("set", max_per_class=4)
    train, test = map(labels, sides)
    assert Counter(train.values()) == sides[0].listed_counts()["image"] == {"a": 4, "b": 2}
    assert Counter(test.values()) == {"a": 4, "b": 3}
    everything = labels(queries("set", max_per_class=4))
    validation = {name: "a" for name in everything if "/val/" in name}
    assert everything == train | validation | test
    assert len(validation) == 4
    drawn = Counter()
    for seed in range(90):
        drawn.update(list(labels(examples("set", max_per_class=15, seed=seed)[0])))
    own = [count for name, count in drawn.items() if "/a/" in name]
    assert len(own) == 40
    assert 16 < min(own) <= max(own) < 52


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
    assert [len(side) for side in direct] == [4, 4]
    assert direct[0][1][2] == "1"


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
    dataset = open_items(["-"], Settings(), live=True)
    log = RunLog()
    dataset = dataset.without({"text": "no texts"})
    assert not any(dataset.files())
    assert dataset.needs_encoder
    assert dataset.listed_counts() is None
    assert dataset.classes == []
    assert len(arriving) == 3
    chunks = dataset.chunks(100, log)
    assert [item.path for item in next(chunks)] == ["a.png"]
    assert len(arriving) == 2
    assert [skip.item for skip in log.skipped] == ["gone.png"]
    assert [item.path for item in next(chunks)] == ["b.png"]
    assert len(arriving) == 1
    assert not list(chunks)


@pytest.mark.parametrize("locked", ["set", "set/dog"])
def test_a_folder_that_cannot_be_listed_is_a_skip(monkeypatch, locked):
    def scandir(path, real=os.scandir):
        if path == locked:
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    two_classes("set")
    monkeypatch.setattr(os, "scandir", scandir)
    assert skips(queries("set")) == {locked: "Permission denied"}
