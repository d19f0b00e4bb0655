"""One data set in every layout gives the same records, and every row is accounted for."""

import shutil
import tempfile
from collections import Counter
from contextlib import chdir
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clipsel.errors import InputError
from clipsel.settings import Settings
from clipsel.sources.splits import open_labelled, summarise_reading
from tests.helpers import cloud
from tests.reading import (
    examples,
    files,
    items,
    labels,
    queries,
    rows,
    save,
    skips,
    two_classes,
    write,
)

SPLIT_NAMES = [
    {"train": "train", "validation": "val", "test": "test"},
    {"train": "Training", "validation": "dev", "test": "eval"},
    {"train": "seg_train", "validation": "seg_valid", "test": "seg_test"},
    {"train": "train2017", "validation": "validation_matched", "test": "Holdout set"},
]
CLASSES = ["cat", "007", "sea lion", "train", "café"]


class Record(NamedTuple):
    key: str
    label: str  # or ''
    split: str  # as the data set spells it


def by_split(records):
    return {
        s: [r for r in records if r.split == s] for s in dict.fromkeys(r.split for r in records)
    }


def in_folders(records, pattern="set/{split}/{label}/{key}.png"):
    paths = [pattern.format(key=r.key, label=r.label or "no_label", split=r.split) for r in records]
    files(*paths)
    return paths


def split_then_class(records):
    in_folders(records)
    return ["set"], {}


def class_then_split(records):
    in_folders(records, "set/{label}/{split}/{key}.png")
    return ["set"], {}


def wrapped_folders(records):
    in_folders(records, "set/archive/{split}/images/{label}/{key}.png")
    return ["set"], {}


def folders_one_by_one(records):
    in_folders(records)
    return sorted(Path("set").iterdir()), {}


def bare_list(records):
    write("all.txt", "\n".join(in_folders(records)))
    return ["all.txt"], {}


def labelled_list(records):
    paths = in_folders(records, "set/{split}/all/{key}.png")
    lines = [f"{path}\t{r.label or 'no_label'}" for path, r in zip(paths, records, strict=True)]
    write("all.txt", "\n".join(lines).replace("/", "\\"))
    return ["all.txt"], {}


def metadata(records):
    paths = [path[4:] for path in in_folders(records, "set/{split}/{key}.png")]
    cells = [(path, r.label) for path, r in zip(paths, records, strict=True)]
    save("set/metadata.parquet", ["file_name", "label"], cells)
    return ["set"], {}


def ids_beside_pictures(records):
    in_folders(records, "set/{split}/{key}.png")
    save("set/labels.csv", ["id", "kind"], [(r.key, r.label) for r in records])
    return ["set"], {"label_column": "kind"}


def one_hot(records):
    in_folders(records, "set/{split}/{key}.png")
    for split, own in by_split(records).items():
        cells = [(f"{r.key}.png", *(int(r.label == name) for name in CLASSES)) for r in own]
        save(f"set/{split}/_classes.csv", ["filename", *CLASSES], cells)
    return ["set"], {}


def split_column(suffix):
    return lambda records: ([save(f"all{suffix}", ["text", "label", "split"], records)], {})


def split_files(suffix):
    def written(records):
        for number, (split, own) in enumerate(by_split(records).items()):
            name = f"set/data/{split}-00000-of-00001-{number}c7c51af{suffix}"
            save(name, ["text", "label"], [r[:2] for r in own])
        return ["set"], {}

    return written


def without_header(records):
    for split, own in by_split(records).items():
        Path(f"{split}.tsv").write_text("".join(f"{r.label}\t{r.key}\n" for r in own), "cp1252")
    return sorted(Path().glob("*.tsv")), {"label_column": "1", "encoding": "cp1252"}


def vector_columns(records):
    keys, names, splits = zip(*records, strict=True)
    np.savez("all.npz", embeddings=cloud(0, len(keys)), items=keys, labels=names, splits=splits)
    return ["all.npz"], {}


