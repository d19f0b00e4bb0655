"""Nothing about a row's label reaches its own held-out answer."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from pytest import approx

import clipsel
from clipsel.fit.selector import Search, tune
from clipsel.fit.validation import fit_folds
from clipsel.predict.statistics import wilson_interval
from clipsel.results import Shorter
from clipsel.settings import Settings
from tests.helpers import cloud, clouds, examples_of, unit, views


def everything_chosen(fold):
    selections = [*fold.masked.selections, *fold.unmasked.selections]
    return fold.tuning, msgspec.json.encode(selections, enc_hook=np.ndarray.tolist)


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (clouds(2, 20, 0.3), {}),
        (clouds(2, 20, 0.3), {"threshold": 0.05}),
        (clouds(4, 12, 0.4), {"shared": False}),
        (clouds(12, 9, 0.5), {}),
        ({"a": views(0, 10, 1), "b": views(1, 10, 1)}, {}),
    ],
)
def test_changing_one_label_changes_no_choice_for_that_rows_fold(classes, options):
    examples = examples_of(classes)
    folds = examples.split(8, seed=0)
    before = fit_folds(examples, Settings(**options), folds)
    for row in (0, 7):
        labels = examples.labels.clone()
        labels[row] = (labels[row] + 1) % len(classes)
        after = fit_folds(replace(examples, labels=labels), Settings(**options), folds)
        for old, new in zip(before, after, strict=True):
            assert (everything_chosen(old) == everything_chosen(new)) == (row in old.rows)


@pytest.mark.parametrize(("classes", "rows", "runs"), [(3, 5, 60), (10, 8, 30), (50, 4, 30)])
def test_random_labels_score_at_chance(classes, rows, runs):
    found = [clipsel.score(clouds(classes, rows, 0, seed=s)).overall[0] for s in range(runs)]
    chance = 1 / classes
    noise = np.sqrt(chance * (1 - chance) / (classes * rows * runs))
    assert np.mean([each.fitted.accuracy for each in found]) == approx(chance, abs=2.5 * noise)
    assert sum(each.verdict != "indistinguishable" for each in found) <= 1


def test_even_classes_stay_even_in_every_training_set():
    examples = examples_of(clouds(5, 11))
    folds = examples.split(8, seed=0)
    assert all(len(examples.labels[folds == f].bincount().unique()) == 1 for f in range(8))


def test_the_verdict_finds_skill_only_where_a_printed_interval_does():
    found = [
        clipsel.score(cloud(0, 8, 1.6, seed=s), cloud(1, 8, 1.6, seed=s)).overall[0]
        for s in range(16)
    ]
    skill = [each.verdict != "indistinguishable" for each in found]
    assert skill == [max(e.fitted.interval[0], e.fitted_all.interval[0]) > 0.5 for e in found]
    assert 0 < sum(skill) < 16


def test_a_size_is_judged_against_the_best_so_far(monkeypatch):
    """Each halving here costs less than the tolerance, and two together cost more."""
    accuracies = {512: 0.8, 256: 0.9, 128: 0.8993, 64: 0.8986, 32: 0.8979, 16: 0.8972}
    monkeypatch.setattr(Search, "_smooth_accuracy", lambda _, plan: accuracies[plan.size])
    tuning = tune(examples_of(clouds(5, 8, width=512)), Settings())
    assert (tuning.plans[0].size, tuning.shorter) == (128, Shorter(64, 0.0014))


def test_a_mask_that_fits_only_noise_separates_nothing():
    found = [clipsel.score(clouds(2, 40, 0, 400, s), k=8).overall[0] for s in range(10)]
    separations = [each.after.separation for each in found]
    assert np.mean(separations) == approx(0, abs=3 * np.std(separations) / 10**0.5)


def test_a_pair_among_many_classes_has_the_figures_of_its_own_rows():
    scored = clipsel.score(*(cloud(label, 40, 2) for label in range(4)), k=16)
    for pair in scored.results:
        assert pair.after.separation > 1.5 * pair.random.separation > 0
        assert pair.fitted.interval[0] == approx(
            wilson_interval(pair.fitted.accuracy, 40)[0], abs=1e-5
        )


def test_a_mask_at_chance_hurts_where_all_dimensions_have_skill():
    [found] = clipsel.score(clouds(2, 30, 0.17, 1000), k=1).overall
    assert found.fitted.interval[0] < 0.5 < found.fitted_all.interval[0]
    assert found.verdict == "hurts"


def test_the_separation_is_that_of_the_size_that_the_mask_has():
    """The folds choose sizes of their own, and a shorter mask would show far more."""
    for seed in range(4):
        classes = cloud(0, 20, 0.8, 256, seed), cloud(1, 20, 0.8, 256, seed)
        [chosen] = clipsel.score(*classes).results
        [given] = clipsel.score(*classes, k=chosen.k).results
        assert chosen.after.separation == given.after.separation


def test_small_sets_are_validated_several_times_which_steadies_the_accuracy(monkeypatch):
    def spread():
        classes = cloud(0, 40, 0.6), cloud(1, 40, 0.6)
        return np.std(
            [clipsel.score(*classes, seed=s).overall[0].fitted.accuracy for s in range(16)]
        )

    repeated = spread()
    monkeypatch.setattr("clipsel.fit.examples._MOST_REPEATS", 1)
    assert repeated < 0.8 * spread()


def test_the_figures_do_not_depend_on_the_number_of_cores():
    classes = {name: unit(rows) for name, rows in clouds(3, 20, 0.4).items()}
    cores, found = torch.get_num_threads(), []
    for count in (1, 2):
        torch.set_num_threads(count)
        found.append(clipsel.score(classes).overall[0].fitted.accuracy)
    torch.set_num_threads(cores)
    assert found[0] == found[1]


def test_the_moments_of_a_whole_stream_never_reach_a_fold(monkeypatch):
    monkeypatch.setattr("clipsel.fit.accumulator.SAMPLE_ROWS", 60)
    [found] = clipsel.score(clouds(2, 40, 0, 400)).overall
    assert found.sampled
    assert found.fitted_all.accuracy < 0.7
