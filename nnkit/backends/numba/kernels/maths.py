"""Each scalar op of a formula, on vectors. `nnkit.ir.scalar_ops` says what they must give."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnkit.backends.numba.codegen.vectors import Reg, Variable
from nnkit.backends.numba.kernels.halves import from_half, to_half
from nnkit.ir.dtypes import BOOL, FLOAT32, FLOAT64, HALVES, INT32, INT64, DType
from nnkit.ir.formula import Formula
from nnkit.ir.scalar_ops import ERF_DENOMINATOR, ERF_LIMIT, ERF_NUMERATOR

DTYPES = frozenset(map(np.dtype, "bool i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()))  # noqa: SIM905

# Fits to float32's precision, highest power first. exp(r) is 1 + r + r^2 * P(r) within ln(2) / 2 of zero.
_EXP = (0.008312525452, 0.04189011513, 0.1666711447, 0.4999923178)
# exp(r) is also (r^2 + a + b * r) / (r^2 + a - b * r) there, within 5e-7.
_EXP_RATIO = (12.0302353, 6.0150795)
_SIGMOID_RANGE = (-89, 30)
# tanh(x) is x * P(x^2) / Q(x^2) within 9 of zero.
_TANH_NUMERATOR = (1.335463587e-08, 2.060906155e-05, 0.003495586749, 0.1338102443, 0.9999999794)
_TANH_DENOMINATOR = (7.776547168e-07, 0.0003285632651, 0.02587697682, 0.4671434002, 1)
# atan(x) is x * P(x^2) within 1 of zero.
_ATAN = (
    0.00284223028,
    -0.0160529187,
    0.0426982065,
    -0.0750864171,
    0.106455805,
    -0.142058922,
    0.199931453,
    -0.333331262,
    1,
)
_LN2_HIGH = 0.693359375  # so few bits that multiples of it are exact
_LN2_LOW = -2.1219444005469057e-4  # with digits that math.log(2) lacks
_LEAST_EXPONENT = -86.6
ROUNDER = 1.5 * 2**23  # adding it leaves no bits for a fraction
_PI = (3.1415927410125732, -8.742277657347586e-08, -3.4302490200117637e-15)  # each is a float32
_NEAR_ANGLES = 2**15
# The first 174 bits of 1 / 2pi, as parts of 29.
_TURNS = [
    (0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410 >> 192 - 29 * n) % 2**29 / 2 ** (29 * n) for n in range(1, 7)
]


def _extreme(name: str, beats: Callable[[Reg, Reg], Reg]) -> Callable[[Reg, Reg | float], Reg]:
    def choose(a: Reg, other: Reg | float) -> Reg:
        b = a.like(other)
        if a.dtype.kind != "f":
            return a.apply(f"{'s' if a.dtype.kind == 'i' else 'u'}{name}", b)
        if b.is_number:  # then one instruction keeps a NaN
            a, b = b, a
        chosen = beats(a, b).select(a, b)
        return chosen if a.is_number else a.equals(a).select(chosen, a)

    return choose


maximum, minimum = _extreme("max", operator.gt), _extreme("min", operator.lt)


def _clamp(x: Reg, low: float, high: float) -> Reg:
    return minimum(maximum(x, low), high)


def _polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.fma(x, coefficient)
    return total


def _exponent(x: Reg, factor: float, bias: int) -> tuple[Reg, Reg]:
    """The whole n nearest to x * factor, and 2^(n + bias - 127). The sum that rounds has that power's exponent bits."""
    rounded = x.fma(factor, ROUNDER + bias)
    return rounded - (ROUNDER + bias), (rounded.view(INT32) << 23).view(FLOAT32)


def _expm1_of_rest(x: Reg, n: Reg) -> Reg:
    """exp(x) / 2^n - 1, in float32."""
    r = cast(n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x)), FLOAT32)
    return r * _polynomial(r, (*_EXP, 1))


def exp(x: Reg, *, at_most_zero: bool = False) -> Reg:
    """Results near or below the least normal float are zero: making a subnormal one costs a hundred cycles."""
    near = maximum(x, _LEAST_EXPONENT) if at_most_zero else _clamp(x, _LEAST_EXPONENT, 89)
    n, power = _exponent(near, 1 / math.log(2), 127 if at_most_zero else 126)  # 2^128 is out of range, but not its half
    q = _expm1_of_rest(near, n)
    return (x < _LEAST_EXPONENT).select(0, q.fma(power, power) if at_most_zero else q.fma(2, 2) * power)


