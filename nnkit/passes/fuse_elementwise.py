"""Fusing elementwise nodes into one formula, so that what lies between them never reaches memory.

Going backwards, a node joins a group if all its readers are in that group. This takes in diamonds such as
`x * sigmoid(x)` as well as chains, and never computes anything twice.
"""

from dataclasses import dataclass
from functools import partial

from nnkit.ir import Graph, Node, Value
from nnkit.ir.rewrite import Pass, joined_sources
from nnkit.passes.formulas import MAX_INPUTS, MAX_OPS, Accepts, Arguments


@dataclass(slots=True)
class _Group:
    nodes: list[Node]
    """Last first."""
    inputs: set[Value]
    ops: int

    def admit(self, node: Node) -> bool:
        last = self.nodes[0]
        # Under a broadcast, a smaller tensor would be computed again for every element that it is spread over.
        if node.output.shape != last.output.shape or node.pin != last.pin or node.backend != last.backend:
            return False
        inputs, ops = self.inputs.union(node.inputs), self.ops + len(node.attrs["formula"].ops)
        inputs.remove(node.output)
        if len(inputs) > MAX_INPUTS or ops > MAX_OPS:
            return False
        self.nodes.append(node)
        self.inputs, self.ops = inputs, ops
        return True

    def fused(self) -> Node:
        arguments = Arguments()
        for node in reversed(self.nodes):
            formula = arguments.inline(node)
        sources = joined_sources(*[node.sources for node in reversed(self.nodes)])
        return self.nodes[0].but(inputs=tuple(arguments.values), attrs={"formula": formula}, sources=sources)


def _groups(graph: Graph) -> list[_Group]:
    groups = []
    readers: dict[Value, _Group | None] = dict.fromkeys(graph.outputs)  # None: not just one group
    for node in reversed(graph.nodes):
        group = None
        if node.op == "elementwise":
            group = readers.get(node.outputs[0])
            if group is None or not group.admit(node):
                groups.append(group := _Group([node], set(node.inputs), len(node.attrs["formula"].ops)))
        for value in node.inputs:
            if readers.setdefault(value, group) is not group:
                readers[value] = None
    return groups


def _run(accepts: Accepts, graph: Graph) -> Graph:
    fused: dict[Node, Node] = {}
    lineage: dict[Value, Value | Node] = {}
    for group in _groups(graph):
        if len(group.nodes) > 1 and accepts(node := group.fused()):
            fused[group.nodes[0]] = node
            lineage.update({inner.output: inner for inner in group.nodes[1:]})
    if not fused:
        return graph
    nodes = tuple([fused.get(node, node) for node in graph.nodes if node.outputs[0] not in lineage])
    return Graph(graph.inputs, nodes, graph.outputs, lineage)


def fuse_elementwise(accepts: Accepts) -> Pass:
    return Pass("fuse_elementwise", partial(_run, accepts), "Joins neighbouring elementwise nodes into one formula.")
