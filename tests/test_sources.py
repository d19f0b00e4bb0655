"""Folders and text files as people have them."""

import csv
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import clipsel
from tests.helpers import cloud, picture_folder, scene

LINES = ["a small cat", "café au lait", "猫が好き", "the last line"]


def embedded(source, model):
    found = clipsel.embed(source, model=model)
    return dict(
        zip([item.name for item in found.batch.items], found.batch.vectors, strict=True)
    ), found


def test_every_file_is_used_or_skipped_and_no_vector_shifts(tiny, folders):
    clean, _ = embedded("red", tiny)
    for name in (
        ".DS_Store",
        "._00.png",
        "__MACOSX/x.png",
        "@eaDir/x.png",
        "Thumbs.db",
        ".git/x.png",
    ):
        Path("red", name).parent.mkdir(exist_ok=True)
        Path("red", name).write_bytes(b"clutter")
    Path("red/00a.png").write_bytes(Path("red/00.png").read_bytes()[:100])
    Path("red/01a.jpg").touch()
    Path("red/README.md").write_text("About these")
    Path("red/notes.csv").write_text("a,b")
    Path("red/gone.png").symlink_to("absent")
    Path("red/loop").symlink_to(".")
    Path("red/up").symlink_to("..")
    Path("red/self").symlink_to("self")
    os.mkfifo("red/pipe.png")
    Path("red/deep [1]/日本").mkdir(parents=True)
    extra = ["red/deep [1]/日本/X.JPG", "red/no extension", "red/wrong.gif"]
    for name in extra:
        shutil.copy("red/03.png", name)
    Path("red/linked").symlink_to(picture_folder("elsewhere", (0, 0, 0), 1).absolute())

    vectors, found = embedded("red", tiny)
    assert set(vectors) == {*clean, *extra, "red/linked/00.png"}
    assert all(np.array_equal(vectors[name], clean[name]) for name in clean)
    assert all(np.array_equal(vectors[name], clean["red/03.png"]) for name in extra)
    reasons = {skip.item.removeprefix("red/"): skip.reason for skip in found.skipped}
    assert reasons.pop("00a.png").startswith("damaged")
    assert reasons == {
        "01a.jpg": "empty file",
        "README.md": "describes the folder",
        "notes.csv": "a table among other items: to read it, name it as the source",
        "gone.png": "No such file or directory",
        "loop": "a link back into its own folders",
        "up": "a link back into its own folders",
        "self": "Too many levels of symbolic links",
        "pipe.png": "not a regular file",
    }


def test_skips_are_shown_by_class_and_strict_refuses_them(cli, tiny, folders):
    Path("blue/x.jpg").write_bytes(b"junk")
    arguments = "score", *folders, "--model", tiny
    assert cli(*arguments, "--strict").refused("blue/x.jpg")
    assert not Path("red-vs-blue.mask.json").exists()
    assert "Skipped 1 in blue, not a JPEG" in cli(*arguments).out
    assert [(s["item"], s["class"]) for s in cli(*arguments, "--json").json["skipped"]] == [
        ("blue/x.jpg", "blue")
    ]


def test_captions_get_a_selection_of_their_own(cli, tiny, folders):
    def caption(folder):
        for index, path in enumerate(sorted(folder.glob("*.png"))):
            path.with_suffix(".txt").write_text(f"{folder} {folder} thing {index}")

    caption(folders[0])
    found = cli("score", *folders, "--model", tiny, "--json").json
    assert [result["modality"] for result in found["results"]] == ["image"]
    assert len(found["skipped"]) == 6
    assert "'blue' has 0 text" in found["skipped"][0]["reason"]
    caption(folders[1])
    found = cli("score", *folders, "--model", tiny, "--json").json
    assert [result["modality"] for result in found["results"]] == ["image", "text"]
    answers = cli("compare", "red", "-m", found["mask"], "--json").json["answers"]
    assert [(a["item"], a["answer"]) for a in answers] == [
        (str(p), "red") for p in sorted(folders[0].iterdir())
    ]


def test_pictures_against_texts_is_an_error_that_says_so(cli, folders):
    Path("words.txt").write_text("\n".join(LINES))
    assert cli("score", "red", "words.txt").refused("never pooled")


def test_namesakes_repeats_and_nesting(cli, tiny):
    picture_folder("old/cat", (200, 0, 0))
    picture_folder("new/cat", (0, 0, 200))
    found = cli("score", "old/cat", "new/cat/", "--model", tiny, "--json").json
    assert (found["results"][0]["classes"], found["mask"]) == (
        ["old/cat", "new/cat"],
        "old_cat-vs-new_cat.mask.json",
    )
    Path("alias").symlink_to("old/cat")
    for sources in (
        ["old/cat"] * 2,
        ["old/cat", "./old/cat/"],
        ["old", "old/cat"],
        ["alias", "old/cat"],
    ):
        assert cli("score", *sources).refused("its own source")
    assert cli("score", "old/cat").refused("two or more", "clipsel find PILE --examples FOLDER")


