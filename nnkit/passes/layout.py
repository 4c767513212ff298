"""Sinking transposes through the ops that do not care about the order of axes, until they meet and cancel.

A sweep backwards finds the order in which each tensor's next reader wants it. A sweep forwards then runs each such op
in the order that moves the fewest elements, and follows it with a transpose back, which the next op sinks in turn.
"""

import math
from collections.abc import Callable
from typing import Any

from nnkit.ir import Graph, Node, Value
from nnkit.ir.primitives.normalisation import ALONG_ROWS
from nnkit.ir.rewrite import Pass, Rewriter, in_turn, joined_sources, name_input, rewrite
from nnkit.passes.axes import Order, carried, essential, inverse, moves_nothing, natural, permuted
from nnkit.passes.matching import reshaped

# How an attribute reads once the operands are transposed by an order.
_ATTRIBUTES: dict[str, Callable[[Any, Order], Any]] = {
    "axis": lambda axis, order: order.index(axis),
    "axes": lambda axes, order: tuple(sorted(map(order.index, axes))),
    "ranges": permuted,
    "pads": permuted,
    "shape": permuted,
}
_ANY_ORDER = frozenset(
    {"elementwise", "quantize", "dequantize", "concat", "slice", "pad", "broadcast", "reduce", *ALONG_ROWS}
)
_INDEXED = frozenset({"gather", "resample"})
"""These work along one axis of their first operand, as their other operands say."""

_MAX_REORDERED_WEIGHTS = 1 << 22
"""Beside a larger product a transpose of its input is nothing, and a second copy of the weights is not."""


def _tensors(node: Node) -> tuple[Value, ...]:
    """The operands that can be transposed along with the result: none, if the op needs its axes as they are."""
    if node.op in _ANY_ORDER:
        return node.inputs
    if node.op == "resample" and not node.inputs[1].constant:  # each tap must be worth finding: it reads a whole row
        return ()
    return node.inputs[:1] if node.op in _INDEXED and node.inputs[0].rank == node.output.rank else ()


def _wanted_orders(graph: Graph) -> dict[Value, Order]:
    """For each value, the order of axes that would spare its next reader a transpose, if that reader cares."""
    wanted = {value: natural(value.rank) for value in graph.outputs}
    for node in reversed(graph.nodes):
        order = wanted.get(node.outputs[0])
        if node.op == "transpose":
            if order:
                wanted[node.inputs[0]] = permuted(node.attrs["perm"], order)
        elif node.op == "reshape":
            x = node.inputs[0]
            if order and (before := carried(order, node.output.shape, x.shape)):  # else elements move in any order
                wanted[x] = before
        elif tensors := _tensors(node):
            if order and node.op != "reduce":
                for value in tensors:
                    wanted[value] = order
        else:
            for value in node.inputs:
                wanted[value] = natural(len(value.shape))
    return wanted


