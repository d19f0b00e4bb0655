"""The kernels against slow, plain references."""

from itertools import combinations

import numpy as np
import pytest
import torch
from pytest import approx
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import clipsel
from clipsel.analysis.moments import ClassMoments
from clipsel.analysis.rules import Pairs, round_robin
from clipsel.analysis.selection import Problem, fit_paths
from clipsel.analysis.separation import mean_cosines
from clipsel.analysis.study import Study
from clipsel.analysis.tally import Tally
from clipsel.items import Batch, Item
from clipsel.settings import Settings
from clipsel.sklearn import RDDSelector
from tests.helpers import cloud, unit


def test_the_greedy_path_is_forward_least_squares():
    mixing = np.random.default_rng(0).normal(size=(24, 24)).astype(np.float32)
    rows = [torch.from_numpy(cloud(label, 40, width=24) @ mixing) for label in (0, 1)]
    problem = Problem.of(ClassMoments.of(rows), Pairs(2), None)
    [paths] = fit_paths([problem], Pairs(2), torch.tensor([[[6]]]), None)
    step = (problem.means[0] - problem.means[1]).double().numpy()
    total = problem.covariance.double().numpy() + problem.data_share * np.outer(step, step) / 4
    target = total @ problem.guides[0].double().numpy()

    def solution(kept):
        return np.linalg.solve(total[np.ix_(kept, kept)], target[kept])

    kept = []
    for _ in range(6):
        rest = [[*kept, d] for d in range(24) if d not in kept]
        kept = max(rest, key=lambda each: solution(each) @ target[each])
    assert paths.order[0].tolist() == kept
    weights = solution(kept) / problem.unit.numpy()[kept]
    assert unit(paths.weights[0, 0].numpy()) == approx(unit(weights), abs=1e-4)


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


def test_mean_cosines_match_the_pair_sums():
    rows, labels = (
        np.concatenate([cloud(c, 5 + c) for c in range(3)]),
        np.repeat(range(3), [5, 6, 7]),
    )
    keep = np.random.default_rng(0).random((3, 64)) < 0.3
    found = mean_cosines(torch.tensor(rows), torch.tensor(labels), torch.tensor(keep), Pairs(3))
    for pair, classes in enumerate(combinations(range(3), 2)):
        a, b = (unit(rows[labels == c][:, keep[pair]]) for c in classes)
        within = np.mean([np.mean([x @ y for x, y in combinations(side, 2)]) for side in (a, b)])
        assert found[:, pair].tolist() == approx([within, (a @ b.T).mean()], abs=1e-6)


def test_held_out_figures_match_scikit_learn():
    tally = Tally(0)
    for label, count in enumerate((30, 50)):
        tally.add(Batch([Item("", str(label), "vector")] * count, cloud(label, count, 0.7)))
    study = Study.of(tally, ["0", "1"], Settings(), None)
    held_out, found = study.validation.held_out["fitted"], study.results()[0].fitted
    truth, weights = held_out.labels.numpy(), 1 / np.array([30, 50])[held_out.labels]
    assert found.accuracy == approx(balanced_accuracy_score(truth, held_out.answers), abs=1e-6)
    assert found.log_loss == approx(
        log_loss(truth, held_out.probabilities[:, 1].numpy(), sample_weight=weights), abs=1e-5
    )
    assert found.auc == approx(
        roc_auc_score(truth, held_out.margins.sum(1).numpy() * (2 * truth - 1)), abs=1e-6
    )


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_round_robin_counts_duels_then_probability_then_order(array):
    # The duels are 0-1, 0-2 and 1-2.
    log_odds = array([[0.1, 0.1, 9.0], [1.0, -1.0, 3.0], [0.0, 0.0, 0.0], [-1.0, -1.0, -1.0]])
    winners, probabilities = round_robin(log_odds, Pairs(3))
    assert winners.tolist() == [0, 1, 0, 2]
    assert probabilities.sum(-1).tolist() == approx([1] * 4)


@parametrize_with_checks([RDDSelector(), RDDSelector(2), RDDSelector(2, select="top")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("k", ["auto", 6])
def test_the_selector_keeps_what_score_keeps(k):
    rows, labels = np.concatenate([cloud(0), cloud(1)]), np.repeat(["a", "b"], 60)
    assert (
        RDDSelector(k).fit(rows, labels).dimensions_
        == clipsel.score(cloud(0), cloud(1), k=k).results[0].dimensions
    )


def test_the_selector_in_a_pipeline_with_three_classes_and_mixed_scales():
    rows = np.concatenate([cloud(c, 100, 3) for c in range(3)]) * np.geomspace(10, 1e4, 64)
    labels = np.repeat(range(3), 100)
    pipeline = make_pipeline(RDDSelector(9), LinearSVC()).fit(rows[::2], labels[::2])
    assert len(pipeline[0].dimensions_) == 9 and max(pipeline[0].dimensions_) < 12
    assert pipeline.score(rows[1::2], labels[1::2]) > 0.9
