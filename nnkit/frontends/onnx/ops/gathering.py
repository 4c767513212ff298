"""Ops that pick elements by index or by position."""

import math

import numpy as np

from nnkit.frontends.onnx.ops.constants import iota
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Shape, Value
from nnkit.ir.dtypes import INT64, STRING
from nnkit.ir.primitive import require


@onnx_op("Gather")
def gather(g: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.gather(x, indices, axis)


def offsets(g: Builder, indices: Value, size: int, stride: int = 1) -> Value:
    """Each index times the stride. Looking that up also checks the index, and counts a negative one from the end."""
    return g.gather(Value.of(np.arange(size) * stride), indices, 0)


def element_places(g: Builder, shape: Shape, indices: Value, axis: int) -> Value:
    """Where each element is in the flattened tensor, if `indices` replace its own position along one axis."""
    axis = g.axis(axis, len(shape))
    inside = all(other == axis or count <= size for other, (count, size) in enumerate(zip(indices.shape, shape)))
    require(inside and indices.rank == len(shape), "indices {} do not fit data of shape {}", indices, shape)
    strides = [math.prod(shape[other + 1 :]) for other in range(len(shape))]
    positions = np.indices(indices.shape, sparse=True)
    rest = sum(position * strides[other] for other, position in enumerate(positions) if other != axis)
    return offsets(g, indices, shape[axis], strides[axis]) + g.constant(rest, INT64)


def row_places(g: Builder, shape: Shape, indices: Value, batch: int = 0) -> tuple[Value, Shape]:
    """For tuples of indices along the last axis: the row that each picks, and the data's shape as a stack of rows."""
    fits = 0 <= batch < indices.rank and indices.shape[:batch] == shape[:batch]
    require(fits, "indices {} do not fit data of shape {} with {} batch axes", indices, shape, batch)
    *outer, depth = indices.shape
    require(batch + depth <= len(shape), "tuples of {} indices are too long for data of shape {}", depth, shape)
    indexed = shape[batch : batch + depth]
    firsts = np.arange(math.prod(shape[:batch])).reshape(shape[:batch] + (1,) * (len(outer) - batch))
    places = Value.of(np.asarray(firsts * math.prod(indexed)))
    for position, size in enumerate(indexed):
        column = g.reshape(g.slice(indices, {-1: slice(position, position + 1)}), outer)
        places = offsets(g, column, size, math.prod(indexed[position + 1 :])) + places
    return g.broadcast(places, outer), (math.prod(shape[: batch + depth]), *shape[batch + depth :])


@onnx_op("GatherElements")
def gather_elements(g: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.gather(g.reshape(x, [x.size]), element_places(g, x.shape, indices, axis), 0)


@onnx_op("GatherND")
def gather_nd(g: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    places, rows = row_places(g, x.shape, indices, batch_dims)
    return g.gather(g.reshape(x, rows), places, 0)


@onnx_op("ReverseSequence")
def reverse_sequence(g: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    batch_axis, time_axis = g.axis(batch_axis, x.rank), g.axis(time_axis, x.rank)
    require(batch_axis != time_axis, "the batch and the time cannot share axis {}", time_axis)
    require(lengths.shape == (x.shape[batch_axis],), "{} does not have one length for each sequence of {}", lengths, x)
    rank, steps = max(batch_axis, time_axis) + 1, x.shape[time_axis]
    lengths = g.reshape(offsets(g, lengths, steps + 1), iota(lengths.size, batch_axis, rank).shape)
    time = iota(steps, time_axis, rank)
    sources = g.broadcast(g.where(time < lengths, lengths - time - 1, time), x.shape[:rank])
    rows = g.reshape(x, (sources.size, *x.shape[rank:]))
    return g.gather(rows, element_places(g, x.shape[:rank], sources, time_axis), 0)


@onnx_op("Trilu")
def trilu(g: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    require(x.rank >= 2, "{} does not hold matrices", x)
    diagonal, limit = iota(x.shape[-1], 1, 2) - iota(x.shape[-2], 0, 2), g.reshape(g.cast(k, INT64), ()) if k else 0
    blank = g.constant("", STRING) if x.dtype == STRING else 0
    return g.where(diagonal >= limit if upper else diagonal <= limit, x, blank)


def is_hot(g: Builder, indices: Value, depth: int, axis: int) -> Value:
    """With a new axis of size `depth`: whether the position along it equals the index."""
    require(depth >= 0, "depth {} is negative", depth)
    axis = g.axis(axis, indices.rank + 1)
    column = g.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    return g.map("eq", column, iota(depth, axis, column.rank, indices.dtype))


@onnx_op("OneHot")
def one_hot(g: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    require(values.size == 2, "values must be [off, on], not {}", values)
    count, indices = int(g.item(depth)), g.cast(indices, INT64)
    off, on = g.split(g.reshape(values, [2]), [1, 1], 0)
    return g.where(is_hot(g, g.where(indices < 0, indices + count, indices), count, axis), on, off)


@onnx_op("Compress")
def compress(g: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    require(condition.rank == 1, "the condition must be a vector, not {}", condition)
    x, axis = (g.reshape(x, [x.size]), 0) if axis is None else (x, g.axis(axis, x.rank))
    return g.gather(x, Value.of(np.flatnonzero(g.read(condition)[: x.shape[axis]])), axis)
