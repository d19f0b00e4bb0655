import hashlib
import json
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import clipsel
from clipsel.encoders import cache, tower
from clipsel.encoders.cache import Cache
from clipsel.encoders.onnx_tower import OnnxTower
from tests.helpers import CLIPSEL, installed, picture_folder, save_model, scene

DATABASE = Path(".cache/vectors-1.sqlite")


@pytest.fixture
def embed(monkeypatch, tiny):
    """Embeds, and also says how many items went through the model."""
    counts = []
    real = tower.encode

    def counted(engine, modality, contents, *rest):
        counts.append(len(contents))
        return real(engine, modality, contents, *rest)

    def run(source, **options):
        counts.clear()
        return clipsel.embed(source, **{"model": tiny} | options).batch.vectors, sum(counts)

    monkeypatch.setattr(tower, "encode", counted)
    return run


def test_only_new_content_is_embedded(embed, folders):
    first, count = embed("red")
    assert count == 6
    os.rename("red", "renamed")
    again, count = embed("renamed")
    assert count == 0
    assert np.array_equal(first, again)
    assert embed("renamed", precision="fp32")[1] == 6


def test_an_edit_is_noticed_with_the_same_size_and_time(embed, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLED_NANOSECONDS", 0)
    scene(0).save("x.bmp")
    first = embed("x.bmp")[0]
    status = os.stat("x.bmp")
    with monkeypatch.context() as patch:
        patch.delattr("hashlib.file_digest")  # an unchanged file is not read again
        assert embed("x.bmp")[1] == 0
    time.sleep(0.02)
    scene(1).save("x.bmp")
    os.utime("x.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not np.allclose(embed("x.bmp")[0], first)


def test_new_weights_or_preprocessing_embed_everything_again(embed, folders, tmp_path):
    seen = []
    for change in ({}, {"seed": 1}, {"seed": 1, "resize_mode": "squash"}):
        vectors, count = embed("red", model=save_model(tmp_path / "model", **change))
        assert count == 6
        assert not any(np.allclose(vectors, each) for each in seen)
        seen.append(vectors)


def test_of_an_older_cache_only_the_wide_pictures_are_embedded_again(embed, monkeypatch):
    Path("all").mkdir()
    for index, size in enumerate([(96, 64), (64, 64), (200, 50), (160, 90), (90, 160)]):
        scene(index, size=size).save(f"all/{index}.png")
    with monkeypatch.context() as earlier:
        earlier.setattr("clipsel.encoders.cached_encoder._PIPELINE", 2)
        earlier.setattr("clipsel.decoding.windows._WIDE", 2.5)
        before, _ = embed("all")
    after, count = embed("all")
    assert count == 2
    assert (before == after).all(axis=1).tolist() == [True, True, True, False, False]
    assert embed("all")[1] == 0


def test_a_non_finite_vector_is_skipped_and_never_cached(tiny, folders, monkeypatch):
    real = tower.unit_rows
    first_overflows = np.float32([np.inf, 1, 1, 1, 1, 1])[:, None]
    monkeypatch.setattr(tower, "unit_rows", lambda features: real(features * first_overflows))
    found = clipsel.embed("red", model=tiny, batch_size=6, device="cpu")
    assert [skip.item for skip in found.skipped] == ["red/00.png"]
    assert clipsel.cache_info().vectors == 5


def flip_a_vector():
    with closing(sqlite3.connect(DATABASE)) as database, database:
        database.execute("UPDATE vectors SET vector = randomblob(length(vector)) WHERE rowid = 2")


def flip_a_bit(table, column, place):
    with closing(sqlite3.connect(DATABASE)) as database, database:
        for [blob] in database.execute(f"SELECT {column} FROM {table}").fetchall():
            flipped = bytearray(blob)
            flipped[place(blob)] ^= 1
            query = f"UPDATE {table} SET {column} = ? WHERE {column} = ?"
            database.execute(query, (bytes(flipped), blob))
        database.execute("DELETE FROM vectors")


@pytest.mark.parametrize(
    "where",
    [
        ("models", "card", lambda blob: blob.index(b'"size":[') + 8),
        ("models", "card", lambda blob: blob.index(b'"fingerprint":"') + 15),
        ("files", "digest", lambda blob: -1),
    ],
)
def test_a_flipped_bit_changes_neither_vectors_nor_identity(tiny, folders, monkeypatch, where):
    monkeypatch.setattr(cache, "_SETTLED_NANOSECONDS", 0)
    expected = clipsel.embed("red", model=tiny)
    flip_a_bit(*where)
    found = clipsel.embed("red", model=tiny)
    assert found.model == expected.model
    assert found.batch.vectors == pytest.approx(expected.batch.vectors, abs=1e-6)


def damage_the_engine():
    DATABASE.unlink()
    for path in Path(".cache/engines").glob("*image*/*.bin"):
        path.write_bytes(path.read_bytes()[::-1])


def block_the_folder():
    os.rename(".cache", ".moved")
    Path(".cache").write_text("a file where the folder should be")


@pytest.mark.parametrize(
    "harm",
    [
        lambda: DATABASE.write_bytes(b"junk" * 999),
        lambda: os.truncate(DATABASE, 5000),
        flip_a_vector,
        damage_the_engine,
        block_the_folder,
    ],
)
def test_a_harmed_cache_costs_time_and_not_the_result(embed, folders, harm):
    expected = embed("red")[0]
    harm()
    assert embed("red")[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("limit", ["query_only = ON", "max_page_count = 1"])
def test_a_read_only_or_full_cache(cli, tiny, monkeypatch, limit):
    picture_folder("many", (9, 9, 9), 150)
    monkeypatch.setattr(cache, "_SCHEMA", f"{cache._SCHEMA} PRAGMA {limit};")
    done = cli("embed", "many", "--model", tiny, "-o", "v.npy")
    assert done.code == 0
    assert done.err.count("Cannot write the cache") == 1
    assert len(np.load("v.npy")) == 150


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_resumes(embed, tiny, stop, code):
    Path("t.txt").write_text("\n".join(f"line number {n}" for n in range(6000)))
    run = subprocess.Popen(
        [CLIPSEL, "embed", "t.txt", "--model", tiny, "--batch-size", "1", "-o", "v.npz"],
        stderr=subprocess.PIPE,
        # The child of a shell's background job would inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while run.poll() is None and not clipsel.cache_info().vectors:
        time.sleep(0.01)
    run.send_signal(stop)
    assert b"Traceback" not in run.communicate()[1]
    assert run.returncode == code
    done = clipsel.cache_info().vectors
    assert 0 < done < 6000
    assert not Path("v.npz").exists()
    assert embed("t.txt")[1] == 6000 - done


def test_a_failed_run_keeps_every_batch_that_it_finished(tiny, folders, monkeypatch):
    Path("t.txt").write_text("\n".join(["cat", "a cat", "a big cat", "a big old cat"]))
    real = OnnxTower.run

    def run(tower, ids):
        return real(tower, ids) if ids.shape[1] < 6 else 1 / 0

    monkeypatch.setattr(OnnxTower, "run", run)
    with pytest.raises(ZeroDivisionError):
        clipsel.embed("t.txt", model=tiny, device="cpu")
    assert clipsel.cache_info().vectors == 3


def test_many_files_each_get_their_own_digest():
    paths = [f"{number}.bin" for number in range(300)]
    for path in paths:
        Path(path).write_text(path)
    *found, missing = Cache().file_digests([*paths, paths[0], "missing"])
    assert found == [hashlib.sha256(path.encode()).digest() for path in [*paths, paths[0]]]
    assert isinstance(missing, FileNotFoundError)


def test_runs_share_an_empty_cache_at_once(prepared, folders):
    command = [CLIPSEL, "embed", "red", "blue", "--model", prepared[0], "-o"]
    runs = [subprocess.Popen([*command, f"{n}.npy"], stderr=subprocess.PIPE) for n in range(3)]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [(b"", 0)] * 3
    assert np.load("0.npy") == pytest.approx(np.load("2.npy"), abs=1e-5)
    assert clipsel.cache_info().vectors == 12


def test_clear_removes_only_what_is_ours(cli, embed, folders):
    embed("red")
    Path(".cache/mine.txt").write_text("kept")
    assert cli("cache", "info", "--json").json["vectors"] == 6
    assert cli("cache", "clear", "--json").json["vectors"] == 0
    assert list(Path(".cache/engines").iterdir())
    assert json.loads(cli("cache", "clear", "--all", "--json").out)["bytes"] == 0
    assert Path(".cache/mine.txt").read_text() == "kept"


def test_no_model_and_no_network_is_a_clear_error(folders, tmp_path):
    offline = os.environ | {
        "HF_HOME": str(tmp_path / "hub"),
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "1",
    }
    assert installed("score", *folders, env=offline).refused("cannot get model", "network", code=3)
