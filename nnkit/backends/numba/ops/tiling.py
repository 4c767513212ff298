"""Which form of Winograd's method suits a convolution, and where its tiles and their patches then lie.

The last two spatial axes may be transformed. A window that is longer than its form's, as it is along every other axis,
is cut into *pieces*, whose patches count as further channels. The outputs of a dilated tile lie a dilation apart.
The taps of a piece lie a stride apart, so that a strided convolution is a sum of ones that are not.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnkit.backends.memory import dense_strides
from nnkit.backends.numba.kernels.winograd import Form, Forms, blocks_of
from nnkit.backends.numba.ops import narrowing
from nnkit.backends.numba.ops.layers import CACHE_BUDGET
from nnkit.ir import Array, Node, Shape
from nnkit.ir.sizes import ceil_div, round_up
from nnkit.passes.matching import is_finite

_PLAIN = Form(1, 1)
_FORMS = (Form(4, 3), Form(2, 3), Form(3, 4), Form(2, 5))
_FORMS_FOR_PAIRS = (Form(5, 2), Form(3, 2))
"""Windows of two taps are what most transposed convolutions come to."""

_NARROWEST = 16
"""The channels of a group that is worth transforming."""

_FETCH = 14
"""Fetching a weight from beyond a core's own cache takes about as long as multiplying this many rows by it."""

_MOST_GROWTH = 9
"""Weights that grow more than this by their transform cost more memory than the little time is worth."""

_TRANSFORM = 22
"""The transforms cost about as much as this many more channels in each product."""

_NARROW_TERM, _NARROWING = 0.65, 16
"""In float32 multiply-adds: one in 16 bits, and gathering and rounding one input of a window."""


