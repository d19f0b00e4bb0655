"""The size, the threshold, the confidence and the verdict, where the right ones are known."""

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.special import expit
from scipy.stats import binomtest

import clipsel
from clipsel.api.space import EmbeddingSpace
from clipsel.fit.calibration import fit_temperature
from clipsel.predict.statistics import effective_size, sign_flip_p_value, wilson_interval
from tests.helpers import accuracy_of, cloud, clouds, unit


def test_a_mask_that_is_too_short_hurts_and_says_by_how_much(cli):
    for name, rows in clouds(2, 200, 0.25, 256).items():
        np.save(f"{name}.npy", rows)
    [found] = cli("score", "c0.npy", "c1.npy", "--k", 2, "--json").json["overall"]
    cost = found["fitted_all"]["accuracy"] - found["fitted"]["accuracy"]
    assert found["verdict"] == "hurts"
    assert cost > 0.15
    assert f"costs {100 * cost:.1f} points" in cli("score", "c0.npy", "c1.npy", "--k", 2).out


@pytest.mark.parametrize("rule", ["fitted", "cosine"])
def test_a_mask_that_drops_only_noise_helps(rule):
    classes = cloud(0, 50, 1.2, 700), cloud(1, 50, 1.2, 700)
    [found] = clipsel.score(*classes, k=8, select="top", rule=rule).overall
    assert found.verdict == "helps"
    assert found.accuracy(rule) > found.unmasked_accuracy(rule) + 0.05


def test_keeping_everything_makes_no_difference_however_good_the_rule(cli):
    for label, name in enumerate("ab"):
        rows = cloud(label, 150, 1.5)
        rows[:, :4] += np.random.default_rng(label).normal(0, 0.3, (150, 1))
        np.save(f"{name}.npy", rows)
    [found] = cli("score", "a.npy", "b.npy", "--k", 64, "--json").json["overall"]
    assert found["fitted"]["accuracy"] > found["before"]["accuracy"] + 0.05
    assert (found["verdict"], found["fitted"]) == ("no difference", found["fitted_all"])
    assert "keeps all 64 dimensions" in cli("score", "a.npy", "b.npy", "--k", 64).out


def test_noise_with_a_tiny_class_shows_no_skill():
    found = [
        clipsel.score(cloud(0, 5, 0, seed=s), cloud(1, 600, 0, seed=s)).overall[0] for s in range(8)
    ]
    assert {each.verdict for each in found} == {"indistinguishable"}


def test_the_sign_flip_test_is_the_exact_sign_test_and_weighs_classes_and_groups():
    labels = np.repeat([0, 1], 50)
    rows = np.arange(100)
    differences = np.concatenate([np.ones(11), -np.ones(3), np.zeros(86)])
    assert sign_flip_p_value(differences, labels, rows) == approx(
        binomtest(11, 14).pvalue, abs=0.015
    )
    two_of_eight = np.concatenate([np.ones(2), np.zeros(1006)])
    uneven = np.repeat([0, 1], [8, 1000])
    assert sign_flip_p_value(two_of_eight, uneven, np.arange(1008)) == approx(0.5, abs=0.03)
    assert sign_flip_p_value(np.ones(100), labels, rows // 50) == approx(0.5, abs=0.03)
    assert effective_size(labels, rows // 5) == approx(20)
    assert effective_size(uneven, np.arange(1008)) == approx(4 / (1 / 8 + 1 / 1000))
    assert wilson_interval(0.8, 40) == approx(binomtest(32, 40).proportion_ci(method="wilson"))


def test_auto_grows_the_mask_where_the_signal_is_spread():
    [found] = clipsel.score(clouds(2, 200, 0.2, 256)).results
    assert found.k >= 96


def test_the_threshold_makes_up_for_a_small_class():
    """The mean of a few rows is noisy, so the plain midpoint favours the large class."""
    recalls = []
    for seed in range(4):
        train = {"a": cloud(0, 12, 1.8, 512, seed), "b": cloud(1, 200, 1.8, 512, seed)}
        mask = clipsel.score(train, k=512).mask
        new = [{name: cloud(c, 300, 1.8, 512, seed=9)} for c, name in enumerate("ab")]
        recalls.append([accuracy_of(mask, each) for each in new])
    small, large = np.mean(recalls, axis=0)
    assert small > 0.8
    assert abs(small - large) < 0.12


@pytest.mark.parametrize("rule", ["fitted", "cosine"])
@pytest.mark.parametrize(("classes", "spread"), [(2, 0.2), (4, 0.25), (14, 0.35)])
def test_probabilities_are_as_often_right_as_they_say(rule, classes, spread):
    mask = clipsel.score(clouds(classes, 150, spread)).mask
    new = clouds(classes, 400, spread, seed=1)
    answers = clipsel.compare(np.concatenate(list(new.values())), mask=mask, rule=rule).answers
    right = np.array([a.nearest for a in answers]) == np.repeat(list(new), 400)
    assert 0.65 < right.mean() < 0.95
    assert np.mean([a.probability for a in answers]) == approx(right.mean(), abs=0.05)


def test_the_cosine_rule_follows_from_the_mask_file():
    mask = clipsel.score(cloud(0), cloud(1)).mask
    rows = cloud(0, seed=1)
    [selection] = mask.selections
    means = np.array(list(mask.examples["vector"].means.values()))
    cosines = unit(rows[:, selection.dimensions]) @ unit(means[:, selection.dimensions]).T
    first = expit(selection.cosine_scale * (cosines[:, 0] - cosines[:, 1]))
    answers = clipsel.compare(rows, mask=mask, rule="cosine", shares="even").answers
    assert [a.probability for a in answers] == approx(np.maximum(first, 1 - first), abs=1e-3)


@pytest.mark.parametrize(("classes", "count"), [(2, 2), (2, 4), (12, 2), (12, 5)])
def test_right_label_words_help(monkeypatch, classes, count):
    truth = clouds(classes, 500, 0.25, seed=5)
    words = np.stack([rows.mean(0) for rows in truth.values()])
    monkeypatch.setattr("clipsel.api.examples.word_vectors", lambda *_: words)
    without_model = EmbeddingSpace.of
    monkeypatch.setattr(EmbeddingSpace, "of", lambda *given, embeds: without_model(*given))
    rows = np.concatenate(list(truth.values()))
    labels = np.repeat(list(truth), 500)

    def accuracy(**options):
        found = clipsel.compare(rows, examples=clouds(classes, count, 0.25), **options)
        return np.mean(np.array([a.nearest for a in found.answers]) == labels)

    assert accuracy(label_names=True) > accuracy() + 0.08


def test_the_temperature_counts_all_the_rivals():
    random = torch.Generator().manual_seed(0)
    logits = torch.randn(4000, 300, generator=random) * 1.5
    labels = torch.multinomial(logits.softmax(-1), 1, generator=random)[:, 0]
    assert fit_temperature(logits.numpy() / 3, labels.numpy()) == approx(3 * 1.1, rel=0.07)
