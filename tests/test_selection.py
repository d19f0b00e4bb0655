"""The kernels against slow, plain references."""

from itertools import combinations

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import clipsel
from clipsel.fit import ranking, rules
from clipsel.fit.moments import ClassMoments, gram_matrix
from clipsel.fit.separation import mean_cosines
from clipsel.fit.validation import HeldOut
from clipsel.predict.predictor import Pairs, Predictor
from clipsel.sklearn import RDDSelector
from tests.helpers import cloud, examples_of, unit


def class_scores(selection, rows):
    return selection.link(selection.outputs(rows))


def correlated(counts, width=24):
    """Rows, labels and moments of classes whose dimensions vary together."""
    mixing = np.random.default_rng(0).normal(size=(width, width)).astype(np.float32)
    rows = np.concatenate([cloud(c, n, width=width) for c, n in enumerate(counts)]) @ mixing
    labels = np.repeat(range(len(counts)), counts)
    return rows, labels, ClassMoments.of(torch.tensor(rows), torch.tensor(labels), len(counts))


def shrunk_covariance(rows, labels, prior_rows, *, at_least_noise=False):
    """As docs/method.md states it."""
    residuals = np.concatenate([rows[labels == c] - rows[labels == c].mean(0) for c in set(labels)])
    freedom = len(rows) - len(set(labels))
    pooled = residuals.T.astype(float) @ residuals / freedom
    variance = (freedom * pooled.diagonal() + 8 * pooled.diagonal().mean()) / (freedom + 8)
    share = prior_rows / (freedom + prior_rows)
    between = ~np.eye(len(pooled), dtype=bool)
    if at_least_noise:
        noise = np.outer(pooled.diagonal(), pooled.diagonal()) / freedom
        share = np.clip(noise[between].sum() / (pooled[between] ** 2).sum(), share, 1)
    return (1 - share) * pooled + share * np.diag(variance)


def fitted(rule, rows, labels, moments):
    classes = tuple(map(str, sorted(set(labels))))
    training = rules.TrainingSet(
        "vector", classes, torch.tensor(rows), torch.tensor(labels), moments, None
    )
    return rule(training, torch.arange(rows.shape[1]), 0)


@pytest.mark.parametrize("width", [1, 5, 64, 100])
def test_the_gram_matrix_from_bands_is_the_whole_product(width):
    rows = np.random.default_rng(0).normal(size=(300, width))
    assert gram_matrix(torch.from_numpy(rows)).numpy() == approx(rows.T @ rows)


def test_the_discriminant_is_scikit_learns_on_the_shrunk_covariance():
    rows, labels, moments = correlated([30, 50, 40])

    class Shrunk:
        covariance_ = shrunk_covariance(rows, labels, 24, at_least_noise=True)

        def fit(self, _):
            return self

    reference = LinearDiscriminantAnalysis(
        "lsqr", priors=[1 / 3] * 3, covariance_estimator=Shrunk()
    )
    expected = reference.fit(rows.astype(float), labels).predict_proba(rows)
    selection = fitted(rules.fit_discriminant, rows, labels, moments)
    assert softmax(class_scores(selection, rows), axis=1) == approx(expected, abs=1e-3)


@pytest.mark.parametrize("counts", [[40, 70], [12, 18]])
def test_a_mask_of_all_dimensions_is_the_discriminant(counts):
    rows, labels, _ = correlated(counts, 64)
    a, b = np.split(unit(rows), counts[:1])
    covariance = shrunk_covariance(unit(rows), labels, 64, at_least_noise=True)
    expected = np.linalg.solve(covariance, a.mean(0) - b.mean(0))
    [selection] = clipsel.score(a, b, k=64).mask.selections
    assert unit(np.array(selection.weights)) == approx(
        unit(expected)[selection.dimensions], abs=1e-4
    )


