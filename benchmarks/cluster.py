"""Ray's overhead: the same photos on the same two cores, with and without it."""

import sys
from pathlib import Path

from benchmarks.common import print_table
from benchmarks.speed import fill, uncached
from benchmarks.timing import scratch
from tests.ray_cluster import ADDRESS, two_nodes

FEW = 100
MANY = 500

with scratch() as name:
    work = Path(name)
    rows = []
    (work / "driver").mkdir()
    folders = {n: fill(work / "driver" / str(n), Path(sys.argv[1]), n) for n in (FEW, MANY)}
    output = "-o", work / "v.npy"
    uncached("embed", folders[FEW], *output)  # prepares the model
    local = {n: uncached("embed", folder, *output) for n, folder in folders.items()}
    with two_nodes(work, work / "driver"):
        uncached("embed", folders[FEW], *output, "--ray", ADDRESS)
        for n, folder in folders.items():
            rows.append(
                {
                    "photos": n,
                    "local": local[n],
                    "Ray": uncached("embed", folder, *output, "--ray", ADDRESS),
                }
            )
print_table("Whole processes; the memory is the driver's", rows)
