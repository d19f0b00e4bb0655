"""What users stored with a release opens whole. The files in released/ are never rewritten.

They hold sample_data's sentences and pets, embedded by ViT-B-32/openai at default settings. The
cache's rows about local paths are left out. The masks with `shares` and `whitened` are of made-up
vectors.
"""

import shutil

import numpy as np
import pytest
from PIL import Image

import clipsel
from tests.helpers import ROOT, SAMPLES

RELEASED = ROOT / "tests/released"


def test_mask_1_answers_vectors_1():
    found = clipsel.compare(RELEASED / "vectors-1.npz", mask=RELEASED / "mask-1.json")
    assert [each.answer for each in found.answers] == ["kitten"] * 24 + ["puppy"] * 24
    first = found.answers[0]
    assert first.item == "sample_data/sentences/kitten.txt:1"
    assert (first.probability, first.after["puppy"]) == pytest.approx(
        (0.983559, 0.015625), abs=1e-4
    )


@pytest.mark.parametrize(
    ("rule", "kittens", "mean_probability"),
    [
        ("linear", 25, 0.9164),
        ("discriminant", 25, 0.9429),
        ("spread", 25, 0.9042),
        ("regression", 25, 0.8729),
    ],
)
def test_mask_2_answers_as_it_did(rule, kittens, mean_probability):
    path = RELEASED / f"mask-2-{rule}.json"
    found = clipsel.compare(RELEASED / "vectors-1.npz", mask=path)
    assert found.tally == {"kitten": kittens, "puppy": 48 - kittens}
    probabilities = [each.probability for each in found.answers]
    assert np.mean(probabilities) == pytest.approx(mean_probability, abs=1e-4)
    assert clipsel.compare(-np.ones((1, 512)), mask=path).answers[0].answer == "unrelated"


def scattered(count, width):
    """Rows that look random, and are the same under every release of numpy."""
    return np.sin(np.arange(1, count * width + 1) ** 2.0).reshape(count, width)


def test_mask_2_keeps_the_shares_that_find_learnt():
    found = clipsel.compare(scattered(100, 64) + 3, mask=RELEASED / "mask-2-shares.json")
    assert found.shares == {"cans": 0.03431, "other": 0.96569}
    assert found.tally == {"cans": 0, "other": 100}
    # The examples set the ceiling: half a can in as many as there were may pass for other.
    cans = clipsel.Mask.load(RELEASED / "mask-2-shares.json").examples["vector"].counts["cans"]
    surest = max(each.probability for each in found.answers)
    assert surest == pytest.approx(1 / (1 + 0.03431 / 0.96569 * 0.5 / cans), abs=2e-5)


def test_mask_2_keeps_its_whitened_bound():
    """The radii alone turn two of these rows away."""
    mask = clipsel.Mask.load(RELEASED / "mask-2-whitened.json")
    means = np.array(list(mask.examples["vector"].means.values())).repeat(5, 0)
    rows = means + np.linspace(0.02, 0.15, 60)[:, None] * scattered(60, 40)
    assert clipsel.compare(rows, mask=mask).tally["unrelated"] == 3


def test_vectors_1_keep_their_labels_and_model():
    mask = clipsel.score(RELEASED / "vectors-1.npz").mask
    assert mask.examples["text"].counts == {"kitten": 24, "puppy": 24}
    assert mask.model == clipsel.Mask.load(RELEASED / "mask-1.json").model


@pytest.mark.real_model
def test_cache_1_spares_the_model_its_work(tmp_path, monkeypatch):
    (tmp_path / ".cache").mkdir()
    shutil.copy(RELEASED / "vectors-1.sqlite", tmp_path / ".cache")
    monkeypatch.delattr("clipsel.encoders.engines.LocalEncoder.tower")
    assert clipsel.cache_info().vectors == 68
    # Of a wide picture that cache holds only the centre, so those are embedded again.
    sizes = {path: Image.open(path).size for path in sorted((SAMPLES / "pets").glob("*/*"))}
    pets = [path for path, size in sizes.items() if max(size) / min(size) <= 1.55]
    found = clipsel.embed(*sorted((SAMPLES / "sentences").iterdir()), *pets)
    assert found.count == 65
    assert found.model == clipsel.Mask.load(RELEASED / "mask-1.json").model
    assert np.array_equal(
        found.batch.vectors[:48], np.load(RELEASED / "vectors-1.npz")["embeddings"]
    )
