"""Pictures in memory, an encoder that remembers nothing, and files that change under a run."""

import io
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import clipsel
from clipsel.api.space import EmbeddingSpace
from clipsel.decoding.texts import MAX_CHARACTERS, read_lines, read_text
from clipsel.encoders import engines, tower
from clipsel.items import Item
from clipsel.log import RunLog
from clipsel.settings import Settings
from tests.helpers import scene


def encoder_of(model, **options):
    return EmbeddingSpace([], Settings(model=model), RunLog(), embeds=True, **options)


def vectors(encoder, pictures):
    items = [Item("", "", "image", picture=picture) for picture in pictures]
    return np.array([each.vector for each in encoder.encode(items, RunLog())])


def everything_stored():
    with closing(sqlite3.connect(".cache/vectors-1.sqlite")) as database:
        rows = [row for row in database.iterdump() if b"engines".hex().upper() not in row]
    return rows, sorted(Path().rglob("*"))


@pytest.mark.parametrize("remember", [True, False])
def test_bytes_and_images_embed_like_their_files(tiny, folders, remember):
    paths = sorted(folders[0].iterdir())
    encoder = encoder_of(tiny, remember=remember)
    in_memory = [vectors(encoder, map(read, paths)) for read in (Path.read_bytes, Image.open)]
    clipsel.cache_clear()
    for found in in_memory:
        assert found == pytest.approx(clipsel.embed("red", model=tiny).batch.vectors, abs=1e-4)


def test_an_image_is_cached_by_what_it_shows(tiny):
    indexed = scene().quantize()
    recoloured = indexed.copy()
    turned = indexed.copy()
    recoloured.putpalette(indexed.getpalette()[::-1])
    turned.getexif()[0x0112] = 3
    turned.info["exif"] = turned.getexif().tobytes()
    reshaped = Image.frombytes("RGB", (64, 96), scene().tobytes())
    found = vectors(encoder_of(tiny), [indexed, recoloured, turned, reshaped, scene()])
    assert len(np.unique(found, axis=0)) == clipsel.cache_info().vectors == 4


def test_a_picture_in_memory_that_cannot_be_read(tiny):
    file = io.BytesIO()
    scene().save(file, "PNG")
    pictures = [b"", Image.open(io.BytesIO(file.getvalue()[:150])), Image.new("RGB", (0, 0))]
    found = encoder_of(tiny).encode([Item("", "", "image", picture=p) for p in pictures], RunLog())
    assert [reason.split()[0] for reason in found] == ["not", "damaged", "damaged"]


def test_threads_share_an_encoder_that_loads_once_and_stores_nothing(tiny, folders, monkeypatch):
    monkeypatch.setattr("clipsel.encoders.cache._SETTLED_NANOSECONDS", 0)
    items = [Item("", "", "image", path=str(path)) for path in sorted(folders[0].iterdir())]
    items += [Item("", "", "text", text=f"text {number}") for number in range(6)]
    made = []
    real = engines.Engine.start
    monkeypatch.setattr(engines.Engine, "start", lambda *given: made.append(1) or real(*given))
    encoder = encoder_of(tiny, remember=False)
    before = everything_stored()
    with ThreadPoolExecutor(12) as pool:
        found = list(pool.map(lambda item: encoder.encode([item], RunLog())[0].vector, items * 4))
    assert made == [1, 1]
    assert everything_stored() == before
    expected = [each.vector for each in encoder_of(tiny).encode(items, RunLog())]
    assert np.array(found) == pytest.approx(np.array(expected * 4), abs=1e-4)


@pytest.mark.parametrize("deleted", [False, True])
def test_twins_do_not_share_the_fate_of_a_file_that_changes(tiny, monkeypatch, deleted):
    Path("twins").mkdir()
    for name in "abc":
        scene(0).save(f"twins/{name}.png")
    real = tower.encode

    def changing(*arguments):
        Path("twins/a.png").unlink(missing_ok=True) if deleted else scene(1).save("twins/a.png")
        return real(*arguments)

    expected = vectors(encoder_of(tiny, remember=False), [scene(1), scene(0), scene(0)])
    monkeypatch.setattr(tower, "encode", changing)
    for skipped in (["twins/a.png"] if deleted else [], []):  # and again, from the cache
        found = clipsel.embed("twins", model=tiny)
        assert [skip.item for skip in found.skipped] == skipped
        assert found.batch.vectors == pytest.approx(expected[deleted:], abs=1e-4)


def test_spaces_hide_nothing_of_a_text():
    Path("t.txt").write_text(f"a{' ' * 3 * MAX_CHARACTERS}cat\nnext")
    assert read_text("t.txt") == "a cat next"
    assert list(read_lines("t.txt")) == [(1, "a cat"), (2, "next")]


def test_a_text_that_is_cut_on_reading_is_truncated(tiny):
    text = "&amp;" + "amp;" * MAX_CHARACTERS + " cat"  # cleaning leaves a token or so
    Path("folder").mkdir()
    Path("folder/a.txt").write_text(text)
    Path("t.txt").write_text(f"short\n{text}")
    for _ in range(2):
        assert clipsel.embed("folder", "t.txt", model=tiny).truncated == ["folder/a.txt", "t.txt:2"]
