"""Ops that write to a copy of a tensor, by index."""

import math

import numpy as np

from nnkit.errors import InputError
from nnkit.frontends.host import bound
from nnkit.frontends.onnx.attributes import check_choice
from nnkit.frontends.onnx.ops.gathering import element_places, row_places
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import FLOAT64, INT64, is_float
from nnkit.ir.primitive import require, with_size

_KINDS = {"none": "set", "add": "sum", "mul": "prod", "max": "max", "min": "min"}


def _mean(x: Array, places: Array, updates: Array) -> Array:
    """Summed as doubles or as Python's integers, in which a total fits wherever the mean does."""
    totals = x.astype(FLOAT64 if is_float(x.dtype) else object)
    counts = (np.bincount(places, minlength=len(x)) + 1).astype(totals.dtype).reshape(-1, *[1] * (x.ndim - 1))
    if not is_float(x.dtype):
        np.add.at(totals, places, updates.astype(object))
        return np.asarray(totals // counts)
    totals /= counts
    np.add.at(totals, places, updates.astype(FLOAT64) / counts[places])
    return totals


def _scatter_rows(g: Builder, rows: Value, places: Value, updates: Value, reduction: str) -> Value:
    check_choice("reduction", reduction, (*_KINDS, "mean"))
    shape = places.shape + rows.shape[1:]
    fits = (updates.dtype, updates.shape) == (rows.dtype, shape)
    require(fits, "the updates are {}, but the data and the indices call for {}{}", updates, rows.dtype, list(shape))
    places, updates = g.reshape(places, [places.size]), g.reshape(updates, (places.size, *rows.shape[1:]))
    if reduction == "none" and g.known(places):
        # This is how torch exports `x[a:b] = y`. As a gather, it stays on a fast backend.
        sources = np.arange(rows.shape[0])
        sources[g.read(places)] = np.arange(places.size) + rows.shape[0]
        return g.gather(g.concat([rows, updates], 0), Value.of(sources), 0)
    if reduction == "mean":
        return g.host(_mean, [rows, places, updates], [(rows.dtype, rows.shape)])[0]
    return g.emit("scatter", rows, places, updates, kind=_KINDS[reduction])


@onnx_op("Scatter")
@onnx_op("ScatterElements")
def scatter_elements(
    g: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    places = element_places(g, x.shape, indices, axis)
    return g.reshape(_scatter_rows(g, g.reshape(x, [x.size]), places, updates, reduction), x.shape)


@onnx_op("ScatterND")
def scatter_nd(g: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    places, rows = row_places(g, x.shape, indices)
    return g.reshape(_scatter_rows(g, g.reshape(x, rows), places, updates, reduction), x.shape)


def _cache_places(starts: Array, *, count: int, capacity: int, circular: bool) -> Array:
    places: Array = starts.astype(INT64)[:, None] + np.arange(count)
    if circular:
        return places % capacity
    if ((places < 0) | (places >= capacity)).any():
        raise InputError(f"{count} positions from {starts.tolist()} on do not fit a cache of {capacity}")
    return places


@onnx_op("TensorScatter")
def tensor_scatter(
    g: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    check_choice("mode", mode, ("linear", "circular"))
    axis = g.axis(axis, cache.rank)
    require(axis, "the sequence cannot lie along the batch axis")
    batch, capacity = cache.shape[0], cache.shape[axis]
    fits = with_size(update.shape, axis, capacity) == cache.shape and update.shape[axis] <= capacity
    require(fits, "update {} does not fit cache {}", update, cache)
    count, starts = update.shape[axis], starts or g.full([batch], 0, INT64)
    require(starts.shape == (batch,), "{} does not have one write index for each of {} samples", starts, batch)
    locate = bound(_cache_places, count=count, capacity=capacity, circular=mode == "circular")
    (steps,) = g.host(locate, [starts], [(INT64, (batch, count))])
    steps = g.broadcast(g.reshape(steps, (batch, *[1] * (axis - 1), count)), update.shape[: axis + 1])
    outer, inner = cache.shape[: axis + 1], cache.shape[axis + 1 :]
    rows = g.reshape(cache, (math.prod(outer), *inner))
    return g.reshape(_scatter_rows(g, rows, element_places(g, outer, steps, axis), update, "none"), cache.shape)
