"""Copies, look-alikes and known groups."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pytest import approx

import clipsel
from tests.helpers import accuracy_of, cloud, unit, views


def test_views_with_meaningless_labels_show_no_skill():
    found = [clipsel.score(views(0, seed=s), views(1, seed=s)).overall[0] for s in range(6)]
    assert np.mean([each.fitted.accuracy for each in found]) < 0.6
    assert {(each.verdict, each.groups, each.evaluated) for each in found} == {
        ("same groups only", 40, 160)
    }
    assert np.mean([each.before.separation for each in found]) == approx(0, abs=0.003)


def test_views_with_true_labels_predict_unseen_scenes_with_the_interval_of_their_groups():
    runs = [clipsel.score({c: views(n, 60, 1, s) for n, c in enumerate("ab")}) for s in range(6)]
    new = {c: views(n, 300, 1, seed=9) for n, c in enumerate("ab")}
    reported = np.mean([each.overall[0].fitted.accuracy for each in runs])
    assert reported == approx(np.mean([accuracy_of(each.mask, new) for each in runs]), abs=0.03)
    scored = runs[0]
    [found] = runs[0].overall
    [one_each] = clipsel.score(views(0, 60, 1)[::4], views(1, 60, 1)[::4]).overall
    assert np.ptp(found.fitted.interval) == approx(np.ptp(one_each.fitted.interval), rel=0.2)
    assert scored.results[0].fitted.interval == approx(found.fitted.interval)


def exposures(objects, seed):
    """Six views of each object. The light moves them along shared axes, farther than objects do."""
    lights = np.random.default_rng(0).normal(size=(6, 128))
    random = np.random.default_rng(seed)
    rows = random.normal(2, 0.2, (objects, 1, 128))
    rows = rows + random.normal(0, 0.2, (objects, 6, 6)) @ lights
    return unit(rows + random.normal(0, 0.03, rows.shape)).reshape(-1, 128)


def test_exposures_of_one_object_are_one_group_though_other_objects_lie_as_near():
    found = [clipsel.score(exposures(40, s), exposures(40, s + 9), k=64).overall[0] for s in (1, 2)]
    assert [each.groups for each in found] == approx([80, 80], abs=12)
    assert np.mean([each.fitted.accuracy for each in found]) < 0.62


def test_crowded_items_that_show_no_common_objects_stay_apart():
    """They vary along few axes, so that each has a near neighbour."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(600, 5)) @ random.normal(size=(5, 128))
    rows += random.normal(4, 0.6, rows.shape)
    assert clipsel.score(rows[:300], rows[300:], k=16).overall[0].groups > 500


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
    assert scored.overall[0].groups == 70
    assert scored.results[0].fitted.accuracy < 0.7


@pytest.mark.parametrize("step", [0.008, 0.014, 0.018])
def test_a_chain_of_near_copies_is_one_group(step):
    """Its ends lie far apart, as those of a video do."""
    chain = [cloud(0, 1, seed=7)[0]]
    random = np.random.default_rng(0)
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
    assert found.copies == 0
    assert found.groups > 990


def test_known_groups_stay_together_though_their_rows_look_unrelated(cli):
    """Each group has a mark in one dimension, too faint for the rows to look alike."""
    rows = cloud(0, 240, 0)
    groups = np.repeat(range(24), 10)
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


def kinds(count, seed):
    """Two classes of 12 tight kinds each. Nothing tells the class of a new kind."""
    centres = np.random.default_rng(0).normal(size=(2, 12, 1, 128)) * 1.5 + 2
    noise = np.random.default_rng(seed).normal(size=(2, 12, count, 128))
    return dict(zip("ab", (centres + noise).reshape(2, -1, 128), strict=True))


def test_kinds_get_both_figures_and_gates_take_the_lower(cli):
    for name, rows in kinds(10, 1).items():
        np.save(f"{name}.npy", rows)
    done = cli("score", "a.npy", "b.npy", "--min-accuracy", 0.8, "--json")
    [found] = done.json["overall"]
    assert done.code == 1
    assert found["groups"] == 24
    assert found["fitted"]["accuracy"] < 0.7
    achieved = accuracy_of("a-vs-b.mask.json", kinds(30, 2))
    assert achieved > 0.9
    assert found["ungrouped_accuracy"] == approx(achieved, abs=0.05)
    text = " ".join(cli("score", "a.npy", "b.npy").out.split())
    assert f"same kinds, expect {found['ungrouped_accuracy']:.1%}" in text
    assert f"new scenes or subjects, expect {found['fitted']['accuracy']:.1%}" in text


def test_classes_that_the_test_tells_apart_are_not_indistinguishable():
    assert clipsel.score(kinds(10, 1)).overall[0].verdict == "same groups only"
    tested = clipsel.score(kinds(10, 1), test=kinds(5, 2))
    assert (tested.overall[0].verdict, tested.test.disagrees) == ("no difference", False)


def test_views_give_no_confidence_about_new_scenes():
    mask = clipsel.score(views(0), views(1)).mask
    answers = clipsel.compare(views(0, seed=1), mask=mask).answers
    assert np.mean([each.probability for each in answers]) < 0.65


def test_two_scenes_a_class_claim_no_skill():
    found = [clipsel.score(views(0, 2, seed=s), views(1, 2, seed=s)).overall[0] for s in range(6)]
    assert {(each.verdict, each.groups) for each in found} == {("same groups only", 4)}


