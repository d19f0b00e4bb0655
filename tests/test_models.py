"""Loading from an empty hub cache, against stock open_clip on the same files."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from safetensors.torch import load_file, save_file

import clipsel
from clipsel.encoders.cache import Cache
from clipsel.encoders.encoder import canonical_name
from clipsel.encoders.engines import load_model, locate
from clipsel.encoders.hub import tokenizer_folder
from tests.helpers import TINY, save_model, stock_vectors
from tests.mock_hub import FAMILIES, TEXTS, publish, serving
from tests.vocabularies import save_vocabulary

MODEL = "hf-hub:org/model"


@pytest.fixture
def hub(tmp_path):
    with serving(tmp_path / "hub", tmp_path / "hub-cache") as server:
        yield server


def embed_texts(model):
    Path("t.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    return clipsel.embed("t.txt", model=model, precision="fp32", device="cpu").batch.vectors


@pytest.mark.parametrize("family", [*FAMILIES, "clip"])
def test_a_first_run_is_stock_open_clip_and_the_next_needs_no_hub(hub, family):
    local = (
        save_model(hub.folder / "org/model") if family == "clip" else publish(hub.folder, family)
    )
    expected = stock_vectors(local, texts=TEXTS)
    assert np.triu(expected @ expected.T, 1).max() < 0.999  # it tells the texts apart
    assert embed_texts(MODEL) == pytest.approx(expected, abs=1e-4)
    assert hub.requests
    assert not any(offline for _, offline in hub.requests)

    hub.requests.clear()
    clipsel.cache_clear(everything=True)
    assert embed_texts(MODEL) == pytest.approx(expected, abs=1e-4)
    assert not hub.requests


def test_tiktoken_files_are_found_beside_the_model(hub):
    paths = {"tiktoken_bpe_path": "ranks.tiktoken", "tiktoken_config_path": "ranks.json"}
    text = TINY["text_cfg"] | {"tokenizer_type": "tiktoken"} | paths
    local = save_model(hub.folder / "org/model", config=TINY | {"text_cfg": text})
    save_vocabulary("tiktoken", hub.folder / "org/model")
    for name in (MODEL, local):
        found = load_model(locate(name, Cache()), Cache())._stock_tokenizer
        assert torch.equal(found(TEXTS), open_clip.get_tokenizer(local)(TEXTS))


def test_a_mirror_that_answers_with_a_bare_404(hub):
    local = publish(hub.folder, "roberta")
    hub.mirror = True
    weights = hub.folder / "org/model/open_clip_model.safetensors"
    torch.save(load_file(weights), weights.with_name("open_clip_pytorch_model.bin"))
    weights.unlink()
    assert embed_texts(MODEL) == pytest.approx(stock_vectors(local, texts=TEXTS), abs=1e-4)


def test_the_offline_flag_is_never_touched(hub, monkeypatch):
    from huggingface_hub import constants

    written = []

    class Watched(type(constants)):
        def __setattr__(self, name, value):
            written.append(name)
            super().__setattr__(name, value)

    publish(hub.folder, "roberta")
    monkeypatch.setattr(constants, "__class__", Watched)
    embed_texts(MODEL)
    assert set(written) == {"HF_HUB_DISABLE_TELEMETRY"}


def test_a_tokenizer_file_needs_no_transformers(hub, monkeypatch):
    local = publish(hub.folder, "siglip")
    monkeypatch.setitem(sys.modules, "transformers", None)
    for name in (MODEL, local):
        found = tokenizer_folder(locate(name, Cache())) / "tokenizer.json"
        assert found.read_bytes() == (hub.folder / "org/words/tokenizer.json").read_bytes()
        assert found.with_name("tokenizer_config.json").exists()


def test_a_tokenizer_comes_from_one_revision(hub):
    from huggingface_hub import hf_hub_download

    local = publish(hub.folder, "roberta")
    hf_hub_download("org/words", "config.json")
    hub.commit = "2" * 40
    assert embed_texts(MODEL) == pytest.approx(stock_vectors(local, texts=TEXTS), abs=1e-4)


def test_a_text_side_without_a_vocabulary_is_refused(hub):
    local = publish(hub.folder, "roberta")
    for name, folder in ((MODEL, "org/words"), (local, "local")):
        (hub.folder / folder / "tokenizer.json").unlink()
        with pytest.raises(clipsel.UnavailableError, match="must hold the tokenizer"):
            embed_texts(name)


def test_a_refusal_by_the_hub_names_its_cause(cli, hub, folders):
    def attempt(name):
        return cli("embed", "red", "-o", "v.npy", "--model", f"hf-hub:org/{name}")

    save_model(hub.folder / "org/model")
    hub.gated.add("org/model")
    assert attempt("model").refused("gated", "hf auth login", code=3)
    assert attempt("modle").refused("no public repository org/modle", code=3)
    (hub.folder / "org/empty").mkdir()
    assert attempt("empty").refused("has no open_clip_config.json", code=3)


@pytest.mark.parametrize(("in_architecture", "in_entry"), [(True, False), (False, True)])
def test_quick_gelu_counts_wherever_it_is_said(
    hub, folders, monkeypatch, in_architecture, in_entry
):
    local = save_model(hub.folder / "org/model", config=TINY | {"quick_gelu": True})
    entry = {"hf_hub": "org/model/", "quick_gelu": in_entry}
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "tiny", {"tag": entry})
    architecture = TINY | {"quick_gelu": in_architecture}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "tiny", architecture)
    found = clipsel.embed("red", model="tiny/tag", precision="fp32", device="cpu")
    expected = stock_vectors(local, sorted(folders[0].iterdir()))
    assert found.batch.vectors == pytest.approx(expected, abs=1e-5)
    assert Cache().card("tiny/tag").former_activation_differs == in_architecture


def test_one_identity_for_the_same_tensors_in_any_file(tmp_path):
    name = save_model(tmp_path / "m")
    file = Path("m/open_clip_model.safetensors")
    tensors = load_file(file) | {"count": torch.tensor(3), "half": torch.ones(3).half()}
    tensors = {key: value.clone() for key, value in tensors.items()}
    wrapped = {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in reversed(tensors.items())}}

    def identity(write, filename):
        for path in Path("m").glob("*model*"):
            path.unlink()
        write(f"m/{filename}")
        return locate(name, Cache()).id

    plain = identity(lambda path: save_file(tensors, path), file.name)
    assert identity(lambda path: save_file(tensors, path, {"format": "pt"}), file.name) == plain
    assert identity(lambda path: torch.save(tensors, path), "pytorch_model.bin") == plain
    assert identity(lambda path: torch.save(wrapped, path), "model.pth") == plain
    tensors["visual.proj"][5, 5] += 1e-6
    assert identity(lambda path: torch.save(tensors, path), "pytorch_model.bin") != plain


def test_weights_that_were_tidied_away_are_fetched_again(hub, folders):
    local = save_model(hub.folder / "org/model")
    clipsel.embed("red", model=MODEL)
    shutil.rmtree("hub-cache")
    os.remove("red/00.png")
    hub.requests.clear()
    assert clipsel.embed("red", model=MODEL).count == 5
    assert not hub.requests
    assert embed_texts(MODEL) == pytest.approx(stock_vectors(local, texts=TEXTS), abs=1e-4)


def test_presets_stand_for_real_models(tiny, folders, monkeypatch):
    assert canonical_name("fast") == "ViT-B-32/openai"
    assert tuple(canonical_name("accurate").split("/")) in open_clip.list_pretrained()
    monkeypatch.setitem(clipsel.encoders.encoder.PRESETS, "accurate", tiny)
    assert clipsel.embed("red", model="accurate").model.name == tiny
