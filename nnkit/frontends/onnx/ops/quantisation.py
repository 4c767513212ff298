"""Conversions between real and quantised numbers."""

import math
from collections.abc import Callable

import numpy as np

from nnkit.frontends.host import bound
from nnkit.frontends.onnx.attributes import check_choice, dtype_of
from nnkit.frontends.onnx.ops.casts import convert
from nnkit.frontends.onnx.table import MICROSOFT, onnx_op
from nnkit.ir import Array, Builder, Shape, Value
from nnkit.ir.dtypes import FLOAT32, accumulator, is_float, is_integer
from nnkit.ir.primitive import require, with_size
from nnkit.ir.quantisation import dequantize, quantize

Conversion = Callable[[Builder, Value, Value, Value], Value]


def laid_along(g: Builder, parameter: Value, x: Value, axis: int) -> Value:
    """A scale or a zero point, for the whole tensor or for each place on an axis, in a shape that broadcasts to `x`."""
    if parameter.size == 1:
        return g.reshape(parameter, ())
    axis = g.axis(axis, x.rank) if x.rank != 1 else 0
    require(parameter.shape == (x.shape[axis],), "{} does not fit axis {} of {}", parameter, axis, x)
    return g.reshape(parameter, with_size((1,) * x.rank, axis, parameter.size))


def _apply(
    g: Builder, conversion: Conversion, x: Value, scale: Value, zero: Value, axis: int, block_size: int
) -> Value:
    if block_size <= 0 or scale.size == 1:
        return conversion(g, x, laid_along(g, scale, x, axis), laid_along(g, zero, x, axis))
    axis = g.axis(axis, x.rank)
    size, blocks = x.shape[axis], math.ceil(x.shape[axis] / block_size)
    fits = scale.shape == with_size(x.shape, axis, blocks) and (zero.size == 1 or zero.shape == scale.shape)
    require(fits, "{} does not fit blocks of {} along axis {} of {}", scale, block_size, axis, x)

    def in_blocks(value: Value) -> Value:
        """With an axis for the places within a block, along which a scale broadcasts."""
        shape = (*x.shape[:axis], blocks, value.shape[axis] // max(blocks, 1), *x.shape[axis + 1 :])
        return g.reshape(value, shape)

    missing = -size % block_size if blocks > 1 else 0
    whole = g.pad(x, [(0, missing * (index == axis)) for index in range(x.rank)])
    y = conversion(g, in_blocks(whole), in_blocks(scale), g.reshape(zero, ()) if zero.size == 1 else in_blocks(zero))
    return g.slice(g.reshape(y, whole.shape), {axis: slice(size)})


@onnx_op("QuantizeLinear")
@onnx_op("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    g: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    zero = zero or g.constant(0, dtype_of(output_dtype) if output_dtype else np.uint8)
    require(not output_dtype or zero.dtype == dtype_of(output_dtype), "output_dtype contradicts zero point {}", zero)
    dtype = dtype_of(precision) if precision else scale.dtype
    dtype = dtype if is_float(dtype) and dtype.itemsize > 1 else FLOAT32

    def to_narrow_floats(g: Builder, x: Value, scale: Value, zero: Value) -> Value:
        y = g.cast(x / scale, accumulator(dtype)) + g.cast(zero, accumulator(dtype))
        return convert(g, y, zero.dtype, saturate=bool(saturate))

    conversion = quantize if is_integer(zero.dtype) else to_narrow_floats
    return _apply(g, conversion, g.cast(x, dtype), g.cast(scale, dtype), zero, axis, block_size)


def _from_narrow_floats(g: Builder, x: Value, scale: Value, zero: Value) -> Value:
    wide = accumulator(scale.dtype)
    return g.cast((g.cast(x, wide) - g.cast(zero, wide)) * g.cast(scale, wide), scale.dtype)


@onnx_op("DequantizeLinear")
@onnx_op("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(
    g: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    scale = g.cast(scale, dtype_of(output_dtype)) if output_dtype else scale
    conversion = dequantize if is_integer(x.dtype) else _from_narrow_floats
    return _apply(g, conversion, x, scale, zero or g.constant(0, x.dtype), axis, block_size)


@onnx_op("DynamicQuantizeLinear")
def dynamic_quantize_linear(g: Builder, x: Value) -> tuple[Value, Value, Value]:
    low = g.clip(g.reduce("min", x, range(x.rank), keep=False), None, 0)
    high = g.clip(g.reduce("max", x, range(x.rank), keep=False), 0, None)
    scale = g.where(g.map("eq", low, high), 1, (high - low) / 255)
    zero = quantize(g, -low, scale, g.constant(0, np.uint8))
    return quantize(g, x, scale, zero), scale, zero


def unpacked(packed: Array, bits: int) -> Array:
    """The numbers of so many bits in each byte, lowest first, along the last axis."""
    fields: Array = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
    return fields.reshape(*packed.shape[:-1], packed.shape[-1] * (8 // bits))


# The block formats that the gguf package cannot decode: elements, bytes, the leading scale's dtype, and the integers.
_SCALED_BLOCKS: dict[str, tuple[int, int, str, Callable[[Array], Array]]] = {
    "q8_1": (32, 36, "<f2", lambda blocks: blocks[:, 4:].view(np.int8)),
    "q8_k": (256, 292, "<f4", lambda blocks: blocks[:, 4:260].view(np.int8)),
    "q1_0": (128, 18, "<f2", lambda blocks: 2 * unpacked(blocks[:, 2:], 1).view(np.int8) - 1),
    "q2_0": (64, 18, "<f2", lambda blocks: unpacked(blocks[:, 2:], 2).view(np.int8) - 1),
}
_GGUF_BLOCKS = (
    "q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq1_s iq1_m iq2_xxs iq2_xs iq2_s iq3_xxs iq3_s iq4_nl iq4_xs "
    "tq1_0 tq2_0 mxfp4 nvfp4"
)


def _dequantize_packed(blocks: Array, *, name: str) -> Array:
    import gguf

    blocks = np.ascontiguousarray(blocks)
    if name not in _SCALED_BLOCKS:
        return gguf.dequantize(blocks, gguf.GGMLQuantizationType[name.upper()])
    *_, scale, integers = _SCALED_BLOCKS[name]
    return np.asarray(blocks[:, : np.dtype(scale).itemsize].view(scale).astype(FLOAT32) * integers(blocks))


@onnx_op("DequantizePacked")
def dequantize_packed(g: Builder, x: Value, *, format: str, shape: Shape, output_dtype: int = 1) -> Value:
    import gguf

    check_choice("format", format, [f"gguf:{name}" for name in (*_GGUF_BLOCKS.split(), *_SCALED_BLOCKS)])
    name = format.removeprefix("gguf:")
    elements, size, *_ = _SCALED_BLOCKS.get(name) or gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]]
    count = math.prod(shape) // elements
    fits = min(shape, default=-1) >= 0 and shape[-1] % elements == 0 and x.dtype == np.uint8 and x.size == count * size
    require(fits, "{} does not hold shape {} in blocks of {} elements and {} bytes", x, shape, elements, size)
    if not count:
        return g.full(shape, 0, dtype_of(output_dtype))
    (y,) = g.host(bound(_dequantize_packed, name=name), [g.reshape(x, (count, size))], [(FLOAT32, (count, elements))])
    return g.cast(g.reshape(y, shape), dtype_of(output_dtype))
