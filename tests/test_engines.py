"""Every engine against stock open_clip, on tiny models."""

import errno
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import clipsel
from clipsel.decoding import Preprocess, pictures
from clipsel.encoders import graph, tower
from clipsel.encoders.runtimes import openvino_target
from tests.architectures import (
    INT8,
    OTHERS,
    VARIANTS,
    as_for_a_gpu,
    cosines,
    engines,
    variant_model,
)
from tests.helpers import ROOT, installed, save_model, scene, stock_vectors, unit

needs_openvino = pytest.mark.skipif(not openvino_target(), reason="needs a CPU with bfloat16")


@pytest.mark.parametrize("variant", VARIANTS | OTHERS)
def test_fp32_is_stock_open_clip(variant, folders):
    model = variant_model(variant)
    assert cosines(model, folders[0], precision="fp32", device="cpu").min() > 0.99999
    assert engines() == {("onnx" if variant in VARIANTS else "torch", False)}


@pytest.mark.parametrize("variant", ["plain", "siglip"])
def test_int8_needs_no_openvino(variant, folders, monkeypatch):
    monkeypatch.setitem(sys.modules, "clipsel.encoders.openvino_tower", None)
    assert cosines(variant_model(variant), folders[0], device="cpu").min() > 0.998
    assert engines() == {("onnx", True)}


@needs_openvino
def test_another_kind_of_cpu_compiles_its_own_graph(tiny, folders, monkeypatch):
    monkeypatch.setattr("clipsel.encoders.openvino_tower.compilation_target", lambda: "other")
    clipsel.embed("red", model=tiny, device="cpu")
    assert len(list(Path(".cache/engines").glob("*/compiled.bin"))) == 2