def test_correlations_that_are_only_noise_cost_nothing():
    [found] = clipsel.score(cloud(0, 60, 0.6), cloud(1, 60, 0.6)).overall
    assert found.fitted_all.accuracy > found.before.accuracy - 0.025


def test_the_spread_rule_is_naive_bayes_where_spreads_clearly_differ():
    random = np.random.default_rng(0)
    scales = np.array([[1, 3, 1], [3, 1, 0.3]])
    rows = np.concatenate([random.normal(c, scales[c], (4000, 3)) for c in (0, 1)]).astype(
        np.float32
    )
    labels = np.repeat([0, 1], 4000)
    moments = ClassMoments.of(torch.tensor(rows), torch.tensor(labels), 2)
    selection = fitted(rules.fit_spread, rows, labels, moments)
    expected = GaussianNB().fit(rows, labels).predict_proba(rows)
    assert softmax(class_scores(selection, rows), axis=1) == approx(expected, abs=0.02)


def test_the_regression_is_ridge_on_its_features_with_even_classes():
    rows, labels, moments = correlated([30, 90, 45])
    selection = fitted(rules.fit_regression, rows, labels, moments)
    whitened = unit((rows - selection.centre) @ selection.whitening)
    features = np.hstack([whitened, 2.5 * (whitened @ selection.anchors).clip(min=0) ** 2])
    weights = 55 / np.bincount(labels)[labels]
    expected = Ridge(0.6).fit(features, np.eye(3)[labels], weights).predict(features)
    means = unit(np.stack([whitened[labels == c].sum(0) for c in range(3)]))
    expected += whitened @ means.T / 2
    assert 0.07 * np.sinh(class_scores(selection, rows)) + 1 / 3 == approx(expected, abs=1e-3)


@pytest.mark.parametrize("reweightings", [8, 1])
@pytest.mark.parametrize("classes", [2, 5])
def test_the_order_adds_most_distance_to_the_confused_pairs(monkeypatch, reweightings, classes):
    monkeypatch.setattr(ranking, "_REWEIGHTINGS", reweightings)
    rows, labels, moments = correlated([30] * classes)
    covariance = shrunk_covariance(rows, labels, 24)
    means = moments.means.double().numpy()
    steps = np.array([means[a] - means[b] for a, b in combinations(range(classes), 2)])

    def distances(kept):
        return (
            steps[:, kept] * np.linalg.solve(covariance[np.ix_(kept, kept)], steps[:, kept].T).T
        ).sum(1)

    kept = []
    for step in range(12):
        if reweightings == 8 or step in (0, 1, 2, 4, 8):
            weights = np.exp(-distances(kept) / 8) / np.sqrt(distances(kept) + 1)
        kept = max(
            ([*kept, d] for d in range(24) if d not in kept), key=lambda k: weights @ distances(k)
        )
    offsets = torch.tensor(means - means.mean(0)).float()
    assert (
        ranking.conditional_order(offsets, np.float32(covariance), torch.zeros(24), 12).tolist()
        == kept
    )


def test_conditional_selection_does_not_keep_one_signal_twice():
    def rows(label):
        random = np.random.default_rng(label)
        values = random.normal(size=(400, 32))
        values[:, :8] = values[:, :1] + 1.5 * label + 0.05 * values[:, 16:24]
        values[:, 8:11] += 1.2 * label
        return values + 20

    top, conditional = (
        clipsel.score(rows(0), rows(1), k=4, select=s).results[0] for s in ("top", "conditional")
    )
    assert max(top.dimensions) < 8
    assert set(conditional.dimensions) > {8, 9, 10}
    assert conditional.fitted.accuracy > top.fitted.accuracy + 0.05


@pytest.mark.parametrize(("gap", "is_kept"), [(1, False), (4, True)])
def test_a_dimension_that_is_large_in_every_row_is_kept_only_if_it_tells_much(gap, is_kept):
    rows = np.random.default_rng(0).normal(size=(2, 400, 200))
    rows[1, :, :8] += 0.5
    rows[:, :, 99] += [[20], [20 + gap]]
    [found] = clipsel.score(*rows, k=8).results
    assert (99 in found.dimensions) == is_kept


