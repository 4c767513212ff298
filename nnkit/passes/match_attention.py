"""Recognising attention: a product of queries and keys, scaled and masked, a softmax, and a product with values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkit.ir import Graph, Node, Shape, Value
from nnkit.ir.rewrite import Pass, Rewriter, rewrite
from nnkit.passes.axes import rebroadcast
from nnkit.passes.matching import Scalar, as_scalar, reshaped, scalar, transposed, unbroadcast

_LONGEST = 8
"""Most nodes to look through for a product or a scale, which keeps the pass linear in time."""

_SWALLOWS_ANY_SCORE = -1e29


@dataclass
class _Scores:
    """How the input of a softmax is made."""

    product: Node
    steps: list[tuple[Scalar, Value]]
    """The scales and masks, first to last, each with the scores that it reads."""
    nodes: list[Node]


def _keeps_matrices(g: Rewriter, value: Value) -> Node | None:
    """The reshape that makes a value, if it only regroups the batch and the heads."""
    node = g.producer(value, "reshape", only_use=True)
    return node if node and node.inputs[0].shape[-2:] == value.shape[-2:] else None


def _scores(g: Rewriter, value: Value, reach: int = _LONGEST) -> _Scores | None:
    node = g.producer(value, only_use=True)
    if node is None or not reach:
        return None
    if node.op == "matmul":
        return _Scores(node, [], [node])
    step = as_scalar(node)
    if step is None:
        candidates = node.inputs if _keeps_matrices(g, value) else ()
    elif step.op == "add" or (step.op == "where" and len(node.inputs) == 2) or _scale_of(step):
        candidates = tuple(
            x for x in node.inputs if (x.shape, x.dtype) == (value.shape, value.dtype) and step.operands.count(x) == 1
        )
    else:
        return None
    for x in candidates:
        if found := _scores(g, x, reach - 1):
            found.nodes.append(node)
            found.steps += [(step, x)] if step else []
            return found
    return None


def _scale_of(step: Scalar | None) -> float | None:
    found = step.scaling() if step else None
    return found[1] if found and 1e-6 < found[1] < 1e6 else None


def _unscaled(g: Rewriter, value: Value) -> tuple[Value, float, list[Node]]:
    """Queries or keys without the factor that they were multiplied by, be that before or after their views."""
    views: list[Node] = []
    x = value
    while (node := g.producer(x, only_use=True)) and node.op in ("reshape", "transpose") and len(views) < _LONGEST:
        views.append(node)
        x = node.inputs[0]
    if not node or not (factor := _scale_of(as_scalar(node))):
        return value, 1, []
    x = node.inputs[0]
    for view in reversed(views):
        g.sources = view.sources
        x = reshaped(g, x, view.output.shape) if view.op == "reshape" else transposed(g, x, view.attrs["perm"])
    return x, factor, [node]


def _batch_and_heads(shapes: Sequence[Shape]) -> tuple[int, int]:
    """Of the shapes that the scores and the queries take, one that names batch and heads makes for the best views."""
    lead = next((shape for shape in shapes if len(shape) == 4), shapes[0])[:-2]
    return math.prod(lead[:-1]), math.prod(lead[-1:])


def _shared_heads(g: Rewriter, value: Value) -> Value:
    """Keys or values [B, H, S, D] from before each head was repeated for a group of queries."""
    merge = g.producer(value, "reshape")
    spread = g.producer(merge.inputs[0], "broadcast") if merge else None
    if not spread or spread.output.rank != 5:
        return value
    batch, shared, _, *matrix = spread.output.shape
    if spread.inputs[0].shape != (batch, shared, 1, *matrix) or (batch, *matrix) != (value.shape[0], *value.shape[2:]):
        return value
    return reshaped(g, spread.inputs[0], (batch, shared, *matrix))


def _laid_over(g: Rewriter, mask: Value, scores: Shape, shape: Shape) -> Value:
    """A mask for scores of one shape, as a mask for the same scores in another."""
    mask = unbroadcast(g, mask)
    expanded, sizes = rebroadcast(mask.shape, scores, shape)
    return reshaped(g, g.broadcast(mask, expanded), sizes)


def _masked(g: Rewriter, scores: _Scores, shape: Shape) -> tuple[Value | None, float, float | None] | None:
    """The mask, the scale and the floor that do what the steps between product and softmax do."""
    mask: Value | None = None
    fills: list[float] = []
    scale, added = 1.0, 0.0  # `added` bounds the size of all that is added to a score
    for step, x in scores.steps:
        if factor := _scale_of(step):
            mask, scale, added = mask and mask * factor, scale * factor, added * factor
            fills = [fill * factor for fill in fills]
        elif step.op == "add":
            other = step.operands[step.operands[0] is x]
            term = _laid_over(g, other, x.shape, shape) if isinstance(other, Value) else g.full([1] * 4, other, x.dtype)
            if peak := float(np.abs(term.data).max()) if term.constant else math.inf:
                mask, added = mask + term if mask else term, added + peak
        else:
            condition, a, b = step.operands
            fill = b if a is x else a
            if not isinstance(condition, Value) or isinstance(fill, Value) or not fill <= -1:
                return None
            condition = _laid_over(g, condition, x.shape, shape)
            if not condition.constant or (condition.data != (a is x)).any():
                shown = mask or g.full([1] * 4, 0, x.dtype)
                mask = g.where(condition, shown, fill) if a is x else g.where(condition, fill, shown)
                fills.append(fill)
    if not fills:
        return mask, scale, None
    # The floor must part the fills from what is only added, unless to add that is as good as to replace.
    floor = max(fills) / 2
    return (mask, scale, floor) if added < -floor or floor < _SWALLOWS_ANY_SCORE else None


def _weights(g: Rewriter, value: Value) -> tuple[Node, bool, list[Node]] | None:
    """The softmax that makes a value, whether its NaNs are then zeroed, and the nodes in between."""
    after: list[Node] = []
    if view := _keeps_matrices(g, value):
        value, after = view.inputs[0], [view]
    guard = scalar(g, value, "where", only_use=True)
    if guard:
        condition, zero, weights = guard.operands
        test = scalar(g, condition, "isnan", only_use=True)
        if not test or zero != 0 or not isinstance(weights, Value) or test.operands[0] is not weights:
            return None
        value, after = weights, [test.node, guard.node, *after]
    softmax = g.producer(value, "softmax")
    if not softmax or softmax.attrs["axis"] != value.rank - 1 or g.uses(value) != 1 + bool(guard):
        return None
    return softmax, bool(guard), after


def _match(g: Rewriter, node: Node) -> Value | None:
    if not (found := _weights(g, node.inputs[0])):
        return None
    softmax, nan_to_zero, after = found
    scores = _scores(g, softmax.inputs[0])
    if not scores or scores.product.attrs != node.attrs:
        return None
    (q, turned), v, product = scores.product.inputs, node.inputs[1], scores.product.output
    count = math.prod(product.shape[:-2])
    if not q.size or not node.output.size or not product.size or node.output.shape[:-2] != node.inputs[0].shape[:-2]:
        return None
    one_head = q.rank == 4 and turned.shape[:-2] == v.shape[:-2] == (q.shape[0], 1)  # for all the queries' heads
    if any(math.prod(x.shape[:-2]) != count for x in ((q,) if one_head else (q, turned, v))):
        return None

    sources = g.sources
    (q, q_scale, q_nodes), (turned, k_scale, k_nodes) = _unscaled(g, q), _unscaled(g, turned)
    g.sources = scores.product.sources
    k = transposed(g, turned, (*range(turned.rank - 2), turned.rank - 1, turned.rank - 2))
    heads = _keeps_matrices(g, q)
    shapes = [q.shape, *[x.shape for _, x in scores.steps], *([heads.inputs[0].shape] if heads else [])]
    lead = _batch_and_heads(shapes)
    if not one_head:
        q, k, v = (reshaped(g, x, (*lead, *x.shape[-2:])) for x in (q, k, v))
    if (few_k := _shared_heads(g, k)).shape[1] == (few_v := _shared_heads(g, v)).shape[1]:
        k, v = few_k, few_v
    if not (masked := _masked(g, scores, (*lead, *product.shape[-2:]))):
        return None
    mask, scale, floor = masked
    g.sources, g.precision = sources, node.attrs["precision"]
    g.absorb(*q_nodes, *k_nodes, *scores.nodes, softmax, *after)
    result = g.attention(q, k, v, mask, scale=scale * q_scale * k_scale, nan_to_zero=nan_to_zero, floor=floor)
    g.sources = sources
    return g.reshape(result, node.output.shape)


def _run(graph: Graph) -> Graph:
    return rewrite(graph, _match, ("matmul",)) if "softmax" in graph.ops else graph


match_attention = Pass("match_attention", _run, "Turns scores, mask, softmax and weighted sum into one attention node.")
