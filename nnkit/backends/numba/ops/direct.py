"""Direct convolution: a matrix product whose rows are windows of the input, read where they lie."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from nnkit.backends.numba.ops.elementwise import pad
from nnkit.backends.numba.ops.formulas import epilogue
from nnkit.backends.numba.ops.layers import Layer
from nnkit.backends.numba.ops.panels import packed, panels_for
from nnkit.backends.numba.schedule import Schedule
from nnkit.backends.numba.views import Address, View
from nnkit.ir import Node, Shape


class Direct(NamedTuple):
    layer: Layer
    origins: View
    """The first pixel of each window."""
    weights: Address | int


def window_origins(x: View, attrs: Mapping[str, Any], counts: Shape) -> View:
    steps = [stride * step for stride, step in zip(x.strides[1:], attrs["strides"])]
    return View(x.address, x.dtype, (x.shape[0], *counts, x.shape[-1]), (x.strides[0], *steps, x.strides[-1]))


def window_steps(x: View, attrs: Mapping[str, Any]) -> Shape:
    """From one tap to the next, along each spatial axis."""
    return tuple([stride * step for stride, step in zip(x.strides[1:], attrs["dilations"])])


def direct_layer(schedule: Schedule, node: Node, x: View, *, panel_target: bool = False) -> tuple[Layer, Address]:
    """The layer for windows of `x`, which has its padding in it, and the weights."""
    w, groups = node.inputs[1], node.attrs["groups"]
    panels = panels_for(schedule.target, w.shape[-1] // groups, groups)
    window = w.shape[:-1], (*window_steps(x, node.attrs), x.strides[-1])
    group_step = w.shape[-2] * x.strides[-1]
    layer = Layer(
        schedule.target,
        "product",
        panels,
        window,
        epilogue(schedule, node),
        group_step=group_step,
        panel_target=panel_target,
    )
    return layer, packed(schedule, w, math.prod(w.shape[:-1]), panels).address


def direct(schedule: Schedule, node: Node, *, panel_target: bool = False) -> Direct:
    x, pads = schedule.view(node.inputs[0]), ((0, 0), *node.attrs["pads"], (0, 0))
    if any(map(any, pads)):
        # The copy keeps the order of the axes, so a channels-first image is never transposed.
        order = sorted(range(len(pads)), key=lambda axis: -abs(x.strides[axis]))
        padded = schedule.temporary(tuple([x.shape[axis] + sum(pads[axis]) for axis in order]))
        padded = padded.transposed([order.index(axis) for axis in range(len(order))])
        pad(schedule, x, pads, 0, padded)
        x = padded
    layer, weights = direct_layer(schedule, node, x, panel_target=panel_target)
    return Direct(layer, window_origins(x, node.attrs, node.output.shape[1:-1]), weights)
