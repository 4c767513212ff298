"""Ops that find elements: the largest, the distinct ones, those that are not zero."""

import math

import numpy as np

from nnkit.frontends.onnx.ops.constants import iota
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import FLOAT32, INT64, is_float, is_integer, widened
from nnkit.ir.primitive import require
from nnkit.ir.sizes import power_of_two


def is_peak(g: Builder, x: Value, peak: Value) -> Value:
    """A NaN beats every number, as in numpy."""
    return g.map("eq", x, peak) | g.map("isnan", x) if is_float(x.dtype) else g.map("eq", x, peak)


def position_of(g: Builder, kind: str, x: Value, axis: int, *, keep: bool = False, last: bool = False) -> Value:
    """Where along an axis the "max" or "min" first or last is."""
    axis = g.axis(axis, x.rank)
    size = x.shape[axis]
    require(size, "axis {} of {} is empty", axis, x)
    if is_integer(x.dtype) and size << 8 * x.dtype.itemsize <= 2**23:
        return g.cast(_position_by_key(g, kind, x, axis, keep=keep, last=last), INT64)
    found = is_peak(g, x, g.reduce(kind, x, [axis]))
    # Backends are at their fastest on float32, which counts exactly up to 2**24.
    places = g.where(found, iota(size, axis, x.rank, FLOAT32 if size <= 2**24 else INT64), 0 if last else size)
    return g.cast(g.reduce("max" if last else "min", places, [axis], keep=keep), INT64)


def _position_by_key(g: Builder, kind: str, x: Value, axis: int, *, keep: bool, last: bool) -> Value:
    """A float32 has room for a narrow integer and, as its fraction, the place. So one reduction finds both."""
    size = x.shape[axis]
    spacing = float(power_of_two(size))
    rising = last == (kind == "max")  # whether a later place must have a larger key
    places = iota(size, axis, x.rank, FLOAT32)
    key = g.reduce(kind, g.cast(x, FLOAT32) + (places if rising else size - 1 - places) / spacing, [axis], keep=keep)
    place = (key - g.map("floor", key)) * spacing
    return place if rising else size - 1 - place


@onnx_op("ArgMax")
def arg_max(g: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return position_of(g, "max", x, axis, keep=bool(keepdims), last=bool(select_last_index))


@onnx_op("ArgMin")
def arg_min(g: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return position_of(g, "min", x, axis, keep=bool(keepdims), last=bool(select_last_index))


@onnx_op("TopK")
def top_k_1(g: Builder, x: Value, *, k: int, axis: int = -1, largest: int = 1) -> tuple[Value, ...]:
    x = g.move_axis(x, axis, -1)
    *others, length = x.shape
    require(0 <= k <= length, "cannot take the top {} of {} along axis {}", k, length, axis)
    found = g.emit_many("top_k", g.reshape(x, (math.prod(others), length)), k=k, largest=bool(largest))
    return tuple(g.move_axis(g.reshape(part, (*others, k)), -1, axis) for part in found)


@onnx_op("TopK", since=10)
def top_k(g: Builder, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Value, ...]:
    """Sorted is as good an order as any for a model that asks for none."""
    return top_k_1(g, x, k=g.item(k), axis=axis, largest=largest)


@onnx_op("NonZero")
def non_zero(g: Builder, x: Value) -> Value:
    return Value.of(np.argwhere(widened(g.read(x))).T.astype(INT64, order="C"))


@onnx_op("Unique")
def unique(g: Builder, x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, ...]:
    data, axis = (g.read(x).ravel(), 0) if axis is None else (g.read(x), g.axis(axis, x.rank))
    keys = np.moveaxis(widened(data), axis, 0)
    if keys.ndim > 1:  # numpy compares whole slices only if they hold plain numbers
        ranks = np.unique(keys, return_inverse=True)[1].reshape(len(keys), math.prod(keys.shape[1:]))
        keys = np.unique(ranks, return_inverse=True, axis=0)[1].ravel()
    _, firsts, inverse, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    if not sorted:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    return Value.of(np.take(data, firsts, axis)), *[g.constant(part, INT64) for part in (firsts, inverse, counts)]
