from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import clipsel
from tests.helpers import cloud, picture_folder, views


def test_a_shift_is_found_with_its_dimensions(cli):
    np.save("old.npy", cloud(2, 100, 0))
    np.save("new.npy", cloud(2, 100, 1.2, seed=1))
    done = cli("drift", "old.npy", "new.npy", "--json")
    assert (done.code, done.json["format"], done.json["p_value"]) == (1, "clipsel.drift/1", 0.001)
    assert {each["dimension"] for each in done.json["dimensions"][:4]} == {8, 9, 10, 11}
    assert cli("drift", "old.npy", "new.npy", "--json").out == done.out
    ignored = cli("drift", "old.npy", "new.npy", "--min-effect", 2 * done.json["effect"])
    assert ignored.code == 0
    assert "--min-effect" in ignored.out


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_drift_does_not_pass_on_files_that_it_could_not_read(cli, tiny, content):
    for side in ("old", "new"):
        Path(side).mkdir()
        for number in range(12):
            pixels = np.random.default_rng([number, side == "new"]).integers(256, size=(8, 8, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(f"{side}/{number}.png")
    Path("new/note.txt").write_text("no picture")
    arguments = "drift", "old", "new", "--model", tiny, "--modality", "image", "--json"
    assert cli(*arguments).code == 0

    Path("new/lost.png").write_bytes(content)
    done = cli(*arguments)
    assert done.code == 1
    assert not done.json["drift"]
    assert "lost.png" in done.json["failed_gates"][0]


@pytest.mark.parametrize("sizes", [(30, 30), (60, 8), (8, 60)])
def test_p_values_are_uniform_without_drift(sizes):
    found = np.array(
        [
            clipsel.drift(*(cloud(side, n, 0, 16, seed) for side, n in enumerate(sizes))).p_value
            for seed in range(100)
        ]
    )
    assert (found <= 0.05).mean() <= 0.11
    assert 0.4 < found.mean() < 0.6


def test_an_admixture_is_named():
    found = clipsel.drift(cloud(0, 200, 0), np.concatenate([cloud(1, 180, 0), cloud(2, 20, 3)]))
    assert found.drift
    assert all(int(each.item.rpartition(":")[2]) >= 180 for each in found.items[:10])


def test_a_mask_limits_the_test_to_its_dimensions():
    mask = clipsel.score(cloud(0, gap=3), cloud(1, gap=3), k=8, select="top").mask
    reference, new = cloud(0, 200, 0), cloud(1, 200, 0)
    new[:, 40:44] *= -1
    assert clipsel.drift(reference, new).drift
    found = clipsel.drift(reference, new, mask=mask)
    assert (found.drift, found.width) == (False, 8)


def test_stray_copies_are_not_drift_and_a_flood_is():
    reference, new = cloud(0, 100, 0), cloud(1, 100, 0)
    assert not clipsel.drift(reference, reference).drift
    assert not clipsel.drift(reference, new.repeat(3, axis=0)).drift
    new[70:] = new[0]
    assert clipsel.drift(reference, new).drift


def test_too_few_items_to_ever_show_drift_are_refused():
    with pytest.raises(clipsel.InputError, match="too few"):
        clipsel.drift(cloud(0, 4), cloud(1, 4, 9))


def test_pictures_and_one_modality(cli, tiny):
    picture_folder("old", (200, 0, 0), 10)
    picture_folder("new", (0, 0, 200), 10)
    Path("new/caption.txt").write_text("blue")
    assert cli("drift", "old", "new", "--model", tiny).refused("one modality")
    done = cli("drift", "old", "new", "--model", tiny, "--modality", "image")
    assert done.code == 1
    assert done.out.splitlines()[-1].startswith("Drift")


def test_views_of_one_scene_are_shuffled_together():
    alarms = [
        clipsel.drift(views(0, seed=seed), views(1, seed=seed), alpha=0.05).drift
        for seed in range(30)
    ]
    assert sum(alarms) <= 4
    assert clipsel.drift(views(0), views(1)).tested == [20, 20]
    assert clipsel.drift(views(0), views(1, gap=3)).drift


def test_a_placeholder_on_both_sides_is_no_drift_and_on_one_it_is():
    def side(label, copies, seed):
        return np.concatenate([cloud(label, 400, 0, seed=seed), (-cloud(5, 1)).repeat(copies, 0)])

    assert sum(clipsel.drift(side(0, 20, seed), side(1, 22, seed)).drift for seed in range(8)) == 0
    assert clipsel.drift(side(0, 0, 0), side(1, 20, 0)).drift


def test_the_first_line_keeps_one_order(cli):
    np.save("old.npy", cloud(0, 50).repeat(2, 0))
    np.save("new.npy", cloud(0, 30, seed=1))
    line = cli("drift", "old.npy", "new.npy").out.splitlines()[0]
    assert line.startswith("old.npy (100) and then new.npy (30)")
    assert "Tested 50 and 30" in line


def test_drift_says_what_changed(cli, tiny):
    picture_folder("old", (200, 200, 200), 20)
    for path in picture_folder("new", (200, 200, 200), 20, first=20).iterdir():
        Image.open(path).point(lambda level: level // 3).save(path)
    done = cli("drift", "old", "new", "--model", tiny, "--json")
    assert done.code == 1
    assert "darker" in done.json["changes"]


def test_items_that_stand_on_both_sides_hide_no_change_in_the_others():
    """Shuffled freely, the twins would add noise that the real split cannot have."""
    kept = cloud(0, 200, gap=0)
    found = clipsel.drift(
        np.concatenate([kept, cloud(0, 20, gap=0, seed=1)]),
        np.concatenate([kept, cloud(0, 20, gap=1.5, seed=2)]),
    )
    assert found.drift


@pytest.mark.parametrize("gap", [0, 1.5])
def test_a_folder_that_grows_or_shrinks_is_judged_by_what_it_gained_or_lost(gap):
    old = cloud(0, 100, 0)
    grown = np.concatenate([old, cloud(2, 30, gap)])
    assert clipsel.drift(old, grown).drift == clipsel.drift(grown, old).drift == bool(gap)


def test_a_growing_folder_gives_no_false_alarms_and_a_small_gain_has_a_small_effect():
    def grown(seed, count, gap):
        old = cloud(0, 100, 0, 16, seed)
        return clipsel.drift(old, np.concatenate([old, cloud(2, count, gap, 16, seed)]))

    assert sum(grown(seed, 1 + seed % 20, 0).p_value <= 0.05 for seed in range(60)) <= 7
    assert 0 < 5 * grown(0, 10, 3).effect < grown(0, 100, 3).effect


def test_new_items_beside_other_views_of_the_old_scenes_are_drift():
    scenes = views(0, 60)
    assert clipsel.drift(scenes[::2], np.concatenate([scenes[1::2], cloud(2, 40, 3, 128)])).drift
    assert not clipsel.drift(scenes[::2], scenes[1::2]).drift


def test_one_new_scene_that_fills_half_the_data_is_drift():
    new = np.concatenate([cloud(1, 30, 0, 128), views(2, 1, count=30)])
    assert clipsel.drift(cloud(0, 30, 0, 128), new).drift


def test_popular_items_of_their_own_kind_on_both_sides_are_no_drift():
    popular = cloud(3, 40, 3)
    sides = (
        [np.concatenate([cloud(n, 90 + 10 * n, 0, seed=s), popular]) for n in (0, 1)]
        for s in range(10)
    )
    assert sum(clipsel.drift(*both).drift for both in sides) <= 1


def test_a_long_scene_among_short_ones_is_one_draw():
    assert not clipsel.drift(
        views(0, 60), np.concatenate([views(1, 60), views(2, 1, count=30)])
    ).drift
