"""What the rules of several passes share: reading a node as one scalar op, and emitting views that merge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnkit.ir import Node, Shape, Value
from nnkit.ir.evaluate import stored_shape
from nnkit.ir.rewrite import Rewriter
from nnkit.passes.axes import Order, permuted

Operand = Value | float


class Scalar(NamedTuple):
    """An elementwise node that is a single scalar op, on values and numbers."""

    node: Node
    op: str
    operands: list[Operand]

    def with_number(self) -> tuple[Value, float] | None:
        """The value and the number of `x op number`, or of `number op x` if the op commutes."""
        a, b = self.operands
        if isinstance(b, Value) and self.op in ("add", "mul", "max", "min"):
            a, b = b, a
        return (a, b) if isinstance(a, Value) and not isinstance(b, Value) else None

    def scaling(self) -> tuple[Value, float] | None:
        """The value and the factor, if it multiplies or divides by a number."""
        if self.op not in ("mul", "div") or not (found := self.with_number()) or not found[1]:
            return None
        return found if self.op == "mul" else (found[0], 1 / found[1])


def as_scalar(node: Node) -> Scalar | None:
    if node.op != "elementwise":
        return None
    formula = node.attrs["formula"]
    if len(formula.ops) != 1:
        return None
    operands = [node.inputs[term.value] if term.op == "arg" else term.value for term in formula.operands]
    return Scalar(node, formula.op, operands)


def scalar(g: Rewriter, value: Operand, *ops: str, only_use: bool = False) -> Scalar | None:
    """What computes a value, if that is one of these scalar ops and may be merged with the node in hand."""
    node = g.producer(value, "elementwise", only_use=only_use) if isinstance(value, Value) else None
    return as_scalar(node) if node and node.attrs["formula"].op in ops else None


def is_finite(value: Value) -> bool:
    """Whether a value is a constant without NaN or infinity."""
    return value.constant and value.derive("finite", lambda: bool(np.isfinite(value.data).all()))


def reshaped(g: Rewriter, x: Value, shape: Shape) -> Value:
    """A reshape, merged with the one before it."""
    if shape != x.shape and (earlier := g.producer(x, "reshape")):
        x = earlier.inputs[0]
    return g.reshape(x, shape)


def transposed(g: Rewriter, x: Value, perm: Order) -> Value:
    """A transpose, merged with the one before it."""
    if earlier := g.producer(x, "transpose"):
        x, perm = earlier.inputs[0], permuted(earlier.attrs["perm"], perm)
    return g.transpose(x, perm)


def sliced(g: Rewriter, x: Value, ranges: Sequence[range]) -> Value:
    """A slice by the indices of each axis, none of which is empty."""
    return g.slice(x, {axis: slice(r.start, r.stop if r.stop >= 0 else None, r.step) for axis, r in enumerate(ranges)})


def unbroadcast(g: Rewriter, x: Value) -> Value:
    """The smallest value known to broadcast to this one."""
    if x.constant:
        stored = stored_shape(x)
        return x if stored == x.shape else sliced(g, x, [range(size) for size in stored])
    spread = g.producer(x, "broadcast")
    return spread.inputs[0] if spread else x


def reduction(g: Rewriter, value: Operand, kind: str) -> Node | None:
    """What computes a value, if that is a reduction of this kind and may be merged with the node in hand."""
    node = g.producer(value, "reduce") if isinstance(value, Value) else None
    return node if node and node.attrs["kind"] == kind else None
