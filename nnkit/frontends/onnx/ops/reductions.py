"""Ops that combine the elements along some axes."""

from collections.abc import Callable, Sequence

from nnkit.frontends.onnx.ops.activations import rounded_once
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import accumulator

Reduction = Callable[..., Value]
"""From a builder, a value and `axes` to a value in which those have size 1."""


def _reduce_op(name: str) -> Callable[[Reduction], Reduction]:
    """Declares a reduction as an op. Old opsets give the axes as an attribute, and new ones as an input."""

    def declare(reduction: Reduction) -> Reduction:
        @onnx_op(name)
        def reduce(
            g: Builder,
            x: Value,
            listed: Value | None = None,
            *,
            axes: Sequence[int] = (),
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
        ) -> Value:
            axes = (g.ints(listed) if listed else axes) or (() if noop_with_empty_axes else range(x.rank))
            axes = g.axes(axes, x.rank)
            y = reduction(g, x, axes=axes)
            return y if keepdims else g.reshape(y, [size for axis, size in enumerate(x.shape) if axis not in axes])

        return reduction

    return declare


def _plain(kind: str) -> Reduction:
    def reduction(g: Builder, x: Value, *, axes: Sequence[int]) -> Value:
        # ONNX leaves the mean of nothing open. It is 0 in ONNX Runtime, which torch's empty bags rely on.
        return g.reduce("sum" if kind == "mean" and not x.size else kind, x, axes)

    return reduction


for _kind in ("sum", "mean", "prod", "max", "min"):
    _reduce_op(f"Reduce{_kind.title()}")(_plain(_kind))


@_reduce_op("ReduceL1")
def l1(g: Builder, x: Value, *, axes: Sequence[int]) -> Value:
    return g.reduce("sum", g.map("abs", x), axes)


@_reduce_op("ReduceSumSquare")
def sum_square(g: Builder, x: Value, *, axes: Sequence[int]) -> Value:
    wide = g.cast(x, accumulator(x.dtype))
    return g.cast(g.reduce("sum", wide * wide, axes), x.dtype)


@_reduce_op("ReduceL2")
@rounded_once
def l2(g: Builder, x: Value, *, axes: Sequence[int]) -> Value:
    return g.map("sqrt", sum_square(g, x, axes=axes))


@_reduce_op("ReduceLogSum")
@rounded_once
def log_sum(g: Builder, x: Value, *, axes: Sequence[int]) -> Value:
    return g.map("log", g.reduce("sum", x, axes))


@_reduce_op("ReduceLogSumExp")
@rounded_once
def log_sum_exp(g: Builder, x: Value, *, axes: Sequence[int]) -> Value:
    largest = g.reduce("max", x, axes)
    shift = g.where(g.map("isinf", largest), 0, largest)
    return log_sum(g, g.map("exp", x - shift), axes=axes) + shift


def running(g: Builder, kind: str, x: Value, axis: int, exclusive: int = 0, reverse: int = 0) -> Value:
    return g.emit("running", x, kind=kind, axis=g.axis(axis, x.rank), exclusive=bool(exclusive), reverse=bool(reverse))


@onnx_op("CumSum")
def cum_sum(g: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return running(g, "sum", x, g.item(axis), exclusive, reverse)


@onnx_op("CumProd")
def cum_prod(g: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return running(g, "prod", x, g.item(axis), exclusive, reverse)


@onnx_op("LogCumSumExp")
def log_cum_sum_exp(g: Builder, x: Value, *, axis: int = 0) -> Value:
    return running(g, "log_sum_exp", x, axis)
