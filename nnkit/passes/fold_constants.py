"""Computing, once, whatever follows from the weights and the shapes alone."""

import numpy as np

from nnkit.ir import Graph, Node, Value
from nnkit.ir.evaluate import fold, worth_folding
from nnkit.ir.rewrite import Pass, Rewriter, rewrite


def fold_node(g: Rewriter, node: Node) -> tuple[Value, ...] | None:
    if not node.outputs[0].size and len(node.outputs) == 1 and node.op not in ("host", "random"):
        return (Value.of(np.empty(node.output.shape, node.output.dtype)),)
    if not worth_folding(node):
        return None
    try:
        return fold(node)
    except Exception:  # the node stays, so that the run reports the fault under the node's name
        return None


def _run(graph: Graph) -> Graph:
    return rewrite(graph, fold_node)


fold_constants = Pass("fold_constants", _run, "Computes ahead the nodes that read only constants.")
