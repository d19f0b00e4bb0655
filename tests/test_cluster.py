"""A real two-node Ray cluster. `make test-ray` runs this where there is only a loopback."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import clipsel
from clipsel.api.space import EmbeddingSpace
from clipsel.items import Item
from clipsel.log import RunLog
from clipsel.settings import Settings
from tests import test_sentence_models as sentences
from tests.helpers import CLIPSEL, installed, picture_folder, save_model, scene, stock_vectors
from tests.mock_hub import TEXTS, publish, serving
from tests.ray_cluster import ADDRESS, head, two_nodes, wait_until, worker_node

pytestmark = pytest.mark.cluster


def test_a_worker_fits_on_one_node():
    from clipsel.encoders.cluster import _plan

    large_head = {"CPU": 16}
    small = {"CPU": 4, "GPU": 1}
    assert _plan([large_head, small], [], "auto") == ("cuda", 2, 1)
    assert _plan([{"CPU": 96, "GPU": 2}, {"CPU": 2, "GPU": 2}], [], "auto") == ("cuda", 1, 4)
    assert _plan([large_head, small], [], "cpu") == ("cpu", 1, 20)
    assert _plan([large_head], [small], "cuda") == ("cuda", 2, 0)


def test_a_cluster_that_is_scaled_to_zero_is_waited_for(tiny, folders, tmp_path):
    import ray
    from ray.core.generated.autoscaler_pb2 import ClusterConfig

    command = "embed", "red", "--model", tiny, "--ray", ADDRESS, "-o", "v.npy"
    with head(tmp_path):
        assert installed(*command).refused("no CPU", code=3)
        workers = {"name": "workers", "resources": {"CPU": 2}, "max_count": 4}
        config = ClusterConfig(node_group_configs=[workers]).SerializeToString()
        with ray.init(ADDRESS):  # as an autoscaler announces itself
            ray._private.worker.global_worker.gcs_client.report_cluster_config(config)
        notes = Path("notes.txt")
        with notes.open("w") as file:
            run = subprocess.Popen([CLIPSEL, *command], stderr=file)
        try:
            wait_until(lambda: "Waiting for the Ray cluster" in notes.read_text())
            with worker_node(tmp_path, hidden=folders[0].absolute()):
                assert run.wait(180) == 0, notes.read_text()
        finally:
            run.kill()
    assert len(np.load("v.npy")) == 6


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
    ours = np.load("ray.npz")
    expected = np.load("local.npz")
    assert ours["items"].tolist() == expected["items"].tolist()
    assert len(ours["items"]) == 3001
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


@pytest.mark.parametrize("family", ["siglip", "roberta"])
def test_workers_need_no_hub(site, family):
    folder = site[0] / family
    with serving(folder / "hub", folder / "hub-cache") as hub:
        local = publish(hub.folder, family)
        Path("t.txt").write_text("\n".join(TEXTS), encoding="utf-8")
        found = clipsel.embed("t.txt", model="hf-hub:org/model", precision="fp32", ray=ADDRESS)
    assert found.batch.vectors == pytest.approx(stock_vectors(local, texts=TEXTS), abs=1e-4)


def test_a_sentence_model(site):
    folder = site[0] / "sentences"
    model = sentences.save_sentence_model(folder)
    Path("t.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    found = clipsel.embed("t.txt", model=model, precision="fp32", ray=ADDRESS)
    assert found.batch.vectors == pytest.approx(sentences.stock_vectors(folder, TEXTS), abs=1e-4)


def test_pictures_in_memory(job):
    scene().save("one.png")
    pictures = Image.open("one.png"), Path("one.png").read_bytes()
    space = EmbeddingSpace([], Settings(model=job[2], ray=ADDRESS), RunLog(), embeds=True)
    found = space.encode([Item("", "", "image", picture=each) for each in pictures], RunLog())
    assert clipsel.cache_info().vectors == 2
    [expected] = stock_vectors(job[2], ["one.png"])
    assert min(each.vector @ expected for each in found) > 0.998


def test_a_task_that_always_crashes_ends_the_job(job, folders, monkeypatch):
    class Crashing:
        def __init__(self, *arguments):
            pass

        def __call__(self, batch):
            os._exit(1)

    monkeypatch.setattr("clipsel.encoders.cluster._Worker", Crashing)
    with pytest.raises(clipsel.UnavailableError, match="Ray cluster"):
        clipsel.embed("red", model=job[2], ray=ADDRESS)


def test_clear_errors(job):
    def attempt(*options):
        return installed("embed", *job, "-o", "v.npz", *options, timeout=120)

    assert attempt("--ray", "127.0.0.1:1").refused("Ray cluster", code=3)
    assert attempt("--ray", "local").refused("running cluster")
    assert attempt("--ray", ADDRESS, "--device", "cuda").refused("no GPU", code=3)
