"""Copies, look-alikes and known groups."""

import numpy as np
import pytest
from pytest import approx

import clipsel
from tests.helpers import accuracy_of, cloud, unit, views


def test_views_with_meaningless_labels_show_no_skill():
    found = [clipsel.score(views(0, seed=s), views(1, seed=s)).overall[0] for s in range(6)]
    assert np.mean([each.fitted.accuracy for each in found]) < 0.6
    assert {(each.verdict, each.groups, each.evaluated) for each in found} == {
        ("indistinguishable", 40, 160)
    }
    assert np.mean([each.before.separation for each in found]) == approx(0, abs=0.003)


def test_views_with_true_labels_predict_unseen_scenes_with_the_interval_of_their_groups():
    runs = [clipsel.score({c: views(n, 60, 1, s) for n, c in enumerate("ab")}) for s in range(6)]
    new = {c: views(n, 300, 1, seed=9) for n, c in enumerate("ab")}
    reported = np.mean([each.overall[0].fitted.accuracy for each in runs])
    assert reported == approx(np.mean([accuracy_of(each.mask, new) for each in runs]), abs=0.03)
    scored, [found] = runs[0], runs[0].overall
    [one_each] = clipsel.score(views(0, 60, 1)[::4], views(1, 60, 1)[::4]).overall
    assert np.ptp(found.fitted.interval) == approx(np.ptp(one_each.fitted.interval), rel=0.2)
    assert scored.results[0].fitted.interval == approx(found.fitted.interval)


def test_a_few_scenes_among_single_items_are_found():
    a, b = (np.concatenate([cloud(c, 100, 0, 128, seed=3), views(c, 3)]) for c in (0, 1))
    assert clipsel.score(a, b).overall[0].groups == 206


def test_loose_pairs_are_scenes_only_where_they_are_common():
    def pairs(label, count):
        rows = cloud(label, count, 0, 128, seed=5).repeat(2, axis=0)
        return unit(rows + np.random.default_rng(label).normal(0, 0.025, rows.shape))

    singles = {str(label): cloud(label, 100, 0, 128) for label in range(4)}
    spread_thinly = {c: np.concatenate([rows, pairs(int(c), 5)]) for c, rows in singles.items()}
    assert clipsel.score(spread_thinly, k=16).overall[0].groups == 440
    assert clipsel.score(singles | {"frames": pairs(4, 20)}, k=16).overall[0].groups == 420


def test_an_odd_view_joins_its_scene_where_all_else_is_scenes():
    a = views(0)
    a[0] = unit(a[0] + np.random.default_rng(0).normal(0, 0.08, 128))
    assert clipsel.score(a, views(1)).overall[0].groups == 40


def test_a_class_of_blank_frames_changes_nothing_for_the_others():
    blank = unit(np.random.default_rng(0).normal(-1, 0.01, (30, 128)))
    scored = clipsel.score({"a": views(0), "b": views(1), "blank": blank})
    assert scored.overall[0].groups == 70 and scored.results[0].fitted.accuracy < 0.7


@pytest.mark.parametrize("step", [0.008, 0.014, 0.018])
def test_a_chain_of_near_copies_is_one_group(step):
    """Its ends lie far apart, as those of a video do."""
    chain, random = [cloud(0, 1, seed=7)[0]], np.random.default_rng(0)
    for _ in range(40):
        chain.append(unit(chain[-1] + step * 8 * unit(random.normal(size=64))))
    scored = clipsel.score(np.concatenate([cloud(0, 200), chain]), cloud(1, 200))
    assert scored.overall[0].groups == 401


@pytest.mark.parametrize("noise", [0, 1e-4])
def test_copies_count_once_everywhere(noise):
    flood = cloud(0)[:1] + np.random.default_rng(0).normal(0, noise, (500, 64)).astype(np.float32)
    clean, flooded = (
        clipsel.score({"a": a, "b": cloud(1)})
        for a in (cloud(0), np.concatenate([cloud(0), flood]))
    )
    [found] = flooded.overall
    assert (found.copies, found.evaluated, found.counts) == (500, 120, [560, 60])
    assert found.before.accuracy == approx(clean.overall[0].before.accuracy, abs=50 * noise)
    assert flooded.mask.selections[0].dimensions == clean.mask.selections[0].dimensions


def test_repeats_do_not_crowd_the_sample():
    [found] = clipsel.score(cloud(0, 30).repeat(2000, axis=0), cloud(1)).overall
    assert (found.evaluated, found.sampled) == (90, False)


def test_close_rows_in_few_dimensions_are_not_copies():
    [found] = clipsel.score(cloud(0, 500, width=3), cloud(1, 500, width=3)).overall
    assert found.copies == 0 and found.groups > 990


def test_known_groups_stay_together_though_their_rows_look_unrelated(cli):
    """Each group has a mark in one dimension, too faint for the rows to look alike."""
    rows, groups = cloud(0, 240, 0), np.repeat(range(24), 10)
    rows[range(240), groups] += 0.25
    labels = np.array(["a", "b"])[groups % 2]
    np.savez("v.npz", embeddings=rows, labels=labels, patient=groups)
    [leaky] = cli("score", "v.npz", "--json").json["overall"]
    [honest] = cli("score", "v.npz", "--group-column", "patient", "--json").json["overall"]
    assert leaky["fitted"]["accuracy"] > 0.75 > 0.6 > honest["fitted"]["accuracy"]
    assert honest["groups"] == 24
    np.savez("v.npz", embeddings=rows, labels=labels, patient=groups % 6)
    assert cli("score", "v.npz", "--group-column", "patient").refused(
        "has 3", "groups count as one"
    )
