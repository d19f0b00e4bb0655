"""What the first pipeline stored: its identities still hold, and only its right vectors."""

import base64
import hashlib
import json
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from PIL import Image
from safetensors.torch import load_file

import clipsel
from clipsel.encoders.cache import Cache
from tests.drawing import ring, saved
from tests.helpers import TINY, save_model, scene

PLANTED = np.eye(48, dtype="<f4")[0]
PREPROCESS = {
    "size": [32, 32],
    "mean": [0.48145466, 0.4578275, 0.40821073],
    "std": [0.26862954, 0.26130258, 0.27577711],
    "interpolation": "bicubic",
    "resize_mode": "shortest",
    "fill_color": 0,
}


def former_fingerprint(name):
    [weights] = Path(name.removeprefix("local-dir:")).glob("*model.*")
    digest = base64.b64encode(hashlib.sha256(weights.read_bytes()).digest()).decode()
    identity = json.dumps([TINY, PREPROCESS, [digest]], sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(identity.encode()).hexdigest()


def plant(name, modality, content, cut=False):
    Cache().card(name)  # makes the tables
    space = f"{former_fingerprint(name)[:32]}/{modality}/cpu/auto/1"
    vector = PLANTED.tobytes()
    digest = hashlib.sha256(content).digest()
    with closing(sqlite3.connect(".cache/vectors-1.sqlite")) as database, database:
        row = space, digest, vector, cut, zlib.crc32(digest + vector)
        database.execute("INSERT INTO vectors VALUES (?, ?, ?, ?, ?)", row)


def served(source, model):
    return [
        np.array_equal(vector, PLANTED)
        for vector in clipsel.embed(source, model=model, device="cpu").batch.vectors
    ]


def test_only_right_pictures_are_served(tiny):
    deep = Image.fromarray(np.array(scene().convert("L")) * np.uint16(257))
    right = [
        saved(scene(size=(135, 90))),
        saved(ring("black")),
        saved(deep, "TIFF"),
        saved(scene(), "HEIF", thumbnails=[32]),
    ]
    wrong = [
        saved(scene(size=(60, 180))),
        saved(scene(size=(160, 90))),
        saved(ring("white")),
        saved(deep, "TIFF", tiffinfo={262: 0}),
        saved(scene(size=(256, 256)), "HEIF", thumbnails=[128]),
    ]
    Path("all").mkdir()
    for index, content in enumerate(right + wrong):
        Path(f"all/{index}").write_bytes(content)
        plant(tiny, "image", content)
    for _ in range(2):
        assert served("all", tiny) == [True] * 4 + [False] * 5
    assert clipsel.cache_info().vectors == 14  # the right ones were moved, not copied


def test_only_right_texts_are_served(tiny):
    right = ["a cat", "naïve &amp; <b>"]
    wrong = [
        "long " * 50,
        "a <END_OF_TEXT> b",
        "a &lt;end&#95;of_text&gt; b",
        "<\uff45nd_of_text> b",
    ]
    for text in right + wrong:
        plant(tiny, "text", text.encode(), cut=text.startswith("long"))
    Path("t.txt").write_text("\n".join(right + wrong), encoding="utf-8")
    assert served("t.txt", tiny) == [True] * 2 + [False] * 4


@pytest.mark.parametrize(
    ("tokenizer", "other_activation", "expected"),
    [("roberta-base", False, False), ("timm/ViT-B-16-SigLIP", False, True), ("", True, False)],
)
def test_no_vector_of_a_model_that_may_have_loaded_wrongly(
    tiny, tokenizer, other_activation, expected
):
    from clipsel.encoders.cached_encoder import CachedEncoder
    from clipsel.settings import Settings

    class Refusing:
        def encode(self, modality, contents):
            yield {0: "not cached"}

    plant(tiny, "text", b"a cat")
    card = replace(Cache().card(tiny), former_activation_differs=other_activation)
    card.text_config["hf_tokenizer_name"] = tokenizer
    *_, outcomes = CachedEncoder(Refusing(), card, Settings(), Cache()).encode("text", ["a cat"])
    assert (outcomes[0] != "not cached") == expected


def test_what_was_made_from_a_bin_file_goes_with_what_is_made_now(tmp_path, folders):
    name = save_model(tmp_path / "m")
    file = Path("m/open_clip_model.safetensors")
    torch.save(load_file(file), "m/open_clip_pytorch_model.bin")
    file.unlink()
    plant(name, "image", Path("red/00.png").read_bytes())
    assert served("red", name) == [True] + [False] * 5

    current = clipsel.embed("red", model=name, output="red.npz").model.fingerprint
    clipsel.embed("blue", model=name, output="blue.npz")
    assert current != former_fingerprint(name)

    def stamp(fingerprint):
        np.savez("old.npz", **dict(np.load("red.npz")) | {"fingerprint": fingerprint})

    stamp(former_fingerprint(name))
    Path(".cache/vectors-1.sqlite").unlink()
    assert clipsel.embed("old.npz", "blue.npz").count == 12
    assert clipsel.embed("old.npz", "blue").count == 12
    stamp("0" * 64)
    with pytest.raises(clipsel.InputError, match="two models"):
        clipsel.embed("old.npz", "blue.npz")
