"""A gate for each channel, as in squeeze-and-excite, applied to the next layer's weights where those are far fewer.

The weights are then packed in every run, and so stay float32.
"""

import math

from nnkit.backends.numba.codegen.target import Target
from nnkit.backends.numba.ops.sparse import worthwhile_share
from nnkit.ir import Graph, Node, Value
from nnkit.ir.rewrite import Rewriter, rewrite

_PIXELS_A_COLUMN = 4
"""The weights are passed over twice, and by one thread."""

_FEW_COLUMNS = 48
"""With more, a narrower precision gains more than the pass over the input costs."""


def _is_pointwise(node: Node) -> bool:
    x, w = node.operands
    return (
        w.constant
        and w.shape[:-1] == (*[1] * (w.rank - 2), x.shape[-1])
        and x.shape[:-1] == node.output.shape[:-1]
        and set(node.attrs["strides"]) == {1}
    )


def gate_weights(graph: Graph, backend: str, target: Target) -> Graph:
    def rule(g: Rewriter, node: Node) -> Value | None:
        gating = g.producer(node.inputs[0], "elementwise", only_use=True)
        if node.backend != backend or not gating or gating.attrs["formula"].ops != ("mul",) or len(gating.inputs) != 2:
            return None
        (gate, x), w = sorted(gating.inputs, key=lambda value: value.size), node.inputs[1]
        (images, *space, channels), columns = x.shape, w.shape[-1]
        pixels, ones = math.prod(space), (1,) * len(space)
        fits = gate.shape == (images, *ones, channels) and all(v.shape[1:-1] in (ones, (*space,)) for v in node.extras)
        pays = pixels >= _PIXELS_A_COLUMN * columns and (
            node.attrs["precision"] == "float32" or columns <= _FEW_COLUMNS
        )
        if not (fits and pays and _is_pointwise(node)) or worthwhile_share(target, node, g.producers):
            return None

        def flat(value: Value) -> Value:
            return g.reshape(value, (value.shape[0], math.prod(value.shape[1:-1]), value.shape[-1]))

        own, g.sources = g.sources, gating.sources
        gated = g.reshape(w, (1, channels, columns)) * g.reshape(gate, (images, channels, 1))
        g.sources = own
        inputs, output = (flat(x), gated, *map(flat, node.extras)), Value(node.output.dtype, (images, pixels, columns))
        g.add(node.but(op="matmul", inputs=inputs, outputs=(output,), attrs={"precision": "float32"}))
        return g.reshape(output, node.output.shape)

    return rewrite(graph, rule, ("conv",))
