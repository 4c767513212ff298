"""One step of a product: a word of the source, in every lane, times a vector of weights.

A word has four bytes, so it holds one float32, two int16 or bfloat16 values, or four bytes. The narrower they are, the
more multiplications one instruction does.
"""

import numpy as np

from nnkit.backends.numba.codegen.target import Target
from nnkit.backends.numba.codegen.vectors import NATIVE, Reg
from nnkit.ir.dtypes import BFLOAT16, FLOAT32, INT32, DType

INT8, UINT8, INT16 = np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.int16)

_PAIRS = {"avx512": "avx512.pmaddw.d.512", "avx2": "avx2.pmadd.wd", "simd128": "sse2.pmadd.wd"}


def sum_dtype(source: DType) -> DType:
    return INT32 if source.kind in "iu" else FLOAT32


def byte_operand(target: Target) -> DType | None:
    """The bytes that the target multiplies by signed ones, if it can do so without saturating."""
    return UINT8 if target.has_vnni else INT8 if "dotprod" in target.features else None


def operand(word: Reg, source: DType) -> Reg:
    """Bytes of the other signedness have their top bits flipped, which moves them by 128."""
    if source.itemsize == 1 and source != byte_operand(word.code.target):
        return word ^ -0x7F7F7F80
    return word


def dot(total: Reg, x: Reg, w: Reg, source: DType) -> Reg:
    """Adds to each lane of `total` the products of what the same lanes of `x` and `w` hold."""
    code, bits = total.code, 32 * total.lanes
    target = code.target

    def instruction(name: str, dtype: DType) -> Reg:
        return code.call(f"llvm.{name}", total.dtype, total.lanes, total, x.view(dtype), w.view(dtype))

    if source == FLOAT32:
        return x.fma(w, total)
    if source == BFLOAT16:
        if "avx512bf16" in target.features:
            return instruction("x86.avx512bf16.dpbf16ps.512", NATIVE[BFLOAT16])
        x, w = x.view(INT32), w.view(INT32)
        total = (x << 16).view(FLOAT32).fma((w << 16).view(FLOAT32), total)
        return (x & -0x10000).view(FLOAT32).fma((w & -0x10000).view(FLOAT32), total)
    if source.itemsize == 1:
        return instruction(f"x86.avx512.vpdpbusd.{bits}" if target.has_vnni else "aarch64.neon.sdot", INT8)
    if target.has_vnni:
        return instruction(f"x86.avx512.vpdpwssd.{bits}", INT16)
    if target.triple.startswith("x86"):
        return total + code.call(f"llvm.x86.{_PAIRS[target.name]}", INT32, total.lanes, x.view(INT16), w.view(INT16))
    products = x.view(INT16).convert("sext", INT32) * w.view(INT16).convert("sext", INT32)
    even, odd = (products.shuffle(products, range(first, products.lanes, 2)) for first in (0, 1))
    return total + even + odd
