"""Handing a backend that `takes_subgraphs` each run of its consecutive nodes as a single `group` node."""

import itertools

from nnkit.backends.pool import Backends
from nnkit.ir import Graph, Node, Value
from nnkit.ir.primitive import PRIMITIVES


def group_subgraphs(graph: Graph, backends: Backends) -> Graph:
    """Random and stateful nodes stay out, because a tensor inside a group is fetched by computing it again."""
    takers = {id for id in backends.leases if backends[id].takes_subgraphs}
    if not takers:
        return graph

    def taker(node: Node) -> str | None:
        return node.backend if node.backend in takers and PRIMITIVES[node.op].pure else None

    nodes: list[Node] = []
    lineage: dict[Value, Value | Node] = {}
    for id, run in itertools.groupby(graph.nodes, taker):
        members = tuple(run)
        if id is None:
            nodes += members
            continue
        inside = set(members)
        made = {value: node for node in members for value in node.outputs}
        inputs = tuple(dict.fromkeys(v for node in members for v in node.inputs if not v.constant and v not in made))
        outputs = tuple(v for v in made if v in graph.outputs or not inside.issuperset(graph.consumers.get(v, ())))
        outputs = outputs or members[-1].outputs
        lineage.update({value: node for value, node in made.items() if value not in outputs})
        sources = tuple(dict.fromkeys(name for node in members for name in node.sources))
        attrs = {"kind": "subgraph", "body": Graph(inputs, members, outputs)}
        nodes.append(Node("group", inputs, outputs, attrs, sources, placement=members[0].placement))
    return Graph(graph.inputs, tuple(nodes), graph.outputs, lineage)
