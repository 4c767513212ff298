"""Ops that give the same elements another shape or order."""

import math
from collections.abc import Sequence

from nnkit.frontends.onnx.ops.constants import sizes_in
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.primitive import broadcast_shapes, require


def _reshaped(g: Builder, x: Value, shape: Sequence[int]) -> Value:
    """Half of a transformer's nodes do arithmetic on shapes, so a constant list of sizes skips the builder."""
    if x.constant and x.size <= 8:
        return Value.of(x.data.reshape(shape))
    return g.reshape(x, shape)


@onnx_op("Reshape")
def reshape_1(g: Builder, x: Value, *, shape: Sequence[int], allowzero: int = 0) -> Value:
    if not allowzero and 0 in shape:
        require(0 not in shape[x.rank :], "shape {} copies an axis that {} does not have", shape, x)
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return g.reshape(x, shape)


@onnx_op("Reshape", since=5)
def reshape(g: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    return reshape_1(g, x, shape=g.ints(shape), allowzero=allowzero)


@onnx_op("Flatten")
def flatten(g: Builder, x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.rank else g.axis(axis, x.rank)
    return g.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@onnx_op("Squeeze")
def squeeze_1(g: Builder, x: Value, *, axes: Sequence[int] = ()) -> Value:
    gone = g.axes(axes, x.rank) or [axis for axis, size in enumerate(x.shape) if size == 1]
    require(all(x.shape[axis] == 1 for axis in gone), "axes {} of {} do not all have size 1", axes, x)
    return _reshaped(g, x, [size for axis, size in enumerate(x.shape) if axis not in gone])


@onnx_op("Squeeze", since=13)
def squeeze(g: Builder, x: Value, axes: Value | None = None) -> Value:
    return squeeze_1(g, x, axes=g.ints(axes) if axes else ())


@onnx_op("Unsqueeze")
def unsqueeze_1(g: Builder, x: Value, *, axes: Sequence[int]) -> Value:
    shape = list(x.shape)
    for axis in g.axes(axes, x.rank + len(axes)):
        shape.insert(axis, 1)
    require(len(shape) == x.rank + len(axes), "axes {} name one axis twice", axes)
    return _reshaped(g, x, shape)


@onnx_op("Unsqueeze", since=13)
def unsqueeze(g: Builder, x: Value, axes: Value) -> Value:
    return unsqueeze_1(g, x, axes=g.ints(axes))


@onnx_op("Transpose")
def transpose(g: Builder, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return g.transpose(x, reversed(range(x.rank)) if perm is None else perm)


@onnx_op("Expand")
def expand(g: Builder, x: Value, shape: Value) -> Value:
    return g.broadcast(x, broadcast_shapes(x.shape, tuple(sizes_in(g, shape))))