def _expm1(x: Reg) -> Reg:
    near = _clamp(x, _LEAST_EXPONENT, 89)
    n, half_power = _exponent(near, 1 / math.log(2), 126)
    q = _expm1_of_rest(near, n)
    return n.equals(0).select(q, q.fma(2, 2) * half_power - 1)


def _double_exp(x: Reg, less: float = 0) -> Reg:
    """exp(x) - less, in float64. Two powers of two reach the subnormal numbers too."""
    near = _clamp(x, -746, 710)
    n = (near * (1 / math.log(2))).apply("roundeven")
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, near))
    q = r * _polynomial(r, [1 / math.factorial(term) for term in range(13, 0, -1)])
    whole = cast(n, INT32)
    low, high = ((cast(part, INT64) + 1023 << 52).view(FLOAT64) for part in (whole >> 1, whole - (whole >> 1)))
    return n.equals(0).select(q + (1 - less), (q + 1) * low * high - less)


def _double_tanh(x: Reg) -> Reg:
    growth = _double_exp(minimum(_abs(x), 20) * 2, less=1)
    return (growth / (growth + 2)).apply("copysign", x)


def _logistic(x: Reg) -> Reg:
    """1 / (1 + exp(-x)) within `_SIGMOID_RANGE`. The exponential is a ratio too, so one division serves both."""
    n, power = _exponent(x, -1 / math.log(2), 127)  # an infinity at the lower end, which gives zero
    r = n.fma(math.log(2), x)  # one step is exact enough, wherever the result is not tiny
    even = r.fma(r, _EXP_RATIO[0])
    rising, falling = r.fma(_EXP_RATIO[1], even), r.fma(-_EXP_RATIO[1], even)
    return rising / falling.fma(power, rising)


def _sigmoid(x: Reg) -> Reg:
    return _logistic(_clamp(x, *_SIGMOID_RANGE))


def _swish(x: Reg) -> Reg:
    """x * sigmoid(x). Clamping the bits as integers leaves the multipliers free, and the product restores a NaN."""
    low, high = (int(np.float32(end).view(INT32)) for end in _SIGMOID_RANGE)
    return x * _logistic(x.view(INT32).apply("smin", high).apply("umin", low).view(FLOAT32))


def _log_parts(x: Reg) -> tuple[Reg, Reg]:
    """A whole n, and m near 1 with x = 2^n * m."""
    subnormal = x < 2.0**-126
    bits = subnormal.select(x * 2.0**24, x).view(INT32)
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(INT32))) >> 23
    return cast(exponent, FLOAT32) - subnormal.select(x.like(24), 0), (bits - (exponent << 23)).view(FLOAT32)


def _log_near_one(m: Reg, terms: int, addend: Reg) -> Reg:
    """The series of twice the atanh of (m - 1) / (m + 1)."""
    s = (m - 1) / (m + 1)
    return s.fma(_polynomial(s * s, [2 / (2 * term - 1) for term in range(terms, 0, -1)]), addend)


def _log_or_limit(x: Reg, log: Reg) -> Reg:
    special = (x < 0).select(math.nan, x.equals(0).select(-math.inf, x))
    return ((x > 0) & (x < math.inf)).select(log, special)


def _log(x: Reg) -> Reg:
    n, m = _log_parts(x)
    return _log_or_limit(x, n.fma(_LN2_HIGH, _log_near_one(m, 5, n * _LN2_LOW)))


def _pow(x: Reg, y: Reg) -> Reg:
    """The logarithm is in float64, since the exponential magnifies its error a hundred times."""
    size = _abs(x)
    n, m = (cast(part, FLOAT64) for part in _log_parts(size))
    log = _log_or_limit(cast(size, FLOAT64), _log_near_one(m, 7, n * math.log(2)))
    product = _clamp(log * cast(y, FLOAT64), -110, 89)
    # Two powers of two reach the subnormal numbers too.
    first, low = _exponent(cast(product, FLOAT32), 0.5 / math.log(2), 127)
    second, high = _exponent(cast(product, FLOAT32) - first * math.log(2), 1 / math.log(2), 127)
    result = (_expm1_of_rest(product, cast(first + second, FLOAT64)) + 1) * low * high
    result = (size.equals(1) & y.equals(y)).select(1, result)
    whole, even = (each.equals(each.apply("floor")) for each in (y, y * 0.5))
    signed = (whole & ~even).select(result.apply("copysign", x), result)
    return (y.equals(0) | x.equals(1)).select(1, ((x < 0) & (x > -math.inf) & ~whole).select(math.nan, signed))


