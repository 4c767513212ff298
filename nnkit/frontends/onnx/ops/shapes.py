"""Ops that give the same elements another shape or order."""

import math
from collections.abc import Sequence

from nnkit.frontends.onnx.attributes import check_choice, sizes_in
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


@onnx_op("Tile")
def tile(g: Builder, x: Value, repeats: Value) -> Value:
    counts = sizes_in(g, repeats)
    require(len(counts) == x.rank, "repeats {} do not have one count for each axis of {}", counts, x)
    once: list[int] = []
    repeated: list[int] = []
    for count, size in zip(counts, x.shape):
        once += [1] * (count != 1) + [size]
        repeated += [count] * (count != 1) + [size]
    return g.reshape(g.broadcast(g.reshape(x, once), repeated), [count * size for count, size in zip(counts, x.shape)])


def _check_blocks(x: Value, blocksize: int, mode: str) -> None:
    check_choice("mode", mode, ("DCR", "CRD"))
    require(x.rank == 4, "{} must have four axes", x)
    require(blocksize > 0, "the block size must be positive, not {}", blocksize)


@onnx_op("DepthToSpace")
def depth_to_space(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    """It works on channels last, like the convolutions round it, so that the outer transposes cancel theirs."""
    _check_blocks(x, blocksize, mode)
    (batch, depth, height, width), block = x.shape, (blocksize, blocksize)
    channels, rest = divmod(depth, blocksize**2)
    require(not rest, "{} channels do not make blocks of {} x {}", depth, *block)
    split, order = (
        ((*block, channels), (0, 1, 3, 2, 4, 5)) if mode == "DCR" else ((channels, *block), (0, 1, 4, 2, 5, 3))
    )
    spread = g.transpose(g.reshape(g.move_axis(x, 1, -1), (batch, height, width, *split)), order)
    return g.move_axis(g.reshape(spread, (batch, height * blocksize, width * blocksize, channels)), -1, 1)


@onnx_op("SpaceToDepth")
def space_to_depth(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    _check_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    require(height % blocksize == width % blocksize == 0, "{} does not split into blocks of size {}", x, blocksize)
    rows, columns = height // blocksize, width // blocksize
    blocks = g.reshape(g.move_axis(x, 1, -1), (batch, rows, blocksize, columns, blocksize, channels))
    stacked = g.transpose(blocks, (0, 1, 3, 2, 4, 5) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return g.move_axis(g.reshape(stacked, (batch, rows, columns, channels * blocksize**2)), -1, 1)