def test_file_names_and_their_order_change_nothing(tiny, folders):
    before = clipsel.score(*folders, model=tiny).mask.selections[0]
    for index, path in enumerate(sorted(folders[0].iterdir())):
        path.rename(path.with_name(f"z{9 - index}.png"))
    after = clipsel.score(*folders, model=tiny).mask.selections[0]
    assert after.dimensions == before.dimensions
    assert after.weights == pytest.approx(before.weights, rel=1e-3)


def test_a_name_that_is_not_utf8(cli, tiny, folders):
    scene().save(os.fsdecode(b"red/caf\xe9.png"))
    assert cli("embed", "red", "--model", tiny, "-o", "v.npz").code == 0
    assert np.load("v.npz")["items"][-1] == "red/caf\\xe9.png"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + "\r\n".join(LINES),
        "\r".join(LINES),
        "\n\n \t\n".join(f"  {line}\u00a0 " for line in LINES),
        "\n\ufeff".join(LINES).replace(" ", "  "),
    ],
)
def test_the_way_a_text_file_is_saved_changes_nothing(tiny, text):
    Path("clean.txt").write_bytes("\n".join(LINES).encode())
    Path("saved.TXT").write_bytes(text.encode())
    assert np.array_equal(
        *([*embedded(name, tiny)[0].values()] for name in ("clean.txt", "saved.TXT"))
    )


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_named(cli, encoding):
    Path("a.txt").write_text("\n".join(LINES), encoding="utf-8")
    Path("b.txt").write_text("café\nau\nlait\nnoir", encoding=encoding)
    assert cli("score", "a.txt", "b.txt").refused("b.txt", "not UTF-8")


def test_cut_texts_are_reported_also_from_the_cache(cli, tiny):
    room = 16 * 22  # windows x tokens
    Path("t.txt").write_text(f"{'a ' * room}\n\n{'a ' * (room + 1)}\n{'b ' * 50_000}\nend")
    for _ in range(2):
        found = cli("embed", "t.txt", "--model", tiny, "-o", "v.npz", "--json")
        assert found.json["truncated"] == ["t.txt:3", "t.txt:4"]
        assert "Cut 2" in found.err
    assert np.load("v.npz")["items"].tolist() == ["t.txt:1", "t.txt:3", "t.txt:4", "t.txt:5"]


def test_a_huge_text_is_read_only_at_its_start(tiny):
    Path("texts").mkdir()
    with open("texts/huge.md", "wb") as file:
        file.write(b"some words " * 9000)
        file.truncate(2**36)  # sparse, and its zeros would be refused if they were read
    assert embedded("texts", tiny)[1].truncated == ["texts/huge.md"]


def test_names_stay_text(cli):
    names = ["[bold red]x[]", "=1+1;@y\x1b[31m\x9b\u202e"]
    for label, name in enumerate(names):
        np.save(f"{name}.npy", cloud(label))
    files = [f"{name}.npy" for name in names]
    outputs = [
        cli("score", *files, "-o", "m.json"),
        cli("drift", *files),
        cli("score", files[1], "absent\x1b"),
    ]
    outputs += [cli("compare", *files, "-m", "m.json", *layout) for layout in ([], ["--csv"])]
    assert not {"\x1b", "\x9b", "\u202e"} & set("".join(each.out + each.err for each in outputs))
    assert names[0] in outputs[0].out
    cells = {cell for row in csv.reader(io.StringIO(outputs[-1].out)) for cell in row}
    assert "'=1+1;'@y\\x1b[31m\\x9b\\u202e" in cells
    assert not any(c.startswith("=") for c in cells)
    done = cli("compare", *files, "-m", "m.json", "--json")
    assert done.json["classes"] == names
    assert "\x9b" not in done.out


@pytest.mark.parametrize("suffix", [".ppm", ".PGM", ".jp2"])
def test_netpbm_and_jpeg_2000_are_pictures_by_name(tiny, suffix):
    picture = scene().convert("L" if suffix == ".PGM" else "RGB")
    Path("set").mkdir()
    picture.save("a.png")
    picture.save(f"set/a{suffix}")
    Path("list.txt").write_text(f"set/a{suffix} cat")
    found = clipsel.embed("a.png", "list.txt", model=tiny).batch
    assert found.items[1].label == "cat"
    assert np.array_equal(*found.vectors)
