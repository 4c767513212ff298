"""The rules of `simplify` for elementwise nodes."""

import math

import numpy as np

from nnkit.ir import DType, Node, Value
from nnkit.ir.dtypes import BOOL, FLOAT32, FLOAT64, STRING, accumulator, is_float
from nnkit.ir.evaluate import stored_shape
from nnkit.ir.formula import literal
from nnkit.ir.rewrite import Rewriter
from nnkit.passes.algebra import simplified
from nnkit.passes.formulas import Arguments, substituted
from nnkit.passes.matching import Scalar, as_scalar, scalar, unbroadcast


def simplify_elementwise(g: Rewriter, node: Node) -> Value | None:
    if simpler := _with_least_operands(g, node):
        return simpler
    rule = _RULES.get(node.attrs["formula"].op)
    return rule(g, step) if rule and (step := as_scalar(node)) else None


def _is_plain(g: Rewriter, value: Value) -> bool:
    """Whether an operand is as small as it can be."""
    if value.constant:
        return value.size != 1 and stored_shape(value) == value.shape
    return g.producer(value, "broadcast") is None


def _with_least_operands(g: Rewriter, node: Node) -> Value | None:
    """Single numbers become literals, broadcasts move from the operands to the result, and identities go."""
    formula, inputs = node.attrs["formula"], node.inputs
    if simplified(formula) is formula and all(_is_plain(g, value) for value in inputs):
        return None
    if any(value.dtype == STRING for value in inputs):
        return None
    operands = [unbroadcast(g, value) for value in inputs]
    arguments = Arguments()
    terms = [literal(x.data, x.dtype) if x.constant and x.size == 1 else arguments.term(x) for x in operands]
    formula = simplified(substituted(formula, *terms))
    if formula.op == "arg":
        return g.broadcast(arguments.values[formula.value], node.output.shape)
    read = {term.value for term in formula.terms if term.op == "arg"}
    if not read:
        return None
    kept = Arguments()
    terms = [kept.term(x) if place in read else arguments.terms[x] for place, x in enumerate(arguments.values)]
    return g.broadcast(g.elementwise(substituted(formula, *terms), *kept.values), node.output.shape)


def _undone(g: Rewriter, step: Scalar) -> Value | None:
    """neg(neg(x)) and not(not(x))."""
    inner = scalar(g, step.operands[0], step.op)
    return inner.node.inputs[0] if inner else None


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of one dtype survives in another."""
    if is_float(narrow):
        return wide in (accumulator(narrow), FLOAT64)
    if narrow == BOOL:
        return wide.kind in "iu" or wide in (FLOAT32, FLOAT64)
    return narrow.kind in "iu" and wide.kind in "iuf" and wide.itemsize > narrow.itemsize and np.can_cast(narrow, wide)


def _cast(g: Rewriter, step: Scalar) -> Value | None:
    """A trip to a wider dtype and back does nothing."""
    wide, dtype = step.node.inputs[0], step.node.output.dtype
    inner = scalar(g, wide, "cast")
    return inner.node.inputs[0] if inner and inner.node.inputs[0].dtype == dtype and _holds(wide.dtype, dtype) else None


def _smooth(g: Rewriter, step: Scalar) -> Value | None:
    """Under a function that flattens errors, as in GELU's erf(x / sqrt 2), a rounded reciprocal is exact enough."""
    inner = scalar(g, step.operands[0], "div", only_use=True)
    if not inner or not (found := inner.scaling()):
        return None
    x, factor = found
    if x.dtype not in (FLOAT32, FLOAT64) or not 1e-30 < abs(factor) < 1e30:
        return None
    g.absorb(inner.node)
    return g.map(step.op, x * factor)


def _mean(g: Rewriter, step: Scalar) -> Value | None:
    """A sum that is divided by its count."""
    if not (found := step.scaling()) or not (total := g.producer(found[0], "reduce", only_use=True)):
        return None
    x, axes = total.inputs[0], total.attrs["axes"]
    count = math.prod(x.shape[axis] for axis in axes)
    if total.attrs["kind"] != "sum" or x.dtype not in (FLOAT32, FLOAT64):
        return None
    if not abs(found[1] * count - 1) <= np.finfo(x.dtype).eps:
        return None
    g.absorb(total)
    return g.reduce("mean", x, axes)


def _where(g: Rewriter, step: Scalar) -> Value | None:
    """where(not c, a, b) is where(c, b, a)."""
    condition, a, b = step.operands
    inner = scalar(g, condition, "not", only_use=True)
    if not inner or not (isinstance(a, Value) or isinstance(b, Value)):
        return None
    g.absorb(inner.node)
    return g.where(inner.node.inputs[0], b, a)


# fmt: off
_RULES = {
    "neg": _undone, "not": _undone, "cast": _cast, "where": _where, "mul": _mean, "div": _mean,
    "erf": _smooth, "tanh": _smooth, "sigmoid": _smooth,
}
# fmt: on