def test_a_class_that_is_one_scene_is_pointed_out(cli):
    np.save("scene.npy", views(0, 1, count=12))
    np.save("others.npy", cloud(1, 30, 0, 128))
    assert "All examples of scene look alike" in cli("score", "scene.npy", "others.npy").out


def test_twins_with_different_labels_are_no_copies():
    """As in 'was resolved' and 'was not resolved'."""
    done = cloud(0, 40, 0)
    still_open = unit(done + 0.05 * np.eye(64, dtype="f4")[0])
    [found] = clipsel.score(done, still_open).overall
    assert (found.conflicts, found.copies, found.evaluated, found.groups) == ([], 0, 80, 40)
    assert found.before.separation == approx(0, abs=0.01)


@pytest.mark.parametrize("named", [True, False])
def test_a_class_that_is_left_out_does_not_turn_grouping_off(named):
    rows = np.concatenate([*(views(c, 10) for c in range(12)), cloud(12, 3, 0, 128)])
    columns = {"group": np.arange(483) // 4} if named else {}
    np.savez("v.npz", embeddings=rows, labels=np.arange(483) // 40, **columns)
    [found] = clipsel.score("v.npz").overall
    assert len(found.classes) == 12
    assert found.fitted.accuracy < 0.2


def test_known_groups_are_joined_with_those_found():
    rows = np.concatenate([views(0), views(1)])
    np.savez("v.npz", embeddings=rows, labels=np.arange(160) // 80, group=np.arange(160) // 2)
    assert clipsel.score("v.npz").overall[0].groups == 40


def test_a_flood_in_a_sampled_stream_does_not_reach_the_mask(monkeypatch):
    monkeypatch.setattr("clipsel.fit.accumulator.SAMPLE_ROWS", 3000)
    flood = cloud(1, 1, seed=3) + np.random.default_rng(0).normal(0, 1e-3, (2000, 64))
    scored = clipsel.score({"a": np.concatenate([cloud(0, 400), flood]), "b": cloud(1, 400)})
    achieved = accuracy_of(scored.mask, {c: cloud(n, 3000, seed=1) for n, c in enumerate("ab")})
    assert scored.overall[0].sampled
    assert scored.overall[0].fitted.accuracy == approx(achieved, abs=0.025)
    assert scored.mask.examples["vector"].means["a"] == approx(cloud(0, 400).mean(0), abs=0.01)


def test_every_test_row_that_repeats_an_example_is_counted(monkeypatch):
    monkeypatch.setattr("clipsel.fit.accumulator.SAMPLE_ROWS", 200)
    a, b = cloud(0, 900), cloud(1, 900)
    test = {
        "a": np.concatenate([a[:150], cloud(0, 40, seed=1)]),
        "b": np.concatenate([b[:45], a[-5:]]),
    }
    assert clipsel.score({"a": a, "b": b}, test=test).test.leak_count == 200


def test_a_test_row_that_shares_a_known_group_is_a_leak():
    for name, seed, first in (("train", 0, 0), ("test", 1, 37)):
        rows = np.concatenate([cloud(c, 40, seed=seed) for c in (0, 1)])
        groups = first + np.arange(80) // 2
        np.savez(f"{name}.npz", embeddings=rows, labels=np.arange(80) // 40, group=groups)
    assert clipsel.score("train.npz", test="test.npz").test.leak_count == 6


@given(
    st.lists(st.lists(st.integers(1, 5), min_size=1, max_size=4), min_size=2, max_size=3),
    st.booleans(),
    st.booleans(),
)
@example([[1, 3], [1, 3]], False, True)
def test_any_mix_of_scenes_gets_finite_figures_or_a_refusal(sizes, spanning, shared):
    classes = {}
    for label, own in enumerate(sizes):
        scenes = cloud(0 if spanning else label, len(own), 0, 24).repeat(own, axis=0)
        classes[str(label)] = scenes + np.random.default_rng(label).normal(0, 0.03, scenes.shape)
    try:
        [found] = clipsel.score(classes, shared=shared).overall
    except clipsel.InputError as error:
        assert "at least 4" in str(error)
    else:
        assert np.isfinite([found.fitted.log_loss, found.after.separation, found.fitted.auc]).all()
        assert found.fitted.log_loss < 30


def test_a_few_groups_that_are_all_answered_rightly_also_get_the_figure_for_their_kinds():
    [found] = clipsel.score(views(0, 3, 4, count=12), views(1, 3, 4, count=12)).overall
    assert (found.groups, found.fitted.accuracy, found.ungrouped_accuracy) == (6, 1, 1)


def test_a_wrong_label_is_named_where_only_the_number_of_groups_leaves_doubt(cli):
    np.save("a.npy", np.concatenate([views(0, 3, 4, count=12), cloud(1, 1, 4, 128, seed=5)]))
    np.save("b.npy", views(1, 3, 4, count=12))
    done = cli("score", "a.npy", "b.npy")
    assert "cannot show that it beats chance" in done.out
    assert "may be wrong: a.npy:36" in done.out


def test_the_items_of_a_tight_class_are_no_copies_of_each_other():
    tight = np.concatenate([cloud(1, 3), cloud(1, 1, seed=1) + cloud(2, 40, 0) * 0.2])
    assert clipsel.score(cloud(0), tight).overall[0].copies == 0
