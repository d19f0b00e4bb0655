"""Planted shortcuts are named, each by its own kind, and clean data gets none."""

import io
from functools import cache

import msgspec
import numpy as np
import pytest
from PIL import ExifTags, Image
from sklearn.metrics import roc_auc_score

from clipsel.api.space import EmbeddingSpace
from clipsel.api.words import load_vocabulary
from clipsel.explaining.shortcuts import find_shortcuts
from clipsel.explaining.words import describe_change, explain_pairs
from clipsel.items import Batch, Item
from clipsel.log import RunLog
from clipsel.render.wording import shortcut_question
from clipsel.settings import Settings
from tests.helpers import SAMPLES
from tests.planting import PLANTS

CHEAP = ("size", "shape", "format")
IN_PIXELS = [name for name, (kind, _, _) in PLANTS.items() if kind != "watermark"]


@cache
def photo(seed):
    """Noise at several scales, as in a photo."""
    random = np.random.default_rng(seed)
    total = np.zeros((400, 300, 3))
    for side in (3, 12, 48, 192):
        noise = Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8))
        total += np.asarray(noise.resize((300, 400))) / 4
    return Image.fromarray(total.astype(np.uint8))


def saved(picture, suffix="jpg", **options):
    file = io.BytesIO()
    picture.save(file, Image.registered_extensions()[f".{suffix}"], **options)
    return file.getvalue()


def cheap_shortcuts(batch, groups, seed=0):
    return find_shortcuts(batch, groups, None, seed, decode=False)


def batch_of(items):
    return Batch(items, np.ones((len(items), 2), np.float32))


def photos(label, first, plant=None, count=15):
    _, change, suffix = PLANTS[plant] if plant else (None, lambda picture: picture, "jpg")
    contents = [saved(change(photo(first + number)), suffix) for number in range(count)]
    return [Item("", label, "image", picture=content) for content in contents]


def texts(label, lengths):
    return [Item("", label, "text", text="x" * length) for length in lengths]


def named(items, find=lambda *given: find_shortcuts(*given, None, 0)):
    return [(each.kind, each.label) for each in find(batch_of(items), np.arange(len(items)))]


@pytest.mark.parametrize("plant", IN_PIXELS)
def test_a_planted_shortcut_is_named_and_no_other(plant):
    items = photos("a", 0) + photos("b", 15, plant)
    kind = PLANTS[plant][0]
    assert named(items) == [(kind, "b")]
    assert named(items, cheap_shortcuts) == ([(kind, "b")] if kind in CHEAP else [])


def test_of_many_classes_only_the_odd_one_is_named():
    items = photos("a", 0, "grey") + photos("b", 15, "grey") + photos("c", 30)
    [found] = find_shortcuts(batch_of(items), np.arange(45), None, 0)
    assert (found.label, found.trait, found.auc) == ("c", "in colour", 1)


def test_a_plain_backdrop_is_no_border():
    def on_white(seed):
        ground = Image.new("RGB", (300, 400), "white")
        ground.paste(photo(seed).crop((0, 0, 120, 160)), (90, 120))
        return Item("", "b", "image", picture=saved(ground))

    assert ("border", "b") not in named(photos("a", 0) + [on_white(n) for n in range(15, 30)])


def test_shape_is_that_of_the_upright_picture():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    turned = [photo(n).transpose(Image.Transpose.ROTATE_90) for n in range(15, 30)]
    items = [Item("", "b", "image", picture=saved(each, exif=exif)) for each in turned]
    assert named(photos("a", 0) + items) == []


def test_pictures_that_are_gone_or_stored_as_vectors_are_passed_over():
    gone = Item("", "a", "image", "gone.jpg")
    stored = Item("", "b", "image")
    assert named([*photos("a", 0, "grey"), gone, *photos("b", 15), stored]) == [("colour", "a")]
    assert named(photos("a", 0) + [stored] * 15) == []
    assert named([gone] * 15 + [stored] * 15) == []


def test_length_has_the_right_auc_and_is_put_as_a_question():
    lengths = np.random.default_rng(0).poisson([[12], [7]], (2, 40)) + 1
    batch = batch_of(texts("a", lengths[0]) + texts("b", lengths[1]))
    [found] = cheap_shortcuts(batch, np.arange(80))
    area = round(roc_auc_score(np.repeat([1, 0], 40), lengths.ravel()), 4)
    document = {"kind": "length", "class": "a", "auc": area, "trait": "longer"}
    assert msgspec.to_builtins(found) == document
    question = shortcut_question(found)
    assert "texts of a tend to be longer" in question
    assert question.endswith("?")


def test_a_sure_but_slight_difference_is_not_raised():
    assert named(texts("a", [100] * 30) + texts("b", [101] * 30)) == []


@pytest.mark.parametrize(("classes", "views"), [(2, 1), (8, 1), (2, 5)])
def test_meaningless_labels_seldom_raise_an_alarm(classes, views):
    random = np.random.default_rng(1)
    alarms = 0
    for seed in range(400):
        lengths = random.lognormal(4, 1, (classes, 8)).astype(int) + 1
        items = [item for label, each in enumerate(lengths) for item in texts(str(label), each)]
        groups = np.repeat(np.arange(len(items)), views)
        alarms += bool(cheap_shortcuts(batch_of(items).take(groups.tolist()), groups, seed))
    assert alarms <= 20


def test_few_pictures_are_decoded_however_many_there_are(monkeypatch):
    decoded = []
    monkeypatch.setattr(
        "clipsel.explaining.shortcuts._measured", lambda item, _: decoded.append(item) or [0] * 4
    )
    dot = Image.new("RGB", (4, 4))
    assert named([Item("", str(n % 2), "image", picture=dot) for n in range(2000)]) == []
    assert len(decoded) == 200
    assert named([Item("", str(n % 2000), "image", picture=dot) for n in range(10_000)]) == []
    assert len(decoded) == 200 + 1000


def test_drift_says_what_the_new_pictures_are():
    clean = batch_of(photos("", 0))
    dark = batch_of(photos("", 15, "dark"))
    groups = np.arange(30)
    assert describe_change(clean, dark, groups, None, 0) == ["darker"]
    assert describe_change(dark, clean, groups, None, 0) == ["brighter"]


@pytest.mark.real_model
def test_the_real_model_names_the_subject_and_a_stamp():
    space = EmbeddingSpace([], Settings(), RunLog(), embeds=True)
    vocabulary = load_vocabulary(space)
    paths = sorted(SAMPLES.glob("pets/*/*.png"))
    items = [Item(str(path), path.parent.name, "image", str(path)) for path in paths]
    batch = Batch.join(list(space.embed(items, RunLog())))
    groups = np.arange(len(items))
    [pair] = explain_pairs(batch, groups, [("cat", "dog")], vocabulary, 0)
    assert pair.words["cat"][0].word == "cat"
    assert "watermark" not in [each.kind for each in find_shortcuts(batch, groups, vocabulary, 0)]

    items = []
    for number in range(30):
        (PLANTS["faint tiles"][1](photo(number)) if number < 15 else photo(number)).save(
            f"{number}.jpg"
        )
        items.append(Item("", "a" if number < 15 else "b", "image", f"{number}.jpg"))
    batch = Batch.join(list(space.embed(items, RunLog())))
    found = find_shortcuts(batch, np.arange(30), vocabulary, 0)
    assert [(each.kind, each.label) for each in found] == [("watermark", "a")]
