"""Ops that reshape, cut, join or pad tensors, or make one from a shape."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from nnkit.frontends.onnx.attributes import sizes_in
from nnkit.frontends.onnx.ops import constants, padding, randomness, shapes, slicing
from nnkit.frontends.tflite.quantisation import Types
from nnkit.frontends.tflite.table import tflite_op
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import FLOAT32, INT32, INT64
from nnkit.ir.primitive import broadcast_shapes, require, with_size

tflite_op("SHAPE", operands="stored")(constants.shape)
tflite_op("RANGE")(constants.range_)
tflite_op("TILE", operands="shared")(shapes.tile)
tflite_op("EXPAND_DIMS", operands="stored")(shapes.unsqueeze)


@tflite_op("RANK", operands="stored")
def rank(g: Builder, x: Value) -> Value:
    return g.constant(x.rank, INT32)


@tflite_op("RESHAPE", operands="stored")
def reshape(g: Builder, x: Value, shape: Value | None = None, *, new_shape: Sequence[int] = ()) -> Value:
    if shape and shape.rank == 1:
        return g.reshape(x, g.ints(shape))
    return g.reshape(x, () if new_shape == (0,) else new_shape)  # old converters write a scalar's shape so


@tflite_op("SQUEEZE", operands="stored")
def squeeze(g: Builder, x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    return shapes.squeeze_1(g, x, axes=squeeze_dims)


@tflite_op("TRANSPOSE", operands="stored")
def transpose(g: Builder, x: Value, perm: Value) -> Value:
    return g.transpose(x, [g.axis(axis, x.rank) for axis in g.ints(perm)])


@tflite_op("BROADCAST_TO", operands="stored")
def broadcast_to(g: Builder, x: Value, shape: Value) -> Value:
    return g.broadcast(x, sizes_in(g, shape))


@tflite_op("FILL", operands="stored")
def fill(g: Builder, shape: Value, x: Value) -> Value:
    return g.broadcast(g.reshape(x, ()), sizes_in(g, shape))


@tflite_op("ZEROS_LIKE")
def zeros_like(g: Builder, x: Value) -> Value:
    return g.full(x.shape, 0, x.dtype)


@tflite_op("BROADCAST_ARGS")
def broadcast_args(g: Builder, a: Value, b: Value) -> Value:
    return g.constant(broadcast_shapes(tuple(sizes_in(g, a)), tuple(sizes_in(g, b))), INT64)


def _seed(seed: int, seed2: int) -> int | None:
    return seed * 65_537 + seed2 if seed or seed2 else None


@tflite_op("RANDOM_UNIFORM")
def random_uniform(g: Builder, shape: Value, *, seed: int = 0, seed2: int = 0) -> Value:
    return randomness.uniform(g, g.ints(shape), FLOAT32, seed=_seed(seed, seed2))


@tflite_op("RANDOM_STANDARD_NORMAL")
def random_normal(g: Builder, shape: Value, *, seed: int = 0, seed2: int = 0) -> Value:
    return randomness.normal(g, g.ints(shape), FLOAT32, seed=_seed(seed, seed2))


@tflite_op("MULTINOMIAL")
def multinomial(g: Builder, logits: Value, count: Value, *, seed: int = 0, seed2: int = 0) -> Value:
    return randomness.multinomial(g, logits, sample_size=g.item(count), seed=_seed(seed, seed2))


@tflite_op("CONCATENATION", operands="shared")
def concatenation(g: Builder, *parts: Value, axis: int = 0) -> Value:
    return g.concat(parts, axis)


@tflite_op("PACK", operands="shared")
def pack(g: Builder, *parts: Value, axis: int = 0) -> Value:
    return g.concat([shapes.unsqueeze_1(g, part, axes=[axis]) for part in parts], axis)


@tflite_op("UNPACK", operands="shared")
def unpack(g: Builder, x: Value, *, axis: int = 0, types: Types) -> tuple[Value, ...]:
    return tuple(shapes.squeeze_1(g, part, axes=[axis]) for part in g.split(x, [1] * len(types.outputs), axis))


@tflite_op("SPLIT", operands="shared")
def split(g: Builder, axis: Value, x: Value, *, types: Types) -> tuple[Value, ...]:
    along, count = g.axis(g.item(axis), x.rank), len(types.outputs)
    return tuple(g.split(x, [x.shape[along] // count] * count, along))


@tflite_op("SPLIT_V", operands="shared")
def split_v(g: Builder, x: Value, sizes: Value, axis: Value) -> tuple[Value, ...]:
    """One size may be -1, for whatever is left."""
    along, lengths = g.axis(g.item(axis), x.rank), g.ints(sizes)
    return tuple(g.split(x, [x.shape[along] - sum(lengths) - 1 if size == -1 else size for size in lengths], along))


@tflite_op("SLICE", operands="shared")
def slice_(g: Builder, x: Value, begin: Value, size: Value) -> Value:
    if g.varies(begin) and begin.shape == size.shape == (x.rank,):
        firsts, wanted, sizes = g.cast(begin, INT64), g.cast(size, INT64), g.constant(x.shape, INT64)
        ends = g.where(g.map("eq", wanted, -1), sizes, firsts + wanted)
        if g.read((firsts >= 0) & (firsts <= ends) & (ends <= sizes)).all():
            return slicing.moving_slice(g, x, firsts, ends, range(x.rank), [1] * x.rank)
    starts, counts = g.ints(begin), g.ints(size)
    stops = [length if count == -1 else start + count for start, count, length in zip(starts, counts, x.shape)]
    inside = len(starts) == len(counts) == x.rank and all(0 <= a <= b <= n for a, b, n in zip(starts, stops, x.shape))
    require(inside, "{} elements from {} on do not fit {}", counts, starts, x)
    return g.slice(x, dict(enumerate(map(slice, starts, stops))))


def _moving_strided_slice(
    g: Builder, x: Value, begin: Value, end: Value, steps: Sequence[int], *masks: Array
) -> Value | None:
    """`None` if a single index is out of range."""
    (from_start, to_end, single), sizes = masks, g.constant(x.shape[: begin.size], INT64)
    starts = g.where(Value.of(from_start), 0, g.cast(begin, INT64))
    ends = g.where(Value.of(single), starts + 1, g.where(Value.of(to_end), sizes, g.cast(end, INT64)))
    ends = g.where(Value.of(single) & g.map("eq", starts, -1), sizes, ends)
    picked = slicing.moving_slice(g, x, starts, ends, range(begin.size), steps)
    dropped = np.flatnonzero(single).tolist()
    if any(picked.shape[axis] != 1 for axis in dropped):
        return None
    return g.reshape(picked, [size for axis, size in enumerate(picked.shape) if axis not in dropped])


@tflite_op("STRIDED_SLICE", operands="shared")
def strided_slice(
    g: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """Python's indexing. Bit i of each mask says what item i of the index is: `...`, `None`, a number or a slice."""
    is_plain = begin.shape == end.shape == strides.shape and begin.size <= x.rank and not ellipsis_mask | new_axis_mask
    if g.varies(begin) and is_plain and not offset and min(g.ints(strides), default=0) > 0:
        masks = (np.array(mask) >> np.arange(begin.size) & 1 > 0 for mask in (begin_mask, end_mask, shrink_axis_mask))
        if picked := _moving_strided_slice(g, x, begin, end, g.ints(strides), *masks):
            return picked
    items = list(zip(g.ints(begin), g.ints(end), g.ints(strides), strict=True))
    skipped = x.rank - sum(not (ellipsis_mask | new_axis_mask) >> place & 1 for place in range(len(items)))
    require(skipped >= 0 and all(step for *_, step in items), "it has too many indices for {}, or a stride of 0", x)
    cuts: dict[int, slice] = {}
    shape: list[int] = []
    axis = 0
    for place, (start, stop, step) in enumerate(items):
        bit = 1 << place
        if ellipsis_mask & bit:
            shape += x.shape[axis : axis + skipped]
            axis += skipped
        elif new_axis_mask & bit:
            shape.append(1)
        elif shrink_axis_mask & bit:
            index = g.axis(0 if begin_mask & bit else start, x.shape[axis])
            cuts[axis], axis = slice(index, index + 1), axis + 1
        else:
            first = None if begin_mask & bit else start
            stop += slice(first, None, step).indices(x.shape[axis])[0] if offset else 0
            cuts[axis] = slice(first, None if end_mask & bit else stop, step)
            shape.append(len(range(x.shape[axis])[cuts[axis]]))
            axis += 1
    return g.reshape(g.slice(x, cuts), [*shape, *x.shape[axis:]])


