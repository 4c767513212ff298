"""Putting one case through the real compiler and executor, and holding the result to the IR's own evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkit.backends.pool import Backends
from nnkit.compiler.pipeline import compile_graph
from nnkit.errors import Error
from nnkit.ir import Array, Graph, Node
from nnkit.ir.dtypes import FLOAT64, is_float
from nnkit.ir.evaluate import evaluate_graph
from nnkit.ir.primitives.movement import VIEWS
from nnkit.runtime.executor import Executor
from nnkit.testing.guards import run_guarded
from nnkit.testing.outcome import ConformanceError
from nnkit.testing.sketch import Case, Sketch

TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 5e-3, "bfloat16": 3e-2, "int16": 2e-3}
"""Relative to an element, or to a large one of its tensor."""


class Refused(Exception):
    """The backend took none of a case's real work."""


@dataclass(frozen=True)
class Compiled:
    case: Case
    sketch: Sketch
    graph: Graph
    executor: Executor
    steps: Sequence[Node]
    """Those of the backend under test."""

    def check(self) -> None:
        """Runs it with guards, then twice as a session would, each time on new inputs."""
        if self.case.raises:
            try:
                self.executor.run(self.sketch.feed(0))
            except Error:
                return
            raise ConformanceError("it must raise an nnkit.Error, but gave a result")
        weights = {v: v.data.tobytes() for node in self.steps for v in node.inputs if v.constant}
        feed = self.sketch.feed(0)
        expected = evaluate_graph(self.graph, feed)
        self.compare(run_guarded(self.executor.program, feed), expected)
        if any(value.data.tobytes() != before for value, before in weights.items()):
            raise ConformanceError("it wrote to a constant")
        for seed in (1, 2):
            feed = self.sketch.feed(seed)
            self.compare(self.executor.run(feed), evaluate_graph(self.graph, feed), "on a later run, ")

    def compare(self, actual: Sequence[Array], expected: Sequence[Array], when: str = "") -> None:
        for got, right in zip(actual, expected, strict=True):
            wrong = got != right
            if is_float(right.dtype):
                tolerance = TOLERANCES[right.dtype.name if self.case.precision == "float32" else self.case.precision]
                got, right = got.astype(FLOAT64), right.astype(FLOAT64)
                sizes = np.abs(right[np.isfinite(right)])
                scale = np.quantile(sizes, 0.75) if sizes.size else 0
                wrong = ~np.isclose(got, right, tolerance, tolerance * max(scale, 0.01), equal_nan=True)
            if wrong.any():
                at = tuple(np.argwhere(wrong)[0].tolist())
                raise ConformanceError(
                    f"{when}{wrong.sum()} of {wrong.size} elements are wrong: "
                    f"at {list(at)} it gave {got[at].item():.7g}, not {right[at].item():.7g}"
                )


def compile_case(case: Case, backends: Backends, id: str) -> Compiled:
    sketch = Sketch(case)
    graph = sketch.finish()
    # Passes would fold an empty result away, but a node that runs on its own meets none.
    program = compile_graph(graph, {}, backends, optimise=all(value.size for value in graph.outputs))
    placed = dict(program.stage.history)["placement"].nodes
    # With windows, moving data or filling the neighbouring window is not what the case is about.
    work = [node for node in placed if node.op not in (*VIEWS, "concat")][case.windows :] or placed
    if not any(node.backend == id for node in work):
        raise Refused(next((node.placement.why[id] for node in work if node.placement), "there is nothing to run"))
    steps = [node for node in program.stage.graph.nodes if node.backend == id]
    return Compiled(case, sketch, graph, Executor(program), steps)
