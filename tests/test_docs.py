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
from clipsel.fit.rules import RULES
from tests.command_reference import command_reference
from tests.helpers import ROOT, cloud, clouds, picture_folder, unit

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
    assert links
    assert [link for link in links if not link.exists()] == []


@pytest.mark.real_model
def test_shell_and_python_examples_run():
    for name in ("sample_data", "configs"):
        shutil.copytree(ROOT / name, name)
    for script in (script for page in PAGES for script in blocks(page, "sh")):
        done = shell(script)
        assert done.returncode == 0, (script, done.stderr)
    names = {}
    exec("\n".join(blocks("docs/python.md", "python")), names)
    assert names["small"].shape == (60, 32)
    assert names["scores"].shape == (512,)


def test_the_ci_script_tells_a_failed_gate_from_a_fault(tiny):
    red, blue = (200, 0, 0), (0, 0, 200)
    for first, (name, ground) in enumerate(
        {
            "train/red": red,
            "train/blue": blue,
            "test/red": red,
            "test/blue": blue,
            "reference": red,
            "incoming": red,
        }.items()
    ):
        picture_folder(f"data/{name}", ground, 10, first=10 * first)
    clipsel.score("data/train", model=tiny, output="mask.json")
    Path("clipsel.toml").write_text(f"{(ROOT / 'configs/ci.toml').read_text()}model = '{tiny}'")
    [script] = blocks("docs/ci.md", "bash")
    done = shell(script)
    assert done.returncode == 0, done
    assert len(list(Path("reports").glob("*.html"))) == 3

    picture_folder("data/train/red", blue, 10)
    picture_folder("data/train/blue", red, 10, first=10)
    done = shell(script)
    assert done.returncode == 1
    assert "is over --max-drop" in done.stderr
    shutil.rmtree("data/test")
    assert shell(script).returncode == 2


@pytest.fixture
def expected():
    clipsel.score({"a": cloud(0), "b": cloud(1)}, output="mask.json")
    np.save("vectors.npy", np.concatenate([cloud(0, 100, seed=1), cloud(1, 100, seed=1)]))
    found = {
        rule: clipsel.compare("vectors.npy", mask="mask.json", rule=rule)
        for rule in ("cosine", "fitted")
    }
    answers = {rule: [each.nearest for each in result.answers] for rule, result in found.items()}
    assert answers["cosine"] != answers["fitted"]
    return answers


READING, ONE_QUERY_VECTOR, ANY_CLASSES, FAISS, PGVECTOR = blocks("docs/recipes.md", "python")


def after_recipes(*recipes):
    names = {}
    exec(READING + "".join(recipes), names)
    return names


def recipe_answers(tool, recipe=""):
    names = after_recipes(ONE_QUERY_VECTOR, recipe)
    return {rule: names[f"{tool}_{rule}"] for rule in ("cosine", "fitted")}


def test_numpy_and_faiss_recipes(expected):
    assert recipe_answers("numpy") == recipe_answers("faiss", FAISS) == expected


@pytest.mark.parametrize("rule", RULES)
def test_the_recipe_for_any_number_of_classes(rule, monkeypatch):
    monkeypatch.setattr("clipsel.fit.selector._rules", lambda *_: [rule])
    clipsel.score(clouds(12, spread=0.3), k=24, output="mask.json")
    rows = np.concatenate(list(clouds(12, spread=0.3, seed=1).values()))
    noise = np.random.default_rng(0).normal(size=rows.shape) * np.linspace(0, 0.1, 240)[:, None]
    np.save("vectors.npy", unit(rows + noise))
    answers = clipsel.compare("vectors.npy", mask="mask.json", shares="even").answers
    names = after_recipes(ANY_CLASSES)
    assert names["selection"]["rule"] == rule
    assert names["probabilities"].max(1) == pytest.approx(
        [a.probability for a in answers], abs=1e-3
    )
    assert names["nearest"] == [each.nearest for each in answers]
    assert names["unrelated"].tolist() == [each.answer == "unrelated" for each in answers]
    assert names["bound"]
    assert 0.1 < names["unrelated"].mean() < 0.9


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
    assert recipe_answers("pgvector", PGVECTOR) == expected