@tflite_op("REVERSE_V2", operands="shared")
def reverse(g: Builder, x: Value, axes: Value) -> Value:
    return g.slice(x, dict.fromkeys(g.axes(g.ints(axes), x.rank), slice(None, None, -1)))


def _pairs(g: Builder, pads: Value) -> list[list[int]]:
    require(pads.shape[1:] == (2,), "{} does not hold pairs", pads)
    return list(g.read(pads).tolist())


@tflite_op("PAD", "PADV2", operands="shared")
def pad(g: Builder, x: Value, pads: Value, value: Value | None = None, *, types: Types) -> Value:
    return padding.pad_with_value(g, x, _pairs(g, pads), value or types.zero(x))


@tflite_op("MIRROR_PAD", operands="shared")
def mirror_pad(g: Builder, x: Value, pads: Value, *, mode: int = 0) -> Value:
    return padding.pad_with_copies(g, x, _pairs(g, pads), "symmetric" if mode else "reflect")


@tflite_op("DILATE", operands="shared")
def dilate(g: Builder, x: Value, dilations: Value, value: Value) -> Value:
    """Puts `value` between the elements."""
    for axis, (size, factor) in enumerate(zip(x.shape, g.ints(dilations), strict=True)):
        require(factor > 0, "dilation {} is not positive", factor)
        gaps = [(0, (factor - 1) * (other == axis + 1)) for other in range(x.rank + 1)]
        spread = padding.pad_with_value(g, shapes.unsqueeze_1(g, x, axes=[axis + 1]), gaps, value)
        x = g.slice(g.reshape(spread, with_size(x.shape, axis, size * factor)), {axis: slice((size - 1) * factor + 1)})
    return x


