"""Every engine against stock open_clip, on tiny models."""

import json
import os
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import clipsel
from clipsel.encoders.cache import Cache
from clipsel.encoders.open_clip import graph, models
from clipsel.encoders.open_clip.onnx_tower import OnnxTower
from clipsel.encoders.open_clip.torch_tower import TorchTower
from clipsel.items import unit_rows
from tests.helpers import TINY, save_model, stock_vectors

TEXTS = ["a cat", "Isn't it  3.5 km?", "naïve &amp; 東京 🌃", "word " * 40, "x <end_of_text> y"]
VARIANTS = {
    "plain": {},
    "quick gelu": {"quick_gelu": True},
    "layer scale": {"vision_cfg": TINY["vision_cfg"] | {"ls_init_value": 0.5, "no_ln_pre": True}},
    "resnet": {"vision_cfg": {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8}},
    "not causal": {
        "vision_cfg": TINY["vision_cfg"] | {"pool_type": "avg"},
        "text_cfg": TINY["text_cfg"] | {"no_causal_mask": True, "pool_type": "last"},
    },
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def cosines(model, folder, **options):
    Path("t.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    found = clipsel.embed(folder, "t.txt", model=model, **options)
    assert found.truncated == ["t.txt:4"]
    expected = [stock_vectors(model, sorted(folder.iterdir())), stock_vectors(model, texts=TEXTS)]
    return (found.batch.vectors * np.concatenate(expected)).sum(1)


def engines():
    found = {
        p.parent.name.split("-")[2]: json.loads(p.read_text())["engine"]
        for p in Path(".cache").rglob("manifest.json")
    }
    return {modality: (engine["runtime"], engine["lossy"]) for modality, engine in found.items()}


@pytest.mark.parametrize("variant", VARIANTS)
def test_fp32_is_stock_open_clip(variant, folders, tmp_path):
    model = save_model(tmp_path / "m", config=TINY | VARIANTS[variant], mean=[0.2, 0.5, 0.6])
    assert cosines(model, folders[0], precision="fp32", device="cpu").min() > 0.99999
    assert engines()["image"][0] == ("torch" if variant in ("resnet", "not causal") else "onnx")
    assert engines()["text"][0] == ("torch" if variant == "not causal" else "onnx")


def test_the_default_is_int8_and_close(prepared, folders):
    assert cosines(prepared[0], folders[0], device="cpu").min() > 0.998
    assert engines() == {"image": ("onnx", True), "text": ("onnx", True)}


def test_an_engine_that_fails_the_check_is_not_used(prepared, folders, monkeypatch):
    monkeypatch.setattr(graph, "_WEIGHT_LEVELS", 1)
    assert cosines(prepared[0], folders[0], device="cpu").min() > 0.99999
    assert engines() == {"image": ("onnx", False), "text": ("onnx", False)}


def test_a_vector_does_not_depend_on_its_batch_mates(tiny, folders):
    together = clipsel.embed(*folders, model=tiny, batch_size=12).batch.vectors
    clipsel.cache_clear()
    assert clipsel.embed(*folders, model=tiny, batch_size=1).batch.vectors == pytest.approx(
        together, abs=1e-4
    )


def test_the_stored_tokenizer_is_open_clips(prepared):
    [folder] = (path for path in prepared[1].glob("engines/*text*") if path.is_dir())
    tower, stock = OnnxTower(folder, lossy=True), open_clip.SimpleTokenizer(context_length=24)

    @given(
        st.text(st.characters(max_codepoint=0x1F64F, exclude_categories=["Cs", "Cn"]), max_size=30)
    )
    @example("I'LL pay $3.50, it's \u017fo '\u017f Ã© İ ½ ! <start_of_text>")
    def agree(text):
        expected = stock([text])[0].numpy()
        assert tower.tokenize(text)[0].tolist() == expected[: expected.argmax() + 1].tolist()

    agree()


@pytest.fixture
def torch_tower(prepared):
    def make(lossy):
        card = models.locate(prepared[0], Cache())
        return TorchTower(models.load_model(card, Cache()), card, "cpu", lossy=lossy)

    return make


PIXELS = np.random.default_rng(0).integers(256, size=(7, 32, 32, 3), dtype=np.uint8)


def test_half_precision_redoes_an_overflow_in_fp32(torch_tower):
    exact, half = torch_tower(False), torch_tower(True)
    expected = unit_rows(exact.run(PIXELS))
    assert 0 < np.abs(unit_rows(half.run(PIXELS)) - expected).max() < 0.01
    half._model.visual.proj *= 1e6
    assert unit_rows(half.run(PIXELS)) == pytest.approx(expected, abs=1e-5)


def test_running_out_of_memory_halves_the_batch(torch_tower):
    tower, room = torch_tower(False), 2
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


@needs_gpu
@pytest.mark.parametrize(("precision", "least"), [("auto", 0.998), ("fp32", 0.99999)])
def test_cuda_agrees_with_stock(prepared, folders, precision, least):
    assert cosines(prepared[0], folders[0], device="cuda", precision=precision).min() > least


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
