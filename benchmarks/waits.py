"""Measures what a user waits for besides a run, and the memory that a process takes (Linux only).

Every measurement has a new process. Set nnkit's options with its NNKIT_* environment variables.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import command
from benchmarks.models import WORKLOADS

PARTS = ("import", "first-result", "lengths", "shapes", "chains")
CHAIN_LENGTHS = (1_000, 10_000, 100_000)


def probes(parts: list[str], scratch: Path) -> Iterator[list[str]]:
    """The arguments of each process: a function of `benchmarks.probes`, and what it takes."""
    if "import" in parts:
        yield ["import_time"]
    if "first-result" in parts:  # before any other part fills the cache
        resnet, image = WORKLOADS["resnet50"], scratch / "image.npy"
        np.save(image, resnet.feeds()["image"])
        for cache in ("empty", "warm"):
            yield ["first_result", str(resnet.path), str(image), cache]
    if "lengths" in parts:
        yield ["new_lengths"]
    if "shapes" in parts:
        yield ["passing_shapes"]
        yield ["recurring_shapes"]
    if "chains" in parts:
        yield from (["chain", str(length)] for length in CHAIN_LENGTHS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to measure")
    args = parser.parse_args()
    for name in ("resnet50", "minilm"):
        WORKLOADS[name].build()

    print(command.versions("nnkit", "numba"))
    command.print_header("measurement", "result")
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        environment = {**os.environ, "NNKIT_CACHE_DIR": str(Path(scratch, "cache"))}
        for probe in probes(args.only, Path(scratch)):
            child = subprocess.run(
                [sys.executable, "-m", "benchmarks.probes", *probe], env=environment, stdout=subprocess.PIPE
            )
            if child.returncode:
                failed = True
                command.print_row(probe[0], f"failed with status {child.returncode}")
            else:
                for title, figure in json.loads(child.stdout.splitlines()[-1]).items():
                    command.print_row(title, figure)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
