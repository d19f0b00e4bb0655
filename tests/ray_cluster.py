"""A two-node Ray cluster on this host, for tests and the benchmark."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

ADDRESS = "127.0.0.1:6379"

_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process
_START = [
    Path(sys.executable).with_name("ray"),
    "start",
    "--block",
    "--disable-usage-stats",
    "--object-store-memory=2000000000",
]


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def head(folder):
    """A node that runs no workers."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through make"
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=_TOKEN)
    options = "--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false"
    with _node([*_START, *options], folder / "head.log"):
        yield


def worker_node(folder, hidden):
    """A node that cannot see `hidden`."""
    blind = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
    return _node([*blind, *_START, f"--address={ADDRESS}", "--num-cpus=2"], folder / "worker.log")


@contextmanager
def two_nodes(folder, hidden):
    """Yields the worker node."""
    with head(folder), worker_node(folder, hidden) as node:
        yield node


@contextmanager
def _node(command, log):
    own = {"CLIPSEL_CACHE_DIR": str(log.parent / "worker-cache"), "HF_HUB_OFFLINE": "1"}
    with log.open("w") as file:
        node = subprocess.Popen(
            command, env=os.environ | own, cwd=log.parent, stdout=file, stderr=file
        )
    try:
        wait_until(lambda: node.poll() is not None or "Ray runtime started" in log.read_text())
        assert node.poll() is None, log.read_text()
        yield node
    finally:
        node.terminate()
        node.wait(60)
