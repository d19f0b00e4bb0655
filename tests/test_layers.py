"""A second selection among the model's inner layers."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import open_clip
import pytest
import torch
from msgspec.structs import replace
from PIL import Image
from pytest import approx

import clipsel
from clipsel.api.space import EmbeddingSpace
from clipsel.encoders.cache import Cache
from clipsel.fit.layers import LayerContest, sample_for_layers
from clipsel.fit.moments import ClassMoments
from clipsel.fit.rules import TrainingSet
from clipsel.fit.selector import Fitter, Plan
from clipsel.fit.wide import WideTrainingSet
from clipsel.items import Item
from clipsel.log import RunLog
from clipsel.settings import Settings
from tests.architectures import as_for_a_gpu, engines, variant_model
from tests.helpers import TINY, cloud, examples_of, picture_folder, save_model, scene, unit

SIX_LAYERS = TINY | {"vision_cfg": TINY["vision_cfg"] | {"layers": 6}}


@pytest.fixture(scope="module")
def deep_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    return save_model(folder / "model", config=SIX_LAYERS), folder / "cache"


@pytest.fixture
def deep(deep_model, monkeypatch):
    """A model of six layers. Its tests share a cache, so each engine is prepared once."""
    name, cache = deep_model
    monkeypatch.setenv("CLIPSEL_CACHE_DIR", str(cache))
    return name


def marked_folders(root, count, first=0):
    """Scenes whose class shows only at the left edge, which the centre square leaves out."""
    for name, colour in {"black": (0, 0, 0), "white": (255, 255, 255)}.items():
        Path(root, name).mkdir(parents=True)
        for index in range(first, first + count):
            picture = scene([index, *colour])
            picture.paste(colour, (0, 0, 14, 64))
            picture.save(f"{root}/{name}/{index}.png")
    return root


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("auto", 2e-3)])
def test_the_features_are_those_of_open_clips_blocks(deep, precision, tolerance):
    pictures = [scene(0), scene(1, size=(300, 40))]
    model, _, _ = open_clip.create_model_and_transforms(deep)
    outputs = []
    for block in model.visual.transformer.resblocks[1:4]:
        block.register_forward_hook(lambda _, __, output: outputs.append(output))
    squares = np.stack([each.resize((32, 32), Image.Resampling.BICUBIC) for each in pictures])
    pixels = (squares / 255 - open_clip.OPENAI_DATASET_MEAN) / open_clip.OPENAI_DATASET_STD
    with torch.no_grad():
        model.eval().encode_image(torch.tensor(pixels).float().permute(0, 3, 1, 2))
    expected = []
    for tokens in outputs:
        patches = tokens[:, 1:].numpy()
        patches = (patches - patches.mean(2, keepdims=True)) / patches.std(2, keepdims=True)
        expected += [patches.mean(1), patches.std(1)]

    space = EmbeddingSpace([], Settings(model=deep, precision=precision), RunLog(), embeds=True)
    items = [Item("", "", "image", picture=each) for each in pictures]
    [found] = space.stopping_at(4).embed(items, RunLog())
    assert found.vectors == approx(unit(np.hstack(expected)), abs=tolerance)


@pytest.mark.parametrize("variant", ["quick gelu", "siglip", "timm with a class token"])
@pytest.mark.parametrize("device", ["cpu", "as for a gpu", "cuda"])
def test_the_fast_engines_take_the_layers_of_each_architecture(variant, device, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    if device == "as for a gpu":
        as_for_a_gpu(monkeypatch)
    settings = Settings(model=variant_model(variant), device="cuda" if device == "cuda" else "cpu")
    space = EmbeddingSpace([], settings, RunLog(), embeds=True)
    [found] = space.stopping_at(2).embed([Item("", "", "image", picture=scene())], RunLog())
    assert found.vectors.shape == (1, 2 * 2 * (64 if variant == "quick gelu" else 48))
    [(runtime, is_lossy)] = engines()
    assert is_lossy
    assert (runtime == "network") == (device != "cpu")


def test_a_mask_runs_no_layer_past_its_depth(deep):
    options = {"model": deep, "precision": "fp32"}
    mask = clipsel.score(marked_folders("train", 6), layers=3, **options).mask
    for folder in Cache().engines.glob("*-image-*/"):
        shutil.rmtree(folder)
    clipsel.compare(marked_folders("new", 1, first=90), mask=mask, **options)
    assert not list(Cache().engines.glob("*-image-*/"))
    [graph] = Cache().engines.glob("*-image_2_3-cpu-fp32-*/graph.onnx")
    nodes = onnx.load(graph, load_external_data=False).graph.node
    assert sum(node.op_type == "MultiHeadAttention" for node in nodes) == 3


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("size", [20, 300])
def test_few_wide_rows_give_the_selection_that_their_covariance_would(classes, size, monkeypatch):
    monkeypatch.setattr(ClassMoments, "noise_share", lambda _: 0)
    rows = torch.from_numpy(np.concatenate([cloud(c, 15, width=300) for c in range(classes)]))
    labels = torch.arange(classes).repeat_interleave(15)
    given = "image", list("abc"[:classes]), rows, labels
    dense = TrainingSet(*given, ClassMoments.of(rows, labels, classes), None)
    expected, found = (
        Fitter(training, Settings()).uncalibrated(Plan("discriminant", 0, size))
        for training in (dense, WideTrainingSet.of(*given))
    )
    assert found.dimensions == expected.dimensions
    assert found.class_weights == approx(expected.class_weights, rel=1e-3, abs=1e-3)


def contest_of(gaps, embedding_gap, seed=0):
    """Each layer's features show the classes by its gap, and a depth has all layers up to it."""
    examples = examples_of({c: cloud(n, 60, embedding_gap, seed=seed) for n, c in enumerate("ab")})
    noise = np.random.default_rng(seed).normal(size=(120, len(gaps), 40))
    features = np.float32(noise + np.multiply.outer(examples.labels.numpy(), gaps)[..., None])
    by_depth = {depth: features[:, :depth].reshape(120, -1) for depth in range(1, len(gaps) + 1)}
    plans = [Plan("discriminant", 0, 64)]
    return LayerContest(examples, plans, np.arange(120), by_depth, Settings())


