import os
import subprocess
import sys
from pathlib import Path

from tests.helpers import ROOT


def test_a_built_wheel_runs_outside_the_checkout(vectors):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()],
        cwd=ROOT,
        check=True,
    )
    [wheel] = Path.cwd().glob("*.whl")
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--no-index",
            "--target",
            "site",
            wheel,
        ],
        check=True,
    )
    environment = os.environ | {"PYTHONPATH": str(Path("site").absolute())}
    where = subprocess.check_output(
        [sys.executable, "-c", "import clipsel; print(clipsel.__file__)"],
        env=environment,
        text=True,
    )
    assert where.startswith(environment["PYTHONPATH"])
    subprocess.run(
        ["site/bin/clipsel", "score", *vectors, "--report", "r.html"], env=environment, check=True
    )
    assert "The mask" in Path("r.html").read_text()
