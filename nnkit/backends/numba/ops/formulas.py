"""Binding a formula to the tensors that it reads."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.kernels.fused import Access, Fused
from nnkit.backends.numba.kernels.maths import DTYPES, implementation
from nnkit.backends.numba.schedule import Schedule
from nnkit.backends.numba.views import View
from nnkit.ir import DType, Node, Shape
from nnkit.ir.dtypes import FLOAT32, HALVES
from nnkit.ir.formula import Formula, apply, arg, literal
from nnkit.passes.formulas import substituted

UNCHANGED = arg(0, FLOAT32)

_CYCLES = {"div": 8, "sqrt": 12, "exp": 8, "expm1": 9, "sigmoid": 9, "tanh": 11, "erf": 11, "log": 16, "log1p": 24}
_CYCLES |= {"sin": 12, "cos": 12, "tan": 28, "pow": 60, "atan": 14, "asin": 30, "acos": 30}
"""For one vector. Anything else takes about half a cycle."""


class Bound(NamedTuple):
    fused: Fused
    table: tuple[Field, ...]

    @property
    def cycles(self) -> float:
        """To compute and store one vector."""
        return _cycles(self.fused.formula) + len(self.fused.operands)

    @property
    def dtype(self) -> DType:
        return self.fused.formula.dtype


@lru_cache(maxsize=1024)
def _cycles(formula: Formula) -> float:
    return 2 + sum(_CYCLES.get(op, 0.5) for op in formula.ops)


@lru_cache(maxsize=4096)
def formula_refusal(formula: Formula) -> str | None:
    for term in formula.terms:
        if term.dtype not in DTYPES | HALVES:
            return f"it has no arithmetic in {term.dtype}"
    for term in formula.terms:
        if term.operands and not implementation(term):
            return f"it has no {term.op} of {term.operands[-1].dtype}"
    return None


def bits(value: object, dtype: DType) -> int:
    """A value as a field."""
    return int.from_bytes(np.asarray(value, dtype).tobytes(), "little", signed=True)


@lru_cache(maxsize=4096)
def _hoisted(formula: Formula, arity: int) -> tuple[Formula, tuple[int, ...]]:
    """The formula with further arguments for its literals, and their values. A NaN stays where it is."""
    numbers: list[int] = []

    def rebuild(term: Formula, operands: list[Formula]) -> Formula:
        if term.op == "literal" and term.value == term.value:
            numbers.append(bits(term.value, term.dtype))
            return arg(arity + len(numbers) - 1, term.dtype)
        return Formula(term.op, tuple(operands), term.dtype) if operands else term

    return formula.fold(rebuild), tuple(numbers)


def bind(formula: Formula, operands: Sequence[View] = (), *, given: int = 1) -> Bound:
    """The operands have the shape of the result. The kernel itself gives the first arguments."""
    accesses: list[Access] = []
    table: list[Field] = []
    for view in operands:
        by_row = any(stride and size != 1 for size, stride in zip(view.shape[:-1], view.strides))
        step = view.strides[-1] if view.shape[-1] != 1 else 0
        accesses.append(
            Access(by_row, "same" if not step else "adjacent" if step == view.dtype.itemsize else "strided")
        )
        table += (view.address, view.rows() if by_row else 0, step)
    general, numbers = _hoisted(formula, given + len(operands))
    return Bound(Fused(general, given, tuple(accesses)), (*table, *numbers))


class Expression(NamedTuple):
    """A formula of the kernel's own result, and of operands that have the result's shape."""

    formula: Formula
    operands: tuple[View, ...] = ()

    @property
    def bound(self) -> Bound:
        return bind(self.formula, self.operands)

    def then(self, later: Expression) -> Expression:
        """The later expression, of this one's value."""
        moved = [arg(place, view.dtype) for place, view in enumerate(later.operands, 1 + len(self.operands))]
        return Expression(substituted(later.formula, self.formula, *moved), self.operands + later.operands)


def extras(schedule: Schedule, node: Node, shape: Shape | None = None) -> list[View]:
    return [schedule.view(value).broadcast(shape or node.output.shape) for value in node.extras]


def unchanged(dtype: DType) -> Expression:
    return Expression(arg(0, dtype))


def following(schedule: Schedule, node: Node) -> Expression:
    """The node's output, given its primitive's result."""
    return Expression(node.epilogue, tuple(extras(schedule, node))) if node.epilogue else unchanged(node.output.dtype)


def epilogue(schedule: Schedule, node: Node) -> Bound:
    return following(schedule, node).bound


def scaled(op: str, number: float) -> Formula:
    """The kernel's own result, multiplied or divided by a number."""
    return apply(op, UNCHANGED, literal(number, FLOAT32))