class _Sinker:
    def __init__(self, graph: Graph) -> None:
        self.wanted = _wanted_orders(graph)
        self.made: dict[tuple[Value, Order, str | None], Value] = {}
        self.covered = {name for node in graph.nodes if node.op != "transpose" for name in node.sources}

    def is_bound(self, turn: Node) -> bool:
        """A pin holds a transpose that the model asks for, but not those that import puts round a pinned op."""
        return turn.pin is not None and not self.covered.issuperset(turn.sources)

    def turn(self, g: Rewriter, value: Value) -> Node | None:
        """The transpose that makes a value, if it may move."""
        node = g.producers.get(value)
        return node if node and node.op == "transpose" and (node.pin == g.pin or not self.is_bound(node)) else None

    def arranged(self, g: Rewriter, value: Value, order: Order) -> Value:
        """The value transposed by `order`, made straight from what lies in memory, and only once."""
        if turn := self.turn(g, value):
            value, order = turn.inputs[0], permuted(turn.attrs["perm"], order)
        key = value, order, g.pin
        if key not in self.made:
            self.made[key] = g.transpose(value, order)
        return self.made[key]

    def restored(self, g: Rewriter, value: Value, order: Order, turn: Node) -> Value:
        """The transpose that has sunk below an op."""
        if turn.pin == g.pin:
            g.sources = turn.sources
        return g.transpose(value, inverse(order))

    def __call__(self, g: Rewriter, node: Node) -> Value | None:
        if node.op == "transpose":
            return self.merge(g, node)
        if node.op == "reshape":
            return self.through_reshape(g, node)
        if node.op == "matmul":
            return self.into_weights(g, node)
        return self.through(g, node)

    def merge(self, g: Rewriter, node: Node) -> Value | None:
        name_input(node)
        x, perm = node.inputs[0], node.attrs["perm"]
        turn = self.turn(g, x)
        if turn is None or (turn.pin != node.pin and self.is_bound(node)):
            self.made.setdefault((x, perm, node.pin), node.output)
            return None
        if turn.pin == node.pin:
            g.sources = joined_sources(turn.sources, node.sources)
        return self.arranged(g, x, perm)

    def through(self, g: Rewriter, node: Node) -> Value | None:
        tensors = _tensors(node)
        turns = [self.turn(g, value) for value in tensors]
        if not any(turns):
            return None
        result, plain = node.output, natural(node.output.rank)
        orders = [inverse(turn.attrs["perm"]) if turn else plain for turn in turns]
        wanted = self.wanted.get(result)

        def cost(order: Order) -> tuple[int, bool]:
            moved = sum(
                value.size
                for value, held in zip(tensors, orders)
                if held != order
                and not value.constant
                and essential(held, value.shape) != essential(order, value.shape)
            )
            if wanted and wanted != order and essential(wanted, result.shape) != essential(order, result.shape):
                moved += result.size
            return moved, node.op in ALONG_ROWS and not _works_on_rows(node, order)

        # On a tie the transpose sinks, which leaves the op next to its producer, where it can be fused.
        candidates = {order: turn for order, turn in zip(orders, turns) if turn}
        order = min([*candidates, plain], key=cost)
        if order == plain:
            return None
        attrs = {name: _ATTRIBUTES[name](value, order) for name, value in node.attrs.items() if name in _ATTRIBUTES}
        inputs = [self.arranged(g, value, order) for value in tensors]
        return self.restored(g, g.like(node, *inputs, *node.inputs[len(tensors) :], **attrs), order, candidates[order])

    def through_reshape(self, g: Rewriter, node: Node) -> Value | None:
        x, shape = node.inputs[0], node.output.shape
        if not (turn := self.turn(g, x)):
            return None
        before: Order | None = inverse(turn.attrs["perm"])
        after = carried(inverse(turn.attrs["perm"]), x.shape, shape)
        if after is None:
            # Elements must move, as in a channel shuffle: move them straight to where the next reader wants them.
            after = self.wanted.get(node.output)
            before = carried(after, shape, x.shape) if after and not moves_nothing(after, shape) else None
        if before is None or after is None:
            return None
        return self.restored(g, reshaped(g, self.arranged(g, x, before), permuted(shape, after)), after, turn)

    def into_weights(self, g: Rewriter, node: Node) -> Value | None:
        """A product sums over flattened axes in any order, if the rows of its weights are in that order too."""
        x, weights = node.inputs
        if not weights.constant or weights.rank != 2 or not 0 < weights.size <= _MAX_REORDERED_WEIGHTS:
            return None
        if not (flatten := g.producer(x, "reshape", only_use=True)) or not (turn := self.turn(g, flatten.inputs[0])):
            return None
        shape, order = turn.output.shape, inverse(turn.attrs["perm"])
        kept = next((axis for axis in range(len(shape)) if order[axis] != axis), 0)
        while kept and math.prod(shape[kept:]) < weights.shape[0]:
            kept -= 1
        if math.prod(shape[kept:]) != weights.shape[0]:
            return None
        rows = g.reshape(weights, (*shape[kept:], weights.shape[1]))
        rows = g.transpose(rows, [*(axis - kept for axis in order[kept:]), rows.rank - 1])
        g.absorb(flatten)
        return g.like(node, reshaped(g, turn.inputs[0], x.shape), g.reshape(rows, weights.shape))


def _works_on_rows(node: Node, order: Order) -> bool:
    """Whether the axes that a softmax or a normalisation combines are innermost, where its kernels are fastest."""
    axes = node.attrs.get("axes", (node.attrs.get("axis"),))
    inside = [axis in axes for axis in essential(order, node.output.shape)]
    return inside == sorted(inside)


def _as_reshape(g: Rewriter, node: Node) -> Value | None:
    x = node.inputs[0]
    if moves_nothing(node.attrs["perm"], x.shape) if node.op == "transpose" else g.producer(x, "reshape"):
        return reshaped(g, x, node.output.shape)
    return None


def _run(graph: Graph) -> Graph:
    if "transpose" not in graph.ops:
        return graph
    ops = {"transpose", "reshape", "matmul", *_ANY_ORDER, *_INDEXED}
    return in_turn(
        graph,
        lambda graph: rewrite(graph, _Sinker(graph), ops),
        lambda graph: rewrite(graph, _as_reshape, ("transpose", "reshape")),
    )


layout = Pass("layout", _run, "Sinks and cancels transposes, so that tensors stay channels-last between convolutions.")
