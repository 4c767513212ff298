"""Dropping what no output needs."""

from nnkit.ir import Graph
from nnkit.ir.rewrite import Pass, without_unused


def _run(graph: Graph) -> Graph:
    return without_unused(graph.inputs, graph.nodes, graph.outputs) if graph.unread else graph


dead_code = Pass("dead_code", _run, "Drops the nodes that no output needs.")
