"""Primitives that move elements without changing them."""

import math
from typing import Any

import numpy as np

from nnkit.errors import InputError
from nnkit.ir.dtypes import Array, Shape, is_integer, widened
from nnkit.ir.graph import Value
from nnkit.ir.primitive import Type, broadcast_shapes, primitive, require, with_size

VIEWS = frozenset({"reshape", "transpose", "slice", "broadcast"})
"""Primitives whose output can be their input's memory, seen through other strides."""

Pads = tuple[tuple[int, int], ...]


def _reshape_type(x: Value, *, shape: Shape) -> Type:
    require(math.prod(shape) == x.size and min(shape, default=0) >= 0, "cannot reshape {} to {}", x.shape, shape)
    return x.dtype, shape


@primitive(_reshape_type)
def reshape(x: Array, *, shape: Shape) -> Array:
    return x.reshape(shape)


def _transpose_type(x: Value, *, perm: tuple[int, ...]) -> Type:
    require(sorted(perm) == list(range(x.rank)), "{} is not an order of the axes of shape {}", perm, x.shape)
    return x.dtype, tuple([x.shape[axis] for axis in perm])


@primitive(_transpose_type)
def transpose(x: Array, *, perm: tuple[int, ...]) -> Array:
    return x.transpose(perm)


def _slice_type(x: Value, *, ranges: tuple[range, ...]) -> Type:
    inside = all(not r or (0 <= r[0] < size and 0 <= r[-1] < size) for r, size in zip(ranges, x.shape))
    require(inside and len(ranges) == x.rank, "{} reach outside shape {}", ranges, x.shape)
    return x.dtype, tuple(map(len, ranges))


@primitive(_slice_type)
def slice_(x: Array, *, ranges: tuple[range, ...]) -> Array:
    """The indices that one `range` for each axis lists."""
    return x[tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in ranges)]


def _broadcast_type(x: Value, *, shape: Shape) -> Type:
    fits = x.rank == len(shape) and min(shape, default=0) >= 0 and broadcast_shapes(x.shape, shape) == shape
    require(fits, "cannot broadcast {} to {}", x.shape, shape)
    return x.dtype, shape


@primitive(_broadcast_type)
def broadcast(x: Array, *, shape: Shape) -> Array:
    return np.broadcast_to(x, shape)


def _concat_type(*parts: Value, axis: int) -> Type:
    kinds = {(part.dtype, part.rank, with_size(part.shape, axis, 0)) for part in parts}
    require(len(kinds) == 1, "cannot join {} along axis {}", parts, axis)
    return parts[0].dtype, with_size(parts[0].shape, axis, sum(part.shape[axis] for part in parts))


@primitive(_concat_type)
def concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


def _pad_type(x: Value, *, pads: Pads, value: Any) -> Type:
    require(len(pads) == x.rank and min(map(min, pads)) >= 0, "pads {} do not fit shape {}", pads, x.shape)
    return x.dtype, tuple(size + low + high for size, (low, high) in zip(x.shape, pads))


@primitive(_pad_type)
def pad(x: Array, *, pads: Pads, value: Any) -> Array:
    """Adds a border of one value: so many elements before and after each axis."""
    result = np.full([size + low + high for size, (low, high) in zip(x.shape, pads)], value, x.dtype)
    result[tuple(slice(low, low + size) for size, (low, _) in zip(x.shape, pads))] = x
    return result


def index_error(index: int, size: int) -> InputError:
    return InputError(f"index {index} is out of range for an axis of size {size}")


def check_indices(indices: Array, size: int) -> None:
    """An index may count from the end, as in Python."""
    if indices.size:
        for index in (indices.item(),) if indices.size == 1 else (int(indices.min()), int(indices.max())):
            if not -size <= index < size:
                raise index_error(index, size)


def _gather_type(x: Value, indices: Value, *, axis: int) -> Type:
    require(is_integer(indices.dtype), "indices must be integers, not {}", indices.dtype)
    return x.dtype, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


@primitive(_gather_type)
def gather(x: Array, indices: Array, *, axis: int) -> Array:
    """Replaces one axis by the axes of the indices. An index out of range is an error."""
    check_indices(indices, x.shape[axis])
    return np.asarray(x.take(indices, axis), x.dtype)


_COMBINE: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def _scatter_type(x: Value, indices: Value, updates: Value, *, kind: str) -> Type:
    require(x.rank and indices.rank == 1 and is_integer(indices.dtype), "{} are no rows of {}", indices, x)
    fits = (updates.dtype, updates.shape) == (x.dtype, (indices.size, *x.shape[1:]))
    require(fits and kind in ("set", *_COMBINE), "cannot {} rows {} of {} with {}", kind, indices, x, updates)
    return x.dtype, x.shape


@primitive(_scatter_type)
def scatter(x: Array, indices: Array, updates: Array, *, kind: str) -> Array:
    """A copy in which each index in turn has its row "set" to an update, or to their "sum", "prod", "max" or "min"."""
    check_indices(indices, len(x))
    if kind == "set":
        result = x.copy()
        result[indices] = updates
    else:
        result = widened(x).copy()
        _COMBINE[kind].at(result, indices, widened(updates))
    return result
