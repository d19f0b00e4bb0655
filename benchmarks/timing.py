"""Timing whole processes, and making their inputs."""

import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

CLIPSEL = Path(sys.executable).with_name("clipsel")
OPEN_CLIP = Path(__file__).with_name("peers") / "open_clip_script.py"


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def run(*command, codes=(0,)):
    """Peak memory comes from GNU time: a child of this process would count its parent's."""
    with tempfile.NamedTemporaryFile("r") as memory, tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        timed = ["time", "-q", "-f", "%M", "-o", memory.name, *map(str, command)]
        done = subprocess.run(timed, stdout=output, stderr=subprocess.PIPE, text=True)
        seconds = time.perf_counter() - start
        if done.returncode not in codes:
            raise RuntimeError(f"{command} exited {done.returncode}: {done.stderr}")
        output.seek(0)
        return Run(seconds, int(memory.read()) / 1024, output.read(1000))


def median(runs):
    runs = sorted(runs)
    return runs[len(runs) // 2]


def scratch():
    """A temporary folder that also holds the cache, so the user's own is left alone."""
    folder = tempfile.TemporaryDirectory()
    os.environ["CLIPSEL_CACHE_DIR"] = os.path.join(folder.name, "cache")
    return folder


def photos_in(folder):
    return sorted(p for p in folder.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))


def texts_in(folder, count):
    """Distinct lines from all over the folder's .txt files."""
    lines = {line.strip() for p in folder.rglob("*.txt") for line in p.read_text().splitlines()}
    lines = sorted(lines - {""})
    return lines[:: max(1, len(lines) // count)][:count]


def fill(folder, source, count):
    """`count` files that the cache sees as distinct, in two classes."""
    paths = photos_in(source)
    for index, path in zip(range(count), cycle(paths)):
        target = folder / "ab"[index * 2 // count] / f"{index:06}{path.suffix}"
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(path.read_bytes() + bytes(index // len(paths)))
    return folder
