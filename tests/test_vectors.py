"""Stored vectors in and out, and apply."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

import clipsel
from tests.helpers import cloud, picture_folder, unit


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("clipsel.sources.columns._CHUNK_VALUES", 64 * 25)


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
    direct, stored = clipsel.score("set", model=tiny).mask, clipsel.score(f"v{suffix}").mask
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
    assert pa.types.is_fixed_size_list(small["v"].type) and small["key"].to_pylist() == list(
        range(120)
    )


@pytest.mark.parametrize(
    "cells", [[[1.0, 2.0], None], [[1.0, 2.0], [1.0]], [[1.0, 2.0], [1.0, None]], ["x", "y"]]
)
def test_bad_parquet(cli, cells):
    pq.write_table(pa.table({"embedding": cells}), "t.parquet")
    assert cli("embed", "t.parquet", "-o", "v.npy").refused("t.parquet")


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
        (cloud(0, width=32), "has 32"),
        (np.ones((4, 5000)), "limit of 4096"),
        (np.ones((9, 64), int), "floats"),
        (cloud(0).astype(object), "pickled"),
    ],
)
def test_bad_vectors_get_one_line_and_leave_no_output(cli, mask, rows, words):
    np.save("b.npy", rows)
    Path("old.npy").write_text("kept")
    assert cli("score", "a.npy", "b.npy").refused(words)
    assert cli("compare", "b.npy", "-m", mask, "--json").refused(words)
    assert cli("apply", mask, "b.npy", "-o", "old.npy").refused(words)
    assert Path("old.npy").read_text() == "kept" and not list(Path().glob(".clipsel*"))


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
    found = cli("score", *vectors, "c.npy", "-o", "m.json", "--json").json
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
