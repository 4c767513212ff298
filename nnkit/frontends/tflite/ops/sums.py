"""Addition and subtraction. Of quantised bytes, they are done in fixed point, as LiteRT's default kernels do them.

A deep quantised network amplifies a single different rounding, so floats would not give the same outputs.
"""

import math

from nnkit.frontends.tflite.quantisation import Types
from nnkit.frontends.tflite.table import CLIPS, activate, tflite_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import INT32, extremes
from nnkit.ir.primitives.integer import BYTES

_BITS = 21
"""Of the larger multiplier, which leaves room in an int32 for two products with a byte."""


def _combine(g: Builder, op: str, a: Value, b: Value, types: Types, activation: str) -> Value:
    (left, right), (result,) = types.inputs, types.outputs
    if left and right and result and {a.dtype, b.dtype, result.zero.dtype} <= {*BYTES} and activation in CLIPS:
        ratios = [scaling.scale.data / result.scale.data for scaling in (left, right)]
        if all(ratio.size == 1 and 2**-10 <= ratio < 2**8 for ratio in ratios):
            shift = _BITS - math.frexp(max(ratios))[1]
            first, second = (round(float(ratio) * 2**shift) for ratio in ratios)
            second = -second if op == "sub" else second
            offset = 2 ** (shift - 1) - first * left.zero.data.item() - second * right.zero.data.item()
            steps = g.map("shr", g.cast(a, INT32) * first + g.cast(b, INT32) * second + offset, shift)
            y = g.cast(g.clip(steps + result.zero.data.item(), *extremes(result.zero.dtype)), result.zero.dtype)
            return result.clip(g, y, *CLIPS[activation])
    if a.dtype.itemsize <= 2:
        a, b = types.real(g, 0, a), types.real(g, 1, b)
    return activate(g, g.map(op, a, b), activation)


@tflite_op("ADD", operands="stored")
def add(g: Builder, a: Value, b: Value, *, types: Types, activation: str = "NONE") -> Value:
    return _combine(g, "add", a, b, types, activation)


@tflite_op("SUB", operands="stored")
def sub(g: Builder, a: Value, b: Value, *, types: Types, activation: str = "NONE") -> Value:
    return _combine(g, "sub", a, b, types, activation)