def _near_angle(x: Reg, quarter_turns: int) -> Reg:
    """One within a quarter turn of zero that has the same sine. Fused multiply-adds take off pi part by part."""
    rounded = x.fma(1 / math.pi, quarter_turns / 2) + ROUNDER
    half_turns = rounded - ROUNDER - quarter_turns / 2
    for part in _PI:
        x = half_turns.fma(-part, x)
    return (x.view(INT32) ^ rounded.view(INT32) << 31).view(FLOAT32)


def _far_angle(x: Reg, quarter_turns: int) -> Reg:
    """In float64 the product with each part of 1 / 2pi is exact, so whole turns drop out however large x is."""

    def fraction(turns: Reg) -> Reg:
        return turns - turns.apply("roundeven")

    wide = cast(x, FLOAT64)
    turns = fraction(sum([fraction(wide * part) for part in _TURNS], wide.like(quarter_turns / 4)))
    return cast(maximum(minimum(turns, 0.5 - turns), -0.5 - turns) * math.tau, FLOAT32)


def _sin(x: Reg, quarter_turns: int = 0) -> Reg:
    code, near = x.code, _abs(x) < _NEAR_ANGLES * x.code.target.has_fma
    angle = Variable(_near_angle(x, quarter_turns))
    with code.when(~near.all()):
        angle.value = near.select(angle.value, _far_angle(x, quarter_turns))
    r = angle.value
    sine = r * _polynomial(r * r, [(-1) ** n / math.factorial(2 * n + 1) for n in range(6, -1, -1)])
    return x.equals(0).select(1 if quarter_turns else x, _clamp(sine, -1, 1))


def _atan(x: Reg) -> Reg:
    """Beyond 1, it is a quarter turn less the angle of the reciprocal."""
    size = _abs(x)
    near = minimum(size, 1) / maximum(size, 1)
    angle = near * _polynomial(near * near, _ATAN)
    return (size > 1).select(math.pi / 2 - angle, angle).apply("copysign", x)


def log1p(x: Reg) -> Reg:
    """The quotient makes up for the rounding of 1 + x."""
    y = x + 1
    return (y.equals(1) | x.equals(math.inf)).select(x, _log(y) * (x / (y - 1)))


def _odd_ratio(limit: float, numerator: Sequence[float], denominator: Sequence[float]) -> Callable[[Reg], Reg]:
    """A function that is x * P(x^2) / Q(x^2) until it reaches 1 or -1, as it has a little past the limit."""

    def function(x: Reg) -> Reg:
        near = _clamp(x, -limit * 1.1, limit * 1.1)
        square = near * near
        return _clamp(near * _polynomial(square, numerator) / _polynomial(square, denominator), -1, 1)

    return function