def partitions(records):
    keys, names, splits = zip(*records, strict=True)
    cells = {"id": keys, "label": [name or None for name in names], "split": splits}
    table = pa.table(cells | {"embedding": list(cloud(0, len(keys)))})
    pq.write_to_dataset(table, "set", ["split", "label"])
    return ["set"], {}


LAYOUTS = [
    *(split_then_class, class_then_split, wrapped_folders, folders_one_by_one, bare_list),
    *(labelled_list, metadata, ids_beside_pictures, one_hot, without_header),
    *(vector_columns, partitions),
    *map(split_column, [".csv", ".tsv", ".jsonl", ".parquet"]),
    *map(split_files, [".csv", ".jsonl", ".parquet"]),
]


@st.composite
def data_sets(draw):
    """The records, and the kind of each split. Some splits lack labels, and some rows do."""
    names = draw(st.sampled_from(SPLIT_NAMES))
    keys = (f"k{n}" for n in count())
    classes = draw(st.lists(st.sampled_from(CLASSES), min_size=2, max_size=3, unique=True))
    kinds = ["train", *draw(st.sets(st.sampled_from(["validation", "test"]), min_size=1))]
    splits = {names[kind]: kind for kind in sorted(kinds)}
    splits |= draw(st.sampled_from([{}, {"public": "unknown"}]))
    records = []
    for split, kind in splits.items():
        own = [""] if kind == "test" and draw(st.booleans()) else [*classes, *classes[:1], ""]
        records += [Record(next(keys), label, split) for label in own[: draw(st.integers(3, 5))]]
    return draw(st.permutations(records)), splits


def found(dataset):
    return (
        Counter((i.text or Path(i.name).stem, i.label) for i in items(dataset)) if dataset else {}
    )


@settings(max_examples=25)
@given(data_sets())
def test_every_layout_gives_the_same_records(data_set):
    records, kinds = data_set
    labelled = {kinds[r.split] for r in records if r.label}
    held_out = next((kind for kind in ("test", "validation") if kind in labelled), None)
    fitted = {"train"}
    train, test = (
        Counter(r[:2] for r in records if r.label and kinds[r.split] in own)
        for own in (fitted, {held_out})
    )
    for layout in LAYOUTS:
        with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
            sources, options = layout(records)
            training, testing = examples(*sources, **options)
            assert (found(training), found(testing)) == (train, test), layout
            read = summarise_reading(training, train.total(), testing, test.total())
            assert read.left_out == len(records) - train.total() - test.total(), layout
            assert set(read.fitted_splits) == fitted & labelled, layout
            everything = sorted(key for key, _ in found(queries(*sources, **options)).elements())
            assert everything == sorted(r.key for r in records), layout
            if held_out:
                assert found(open_labelled(sources, Settings(**options))) == test, layout
            else:
                with pytest.raises(InputError, match="no labelled test or validation split"):
                    open_labelled(sources, Settings(**options))


def test_a_split_that_is_not_known_is_never_fitted_on(cli):
    splits = ["train"] * 40 + ["public"] * 10 + [""] * 10
    np.savez("v.npz", embeddings=cloud(0), labels=[0, 1] * 30, splits=splits)
    done = cli("score", "v.npz", "--json").json
    assert done["overall"][0]["counts"] == [20, 20]
    assert done["test"] is None
    assert [skip["reason"] for skip in done["skipped"]] == [
        "10 item(s) in no split",
        "10 item(s) in 'public', which is no split that clipsel knows",
    ]
    assert cli("score", "v.npz", "--strict").refused("10 item(s) in")
    assert cli("evaluate", "v.npz", "-m", done["mask"]).refused("no labelled test", "train, public")
    np.savez("v.npz", embeddings=cloud(0), labels=[0, 1] * 30, splits=[0] * 40 + [2] * 20)
    assert cli("score", "v.npz").refused("no labelled training rows", "[0, 2]", "column 'splits'")
    assert "folder" not in cli("score", "v.npz").err


