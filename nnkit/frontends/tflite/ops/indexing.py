"""Gathers, scatters and searches."""

import math
from collections.abc import Callable

import numpy as np

from nnkit.frontends.host import bound
from nnkit.frontends.onnx.attributes import sizes_in
from nnkit.frontends.onnx.ops import gathering, scattering, searching
from nnkit.frontends.tflite.quantisation import Scaling, Types
from nnkit.frontends.tflite.table import tflite_op
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import INT32, INT64, extremes, is_float
from nnkit.ir.primitive import require

tflite_op("GATHER_ND", operands="shared")(gathering.gather_nd)


@tflite_op("GATHER", operands="shared")
def gather(g: Builder, x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    axis, batch = g.axis(axis, x.rank), batch_dims + indices.rank * (batch_dims < 0)
    if not batch:
        return g.gather(x, indices, axis)
    require(0 < batch <= axis and x.shape[:batch] == indices.shape[:batch], "indices {} do not fit {}", indices, x)
    outer, own, inner = x.shape[:axis], indices.shape[batch:], x.shape[axis + 1 :]
    spread = g.broadcast(g.reshape(indices, x.shape[:batch] + (1,) * (axis - batch) + own), outer + own)
    picked = gathering.gather_nd(g, x, g.reshape(spread, (*outer, math.prod(own), 1)), batch_dims=axis)
    return g.reshape(picked, outer + own + inner)


@tflite_op("EMBEDDING_LOOKUP", operands="stored")
def embedding_lookup(g: Builder, ids: Value, table: Value, *, types: Types) -> Value:
    """Only the rows that are picked become floats."""
    rows, scaling = g.gather(table, ids, 0), types.inputs[1]
    if scaling is None or (types.outputs[0] and types.share_one_scale):
        return rows
    scale, zero = (g.gather(p, ids, 0) if p.shape[:1] > (1,) else p for p in (scaling.scale, scaling.zero))
    return Scaling(scale, zero).real(g, rows)


@tflite_op("REVERSE_SEQUENCE", operands="shared")
def reverse_sequence(g: Builder, x: Value, lengths: Value, *, seq_dim: int = 0, batch_dim: int = 0) -> Value:
    return gathering.reverse_sequence(g, x, lengths, batch_axis=batch_dim, time_axis=seq_dim)


@tflite_op("ONE_HOT", operands="shared")
def one_hot(g: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0) -> Value:
    return g.where(gathering.is_hot(g, indices, g.item(depth), axis), g.reshape(on, ()), g.reshape(off, ()))


@tflite_op("MATRIX_SET_DIAG", operands="shared")
def set_diagonal(g: Builder, x: Value, diagonal: Value) -> Value:
    *outer, rows, columns = x.shape
    require(diagonal.shape == (*outer, min(rows, columns)), "{} is not the diagonal of {}", diagonal, x)
    laid = g.reshape(diagonal, (*outer, rows, 1) if rows <= columns else (*outer, 1, columns))
    return g.where(g.constant(np.eye(rows, columns, dtype=bool)), laid, x)


@tflite_op("MATRIX_DIAG", operands="shared")
def diagonal_matrix(g: Builder, diagonal: Value, *, types: Types) -> Value:
    return set_diagonal(g, g.broadcast(types.zero(diagonal), diagonal.shape + diagonal.shape[-1:]), diagonal)


@tflite_op("SCATTER_ND")
def scatter_nd(g: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    return scattering.scatter_nd(g, g.full(sizes_in(g, shape), 0, updates.dtype), indices, updates, reduction="add")


@tflite_op("SPARSE_TO_DENSE", operands="shared")
def sparse_to_dense(g: Builder, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    indices = indices if indices.rank == 2 else g.reshape(indices, (indices.size, 1))
    dense = g.broadcast(g.reshape(default, ()), sizes_in(g, shape))
    return scattering.scatter_nd(g, dense, indices, g.broadcast(values, indices.shape[:1]))


@tflite_op("DYNAMIC_UPDATE_SLICE", operands="shared")
def dynamic_update_slice(g: Builder, x: Value, update: Value, starts: Value) -> Value:
    """An update that would reach outside is moved until it does not."""
    fits = x.rank == update.rank == starts.size and all(a <= b for a, b in zip(update.shape, x.shape))
    require(fits, "update {} at {} does not fit {}", update, starts, x)
    if not (cut := [axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]]):
        return update
    rank = cut[-1] + 1
    outer, inner, strides = x.shape[:rank], x.shape[rank:], np.cumprod([1, *x.shape[rank - 1 : 0 : -1]])[::-1]
    firsts = g.slice(g.cast(g.reshape(starts, [x.rank]), INT64), {0: slice(rank)})
    firsts = g.clip(firsts, 0, Value.of(np.subtract(outer, update.shape[:rank])))
    corner = g.reduce("sum", firsts * g.constant(strides, INT64), [0])
    places = corner + g.constant(strides @ np.indices(update.shape[:rank]).reshape(rank, -1), INT64)
    rows, updates = g.reshape(x, (math.prod(outer), *inner)), g.reshape(update, (places.size, *inner))
    return g.reshape(g.emit("scatter", rows, places, updates, kind="set"), x.shape)


def _segments(g: Builder, x: Value, ids: Value, count: int, reduction: str) -> Value:
    """Rows with a negative id go to one more segment, which is dropped."""
    lowest, highest = (np.finfo(x.dtype).min, np.finfo(x.dtype).max) if is_float(x.dtype) else extremes(x.dtype)
    start = {"add": 0, "mul": 1, "max": lowest, "min": highest}[reduction]
    require(count >= 0, "there cannot be {} segments", count)
    places = g.where(ids < 0, count, g.where(ids < count, ids, ids + 1))  # an id of `count` must be refused too
    totals = g.full((count + 1, *x.shape[ids.rank :]), start, x.dtype)
    totals = scattering.scatter_nd(g, totals, g.reshape(places, (*ids.shape, 1)), x, reduction=reduction)
    return g.slice(totals, {0: slice(count)})


def _unsorted_segments(reduction: str) -> Callable[..., Value]:
    return lambda g, x, ids, count: _segments(g, x, ids, g.item(count), reduction)


for _name, _reduction in {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}.items():
    tflite_op(f"UNSORTED_SEGMENT_{_name}")(_unsorted_segments(_reduction))


@tflite_op("SEGMENT_SUM")
def segment_sum(g: Builder, x: Value, ids: Value) -> Value:
    return _segments(g, x, ids, max(g.ints(ids), default=-1) + 1, "add")


@tflite_op("ARG_MAX", operands="stored")
def arg_max(g: Builder, x: Value, axis: Value) -> Value:
    return searching.position_of(g, "max", x, g.item(axis))


@tflite_op("ARG_MIN", operands="stored")
def arg_min(g: Builder, x: Value, axis: Value) -> Value:
    return searching.position_of(g, "min", x, g.item(axis))


@tflite_op("TOPK_V2", operands="shared")
def top_k(g: Builder, x: Value, k: Value) -> tuple[Value, ...]:
    return searching.top_k(g, x, k)


@tflite_op("WHERE")
def where(g: Builder, condition: Value) -> Value:
    return g.transpose(searching.non_zero(g, condition), (1, 0))


@tflite_op("UNIQUE", operands="shared")
def unique(g: Builder, x: Value) -> tuple[Value, Value]:
    values, _, inverse, _ = searching.unique(g, x, sorted=0)
    return values, inverse


def _suppress(boxes: Array, scores: Array, *limits: Array, most: int) -> list[Array]:
    """Takes the best box again and again. With a sigma, each lowers the scores of those that it overlaps (soft NMS)."""
    overlap, least, sigma = (limit.item() for limit in limits)
    lows, highs = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, scores = (highs - lows).prod(1), np.where(scores > least, scores, -np.inf)
    chosen, kept_scores, count = np.zeros(most, INT32), np.zeros(most, scores.dtype), 0
    while count < most and scores.max(initial=-np.inf) > least:
        best = chosen[count] = scores.argmax()
        kept_scores[count], count = scores[best], count + 1
        shared = np.maximum(np.minimum(highs, highs[best]) - np.maximum(lows, lows[best]), 0).prod(1)
        ratios = np.where(shared > 0, shared / (areas + areas[best] - shared), 0)
        lowered = scores * np.exp(-0.5 / sigma * ratios**2) if sigma > 0 else scores
        scores = np.where((ratios >= overlap) | (scores == -np.inf), -np.inf, lowered)
        scores[best] = -np.inf
    return [chosen, kept_scores, np.array(count)]


@tflite_op("NON_MAX_SUPPRESSION_V5")
def soft_suppression(g: Builder, boxes: Value, scores: Value, most: Value, *limits: Value) -> tuple[Value, ...]:
    """Gives the indices and the scores, both padded to `most`, and how many of them count."""
    count = g.item(most)
    require(boxes.shape == (scores.size, 4) and count >= 0, "cannot pick {} of {} by {}", count, boxes, scores)
    types = [(INT32, (count,)), (scores.dtype, (count,)), (INT64, ())]
    return g.host(bound(_suppress, most=count), [boxes, scores, *limits], types)


@tflite_op("NON_MAX_SUPPRESSION_V4")
def suppression(g: Builder, *inputs: Value) -> tuple[Value, ...]:
    return soft_suppression(g, *inputs, g.constant(0.0))[::2]
