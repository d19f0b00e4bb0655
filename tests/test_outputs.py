"""Outputs replace only their own kind, and copies are whole, once and as the originals."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import clipsel
from clipsel.api import copying
from clipsel.api.copying import Copier
from clipsel.errors import InputError
from clipsel.items import Item
from tests.reading import save, write


def test_an_output_replaces_only_its_own_kind(cli, vectors, mask):
    outputs = {
        "m.json": ("score", *vectors, "-o"),
        "r.html": ("evaluate", *vectors, "-m", mask, "--report"),
        "s.csv": ("score", *vectors, "-o", mask, "--suspects"),
        **{f"v.{suffix}": ("embed", *vectors, "-o") for suffix in ("npz", "npy", "parquet")},
    }
    for name, command in outputs.items():
        Path(name).touch()
        assert cli(*command, name).code == cli(*command, name).code == 0
        if name == "v.parquet":
            save(name, ["text"], [["mine"]])
        elif name == "v.npz":
            np.savez(name, mine=[1])
        else:
            write(name, '{"format": "mine"}\n')
        theirs = Path(name).read_bytes()
        assert cli(*command, name).refused(name)
        assert Path(name).read_bytes() == theirs


def copy(answers, folder="out", sources=()):
    copier = Copier(folder, sources)
    copier.copy([Item(path, "", "image", path) for path in answers], list(answers.values()))
    copier.finish()
    return {str(p.relative_to(folder)): p.read_text() for p in Path(folder).glob("*/*")}


def test_a_copy_keeps_the_mode_and_the_time():
    write("a.png", "a")
    os.chmod("a.png", 0o600)
    os.utime("a.png", (1e9, 1e9))
    assert copy({"a.png": "x"}) == {"x/a.png": "a"}
    status = os.stat("out/x/a.png")
    assert (status.st_mode & 0o777, status.st_mtime, status.st_nlink) == (0o600, 1e9, 1)


def test_a_file_has_its_name_only_once_it_is_whole(monkeypatch):
    def interrupted(source, target):
        Path(target).write_text("half")
        assert not Path("out/x/a.png").exists()
        raise KeyboardInterrupt

    write("a.png", "a")
    monkeypatch.setattr(shutil, "copy2", interrupted)
    with pytest.raises(KeyboardInterrupt):
        copy({"a.png": "x"})
    assert not os.listdir("out/x")


@pytest.mark.parametrize("name", ["image.png", "é" * 125 + "x.png"])
@pytest.mark.parametrize("has_links", [True, False])
def test_namesakes_are_copied_once_with_linear_work(monkeypatch, name, has_links):
    def counted(function):
        return lambda *arguments: calls.append(1) or function(*arguments)

    def no_links(*_):
        raise PermissionError

    calls = []
    answers = {f"in/{n}/{name}": "x" for n in range(50)}
    for n, path in enumerate(answers):
        write(path, f"{n:02}")
    monkeypatch.setattr(os, "link", counted(os.link if has_links else no_links))
    monkeypatch.setattr(copying, "_digest", counted(copying._digest))
    for _ in range(2):
        assert sorted(copy(answers).values()) == [f"{n:02}" for n in range(50)]
    assert len(calls) < 8 * 50


def test_a_file_under_two_answers_is_said(caplog):
    write("a.png", "a")
    write("b.png", "a")
    assert len(copy({"a.png": "x", "b.png": "y"})) == 2
    assert not caplog.text
    assert len(copy({"a.png": "y"})) == 3
    assert "1 file(s) now stand under two" in caplog.text


def test_copies_never_land_in_a_source():
    write("ex/cat/1.png", "mine")
    write("a.png", "a")
    for sources in (["ex"], [{"cat": ["ex/cat"]}]):
        with pytest.raises(InputError, match="name a folder outside"):
            copy({"a.png": "cat"}, "ex", sources)
    assert os.listdir("ex/cat") == ["1.png"]


def test_copying_rows_that_are_no_files_is_refused(cli, mask):
    assert cli("compare", "a.npy", "-m", mask, "--copy-to", "out").refused("a.npy:0 is none")


def test_a_line_without_an_answer_keeps_its_place(tiny, folders):
    write("bad.png", "damaged")
    paths = ["red/00.png", "gone.png", "red/01.png", "bad.png", "blue/00.png"]
    seen = []
    clipsel.compare(
        paths,
        examples=folders,
        model=tiny,
        on_answers=lambda answers: seen.extend(answer.item for answer in answers),
        on_unanswered=lambda skip: seen.append(skip.item),
    )
    assert seen == paths
