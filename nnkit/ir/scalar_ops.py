"""What each scalar op of a formula means, as numpy functions."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from nnkit.ir.dtypes import FLOAT64, Array, is_float, is_integer, widened
from nnkit.ir.formula import Formula

# erf(x) is x * P(x^2) / Q(x^2) on [-ERF_LIMIT, ERF_LIMIT], to float32's precision, and +-1 beyond. Highest power first.
ERF_LIMIT = 3.92
ERF_NUMERATOR = (2.050083444e-06, 0.0002848839152, 0.003765658197, 0.0527488504, 0.1904073925, 1.128379146)
ERF_DENOMINATOR = (3.809173785e-05, 0.00116254602, 0.01496929864, 0.1141094989, 0.5020768987, 1)


def _erf(x: Array) -> Array:
    if x.dtype == FLOAT64:
        return np.vectorize(math.erf, otypes=[FLOAT64])(x)  # type: ignore[no-any-return]
    square = x * x
    numerator, denominator = (
        np.polyval(np.array(terms, x.dtype), square) for terms in (ERF_NUMERATOR, ERF_DENOMINATOR)
    )
    return np.where(square >= ERF_LIMIT**2, np.sign(x), np.clip(x * numerator / denominator, -1, 1))


def _sigmoid(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-x))
    return result


def _div(a: Array, b: Array) -> Array:
    """Integers round toward zero, and dividing one by zero gives zero."""
    result: Array = (a - np.fmod(a, b)) // b if is_integer(a.dtype) else a / b
    return result


def _pow(a: Array, b: Array) -> Array:
    if not is_integer(a.dtype):
        return np.power(a, b)
    # A negative power of an integer truncates to zero, unless the base is 1 or -1.
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.abs(b)))


# fmt: off
SCALAR_OPS: Mapping[str, Callable[..., Array]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _div, "pow": _pow,
    "mod": np.mod, "fmod": np.fmod,  # with the sign of the divisor, and of the dividend
    "max": np.maximum, "min": np.minimum,  # NaN if either operand is
    "neg": np.negative, "abs": np.abs, "sign": np.sign,
    "floor": np.floor, "ceil": np.ceil, "round": np.rint,  # halves go to the even neighbour
    "sqrt": np.sqrt, "exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p,
    "sigmoid": _sigmoid, "erf": _erf,
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "eq": np.equal, "lt": np.less, "le": np.less_equal, "isnan": np.isnan, "isinf": np.isinf,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert,  # on bools or on bits
    "shl": np.left_shift, "shr": np.right_shift,
    "where": np.where,
}
# fmt: on


@lru_cache(maxsize=4096)
def _last_uses(formula: Formula) -> dict[Formula, Formula]:
    return {operand: term for term in formula.terms for operand in term.operands}


def evaluate_formula(formula: Formula, args: Sequence[Array]) -> Array:
    """Every term is rounded to its own dtype, so a fused formula gives exactly what its separate ops give."""
    done: dict[Formula, Array] = {}
    last_uses = _last_uses(formula)
    for term in formula.terms:
        if term.op == "arg":
            result = args[term.value]
        elif term.op == "literal":
            result = np.asarray(term.value, term.dtype)
        elif term.op == "cast":
            result = widened(done[term.operands[0]])
            if is_float(result.dtype) and is_integer(term.dtype) and term.dtype.itemsize < 4:
                result = result.astype(np.int32)  # out of range, wrap as integers do
        else:
            result = SCALAR_OPS[term.op](*[widened(done[operand]) for operand in term.operands])
        done[term] = np.asarray(result).astype(term.dtype, copy=False)
        for operand in term.operands:
            if last_uses[operand] is term:
                done.pop(operand, None)
    return done[formula]
