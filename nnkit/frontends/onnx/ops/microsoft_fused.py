"""The fused ops of ONNX Runtime's own domain. Each is taken apart here, and the passes fuse what suits a backend."""

from typing import Any

import numpy as np

from nnkit.frontends.onnx.named_activations import activate
from nnkit.frontends.onnx.ops.activations import gelu, swish
from nnkit.frontends.onnx.ops.convolution import conv
from nnkit.frontends.onnx.ops.normalisation import layer_normalization, rms_normalization
from nnkit.frontends.onnx.ops.products import gemm
from nnkit.frontends.onnx.table import MICROSOFT, onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import FLOAT32, INT32

onnx_op("Gelu", domain=MICROSOFT)(gelu)


@onnx_op("BiasGelu", domain=MICROSOFT)
def bias_gelu(g: Builder, x: Value, bias: Value) -> Value:
    return gelu(g, x + bias)


@onnx_op("FastGelu", domain=MICROSOFT)
def fast_gelu(g: Builder, x: Value, bias: Value | None = None) -> Value:
    return gelu(g, x + bias if bias else x, approximate="tanh")


@onnx_op("QuickGelu", domain=MICROSOFT)
def quick_gelu(g: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return swish(g, x, alpha=alpha)


@onnx_op("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(g: Builder, x: Value, bias: Value) -> Value:
    values, gates = g.split(x + bias, [x.shape[-1] // 2] * 2, -1)
    return values * gelu(g, gates)


@onnx_op("BiasAdd", domain=MICROSOFT)
def bias_add(g: Builder, x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip


@onnx_op("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    g: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    outputs: tuple[str, ...] = (),
    epsilon: float = 1e-12,
) -> tuple[Value | None, ...]:
    total = (x + bias if bias else x) + skip
    y, *statistics = layer_normalization(g, total, gamma, beta, outputs=outputs[:3], epsilon=epsilon)
    return y, *(*statistics, None, None)[:2], total


@onnx_op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    g: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    bias: Value | None = None,
    *,
    outputs: tuple[str, ...] = (),
    epsilon: float = 1e-12,
) -> tuple[Value | None, ...]:
    total = (x + bias if bias else x) + skip
    y, *inverse = rms_normalization(g, total, gamma, outputs=outputs[:3:2], epsilon=epsilon)
    return y, g.full((*y.shape[:-1], 1), 0, FLOAT32), inverse[0] if inverse else None, total


@onnx_op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    g: Builder,
    input_ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, Value, Value]:
    total = g.gather(words, input_ids, 0)
    total = total + g.gather(positions, position_ids or g.constant(np.arange(input_ids.shape[-1])), 0)
    if segments and segment_ids:
        total = total + g.gather(segments, segment_ids, 0)
    present = g.cast(g.map("eq", mask, 1), INT32) if mask else g.full(input_ids.shape, 0, INT32)
    (y,) = layer_normalization(g, total, gamma, beta, epsilon=epsilon)
    return y, g.reduce("sum", present, [1], keep=False), total


@onnx_op("FusedMatMul", domain=MICROSOFT)
@onnx_op("TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    g: Builder,
    a: Value,
    b: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, batch_later: int, transposed: int) -> Value:
        x = g.move_axis(x, 0, -2) if batch_later else x
        return g.move_axis(x, -2, -1) if transposed and x.rank > 1 else x

    y = arranged(a, transBatchA, transA) @ arranged(b, transBatchB, transB)
    return y if alpha == 1 else y * alpha


@onnx_op("FusedConv", domain=MICROSOFT)
def fused_conv(
    g: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    **attrs: Any,
) -> Value:
    y = conv(g, x, w, bias, **attrs)
    y = y + addend if addend else y
    return activate(g, y, activation, *activation_params) if activation else y


@onnx_op("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attrs: Any,
) -> Value:
    y = gemm(g, a, b, c, **attrs)
    given = [number for number in (activation_alpha, activation_beta, activation_gamma) if number is not None]
    return activate(g, y, activation, *given) if activation else y
