"""Turning floats that only stand for quantised numbers back into integers.

A "QDQ" model wraps each float op in a dequantisation and a quantisation. Here a dequantisation sinks through the ops
that only move or pick elements, until a product takes its integers or a quantisation undoes it. What is left of both
becomes elementwise maths, which later passes move and fuse like any other.
"""

import math

from nnkit.ir import Graph, Node, Value
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.primitives.integer import BYTES
from nnkit.ir.quantisation import dequantize, integer_conv, integer_matmul
from nnkit.ir.recorder import decompose
from nnkit.ir.rewrite import Pass, Rewriter, in_turn, rewrite

_MAX_DEPTH = 2**31 // 255**2
"""A longer sum might overflow int32, which the floats that the model asks for would not."""


def _keeps_order(scale: Value) -> bool:
    return scale.constant and scale.size == 1 and 0 < float(scale.data.item()) < math.inf


def _sink(g: Rewriter, node: Node, source: Node) -> Value | None:
    q, scale, zero = source.inputs
    if node.op == "transpose":
        q, scale, zero = (g.like(node, value) for value in source.inputs)
    elif scale.size == zero.size == 1 and (node.op != "pool" or (node.attrs["kind"] == "max" and _keeps_order(scale))):
        q, scale, zero = g.like(node, q, *node.inputs[1:]), g.reshape(scale, ()), g.reshape(zero, ())
    else:
        return None
    g.sources = source.sources
    return dequantize(g, q, scale, zero)


def _cancel(node: Node, source: Node) -> Value | None:
    q, scale, zero = source.inputs
    same = (scale.key, zero.key) == (node.inputs[1].key, node.inputs[2].key)
    return q if same and scale.dtype == FLOAT32 and q.dtype.itemsize <= 2 and _keeps_order(scale) else None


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


def _use_integers(g: Rewriter, node: Node) -> Value | None:
    source = g.producer(node.inputs[0], "dequantize")
    if source is None:
        return None
    if node.op == "quantize":
        return _cancel(node, source)
    return _multiply(g, node, source) if node.op in ("conv", "matmul") else _sink(g, node, source)


def _run(graph: Graph) -> Graph:
    if graph.ops.isdisjoint(("quantize", "dequantize")):
        return graph
    ops = ("transpose", "reshape", "slice", "gather", "pool", "quantize", "conv", "matmul")
    return in_turn(
        graph,
        lambda graph: rewrite(graph, _use_integers, ops),
        lambda graph: rewrite(graph, decompose, ("quantize", "dequantize")),
    )


quantized = Pass("quantized", _run, "Runs on integers the products whose operands are both dequantised.")
