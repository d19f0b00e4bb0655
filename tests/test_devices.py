"""The GPU's path: on a GPU where there is one, and its faults and fallbacks on the CPU."""

import errno
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

import clipsel
from clipsel import hardware
from clipsel.encoders import tower
from clipsel.encoders.cache import Cache
from clipsel.encoders.engines import load_model, locate
from clipsel.encoders.network import Network
from clipsel.encoders.torch_tower import TorchTower
from clipsel.items import unit_rows
from tests.architectures import INT8, VARIANTS, cosines, engines, variant_model
from tests.helpers import cloud, scene, stock_vectors

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture
def torch_tower(prepared):
    def make(runtime, lossy=True):
        card = locate(prepared[0], Cache())
        model = load_model(card, Cache())
        if runtime == "torch":
            return TorchTower(model, Path(), "cpu", lossy=lossy), model.modules.visual.proj
        model.network("image").save_in_half(Path())
        tower = TorchTower(Network.load(Path(), "cpu"), Path(), "cpu", lossy=True)
        return tower, tower._model.projection.weight

    return make


PIXELS = np.random.default_rng(0).integers(256, size=(7, 32, 32, 3), dtype=np.uint8)


@pytest.mark.parametrize("runtime", ["torch", "network"])
def test_half_precision_redoes_an_overflow_in_fp32(torch_tower, runtime):
    expected = unit_rows(torch_tower("torch", lossy=False)[0].run(PIXELS))
    half, projection = torch_tower(runtime)
    assert 0 < np.abs(unit_rows(half.run(PIXELS)) - expected).max() < 0.01
    projection *= 2**16
    features = half.run(PIXELS)
    assert np.abs(features).max() > np.finfo(np.float16).max
    assert unit_rows(features) == pytest.approx(expected, abs=1e-3)


def test_running_out_of_memory_halves_the_batch(torch_tower):
    (tower, _) = torch_tower("torch", lossy=False)
    room = 2
    expected = tower.run(PIXELS)
    real = tower._model.modules.encode_image

    def cramped(batch):
        if len(batch) > room:
            raise torch.OutOfMemoryError
        return real(batch)

    tower._model.modules.encode_image = cramped
    assert tower.run(PIXELS) == pytest.approx(expected, abs=1e-5)
    room = 0
    with pytest.raises(clipsel.UnavailableError, match="--device cpu"):
        tower.run(PIXELS)


def test_tf32_is_off_during_a_run_and_only_then(torch_tower):
    (tower, _) = torch_tower("torch", lossy=False)
    seen = []
    switch = torch.backends.cudnn.conv
    tower._model.modules.visual.register_forward_hook(lambda *_: seen.append(switch.fp32_precision))
    tower.run(PIXELS)
    assert (seen, switch.fp32_precision) == (["ieee"], "tf32")


def decode_as_for_a_gpu(monkeypatch):
    monkeypatch.setattr(tower.Tower, "on_gpu", True)
    monkeypatch.setattr(tower, "_LEAST_PICTURES_FOR_PROCESSES", 2)
    monkeypatch.setattr(tower, "usable_cores", lambda: 2)


def test_a_killed_decoder_is_an_error_of_that_run_alone(cli, tiny, folders, monkeypatch):
    decode_as_for_a_gpu(monkeypatch)
    command = "embed", *folders, "--model", tiny, "--device", "cpu", "-o", "v.npy"
    assert cli(*command).code == 0  # any preparation decodes in this process
    clipsel.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(tower, "picture_inputs", lambda *_, **__: os._exit(9))
        assert cli(*command).refused("killed", code=3)
    assert cli(*command).code == 0
    assert len(np.load("v.npy")) == 12


