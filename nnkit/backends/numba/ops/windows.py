"""Pooling and depthwise convolution: windows that treat each channel on its own."""

import math
from functools import lru_cache

import numpy as np

from nnkit.backends.numba.codegen.closures import driver, microkernel
from nnkit.backends.numba.drivers.bands import Bands, bands
from nnkit.backends.numba.kernels.movement import Fill, fill
from nnkit.backends.numba.kernels.tile import Operation
from nnkit.backends.numba.ops import integer
from nnkit.backends.numba.ops.direct import direct
from nnkit.backends.numba.ops.formulas import UNCHANGED, Expression, bind, bits, following
from nnkit.backends.numba.ops.layers import CACHE_BUDGET, Layer, Window, launch_grid
from nnkit.backends.numba.ops.operands import depth_of, float_source, is_convolution, window_origins, window_steps
from nnkit.backends.numba.ops.panels import Panels, packed, panels_for
from nnkit.backends.numba.ops.requantisation import shortened
from nnkit.backends.numba.ops.table import adjacent_columns, lowers, only_float32
from nnkit.backends.numba.schedule import Schedule
from nnkit.backends.numba.views import Address, View, offsets
from nnkit.ir import Array, Node, Shape, Value
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.formula import arg, cast
from nnkit.ir.primitives.integer import BYTES
from nnkit.ir.sizes import ceil_div
from nnkit.ir.windows import Pads, spans

_NARROW_GROUPS = (2, 4, 8)
"""As a product, a group of so few channels would leave most of a vector idle."""


def is_depthwise(node: Node) -> bool:
    """Whether each channel of the output reads only the same one of the input, or a few round it."""
    if not is_convolution(node) or node.attrs["groups"] == 1 or node.inputs[0].shape[-1] != node.output.shape[-1]:
        return False
    group = node.inputs[1].shape[-2]
    return group == 1 and integer.fits_floats(node) if integer.applies(node) else group in (1, *_NARROW_GROUPS)


def window_shape(node: Node) -> Shape:
    return tuple(node.attrs["window"]) if node.op == "pool" else node.inputs[1].shape[:-2]


def _on_floats(schedule: Schedule, node: Node, panels: Panels) -> tuple[Expression, Address | int, Expression]:
    """What a band holds, given an element as a float; the weights; and the node's output given the window's result."""
    dtype = node.inputs[0].dtype
    if integer.applies(node):
        held, weights, output = integer.depthwise(schedule, node, panels)
        return held, weights.address, Expression(shortened(output.formula), output.operands)
    address = packed(schedule, node.inputs[1], depth_of(node), panels).address if node.op == "conv" else 0
    return Expression(UNCHANGED), address, Expression(cast(UNCHANGED, dtype)).then(following(schedule, node))


def _refuses_pool(node: Node) -> str | None:
    return None if node.inputs[0].dtype in BYTES and node.attrs["kind"] == "max" else only_float32(node)


@lru_cache(maxsize=256)
def _places(space: Shape, pads: Pads, pixel_bytes: int) -> tuple[Array, Array]:
    """The offsets of the pixels in a padded band, and of the padding."""
    real = np.pad(np.ones(space, np.bool_), pads).ravel()
    return np.flatnonzero(real) * pixel_bytes, np.flatnonzero(~real) * pixel_bytes


@lru_cache(maxsize=1024)
def _band_height(lines: int, highest: int, planes: int, threads: int, overlap: float) -> int:
    """That with which the threads finish soonest. Lines that two bands share cost as much as `overlap` more."""
    least = ceil_div(lines, highest)
    heights = [ceil_div(lines, count) for count in range(least, least + threads)]
    return min(heights, key=lambda height: ceil_div(planes * ceil_div(lines, height), threads) * (height + overlap))


def _pools_one_channel(node: Node) -> bool:
    x = node.inputs[0]
    return x.dtype == FLOAT32 and x.shape[-1] == node.attrs["strides"][-1] == 1


def _takes_strides(node: Node, value: Value, strides: Shape) -> bool:
    return adjacent_columns(node, value, strides) and not (_pools_one_channel(node) and strides[-2] != 1)


