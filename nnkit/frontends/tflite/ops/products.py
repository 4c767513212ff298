"""Convolutions and matrix products. With quantised activations and weights they run on integers."""

from collections.abc import Callable
from typing import Any

from nnkit.errors import UnsupportedError
from nnkit.frontends.onnx.attributes import sizes_in
from nnkit.frontends.onnx.sliding import Sliding
from nnkit.frontends.tflite.quantisation import Types
from nnkit.frontends.tflite.table import CLIPS, activate, tflite_op
from nnkit.frontends.transposed_conv import transposed_conv
from nnkit.ir import Builder, Shape, Value
from nnkit.ir.primitive import require
from nnkit.ir.primitives.integer import ACTIVATIONS, BYTES
from nnkit.ir.quantisation import integer_conv, integer_matmul, requantize

Arrange = Callable[[Value], Value]


def _product(
    g: Builder,
    x: Value,
    w: Value,
    bias: Value | None,
    arrange: Arrange,
    window: dict[str, Any] | None,
    types: Types,
    activation: str,
) -> Value:
    """A convolution, or without a `window` a matrix product. `arrange` puts the weights' output channels last."""
    (x_scaling, w_scaling), y_scaling = types.inputs[:2], types.outputs[0]
    if x_scaling and w_scaling and y_scaling and x.dtype in ACTIVATIONS and w.dtype in BYTES and activation in CLIPS:
        w_scale, w_zero = (p if p.size == 1 else arrange(p) for p in (w_scaling.scale, w_scaling.zero))
        if x_scaling.is_uniform and y_scaling.is_uniform and w_scale.shape[-1:] in ((), (w_scale.size,)):
            operands = x, arrange(w), x_scaling.zero, w_zero
            sums = integer_conv(g, *operands, **window) if window else integer_matmul(g, *operands)
            multiplier = x_scaling.scale.data * g.read(w_scale).ravel() / y_scaling.scale.data
            y = requantize(g, _biased(g, sums, bias), Value.of(multiplier), y_scaling.zero)
            return y_scaling.clip(g, y, *CLIPS[activation])
    # Dynamic-range models come here too: their weights become floats once, and their activations are never rounded.
    x, w, bias = types.real(g, 0, x), types.real(g, 1, w), bias and types.real(g, 2, bias)
    w = g.cast(arrange(w), x.dtype)
    return activate(g, _biased(g, g.conv(x, w, **window) if window else x @ w, bias), activation)


def _biased(g: Builder, y: Value, bias: Value | None) -> Value:
    require(bias is None or bias.size == y.shape[-1], "bias {} does not fit {} channels", bias, y.shape[-1])
    return y + g.cast(g.reshape(bias, [bias.size]), y.dtype) if bias else y


@tflite_op("FULLY_CONNECTED", operands="stored")
def fully_connected(
    g: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    types: Types,
    activation: str = "NONE",
    keep_num_dims: bool = False,
    weights_format: str = "DEFAULT",
) -> Value:
    if weights_format != "DEFAULT":
        raise UnsupportedError(f"nnkit does not read weights in the format {weights_format}")
    require(w.rank == 2 and w.shape[1] and x.size % w.shape[1] == 0, "weights {} do not fit input {}", w, x)
    rows = x if keep_num_dims else g.reshape(x, (-1, w.shape[1]))
    return _product(g, rows, w, bias, lambda w: g.transpose(w, (1, 0)), None, types, activation)


@tflite_op("BATCH_MATMUL", operands="stored")
def batch_matmul(
    g: Builder, a: Value, b: Value, *, types: Types, adjoint_lhs: bool = False, adjoint_rhs: bool = False
) -> Value:
    a = g.move_axis(a, -1, -2) if adjoint_lhs else a
    return _product(g, a, b, None, lambda b: g.move_axis(b, -1, -2) if adjoint_rhs else b, None, types, "NONE")


def _sliding(space: Shape, kernel: Shape, options: dict[str, Any]) -> dict[str, Any]:
    axes = "dhw"[-len(kernel) :]
    strides = tuple(options[f"stride_{axis}"] for axis in axes)
    dilations = tuple(options.get(f"dilation_{axis}_factor", 1) for axis in axes)
    auto_pad = "SAME_UPPER" if options["padding"] == "SAME" else "VALID"
    return Sliding.over(space, kernel, auto_pad=auto_pad, strides=strides, dilations=dilations).keywords


def _window(x: Value, kernel: Shape, depth: int, options: dict[str, Any]) -> dict[str, Any]:
    """`depth` is how many input channels each output channel sees."""
    return {**_sliding(x.shape[1:-1], kernel, options), "groups": x.shape[-1] // max(depth, 1)}


@tflite_op("CONV_2D", operands="stored")
def conv_2d(
    g: Builder, x: Value, w: Value, bias: Value | None = None, *, types: Types, activation: str, **options: Any
) -> Value:
    window = _window(x, w.shape[1:3], w.shape[3], options)
    return _product(g, x, w, bias, lambda w: g.move_axis(w, 0, -1), window, types, activation)


@tflite_op("DEPTHWISE_CONV_2D", operands="stored")
def depthwise_conv_2d(
    g: Builder, x: Value, w: Value, bias: Value | None = None, *, types: Types, activation: str, **options: Any
) -> Value:
    window = _window(x, w.shape[1:3], 1, options)
    return _product(g, x, w, bias, lambda w: g.reshape(w, (*w.shape[1:3], 1, w.shape[3])), window, types, activation)


@tflite_op("CONV_3D")
def conv_3d(g: Builder, x: Value, w: Value, bias: Value | None = None, **options: Any) -> Value:
    return _biased(g, g.conv(x, w, **_window(x, w.shape[:3], w.shape[3], options)), bias)


@tflite_op("TRANSPOSE_CONV")
def transpose_conv(
    g: Builder, shape: Value, w: Value, x: Value, bias: Value | None = None, *, types: Types, **options: Any
) -> Value:
    return _transposed(g, shape, g.move_axis(w, 0, -1), x, bias and types.real(g, 3, bias), options)


@tflite_op("CONV_3D_TRANSPOSE")
def conv_3d_transpose(g: Builder, shape: Value, w: Value, x: Value, bias: Value | None = None, **options: Any) -> Value:
    return _transposed(g, shape, g.move_axis(w, -2, -1), x, bias, options)


def _transposed(g: Builder, shape: Value, w: Value, x: Value, bias: Value | None, options: dict[str, Any]) -> Value:
    """The padding is that of the convolution from the output's shape to the input's."""
    space = tuple(sizes_in(g, shape)[1:-1])
    return transposed_conv(g, x, w, bias, space=space, **_sliding(space, w.shape[:-2], options))
