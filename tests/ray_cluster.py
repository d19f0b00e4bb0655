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
def two_nodes(folder, hidden):
    """A head that runs no workers, and a node that cannot see `hidden`. Yields that node."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through make"
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    environment = os.environ | {"CLIPSEL_CACHE_DIR": str(folder / "worker-cache")}
    blind = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
    commands = [
        [*_START, "--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false"],
        [*blind, *_START, f"--address={ADDRESS}", "--num-cpus=2"],
    ]
    nodes, log = [], folder / "ray.log"
    try:
        for command in commands:
            with log.open("a") as file:
                nodes.append(
                    subprocess.Popen(command, env=environment, cwd=folder, stdout=file, stderr=file)
                )
            wait_until(
                lambda: (
                    nodes[-1].poll() is not None
                    or log.read_text().count("Ray runtime started") == len(nodes)
                )
            )
            assert nodes[-1].poll() is None, log.read_text()
        yield nodes[-1]
    finally:
        for node in reversed(nodes):
            node.terminate()
            node.wait(60)