def test_a_test_file_is_held_out_wherever_it_stands_among_the_sources():
    for name in ("all", "test"):
        save(f"{name}.csv", ["text", "label"], [(name, "a"), (name, "b")])
    for sources in (["./all.csv", "./test.csv"], ["./test.csv", "./all.csv"]):
        train, test = ({text for text, _ in rows(side)} for side in examples(*sources))
        assert (train, test) == ({"all"}, {"test"})


def test_validation_rows_are_fitted_on_only_as_a_source_beside_a_named_test(cli, caplog):
    for seed, split in enumerate(("train", "val", "test")):
        Path("set").mkdir(exist_ok=True)
        np.savez(f"set/{split}.npz", embeddings=cloud(0, 20, seed=seed), labels=[0, 1] * 10)
    train = "set/train.npz"
    val = "set/val.npz"
    test = "set/test.npz"
    for sources in (["set"], [train, val, test], ["set", "--test", test]):
        read = cli("score", *sources, "--strict", "--json").json["read"]
        assert read["fitted"] == 20
        assert "validation" in read["left_out_splits"]
    caplog.clear()
    done = cli("score", train, val, "--test", test, "--json")
    read = done.json["read"]
    assert (read["fitted"], read["tested"], read["left_out"]) == (40, 20, 0)
    assert "is left out" not in caplog.text + done.err


def test_evaluate_judges_training_rows_only_by_their_name():
    train = two_classes("set/train")
    files("set/test/1.png")
    with pytest.raises(InputError, match="name its own folder"):
        open_labelled(["set"], Settings())
    assert labels(open_labelled(["set/train"], Settings())) == train
    save("train.csv", ["text", "label", "split"], [("a", "x", "train")])
    assert rows(open_labelled(["train.csv"], Settings())) == [("a", "x")]


def test_all_test_files_are_held_out_and_all_training_files_are_fitted_on():
    for name in ("train_en", "train_de", "test_en", "test_de", "dev_seen", "extra"):
        save(f"set/{name}.jsonl", ["text", "label"], [(name, "a"), (name, "b")])
    train, test = ({text for text, _ in rows(side)} for side in examples("set"))
    assert (train, test) == ({"train_en", "train_de"}, {"test_en", "test_de"})


def test_a_tables_own_name_wins_over_the_folders_of_its_files():
    files("set/train/1.png", "set/train/2.png", "set/test/3.png", "set/test/4.png")
    write("set/lists/train.txt", "../train/1.png a\n../test/3.png b\n")
    write("set/lists/test.txt", "../train/2.png a\n../test/4.png b\n")
    assert list(map(found, examples("set"))) == [
        {("1", "a"): 1, ("3", "b"): 1},
        {("2", "a"): 1, ("4", "b"): 1},
    ]


def test_folders_above_a_source_say_nothing():
    expected = two_classes("test/group=A/set")
    write("list.txt", "\n".join(expected))
    assert list(map(labels, examples("list.txt"))) == [expected, None]
    save("test/group=A/t.parquet", ["text", "label"], [("x", "a"), ("y", "b")])
    assert [item.group for item in items(examples("test/group=A/t.parquet")[0])] == [None, None]


def test_texts_and_labels_in_files_of_their_own_are_no_classes(cli):
    for name in ("train_text", "train_labels", "test_text", "test_labels", "mapping"):
        write(f"set/{name}.txt", "a\nb\nc\nd\n")
    assert cli("score", "set").refused("no labelled training rows", "its label in a column")


@pytest.mark.parametrize("filler", ["-1", "images"])
def test_a_test_split_whose_one_label_is_no_class_has_no_labels(filler, caplog):
    for split, own in {"train": "01", "val": "01", "test": [filler] * 2}.items():
        save(f"set/{split}.csv", ["text", "label"], [(split, label) for label in own])
    assert rows(examples("set")[1]) == [("val", "0"), ("val", "1")]
    assert "test split of set has no labels" in caplog.text
    save("set/train.csv", ["text", "label"], [("a", filler), ("b", "1")])
    assert rows(examples("set")[1]) == [("test", filler)] * 2


