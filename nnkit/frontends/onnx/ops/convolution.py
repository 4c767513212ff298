"""Convolutions. ONNX puts the channels first and the primitive puts them last; a pass cancels the transposes."""

from typing import Any

from nnkit.frontends.onnx.sliding import Sliding
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Shape, Value
from nnkit.ir.primitive import require


def _check_weights(x: Value, w: Value, kernel_shape: Shape) -> None:
    require(x.rank == w.rank >= 3, "weights {} do not fit input {}", w, x)
    require(kernel_shape in ((), w.shape[2:]), "kernel_shape {} contradicts weights {}", kernel_shape, w)


def _biased(g: Builder, y: Value, bias: Value | None) -> Value:
    """A channels-last result with its bias, in ONNX's order."""
    require(bias is None or bias.shape == y.shape[-1:], "bias {} does not fit {} channels", bias, y.shape[-1])
    return g.move_axis(y if bias is None else y + bias, -1, 1)


@onnx_op("Conv")
def conv(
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
    sliding = Sliding.over(x.shape[2:], w.shape[2:], **window)
    weights = g.transpose(w, (*range(2, w.rank), 1, 0))
    return _biased(g, g.conv(g.move_axis(x, 1, -1), weights, **sliding.keywords, groups=group), bias)
