"""Computing once what a model computes several times."""

from collections.abc import Hashable

from nnkit.ir import Graph, Node, Value
from nnkit.ir.primitive import PRIMITIVES
from nnkit.ir.rewrite import Pass, joined_sources


def _run(graph: Graph) -> Graph:
    nodes: list[Node] = []
    places: dict[Hashable, int] = {}
    moved: dict[Value, Value] = {}
    for node in graph.nodes:
        if not moved.keys().isdisjoint(node.inputs):
            node = node.reading(tuple([moved.get(value, value) for value in node.inputs]))
        place = len(nodes)
        if PRIMITIVES[node.op].pure:
            place = places.setdefault((node.key, node.pin, *[value.key for value in node.inputs]), place)
        if place == len(nodes):
            nodes.append(node)
        else:
            first = nodes[place]
            nodes[place] = first.but(sources=joined_sources(first.sources, node.sources))
            moved.update(zip(node.outputs, first.outputs))
    if not moved:
        return graph
    return Graph(graph.inputs, tuple(nodes), tuple([moved.get(value, value) for value in graph.outputs]), moved)


common_subexpressions = Pass("common_subexpressions", _run, "Merges the nodes that do the same to the same inputs.")