def test_a_class_that_is_only_tested_is_pointed_out(cli, caplog):
    files("set/train/good/1.png", "set/test/good/1.png", "set/test/crack/1.png")
    with pytest.raises(InputError, match=r"only 'good'.* move 4 .* \[crack\] to the training"):
        examples("set")
    files("set/train/cut/1.png")
    assert examples("set")
    assert "only among the test items: crack" in caplog.text


def test_a_number_is_one_class_however_it_is_spelled():
    save("train.jsonl", ["text", "label"], [("a", 0), ("b", 0.0), ("c", 1.0), ("d", 2.0)])
    save("other.csv", ["text", "label"], [("e", "1"), ("f", "0")])
    train, test = examples("train.jsonl", test="other.csv")
    assert [label for _, label in rows(train) + rows(test)] == ["0", "0", "1", "2.0", "1", "0"]
    assert train.listed_counts() == {"text": {"0": 2, "1": 1, "2.0": 1}}


def test_a_labelled_table_joins_the_classes_of_a_folder():
    expected = two_classes("set") | {"new/1.png": "dog", "new/2.png": "hen"}
    files(*expected)
    write("more.csv", "path,label\nnew/1.png,dog\nnew/2.png,hen\n")
    assert labels(examples("set", "more.csv")[0]) == expected
    assert labels(examples("set/cat", "set/dog", "more.csv")[0]) == expected


def test_include_picks_files_and_masks_are_pointed_out(caplog):
    files(*(f"set/{name}/1.{suffix}" for name in "ab" for suffix in ("JPG", "png")))
    assert len(labels(examples("set")[0])) == 4
    assert "--include '*.jpg'" in caplog.text
    caplog.clear()
    train, _ = examples("set", include=["*.jpg"])
    assert labels(train) == {"set/a/1.JPG": "a", "set/b/1.JPG": "b"}
    assert not skips(train)
    assert summarise_reading(train, 2, None, 0).left_out == 2
    assert not caplog.text
    assert list(labels(queries("set", include=["a/*.png", "b/*.jpg"]))) == [
        "set/a/1.png",
        "set/b/1.JPG",
    ]


def test_names_are_found_below_their_table_where_that_is_unique():
    files("set/train_images/1.png", "set/train_images/2.png", "set/test_images/1.png")
    write("set/train.csv", "image_id,label\n1.png,a\n2,b\n3,b\n")
    write("set/sample_submission.csv", "image_id,label\n1.png,a\n")
    train, test = examples("set")
    assert labels(train) == {"set/train_images/1.png": "a", "set/train_images/2.png": "b"}
    assert skips(train)["set/3"] == "No such file or directory"
    assert test is None
    shutil.move("set/train.csv", "set/labels.csv")
    with pytest.raises(InputError, match=r"'1\.png' in set/labels\.csv may be .* or "):
        examples("set/labels.csv")


def test_a_stray_table_never_replaces_the_classes_of_folders():
    train = two_classes("set/train")
    test = two_classes("set/test")
    for name in ("answers", "train"):
        write(f"set/{name}.csv", "path,label\ntrain/cat/1.png,x\ntrain/dog/1.png,y\n")
    assert list(map(labels, examples("set"))) == [train, test]
    assert set(skips(examples("set")[0])) == {"set/answers.csv", "set/train.csv"}


def test_metadata_is_used_or_refused(cli):
    files("set/part_0/1.png", "set/part_1/2.png")
    expected = {"set/part_0/1.png": "café", "set/part_1/2.png": "tea"}
    body = "part_0/1.png,café\npart_1/2.png,tea\n"
    Path("set/metadata.csv").write_text("image_file_name,label\n" + body, "cp1252")
    assert cli("score", "set").refused("metadata.csv", "--encoding")
    assert len(items(queries("set"))) == 2
    assert labels(examples("set", encoding="cp1252")[0]) == expected
    write("set/metadata.csv", "file_name,drink\n" + body)
    assert cli("score", "set").refused("[file_name, drink] with --label-column")
    assert labels(examples("set", label_column="drink")[0]) == expected


