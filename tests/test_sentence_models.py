"""Sentence models of each kind against transformers on the same files."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from msgspec.structs import replace
from safetensors.torch import load_file, save_file

import clipsel
from clipsel.encoders.cache import Cache
from tests.architectures import as_for_a_gpu, engines
from tests.helpers import SAMPLES, installed, unit
from tests.mock_hub import serving

TEXTS = ["A small kitten", "The jet airliner landed late!", "Where is it?", "Two naïve cats, 35"]
TEXTS += ["it is " * 15, "a kitten landed"]
TOKENIZERS = {
    "bert": "BertTokenizer",
    "distilbert": "BertTokenizer",
    "mpnet": "RobertaTokenizer",  # which pads with 1, as MPNet takes for granted
    "roberta": "RobertaTokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
}
PROMPT = {"prompts": {"sort": "Two cats: ", "other": "jet "}, "default_prompt_name": "sort"}


def save_sentence_model(folder, kind="bert", pooling=None, own=None, general=None, **config):
    """A tiny model with seeded random weights, laid out as sentence-transformers saves it."""
    folder = Path(folder)
    untrained = getattr(transformers, TOKENIZERS[kind])()
    tokenizer = untrained.train_new_from_iterator([*TEXTS, "Two cats: it"] * 3, 320)
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"hidden_dim" if kind == "distilbert" else "intermediate_size": 96}
    sizes |= {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    torch.manual_seed(0)
    settings = transformers.AutoConfig.for_model(kind, max_position_embeddings=80, **sizes | config)
    model = transformers.AutoModel.from_config(settings)
    for name, tensor in model.named_parameters():  # biases and norms start where they do not show
        tensor.data += (1 if "relative" in name else 0.1) * torch.randn_like(tensor)
    model.save_pretrained(folder)
    (folder / "1_Pooling").mkdir()
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    documents = {
        "modules.json": [{"path": path, "type": f"st.models.{name}"} for path, name in modules],
        "1_Pooling/config.json": pooling or {"pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": own,
        "config_sentence_transformers.json": general,
    }
    for name, document in documents.items():
        if document:
            (folder / name).write_text(json.dumps(document))
    return f"local-dir:{folder}"


def stock_vectors(folder, texts, pool=lambda tokens: tokens.mean(0)):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder).eval()
    with torch.no_grad():
        ids = [tokenizer(text.strip(), return_tensors="pt").input_ids for text in texts]
        return unit(np.array([pool(model(each).last_hidden_state[0]).numpy() for each in ids]))


def embedded(model, texts=TEXTS, **options):
    Path("t.txt").write_text("\n".join(texts), encoding="utf-8")
    return clipsel.embed("t.txt", model=model, **{"precision": "fp32", "device": "cpu"} | options)


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_each_kind_on_each_engine(kind, monkeypatch):
    model = save_sentence_model("m", kind)
    expected = stock_vectors("m", TEXTS)
    assert np.triu(expected @ expected.T, 1).max() < 0.99  # it tells the texts apart
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert embedded(model).batch.vectors == pytest.approx(expected, abs=1e-4)
    assert (embedded(model, precision="auto").batch.vectors * expected).sum(1).min() > 0.998
    assert engines() == {("onnx", False), ("onnx", True)}

    clipsel.cache_clear(everything=True)
    as_for_a_gpu(monkeypatch)
    assert embedded(model).batch.vectors == pytest.approx(expected, abs=1e-4)
    assert (embedded(model, precision="auto").batch.vectors * expected).sum(1).min() > 0.9999
    assert engines() == {("torch", False), ("network", True)}


@pytest.mark.parametrize("kind", ["bert", "mpnet"])
@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[0]),
        ({"pooling_mode": "max"}, lambda x: x.amax(0)),
        ({"pooling_mode": ["mean_sqrt_len_tokens"]}, lambda x: x.sum(0)),
    ],
)
def test_a_models_own_pooling(kind, pooling, pool):
    model = save_sentence_model("m", kind, pooling)
    assert embedded(model).batch.vectors == pytest.approx(stock_vectors("m", TEXTS, pool), abs=1e-4)
    assert engines() == {("onnx", False)}


@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta"])
@pytest.mark.parametrize("included", [True, False])
def test_a_models_own_prompt_and_case(kind, included):
    pooling = {"pooling_mode": "mean", "include_prompt": included}
    model = save_sentence_model("m", kind, pooling, {"do_lower_case": True}, PROMPT)
    prompt = len(transformers.AutoTokenizer.from_pretrained("m")("two cats: ").input_ids) - 1
    texts = [f"two cats: {text.lower()}" for text in TEXTS]
    expected = stock_vectors("m", texts, lambda x: x[0 if included else prompt :].mean(0))
    assert embedded(model).batch.vectors == pytest.approx(expected, abs=1e-4)


def test_each_window_of_a_long_text_has_the_prompt_and_the_models_own_length():
    model = save_sentence_model("m", own={"max_seq_length": 15}, general=PROMPT)
    halves = ["it " * 10, "is " * 10]  # with three tokens of the prompt and two markers
    found = embedded(model, ["".join(halves), "it " * 160, "it " * 161])
    expected = stock_vectors("m", [f"Two cats: {half}" for half in halves])
    assert found.batch.vectors[0] == pytest.approx(unit(expected.sum(0)), abs=1e-4)
    assert found.truncated == ["t.txt:3"]


def test_from_the_hub_with_older_weights_and_then_without_it(tmp_path):
    with serving(tmp_path / "hub", tmp_path / "hub-cache") as hub:
        save_sentence_model(folder := hub.folder / "org/model")
        identity = embedded(f"local-dir:{folder}").model.fingerprint
        expected = stock_vectors(folder, TEXTS)
        weights = folder / "model.safetensors"
        tensors = {f"bert.{key}": tensor for key, tensor in load_file(weights).items()}
        torch.save(tensors, folder / "pytorch_model.bin")
        weights.unlink()
        for _ in range(2):
            hub.requests.clear()
            clipsel.cache_clear(everything=True)
            assert embedded("hf-hub:org/model").batch.vectors == pytest.approx(expected, abs=1e-4)
        assert not hub.requests
        assert embedded("hf-hub:org/model").model.fingerprint == identity


def test_other_settings_make_another_model():
    model = save_sentence_model("m")
    first = embedded(model)
    Path("m/1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')
    second = embedded(model)
    assert first.model != second.model
    assert not np.allclose(first.batch.vectors, second.batch.vectors, atol=0.01)


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("config.json", {"model_type": "modernbert"}, "no plain bert"),
        ("config.json", {"auto_map": {}}, "no plain bert"),
        ("config.json", {"position_embedding_type": "alibi"}, "alibi"),
        ("config.json", {"hidden_act": "relu"}, "relu"),
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "mean and max pooling"),
        ("modules.json", [{"path": "2_Dense", "type": "st.models.Dense"}], "Dense"),
    ],
)
def test_what_cannot_be_applied_is_refused(cli, file, change, words):
    model = save_sentence_model("m")
    path = Path("m", file)
    before = json.loads(path.read_text())
    path.write_text(json.dumps(before + change if isinstance(change, list) else before | change))
    assert cli("score", SAMPLES / "sentences", "--model", model).refused(words)


def change(path, **settings):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | settings))


def test_norms_named_gamma_and_beta():
    model = save_sentence_model("m")
    expected = stock_vectors("m", TEXTS)
    tensors = {
        key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor.clone()
        for key, tensor in load_file("m/model.safetensors").items()
    }
    save_file(tensors, "m/model.safetensors")
    assert embedded(model).batch.vectors == pytest.approx(expected, abs=1e-4)


def test_truncate_dim_counts_also_after_a_card_that_ignored_it():
    model = save_sentence_model(Path("m").absolute(), general={"truncate_dim": 24})
    expected = unit(stock_vectors("m", TEXTS)[:, :24])
    assert embedded(model).batch.vectors == pytest.approx(expected, abs=1e-4)
    card = Cache().card(model)
    Cache().store_card(replace(card, architecture=card.architecture | {"embed_dim": 64}, reader=0))
    embedded(model)
    assert Cache().card(model).width == 24


def test_settings_in_a_file_that_is_named_after_the_kind():
    model = save_sentence_model("m", "roberta")
    Path("m/sentence_roberta_config.json").write_text('{"do_lower_case": true}')
    expected = stock_vectors("m", [text.lower() for text in TEXTS])
    assert embedded(model).batch.vectors == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        ("bert", {"do_lower_case": False}),
        ("bert", {"strip_accents": False}),
        ("roberta", {"add_prefix_space": True}),
    ],
)
def test_the_tokenizers_settings_overrule_its_file(kind, setting):
    model = save_sentence_model("m", kind)
    texts = ["A small kitten", "Two naïve cats landed late"]
    before = stock_vectors("m", texts)
    change("m/tokenizer_config.json", **setting)
    expected = stock_vectors("m", texts)
    assert expected != pytest.approx(before, abs=1e-2)
    assert embedded(model, texts).batch.vectors == pytest.approx(expected, abs=1e-4)


def test_options_for_each_call_of_the_tokenizer_are_refused(cli):
    model = save_sentence_model("m", own={"processing_kwargs": {"text": {"max_length": 4}}})
    assert cli("score", SAMPLES / "sentences", "--model", model).refused("processing_kwargs")


def test_offline_without_a_file_that_the_model_does_not_have(tmp_path, monkeypatch):
    with serving(tmp_path / "hub", tmp_path / "hub-cache") as hub:
        hub.mirror = True  # so the hub's cache does not learn which files are absent
        save_sentence_model(hub.folder / "org/model")
        online = embedded("hf-hub:org/model")
        monkeypatch.setenv("CLIPSEL_CACHE_DIR", str(tmp_path / "new"))
        with monkeypatch.context() as offline:
            offline.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
            assert embedded("hf-hub:org/model").model == online.model


def test_a_revision_is_pinned(tmp_path):
    with serving(tmp_path / "hub", tmp_path / "hub-cache") as hub:
        save_sentence_model(hub.folder / "org/model", "roberta")
        save_sentence_model(hub.folder / "org/model@v1")
        embedded("hf-hub:org/model")
        pinned = embedded("hf-hub:org/model@v1")
        expected = stock_vectors(hub.folder / "org/model@v1", TEXTS)
        assert pinned.batch.vectors == pytest.approx(expected, abs=1e-4)
        assert pinned.model.name == "hf-hub:org/model@v1"
        with pytest.raises(clipsel.UnavailableError, match="no revision v2"):
            embedded("hf-hub:org/model@v2")


@pytest.mark.parametrize("kind", ["bert", "xlm-roberta"])
def test_texts_that_the_tokenizer_cannot_read_are_skipped_even_if_cached(kind, monkeypatch):
    model = save_sentence_model("m", kind, general=PROMPT)
    texts = ["a kitten", "a kitten 🐱🐱🐱🐱🐱🐱🐱🐱", "!", "แมวชอบกินปลา", "🐶!", "it หมาชอบกระดูก"]
    with monkeypatch.context() as earlier:
        earlier.setattr("clipsel.encoders.cached_encoder._PIPELINE", 2)
        earlier.setattr("clipsel.encoders.tokenizer.Tokenizer._is_unreadable", lambda *_: False)
        before = embedded(model, texts)
    assert before.count == 6
    monkeypatch.setattr("clipsel.encoders.onnx_tower.OnnxTower.run", None)  # the rest is cached
    found = embedded(model, texts)
    assert [skip.item for skip in found.skipped] == ["t.txt:4", "t.txt:5", "t.txt:6"]
    assert "paraphrase-multilingual" in found.skipped[0].reason
    assert np.array_equal(found.batch.vectors, before.batch.vectors[:3])


def test_pictures_are_refused(cli, folders):
    model = save_sentence_model("m")
    assert cli("score", *folders, "--model", model).refused("red/00.png", "only texts", "fast")
    assert cli("score", SAMPLES / "sentences", "--model", model, "-o", "mask.json").code == 0
    assert cli("compare", "red", "--mask", "mask.json").refused("text")


@pytest.mark.real_model
def test_the_text_preset():
    sentences = SAMPLES / "sentences"
    options = ("--model", "text")
    assert installed("embed", sentences / "puppy.txt", *options, "-o", "v.npy").code == 0
    # Stored masks hold this identity.
    assert clipsel.embed(sentences, model="text").model.fingerprint.startswith("c1cc3064fa520b72")
    texts = (sentences / "puppy.txt").read_text().splitlines()
    expected = stock_vectors("sentence-transformers/all-MiniLM-L6-v2", texts)
    assert (np.load("v.npy") * expected).sum(1).min() > 0.998
    for classes in (("-e", sentences), ("-l", "kitten", "-l", "puppy")):
        query = "compare", "-t", "it purrs on my lap", "--expect", "kitten"
        assert installed(*query, *classes, *options).code == 0
