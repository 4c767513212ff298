"""Tracing one turn of a loop as a graph with no break, and setting apart what all turns share.

Where an op needs a value that only a run can give, such as a branch's condition or a slice's length, the trace takes
the value that it has in the turn at hand, and *assumes* that other turns give the same. The graph computes it as one
more output, so that each turn can be checked.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from nnkit.frontends.source import Datum, leaves
from nnkit.ir import Array, Graph, Value
from nnkit.ir.evaluate import evaluate_graph
from nnkit.ir.graph import SMALL
from nnkit.ir.recorder import Recorder, TraceBreak
from nnkit.ir.rewrite import without_unused


class Assumer(Recorder):
    """`examples` are the contents of the graph's inputs in the turn at hand. It fills `assumed`."""

    def __init__(self, examples: Mapping[Value, Array], assumed: dict[Value, Array]) -> None:
        super().__init__()
        self._examples, self._assumed = examples, assumed

    def varies(self, value: Value) -> bool:
        return not self.known(value)

    def read(self, value: Value) -> Array:
        if self.known(value):
            return super().read(value)
        if value not in self._assumed:
            graph = without_unused(tuple(self._examples), self.nodes, (value,))
            if value.size > SMALL or value.dtype.hasobject or "random" in graph.ops:
                raise TraceBreak
            self._assumed[value] = evaluate_graph(graph, list(self._examples.values()))[0].copy()
        return self._assumed[value]


class Piece(NamedTuple):
    graph: Graph
    tensors: Mapping[str, Datum]


def _dependence(graph: Graph, changing: Collection[Value]) -> tuple[set[Value], set[Value]]:
    """The values that all turns share, and those that they do not. What follows from constants alone is neither.

    A broadcast stays in the turn, since set apart it would become a large copy.
    """
    shared, moving = set(graph.inputs).difference(changing), set(changing)
    for node in graph.nodes:
        reads_shared = not shared.isdisjoint(node.inputs)
        if not moving.isdisjoint(node.inputs) or node.op == "random" or (reads_shared and node.op == "broadcast"):
            moving.update(node.outputs)
        elif reads_shared:
            shared.update(node.outputs)
    return shared, moving


def _projecting_ahead(graph: Graph, changing: Collection[Value]) -> Graph:
    """`x[t] @ w` as `(x @ w)[t]`: one product of many rows reads the weights once, and not in every turn."""
    (shared, moving), g = _dependence(graph, changing), Recorder()
    for node in graph.nodes:
        pick = graph.producers.get(node.inputs[0]) if node.op == "matmul" else None
        while pick and pick.op == "reshape":
            pick = graph.producers.get(pick.inputs[0])
        if pick and pick.op == "gather":
            (x, index), (row, w), axis = pick.inputs, node.inputs, pick.attrs["axis"]
            picks_rows = index.size == 1 and axis < x.rank - 1 and x.shape[-1] == row.shape[-1]
            if picks_rows and x in shared and index in moving and w not in moving and w.rank == 2:
                g.sources, g.pin = node.sources, node.pin
                products = g.emit("matmul", x, w, **node.attrs)
                g.sources, g.pin = pick.sources, pick.pin
                rows = g.emit("gather", products, index, axis=axis)
                node = node.but(op="reshape", inputs=(rows,), attrs={"shape": node.output.shape})
        g.nodes.append(node)
    return g.graph(graph.inputs, graph.outputs)


def hoist(graph: Graph, tensors: Mapping[str, Datum], changing: Collection[Value]) -> tuple[Piece | None, Piece]:
    """What needs none of the `changing` inputs and so runs once before the loop, and what is left for each turn.

    Nodes that read only constants are in both, for the passes to fold.
    """
    graph = _projecting_ahead(graph, changing)
    shared, moving = _dependence(graph, changing)
    fixed = tuple(value for value in graph.inputs if value in shared)
    early = {name: datum for name, datum in tensors.items() if leaves(datum) and shared.issuperset(leaves(datum))}
    late = {name: datum for name, datum in tensors.items() if name not in early}
    nodes = tuple(node for node in graph.nodes if node.output not in shared)
    needed: Iterable[Value] = (*(v for node in nodes for v in node.inputs), *graph.outputs, *leaves([*late.values()]))
    inputs = tuple(value for value in dict.fromkeys(needed) if value in shared or value in changing)
    handed = tuple(value for value in inputs if value in shared and value in graph.producers)
    if not handed:
        return None, Piece(graph, tensors)
    before = Graph(fixed, tuple(node for node in graph.nodes if node.output not in moving), handed)
    return Piece(before, early), Piece(Graph(inputs, nodes, graph.outputs), late)
