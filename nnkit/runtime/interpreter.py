"""The builder that evaluates at once. With it, the functions that trace a model interpret it."""

import time
from collections.abc import Callable, Sequence
from types import MappingProxyType

from nnkit.compiler.plan import Step
from nnkit.config import REFERENCE_BACKEND
from nnkit.ir import Array, Builder, Node, Placement, Value
from nnkit.ir.evaluate import evaluate, fold
from nnkit.ir.primitive import PRIMITIVES
from nnkit.runtime.record import Record, Timing

Dispatch = Callable[[Node, Sequence[Array]], Sequence[Array]]
"""Runs one node, and sets its placement."""

INTERPRETED = Placement(REFERENCE_BACKEND, MappingProxyType({REFERENCE_BACKEND: "the interpreter runs the model"}))


def on_numpy(node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
    node.placement = INTERPRETED
    return evaluate(node, inputs)


class Interpreter(Builder):
    def __init__(self, dispatch: Dispatch, record: Record) -> None:
        super().__init__()
        self._dispatch = dispatch
        self._timings = record.timings
        self.log: list[Node] = []
        self.saw_data = False
        """Whether an op has read a computed array, so that its "constants" may differ from run to run."""

    def add(self, node: Node) -> tuple[Value, ...]:
        if all(value.constant for value in node.inputs) and PRIMITIVES[node.op].pure:
            return fold(node)
        arrays = [value.data for value in node.inputs]
        node.inputs = tuple([value.symbol or value for value in node.inputs])
        if self._timings is None:
            results = self._dispatch(node, arrays)
        else:
            start = time.perf_counter_ns()
            results = self._dispatch(node, arrays)
            self._timings.append(Timing(Step(node), start, time.perf_counter_ns()))
        self.log.append(node)
        return tuple(map(Value.holding, node.outputs, results))

    def known(self, value: Value) -> bool:
        return value.constant

    def read(self, value: Value) -> Array:
        self.saw_data |= not value.constant
        return value.data

    def run_now(self) -> None:
        self.saw_data = True


def computed(value: Value) -> Value:
    """The same contents, not to be taken for a constant. As a view, they are never handed to the caller to keep."""
    return Value(value.dtype, value.shape, value.name).holding(value.data.view()) if value.constant else value