class Axis(NamedTuple):
    form: Form
    length: int
    """Of the output."""
    taps: int
    stride: int
    dilation: int
    pad: int

    @property
    def starts(self) -> list[int]:
        """The first tap of each piece."""
        return [tap for tap in range(self.taps) if tap // self.stride % self.form.window == 0]

    @property
    def pieces(self) -> int:
        return len(self.starts)

    def piece_taps(self, count: int) -> Array:
        """[piece, place]: so many taps of each piece, which may go on past the window's last."""
        return np.add.outer(self.starts, np.arange(count) * self.stride)

    def whole(self) -> Array:
        """For each piece, whether it has all the taps of its form."""
        return self.piece_taps(self.form.window)[:, -1] < self.taps

    @property
    def tiles(self) -> int:
        spans, rest = divmod(self.length, self.form.tile * self.dilation)
        return spans * self.dilation + min(rest, self.dilation)

    def outputs(self) -> Array:
        """[tile, output]"""
        span, phase = np.divmod(np.arange(self.tiles, dtype=np.int64), self.dilation)
        steps = span[:, None] * self.form.tile + np.arange(self.form.tile)
        return np.asarray(steps * self.dilation + phase[:, None])

    def inputs(self) -> Array:
        """[tile, piece, place]"""
        taps = self.piece_taps(self.form.patch)
        return np.asarray(self.outputs()[:, :1, None] * self.stride - self.pad + taps * self.dilation)


def _joined(tables: Sequence[Array], limits: Shape, steps: Shape) -> Array:
    """From each axis's table of positions, one of offsets with the same rank, and -1 outside the limits."""
    total = np.zeros((1,) * tables[0].ndim, np.int64)
    for table, limit, step in zip(tables, limits, steps):
        part = np.where((table >= 0) & (table < limit), table * step, -(1 << 58))
        shape = [a * b for a, b in zip(total.shape, part.shape)]
        rank = total.ndim
        total = np.expand_dims(total, tuple(range(1, 2 * rank, 2))) + np.expand_dims(part, tuple(range(0, 2 * rank, 2)))
        total = total.reshape(shape)
    return np.maximum(total, -1)


class Tiling(NamedTuple):
    axes: tuple[Axis, ...]
    """The batch, and then the spatial axes."""

    @property
    def forms(self) -> Forms:
        return self.axes[-2].form, self.axes[-1].form

    @property
    def tiles(self) -> int:
        return math.prod(axis.tiles for axis in self.axes)

    @property
    def pieces(self) -> int:
        return math.prod(axis.pieces for axis in self.axes)

    @property
    def whole_pieces(self) -> int:
        return math.prod(int(axis.whole().sum()) for axis in self.axes)

    @property
    def places(self) -> int:
        return math.prod(form.patch for form in self.forms)

    def cost(self, inputs: int, outputs: int, groups: int) -> float:
        """Of one group, in multiply-adds. A direct convolution pays about as much to pad as others to transform."""
        weights = self.places * self.pieces * inputs * round_up(outputs, 16)
        fetch = _FETCH * (groups * weights * 4 > 3 * CACHE_BUDGET)
        spread = self.pieces * round_up(inputs, 16) if self.places > 1 else inputs
        spills = groups * self.places * spread * 4 > CACHE_BUDGET // 2  # then even a few tiles overflow the cache
        moved = spread * (1 + spills) + round_up(outputs, 16)
        return weights * math.cbrt(self.tiles**3 + fetch**3) + self.places * self.tiles * moved * _TRANSFORM

    def relative_cost(self, inputs: int, outputs: int) -> float:
        """Beside the multiply-adds of the convolution as it is written."""
        return self.cost(inputs, outputs, 1) / (inputs * outputs * math.prod(a.length * a.taps for a in self.axes))

    def order(self) -> Array:
        """Of the pieces: the whole ones first."""
        wholes = itertools.product(*[axis.whole() for axis in self.axes])
        return np.argsort([not all(each) for each in wholes], kind="stable")

    def weights(self, w: Array) -> Array:
        """[*taps, inputs, outputs] as one matrix, with a row for each place, piece and input."""
        taps = [axis.piece_taps(axis.form.window).T for axis in self.axes]
        sizes = tuple(axis.taps for axis in self.axes)
        picks = _joined(taps, sizes, dense_strides(sizes))[:, self.order()]
        windows = w.reshape(math.prod(sizes), -1)[picks]
        windows[picks < 0] = 0
        both_ways = np.kron(*[form.weight_transform() for form in self.forms]).astype(np.float32)
        return (both_ways @ windows.reshape(len(windows), -1)).reshape(1, -1, w.shape[-1])

    def __str__(self) -> str:
        tile, window = ("x".join(map(str, sizes)) for sizes in list(zip(*self.forms))[:2])
        return f"F({tile}, {window}){f' on {self.pieces} pieces' * (self.pieces > 1)}"


class Tables(NamedTuple):
    patches: Array
    counted: Array
    pixels: Array
    """The kernels' records describe these three."""
    windows: Array
    """For each output of a tile, which of the tile's `patches` each of its taps reads."""


@lru_cache(maxsize=64)
def tables(tiling: Tiling, shape: Shape, strides: Shape) -> Tables:
    """For an input with this shape and these strides, less its channels."""
    axes, order, lengths = tiling.axes, tiling.order(), tuple(axis.length for axis in tiling.axes)
    patches = np.ascontiguousarray(_joined([axis.inputs() for axis in axes], shape, strides)[:, order])
    real = (patches[:, : tiling.whole_pieces] >= 0).any(1)
    counted = np.bitwise_or.reduce(real * (1 << np.array(blocks_of(tiling.forms), np.int64)), 1)
    pixels = _joined([axis.outputs() for axis in axes], lengths, dense_strides(lengths))

    taps = [np.broadcast_to(np.arange(axis.taps), (axis.form.tile, axis.taps)) for axis in axes]
    pieces, sides = (tuple(sizes) for sizes in zip(*[(axis.pieces, axis.form.patch) for axis in axes]))
    within = [t // axis.stride % axis.form.window for t, axis in zip(taps, axes)]
    numbers = [np.searchsorted(axis.starts, t - n * axis.stride) for t, n, axis in zip(taps, within, axes)]
    piece = _joined(numbers, pieces, dense_strides(pieces))
    place = _joined([n + np.c_[: len(n)] for n in within], sides, dense_strides(sides))
    return Tables(patches, counted, pixels, np.argsort(order)[piece] * tiling.places + place)


@lru_cache(maxsize=1024)
def _cheapest(plain: Tiling, inputs: int, outputs: int, groups: int, forced: bool) -> Tiling | None:
    def choices(axis: Axis) -> list[Axis]:
        taps = ceil_div(axis.taps, axis.stride)
        forms = _FORMS_FOR_PAIRS if taps == 2 else _FORMS
        fitting = [form for form in forms if 1 in (axis.stride, axis.dilation) and form.window <= taps]
        return [axis, *[axis._replace(form=form) for form in fitting]]

    *front, down, along = plain.axes
    _, *tilings = (Tiling((*front, *pair)) for pair in itertools.product(choices(down), choices(along)))
    lean = [tiling for tiling in tilings if tiling.places * tiling.pieces <= _MOST_GROWTH * plain.pieces]
    costs = {tiling: tiling.cost(inputs, outputs, groups) for tiling in lean}
    best = min(costs, key=costs.__getitem__, default=None)
    return best if best and (forced or costs[best] < 0.88 * plain.cost(inputs, outputs, groups)) else None


def plain_axes(node: Node) -> list[Axis]:
    """The spatial axes of a convolution, untransformed."""
    attrs, space, window = node.attrs, node.output.shape[1:-1], node.inputs[1].shape[:-2]
    sizes = zip(space, window, attrs["strides"], attrs["dilations"], [low for low, _ in attrs["pads"]])
    return [Axis(_PLAIN, *axis) for axis in sizes]


def _best(node: Node, forced: bool) -> Tiling | None:
    w = node.inputs[1]
    (*window, inputs, outputs), groups = w.shape, node.attrs["groups"]
    if not w.constant or max(window[-2:]) < 2 or (groups > 1 and inputs < _NARROWEST):
        return None
    plain = Tiling((Axis(_PLAIN, node.output.shape[0], 1, 1, 1, 0), *plain_axes(node)))
    return _cheapest(plain, inputs, outputs // groups, groups, forced)


def cost_beside_direct(node: Node, tiling: Tiling) -> float:
    """Of a tiling in float32, as a share of the direct product's in the node's own precision."""
    inputs, outputs = node.inputs[1].shape[-2:]
    direct = _NARROW_TERM + _NARROWING / outputs if narrowing.applies(node) else 1
    return tiling.relative_cost(inputs, outputs) / direct


def tiling_for(node: Node) -> Tiling | None:
    """`None` if a float convolution is better, or only, computed directly."""
    algorithm = node.attrs["algorithm"]
    if algorithm == "direct" or (algorithm == "auto" and node.attrs["precision"] == "bfloat16"):
        return None
    best = _best(node, algorithm == "winograd")
    if best and algorithm == "auto" and narrowing.applies(node) and cost_beside_direct(node, best) >= 1:
        return None
    # A weight that is not finite would spread over its whole window.
    return best if best and is_finite(node.inputs[1]) else None


def exact_tiling_for(node: Node) -> Tiling | None:
    """The same for an integer convolution, whatever its weights' values."""
    best = _best(node, False) if node.attrs["groups"] == 1 and node.inputs[3].constant else None
    return best and Tiling(tuple([axis._replace(form=axis.form._replace(exact=True)) for axis in best.axes]))
