"""The operands of a matrix product or a convolution, as the register tile reads them.

A convolution is a matrix product whose rows are windows of the input, read where they lie.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from nnkit.backends.numba.ops.elementwise import copy, inside_border
from nnkit.backends.numba.ops.formulas import Expression, following
from nnkit.backends.numba.ops.layers import Window
from nnkit.backends.numba.ops.panels import Panels, packed
from nnkit.backends.numba.schedule import Schedule
from nnkit.backends.numba.views import View
from nnkit.ir import DType, Node, Shape
from nnkit.ir.windows import Pads

FEW_CHANNELS = 8
"""Up to this many channels are read from separate planes faster than they could be interleaved or rounded first."""


class Operands(NamedTuple):
    origins: View
    """The first element that each row reads."""
    window: Window
    weights: View
    """Packed."""
    output: Expression
    """The node's, given the tile's sums."""


def is_convolution(node: Node) -> bool:
    return "groups" in node.attrs


def depth_of(node: Node) -> int:
    """The number of products in each sum."""
    w = node.inputs[1]
    return math.prod(w.shape[:-1]) if is_convolution(node) else w.shape[-2]


def window_origins(x: View, attrs: Mapping[str, Any], counts: Shape) -> View:
    steps = [stride * step for stride, step in zip(x.strides[1:], attrs["strides"])]
    return View(x.address, x.dtype, (x.shape[0], *counts, x.shape[-1]), (x.strides[0], *steps, x.strides[-1]))


def window_steps(x: View, attrs: Mapping[str, Any]) -> Shape:
    """From one tap to the next, along each spatial axis."""
    return tuple([stride * step for stride, step in zip(x.strides[1:], attrs["dilations"])])


def origins_in(x: View, node: Node) -> View:
    """Here and in `window_in`, `x` has its padding in it."""
    if is_convolution(node):
        return window_origins(x, node.attrs, node.output.shape[1:-1])
    return x.broadcast((*node.output.shape[:-1], x.shape[-1]))


def window_in(x: View, node: Node) -> Window:
    if is_convolution(node):
        return Window(node.inputs[1].shape[:-1], (*window_steps(x, node.attrs), x.strides[-1]), x.dtype)
    return Window(x.shape[-1:], (x.dtype.itemsize,), x.dtype)


def pads_of(node: Node) -> Pads:
    return ((0, 0), *node.attrs["pads"], (0, 0)) if "pads" in node.attrs else ((0, 0),) * node.inputs[0].rank


def padded_like(schedule: Schedule, x: View, pads: Pads, dtype: DType) -> View:
    """A temporary that keeps the order of the axes, so that a channels-first image is never transposed."""
    order = sorted(range(len(pads)), key=lambda axis: -abs(x.strides[axis]) or -math.inf)
    padded = schedule.temporary(tuple([x.shape[axis] + sum(pads[axis]) for axis in order]), dtype)
    return padded.transposed([order.index(axis) for axis in range(len(order))])


def float_source(schedule: Schedule, node: Node, border: float = 0) -> View:
    x, pads = schedule.view(node.inputs[0]), pads_of(node)
    if not any(map(any, pads)):
        return x
    padded = padded_like(schedule, x, pads, x.dtype)
    copy(schedule, x, inside_border(schedule, padded, pads, border))
    return padded


def float_operands(schedule: Schedule, node: Node, panels: Panels) -> Operands:
    x, weights = float_source(schedule, node), packed(schedule, node.inputs[1], depth_of(node), panels)
    return Operands(origins_in(x, node), window_in(x, node), weights, following(schedule, node))
