"""Elementwise maths as a small typed tree. Each backend renders it from one table; fusion is substitution."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np

from nnkit.ir.dtypes import BOOL, DType

PREDICATES = frozenset({"eq", "lt", "le", "isnan", "isinf"})
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "eq": "==", "lt": "<", "le": "<="}


class Formula:
    """One term: an `arg` (whose `value` is its position), a `literal`, or a scalar op on other terms.

    Equal formulas are the same object, so hashing and comparing cost nothing however much of a tree is shared.
    `nnkit.ir.scalar_ops` defines what each op means.
    """

    op: str
    operands: tuple[Formula, ...]
    dtype: DType
    value: Any

    _interned: ClassVar[WeakValueDictionary[object, Formula]] = WeakValueDictionary()

    def __new__(cls, op: str, operands: tuple[Formula, ...], dtype: DType, value: Any = None) -> Formula:
        key = (op, operands, dtype, repr(value))  # the repr tells -0.0 from 0.0, and makes NaN equal itself
        term = cls._interned.get(key)
        if term is None:
            term = cls._interned[key] = super().__new__(cls)
            term.op, term.operands, term.dtype, term.value = op, operands, dtype, value
        return term

    def __reduce__(self) -> tuple[type[Formula], tuple[Any, ...]]:
        return Formula, (self.op, self.operands, self.dtype, self.value)

    @cached_property
    def terms(self) -> tuple[Formula, ...]:
        """Every distinct term, operands first, ending with this one."""
        return (*dict.fromkeys(term for operand in self.operands for term in operand.terms), self)

    @cached_property
    def arity(self) -> int:
        return 1 + max((int(term.value) for term in self.terms if term.op == "arg"), default=-1)

    @cached_property
    def ops(self) -> tuple[str, ...]:
        """The scalar ops, in order of evaluation."""
        return tuple(term.op for term in self.terms if term.operands)

    def fold[T](self, render: Callable[[Formula, list[T]], T]) -> T:
        """Calls `render(term, its rendered operands)` once for each distinct term, and returns the last result."""
        done: dict[Formula, T] = {}
        for term in self.terms:
            done[term] = render(term, [done[operand] for operand in term.operands])
        return done[self]

    def substitute(self, args: Sequence[Formula] | Mapping[int, Formula]) -> Formula:
        """This formula with `args[i]` in the place of argument i."""

        def rebuild(term: Formula, operands: list[Formula]) -> Formula:
            if term.op == "arg":
                return args[term.value]
            return Formula(term.op, tuple(operands), term.dtype) if operands else term

        return self.fold(rebuild)

    def __repr__(self) -> str:
        """For example `t0 = x0 + x1; t0 * sigmoid(t0)`: a term that is used twice is named."""
        used = [operand for term in self.terms for operand in term.operands]
        lines: list[str] = []

        def show(term: Formula, operands: list[str]) -> str:
            if not operands:
                return f"x{term.value}" if term.op == "arg" else str(term.dtype.type(term.value))
            if term.op in _INFIX:
                left, right = (
                    f"({text})" if operand.op in _INFIX and " " in text else text
                    for operand, text in zip(term.operands, operands)
                )
                text = f"{left} {_INFIX[term.op]} {right}"
            else:
                text = f"{term.dtype.name if term.op == 'cast' else term.op}({', '.join(operands)})"
            if used.count(term) < 2:
                return text
            lines.append(f"t{len(lines)} = {text}")
            return f"t{len(lines) - 1}"

        result = self.fold(show)
        return "; ".join([*lines, result])


def arg(position: int, dtype: DType) -> Formula:
    return Formula("arg", (), dtype, position)


def literal(value: Any, dtype: DType) -> Formula:
    return Formula("literal", (), dtype, np.asarray(value).astype(dtype).item())


def apply(op: str, *operands: Formula) -> Formula:
    """A scalar op on terms of one dtype (but for the condition of `where`)."""
    return Formula(op, operands, BOOL if op in PREDICATES else operands[-1].dtype)


def cast(operand: Formula, dtype: DType) -> Formula:
    return operand if operand.dtype == dtype else Formula("cast", (operand,), dtype)
