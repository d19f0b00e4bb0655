"""clipsel.load, as a service uses it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pytest import approx

import clipsel
from tests.helpers import cloud, picture_folder


@pytest.fixture
def both(tiny, folders):
    """A mask for pictures and texts."""
    for folder in folders:
        for index in range(6):
            (folder / f"{index}.txt").write_text(f"{folder} {folder} thing {index}")
    return clipsel.score(*folders, model=tiny).mask


def test_paths_images_bytes_and_texts_get_the_answers_of_compare(both):
    [path] = picture_folder("new", (30, 30, 220), 1, first=9).iterdir()
    picture, text = clipsel.compare(path, texts=["red red new"], mask=both).answers
    items = [path, str(path), Image.open(path), path.read_bytes()]
    answers = clipsel.load(both).predict(items, texts="red red new")
    assert [each.answer for each in answers] == [picture.answer] * 4 + [text.answer]
    assert [each.before for each in answers] == [approx(picture.before, abs=1e-4)] * 4 + [
        approx(text.before, abs=1e-4)
    ]
    assert picture.nearest == "blue"


def test_vectors_in_any_form(mask):
    classifier, rows = clipsel.load(mask), cloud(1, 5, 3)
    for given, count in ((rows, 5), (list(rows), 5), (rows.tolist(), 5), (7 * rows[0], 1), ([], 0)):
        assert [each.nearest for each in classifier.predict(given)] == ["b"] * count
    assert classifier.predict(-rows[0])[0].answer == "unrelated"
    assert clipsel.load(mask, force_choice=True).predict(-rows[0])[0].answer in ("a", "b")


def test_threads_share_it_and_nothing_about_the_items_reaches_the_disk(both):
    paths = sorted(picture_folder("secret", (30, 30, 220), 16, first=20).iterdir())
    classifier, stored = clipsel.load(both), clipsel.cache_info().vectors
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda path: classifier.predict(path, texts=str(path)), paths))
    assert together == [classifier.predict(path, texts=str(path)) for path in paths]
    assert clipsel.cache_info().vectors == stored
    assert not any(b"secret" in path.read_bytes() for path in Path(".cache").glob("*.sqlite*"))


@pytest.mark.parametrize(
    ("items", "words"),
    [
        (["a small cat"], "texts="),
        ([b"junk"], "cannot read item 0"),
        (np.ones((2, 5)), "48 floats"),
        (np.zeros((2, 48)), "all zeros"),
        ([None], "must be a path"),
    ],
)
def test_an_item_that_cannot_be_read_is_an_error(tiny, folders, items, words):
    with pytest.raises(clipsel.InputError, match=words):
        clipsel.load(clipsel.score(*folders, model=tiny).mask).predict(items)


def test_what_a_service_is_sent_by_mistake_is_an_input_error(both):
    classifier = clipsel.load(both)
    for texts in (["a \ud83d"], [None], [float("nan")], None):
        with pytest.raises(clipsel.InputError, match="a text"):
            classifier.predict(texts=texts)
    picture = Path("red/00.png").read_bytes()
    assert classifier.predict(bytearray(picture)) == classifier.predict(picture)
