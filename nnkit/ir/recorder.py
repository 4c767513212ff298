"""The builder that records a graph."""

from collections.abc import Iterable

from nnkit.ir.builder import Builder
from nnkit.ir.dtypes import BOOL, INT64, Array
from nnkit.ir.evaluate import fold
from nnkit.ir.graph import SMALL, Graph, Node, Value
from nnkit.ir.primitive import PRIMITIVES


class TraceBreak(Exception):
    """An op needs something that only a run can give. The tracer catches this; users never see it."""


class Recorder(Builder):
    """Records nodes, and evaluates only what a shape or a branch needs. Folding weights is left to a pass."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self._foldable: dict[Value, Node] = {}
        self._folded: dict[Value, Value] = {}

    def add(self, node: Node) -> tuple[Value, ...]:
        if PRIMITIVES[node.op].pure and all(map(self.known, node.inputs)):
            is_index = all(value.size <= SMALL and value.dtype in (INT64, BOOL) for value in node.outputs)
            if (is_index or node.output.size == 1) and all(value.constant for value in node.inputs):
                return fold(node)
            self._foldable.update(dict.fromkeys(node.outputs, node))
        self.nodes.append(node)
        return node.outputs

    def known(self, value: Value) -> bool:
        return value.constant or value in self._foldable

    def folded(self, value: Value) -> Value:
        """A known value as a constant."""
        pending = [value]
        while pending:
            if pending[-1].constant or pending[-1] in self._folded:
                pending.pop()
                continue
            node = self._foldable[pending[-1]]
            inputs = tuple(self._folded.get(operand, operand) for operand in node.inputs)
            if missing := [operand for operand in inputs if not operand.constant]:
                pending += missing
            else:
                self._folded.update(zip(node.outputs, fold(node.but(inputs=inputs))))
        return self._folded.get(value, value)

    def read(self, value: Value) -> Array:
        if not self.known(value):
            raise TraceBreak
        return self.folded(value).data

    def run_now(self) -> None:
        raise TraceBreak

    def graph(self, inputs: Iterable[Value], outputs: Iterable[Value]) -> Graph:
        return Graph(tuple(inputs), tuple(self.nodes), tuple(outputs))


def decomposition(node: Node) -> Graph:
    """A composite node as a graph of simpler ones, whose inputs stand for those of the node that are not constant."""
    inputs = [value if value.constant else Value(value.dtype, value.shape) for value in node.inputs]
    with Recorder() as g:
        outputs = decompose(g, node.but(inputs=tuple(inputs)))
    return g.graph([value for value in inputs if not value.constant], outputs)


def decompose(g: Builder, node: Node) -> list[Value]:
    """Builds a composite node's outputs from simpler primitives."""
    rule = PRIMITIVES[node.op].decompose
    assert rule is not None
    g.sources, g.pin, g.precision = node.sources, node.pin, node.attrs.get("precision", "float32")
    result = rule(g, *node.operands, **node.attrs)
    outputs = [result] if isinstance(result, Value) else list(result)
    return outputs if node.epilogue is None else [g.elementwise(node.epilogue, outputs[0], *node.extras)]
