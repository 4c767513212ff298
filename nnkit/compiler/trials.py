"""Timing whole plans, their steps and their transfers, on made-up inputs."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from nnkit.compiler.plan import Stage
from nnkit.errors import Error
from nnkit.ir import Array, Graph, Node, Placement, Value
from nnkit.ir.dtypes import STRING, is_float
from nnkit.ir.primitive import PRIMITIVES
from nnkit.ir.sizes import ceil_div

_TURN_SECONDS = 0.03
_TURN_RUNS = 30
_ROUNDS = 5


class Runnable(Protocol):
    """What the runtime makes of a program."""

    stage: Stage

    def run(self, inputs: Sequence[Array], *, stamps: Array | None = None) -> list[Array]: ...


def without_effects(graph: Graph) -> Graph:
    """The graph cut open at its random and stateful nodes, whose next real result a trial run would change."""
    cut = [node for node in graph.nodes if not PRIMITIVES[node.op].pure]
    inputs = (*graph.inputs, *(value for node in cut for value in node.outputs))
    outputs = dict.fromkeys([*graph.outputs, *(value for node in cut for value in node.inputs)])
    return Graph(inputs, tuple(node for node in graph.nodes if PRIMITIVES[node.op].pure), tuple(outputs))


def round_trip(id: str, nbytes: int) -> Graph:
    """Nothing but a transfer to a device and one back."""
    here, there, back = (Value(np.dtype(np.float32), (ceil_div(nbytes, 4),)) for _ in range(3))
    hops = ((here, there, "device"), (there, back, "host"))
    nodes = tuple(Node("transfer", (a,), (b,), {"to": to}, placement=Placement(id, {})) for a, b, to in hops)
    return Graph((here,), nodes, (back,))


class Trial:
    """A plan with inputs that it accepts. Raises `Error` if none can be made up."""

    def __init__(self, plan: Runnable) -> None:
        self.plan = plan
        try:
            self._start(1)  # as a mask it hides nothing, and as an index it is nearly always in range
        except Error:
            self._start(0)

    def _start(self, whole: int) -> None:
        random = np.random.default_rng(0)
        self._inputs = [
            np.asarray(random.standard_normal(value.shape, np.float32), value.dtype)
            if is_float(value.dtype)
            else np.full(value.shape, str(whole) if value.dtype == STRING else whole, value.dtype)
            for value in self.plan.stage.graph.inputs
        ]
        self.plan.run(self._inputs)

    def turn(self) -> float:
        """The median seconds of a few runs."""
        return float(np.median(list(_repeat(lambda: self.plan.run(self._inputs)))))

    def steps(self) -> list[float]:
        """The median seconds of each step."""
        stamps = np.zeros((len(self.plan.stage.graph.nodes), 2), np.int64)
        rows = [stamps[:, 1] - stamps[:, 0] for _ in _repeat(lambda: self.plan.run(self._inputs, stamps=stamps))]
        seconds: list[float] = (np.median(rows, 0).clip(0) / 1e9).tolist()
        return seconds


def _repeat(run: Callable[[], object]) -> Iterator[float]:
    deadline = time.perf_counter() + _TURN_SECONDS
    for count in itertools.count(1):
        start = time.perf_counter()
        run()
        yield (end := time.perf_counter()) - start
        if end > deadline or count == _TURN_RUNS:
            return


def race(trials: Mapping[str, Trial]) -> dict[str, float]:
    """Seconds for each plan. They take turns, so that noise treats them alike, and those far behind drop out."""
    times: dict[str, list[float]] = {name: [] for name in trials}
    names = list(trials)
    for lap in range(1, _ROUNDS + 1):
        for name in names:
            times[name].append(trials[name].turn())
        # Noise only ever adds time, so a plan is judged by its best turn. The first may have been a cold one.
        best = min(min(times[name]) for name in names)
        names = [name for name in reversed(names) if min(times[name]) <= best * (10 if lap == 1 else 1.5)]
        if len(names) == 1 and lap > 1:
            break
    return {name: min(turns) for name, turns in times.items()}
