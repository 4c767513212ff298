"""Ops that cut tensors apart or join them."""

from collections.abc import Sequence

from nnkit.frontends.onnx.attributes import distinct_axes
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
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


@onnx_op("Slice", since=10)
def slice_(
    g: Builder, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    return slice_1(
        g,
        x,
        starts=g.ints(starts),
        ends=g.ints(ends),
        axes=g.ints(axes) if axes else (),
        steps=g.ints(steps) if steps else (),
    )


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
