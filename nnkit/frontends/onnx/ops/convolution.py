"""Convolutions. ONNX puts the channels first and the primitive puts them last; a pass cancels the transposes."""

import math
from typing import Any

import numpy as np

from nnkit.frontends.onnx.attributes import check_choice
from nnkit.frontends.onnx.interpolation import linear_taps, sample
from nnkit.frontends.onnx.sliding import Sliding, transposed
from nnkit.frontends.onnx.table import onnx_op
from nnkit.frontends.transposed_conv import transposed_conv
from nnkit.ir import Builder, Shape, Value
from nnkit.ir.dtypes import accumulator
from nnkit.ir.primitive import require


def _check_weights(x: Value, w: Value, kernel_shape: Shape) -> None:
    require(x.rank == w.rank >= 3, "weights {} do not fit input {}", w, x)
    require(kernel_shape in ((), w.shape[2:]), "kernel_shape {} contradicts weights {}", kernel_shape, w)


def _check_bias(bias: Value | None, channels: int) -> None:
    require(bias is None or bias.shape == (channels,), "bias {} does not fit {} channels", bias, channels)


def biased(g: Builder, y: Value, bias: Value | None) -> Value:
    """A channels-last result with its bias, in ONNX's order."""
    _check_bias(bias, y.shape[-1])
    return g.move_axis(y if bias is None else y + bias, -1, 1)


def channels_last(
    g: Builder, x: Value, w: Value, *, group: int = 1, kernel_shape: Shape = (), **window: Any
) -> tuple[Value, Value, dict[str, Any]]:
    """A convolution's input, weights and attributes as the primitive takes them."""
    _check_weights(x, w, kernel_shape)
    keywords = Sliding.over(x.shape[2:], w.shape[2:], **window).keywords
    return g.move_axis(x, 1, -1), g.transpose(w, (*range(2, w.rank), 1, 0)), {**keywords, "groups": group}


@onnx_op("Conv")
def conv(g: Builder, x: Value, w: Value, bias: Value | None = None, **attrs: Any) -> Value:
    x, w, keywords = channels_last(g, x, w, **attrs)
    return biased(g, g.conv(x, w, **keywords), bias)


@onnx_op("ConvTranspose")
def conv_transpose(
    g: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Shape = (),
    **window: Any,
) -> Value:
    _check_weights(x, w, kernel_shape)
    channels, outputs, *kernel = w.shape
    fits = group > 0 and channels == x.shape[1] and channels % group == 0
    require(fits, "weights {} in {} groups do not fit input {}", w, group, x)
    _check_bias(bias, group * outputs)
    weights = g.transpose(g.reshape(w, (group, channels // group, outputs, *kernel)), (*range(3, w.rank + 1), 1, 0, 2))
    weights = g.reshape(weights, (*kernel, channels // group, group * outputs))
    sliding = transposed(x.shape[2:], w.shape[2:], **window)
    y = transposed_conv(g, g.move_axis(x, 1, -1), weights, bias, space=sliding.space, groups=group, **sliding.keywords)
    return g.move_axis(y, -1, 1)


@onnx_op("DeformConv")
def deform_conv(
    g: Builder,
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Shape = (),
    **window: Any,
) -> Value:
    """Samples what each tap sees, lays the taps side by side as channels, and multiplies by a pointwise convolution."""
    _check_weights(x, w, kernel_shape)
    sliding = Sliding.over(x.shape[2:], w.shape[2:], **window)
    (batch, channels, *space), counts, taps = x.shape, sliding.counts, math.prod(sliding.window)
    require(offset_group > 0 and channels % offset_group == 0, "{} has no {} equal groups", x, offset_group)
    expected = (batch, offset_group * taps * len(space), *counts)
    require(offset.shape == expected, "offsets {} must have shape {}", offset, expected)
    dtype, planes, area = accumulator(x.dtype), batch * offset_group, math.prod(counts)

    shifts = g.reshape(g.cast(offset, dtype), (planes, taps, len(space), area))
    places, starts = (np.indices(shape).reshape(len(space), -1) for shape in (sliding.window, counts))
    neighbours = []
    for axis, (positions, shift) in enumerate(zip(sliding.positions(), g.split(shifts, [1] * len(space), 2))):
        regular = g.constant(positions[starts[axis], places[axis, :, None]], dtype)
        neighbours.append(linear_taps(g, g.reshape(shift, (planes, taps, area)) + regular))
    images = g.reshape(g.cast(x, dtype), (planes, channels // offset_group, *space))
    seen = sample(g, g.move_axis(images, 1, -1), neighbours)
    if mask:
        seen = seen * g.reshape(g.cast(mask, dtype), (planes, taps, area, 1))

    seen = g.reshape(seen, (batch, offset_group, taps, area, channels // offset_group))
    columns = g.reshape(g.transpose(seen, (0, 3, 1, 4, 2)), (batch, *counts, channels * taps))
    weights = g.transpose(g.reshape(w, (w.shape[0], w.shape[1] * taps)), (1, 0))
    return biased(g, g.conv(g.cast(columns, x.dtype), g.with_rank(weights, x.rank), groups=group), bias)


@onnx_op("CausalConvWithState")
def causal_conv_with_state(
    g: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Value, Value]:
    check_choice("activation", activation, ("none", "silu", "swish"))
    require(x.rank == w.rank == 3 and dilation > 0, "weights {} with dilation {} do not fit {}", w, dilation, x)
    state = (*x.shape[:2], (w.shape[2] - 1) * dilation)
    require(past is None or past.shape == state, "the past state {} must have shape {}", past, state)
    history = g.concat([past or g.full(state, 0, x.dtype), x], 2)
    dtype = accumulator(x.dtype)
    operands = [g.cast(value, dtype) for value in (history, w, bias) if value]
    y = conv(g, *operands, group=x.shape[1], dilations=(dilation,))
    y = y if activation == "none" else y * g.map("sigmoid", y)
    return g.cast(y, x.dtype), g.slice(history, {2: slice(x.shape[2], None)})


@onnx_op("Col2Im")
def col2im(g: Builder, x: Value, image_shape: Value, block_shape: Value, **window: Any) -> Value:
    sliding = Sliding.over(tuple(g.ints(image_shape)), tuple(g.ints(block_shape)), **window)
    taps, blocks, area = (math.prod(shape) for shape in (sliding.window, sliding.counts, sliding.space))
    fits = x.rank == 3 and x.shape[1] % taps == 0 and x.shape[2] == blocks
    require(fits, "{} does not hold {} blocks of {} elements for each channel", x, blocks, taps)
    planes, wide = x.shape[0] * x.shape[1] // taps, g.cast(x, accumulator(x.dtype))
    places = Value.of(sliding.flat_positions().reshape(blocks, taps).T.ravel())  # -1, the padding, is one more row
    rows = g.transpose(g.reshape(wide, (planes, taps * blocks)), (1, 0))
    image = g.emit("scatter", g.full((area + 1, planes), 0, wide.dtype), places, rows, kind="sum")
    image = g.transpose(g.slice(image, {0: slice(area)}), (1, 0))
    return g.cast(g.reshape(image, (x.shape[0], x.shape[1] // taps, *sliding.space)), x.dtype)
