"""Primitives that combine the elements along some axes."""

import math

import numpy as np

from nnkit.ir.dtypes import FLOAT32, FLOAT64, INT64, Array, extremes, is_float, is_integer, widened
from nnkit.ir.graph import Value
from nnkit.ir.primitive import Type, primitive, require


def _reduce_type(x: Value, *, kind: str, axes: tuple[int, ...]) -> Type:
    require(kind in ("sum", "mean", "prod", "max", "min"), "there is no reduction {}", kind)
    return x.dtype, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


@primitive(_reduce_type)
def reduce(x: Array, *, kind: str, axes: tuple[int, ...]) -> Array:
    """The reduced axes stay, with size 1."""
    x = widened(x)
    result: Array
    if kind in ("max", "min"):
        lowest, highest = extremes(x.dtype)
        result = (x.max if kind == "max" else x.min)(axes, keepdims=True, initial=lowest if kind == "max" else highest)
    elif kind == "prod":
        result = x.prod(axes, x.dtype, keepdims=True)
    else:
        # numpy sums pairwise only along the innermost axis; along others, float32 would drift.
        innermost = axes == (x.ndim - 1,) and x.flags.c_contiguous
        result = x.sum(axes, FLOAT64 if x.dtype == FLOAT32 and not innermost else None, keepdims=True)
    return np.asarray(result / math.prod(x.shape[axis] for axis in axes) if kind == "mean" else result)


def _span_type(x: Value, start: Value, end: Value, *, kind: str) -> Type:
    fits = x.rank and all((bound.dtype, bound.size) == (INT64, 1) for bound in (start, end))
    require(fits and kind in ("sum", "max", "min"), "there is no {} of {} from {} to {}", kind, x, start, end)
    return x.dtype, (1, *x.shape[1:])


@primitive(_span_type)
def reduce_span(x: Array, start: Array, end: Array, *, kind: str) -> Array:
    """Of the rows that exist from `start` up to `end`."""
    return reduce(x[max(start.item(), 0) : max(end.item(), 0)], kind=kind, axes=(0,))


_RUNNING: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "log_sum_exp": np.logaddexp}


def _running_type(x: Value, *, kind: str, axis: int, exclusive: bool, reverse: bool) -> Type:
    fits = kind in _RUNNING and (is_float(x.dtype) or (is_integer(x.dtype) and kind != "log_sum_exp"))
    require(fits, "there is no running {} of {}", kind, x)
    return x.dtype, x.shape


@primitive(_running_type)
def running(x: Array, *, kind: str, axis: int, exclusive: bool, reverse: bool) -> Array:
    """Each element combined with all before it along an axis, or with `exclusive` only those."""
    x, combine = np.moveaxis(widened(x), axis, -1), _RUNNING[kind]
    # A float32 total would stop growing once it is 2**24 times its terms.
    result = np.empty_like(x, FLOAT64 if is_float(x.dtype) else x.dtype)
    terms, totals = (x[..., ::-1], result[..., ::-1]) if reverse else (x, result)
    if exclusive:
        totals[..., :1] = combine.identity
        terms, totals = terms[..., :-1], totals[..., 1:]
    combine.accumulate(terms, -1, result.dtype, totals)
    return np.moveaxis(result, -1, axis)
