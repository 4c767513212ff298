"""Pooling, resizing, normalisation and reductions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit.frontends.host import bound
from nnkit.frontends.onnx.attributes import sizes_in
from nnkit.frontends.onnx.ops import normalisation, pooling, reductions, resizing, softmax
from nnkit.frontends.tflite.table import Operands, tflite_op
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import FLOAT32, FLOAT64, INT64, is_float
from nnkit.ir.limits import require_memory
from nnkit.ir.primitive import require

tflite_op("LOG_SOFTMAX")(softmax.log_softmax)


def _pooled(g: Builder, pool: Callable[..., Any], x: Value, options: dict[str, Any]) -> Value:
    result = pool(
        g,
        g.move_axis(x, -1, 1),
        kernel_shape=(options["filter_height"], options["filter_width"]),
        strides=(options["stride_h"], options["stride_w"]),
        auto_pad="SAME_UPPER" if options["padding"] == "SAME" else "VALID",
    )
    return g.move_axis(result[0] if isinstance(result, tuple) else result, 1, -1)


@tflite_op("MAX_POOL_2D", operands="shared")
def max_pool(g: Builder, x: Value, **options: Any) -> Value:
    return _pooled(g, pooling.max_pool, x, options)


@tflite_op("AVERAGE_POOL_2D", operands="shared")
def average_pool(g: Builder, x: Value, **options: Any) -> Value:
    if is_float(x.dtype):
        return _pooled(g, pooling.average_pool, x, options)
    # Halves round away from zero. The nudge that makes them is larger than the error of the mean.
    return g.cast(g.map("round", average_pool(g, g.cast(x, FLOAT32), **options) * (1 + 2**-21)), x.dtype)


@tflite_op("L2_POOL_2D")
def l2_pool(g: Builder, x: Value, **options: Any) -> Value:
    return g.map("sqrt", average_pool(g, x * x, **options))


@tflite_op("RESIZE_BILINEAR", operands="shared")
def resize_bilinear(
    g: Builder, x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    mapping = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    wide = x if is_float(x.dtype) else g.cast(x, FLOAT32)
    y = resizing.resize(g, wide, sizes=size, axes=(1, 2), mode="linear", coordinate_transformation_mode=mapping)
    return y if is_float(x.dtype) else g.cast(g.map("floor", y + 0.5), x.dtype)


@tflite_op("RESIZE_NEAREST_NEIGHBOR", operands="shared")
def resize_nearest(
    g: Builder, x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    """In float32, as in LiteRT: its rounding decides a pixel that lies just between two."""
    counts = sizes_in(g, size)
    require(x.rank == 4 and len(counts) == 2 and min(*counts, *x.shape[1:3]) > 0, "cannot resize {} to {}", x, counts)
    for axis, count in enumerate(counts, 1):
        require_memory(8 * count, "its output")
        length, ends = x.shape[axis], align_corners and count > 1
        step = np.float32(length - ends) / np.float32(count - ends)
        places = (np.arange(count, dtype=FLOAT32) + half_pixel_centers / 2) * step
        picks = (places.astype(FLOAT64) + align_corners / 2).astype(INT64).clip(max=length - 1)
        x = g.gather(x, Value.of(picks), axis)
    return x


@tflite_op("SOFTMAX")
def scaled_softmax(g: Builder, x: Value, *, beta: float = 1) -> Value:
    return g.softmax(x if beta == 1 else x * beta, -1)


@tflite_op("L2_NORMALIZATION")
def l2_normalization(g: Builder, x: Value) -> Value:
    return x / g.clip(reductions.l2(g, x, axes=[-1]), 1e-6, None)


@tflite_op("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(g: Builder, x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    size = 2 * min(radius, x.shape[-1]) + 1
    y = normalisation.lrn(g, g.move_axis(x, -1, 1), size=size, alpha=alpha * size, beta=beta, bias=bias)
    return g.move_axis(y, 1, -1)


@tflite_op("INSTANCE_NORM")
def instance_norm(g: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    """Circle's own. Its images have the channels last, but its sequences, of rank 3, have them in the middle."""
    if x.rank == 3:
        return g.normalize(x, [2], epsilon) * g.reshape(scale, (-1, 1)) + g.reshape(bias, (-1, 1))
    return g.normalize(x, range(1, x.rank - 1), epsilon) * scale + bias


@tflite_op("RMS_NORM")
def rms_norm(g: Builder, x: Value, scale: Value, *, epsilon: float) -> Value:
    """Circle's own."""
    return g.normalize(x, [-1], epsilon, center=False) * scale


def _reduction(kind: str) -> Callable[..., Value]:
    def reduce(g: Builder, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        return g.reduce(kind, x, g.ints(axes) if x.rank else (), keep=keep_dims)

    return reduce


# fmt: off
_REDUCTIONS = {
    "SUM": "sum", "MEAN": "mean", "REDUCE_PROD": "prod",
    "REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_ANY": "max", "REDUCE_ALL": "min",
}
# fmt: on
for _name, _kind in _REDUCTIONS.items():
    _operands: Operands = "shared" if _kind in ("max", "min") else "real"
    tflite_op(_name, operands=_operands)(_reduction(_kind))

tflite_op("CUMSUM")(reductions.cum_sum)


def _rfft2(x: Array, *, lengths: tuple[int, ...]) -> Array:
    return np.fft.rfft2(x, lengths)


@tflite_op("RFFT2D")
def rfft2d(g: Builder, x: Value, fft_length: Value) -> Value:
    lengths = tuple(g.ints(fft_length))
    require(x.rank >= 2 and len(lengths) == 2 and min(lengths) > 0, "cannot transform {} at lengths {}", x, lengths)
    shape = (*x.shape[:-2], lengths[0], lengths[1] // 2 + 1)
    return g.host(bound(_rfft2, lengths=lengths), [x], [(np.dtype(np.complex64), shape)])[0]
