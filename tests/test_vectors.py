"""Stored vectors in and out, and apply."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

import clipsel
from tests.helpers import cloud, picture_folder, unit
from tests.reading import examples, items, queries, skips


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("clipsel.sources.tables._CHUNK_VALUES", 64 * 25)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "longdouble"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_any_float_array_is_read_at_unit_length(dtype, order, save):
    save("v", np.array(7 * cloud(0), dtype, order=order))
    assert clipsel.embed(next(Path().glob("v.*"))).batch.vectors == approx(cloud(0), abs=2e-4)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_scales(scale):
    assert clipsel.embed(cloud(0).astype(float) * scale).batch.vectors == approx(cloud(0), abs=1e-6)


@pytest.mark.parametrize("suffix", [".npz", ".parquet"])
def test_an_export_scores_like_its_pictures(cli, tiny, suffix):
    picture_folder("set/blue", (0, 0, 200))
    picture_folder("set/red", (200, 0, 0))
    assert cli("embed", "set", "--model", tiny, "-o", f"v{suffix}").code == 0
    direct = clipsel.score("set", model=tiny).mask
    stored = clipsel.score(f"v{suffix}").mask
    assert (stored.model, stored.classes, list(stored.examples)) == (
        direct.model,
        ["blue", "red"],
        ["image"],
    )
    assert stored.selections[0].dimensions == direct.selections[0].dimensions
    assert clipsel.compare(f"v{suffix}", mask=direct).answers[6].item == "set/red/00.png"


def test_an_npz_needs_no_pickle_and_is_the_same_each_time(cli, vectors):
    assert (
        cli("embed", *vectors, "-o", "1.npz").code
        == cli("embed", *vectors, "-o", "2.npz").code
        == 0
    )
    assert Path("1.npz").read_bytes() == Path("2.npz").read_bytes()
    found = dict(np.load("1.npz", allow_pickle=False))
    assert (found["embeddings"].dtype, found["embeddings"].shape) == (np.float32, (120, 64))
    assert found["labels"].tolist() == ["a"] * 60 + ["b"] * 60
    assert found["items"][[0, 59, 60]].tolist() == ["a.npy:0", "a.npy:59", "b.npy:0"]


def test_parquet_columns_can_be_named(cli, mask):
    rows = np.concatenate([cloud(0), cloud(1)])
    lists = pa.FixedSizeListArray.from_arrays(rows.ravel(), 64)
    pq.write_table(
        pa.table({"u": lists, "v": rows.tolist(), "key": range(120), "kind": [3] * 60 + [5] * 60}),
        "t.parquet",
    )
    assert cli("score", "t.parquet").refused("--vector-column")
    assert cli("score", "t.parquet", "--vector-column", "w").refused("no column 'w'")
    columns = "--vector-column", "v", "--id-column", "key", "--label-column", "kind"
    assert cli("score", "t.parquet", *columns, "--json").json["mask"] == "3-vs-5.mask.json"
    assert cli("apply", mask, "t.parquet", *columns, "-o", "small.parquet").code == 0
    small = pq.read_table("small.parquet")
    assert pa.types.is_fixed_size_list(small["v"].type)
    assert small["key"].to_pylist() == list(range(120))


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([[1.0, 2.0], None], "has empty cells"),
        ([[1.0, 2.0], [1.0]], "differ in length"),
        ([[1.0, 2.0], [1.0, None]], "row 1 of t.parquet holds NaN"),
        (["x", "y"], "does not hold lists of numbers"),
    ],
)
def test_bad_parquet(cli, cells, words):
    pq.write_table(pa.table({"embedding": cells}), "t.parquet")
    assert cli("embed", "t.parquet", "-o", "v.npy").refused("t.parquet", words)


def test_a_clip_retrieval_folder_is_read_in_shard_order():
    rows = cloud(0, 24).astype(np.float16)
    for kind in ("img_emb", "text_emb"):
        Path("out", kind).mkdir(parents=True)
        for shard, part in enumerate(np.split(rows if kind == "img_emb" else -rows, 12)):
            np.save(f"out/{kind}/{kind}_{shard}.npy", part)
    assert clipsel.embed("out").batch.vectors == approx(rows, abs=1e-3)


def with_row(value):
    rows = cloud(0)
    rows[30] *= value
    return rows


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (with_row(np.nan), "row 30 of b.npy holds NaN"),
        (with_row(np.inf), "row 30 of b.npy holds NaN or infinity"),
        (with_row(0), "row 30 of b.npy is all zeros"),
        (cloud(0)[0], "shape [64]"),
        (cloud(0)[None], "shape [1, 60, 64]"),
        (cloud(0)[:0], "shape [0, 64]"),
        (cloud(0, width=32), "b.npy has 32"),
        (np.ones((4, 5000)), "limit of 4096"),
        (np.ones((9, 64), int), "holds int64 values"),
        (cloud(0).astype(object), "pickled"),
    ],
)
def test_bad_vectors_get_one_line_and_leave_no_output(cli, mask, rows, words):
    np.save("b.npy", rows)
    np.save("old.npy", [7.0])
    assert cli("score", "a.npy", "b.npy").refused(words)
    assert cli("compare", "b.npy", "-m", mask, "--json").refused(words)
    assert cli("apply", mask, "b.npy", "-o", "old.npy").refused(words)
    assert np.load("old.npy") == [7.0]
    assert not list(Path().glob(".clipsel*"))


@pytest.mark.parametrize("name", ["v.npy", "v.npz", "v.parquet"])
@pytest.mark.parametrize("length", [0, 20, 3000])
def test_a_file_that_ends_early(cli, vectors, name, length):
    assert cli("embed", "a.npy", "-o", name).code == 0
    Path(name).write_bytes(Path(name).read_bytes()[:length])
    assert cli("score", name, "b.npy").refused(name, "damaged")


def test_apply_keeps_the_masks_dimensions_in_order(cli, mask):
    assert cli("apply", mask, "a.npy", "-o", "small.npy").code == 0
    kept = clipsel.Mask.load(mask).selections[0].dimensions
    assert np.load("small.npy") == approx(unit(cloud(0)[:, kept]), abs=1e-6)


def test_apply_asks_which_pair(cli, vectors):
    np.save("c.npy", cloud(2))
    found = cli("score", *vectors, "c.npy", "--per-pair", "-o", "m.json", "--json").json
    assert cli("apply", "m.json", "a.npy", "-o", "s.npy").refused("--pair", "a, b, c")
    assert cli("apply", "m.json", "a.npy", "-o", "s.npy", "--pair", "c", "a").code == 0
    assert np.load("s.npy") == approx(
        unit(cloud(0)[:, found["results"][1]["dimensions"]]), abs=1e-6
    )


def test_cut_vectors_are_not_taken_for_whole_ones(cli, tiny, folders):
    assert cli("score", *folders, "--model", tiny, "--k", 48, "-o", "m.json").code == 0
    assert cli("embed", "red", "--model", tiny, "-o", "v.npz").code == 0
    assert cli("apply", "m.json", "v.npz", "-o", "cut.npz").code == 0
    assert cli("compare", "cut.npz", "-m", "m.json").refused("masked")


def test_apply_drops_another_modality_only_when_told(cli, tiny, folders):
    assert cli("score", *folders, "--model", tiny, "-o", "m.json").code == 0
    Path("red/00.txt").write_text("a caption")
    assert cli("embed", "red", "--model", tiny, "-o", "v.npz").code == 0
    assert cli("apply", "m.json", "v.npz", "-o", "cut.npz").refused("red/00.txt is text")
    assert (
        "not image" in cli("apply", "m.json", "v.npz", "-o", "cut.npz", "--modality", "image").err
    )
    assert np.load("cut.npz")["items"].tolist() == [f"red/0{n}.png" for n in range(6)]


def test_declared_vectors_make_a_mask_for_pictures(cli, tiny, folders):
    for name in ("red", "blue"):
        assert cli("embed", name, "--model", tiny, "-o", f"{name}.npy").code == 0
    assert cli("score", "red.npy", "blue.npy", "--modality", "image", "--model", tiny).code == 0
    assert cli("compare", "blue", "-m", "red-vs-blue.mask.json", "--expect", "blue").code == 0


def labelled_rows(*given, **settings):
    return [item.label for item in items(examples(*given, **settings)[0])]


@pytest.mark.parametrize("labels", [["a", "b", "b", "a"], ["a", "a", "b", "b"]])
def test_labelled_shards_are_one_table(labels):
    Path("set").mkdir()
    for part, own in zip((2, 10), (labels[:2], labels[2:]), strict=True):
        np.savez(f"set/part-{part}.npz", embeddings=cloud(0, 2), labels=own)
    assert labelled_rows("set") == labelled_rows("set/part-2.npz", "set/part-10.npz") == labels


def test_vector_files_that_are_named_as_classes(cli):
    Path("set").mkdir()
    for name in ("old", "new"):
        np.savez(f"{name}.npz", embeddings=cloud(0, 2), labels=["a", "b"])
        np.savez(f"set/{name}.npz", embeddings=cloud(0, 1))
    assert labelled_rows("old.npz", "new.npz") == ["old", "old", "new", "new"]
    assert labelled_rows("old.npz", "new.npz", label_column="labels") == ["a", "b"] * 2
    assert [item.label for item in items(queries("old.npz", "new.npz"))] == ["a", "b"] * 2
    assert labelled_rows("set") == ["new", "old"]
    Path("bare").mkdir()
    np.save("bare/part-0.npy", cloud(0))
    np.save("bare/part-1.npy", cloud(1))
    assert cli("score", "bare").refused("two or more classes", "has only 'bare'")


def test_a_spark_folder_with_partitions_and_tensors():
    rows = np.concatenate([cloud(0, 3), cloud(1, 3)])
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(rows)
    table = pa.table({"v": tensors, "label": ["a/b c"] * 3 + ["dog", "dog", None], "id": range(6)})
    pq.write_to_dataset(table, "set", ["label"])
    pq.write_table(table.drop_columns("label").slice(0, 0), "set/label=dog/empty.parquet")
    Path("set/_SUCCESS").touch()
    found = clipsel.embed("set", strict=True).batch
    order = np.argsort([item.name for item in found.items])
    assert [found.items[n].label for n in order] == ["a/b c"] * 3 + ["dog", "dog", ""]
    assert found.vectors[order] == approx(rows, abs=1e-6)
    assert skips(examples("set")[0]) == {"5": "has no label"}


def test_clip_retrieval_rows_are_named_by_their_metadata(cli):
    for folder in ("img_emb", "metadata"):
        Path("out", folder).mkdir(parents=True)
    names = [f"photos/{n}.jpg" for n in range(120)]
    for shard, own in (("09", names[:60]), ("10", names[60:])):
        np.save(f"out/img_emb/img_emb_{shard}.npy", cloud(0))
        pq.write_table(
            pa.table({"image_path": own, "label": [shard] * 60}),
            f"out/metadata/metadata_{shard}.parquet",
        )
    assert [item.name for item in clipsel.embed("out").batch.items] == names
    assert labelled_rows("out") == ["09"] * 60 + ["10"] * 60
    np.save("out/img_emb/img_emb_10.npy", cloud(0, 59))
    assert cli("embed", "out", "-o", "v.npz").refused("metadata_10.parquet", "one row for each")


@pytest.mark.parametrize("output", ["out.npz", "out.parquet"])
def test_byte_strings_as_names(output):
    names = np.array(["café".encode(), b"caf\xe9"])
    np.savez("v.npz", embeddings=cloud(0, 2), items=names, labels=names)
    clipsel.embed("v.npz", output=output)
    for path in ("v.npz", output):
        assert [(i.name, i.label) for i in items(examples(path)[0])] == [
            ("café", "café"),
            ("caf\\xe9", "caf\\xe9"),
        ]


def test_one_array_may_have_two_roles():
    np.savez("v.npz", embeddings=cloud(0), who=range(60), labels=[0, 1] * 30)
    train, _ = examples("v.npz", group_column="who", id_column="who")
    assert [(item.name, item.group) for item in items(train)] == [(str(n),) * 2 for n in range(60)]


def test_nan_is_no_label():
    np.savez("v.npz", embeddings=cloud(0, 3), labels=[0.5, np.nan, 1.5], who=[7, 7, 8])
    train, _ = examples("v.npz", group_column="who")
    assert [(item.label, item.group) for item in items(train)] == [("0.5", "7"), ("1.5", "8")]
    assert train.classes == ["0.5", "1.5"]
    assert skips(train) == {"v.npz:1": "has no label"}


@pytest.mark.parametrize("when", [1, 3])
def test_a_shard_that_is_replaced_during_the_run(when):
    np.save("a.npy", cloud(0, 50))
    np.save("b.npy", cloud(1, 100))
    calls = []

    def replace_it(*progress):
        calls.append(progress)
        if len(calls) == when:  # before it is opened, or halfway through it
            np.save("b.npy", cloud(1, 100, width=128))

    with pytest.raises(clipsel.InputError, match=r"b\.npy changed while"):
        clipsel.embed("a.npy", "b.npy", progress=replace_it)


def test_an_export_with_named_columns_needs_no_flags_to_be_read():
    np.savez("v.npz", v=cloud(0, 2), kind=["a", "b"])
    clipsel.embed("v.npz", label_column="kind", output="out.parquet")
    assert labelled_rows("out.parquet") == pq.read_table("out.parquet")["kind"].to_pylist()


def test_apply_keeps_missing_labels(mask):
    kinds = [3] * 25 + [None] * 30 + [5] * 5
    pq.write_table(pa.table({"embedding": list(cloud(0)), "label": kinds}), "t.parquet")
    clipsel.apply(mask, "t.parquet", output="out.parquet")
    assert pq.read_table("out.parquet")["label"].to_pylist() == kinds
