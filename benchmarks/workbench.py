"""Times the workbench by clicking in JupyterLab in Chromium, and the cost of profiling. Needs the `dev` group too.

Each figure is the median of several tries with a warm cache, from the click until the browser shows the result.
"""

import itertools
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import nnkit
from benchmarks import command, timing
from benchmarks.models import WORKLOADS
from nnkit.runtime.record import Record
from tests.widgets.lab import Lab, open_lab

TRIES = 6
LARGE_GRAPH = 10_000


def median(job: Callable[[], object]) -> str:
    job()
    return f"{statistics.median(timing.seconds(job) for _ in range(TRIES)):.2f} s"


def clicks(lab: Lab) -> Iterator[tuple[str, str]]:
    bench = lab.explore(repr(str(WORKLOADS["resnet50"].path)))

    def until(selector: str) -> None:
        lab.page.wait_for_function("selector => document.querySelector(selector)", arg=selector)

    backends = itertools.cycle(["numpy", "numba"])

    def toggle() -> None:
        bench.field("numba").dispatch_event("click")
        until(f".nk-canvas [data-backend={next(backends)}]")

    until(".nk-canvas [data-backend=numba]")
    toggle()
    yield "ResNet-50, from toggling a backend to the new graph", median(toggle)

    places = itertools.cycle([bench(".nk-op").nth(index).bounding_box() for index in (0, 1)])

    def click() -> None:
        box, before = next(places), bench(".nk-inspector").inner_text()[:40]
        lab.page.mouse.click(box["x"] + 20, box["y"] + 10)
        changed = "before => !document.querySelector('.nk-inspector').innerText.startsWith(before)"
        lab.page.wait_for_function(changed, arg=before)

    yield "ResNet-50, from clicking a node to its inspector", median(click)

    def open_large() -> None:
        lab.cell("import nnkit\nnnkit.explore(large)")
        until(".nk-canvas [data-backend]")

    lab.cell(f"from benchmarks.models.chain import chain_model\nlarge = chain_model({LARGE_GRAPH})")
    yield f"Opening a graph of {LARGE_GRAPH:,} nodes, with loading and compiling", median(open_large)


def profiling() -> Iterator[tuple[str, str]]:
    for name in ("resnet50", "mobilenetv2", "minilm"):
        session, feeds = nnkit.compile(WORKLOADS[name].path), WORKLOADS[name].feeds()
        jobs = {"plain": partial(session.run, feeds), "timed": partial(timed_run, session, feeds)}
        times = timing.medians(jobs, rounds=12)
        yield f"{name}, a run that times every step against a plain one", f"{times['timed'] / times['plain'] - 1:+.1%}"


def timed_run(session: nnkit.Session, feeds: object) -> None:
    session.observe(feeds, Record(timed=True))


def main() -> int:
    print(command.versions("nnkit", "jupyterlab"))
    command.print_header("measurement", "result")
    for row in profiling():
        command.print_row(*row)
    with tempfile.TemporaryDirectory() as home, open_lab(Path(home)) as lab:
        for row in clicks(lab):
            command.print_row(*row)
    return 0


if __name__ == "__main__":
    sys.exit(main())
