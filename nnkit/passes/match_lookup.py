"""Recognising a table lookup that is spelled as a one-hot vector times a matrix, as JAX and TensorFlow models do."""

import numpy as np

from nnkit.ir import Graph, Node, Value
from nnkit.ir.dtypes import INT32, INT64
from nnkit.ir.rewrite import Pass, Rewriter, rewrite
from nnkit.passes.matching import is_finite, reshaped, scalar


def _match(g: Rewriter, node: Node) -> Value | None:
    hot, table = node.inputs
    if not table.constant or table.rank != 2 or node.attrs["precision"] != "float32":
        return None
    cast = scalar(g, hot, "cast", "where", only_use=True)
    if not cast or cast.operands[1:] not in ([], [1, 0]):
        return None
    test = scalar(g, cast.operands[0], "eq", only_use=True)
    if not test or len(test.node.inputs) != 2:
        return None
    indices, places = sorted(test.node.inputs, key=lambda value: value.constant)
    count = table.shape[0]
    if indices.dtype not in (INT32, INT64) or indices.shape != (*hot.shape[:-1], 1) or not places.constant:
        return None
    if not np.array_equal(places.data.ravel(), np.arange(count)) or places.shape[-1] != count or not is_finite(table):
        return None
    g.absorb(test.node, cast.node)
    # An index out of range matches no place, which gives zeros: it gets a last row of those.
    rows = g.where((indices >= 0) & (indices < count), indices, count)
    return g.gather(g.pad(table, [(0, 1), (0, 0)]), reshaped(g, rows, hot.shape[:-1]), 0)


def _run(graph: Graph) -> Graph:
    tests = (node for node in graph.nodes if node.op == "elementwise" and node.attrs["formula"].op == "eq")
    return rewrite(graph, _match, ("matmul",)) if any(tests) else graph


match_lookup = Pass("match_lookup", _run, "Turns a one-hot vector times a constant matrix into a gather.")
