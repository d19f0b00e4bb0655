"""Every engine against stock open_clip, on tiny models."""

import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import clipsel
from clipsel import hardware
from clipsel.encoders.cache import Cache
from clipsel.encoders.open_clip import graph_writer, models, preparation, tower
from clipsel.encoders.open_clip.architectures import read_network
from clipsel.encoders.open_clip.half_tower import HalfTower, write_network
from clipsel.encoders.open_clip.module_tower import ModuleTower
from clipsel.encoders.open_clip.onnx_tower import OnnxTower
from clipsel.items import unit_rows
from tests.helpers import TINY, cloud, save_model, scene, stock_vectors, unit

TEXTS = ["a cat", "Isn't it  3.5 km?", "naïve &amp; 東京 🌃", "word " * 22]
TIMM = {
    "image_size": 32,
    "timm_model_name": "vit_base_patch16_siglip_224",
    "timm_model_kwargs": {"img_size": 32, "patch_size": 8, "embed_dim": 48, "depth": 2},
}
NOT_CAUSAL = TINY["text_cfg"] | {"no_causal_mask": True, "pool_type": "last", "proj_bias": True}
VARIANTS = {  # each has a fast engine for both sides
    "plain": {},
    "quick gelu": {"quick_gelu": True},
    "layer scale": {"vision_cfg": TINY["vision_cfg"] | {"ls_init_value": 0.5, "no_ln_pre": True}},
    "norms without bias": {
        side: TINY[side] | {"norm_kwargs": {"bias": False}} for side in ("vision_cfg", "text_cfg")
    },
    "siglip": {
        "vision_cfg": TIMM | {"timm_pool": "map", "timm_proj": "none"},
        "text_cfg": NOT_CAUSAL | {"act_kwargs": {"approximate": "tanh"}},
    },
    "timm with a class token": {
        "vision_cfg": TIMM | {"timm_model_name": "vit_base_patch16_clip_224", "timm_pool": "token"},
        "text_cfg": NOT_CAUSAL | {"pool_type": "first"},
    },
}
OTHERS = {
    "resnet": {
        "vision_cfg": {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8},
        "text_cfg": TINY["text_cfg"] | {"no_causal_mask": True},
    },
    "exported wrongly": {  # the norms of queries and keys are not read
        side: TINY[side] | {"qk_norm": True} for side in ("vision_cfg", "text_cfg")
    },
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def variant_model(variant):
    """Biases and norms start at zero and one, where leaving them out would not show."""
    name = save_model(Path("m"), config=TINY | (VARIANTS | OTHERS)[variant], mean=[0.2, 0.5, 0.6])
    weights = load_file("m/open_clip_model.safetensors")
    for key, tensor in weights.items():
        if tensor.ndim == 1 or "cls_token" in key:
            weights[key] = tensor + 0.1 * torch.randn_like(tensor)
        elif "trunk" in key:  # timm starts so small that attention would be an average
            weights[key] = 5 * tensor
    save_file(weights, "m/open_clip_model.safetensors")
    return name


def cosines(model, folder, **options):
    Path("t.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    found = clipsel.embed(folder, "t.txt", model=model, **options)
    assert found.truncated == []
    expected = [stock_vectors(model, sorted(folder.iterdir())), stock_vectors(model, texts=TEXTS)]
    return (found.batch.vectors * np.concatenate(expected)).sum(1)


def engines():
    """The set of (runtime, lossy) that were chosen."""
    found = [json.loads(p.read_text())["engine"] for p in Path(".cache").rglob("manifest.json")]
    return {(engine["runtime"], engine["lossy"]) for engine in found}


@pytest.mark.parametrize("variant", VARIANTS | OTHERS)
def test_fp32_is_stock_open_clip(variant, folders):
    model = variant_model(variant)
    assert cosines(model, folders[0], precision="fp32", device="cpu").min() > 0.99999
    assert engines() == {("onnx" if variant in VARIANTS else "torch", False)}


@pytest.mark.parametrize("variant", ["plain", "siglip"])
def test_the_default_is_int8_and_close(variant, folders):
    assert cosines(variant_model(variant), folders[0], device="cpu").min() > 0.998
    assert engines() == {("onnx", True)}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_gpus_engine_on_the_cpu(variant, folders, monkeypatch):
    monkeypatch.setitem(preparation._FASTEST_FIRST, "cpu", preparation._FASTEST_FIRST["cuda"])
    assert cosines(variant_model(variant), folders[0], device="cpu").min() > 0.9999
    assert engines() == {("network", True)}


def test_an_engine_that_fails_the_check_is_not_used(prepared, folders, monkeypatch):
    monkeypatch.setattr(graph_writer, "_WEIGHT_LEVELS", 1)
    assert cosines(prepared[0], folders[0], device="cpu").min() > 0.99999
    assert engines() == {("onnx", False)}


def test_an_export_that_raises_falls_to_torch(prepared, folders, monkeypatch):
    monkeypatch.setattr(graph_writer.GraphWriter, "norm", None)
    assert cosines(prepared[0], folders[0], device="cpu").min() > 0.99999
    assert engines() == {("torch", False)}
    assert not list(Path(".cache").rglob("weights.bin"))


def test_weights_cannot_saturate_a_cpu_without_vnni():
    weight = torch.randn(500, 64, generator=torch.Generator().manual_seed(0))
    levels, step = graph_writer.eight_bit_weights(weight)
    assert 255 * levels.int().view(-1, 2).sum(1).abs().max() < 2**15
    assert ((levels * step[:, None] - weight).abs() <= 0.501 * step[:, None]).all()
    assert (step < weight.abs().amax(1) / 63).all()  # finer than 7 bits


def test_a_vector_does_not_depend_on_its_batch_mates(tiny, folders):
    together = clipsel.embed(*folders, model=tiny, batch_size=12).batch.vectors
    clipsel.cache_clear()
    assert clipsel.embed(*folders, model=tiny, batch_size=1).batch.vectors == pytest.approx(
        together, abs=1e-4
    )


def test_a_long_text_is_the_mean_of_its_windows(prepared):
    cats, dogs = " ".join(["cat"] * 15), " ".join(["dog"] * 15)  # 22 tokens fit a window
    full = "cat " * 22 * 15 + "dog " * 22
    Path("t.txt").write_text("\n".join([f"{cats} {dogs}", cats, full, f"{full} bird"]))
    found = clipsel.embed("t.txt", model=prepared[0], precision="fp32")
    short = stock_vectors(prepared[0], texts=[cats, dogs])
    whole = unit([15, 1] @ stock_vectors(prepared[0], texts=["cat " * 22, "dog " * 22]))
    expected = [unit(short.sum(0)), short[0], whole, whole]
    assert found.batch.vectors == pytest.approx(np.array(expected), abs=1e-4)
    assert found.truncated == ["t.txt:4"]


def test_a_long_picture_is_the_mean_of_its_windows(prepared):
    strip, names = Image.new("RGB", (96, 32)), ["0.png", "1.png", "2.png"]
    for index, name in enumerate(names):
        scene(index, size=(32, 32)).save(name)
        strip.paste(Image.open(name), (32 * index, 0))
    strip.save("strip.png")
    found = clipsel.embed("strip.png", *names, model=prepared[0], precision="fp32", batch_size=2)
    parts = stock_vectors(prepared[0], names)
    assert found.batch.vectors == pytest.approx(np.vstack([unit(parts.sum(0)), parts]), abs=1e-4)


def test_threads_last_and_one_item_needs_none(tiny, folders, monkeypatch):
    threads, real = [], OnnxTower.run

    def run(tower, inputs):
        threads.append(threading.current_thread())
        return real(tower, inputs)

    monkeypatch.setattr(OnnxTower, "run", run)
    clipsel.embed(folders[0] / "00.png", model=tiny, device="cpu")
    assert threads == [threading.current_thread()]
    clipsel.embed(*folders, model=tiny, device="cpu", batch_size=1)
    assert len(threads) == 12 and all(thread.is_alive() for thread in threads)


@pytest.fixture
def torch_tower(prepared):
    def make(runtime, lossy=True):
        card = models.locate(prepared[0], Cache())
        model = models.load_model(card, Cache())
        if runtime == "torch":
            tower = ModuleTower(model, card.preprocess, Path(), "cpu", lossy=lossy)
            return tower, model.visual.proj
        write_network(read_network(model, "image", card.preprocess), Path())
        tower = HalfTower(Path(), "cpu")
        return tower, tower._network.projection.weight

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
    (tower, _), room = torch_tower("torch", lossy=False), 2
    expected, real = tower.run(PIXELS), tower._model.encode_image

    def cramped(batch):
        if len(batch) > room:
            raise torch.OutOfMemoryError
        return real(batch)

    tower._model.encode_image = cramped
    assert tower.run(PIXELS) == pytest.approx(expected, abs=1e-5)
    room = 0
    with pytest.raises(clipsel.UnavailableError, match="--device cpu"):
        tower.run(PIXELS)


def test_tf32_is_off_during_a_run_and_only_then(torch_tower):
    (tower, _), seen = torch_tower("torch", lossy=False), []
    switch = torch.backends.cudnn.conv
    tower._model.visual.register_forward_hook(lambda *_: seen.append(switch.fp32_precision))
    tower.run(PIXELS)
    assert (seen, switch.fp32_precision) == (["ieee"], "tf32")


def test_processes_decode_for_a_gpu_as_threads_do(tiny, folders, monkeypatch):
    Path("red/broken.png").write_bytes(b"no picture")
    scene(size=(400, 40)).save("red/strip.png")
    expected = clipsel.embed(*folders, model=tiny)
    clipsel.cache_clear()
    monkeypatch.setattr(OnnxTower, "on_gpu", True)
    monkeypatch.setattr(tower, "_LEAST_PICTURES_FOR_PROCESSES", 2)
    monkeypatch.setattr(tower, "usable_cores", lambda: 2)
    monkeypatch.delattr("clipsel.decoding.pictures.model_windows")  # in this process alone
    found = clipsel.embed(*folders, model=tiny)
    assert found.batch.vectors == pytest.approx(expected.batch.vectors, abs=1e-6)
    assert (found.batch.items, found.skipped) == (expected.batch.items, expected.skipped)


@pytest.fixture
def fresh_devices():
    hardware.resolve_device.cache_clear()
    yield
    hardware.resolve_device.cache_clear()


@pytest.mark.parametrize("fault", ["no kernel image is available", "out of memory"])
def test_auto_leaves_a_gpu_that_cannot_be_used(
    fault, cli, tiny, folders, monkeypatch, fresh_devices
):
    """The first fails at any tensor. The second takes one, but no model."""
    ones = torch.ones

    def fail(*_, **__):
        raise RuntimeError(f"CUDA error: {fault}")

    def small(*size, device=None, **options):
        return fail() if device and "kernel" in fault else ones(*size, **options)

    monkeypatch.setattr(hardware, "_gpu_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", small)
    monkeypatch.setattr(HalfTower, "__init__", fail)
    command = "embed", *folders, "--model", tiny, "-o", "v.npy"
    assert cli(*command, "--device", "cuda").refused(fault, "--device cpu", code=3)
    done = cli(*command)
    assert done.code == 0 and done.err.count(fault) == 1 and "CPU" in done.err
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
    assert done.code == 0 and "out of memory" in done.err
    assert engines() == {("onnx", True)}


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


def test_never_random_weights(cli, folders, tmp_path):
    assert cli("score", *folders, "--model", "ViT-B-32").refused("ARCH/TAG", "ViT-B-32/")
    assert cli("score", *folders, "--model", "ViT-B-32/opneai").refused("ViT-B-32/openai")
    model = save_model(tmp_path / "m")
    os.truncate("m/open_clip_model.safetensors", 1000)
    assert cli("score", *folders, "--model", model).refused("cannot load", code=3)
    os.remove("m/open_clip_model.safetensors")
    assert cli("score", *folders, "--model", model).refused("weights", code=3)
