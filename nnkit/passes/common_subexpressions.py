"""Computing once what a model computes several times."""

from collections.abc import Hashable

from nnkit.ir import Graph, Node, Value
from nnkit.ir.primitive import PRIMITIVES
from nnkit.ir.rewrite import Pass, joined_sources


def _key(node: Node, inputs: tuple[Value, ...]) -> Hashable:
    return node.key, node.pin, *[value.key if value.constant else value for value in inputs]


def _run(graph: Graph) -> Graph:
    nodes: list[Node] = []
    places: dict[Hashable, int] = {}
    moved: dict[Value, Value] = {}
    changed = False
    for node in graph.nodes:
        if not moved.keys().isdisjoint(node.inputs):
            node = node.reading(tuple([moved.get(value, value) for value in node.inputs]))
        place = len(nodes)
        if PRIMITIVES[node.op].pure:
            place = places.setdefault(_key(node, node.inputs), place)
        if place == len(nodes):
            # A list that grows by one part at a time is joined in place, rather than copied again each time.
            if node.op == "concat" and (shorter := places.get(_key(node, node.inputs[:-1]))) is not None:
                node, changed = node.reading((nodes[shorter].output, node.inputs[-1])), True
            nodes.append(node)
        else:
            first = nodes[place]
            nodes[place] = first.but(sources=joined_sources(first.sources, node.sources))
            moved.update(zip(node.outputs, first.outputs))
    if not moved and not changed:
        return graph
    return Graph(graph.inputs, tuple(nodes), tuple([moved.get(value, value) for value in graph.outputs]), moved)


common_subexpressions = Pass("common_subexpressions", _run, "Merges the nodes that do the same to the same inputs.")
