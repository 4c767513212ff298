"""The quantised ops of ONNX Runtime's own domain."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit.frontends.host import bound
from nnkit.frontends.onnx.attributes import refuse
from nnkit.frontends.onnx.ops.activations import leaky_relu
from nnkit.frontends.onnx.ops.integer_products import matmul_integer, product_scale, qlinear_conv, requantized
from nnkit.frontends.onnx.ops.pooling import average_pool, global_average_pool
from nnkit.frontends.onnx.ops.quantisation import (
    dequantize_linear,
    dynamic_quantize_linear,
    quantize_linear,
    unpacked,
)
from nnkit.frontends.onnx.ops.recurrent import lstm
from nnkit.frontends.onnx.ops.softmax import over_trailing_axes, softmax
from nnkit.frontends.onnx.table import MICROSOFT, onnx_op
from nnkit.ir import Builder, Shape, Value
from nnkit.ir.dtypes import FLOAT32, is_float
from nnkit.ir.primitive import require
from nnkit.ir.quantisation import dequantize


def _in_either_layout(function: Callable[..., Value]) -> Callable[..., Value]:
    def op(g: Builder, x: Value, *others: Value, channels_last: int = 0, **attrs: Any) -> Value:
        y = function(g, g.move_axis(x, -1, 1) if channels_last else x, *others, **attrs)
        return g.move_axis(y, 1, -1) if channels_last else y

    return op


def _on_reals(function: Callable[..., Value], operands: int) -> Callable[..., Value]:
    """An op that takes each operand with its scale and zero point, and then the scale and zero point of its result."""

    def op(g: Builder, *inputs: Any, **attrs: Any) -> Value:
        require(len(inputs) > 3 * operands, "it needs at least {} inputs", 3 * operands + 1)
        reals = [dequantize_linear(g, *inputs[3 * index : 3 * index + 3]) for index in range(operands)]
        scale, zero, *_ = *inputs[3 * operands :], None
        return quantize_linear(g, function(g, *reals, **attrs), scale, zero or g.constant(0, inputs[0].dtype))

    return op


def _softmax(g: Builder, x: Value, *, axis: int = -1, opset: int = 13) -> Value:
    return (softmax if opset >= 13 else over_trailing_axes(softmax))(g, x, axis=axis)


def _mean(g: Builder, x: Value, *, axes: Shape, keepdims: int = 1) -> Value:
    return g.reduce("mean", x, axes, keep=bool(keepdims))


for _name, _function in {
    "QLinearAdd": _on_reals(lambda g, a, b: a + b, 2),
    "QLinearMul": _on_reals(lambda g, a, b: a * b, 2),
    "QLinearSigmoid": _on_reals(lambda g, x: g.map("sigmoid", x), 1),
    "QLinearLeakyRelu": _on_reals(leaky_relu, 1),
    "QLinearSoftmax": _on_reals(_softmax, 1),
    "QLinearReduceMean": _on_reals(_mean, 1),
    "QLinearAveragePool": _in_either_layout(_on_reals(average_pool, 1)),
    "QLinearGlobalAveragePool": _in_either_layout(_on_reals(global_average_pool, 1)),
    "QLinearConv": _in_either_layout(qlinear_conv),
}.items():
    onnx_op(_name, domain=MICROSOFT)(_function)


@onnx_op("QLinearWhere", domain=MICROSOFT)
def qlinear_where(g: Builder, condition: Value, *inputs: Value) -> Value:
    return _on_reals(lambda g, a, b: g.where(condition, a, b), 2)(g, *inputs)


@onnx_op("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(g: Builder, scale: Value, zero: Value, *inputs: Value, axis: int) -> Value:
    require(inputs and len(inputs) % 3 == 0, "each part needs a scale and a zero point")
    reals = [dequantize_linear(g, *inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return g.concat([quantize_linear(g, real, scale, zero) for real in reals], axis)


@onnx_op("QGemm", domain=MICROSOFT)
def quantised_gemm(
    g: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = g.transpose(a, (1, 0)) if transA else a, g.transpose(b, (1, 0)) if transB else b
    sums, scale = matmul_integer(g, a, b, a_zero, b_zero), product_scale(g, a_scale, b_scale) * alpha
    sums = sums + c if c else sums
    return requantized(g, sums, scale, y_scale, y_zero) if y_scale and y_zero else g.cast(sums, FLOAT32) * scale


@onnx_op("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    g: Builder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    y = g.cast(
        g.cast(matmul_integer(g, a, b, a_zero, b_zero), FLOAT32) * product_scale(g, a_scale, b_scale), b_scale.dtype
    )
    return y + bias if bias else y


@onnx_op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    g: Builder, a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    a, a_scale, a_zero = dynamic_quantize_linear(g, a)
    return matmul_integer_to_float(g, a, b, a_scale, b_scale, a_zero, b_zero, bias)


@onnx_op("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(g: Builder, x: Value, w: Value, r: Value, *inputs: Any, **attrs: Any) -> tuple[Value, ...]:
    """Runs on the dequantised weights. ONNX Runtime also rounds the activations to 8 bits, which only adds noise."""
    *others, w_scale, w_zero, r_scale, r_zero = inputs

    def real(weights: Value, *parameters: Value) -> Value:
        scale, zero = (g.reshape(parameter, (weights.shape[0], -1, 1)) for parameter in parameters)
        return dequantize(g, g.transpose(weights, (0, 2, 1)), scale, zero)

    return lstm(g, x, real(w, w_scale, w_zero), real(r, r_scale, r_zero), *others, **attrs)


def _unpacked(g: Builder, x: Value, bits: int) -> Value:
    """Each byte of the last axis as its fields."""
    return g.host(bound(unpacked, bits=bits), [x], [(x.dtype, (*x.shape[:-1], x.shape[-1] * 8 // bits))])[0]


def _zero_points(g: Builder, zeros: Value | None, bits: int, blocks: int) -> Value:
    """Packed along the last axis, or by default in the middle of the range."""
    return g.slice(_unpacked(g, zeros, bits), {-1: slice(blocks)}) if zeros else g.constant(2 ** (bits - 1), np.uint8)


@onnx_op("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    g: Builder,
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    refuse(g_idx=g_idx, weight_prepacked=weight_prepacked)
    require(bits in (2, 4, 8) and block_size > 0, "there are no blocks of {} numbers of {} bits", block_size, bits)
    shape = (N, math.ceil(K / block_size), block_size * bits // 8)
    fits = b.dtype == np.uint8 and (b.size, scales.size) == (math.prod(shape), N * shape[1])
    require(fits, "weights {} and scales {} do not fit {} by {} in blocks of {}", b, scales, K, N, block_size)
    codes, scales = _unpacked(g, g.reshape(b, shape), bits), g.reshape(scales, (*shape[:2], 1))
    zeros = zeros and g.reshape(zeros, (N, -1))
    if not zeros or zeros.dtype == np.uint8:
        zeros = g.with_rank(_zero_points(g, zeros, bits, shape[1]), 2)
    codes, scales, zeros = (g.transpose(x, (1, 2, 0)) for x in (codes, scales, g.reshape(zeros, (*zeros.shape, 1))))
    if is_float(zeros.dtype):
        weights = g.cast((g.cast(codes, FLOAT32) - g.cast(zeros, FLOAT32)) * g.cast(scales, FLOAT32), a.dtype)
    else:
        weights = dequantize(g, codes, scales, zeros)
    weights = g.slice(g.reshape(weights, (-1, N)), {0: slice(K)})
    return a @ weights + bias if bias else a @ weights


@onnx_op("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    g: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the picked rows are dequantised, unless the blocks run along the axis that is picked from."""
    picked, blocked = g.axis(gather_axis, data.rank), g.axis(quantize_axis, data.rank)
    if rows_first := picked != blocked:
        data, zeros = g.gather(data, indices, picked), zeros and g.gather(zeros, indices, picked)
        scales = scales if scales.size == 1 else g.gather(scales, indices, picked)
        blocked += (indices.rank - 1) * (blocked > picked)

    if data.dtype == np.uint8:
        require(bits in (2, 4, 8), "a byte cannot be split into numbers of {} bits", bits)
        data, zeros = _unpacked(g, data, bits), _zero_points(g, zeros, bits, scales.shape[-1])
    y = dequantize_linear(g, data, scales, zeros, axis=blocked, block_size=block_size or data.shape[blocked])
    return y if rows_first else g.gather(y, indices, picked)