def _div(a: Reg, b: Reg) -> Reg:
    if a.dtype.kind == "f":
        return a / b
    # The instruction traps on a zero, and on the lowest integer over -1.
    zero, negate = b.equals(0), b.equals(-1 if a.dtype.kind == "i" else 0)
    return zero.select(0, negate.select(-a, a // (zero | negate).select(1, b)))


def _remainder(a: Reg, b: Reg) -> Reg:
    """Of integers, with the sign of the dividend."""
    return b.equals(0).select(0, a - _div(a, b) * b)


def _modulo(a: Reg, b: Reg) -> Reg:
    rest = _remainder(a, b)
    return (~rest.equals(0) & ((rest < 0) ^ (b < 0))).select(rest + b, rest)


def _shift(move: Callable[[Reg, Reg], Reg]) -> Callable[[Reg, Reg], Reg]:
    """The instruction is undefined for a distance beyond the width, where all bits should have gone."""

    def shift(x: Reg, distance: Reg) -> Reg:
        last = distance.apply("umin", 8 * x.dtype.itemsize - 1)
        moved = move(x, last)
        fills_with_sign = move is operator.rshift and x.dtype.kind == "i"
        return moved if fills_with_sign else distance.equals(last).select(moved, 0)

    return shift


def _abs(x: Reg) -> Reg:
    return x.apply("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x)


def _rounding(intrinsic: str) -> Callable[[Reg], Reg]:
    return lambda x: x.apply(intrinsic) if x.dtype.kind == "f" else x


def cast(x: Reg, dtype: DType) -> Reg:
    source = x.dtype
    if dtype == source:
        return x
    if dtype == BOOL:
        return ~x.equals(0)
    if source.kind == "f" and dtype.kind != "f":
        # Out of range, a narrow integer wraps and a wide one is whatever the CPU gives, but never poison.
        wide = INT32 if dtype.itemsize < 4 else INT64 if dtype == np.uint32 else dtype
        whole = x.convert("fptoui" if wide.kind == "u" else "fptosi", wide)
        return cast(x.code.emit(wide, x.lanes, f"freeze {whole}"), dtype)
    if source.kind != "f" and dtype.kind == "f":
        return x.convert("sitofp" if source.kind == "i" else "uitofp", dtype)
    if dtype.itemsize > source.itemsize or source == BOOL:
        return x.convert({"f": "fpext", "i": "sext"}.get(source.kind, "zext"), dtype)
    if dtype.itemsize < source.itemsize:
        return x.convert("fptrunc" if source.kind == "f" else "trunc", dtype)
    return x.view(dtype)


_Table = dict[str, Any]

# fmt: off
_ANY_DTYPE: _Table = {
    "max": maximum, "min": minimum, "where": Reg.select,
    "eq": Reg.equals, "lt": operator.lt, "le": operator.le,
    "and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert,
}
_NUMBERS: _Table = _ANY_DTYPE | {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": _div, "neg": operator.neg, "abs": _abs,
    "shl": _shift(operator.lshift), "shr": _shift(operator.rshift),
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, x + 0)),
    "floor": _rounding("floor"), "ceil": _rounding("ceil"), "round": _rounding("roundeven"),
}
_INTEGERS: _Table = _NUMBERS | {"fmod": _remainder, "mod": _modulo}
_FLOATS: _Table = _NUMBERS | {
    "sqrt": lambda x: x.apply("sqrt"), "isnan": lambda x: ~x.equals(x), "isinf": lambda x: _abs(x).equals(math.inf),
}
_FLOAT32: _Table = _FLOATS | {
    "exp": exp, "expm1": _expm1, "sigmoid": _sigmoid, "log": _log, "log1p": log1p, "pow": _pow,
    "sin": _sin, "cos": lambda x: _sin(x, 1), "tan": lambda x: _sin(x) / _sin(x, 1),
    "atan": _atan, "asin": lambda x: _atan(x / ((1 - x) * (1 + x)).apply("sqrt")),
    "acos": lambda x: _atan(((1 - x) / (1 + x)).apply("sqrt")) * 2,
    "tanh": _odd_ratio(9, _TANH_NUMERATOR, _TANH_DENOMINATOR),
    "erf": _odd_ratio(ERF_LIMIT, ERF_NUMERATOR, ERF_DENOMINATOR),
}
_FLOAT64: _Table = _FLOATS | {
    "exp": _double_exp, "expm1": partial(_double_exp, less=1), "sigmoid": lambda x: 1 / (1 + _double_exp(-x)),
    "tanh": _double_tanh,
}
# fmt: on


def implementation(term: Formula) -> Callable[..., Reg] | None:
    """The function that gives a term from its operands, if there is one for their dtype."""
    dtype = term.operands[-1].dtype
    if HALVES & (both := {dtype, term.dtype}):
        conversion = from_half if dtype in HALVES else partial(to_half, dtype=term.dtype)
        return conversion if term.op == "cast" and FLOAT32 in both else None
    if term.op == "mul" and dtype == FLOAT32:
        for place, (x, other) in enumerate(itertools.permutations(term.operands)):
            if other.op == "sigmoid" and other.operands == (x,):
                return lambda *operands: _swish(operands[place])
    if term.op == "cast":
        return lambda x: cast(x, term.dtype)
    return (_FLOAT32 if dtype == FLOAT32 else {"f": _FLOAT64, "b": _ANY_DTYPE}.get(dtype.kind, _INTEGERS)).get(term.op)
