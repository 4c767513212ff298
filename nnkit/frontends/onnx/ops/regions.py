"""What detectors do with boxes: pooling the features inside them, and dropping those that overlap."""

import math
from typing import Any

import numpy as np

from nnkit.errors import InputError
from nnkit.frontends.host import bound
from nnkit.frontends.onnx.attributes import check_choice
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Array, Builder, Shape, Value
from nnkit.ir.dtypes import BOOL, INT64, widened
from nnkit.ir.limits import require_memory
from nnkit.ir.primitive import require
from nnkit.ir.primitives.movement import check_indices
from nnkit.ir.sizes import power_of_two

_MOST_SAMPLES = 1 << 16
"""Along one side of a box. Only a box far larger than any image needs more."""


def _extents(rois: Array, scale: float, aligned: bool) -> tuple[Array, Array]:
    """Where each box starts and how long its sides are, in pixels, as [down and across, boxes]."""
    corners = (widened(rois) * scale - aligned / 2).T
    starts, sides = corners[1::-1], (corners[2:] - corners[:2])[::-1]
    if not (np.isfinite(corners).all() and (sides <= _MOST_SAMPLES).all()):
        raise InputError(f"cannot pool a box that is not finite, or has a side of over {_MOST_SAMPLES:,} pixels")
    return starts, sides if aligned else np.maximum(sides, 1)


def _samples(start: Array, length: Array, bins: int, count: int, size: int) -> tuple[Array, Array]:
    """Along one side of some boxes, [*boxes, bins, count, 2]: the index and the weight of each sample's neighbours."""
    steps = np.arange(bins)[:, None] + (np.arange(count) + 0.5) / max(count, 1)
    places = start[..., None, None] + np.multiply.outer(length / bins, steps)
    inside = (places >= -1) & (places <= size)
    before, fraction = np.divmod(places.clip(0, size - 1), 1)
    indices = np.stack([before, np.minimum(before + 1, size - 1)], -1).astype(INT64)
    return indices, np.stack([1 - fraction, fraction], -1) * inside[..., None]


def _taps(rois: Array, images: Array, *, x: Shape, bins: Shape, count: int, scale: float, aligned: bool) -> list[Array]:
    """For each bin of each box, the pixels of `x` that its mean is made of, counted row by row, and their weights."""
    check_indices(images, x[0])
    starts, sides = _extents(rois, scale, aligned)
    (rows, down), (columns, across) = (_samples(starts[i], sides[i], bins[i], count, x[2 + i]) for i in range(2))
    rows = (images.reshape(-1, 1, 1, 1) % x[0] * x[2] + rows) * x[3]
    tall, wide = (len(rois), bins[0], 1, 2 * count, 1), (len(rois), 1, bins[1], 1, 2 * count)
    tables = rows.reshape(tall) + columns.reshape(wide), down.reshape(tall) * (across.reshape(wide) / count**2)
    return [table.reshape(-1, 4 * count**2) for table in tables]


def _averaging(indices: Array, weights: Array) -> tuple[slice, Array]:
    """The part of an axis that the samples touch, and the matrix from that part to each bin's mean."""
    part = slice(indices.min(), indices.max() + 1)
    matrix = np.zeros((len(indices), part.stop - part.start), weights.dtype)
    np.add.at(matrix, (np.arange(len(indices))[:, None, None], indices - part.start), weights / indices.shape[1])
    return part, matrix


@onnx_op("RoiAlign", since=16)
def roi_align(
    g: Builder,
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
) -> Value:
    aligned = coordinate_transformation_mode == "half_pixel"
    check_choice("coordinate_transformation_mode", coordinate_transformation_mode, ("half_pixel", "output_half_pixel"))
    check_choice("mode", mode, ("avg", "max"))
    require(min(output_height, output_width) > 0, "cannot pool to {} by {}", output_height, output_width)
    fits = x.rank == 4 and rois.shape == (batch_indices.size, 4)
    require(fits, "boxes {} and batch indices {} do not fit input {}", rois, batch_indices, x)
    shape = (batch_indices.size, x.shape[1], output_height, output_width)
    bins = shape[2:]
    require(sampling_ratio * max(bins) <= _MOST_SAMPLES, "a sampling_ratio of {} is too large", sampling_ratio)

    if mode == "avg" and sampling_ratio > 0 and x.size and rois.size:  # every bin has as many taps
        table = (shape[0] * math.prod(bins), 4 * sampling_ratio**2)
        require_memory(32 * math.prod(table), "its table of samples")
        locate = bound(_taps, x=x.shape, bins=bins, count=sampling_ratio, scale=spatial_scale, aligned=aligned)
        taps = g.host(locate, [rois, batch_indices], [(INT64, table), (x.dtype, table)])
        y = g.emit("resample", g.reshape(g.move_axis(x, 1, -1), (-1, x.shape[1])), *taps, axis=0)
        return g.move_axis(g.reshape(y, (shape[0], *bins, shape[1])), -1, 1)

    def roi_align(x: Array, rois: Array, batch_indices: Array) -> Array:
        check_indices(batch_indices, len(x))
        x, (starts, sides) = widened(x), _extents(rois, spatial_scale, aligned)
        y = np.zeros(shape, x.dtype)
        for pooled, start, side, index in zip(y, starts.T, sides.T, batch_indices.ravel()):
            counts = [max(sampling_ratio, 0) or max(math.ceil(length / n), 0) for length, n in zip(side, bins)]
            (rows, row_weights), (columns, column_weights) = (
                _samples(start[i], side[i], bins[i], counts[i], x.shape[2 + i]) for i in range(2)
            )
            if not (rows.size and columns.size):
                continue
            if mode == "avg":
                tall, down = _averaging(rows, row_weights.astype(x.dtype))
                wide, across = _averaging(columns, column_weights.astype(x.dtype))
                pooled[...] = down @ x[index, :, tall, wide] @ across.T
            else:  # the largest weighted neighbour, not the largest interpolated sample
                seen = x[index][:, rows][..., columns] * np.multiply.outer(row_weights, column_weights)
                pooled[...] = seen.max((2, 3, 5, 6))
        return y

    return g.host(roi_align, [x, rois, batch_indices], [(x.dtype, shape)])[0]