@tflite_op("SPACE_TO_DEPTH", operands="shared")
def space_to_depth(g: Builder, x: Value, *, block_size: int) -> Value:
    return g.move_axis(shapes.space_to_depth(g, g.move_axis(x, -1, 1), blocksize=block_size), 1, -1)


@tflite_op("DEPTH_TO_SPACE", operands="shared")
def depth_to_space(g: Builder, x: Value, *, block_size: int) -> Value:
    return g.move_axis(shapes.depth_to_space(g, g.move_axis(x, -1, 1), blocksize=block_size), 1, -1)


def _blocks_first(count: int, rank: int) -> list[int]:
    """The order that takes [batch, cells, block, cells, block, ...] to [block, block, batch, cells, cells, ...]."""
    return [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, rank)]


@tflite_op("SPACE_TO_BATCH_ND", operands="shared")
def space_to_batch(g: Builder, x: Value, block_shape: Value, pads: Value, *, types: Types) -> Value:
    block = g.ints(block_shape)
    batch, rest = x.shape[0], x.shape[1 + len(block) :]
    x = padding.pad_with_value(g, x, [(0, 0), *_pairs(g, pads), *[(0, 0)] * len(rest)], types.zero(x))
    require(all(b > 0 and n % b == 0 for n, b in zip(x.shape[1:], block)), "{} does not split into blocks {}", x, block)
    cells = [size // length for size, length in zip(x.shape[1:], block)]
    x = g.reshape(x, (batch, *itertools.chain(*zip(cells, block)), *rest))
    return g.reshape(g.transpose(x, _blocks_first(len(block), x.rank)), (batch * math.prod(block), *cells, *rest))


@tflite_op("BATCH_TO_SPACE_ND", operands="shared")
def batch_to_space(g: Builder, x: Value, block_shape: Value, crops: Value) -> Value:
    block = g.ints(block_shape)
    require(min(block) > 0 and x.shape[0] % math.prod(block) == 0, "the batch of {} does not make blocks {}", x, block)
    batch, cells, rest = x.shape[0] // math.prod(block), x.shape[1 : 1 + len(block)], x.shape[1 + len(block) :]
    x = g.reshape(x, (*block, batch, *cells, *rest))
    x = g.transpose(x, np.argsort(_blocks_first(len(block), x.rank)).tolist())
    x = g.reshape(x, (batch, *[count * length for count, length in zip(cells, block)], *rest))
    return padding.pad_with_value(g, x, [(0, 0), *[(-a, -b) for a, b in _pairs(g, crops)], *[(0, 0)] * len(rest)])