def test_the_least_depth_that_does_about_as_well_wins():
    assert contest_of([0, 1.5, 1.5], embedding_gap=0.5).winner() == 2


def test_layers_that_are_no_better_do_not_win():
    assert contest_of([0.3, 0.3], embedding_gap=2).winner() is None


def test_the_figures_allow_for_a_lucky_win():
    lucky = [contest_of([0, 0, 0], 0, seed) for seed in range(30)]
    lucky = [(contest, contest.fit(contest.winner())) for contest in lucky if contest.winner()]
    chosen, forced = (
        np.mean([each.figures(kept, 3, None, was_chosen=was).accuracy for each, kept in lucky])
        for was in (True, False)
    )
    assert chosen < forced
    assert chosen == approx(0.5, abs=0.05)


def test_a_large_set_is_sampled_evenly_and_a_small_class_stays_whole():
    examples = examples_of({"a": cloud(0, 40), "b": cloud(1, 900), "c": cloud(2, 900)})
    assert examples.labels[sample_for_layers(examples, 0)].bincount().tolist() == [40, 300, 300]


def test_layers_that_clearly_win_answer_pictures_in_every_command(cli, deep):
    marked_folders("set/train", 20)
    marked_folders("set/test", 10, first=50)
    scoring = "score", "set", "--model", deep, "--layers", "auto", "-o", "m.json"
    done = cli(*scoring, "--json", "--min-accuracy", 0.85)
    layers = done.json["layers"]
    assert done.code == 0
    assert (layers["depth"], layers["of"]) == (2, 6)
    assert layers["accuracy"] > 0.9 > 0.75 > done.json["overall"][0]["fitted"]["accuracy"]
    assert "stops after layer 2 of 6" in cli(*scoring, "--report", "r.html").out
    assert "up to layer 5" in Path("r.html").read_text()

    evaluated = clipsel.evaluate("set/test", mask="m.json")
    assert evaluated.accuracy == done.json["test"]["accuracy"] > 0.9
    compared = clipsel.compare("set/test", mask="m.json")
    assert compared.depth == 2
    paths = [each.item for each in compared.answers]
    said = [each.answer for each in compared.answers]
    assert [each.nearest for each in compared.answers] == [Path(path).parent.name for path in paths]
    assert [each.answer for each in clipsel.load("m.json").predict(paths)] == said
    from_examples = clipsel.compare("set/test", examples="set/train", model=deep, layers="auto")
    assert [each.answer for each in from_examples.answers] == said


def test_stored_vectors_and_layers_none_get_the_embeddings_selection(cli, deep):
    marked_folders("train", 8)
    mask = clipsel.score("train", model=deep, layers=2).mask
    plain = clipsel.score("train", model=deep).mask
    mask.save("with.json")
    plain.save("without.json")
    stored = json.loads(Path("with.json").read_text())
    assert stored | {"layers": None} == json.loads(Path("without.json").read_text())

    def chances(answers):
        return [each.probability for each in answers]

    vectors = clipsel.embed("train", model=deep).batch.vectors
    expected = chances(clipsel.compare("train", mask=plain).answers)
    assert chances(clipsel.compare("train", mask=mask, layers="none").answers) == expected
    assert chances(clipsel.compare(vectors, mask=mask).answers) == approx(expected, abs=1e-4)
    [by_layers] = clipsel.load(mask).predict("train/white/0.png")
    mixed = clipsel.load("with.json").predict([vectors[0], "train/white/0.png", vectors[1]])
    assert chances(mixed) == approx([expected[0], by_layers.probability, expected[1]], abs=1e-4)


def test_a_picture_of_another_kind_is_unrelated_to_the_layers_too(deep):
    mask = clipsel.score(marked_folders("train", 12), model=deep, layers=2).mask
    noise = np.random.default_rng(0).integers(2, size=(32, 32, 3), dtype=np.uint8) * 255
    assert clipsel.load(mask).predict(Image.fromarray(noise))[0].answer == "unrelated"


def test_auto_leaves_a_mask_that_was_shaped_by_hand_or_needs_no_help(deep):
    assert (
        clipsel.score(marked_folders("marked", 20), model=deep, k=16, layers="auto").layers is None
    )
    easy = picture_folder("red", (220, 30, 30), 20), picture_folder("blue", (30, 30, 220), 20)
    assert clipsel.score(*easy, model=deep, layers="auto").mask.layers is None


def test_refusals(cli, deep, vectors):
    marked_folders("train", 6)
    scoring = "score", "train", "--model", deep, "-o", "m.json", "--layers"
    assert cli(*scoring, 7).refused("6 layers")
    assert cli(*scoring, "some").refused("layers")
    assert cli(*scoring, 2, "--per-pair").refused("--per-pair")
    assert cli("score", *vectors, "--layers", 2).refused("pictures alone")
    assert cli(*scoring, 2).code == 0
    assert cli("compare", "train", "-m", "m.json", "--layers", 3).refused("clipsel score")
    mask = clipsel.Mask.load("m.json")
    for depth, words in ((3, "damaged"), (9, "9 layers")):
        replace(mask, layers=replace(mask.layers, depth=depth)).save("bad.json")
        assert cli("compare", "train", "-m", "bad.json").refused(words)