@onnx_op("RoiAlign")
def roi_align_10(g: Builder, x: Value, rois: Value, batch_indices: Value, **attrs: Any) -> Value:
    return roi_align(g, x, rois, batch_indices, **{"coordinate_transformation_mode": "output_half_pixel", **attrs})


@onnx_op("MaxRoiPool")
def max_roi_pool(g: Builder, x: Value, rois: Value, *, pooled_shape: Shape, spatial_scale: float = 1) -> Value:
    require(x.rank == 4 and rois.shape[1:] == (5,), "boxes {} do not fit input {}", rois, x)
    require(len(pooled_shape) == 2 and min(pooled_shape) > 0, "cannot pool to {}", pooled_shape)
    shape = (rois.shape[0], x.shape[1], *pooled_shape)

    def bins(first: float, last: float, count: int) -> list[slice]:
        edges = np.arange(count + 1, dtype=np.float32) * np.float32(max(last - first + 1, 1) / count)
        starts, stops = (np.maximum(first + ends, 0).astype(INT64) for ends in (np.floor(edges), np.ceil(edges)))
        return list(map(slice, starts, stops[1:]))

    def max_roi_pool(x: Array, rois: Array) -> Array:
        images, boxes = rois[:, 0].astype(INT64), widened(rois[:, 1:]) * spatial_scale
        check_indices(images, len(x))
        y = np.zeros(shape, x.dtype)
        for pooled, index, (left, top, right, bottom) in zip(y, images, np.trunc(boxes + np.copysign(0.5, boxes))):
            across = bins(left, right, shape[3])
            for row, tall in enumerate(bins(top, bottom, shape[2])):
                for column, wide in enumerate(across):
                    if (cell := x[index, :, tall, wide]).size:
                        pooled[:, row, column] = cell.max((1, 2))
        return y

    return g.host(max_roi_pool, [x, rois], [(x.dtype, shape)])[0]


def _ranking(scores: Array, entrants: Array, *, places: int) -> Array:
    """For each class, its entrants from the best down, and then -1."""
    order = np.full((*scores.shape[:2], places), -1, INT64)
    for contest in zip(*np.nonzero(entrants.any(-1))):
        boxes = np.flatnonzero(entrants[contest])
        order[contest][: len(boxes)] = boxes[np.argsort(-scores[contest][boxes], stable=True)]
    return order


@onnx_op("NonMaxSuppression")
def non_max_suppression(
    g: Builder,
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    fits = scores.rank == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
    require(fits, "boxes {} do not fit scores {}", boxes, scores)

    def given(value: Value | None) -> Any:
        return g.item(value) if value and value.size else None

    most, overlap, least = given(max_output_boxes_per_class) or 0, given(iou_threshold) or 0, given(score_threshold)
    require(0 <= overlap <= 1, "iou_threshold must be between 0 and 1, not {}", overlap)
    entrants = g.full(scores.shape, True, BOOL) if least is None else g.map("lt", least, scores)
    # Counts differ from photo to photo. Rounded up, they need only a few plans.
    places = power_of_two(int(np.count_nonzero(g.read(entrants), axis=-1).max(initial=0)))
    (order,) = g.host(bound(_ranking, places=places), [scores, entrants], [(INT64, (*scores.shape[:2], places))])

    a, b = g.split(g.transpose(boxes, (0, 2, 1)), (2, 2), 1)
    a, b = (a - b / 2, a + b / 2) if center_point_box else (a, b)
    corners = g.concat([g.map("min", a, b), g.map("max", a, b)], 1)
    corners = g.pad(corners, ((0, 0), (0, 0), (0, power_of_two(boxes.shape[1]) - boxes.shape[1])))
    kept = g.read(g.emit("suppress", corners, order, most=min(max(most, 0), places), threshold=float(overlap)))
    selected = np.argwhere(kept).astype(INT64, order="C")
    selected[:, 2] = g.read(order)[kept]
    return Value.of(selected)
