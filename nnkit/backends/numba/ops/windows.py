"""Pooling and depthwise convolution: windows that treat each channel on its own."""

import math
from functools import lru_cache

import numpy as np

from nnkit.backends.numba.codegen.closures import driver, microkernel
from nnkit.backends.numba.drivers.bands import Bands, bands
from nnkit.backends.numba.kernels.movement import Fill, fill
from nnkit.backends.numba.kernels.tile import Operation
from nnkit.backends.numba.ops.direct import Direct, direct, window_origins, window_steps
from nnkit.backends.numba.ops.formulas import UNCHANGED, bind, bits, epilogue
from nnkit.backends.numba.ops.layers import CACHE_BUDGET, Layer, launch_grid
from nnkit.backends.numba.ops.panels import packed, panels_for
from nnkit.backends.numba.ops.table import lowers
from nnkit.backends.numba.schedule import Schedule, ceil_div
from nnkit.backends.numba.views import Address, View, offsets
from nnkit.ir import Array, Node, Shape
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.windows import Pads, spans


def is_depthwise(node: Node) -> bool:
    return node.op == "conv" and 1 < node.attrs["groups"] == node.inputs[0].shape[-1] == node.output.shape[-1]


@lru_cache(maxsize=256)
def _places(space: Shape, pads: Pads, pixel_bytes: int) -> tuple[Array, Array]:
    """The offsets of the pixels in a padded band, and of the padding."""
    real = np.pad(np.ones(space, np.bool_), pads).ravel()
    return np.flatnonzero(real) * pixel_bytes, np.flatnonzero(~real) * pixel_bytes


@lowers("pool", epilogue=True)
def slide(schedule: Schedule, node: Node, before: Node | None = None) -> str:
    """`before` is a direct convolution that computes the input, to be run band by band along with this."""
    attrs, (images, *space, channels), target = node.attrs, node.inputs[0].shape, schedule.view(node.output)
    operation: Operation = attrs.get("kind", "depthwise")
    window = attrs["window"] if node.op == "pool" else node.inputs[1].shape[:-2]
    panels = panels_for(schedule.target, channels)
    weights = packed(schedule, node.inputs[1], math.prod(window), panels).address if node.op == "conv" else 0

    def window_layer(x: View, *, panel_source: bool) -> Layer:
        taps = window, window_steps(x, attrs)
        return Layer(schedule.target, operation, panels, taps, epilogue(schedule, node), panel_source=panel_source)

    if before:
        producer = direct(schedule, before, panel_target=True)
    else:
        x = schedule.view(node.inputs[0])
        if not any(map(any, attrs["pads"])):
            origins = window_origins(x, attrs, target.shape[1:-1])
            return launch_grid(schedule, window_layer(x, panel_source=False), origins, weights, target)
        producer = Direct(Layer(schedule.target, "sum", panels, ((1,), (0,)), bind(UNCHANGED), panel_target=True), x, 0)

    pixel_bytes, line_pads = panels.width * 4, attrs["pads"][1:]
    line = tuple([size + sum(pad) for size, pad in zip(space[1:], line_pads)])
    line_bytes, stride, reach = math.prod(line) * pixel_bytes, attrs["strides"][0], spans(window, attrs["dilations"])[0]
    layer = window_layer(View.dense(Address(0), FLOAT32, (1, reach, *line, panels.width)), panel_source=True)
    cycles = producer.layer.cycles(images * math.prod(space)) + layer.cycles(target.size // channels)

    # Lines that two bands share are produced twice, so bands are as high as the cache and the threads allow.
    lines, threads = target.shape[1], schedule.threads_for(cycles)
    count = ceil_div(lines, max((CACHE_BUDGET // line_bytes - reach) // stride + 1, ceil_div(reach, stride)))
    while count < lines and (tasks := images * count * panels.count) < 8 * threads and tasks % threads:
        count += 1
    height = ceil_div(lines, count)
    count, band_lines = ceil_div(lines, height), (height - 1) * stride + reach

    band = View.dense(Address(0), FLOAT32, (1, band_lines, *line, panels.width))
    places, margins = _places((band_lines, *space[1:]), ((0, 0), *line_pads), pixel_bytes)
    border = bits(-np.inf if operation == "max" else 0, FLOAT32)
    record = Bands(
        producer=producer.layer.closure,
        source=producer.origins.address,
        origins=producer.origins.rows(),
        producer_weights=producer.weights,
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
    scratch = record.band_bytes + producer.layer.scratch(len(places))
    schedule.launch(driver(bands, record), images * count * panels.count, cycles, scratch)
    return f"{producer.layer if before else 'copy'}; then {layer}; in {count} bands"
