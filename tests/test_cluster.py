"""A real two-node Ray cluster. `make test-ray` runs this where there is only a loopback."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import clipsel
from tests.helpers import CLIPSEL, installed, picture_folder, save_model
from tests.ray_cluster import ADDRESS, two_nodes, wait_until

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    driver = tmp_path_factory.mktemp("driver")
    with two_nodes(tmp_path_factory.mktemp("ray"), hidden=driver) as node:
        yield driver, node


def descendants(pid):
    with suppress(OSError):
        for path in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, path.read_text().split()):
                yield child
                yield from descendants(child)


def embedding_workers(node):
    return [
        pid
        for pid in descendants(node.pid)
        if b"_Worker" in Path(f"/proc/{pid}/cmdline").read_bytes()
    ]


@pytest.fixture(scope="module")
def job(site):
    folder = site[0]
    for name, ground in {"red": (200, 0, 0), "blue": (0, 0, 200)}.items():
        picture_folder(folder / "data" / name, ground, 1500)
    (folder / "data/red/broken.png").write_bytes(b"junk")
    (folder / "data/blue/caption.txt").write_text("blue " * 50)
    return folder / "data", "--model", save_model(folder / "model")


def start(job):
    run = subprocess.Popen(
        [CLIPSEL, "embed", *job, "--ray", ADDRESS, "-o", "ray.npz", "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    wait_until(lambda: run.poll() is not None or clipsel.cache_info().vectors)
    assert run.poll() is None, run.stderr.read()
    return run


def assert_like_a_local_run(job):
    assert not Path(".cache/engines").exists()  # the driver embedded nothing itself
    local = installed(
        "embed", *job, "-o", "local.npz", "--json", env=os.environ | {"CLIPSEL_CACHE_DIR": "local"}
    )
    assert local.code == 0
    ours, expected = np.load("ray.npz"), np.load("local.npz")
    assert ours["items"].tolist() == expected["items"].tolist() and len(ours["items"]) == 3001
    assert np.abs(ours["embeddings"] - expected["embeddings"]).max() < 1e-5
    return local.json


def test_a_worker_killed_in_mid_run_loses_nothing(site, job):
    run = start(job)
    os.kill(embedding_workers(site[1])[0], signal.SIGKILL)
    assert clipsel.cache_info().vectors < 3000
    output, notes = run.communicate(timeout=600)
    assert run.returncode == 0, notes
    assert json.loads(output) == assert_like_a_local_run(job) | {"output": "ray.npz"}


def test_a_stopped_job_resumes_and_score_uses_its_vectors(job):
    run = start(job)
    run.kill()
    run.wait()
    assert 0 < clipsel.cache_info().vectors < 3000
    assert installed("embed", *job, "--ray", ADDRESS, "-o", "ray.npz").code == 0
    assert_like_a_local_run(job)
    assert installed("score", *job, "--ray", ADDRESS, "--json").json["results"][0]["counts"] == [
        1500,
        1500,
    ]


def test_clear_errors(job):
    def attempt(*options):
        return installed("embed", *job, "-o", "v.npz", *options, timeout=120)

    assert attempt("--ray", "127.0.0.1:1").refused("Ray cluster", code=3)
    assert attempt("--ray", "local").refused("running cluster")
    assert attempt("--ray", ADDRESS, "--device", "cuda").refused("no GPU", code=3)
