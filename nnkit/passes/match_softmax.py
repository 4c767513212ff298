"""Recognising a softmax that a model spells out. One that does not take the maximum away overflows, so it stays."""

from nnkit.ir import Graph, Node, Value
from nnkit.ir.dtypes import is_float
from nnkit.ir.rewrite import Pass, Rewriter, rewrite
from nnkit.passes.matching import as_scalar, reduction, scalar


def _match(g: Rewriter, node: Node) -> Value | None:
    """exp(x - max(x)) / sum(exp(x - max(x)))."""
    if node.attrs["formula"].op != "div" or not (step := as_scalar(node)) or not is_float(node.output.dtype):
        return None
    powers, divisor = step.operands
    total, exp = reduction(g, divisor, "sum"), scalar(g, powers, "exp")
    if not total or not exp or total.inputs[0] is not powers or g.uses(total.inputs[0]) > 2:
        return None
    shift = scalar(g, exp.operands[0], "sub")
    peak = reduction(g, shift.operands[1], "max") if shift else None
    if not shift or not peak or peak.inputs[0] is not shift.operands[0]:
        return None
    axes = total.attrs["axes"]
    if peak.attrs["axes"] != axes or len(axes) != 1:
        return None
    g.absorb(peak, shift.node, exp.node, total)
    return g.softmax(peak.inputs[0], axes[0])


def _run(graph: Graph) -> Graph:
    peaks = (node for node in graph.nodes if node.op == "reduce" and node.attrs["kind"] == "max")
    return rewrite(graph, _match, ("elementwise",)) if any(peaks) else graph


match_softmax = Pass("match_softmax", _run, "Turns a spelled-out softmax into one node.")
