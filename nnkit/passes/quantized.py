"""Turning floats that only stand for quantised numbers back into integers.

A "QDQ" model wraps each float op in a dequantisation and a quantisation. Here a dequantisation sinks through the ops
that only move or pick elements, until a product takes its integers or a quantisation undoes it. A quantisation rises
through a concat, and lends its scale to the product before it. What is left of both becomes elementwise maths, which
later passes move and fuse like any other.
"""

import math

from nnkit.ir import Graph, Node, Value
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.primitives.integer import BYTES
from nnkit.ir.quantisation import dequantize, integer_conv, integer_matmul, quantize
from nnkit.ir.recorder import decompose
from nnkit.ir.rewrite import Pass, Rewriter, in_turn, rewrite
from nnkit.passes.fold_constants import fold_node
from nnkit.passes.matching import as_scalar, scalar

_MAX_DEPTH = 2**31 // 255**2
"""A longer sum might overflow int32, which the floats that the model asks for would not."""

_PRODUCTS = ("integer_conv", "integer_matmul")

_FEW_ROWS, _LEAST_WEIGHTS = 2, 1 << 17

_REACH = 8
"""How many nodes a quantisation looks back through."""


def _keeps_order(scale: Value) -> bool:
    return scale.constant and scale.size == 1 and 0 < float(scale.data.item()) < math.inf


def _sink(g: Rewriter, node: Node, source: Node) -> Value | None:
    q, scale, zero = source.inputs
    if node.op == "transpose":
        q, scale, zero = (g.like(node, value) for value in source.inputs)
    elif node.op == "pad":
        if not (_keeps_order(scale) and zero.constant and zero.size == 1 and node.attrs["value"] == 0):
            return None
        q = g.like(node, q, value=zero.data.item())
    elif scale.size == zero.size == 1 and (node.op != "pool" or (node.attrs["kind"] == "max" and _keeps_order(scale))):
        q, scale, zero = g.like(node, q, *node.inputs[1:]), g.reshape(scale, ()), g.reshape(zero, ())
    else:
        return None
    g.sources = source.sources
    return dequantize(g, q, scale, zero)


def _quantize(g: Rewriter, x: Value, scale: Value, zero: Value, reach: int = _REACH) -> Value | None:
    """A cheaper way to quantise `x` with one scale, if there is any."""
    if source := g.producer(x, "dequantize"):
        q, old_scale, old_zero = source.inputs
        same = all(_same_number(*pair) for pair in ((scale, old_scale), (zero, old_zero)))
        return q if same and q.dtype.itemsize <= 2 else None
    if reach and (join := g.producer(x, "concat", only_use=True)):
        parts = [_quantize(g, part, scale, zero, reach - 1) or quantize(g, part, scale, zero) for part in join.inputs]
        g.absorb(join)
        return g.like(join, *parts)
    step = float(scale.data.item())
    steps = _divided(g, x, step, reach) if step != 1 and step > 2**-64 else None
    return steps and quantize(g, steps, g.constant(1, FLOAT32), zero)


def _same_number(a: Value, b: Value) -> bool:
    if a.constant and b.constant and a.size == b.size == 1:
        return a.dtype == b.dtype and bool(a.data.item() == b.data.item())
    return a is b


def _divided(g: Rewriter, x: Value, step: float, reach: int) -> Value | None:
    """`x / step`, if `x` is an integer product's sums, scaled, biased and clipped. Then only constants are divided."""
    node = g.producer(x, only_use=True)
    if node is None or not reach:
        return None
    result = None
    if node.op in ("transpose", "reshape"):
        result = (inner := _divided(g, node.inputs[0], step, reach - 1)) and g.like(node, inner)
    elif (found := as_scalar(node)) and found.op in ("mul", "add", "max", "min"):
        for first, other in (found.operands, found.operands[::-1]):
            if isinstance(first, Value) and result is None:
                inner = _sums(g, first) if found.op == "mul" else _divided(g, first, step, reach - 1)
                result = inner and g.map(found.op, inner, other / step)
    if result:
        g.absorb(node)
    return result


def _sums(g: Rewriter, x: Value) -> Value | None:
    """`x`, if it is the sums of an integer product, as floats."""
    cast = scalar(g, x, "cast")
    product = cast and g.producer(cast.node.inputs[0])
    return x if product and product.op in _PRODUCTS else None


def _multiply(g: Rewriter, node: Node, source: Node) -> Value | None:
    weights = g.producer(node.inputs[1], "dequantize")
    if weights is None or node.output.dtype != FLOAT32 or node.attrs["precision"] != "float32":
        return None
    (x, x_scale, x_zero), (w, w_scale, w_zero) = source.inputs, weights.inputs
    depth = math.prod(w.shape[:-1]) if node.op == "conv" else w.shape[-2]
    by_column = all(parameter.size == parameter.shape[-1] for parameter in (w_scale, w_zero))
    if not (x.dtype in BYTES and w.dtype in BYTES and x_scale.size == x_zero.size == 1 and by_column):
        return None
    if depth > _MAX_DEPTH or node.attrs.get("algorithm") == "winograd":
        return None
    g.absorb(source, weights)
    if node.op == "conv":
        window = {name: node.attrs[name] for name in ("strides", "dilations", "pads", "groups")}
        sums = integer_conv(g, x, w, x_zero, w_zero, **window)
    else:
        sums = integer_matmul(g, x, w, x_zero, w_zero)
    return g.cast(sums, FLOAT32) * (g.reshape(x_scale, ()) * g.reshape(w_scale, [w_scale.size]))


def _with_quantised_weights(g: Rewriter, node: Node) -> Value | None:
    """A product of few rows waits for its weights, so it is faster if they stay small."""
    x, w = node.inputs
    joined = g.producer(w, "reshape")
    source = g.producer(joined.inputs[0] if joined else w, "dequantize")
    if not source or w.rank != 2 or w.size < _LEAST_WEIGHTS or x.size > _FEW_ROWS * w.shape[0]:
        return None
    if x.dtype != FLOAT32 or node.attrs["precision"] != "float32" or not 2 <= source.output.rank <= 3:
        return None
    q, scale, zero = source.inputs
    if not (q.shape[-1] == w.shape[1] and scale.shape[-2] == zero.shape[-2] == 1):
        return None
    g.absorb(source)
    return g.emit("blocked_matmul", x, *[g.with_rank(value, 3) for value in source.inputs])


def _use_integers(g: Rewriter, node: Node) -> Value | None:
    if node.op == "quantize":
        x, scale, zero = node.inputs
        fits = x.dtype == FLOAT32 and _keeps_order(scale) and zero.size == 1
        return _quantize(g, x, scale, zero) if fits else None
    source = g.producer(node.inputs[0], "dequantize")
    if source is None:
        return _with_quantised_weights(g, node) if node.op == "matmul" else None
    return _multiply(g, node, source) if node.op in ("conv", "matmul") else _sink(g, node, source)


def _run(graph: Graph) -> Graph:
    if graph.ops.isdisjoint(("quantize", "dequantize")):
        return graph
    ops = ("transpose", "reshape", "slice", "gather", "pad", "pool", "quantize", "conv", "matmul")
    return in_turn(
        graph,
        lambda graph: rewrite(graph, fold_node, ("host", "reshape", "transpose", "slice")),  # unpacks weights
        lambda graph: rewrite(graph, _use_integers, ops),
        lambda graph: rewrite(graph, decompose, ("quantize", "dequantize")),
    )


quantized = Pass(
    "quantized",
    _run,
    "Runs on integers the products of dequantised operands, and keeps weights quantised for few rows.",
)
