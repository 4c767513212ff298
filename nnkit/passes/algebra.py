"""Identities of scalar arithmetic that hold for every operand, NaN, the infinities and -0.0 included."""

import math
from functools import lru_cache

from nnkit.ir import DType, Formula
from nnkit.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, extremes, is_integer
from nnkit.ir.formula import apply, literal

FLOATS = (FLOAT16, FLOAT32, FLOAT64)
_COMMUTATIVE = ("add", "mul", "max", "min", "and", "or")


@lru_cache(maxsize=4096)
def simplified(formula: Formula) -> Formula:
    return formula.fold(_term)


def _term(term: Formula, operands: list[Formula]) -> Formula:
    if not operands:
        return term
    if term.op == "where" and operands[0].op == "literal":
        return operands[1] if operands[0].value else operands[2]
    if len(operands) == 2:
        x, number = operands[::-1] if operands[0].op == "literal" and term.op in _COMMUTATIVE else operands
        if number.op == "literal" and (simpler := _with_number(term.op, x, number.value)):
            return simpler
    return Formula(term.op, tuple(operands), term.dtype)


def _with_number(op: str, x: Formula, number: float) -> Formula | None:
    if _is_neutral(op, number, x.dtype):
        return x
    if x.dtype in FLOATS:
        if op == "pow" and number == 2:
            return apply("mul", x, x)
        if op == "pow" and number == -1:
            return apply("div", literal(1, x.dtype), x)
        # Only a power of two has an exact reciprocal, and only within the dtype's range.
        if op == "div" and abs(math.frexp(number)[0]) == 0.5 and 2**-14 <= abs(number) <= 2**14:
            return apply("mul", x, literal(1 / number, x.dtype))
    return None


def _is_neutral(op: str, number: float, dtype: DType) -> bool:
    if op in ("mul", "div", "pow"):
        return number == 1
    if op in ("add", "sub"):  # adding 0.0 turns -0.0 into 0.0
        return number == 0 and (is_integer(dtype) or (math.copysign(1, number) < 0) == (op == "add"))
    if op in ("max", "min"):
        return bool(number == extremes(dtype)[op == "min"])
    return dtype == BOOL and op in ("and", "or") and number == (op == "and")
