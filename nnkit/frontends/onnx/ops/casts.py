"""Conversions between element types."""

import ml_dtypes
import numpy as np

from nnkit.errors import InputError
from nnkit.frontends.host import bound
from nnkit.frontends.onnx.attributes import check_choice, dtype_of
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Array, Builder, DType, Value
from nnkit.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, STRING, is_float, is_integer, widened
from nnkit.ir.primitive import require

E8M0: DType = np.dtype(ml_dtypes.float8_e8m0fnu)


def bit_width(dtype: DType) -> int:
    """As a file stores it. In memory, an element narrower than a byte takes a whole one."""
    if is_float(dtype) or is_integer(dtype):
        return int((ml_dtypes.finfo(dtype) if is_float(dtype) else ml_dtypes.iinfo(dtype)).bits)
    return 8 * dtype.itemsize


def _spell(number: np.floating) -> str:
    if np.isfinite(number):
        return np.format_float_positional(number, trim="-")
    return "NaN" if np.isnan(number) else "INF" if number > 0 else "-INF"


def _to_text(x: Array) -> Array:
    if is_float(x.dtype):  # the shortest digits that give the number back
        return np.array(list(map(_spell, widened(x).flat)), STRING).reshape(x.shape)
    return (x if x.dtype.itemsize > 1 else x.astype(INT32)).astype(str)


def _from_text(x: Array, *, dtype: DType) -> Array:
    try:
        return x.astype(dtype)
    except (ValueError, OverflowError) as error:
        if dtype == FLOAT64:
            raise InputError(f"a string is not a number: {error}") from None
    return _from_text(x, dtype=FLOAT64)  # an integer may be spelt "100.5" or "1e3"


def _power_of_two(x: Array, *, saturate: bool, round_mode: str) -> Array:
    """A float8e8m0 is an exponent plus 127, or 255 for NaN. It has no sign and no zero."""
    size, least, most = np.abs(x), 2.0**-127, 2.0**127
    fraction, exponent = np.frexp(np.clip(size, least, most))
    rounds_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    valid = ~np.isnan(size) if saturate else (least <= size) & (size <= most)
    return np.where(valid, exponent + 126 + rounds_up, 255).astype(np.uint8).view(E8M0)


def convert(g: Builder, x: Value, dtype: DType, *, saturate: bool = True, round_mode: str = "up") -> Value:
    """ONNX's rules, which go beyond the builder's for strings and for types of 8 bits or fewer."""
    if x.dtype == dtype:
        return x
    if dtype == STRING:
        return g.host(_to_text, [x], [(STRING, x.shape)])[0]
    if x.dtype == STRING:
        parsed = dtype if is_integer(dtype) and dtype.itemsize == 8 else FLOAT64
        (x,) = g.host(bound(_from_text, dtype=parsed), [x], [(parsed, x.shape)])
    if x.dtype.itemsize == 1 and is_integer(x.dtype) and bit_width(x.dtype) < 8:
        x = g.cast(x, np.int8)  # numpy cannot convert these straight to one another
    if dtype.itemsize > 1 or dtype == BOOL:
        return g.cast(x, dtype)
    wide = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    if dtype == E8M0:
        check_choice("round_mode", round_mode, ("up", "down", "nearest"))
        rounding = bound(_power_of_two, saturate=saturate, round_mode=round_mode)
        return g.host(rounding, [g.cast(x, wide)], [(E8M0, x.shape)])[0]
    if is_float(dtype):
        x, largest = g.cast(x, wide), float(ml_dtypes.finfo(dtype).max)
        x = g.clip(x, -largest, largest) if saturate else x
    elif is_float(x.dtype) and bit_width(dtype) < 8:
        # The standard leaves a float beyond the range undefined. Its test cases expect what ml_dtypes makes of one.
        return g.host(bound(np.asarray, dtype=dtype), [g.cast(x, wide)], [(dtype, x.shape)])[0]
    return g.cast(x, dtype)


@onnx_op("Cast", since=6)
def cast(g: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return convert(g, x, dtype_of(to), saturate=bool(saturate), round_mode=round_mode)


@onnx_op("CastLike")
def cast_like(g: Builder, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return convert(g, x, like.dtype, saturate=bool(saturate), round_mode=round_mode)


def _bit_cast(x: Array, *, dtype: DType) -> Array:
    # A bool must be 0 or 1, and the bits of a byte that a narrower type leaves over must be clear.
    if dtype == BOOL or bit_width(dtype) < 8:
        x = x.view(np.uint8)
        x = np.asarray(np.minimum(x, 1) if dtype == BOOL else x & (2 ** bit_width(dtype) - 1))
    return x.view(dtype)


def reinterpret(g: Builder, x: Value, dtype: DType) -> Value:
    fits = STRING not in (x.dtype, dtype) and bit_width(x.dtype) == bit_width(dtype)
    require(fits, "the bits of {} cannot be read as {}", x.dtype, dtype)
    return x if x.dtype == dtype else g.host(bound(_bit_cast, dtype=dtype), [x], [(dtype, x.shape)])[0]


@onnx_op("BitCast")
def bit_cast(g: Builder, x: Value, *, to: int) -> Value:
    return reinterpret(g, x, dtype_of(to))