@lowers("pool", refuses=_refuses_pool, strides=_takes_strides, epilogue=True)
def _pool(schedule: Schedule, node: Node) -> str:
    """With only one channel, the lanes go to neighbouring pixels instead."""
    if not _pools_one_channel(node):
        return slide(schedule, node)
    attrs, target, (formula, extras) = node.attrs, schedule.view(node.output), following(schedule, node)
    x = float_source(schedule, node, -np.inf if attrs["kind"] == "max" else 0)
    views = window_origins(x, attrs, target.shape[1:-1]), target, *extras
    origins, target, *operands = (view.without_last() for view in views)
    panels, window = panels_for(schedule.target, target.shape[-1]), Window(attrs["window"], window_steps(x, attrs))
    layer = Layer(schedule.target, attrs["kind"], panels, window, bind(formula, operands))
    return launch_grid(schedule, layer, origins, 0, target)


def slide(schedule: Schedule, node: Node, before: Node | None = None) -> str:
    """`before` is a direct convolution that computes the input, to be run band by band along with this."""
    attrs, (images, *space, channels), target = node.attrs, node.inputs[0].shape, schedule.view(node.output)
    operation: Operation = attrs.get("kind", "depthwise")
    window, panels = window_shape(node), panels_for(schedule.target, channels)
    held, weights, output = _on_floats(schedule, node, panels)

    def window_layer(x: View, *, panel_source: bool) -> Layer:
        taps = Window(window, window_steps(x, attrs), x.dtype)
        group = 1 if node.op == "pool" else node.inputs[1].shape[-2]
        return Layer(schedule.target, operation, panels, taps, output.bound, group=group, panel_source=panel_source)

    if before:
        as_float = Expression(cast(arg(0, node.inputs[0].dtype), FLOAT32))
        first, source, first_weights = direct(schedule, before, as_float.then(held))
    else:
        source = first_weights = schedule.view(node.inputs[0])
        if not any(map(any, attrs["pads"])) and not integer.applies(node):
            origins = window_origins(source, attrs, target.shape[1:-1])
            return launch_grid(schedule, window_layer(source, panel_source=False), origins, weights, target)
        first = Layer(schedule.target, "sum", panels, Window((1,), (0,), source.dtype), held.bound, panel_target=True)

    pixel_bytes, line_pads = panels.width * 4, attrs["pads"][1:]
    line = tuple([size + sum(pad) for size, pad in zip(space[1:], line_pads)])
    line_bytes, stride, reach = math.prod(line) * pixel_bytes, attrs["strides"][0], spans(window, attrs["dilations"])[0]
    layer = window_layer(View.dense(Address(0), FLOAT32, (1, reach, *line, panels.width)), panel_source=True)
    making = first.cycles(images * math.prod(space))
    cycles = making + layer.cycles(target.size // channels)

    lines, threads = target.shape[1], schedule.threads_for(cycles)
    highest = max((CACHE_BUDGET // line_bytes - reach) // stride + 1, ceil_div(reach, stride))
    height = _band_height(lines, highest, images * panels.count, threads, max(reach / stride - 1, 0) * making / cycles)
    count, band_lines = ceil_div(lines, height), (height - 1) * stride + reach

    band = View.dense(Address(0), FLOAT32, (1, band_lines, *line, panels.width))
    places, margins = _places((band_lines, *space[1:]), ((0, 0), *line_pads), pixel_bytes)
    border = bits(-np.inf if operation == "max" else 0, FLOAT32)
    record = Bands(
        producer=first.closure,
        source=source.address,
        origins=source.rows(),
        producer_weights=first_weights.address,
        lines=space[0],
        line_pixels=math.prod(space[1:]),
        fill=microkernel(fill, Fill(border), vectors=panels.vectors),
        places=places,
        margins=margins,
        line_margins=len(margins) // band_lines,
        everywhere=offsets((band_lines * math.prod(line),), (pixel_bytes,)),
        line_places=math.prod(line),
        line_bytes=line_bytes,
        band_bytes=band_lines * line_bytes,
        window=layer.closure,
        window_origins=window_origins(band, attrs, (height, *target.shape[2:-1])).rows(),
        window_weights=weights,
        stride=stride,
        reach=reach,
        pad=attrs["pads"][0][0],
        target=target.address,
        target_rows=target.rows(),
        target_lines=lines,
        target_pixels=math.prod(target.shape[2:-1]),
        height=height,
        panels=panels.count,
        panels_first=count < threads,
    )
    scratch = record.band_bytes + first.scratch(len(places))
    schedule.launch(driver(bands, record), images * count * panels.count, cycles, scratch)
    return f"{first if before else 'copy'}; then {layer}; in {count} bands"
