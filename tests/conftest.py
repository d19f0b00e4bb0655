import os
import shutil

import numpy as np
import pytest
from hypothesis import settings

import clipsel
from clipsel.cli.main import main
from tests.helpers import Outcome, cloud, picture_folder, save_model

os.environ["HF_HUB_DISABLE_TELEMETRY"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The hub's HTTP client overflows on a timeout of over 24 days, which some set to mean "none".
_hub_timeout = int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10))
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(_hub_timeout, 24 * 24 * 3600))
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """Each test has its own working folder and cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLIPSEL_CACHE_DIR", str(tmp_path / ".cache"))
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.delenv("FORCE_COLOR", raising=False)


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        code = main(list(map(str, arguments)))
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    name = save_model(folder / "model")
    (folder / "line.txt").write_text("a line")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLIPSEL_CACHE_DIR", str(folder / "cache"))
        clipsel.embed(picture_folder(folder / "one", (0, 0, 0), 1), folder / "line.txt", model=name)
        clipsel.cache_clear()
    return name, folder / "cache"


@pytest.fixture
def tiny(prepared, tmp_path):
    """The name of a tiny model whose engines are ready."""
    shutil.copytree(prepared[1], tmp_path / ".cache")
    return prepared[0]


@pytest.fixture
def folders():
    return picture_folder("red", (220, 30, 30)), picture_folder("blue", (30, 30, 220))


@pytest.fixture
def vectors():
    np.save("a.npy", cloud(0))
    np.save("b.npy", cloud(1))
    return "a.npy", "b.npy"


@pytest.fixture
def mask(cli, vectors):
    assert cli("score", *vectors, "-o", "mask.json").code == 0
    return "mask.json"