def test_openvino_never_loads_its_telemetry(tiny, folders):
    Path("mock").mkdir()
    Path("mock/openvino_telemetry.py").write_text("raise SystemExit('telemetry was loaded')")
    path = os.pathsep.join([os.path.abspath("mock"), str(ROOT)])
    command = "embed", "red", "--model", tiny, "--device", "cpu", "-o", "v.npy"
    done = installed(*command, env=os.environ | {"PYTHONPATH": path})
    assert done.code == 0, done.err


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("first", ["red", "red/00.png"])
@pytest.mark.parametrize("runtime", ["onnx", pytest.param("openvino", marks=needs_openvino)])
def test_a_forked_process_answers_and_ends(tiny, folders, first, runtime):
    clipsel.score(*folders, model=tiny, device="cpu", output="mask.json")
    script = f"""
import clipsel, glob, os, signal, sys
if "{runtime}" == "onnx":
    sys.modules["clipsel.encoders.openvino_tower"] = None
predict = clipsel.load("mask.json", device="cpu").predict
predict(glob.glob("{first}/*") or ["{first}"])
idle = os.fork()  # this one never uses the model
signal.alarm(60)
if not idle:
    sys.exit()
child = os.fork()
signal.alarm(60)
os.write(1, b"%d " % len(predict(glob.glob("blue/*"))))  # one write, or the two would mingle
sys.exit(child and any(os.waitpid(each, 0)[1] for each in (idle, child)))
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"6", b"6"]


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_default_is_int8_and_close(variant, folders):
    assert cosines(variant_model(variant), folders[0], device="cpu").min() > 0.998
    assert engines() == INT8


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_gpus_engine_on_the_cpu(variant, folders, monkeypatch):
    as_for_a_gpu(monkeypatch)
    assert cosines(variant_model(variant), folders[0], device="cpu").min() > 0.9999
    assert engines() == {("network", True)}


def test_an_engine_that_fails_the_check_is_not_used(prepared, folders, monkeypatch):
    monkeypatch.setattr(graph, "_WEIGHT_LEVELS", 2)
    assert cosines(prepared[0], folders[0], device="cpu").min() > 0.99999
    assert engines() == {("onnx", False)}


def test_a_model_that_a_draft_misleads_keeps_int8_on_whole_pictures(prepared, folders, monkeypatch):
    real = pictures.model_windows

    def misleading(picture, preprocess, *, draft):
        windows = real(picture, preprocess, draft=draft)
        return windows._replace(pixels=~windows.pixels) if draft else windows

    monkeypatch.setattr(pictures, "model_windows", misleading)
    assert cosines(prepared[0], folders[0], device="cpu").min() > 0.998
    assert engines() == {("onnx", True)}


def test_an_export_that_raises_falls_to_torch(prepared, folders, monkeypatch):
    monkeypatch.setattr(graph._Graph, "norm", None)
    assert cosines(prepared[0], folders[0], device="cpu").min() > 0.99999
    assert engines() == {("torch", False)}
    assert not list(Path(".cache").rglob("weights.bin"))


def test_no_room_for_a_graph_anywhere_costs_only_time(prepared, folders, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("clipsel.encoders.preparation.write_graph", full)
    assert cosines(prepared[0], folders[0], device="cpu").min() > 0.99999


def test_weights_cannot_saturate_a_cpu_without_vnni():
    weight = torch.randn(500, 64, generator=torch.Generator().manual_seed(0))
    levels, step = graph.eight_bit_weights(weight, vnni=False)
    assert 255 * levels.int().view(-1, 2).sum(1).abs().max() < 2**15
    assert ((levels * step[:, None] - weight).abs() <= 0.501 * step[:, None]).all()
    assert (step < weight.abs().amax(1) / 63).all()  # finer than 7 bits


@pytest.mark.parametrize("vnni", [False, True])
def test_the_rounding_of_a_patchs_weights_cancels_on_smooth_pixels(vnni):
    weight = torch.randn(200, 16, 16, 3, generator=torch.Generator().manual_seed(0))
    levels, step = graph.eight_bit_weights(weight, vnni=vnni)
    errors = levels - weight.flatten(1) / step[:, None]
    ramp = torch.linspace(0, 1, 16)[:, None, None].expand(16, 16, 3).flatten()
    assert errors.abs().max() <= 4  # so no level has wrapped around
    assert (errors @ ramp).abs().max() < 1  # rounded one by one, some would reach 12
    assert vnni or 255 * levels.int().view(-1, 2).sum(1).abs().max() < 2**15


def test_a_vector_does_not_depend_on_its_batch_mates(tiny, folders):
    together = clipsel.embed(*folders, model=tiny, batch_size=12).batch.vectors
    clipsel.cache_clear()
    assert clipsel.embed(*folders, model=tiny, batch_size=1).batch.vectors == pytest.approx(
        together, abs=1e-4
    )


@pytest.mark.parametrize(("count", "sizes"), [(0, []), (3, [1, 2]), (12, [3] * 4), (16, [4] * 4)])
def test_two_cores_get_as_many_batches_as_each_other(count, sizes):
    class Counting(tower.Tower):
        def run(self, inputs):
            found.append(len(inputs))
            return np.ones((len(inputs), 2), np.float32)

    found = []
    contents = [b"P5 1 1 255 \0"] * count
    preprocess = Preprocess((8, 8), (0, 0, 0), (1, 1, 1), "bicubic", "squash", 0)
    list(tower.encode(Counting(Path(), draft=True), "image", contents, preprocess, threads=2))
    assert sorted(found) == sizes


def test_a_long_text_is_the_mean_of_its_windows(prepared):
    cats = " ".join(["cat"] * 15)  # 22 tokens fit a window
    dogs = " ".join(["dog"] * 15)
    full = "cat " * 22 * 15 + "dog " * 22
    Path("t.txt").write_text("\n".join([f"{cats} {dogs}", cats, full, f"{full} bird"]))
    found = clipsel.embed("t.txt", model=prepared[0], precision="fp32")
    short = stock_vectors(prepared[0], texts=[cats, dogs])
    whole = unit([15, 1] @ stock_vectors(prepared[0], texts=["cat " * 22, "dog " * 22]))
    expected = [unit(short.sum(0)), short[0], whole, whole]
    assert found.batch.vectors == pytest.approx(np.array(expected), abs=1e-4)
    assert found.truncated == ["t.txt:4"]


def test_a_long_picture_is_the_mean_of_its_windows(prepared):
    strip = Image.new("RGB", (96, 32))
    names = ["0.png", "1.png", "2.png"]
    for index, name in enumerate(names):
        scene(index, size=(32, 32)).save(name)
        strip.paste(Image.open(name), (32 * index, 0))
    strip.save("strip.png")
    found = clipsel.embed("strip.png", *names, model=prepared[0], precision="fp32", batch_size=2)
    parts = stock_vectors(prepared[0], names)
    assert found.batch.vectors == pytest.approx(np.vstack([unit(parts.sum(0)), parts]), abs=1e-4)


def test_threads_last_and_one_item_needs_none(tiny, folders, monkeypatch):
    threads = []
    real = tower._run

    def run(*arguments):
        threads.append(threading.current_thread())
        return real(*arguments)

    monkeypatch.setattr(tower, "_run", run)
    clipsel.embed(folders[0] / "00.png", model=tiny, device="cpu")
    assert threads == [threading.current_thread()]
    clipsel.embed(*folders, model=tiny, device="cpu", batch_size=1)
    assert len(threads) == 12
    assert all(thread.is_alive() for thread in threads)


def test_never_random_weights(cli, folders, tmp_path):
    assert cli("score", *folders, "--model", "ViT-B-32").refused("ARCH/TAG", "ViT-B-32/")
    assert cli("score", *folders, "--model", "ViT-B-32/opneai").refused("ViT-B-32/openai")
    assert cli("score", *folders, "--model", "some-lab/words").refused("hf-hub:some-lab/words")
    model = save_model(tmp_path / "m")
    os.truncate("m/open_clip_model.safetensors", 1000)
    assert cli("score", *folders, "--model", model).refused("cannot load", code=3)
    os.remove("m/open_clip_model.safetensors")
    assert cli("score", *folders, "--model", model).refused("weights", code=3)


def test_pixels_unlike_open_clips_are_refused(cli, prepared, folders, monkeypatch):
    monkeypatch.setattr(
        "clipsel.decoding.windows._resized", lambda picture, size, *_: picture.resize((32, 32), 0)
    )
    done = cli("embed", "red", "--model", prepared[0], "-o", "v.npy")
    assert done.refused("cannot resize", code=3)
