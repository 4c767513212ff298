"""The measurements of `benchmarks.waits`, each of which needs a process of its own.

`python -m benchmarks.probes NAME ARGUMENTS...` prints its figures as one line of JSON. Imports are inside the
functions, because their time and memory are part of what is measured.
"""

import json
import random
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from benchmarks.timing import seconds

Figures = dict[str, str]

CHANGED_OPTIONS = (("memory_planner", "first_fit"), ("threads", 1), ("algorithm", "direct"))
NEW_LENGTHS = (7, 23, 61, 97, 150, 211)


def since(start: float) -> str:
    return f"{time.perf_counter() - start:.3f} s"


def memory(field: str) -> str:
    """A line of Linux's /proc/self/status. The peak that `getrusage` gives would include the parent process's."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return f"{int(fields[field].split()[0]) * 1024 / 1e6:.0f} MB"


def import_time() -> Figures:
    start = time.perf_counter()
    import nnkit  # noqa: F401

    return {"`import nnkit`": since(start)}


def first_result(path: str, image_file: str, cache: str) -> Figures:
    start = time.perf_counter()
    import numpy as np

    import nnkit

    image = np.load(image_file)
    model = nnkit.load(path)
    session = nnkit.compile(model)
    session.run(image)
    figures = {f"ResNet-50, import to first result, {cache} cache": since(start)}
    for _ in range(10):
        session.run(image)
    figures[f"ResNet-50, peak memory of the process, {cache} cache"] = memory("VmHWM")
    for name, value in CHANGED_OPTIONS if cache == "warm" else ():
        start = time.perf_counter()
        nnkit.compile(model, **{name: value}).run(image)
        figures[f"ResNet-50, first result after changing to `{name}={value}`"] = since(start)
    return figures


def new_lengths() -> Figures:
    import nnkit
    from benchmarks.models import WORKLOADS

    minilm = WORKLOADS["minilm"]
    session = nnkit.compile(minilm.path)
    session.run(minilm.feeds())
    figures = {}
    for length in NEW_LENGTHS:
        job = partial(session.run, minilm.feeds(1, (length,)))
        times = ", ".join(f"{seconds(job):.3f}" for _ in range(4))
        figures[f"MiniLM, first four runs at a new length, {length} tokens"] = f"{times} s"
    return figures


def memory_over(jobs: Iterable[Callable[[], object]], repeats: int) -> str:
    readings = []
    for count, job in enumerate(jobs, 1):
        for _ in range(repeats):
            job()
        if count % 250 == 0:
            readings.append(memory("VmRSS"))
    return ", ".join(readings)


def passing_shapes() -> Figures:
    import nnkit
    from benchmarks.models import WORKLOADS

    minilm = WORKLOADS["minilm"]
    session = nnkit.compile(minilm.path)
    shapes = random.Random(0).sample([(batch, length) for batch in range(1, 9) for length in range(2, 127)], 1000)
    jobs = (partial(session.run, minilm.feeds(batch, (length,))) for batch, length in shapes)
    return {"MiniLM, memory after each 250 of 1,000 shapes, run once each": memory_over(jobs, 1)}


def recurring_shapes() -> Figures:
    import numpy as np

    import nnkit

    session = nnkit.compile("sample:digits")
    batches = random.Random(0).sample(range(1, 1001), 1000)
    jobs = (partial(session.run, np.ones((batch, 1, 8, 8), np.float32)) for batch in batches)
    return {"Digits, memory after each 250 of 1,000 shapes, run three times each": memory_over(jobs, 3)}


def chain(nodes: str) -> Figures:
    import numpy as np

    import nnkit
    from benchmarks.models.chain import SHAPE, chain_model

    x = np.ones(SHAPE, np.float32)
    nnkit.compile(chain_model(100)).run(x)  # so that imports and kernels are not in the figure
    file = chain_model(int(nodes))
    start = time.perf_counter()
    model = nnkit.load(file)
    loaded = time.perf_counter()
    nnkit.compile(model).run(x)
    end = time.perf_counter()
    times = f"{loaded - start:.2f} s + {end - loaded:.2f} s, {(end - start) / int(nodes) * 1e6:.0f} µs a node"
    return {f"Chain of {int(nodes):,} nodes, load + compile and first run": times}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
