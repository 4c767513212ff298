"""Recognising layer and RMS normalisation where a model spells them out."""

from nnkit.ir import Graph, Node, Value
from nnkit.ir.dtypes import is_float
from nnkit.ir.rewrite import Pass, Rewriter, rewrite
from nnkit.passes.matching import Operand, as_scalar, reduction, scalar


def _under_root(g: Rewriter, value: Operand, inverted: bool, seen: list[Node]) -> Operand | None:
    """What a value is the square root of, or the inverse square root."""
    step = scalar(g, value, "sqrt", "pow", "div", only_use=True)
    if step is None:
        return None
    seen.append(step.node)
    if step.op == "div":
        return _under_root(g, step.operands[1], False, seen) if inverted and step.operands[0] == 1 else None
    power = 0.5 if step.op == "sqrt" else step.operands[1]
    return step.operands[0] if power == (-0.5 if inverted else 0.5) else None


def _centred(g: Rewriter, value: Value, axes: tuple[int, ...], seen: list[Node]) -> Value | None:
    """The x of `x - mean(x)`."""
    step = scalar(g, value, "sub")
    mean = reduction(g, step.operands[1], "mean") if step else None
    if not step or not mean or mean.attrs["axes"] != axes or mean.inputs[0] is not step.operands[0]:
        return None
    seen += [mean, step.node]
    return mean.inputs[0]


def _normalized(g: Rewriter, x: Operand, factor: Operand, inverted: bool) -> Value | None:
    """`x / sqrt(mean(x * x) + epsilon)`, given the divisor or its inverse."""
    seen: list[Node] = []
    radicand = _under_root(g, factor, inverted, seen)
    if radicand is None or not isinstance(x, Value) or not is_float(x.dtype):
        return None
    epsilon = 0.0
    if (shift := scalar(g, radicand, "add")) and (found := shift.with_number()):
        radicand, epsilon = found
        seen.append(shift.node)
    mean = reduction(g, radicand, "mean")
    square = scalar(g, mean.inputs[0], "mul", "pow") if mean else None
    if not mean or not square or not epsilon >= 0:
        return None
    squared, other = square.operands
    if not isinstance(squared, Value) or other != (squared if square.op == "mul" else 2):
        return None
    axes = mean.attrs["axes"]
    seen += [mean, square.node]
    source = _centred(g, x, axes, seen)
    # Some models take the mean away twice over: once for the variance, once for the result.
    if squared is not x and (source is None or _centred(g, squared, axes, seen) is not source):
        return None
    g.absorb(*reversed(seen))
    return g.normalize(source or x, axes, epsilon, center=source is not None)


def _match(g: Rewriter, node: Node) -> Value | None:
    if len(node.inputs) != 2 or node.inputs[0].shape == node.inputs[1].shape or not (step := as_scalar(node)):
        return None
    if step.op == "div":
        return _normalized(g, step.operands[0], step.operands[1], False)
    if step.op == "mul":
        a, b = step.operands
        return _normalized(g, a, b, True) or _normalized(g, b, a, True)
    return None


def _run(graph: Graph) -> Graph:
    return rewrite(graph, _match, ("elementwise",)) if "reduce" in graph.ops else graph


match_normalize = Pass("match_normalize", _run, "Turns a spelled-out layer or RMS normalisation into one node.")
