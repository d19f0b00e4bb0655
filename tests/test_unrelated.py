"""Items that lie outside all the classes."""

import json
from pathlib import Path

import numpy as np
import pytest

import clipsel
from clipsel.predict.novelty import Background, WhitenedCosine
from tests.helpers import cloud, clouds, unit

ALIENS = unit(cloud(9, 50, 0) * np.where(np.arange(64) < 16, -1, 1)).astype(np.float32)


def share_unrelated(rows, **grounds):
    answers = clipsel.compare(rows.reshape(-1, rows.shape[-1]), **grounds).answers
    return np.mean([each.answer == "unrelated" for each in answers])


@pytest.mark.parametrize("count", [2, 4, 8, 90])
def test_other_kinds_are_turned_away_and_true_items_are_not(count):
    examples = {"a": cloud(0, count), "b": cloud(1, count)}
    assert share_unrelated(ALIENS, examples=examples) == 1
    assert share_unrelated(cloud(0, 1000, seed=1), examples=examples) <= 0.01


def test_the_answer_keeps_the_nearest_class_and_can_be_forced(cli, mask):
    np.save("q.npy", ALIENS[:3])
    found = cli("compare", "q.npy", "-m", mask, "--json", "--min-probability", 1).json
    assert found["tally"] == {"a": 0, "b": 0, "undecided": 0, "unrelated": 3}
    forced = cli("compare", "q.npy", "-m", mask, "--json", "--force-choice").json["answers"]
    assert [a["nearest"] for a in found["answers"]] == [a["answer"] for a in forced]
    assert "%" not in cli("compare", "q.npy", "-m", mask).out
    assert cli("compare", "q.npy", "-m", mask, "--expect", forced[0]["answer"]).code == 1
    assert cli("compare", "q.npy", "-m", mask, "--expect", "unrelated").code == 0


def test_a_class_of_everything_else_keeps_its_items_and_widens_no_other():
    def anything(seed):
        return unit(np.random.default_rng(seed).normal(size=(60, 64)))

    mask = clipsel.score({"a": cloud(0), "b": cloud(1), "else": anything(0)}).mask
    radii = mask.examples["vector"].radii
    assert share_unrelated(anything(1), mask=mask) == 0
    assert radii["a"] == pytest.approx(
        clipsel.score({"a": cloud(0), "b": cloud(1)}).mask.examples["vector"].radii["a"], abs=0.02
    )


def test_the_radius_is_measured_from_other_scenes():
    def scenes(label, seed):
        rows = cloud(label, 4, seed=seed).repeat(6, axis=0)
        return rows + np.random.default_rng(seed).normal(0, 0.015, rows.shape)

    radius = (
        clipsel.score({"a": scenes(0, 0), "b": scenes(1, 0)}).mask.examples["vector"].radii["a"]
    )
    apart = clipsel.score({"a": cloud(0, 4), "b": cloud(1, 4)}).mask.examples["vector"].radii["a"]
    assert radius == pytest.approx(apart, abs=0.06)


def test_a_format_1_mask_gets_a_radius(mask):
    old = json.loads(Path(mask).read_text()) | {"format": "clipsel.mask/1"}
    del old["examples"]["vector"]["radii"], old["selections"][0]["rule"]
    Path("old.json").write_text(json.dumps(old))
    assert share_unrelated(ALIENS, mask="old.json") == 1
    assert share_unrelated(cloud(1, 1000, seed=1), mask="old.json") == 0


@pytest.mark.parametrize("shared", [False, True])
def test_the_winner_is_the_most_probable_class(shared):
    mask = clipsel.score(clouds(10), shared=shared).mask
    rows = np.random.default_rng(0).normal(size=(500, 64))
    answers = clipsel.compare(rows, mask=mask).answers
    assert all(a.probability >= max(0.1, a.runner_up_probability) for a in answers)
    assert all(a.nearest != a.runner_up for a in answers)


def test_label_next_passes_over_unrelated_items(mask):
    [selection] = clipsel.Mask.load(mask).selections
    aliens = ALIENS.copy()
    aliens[:, selection.dimensions] = cloud(2, 50, 0)[:, selection.dimensions]
    aliens[:, np.setdiff1d(range(64), selection.dimensions)] = -0.12
    found = clipsel.compare(np.concatenate([aliens, cloud(0, 20, 2)]), mask=mask, label_next=5)
    assert [int(each.item.rpartition(":")[2]) >= 50 for each in found.label_next] == [True] * 5


def test_with_words_alone_only_a_picture_that_fits_worse_than_most_words_is_unrelated():
    axes = np.eye(12, dtype=np.float32)
    novelty = Background(labels=axes[:2], words=axes[2:])
    subject = np.full(12, 0.2, np.float32) + 0.1 * axes[5]
    rows = np.stack([subject + 0.05 * axes[0], subject, subject - 0.05 * (axes[0] + axes[1])])
    assert novelty.is_unrelated(rows).tolist() == [False, False, True]


