"""Folding a scale for each channel into the weights of the convolution or product before it.

Batch normalisation arrives as a shift, a scale and a shift. Each is merged in turn into the form `product + bias`.
"""

from nnkit.ir import Graph, Node, Value
from nnkit.ir.dtypes import FLOAT32, FLOAT64
from nnkit.ir.primitives.products import WEIGHTED
from nnkit.ir.rewrite import Pass, Rewriter, rewrite
from nnkit.passes.matching import Scalar, as_scalar, is_finite, scalar


def _per_channel(step: Scalar | None) -> tuple[Value, Value] | None:
    """The operands of `x op constant`, if the constant has one finite value for each channel, on the last axis."""
    if step is None:
        return None
    x, vector = step.operands
    if isinstance(x, Value) and x.constant and step.op in ("add", "mul"):
        x, vector = vector, x
    if not isinstance(x, Value) or not isinstance(vector, Value) or not vector.constant or not x.rank:
        return None
    fits = vector.size == vector.shape[-1] == x.shape[-1] and x.dtype in (FLOAT32, FLOAT64)
    return (x, vector) if fits else None


def _fold(g: Rewriter, node: Node) -> Value | None:
    if node.attrs["formula"].op not in ("add", "sub", "mul", "div"):
        return None
    step = as_scalar(node)
    if not step or not (found := _per_channel(step)):
        return None
    x, vector = found
    shift = scalar(g, x, "add", "sub", only_use=True)
    x, bias = _per_channel(shift) or (x, None)
    product = g.producer(x, only_use=True)
    if not product or product.op not in WEIGHTED or (bias is None and step.op in ("add", "sub")):
        return None
    weights = product.inputs[1]
    if not weights.constant or weights.shape[-1] != vector.size:
        return None
    if shift and bias:
        bias = g.map(step.op, -bias if shift.op == "sub" else bias, vector)
        if not is_finite(bias):
            return None
        g.absorb(shift.node)
    if step.op in ("mul", "div"):
        weights = g.map(step.op, weights, g.reshape(vector, [vector.size]))
        if not is_finite(weights):  # an infinite weight would turn a zero of the input into NaN
            return None
        sources = g.sources
        g.absorb(product)
        x = g.like(product, product.inputs[0], weights)
        g.sources = sources
    return x + bias if bias else x


def _run(graph: Graph) -> Graph:
    return graph if graph.ops.isdisjoint(WEIGHTED) else rewrite(graph, _fold, ("elementwise",))


fold_batch_norm = Pass(
    "fold_batch_norm", _run, "Moves a scale for each channel into the weights before it, and merges the shifts."
)
