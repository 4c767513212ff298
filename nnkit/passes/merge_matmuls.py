"""Merging the products of one input with several constant matrices, such as a layer's queries, keys and values.

One wider product reads its input once and is one step. Each of the old results becomes a slice of it.
"""

from collections.abc import Hashable
from typing import NamedTuple

from nnkit.ir import Graph, Node, Value
from nnkit.ir.rewrite import Pass, Rewriter, joined_sources, rewrite
from nnkit.passes.matching import as_scalar

_MAX_WEIGHTS = 1 << 22
"""Merging keeps a second copy of the weights, and a product with more than these gains nothing by it."""


class _Linear(NamedTuple):
    product: Node
    bias: Value | None
    last: Node
    """The node that adds the bias, or else the product."""


def _linear(graph: Graph, product: Node) -> _Linear | None:
    """The product with its bias, unless merging would cost it an epilogue."""
    weights = product.inputs[1]
    if not weights.constant or weights.rank != 2 or not 0 < weights.size <= _MAX_WEIGHTS:
        return None
    found, readers = _Linear(product, None, product), graph.consumers.get(product.output, [])
    if graph.uses.get(product.output) == len(readers) == 1 and (step := as_scalar(readers[0])) and step.op == "add":
        for bias in step.node.inputs:
            if bias.constant and bias.size == bias.shape[-1] == weights.shape[1] and step.node.pin == product.pin:
                found, readers = _Linear(product, bias, step.node), graph.consumers.get(step.node.output, [])
    return found if readers and all(node.op != "elementwise" for node in readers) else None


def _merged(g: Rewriter, x: Value, siblings: list[_Linear]) -> list[Value]:
    g.sources = joined_sources(*[node.sources for linear in siblings for node in (linear.product, linear.last)])
    widths = [linear.product.output.shape[-1] for linear in siblings]
    y = g.like(siblings[0].product, x, g.concat([linear.product.inputs[1] for linear in siblings], 1))
    if any(linear.bias for linear in siblings):
        nothing = -0.0  # the one number whose addition changes no other
        parts = [
            linear.bias or g.full([1] * (y.rank - 1) + [n], nothing, y.dtype) for linear, n in zip(siblings, widths)
        ]
        y = y + g.concat(parts, -1)
    return g.split(y, widths, -1)


def _run(graph: Graph) -> Graph:
    products: dict[Hashable, list[Node]] = {}
    for node in graph.nodes:
        if node.op == "matmul":
            products.setdefault((node.inputs[0], node.pin, node.key), []).append(node)
    families: dict[Value, list[_Linear]] = {}
    for nodes in products.values():
        if len(nodes) > 1 and len(siblings := [found for node in nodes if (found := _linear(graph, node))]) > 1:
            families.update({linear.last.output: siblings for linear in siblings})
    results: dict[Value, Value] = {}

    def rule(g: Rewriter, node: Node) -> Value | None:
        if node.output not in results and (siblings := families.get(node.output)):
            x = siblings[0].product.inputs[0]
            results.update(zip([linear.last.output for linear in siblings], _merged(g, g.moved.get(x, x), siblings)))
        return results.get(node.output)

    return rewrite(graph, rule, ("matmul", "elementwise")) if families else graph


merge_matmuls = Pass("merge_matmuls", _run, "Makes one product of those that multiply one input by constant matrices.")
