from pathlib import Path

import numpy as np
from PIL import Image

from clipsel.fit.summary import confused_pairs
from tests.helpers import cloud, examples_of, picture_folder


def test_texts_are_explained_by_their_own_words(cli, tiny):
    random = np.random.default_rng(0)
    filler = ["my", "card", "is", "late", "why", "the", "bank", "today", "was", "not"]
    for name in ("refund", "transfer"):
        lines = [" ".join(random.permutation([name, *random.choice(filler, 6)])) for _ in range(30)]
        Path(f"{name}.txt").write_text("\n".join(lines))
    arguments = "explain", "refund.txt", "transfer.txt", "--model", tiny, "--words", "bank"
    found = cli(*arguments, "--json").json
    [pair] = found["pairs"]
    assert (found["format"], found["shortcuts"]) == ("clipsel.explain/1", [])
    assert [(words[0]["word"], words[0]["auc"]) for words in pair["words"].values()] == [
        ("refund", 1),
        ("transfer", 1),
    ]
    text = cli(*arguments).out
    assert "refund: refund 1.00" in text
    assert "(could be chance)" in text


def test_a_shortcut_is_put_as_a_question(cli, tiny):
    picture_folder("a", (200, 120, 40), 16)
    for path in picture_folder("b", (200, 120, 40), 16, first=20).iterdir():
        Image.open(path).convert("L").save(path)
    found = cli("explain", "a", "b", "--model", tiny, "--json").json
    assert "colour" in [each["kind"] for each in found["shortcuts"]]
    assert "is this a shortcut?" in cli("explain", "a", "b", "--model", tiny).out


def test_bare_vectors_say_what_they_need(cli, vectors):
    assert cli("explain", *vectors).refused("--model")


def test_of_many_classes_the_most_confused_pair_comes_first():
    classes = {name: cloud(c, 30, 0.5 if name in "xz" else 3) for c, name in enumerate("wxyz")}
    assert confused_pairs(examples_of(classes), 0)[0] == ("x", "z")
