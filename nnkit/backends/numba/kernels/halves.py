"""Conversions between float32 and the floats of two bytes, which kernels hold as their bits."""

import numpy as np

from nnkit.backends.numba.codegen.vectors import NATIVE, Reg
from nnkit.ir.dtypes import BFLOAT16, FLOAT32, INT32, DType

_REBIAS = 127 - 15 << 23
"""From the exponent of a float16 to that of a float32."""


def to_half(x: Reg, dtype: DType) -> Reg:
    """The nearest, and of two the even one."""
    bits = x.view(INT32)
    if dtype == BFLOAT16:
        return x.equals(x).select(_nearest(bits, 16), 0x7FC0).convert("trunc", dtype)
    if x.code.target.has_float16:
        return x.convert("fptrunc", NATIVE[dtype]).view(dtype)
    size = x.apply("fabs")
    subnormal = (size + 0.5).view(INT32) - int(np.float32(0.5).view(INT32))  # the sum's last bit is worth 2^-24
    normal = _nearest(size.view(INT32) - _REBIAS, 13).apply("smin", 0x7C00)
    rest = x.equals(x).select((size < 2.0**-14).select(subnormal, normal), 0x7E00)
    return (rest | (bits >> 16) & 0x8000).convert("trunc", dtype)


def from_half(x: Reg) -> Reg:
    if x.dtype != BFLOAT16 and x.code.target.has_float16:
        return x.view(NATIVE[x.dtype]).convert("fpext", FLOAT32)
    bits = x.convert("sext", INT32)
    if x.dtype == BFLOAT16:
        return (bits << 16).view(FLOAT32)
    rest = bits & 0x7FFF
    normal = ((rest << 13) + (rest < 0x7C00).select(_REBIAS, rest.like(2 * _REBIAS))).view(FLOAT32)
    size = (rest < 0x400).select(rest.convert("sitofp", FLOAT32) * 2.0**-24, normal)
    return size.apply("copysign", bits.view(FLOAT32))


def _nearest(bits: Reg, dropped: int) -> Reg:
    return bits + (((bits >> dropped) & 1) + ((1 << dropped - 1) - 1)) >> dropped