@pytest.mark.parametrize("masks", [1, 3])
def test_mean_cosines_match_the_pair_sums(masks):
    rows = np.concatenate([cloud(c, 5 + c) for c in range(3)])
    labels = np.repeat(range(3), [5, 6, 7])
    keep = np.random.default_rng(0).random((masks, 64)) < 0.3
    found = mean_cosines(torch.tensor(rows), torch.tensor(labels), torch.tensor(keep).float(), 3)
    for pair, classes in enumerate(combinations(range(3), 2)):
        for own, rival in (classes, classes[::-1]):
            a, b = (unit(rows[labels == c][:, keep[pair % masks]]) for c in (own, rival))
            within = np.mean([x @ y for x, y in combinations(a, 2)])
            assert found[:, own, rival].tolist() == approx([within, (a @ b.T).mean()], abs=1e-5)


def test_held_out_figures_match_scikit_learn():
    mask = clipsel.score(cloud(0, seed=1), cloud(1, seed=1)).mask
    rows = np.concatenate([cloud(0, 30, 0.5), cloud(1, 50, 0.5)])
    labels = np.repeat([0, 1], [30, 50])
    examples = examples_of({"a": rows[:30], "b": rows[30:]})
    predictor = Predictor.of_mask(mask, "vector")
    held_out = HeldOut(examples, "fitted")
    for _ in range(examples.repeats):
        held_out.add(predictor, torch.arange(80))
    second = np.exp(predictor.log_probabilities(rows, "fitted")[:, 1].astype(float))
    expected = [
        balanced_accuracy_score(labels, second > 0.5),
        log_loss(labels, second, sample_weight=1 / np.array([30, 50])[labels]),
        roc_auc_score(labels, second),
    ]
    assert held_out.overall() == approx(expected, abs=1e-4)
    assert held_out.by_pair()[:, 0, 1].tolist() == approx(expected, abs=1e-4)


def test_coupling_recovers_the_probabilities_behind_consistent_pairs():
    expected = np.array([[0.5, 0.2, 0.25, 0.05]], np.float32)
    pairs = Pairs(4)
    log_odds = np.log(expected[:, pairs.first] / expected[:, pairs.second])
    assert np.exp(pairs.couple(log_odds)) == approx(expected, abs=1e-6)


@parametrize_with_checks([RDDSelector(), RDDSelector(2), RDDSelector(2, select="top")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("k", ["auto", 6])
def test_the_selector_keeps_what_score_keeps(k):
    rows = np.concatenate([cloud(0), cloud(1)])
    labels = np.repeat(["a", "b"], 60)
    assert (
        RDDSelector(k).fit(rows, labels).dimensions_
        == clipsel.score(cloud(0), cloud(1), k=k).results[0].dimensions
    )


def test_the_selector_in_a_pipeline_with_three_classes_and_mixed_scales():
    rows = np.concatenate([cloud(c, 100, 3) for c in range(3)]) * np.geomspace(10, 1e4, 64)
    labels = np.repeat(range(3), 100)
    pipeline = make_pipeline(RDDSelector(9), LinearSVC()).fit(rows[::2], labels[::2])
    assert len(pipeline[0].dimensions_) == 9
    assert max(pipeline[0].dimensions_) < 12
    assert pipeline.score(rows[1::2], labels[1::2]) > 0.9


def test_the_selector_keeps_the_shared_mask_of_many_classes():
    classes = [cloud(c, 20) for c in range(4)]
    selector = RDDSelector(10).fit(np.concatenate(classes), np.repeat(range(4), 20))
    [selection] = clipsel.score(*classes, k=10, shared=True).mask.selections
    assert selector.dimensions_ == selection.dimensions
    assert selector.scores_ == approx(selection.scores, abs=1e-4)
