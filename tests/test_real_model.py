"""OpenAI's ViT-B/32, through the installed command."""

import os
import socket
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.helpers import SAMPLES, installed, stock_vectors

pytestmark = pytest.mark.real_model


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("real")


@pytest.fixture(autouse=True)
def prepared_once(workplace, shared_cache, monkeypatch):
    monkeypatch.setenv("CLIPSEL_CACHE_DIR", str(shared_cache))


def exported(*arguments):
    done = installed("embed", *arguments, "-o", "v.npz")
    assert (done.code, done.err) == (0, "")
    return np.load("v.npz")["embeddings"]


def test_score_then_compare():
    done = installed("score", SAMPLES / "clothes", "--json", "--min-accuracy", 0.8)
    assert (done.code, done.err) == (0, "")
    [result] = done.json["results"]
    assert result["after"]["separation"] > 3 * result["before"]["separation"]
    answers = installed(
        "compare", SAMPLES / "queries/clothes", "-m", done.json["mask"], "--json"
    ).json["answers"]
    assert sum(a["answer"] == Path(a["item"]).parent.name for a in answers) >= 6


def test_words_and_sentences():
    answers = installed(
        "compare", SAMPLES / "queries/pets", "-l", "kitten", "-l", "puppy", "--json"
    ).json["answers"]
    assert [a["answer"] for a in answers] == ["puppy", "kitten"]
    assert (
        installed(
            "compare", "-t", "it purrs", "-e", SAMPLES / "sentences", "--expect", "kitten"
        ).code
        == 0
    )


def test_vectors_match_stock_open_clip():
    Path("plain").mkdir()
    for index, path in enumerate(sorted(SAMPLES.glob("pets/*/*"))[::2]):
        drawing = Image.open(path).resize((1203, 999) if index % 2 else (301, 411))
        ground = Image.new("RGB", drawing.size, "white")
        ground.paste(drawing, mask=drawing)
        ground.save(f"plain/{index}.jpg")
    sentences = SAMPLES / "sentences/puppy.txt"
    name = "ViT-B-32-quickgelu"
    expected = np.concatenate(
        [
            stock_vectors(name, sorted(Path("plain").iterdir()), tag="openai"),
            stock_vectors(name, texts=sentences.read_text().splitlines(), tag="openai"),
        ]
    )
    assert (exported("plain", sentences, "--precision", "fp32") * expected).sum(1).min() > 0.99999
    default = (exported("plain", sentences) * expected).sum(1)
    assert min(default[:10].mean(), default[10:].mean()) > 0.998
    assert default.min() > 0.99


def test_awkward_files_embed_like_their_twins():
    drawing = Image.open(SAMPLES / "queries/pets/kitten_gerald_g._01.png")
    plain = Image.new("RGB", drawing.size, "white")
    exif = Image.Exif()
    plain.paste(drawing, mask=drawing)
    exif[0x0112] = 6
    plain.save("plain.png")
    plain.convert("L").save("grey.png")
    plain.rotate(90, expand=True).save("turned.png", exif=exif)
    plain.convert("CMYK").save("cmyk.tif")
    drawing.save("clear.png")
    Image.fromarray(np.array(plain.convert("L"), np.uint16) * 257).save("deep.png")
    vectors = exported("plain.png", "turned.png", "cmyk.tif", "clear.png", "grey.png", "deep.png")
    assert (vectors[1:4] @ vectors[0]).min() > 0.99
    assert vectors[4] @ vectors[5] > 0.99


def test_downloaded_weights_need_no_request(tmp_path):
    exported(SAMPLES / "queries/pets")
    with socket.create_server(("127.0.0.1", 0)) as hub:
        hub.setblocking(False)
        elsewhere = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}",
            "CLIPSEL_CACHE_DIR": str(tmp_path / "new"),
        }
        done = installed(
            "embed",
            SAMPLES / "queries/pets",
            "-o",
            "v.npy",
            env=os.environ | elsewhere,
            timeout=300,
        )
        assert done.code == 0
        with pytest.raises(BlockingIOError):
            hub.accept()


def test_find_suggests_the_text_model_for_texts_alone(cli):
    texts = SAMPLES / "sentences"
    pets = SAMPLES / "queries/pets"
    assert "--model text" in cli("find", texts, "--label", "cat").err
    assert "--model text" not in cli("find", pets, "--label", "cat").err
