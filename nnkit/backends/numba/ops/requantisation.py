"""Shortening what follows an integer product. For layers with few channels, it costs more than the product does."""

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from nnkit.backends.numba.ops.formulas import Expression, following
from nnkit.backends.numba.schedule import Schedule
from nnkit.backends.numba.views import View
from nnkit.ir import Array, Node
from nnkit.ir.dtypes import FLOAT32, INT32, extremes
from nnkit.ir.formula import Formula, apply, arg, cast, literal
from nnkit.ir.primitives.integer import BYTES

_SUMS, _FLOAT_SUMS = arg(0, INT32), arg(0, FLOAT32)


def from_sums(schedule: Schedule, node: Node, excess: Array) -> Expression:
    """The node's output, given sums that are too large by so much in each column."""
    bias, rest = _split_bias(schedule, node)
    return _plus(_SUMS, bias - excess, node).then(rest)


def from_float_sums(schedule: Schedule, node: Node, largest: int) -> Expression:
    """The node's output, given sums that floats hold exactly. They stay floats if the bias leaves them exact."""
    bias, rest = _split_bias(schedule, node)
    if np.abs(bias, dtype=np.int64).max() + largest > 2**24:
        return Expression(cast(_FLOAT_SUMS, INT32)).then(following(schedule, node))
    changes = {cast(_SUMS, FLOAT32): _FLOAT_SUMS, _SUMS: cast(_FLOAT_SUMS, INT32)}
    return _plus(_FLOAT_SUMS, bias.astype(FLOAT32), node).then(_replaced(rest, changes))


def _plus(sums: Formula, columns: Array, node: Node) -> Expression:
    if not columns.any():
        return Expression(sums)
    return Expression(apply("add", sums, arg(1, sums.dtype)), (View.of(columns).broadcast(node.output.shape),))


def _split_bias(schedule: Schedule, node: Node) -> tuple[Array, Expression]:
    """The constant that the epilogue adds to each column before all else, and the epilogue without it."""
    later = following(schedule, node)
    readers = [term for term in later.formula.terms if _SUMS in term.operands]
    if len(readers) == 1 and readers[0].op == "add" and (other := readers[0].operands[1]).op == "arg" and other.value:
        bias = node.extras[other.value - 1]
        if bias.constant and bias.size == math.prod(bias.shape[-1:]):
            return bias.data.reshape(-1), _replaced(later, {readers[0]: _SUMS})
    return np.zeros(1, INT32), later


def _replaced(expression: Expression, changes: Mapping[Formula, Formula]) -> Expression:
    formula = expression.formula.fold(lambda term, operands: changes.get(term) or _rebuilt(term, operands))
    return Expression(formula, expression.operands)


def _rebuilt(term: Formula, operands: list[Formula]) -> Formula:
    return Formula(term.op, tuple(operands), term.dtype) if operands else term


@lru_cache(maxsize=1024)
def shortened(formula: Formula) -> Formula:
    """Without trips through a byte that change nothing, and without adding a zero point only to subtract it."""
    return formula.fold(_shorten)


def _shorten(term: Formula, operands: list[Formula]) -> Formula:
    if term.op == "cast" and (byte := operands[0]).op == "cast" and byte.dtype in BYTES:
        (low, high), limits = extremes(byte.dtype), _limits(byte.operands[0])
        if limits and low <= limits[0] and limits[1] <= high:
            return cast(byte.operands[0], term.dtype)
    if term.op == "sub" and operands[1].op == "literal" and _limits(operands[1]):
        limits = _limits(operands[0])
        if limits and max(map(abs, (*limits, operands[1].value))) < 2**16:
            return _moved(operands[0], -operands[1].value)
    return _rebuilt(term, operands)


def _limits(term: Formula) -> tuple[float, float] | None:
    """The least and the greatest value of a term, if it is known to be a whole number."""
    if term.op == "literal":
        return (term.value, term.value) if float(term.value).is_integer() else None
    if term.op in ("add", "max", "min"):
        a, b = map(_limits, term.operands) if term.operands[1].op == "literal" else (None, None)
        if a and b and term.op != "add":
            pick = max if term.op == "max" else min
            return pick(a[0], b[0]), pick(a[1], b[1])
        if a and b:
            return -math.inf, math.inf
    return (-math.inf, math.inf) if term.op == "round" or term.dtype.kind in "iu" else None


def _moved(term: Formula, amount: float) -> Formula:
    """A clamped term plus a number, which goes into its literals."""
    if term.dtype == FLOAT32 and term.op in ("add", "max", "min") and term.operands[1].op == "literal":
        x, number = term.operands[0], literal(term.operands[1].value + amount, FLOAT32)
        if term.op != "add":
            return apply(term.op, _moved(x, amount), number)
        return apply("add", x, number) if number.value else x
    return apply("sub", term, literal(-amount, term.dtype)) if amount else term