def test_each_class_has_its_own_radius():
    """A wide class must not let in what lies just outside a tight one."""
    random = np.random.default_rng(0)
    centre = np.eye(64)[0]

    def around(middle, spread):
        return middle + random.normal(0, spread, (40, 64))

    mask = clipsel.score({"tight": around(centre, 0.02), "wide": around(-centre, 0.1)}).mask
    assert {a.answer for a in clipsel.compare(around(centre, 0.08), mask=mask).answers} == {
        "unrelated"
    }
    assert {a.answer for a in clipsel.compare(around(-centre, 0.08), mask=mask).answers} == {"wide"}


def phrased(classes, count, seed):
    """Classes whose items vary most along a few shared axes, as texts do by their phrasing."""
    fixed = np.random.default_rng(0)
    random = np.random.default_rng(seed)
    means = fixed.normal(1, 0.5, (200, 1, 128))[classes]
    styles = fixed.normal(size=(6, 128))
    shape = len(classes), count
    return (
        means + random.normal(0, 0.35, (*shape, 6)) @ styles + random.normal(0, 0.3, (*shape, 128))
    )


@pytest.mark.parametrize("classes", [15, 100])
def test_out_of_scope_items_are_caught_however_many_classes_there_are(classes):
    train = dict(zip(map(str, range(classes)), phrased(range(classes), 16, 1), strict=True))
    clipsel.score(train, k=16, output="m.json")
    assert share_unrelated(phrased(range(classes), 3000 // classes, 2), mask="m.json") < 0.012
    assert share_unrelated(phrased(range(100, 200), 5, 3), mask="m.json") > 0.8


def test_a_rare_and_loose_class_is_not_turned_away_for_the_common_one():
    def drawn(label, count, seed):
        return cloud(label, count, 3, seed=seed) + np.random.default_rng(seed).normal(
            0, 0.05 * label, (count, 64)
        )

    mask = clipsel.score({"common": drawn(0, 3000, 0), "rare": drawn(1, 20, 0)}).mask
    assert share_unrelated(drawn(1, 500, 1), mask=mask) < 0.02


def in_a_cone(classes, count, seed, strongest=0.6):
    """Texts as CLIP sees them: a weak topic near the cone's axis, or a strong one far from it."""
    topics = unit(np.random.default_rng(0).normal(size=(200, 1, 128)))[classes]
    random = np.random.default_rng(seed)
    shape = len(classes), count
    own = topics + random.normal(0, 0.08, (*shape, 128))
    return unit(np.eye(128)[0] + random.uniform(0.2, strongest, (*shape, 1)) * own)


@pytest.fixture
def cone_mask():
    train = dict(zip(map(str, range(60)), in_a_cone(range(60), 16, 1), strict=True))
    clipsel.score(train, k=16, output="cone.json")
    return Path("cone.json")


def test_in_a_narrow_cone_bland_items_of_no_class_are_caught(cone_mask):
    assert share_unrelated(in_a_cone(range(60), 50, 2), mask=cone_mask) < 0.012
    assert share_unrelated(in_a_cone(range(100, 200), 5, 3, strongest=0.3), mask=cone_mask) > 0.6


def test_a_centred_bound_is_not_stored_where_an_older_reader_would_misread_it(cone_mask):
    stored = json.loads(cone_mask.read_text())["examples"]["vector"]
    assert stored["centred"].keys() == {"axes", "least_cosine", "origin"}
    assert stored.get("whitened") is None


def test_vectors_that_fill_the_sphere_are_not_centred():
    classes = clouds(20, spread=20)
    summary = clipsel.score(classes, k=16).mask.examples["vector"]
    assert summary.centred is None
    assert summary.whitened is not None


def test_the_centred_cosine_is_that_of_the_moved_and_whitened_rows():
    random = np.random.default_rng(0)
    rows = unit(random.normal(1, 1, (50, 24)))
    centres = random.normal(0.1, 0.1, (5, 24))
    axes = random.normal(0, 0.1, (24, 3))
    origin = centres.mean(0) * 0.8
    whitening = np.eye(24) - axes @ axes.T
    expected = unit((rows - origin) @ whitening) @ unit((centres - origin) @ whitening).T
    found = WhitenedCosine(centres, axes, least_cosine=0, origin=origin).cosines(rows)
    assert found == pytest.approx(expected.max(1), abs=1e-6)


def test_an_origin_of_another_width_is_refused(cone_mask):
    document = json.loads(cone_mask.read_text())
    document["examples"]["vector"]["centred"]["origin"].pop()
    cone_mask.write_text(json.dumps(document))
    with pytest.raises(clipsel.InputError, match="origin"):
        clipsel.Mask.load(cone_mask)
