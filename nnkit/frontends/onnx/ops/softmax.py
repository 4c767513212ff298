"""Softmax and its relatives, and the losses that follow them."""

import math
from collections.abc import Callable

import numpy as np

from nnkit.frontends.onnx.attributes import check_choice
from nnkit.frontends.onnx.ops.searching import is_peak
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import INT32, INT64, accumulator
from nnkit.ir.limits import counting
from nnkit.ir.primitive import require


@onnx_op("Softmax", since=13)
def softmax(g: Builder, x: Value, *, axis: int = -1) -> Value:
    return g.softmax(x, axis)


@onnx_op("LogSoftmax", since=13)
def log_softmax(g: Builder, x: Value, *, axis: int = -1) -> Value:
    return g.emit("log_softmax", x, axis=g.axis(axis, x.rank))


@onnx_op("Hardmax", since=13)
def hardmax(g: Builder, x: Value, *, axis: int = -1) -> Value:
    axis = g.axis(axis, x.rank)
    size = x.shape[axis]
    places = g.constant(counting(size).reshape(size, *[1] * (x.rank - axis - 1)), INT32)
    largest = is_peak(g, x, g.reduce("max", x, [axis]))
    return g.cast(g.map("eq", places, g.reduce("min", g.where(largest, places, size), [axis])), x.dtype)


def over_trailing_axes(function: Callable[..., Value]) -> Callable[..., Value]:
    """Before opset 13, these ops take all axes from `axis` onward as one."""

    def flattened(g: Builder, x: Value, *, axis: int = 1) -> Value:
        axis = g.axis(axis, x.rank) if x.rank > 1 else 0
        return g.reshape(function(g, g.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))), x.shape)

    return flattened


for _name, _function in {"Softmax": softmax, "LogSoftmax": log_softmax, "Hardmax": hardmax}.items():
    onnx_op(_name)(over_trailing_axes(_function))


@onnx_op("NegativeLogLikelihoodLoss")
def negative_log_likelihood_loss(
    g: Builder,
    x: Value,
    target: Value,
    weight: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Value:
    check_choice("reduction", reduction, ("none", "sum", "mean"))
    require(x.rank > 1 and target.shape == (x.shape[0], *x.shape[2:]), "targets {} do not fit scores {}", target, x)
    classes, dtype = x.shape[1], accumulator(x.dtype)
    require(weight is None or weight.shape == (classes,), "weights {} do not fit {} classes", weight, classes)
    target = g.cast(target, INT64)
    ignored = g.constant(False) if ignore_index is None else g.map("eq", target, ignore_index)
    target = g.where(ignored, 0, target)
    # This gather also refuses a target that is no class.
    weights = g.where(ignored, 0, g.gather(g.cast(weight or g.full([classes], 1, dtype), dtype), target, 0))
    rows = g.constant(np.arange(target.size).reshape(target.shape) * classes, INT64)
    picked = g.gather(g.reshape(g.move_axis(x, 1, -1), [x.size]), rows + g.map("mod", target, classes), 0)
    loss = g.where(ignored, 0, -g.cast(picked, dtype) * weights)
    if reduction != "none":
        total, count = (g.reduce("sum", value, range(loss.rank), keep=False) for value in (loss, weights))
        loss = total if reduction == "sum" else total / count
    return g.cast(loss, x.dtype)


@onnx_op("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy_loss(
    g: Builder,
    x: Value,
    target: Value,
    weight: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Value, Value]:
    logs = log_softmax(g, x, axis=1)
    return negative_log_likelihood_loss(g, logs, target, weight, ignore_index=ignore_index, reduction=reduction), logs