@pytest.mark.parametrize(
    ("paths", "words"),
    [
        (["set.zip"], "an archive: unpack it"),
        (["set.json"], "one object on each line"),
        (["set.xlsx"], "save its sheet as CSV"),
        (["set"], "if it is a table"),
        (["set/train/images/1.png", "set/train/labels/1.txt"], "object detection"),
        (["set/_delta_log/1.json", "set/part-0.parquet"], "Delta Lake"),
    ],
)
def test_a_refusal_says_what_the_thing_is(cli, paths, words):
    files(*paths)
    assert cli("score", paths[0].split("/")[0]).refused(words)


def test_a_table_that_cannot_be_read_leads_to_a_folder_that_can(cli):
    for split in ("train", "test"):
        save(f"repo/mt/{split}.csv", ["en", "de"], [("a", "b")])
        save(f"repo/tone/en/{split}.csv", ["text", "label"], [("a", "x"), ("b", "y")])
    write("repo/requirements.txt", "a\nb\nc\nd\n")
    assert cli("score", "repo").refused("repo/mt/test.csv", "such as repo/tone/en")
    assert examples("repo/tone/en")[0].classes == ["x", "y"]


def test_a_splits_word_must_be_a_whole_word():
    for name in ("valéry", "contest", "devices"):
        save(f"set/{name}.csv", ["text", "label"], [(name, "a"), (name, "b")])
    train, test = examples("set")
    assert len(rows(train)) == 6
    assert test is None


def test_score_and_evaluate_start_with_what_was_read(cli):
    splits = ["train"] * 30 + ["dev"] * 10 + ["eval"] * 14 + ["public"] * 6
    np.savez("v.npz", embeddings=cloud(0), label=["", "b", *"ab" * 29], split=splits)
    assert cli("score", "v.npz", "-o", "m.json").out.startswith(
        "Read 60 items: 29 fitted on (train), 14 tested on (test), "
        "17 left out (validation, public)."
    )
    read = cli("evaluate", "v.npz", "-m", "m.json", "--json").json["read"]
    assert (read["fitted"], read["tested"], read["left_out"]) == (0, 14, 46)
    assert read["left_out_splits"] == ["train", "validation", "public"]
    assert read["columns"] == ["embeddings", "label", "split"]


def test_no_column_brings_a_row_of_a_test_file_into_training():
    header = ["text", "label", "split"]
    save("set/train.csv", header, [("1", "a", "3"), ("2", "b", "train"), ("3", "a", "test")])
    save("set/test.csv", header, [("4", "b", "train")])
    assert [[text for text, _ in rows(side)] for side in examples("set")] == [
        ["1", "2"],
        ["3", "4"],
    ]


def test_a_file_that_its_folders_table_leaves_out_takes_no_class_from_the_folder():
    files("set/images/1.png", "set/images/2.png", "set/images/3.png")
    write("set/labels.csv", "path,label\nimages/1.png,a\nimages/2.png,b\n")
    train, _ = examples("set")
    assert train.classes == ["a", "b"]
    assert list(skips(train)) == ["set/images/3.png"]


def test_a_class_without_test_items_keeps_its_training_split():
    files("set/a/seg_train/1.png", "set/a/seg_test/2.png", "set/b/seg_train/3.png")
    assert list(map(found, examples("set"))) == [{("1", "a"): 1, ("3", "b"): 1}, {("2", "a"): 1}]


@pytest.mark.parametrize("name", ["train-00000-of-00001.parquet", "train/0.parquet", "train.jsonl"])
def test_the_configurations_of_a_repository_are_not_merged(cli, name):
    for configuration in ("emotion", "irony"):
        save(f"repo/{configuration}/{name}", ["text", "label"], [("a", 0), ("b", 1)])
    assert cli("score", "repo").refused("several data sets", "[emotion, irony]")
    assert examples("repo/irony")[0].classes == ["0", "1"]
    assert len(items(queries("repo"))) == 4
    for label in ("cat", "dog"):
        save(f"pets/{label}/{name}", ["text", "label"], [("a", label)])
    assert examples("pets")[0].classes == ["cat", "dog"]
