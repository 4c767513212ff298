"""Ops that cut tensors apart or join them."""

from collections.abc import Sequence

import numpy as np

from nnkit.frontends.onnx.attributes import distinct_axes
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import INT64
from nnkit.ir.primitive import require
from nnkit.ir.sizes import ceil_div


@onnx_op("Concat")
def concat(g: Builder, *parts: Value, axis: int = 1) -> Value:
    return g.concat(parts, axis)


@onnx_op("Slice")
def slice_1(
    g: Builder,
    x: Value,
    *,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] = (),
    steps: Sequence[int] = (),
) -> Value:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "starts, ends, axes and steps differ in length")
    require(0 not in steps, "a step must not be zero")
    cuts = {}
    for start, end, axis, step in zip(starts, ends, distinct_axes(g, axes, x.rank), steps):
        # Going backwards from before the first element, Python picks nothing, but ONNX picks that element.
        cuts[axis] = slice(max(start, -x.shape[axis]), end, step)
    return g.slice(x, cuts)


def within(g: Builder, bounds: Value, sizes: Sequence[int]) -> Value:
    """The bounds of slices, one for each size, counted from the start and kept inside the axes."""
    bounds, ends = g.cast(g.reshape(bounds, [len(sizes)]), INT64), g.constant(sizes, INT64)
    return g.clip(g.where(bounds < 0, bounds + ends, bounds), 0, ends)


def moving_slice(g: Builder, x: Value, starts: Value, ends: Value, axes: Sequence[int], steps: Sequence[int]) -> Value:
    """Python's slicing with positive steps. It reads only the lengths, so one graph serves all turns of a loop."""
    starts, ends = (within(g, bounds, [x.shape[axis] for axis in axes]) for bounds in (starts, ends))
    for place, (axis, step, length) in enumerate(zip(axes, steps, g.ints(g.map("max", ends - starts, 0)))):
        if length == x.shape[axis] or not length:
            x = g.slice(x, {axis: slice(0, length, step)})
        else:
            x = g.gather(x, g.slice(starts, {0: slice(place, place + 1)}) + Value.of(np.arange(0, length, step)), axis)
    return x


@onnx_op("Slice", since=10)
def slice_(
    g: Builder, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    along = (g.ints(axes) if axes else ()) or range(starts.size)
    strides = (g.ints(steps) if steps else ()) or [1] * starts.size
    if g.varies(starts) and starts.size == ends.size == len(along) == len(strides) and min(strides, default=0) > 0:
        return moving_slice(g, x, starts, ends, distinct_axes(g, along, x.rank), strides)
    return slice_1(g, x, starts=g.ints(starts), ends=g.ints(ends), axes=along, steps=strides)


@onnx_op("Split")
def split(
    g: Builder,
    x: Value,
    sizes: Value | None = None,
    *,
    outputs: Sequence[str],
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int | None = None,
) -> tuple[Value, ...]:
    lengths = g.ints(sizes) if sizes else split
    if not lengths:
        size, count = x.shape[g.axis(axis, x.rank)], num_outputs or len(outputs)
        require(num_outputs or size % count == 0, "an axis of size {} does not split into {} equal parts", size, count)
        most = ceil_div(size, count)
        lengths = [min(most, max(size - most * part, 0)) for part in range(count)]
    require(len(lengths) == len(outputs), "it makes {} parts, but lists {} outputs", len(lengths), len(outputs))
    return tuple(g.split(x, lengths, axis))
