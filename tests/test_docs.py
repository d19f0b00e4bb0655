"""The docs' examples, run as they stand."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psycopg
import pytest

import clipsel
from tests.command_reference import command_reference
from tests.helpers import ROOT, cloud, picture_folder

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def shell(script, *arguments):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(
        ["bash", "-ec", script, "script", *arguments],
        env=os.environ | path,
        capture_output=True,
        text=True,
    )


def test_the_command_reference_is_current():
    assert (ROOT / "docs/commands.md").read_text() == command_reference(), "run make docs"


def test_links_lead_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    ]
    assert links and [link for link in links if not link.exists()] == []


@pytest.mark.real_model
def test_shell_and_python_examples_run():
    for name in ("sample_data", "configs"):
        shutil.copytree(ROOT / name, name)
    for script in (script for page in PAGES for script in blocks(page, "sh")):
        done = shell(script)
        assert done.returncode == 0, (script, done.stderr)
    names = {}
    exec("\n".join(blocks("docs/python.md", "python")), names)
    assert names["small"].shape == (60, 32) and names["scores"].shape == (512,)


def test_the_ci_script_tells_a_failed_gate_from_a_fault(tiny):
    for name, ground in {
        "labelled/red": (200, 0, 0),
        "labelled/blue": (0, 0, 200),
        "golden": (201, 0, 0),
    }.items():
        picture_folder(f"data/{name}", ground, 10)
    picture_folder("data/reference", (200, 0, 0), 10, first=20)
    picture_folder("data/incoming", (200, 0, 0), 10, first=40)
    Path("clipsel.toml").write_text(f"{(ROOT / 'configs/ci.toml').read_text()}model = '{tiny}'")
    [script] = blocks("docs/ci.md", "bash")
    done = shell(script, "red")
    assert done.returncode == 0, done
    assert len(list(Path("reports").glob("*.html"))) == 3
    picture_folder("data/incoming", (0, 200, 0), 10, first=40)
    assert shell(script, "red").returncode == 1
    assert shell(script, "green").returncode == 2


@pytest.fixture
def expected():
    clipsel.score({"a": cloud(0), "b": cloud(1)}, output="mask.json")
    np.save("vectors.npy", np.concatenate([cloud(0, 100, seed=1), cloud(1, 100, seed=1)]))
    found = {
        rule: clipsel.compare("vectors.npy", mask="mask.json", rule=rule)
        for rule in ("cosine", "fitted")
    }
    answers = {rule: [each.answer for each in result.answers] for rule, result in found.items()}
    assert answers["cosine"] != answers["fitted"]
    return answers


def recipe_answers(tool, place):
    names, recipes = {}, blocks("docs/recipes.md", "python")
    exec(recipes[0] + recipes[place], names)
    return {rule: names[f"{tool}_{rule}"] for rule in ("cosine", "fitted")}


def test_numpy_and_faiss_recipes(expected):
    assert recipe_answers("numpy", 0) == recipe_answers("faiss", 1) == expected


@pytest.fixture
def postgres(monkeypatch):
    if not (tools := os.environ.get("PGVECTOR_BIN")):
        pytest.skip("set PGVECTOR_BIN to the bin folder of a PostgreSQL with pgvector")
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(tool, *arguments):
            subprocess.run(
                [f"{tools}/{tool}", "-D", f"{folder}/data", *arguments],
                user=user,
                cwd=folder,
                check=True,
            )

        run("initdb", "--username=postgres", "--auth=trust", "--no-sync")
        run("pg_ctl", "start", "-l", "log", "-o", f"-k {folder} -c listen_addresses=")
        for name, value in {
            "PGHOST": folder,
            "PGUSER": "postgres",
            "PGDATABASE": "postgres",
        }.items():
            monkeypatch.setenv(name, value)
        yield
        run("pg_ctl", "stop", "--mode=immediate")


def test_pgvector_recipe(expected, postgres):
    with psycopg.connect() as database:
        database.execute(
            "CREATE EXTENSION vector; CREATE TABLE items (id int, embedding vector(64))"
        )
        rows = enumerate(np.load("vectors.npy").tolist())
        database.cursor().executemany("INSERT INTO items VALUES (%s, %s::vector)", rows)
    assert recipe_answers("pgvector", 2) == expected