def test_a_full_temporary_folder_is_named(cli, tiny, folders, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    decode_as_for_a_gpu(monkeypatch)
    monkeypatch.setattr(tempfile, "mkdtemp", full)
    done = cli("embed", *folders, "--model", tiny, "--device", "cpu", "-o", "v.npy")
    assert done.refused(tempfile.gettempdir(), "TMPDIR", code=3)


def test_processes_decode_for_a_gpu_as_threads_do(tiny, folders, monkeypatch):
    Path("red/broken.png").write_bytes(b"no picture")
    scene(size=(400, 40)).save("red/strip.png")
    expected = clipsel.embed(*folders, model=tiny, device="cpu")
    clipsel.cache_clear()
    decode_as_for_a_gpu(monkeypatch)
    monkeypatch.delattr("clipsel.decoding.pictures.model_windows")  # in this process alone
    found = clipsel.embed(*folders, model=tiny, device="cpu")
    assert found.batch.vectors == pytest.approx(expected.batch.vectors, abs=1e-6)
    assert (found.batch.items, found.skipped) == (expected.batch.items, expected.skipped)
    clipsel.cache_clear()
    monkeypatch.chdir("red")
    again = clipsel.embed(".", model=tiny, device="cpu").batch.vectors
    assert again == pytest.approx(expected.batch.vectors[:7], abs=1e-6)


@pytest.fixture
def fresh_devices():
    hardware.resolve_device.cache_clear()
    yield
    hardware.resolve_device.cache_clear()


@pytest.mark.parametrize("fault", ["no kernel image is available", "out of memory"])
def test_auto_leaves_a_gpu_that_cannot_be_used(
    fault, cli, prepared, folders, monkeypatch, fresh_devices
):
    """The first fails at any tensor. The second takes one, but no model."""
    ones = torch.ones  # not its engines, which may be for a GPU
    [tiny, _] = prepared

    def fail(*_, **__):
        raise RuntimeError(f"CUDA error: {fault}")

    def small(*size, device=None, **options):
        return fail() if device and "kernel" in fault else ones(*size, **options)

    monkeypatch.setattr(hardware, "_gpu_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", small)
    monkeypatch.setattr(Network, "load", fail)
    command = "embed", *folders, "--model", tiny, "-o", "v.npy"
    assert cli(*command, "--device", "cuda").refused(fault, "--device cpu", code=3)
    done = cli(*command)
    assert done.code == 0
    assert done.err.count(fault) == 1
    assert "CPU" in done.err
    expected = stock_vectors(tiny, [p for folder in folders for p in sorted(folder.iterdir())])
    assert (np.load("v.npy") * expected).sum(1).min() > 0.998
    assert not list(Path(".cache").glob("engines/*cuda*/manifest.json"))


@needs_gpu
@pytest.mark.parametrize("variant", ["plain", "siglip", "resnet"])
@pytest.mark.parametrize(("precision", "least"), [("auto", 0.998), ("fp32", 0.999999)])
def test_cuda_agrees_with_stock(variant, folders, precision, least):
    model = variant_model(variant)
    assert cosines(model, folders[0], device="cuda", precision=precision).min() > least
    lossy = precision == "auto"
    assert engines() == {("network" if lossy and variant in VARIANTS else "torch", lossy)}


@needs_gpu
def test_cuda_that_is_full_gives_way_to_the_cpu(cli, folders, fresh_devices):
    model = variant_model("plain")
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        done = cli("embed", *folders, "--model", model, "-o", "v.npy")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert done.code == 0
    assert "out of memory" in done.err
    assert engines() == INT8


@needs_gpu
def test_cuda_sums_give_the_mask_of_the_cpu():
    classes = {"a": cloud(0, 20_000), "b": cloud(1, 20_000)}
    torch.cuda.reset_peak_memory_stats()
    on_gpu, on_cpu = (clipsel.score(classes, k=8, device=each).mask for each in ("cuda", "cpu"))
    assert torch.cuda.max_memory_allocated() > 2**20
    assert on_gpu.selections[0].dimensions == on_cpu.selections[0].dimensions
    assert on_gpu.selections[0].weights == pytest.approx(on_cpu.selections[0].weights, rel=1e-3)


def test_sums_leave_a_gpu_that_fills_up(cli, monkeypatch, fresh_devices):
    move = torch.Tensor.to

    def full(tensor, *places, **options):
        if "cuda:0" in places:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return move(tensor, *places, **options)

    monkeypatch.setattr(hardware, "_gpu_count", lambda: 1)
    monkeypatch.setattr(hardware, "_try_gpu", lambda device: None)
    monkeypatch.setattr(torch.Tensor, "to", full)
    for label in (0, 1):
        np.save(f"{label}.npy", cloud(label, 5000))
    command = "score", "0.npy", "1.npy", "--json"
    assert cli(*command, "--device", "cuda").refused("out of memory", code=3)
    done = cli(*command)
    assert done.err.count("out of memory") == 1
    assert done.json == cli(*command, "--device", "cpu").json


def test_a_gpu_that_is_not_there(cli, vectors):
    absent = f"cuda:{torch.cuda.device_count()}" if torch.cuda.is_available() else "cuda"
    assert cli("score", *vectors, "--device", absent).refused("--device cpu", code=3)
