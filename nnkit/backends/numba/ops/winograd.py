"""3x3 convolution by Winograd's F(4x4, 3x3): a quarter of the multiplications, with weights four times the size."""

from functools import lru_cache

import numpy as np

from nnkit.backends.numba.codegen.closures import driver, microkernel
from nnkit.backends.numba.drivers import winograd as drivers
from nnkit.backends.numba.kernels import winograd as kernels
from nnkit.backends.numba.kernels.movement import Steps, copy
from nnkit.backends.numba.kernels.winograd import PATCH, TILE, WEIGHT_TRANSFORM
from nnkit.backends.numba.ops.formulas import UNCHANGED, bind, epilogue
from nnkit.backends.numba.ops.layers import CACHE_BUDGET, Layer, Window
from nnkit.backends.numba.ops.operands import window_in, window_origins
from nnkit.backends.numba.ops.panels import packed, packed_constant, panels_for
from nnkit.backends.numba.schedule import Schedule, ceil_div, laid_out, round_up
from nnkit.backends.numba.views import Address, View, offsets
from nnkit.ir import Array, Node, Shape
from nnkit.ir.dtypes import FLOAT32

PLACES = PATCH**2

_FETCH = 12
"""Fetching a weight from beyond a core's own cache takes about as long as multiplying this many rows by it."""

_TRANSFORM = 28
"""The transforms cost about as much as this many more channels in each product."""


def uses_winograd(node: Node) -> bool:
    attrs, w = node.attrs, node.inputs[1]
    possible = (
        node.op == "conv"
        and w.shape[:-2] == (3, 3)
        and (*attrs["strides"], *attrs["dilations"], attrs["groups"]) == (1,) * 5
    )
    if not possible or not w.constant or attrs["algorithm"] == "direct":
        return False
    if attrs["algorithm"] == "auto" and attrs["precision"] != "float32":
        return False
    if attrs["algorithm"] == "auto":
        (images, height, width, _), (inputs, outputs) = node.output.shape, w.shape[2:]
        tiles, pixels = images * ceil_div(height, TILE) * ceil_div(width, TILE), images * height * width
        transforms = tiles * _TRANSFORM * (round_up(inputs, 16) + round_up(outputs, 16))
        if PLACES * (max(tiles, _FETCH) * inputs * outputs + transforms) > 0.9 * 9 * pixels * inputs * outputs:
            return False
    # A weight that is not finite would spread over its whole window.
    return w.derive("finite", lambda: bool(np.isfinite(w.data).all()))


def _transformed(w: Array) -> Array:
    """[3, 3, inputs, outputs] as one matrix, of the 36 places times the inputs."""
    both_ways = np.kron(WEIGHT_TRANSFORM, WEIGHT_TRANSFORM).astype(np.float32)
    return (both_ways @ w.reshape(9, -1)).reshape(1, -1, w.shape[-1])


@lru_cache(maxsize=64)
def _squares(shape: Shape, strides: Shape, tiles: Shape, start: Shape, side: int) -> Array:
    """For each tile, the offsets of a square of pixels in [images, height, width], and -1 for those outside."""
    axes = [
        np.add.outer(np.arange(n, dtype=np.int64) * TILE + first, np.arange(side)) for n, first in zip(tiles, start)
    ]
    y, x = axes[0][:, None, :, None], axes[1][None, :, None, :]
    table = np.add.outer(offsets(shape[:1], strides[:1]), y * strides[1] + x * strides[2])
    return np.where((y >= 0) & (y < shape[1]) & (x >= 0) & (x < shape[2]), table, -1)


def winograd(schedule: Schedule, node: Node) -> str:
    x, target = schedule.view(node.inputs[0]), schedule.view(node.output)
    (images, height, width, outputs), inputs = target.shape, x.shape[-1]
    grid = ceil_div(height, TILE), ceil_div(width, TILE)
    tiles = images * grid[0] * grid[1]
    patches = _squares(x.shape[:3], x.strides[:3], grid, tuple([-low for low, _ in node.attrs["pads"]]), PATCH)
    pixels = _squares(target.shape[:3], (height * width, width, 1), grid, (0, 0), TILE)
    zeros = np.zeros(inputs, np.float32)

    panels = panels_for(schedule.target, outputs)
    weights = packed_constant(node.inputs[1], panels, "winograd", _transformed)
    multiply = Layer(schedule.target, "product", panels, Window((inputs,), (4,)), bind(UNCHANGED))
    cycles = PLACES * (multiply.cycles(tiles) + tiles * (inputs + outputs) * 4 / panels.lanes)
    threads = schedule.threads_for(cycles)

    # Every block reads all the weights, so large ones call for few blocks, and for threads that split the panels.
    tile_bytes, panel_bytes = round_up(inputs, panels.lanes) * 4, panels.width * 4
    fit = 2 * CACHE_BUDGET // (PLACES * (tile_bytes + panel_bytes))
    blocks = ceil_div(
        tiles, 2 * multiply.height if weights.size * 4 < 3 * CACHE_BUDGET else max(fit, 4 * multiply.height + 1)
    )
    groups = min(panels.count, max(ceil_div(threads, blocks), schedule.tasks_for(cycles) // (8 * threads * blocks)))
    blocks = min(tiles, round_up(blocks, ceil_div(threads, groups)))
    span, most = ceil_div(panels.count, groups), ceil_div(tiles, blocks)

    # An odd number of cache lines between places keeps the 36 from competing for one set.
    place_step = (ceil_div(most * tile_bytes, 64) | 1) * 64
    patch = View.dense(Address(0), FLOAT32, (1, PATCH, PATCH, inputs))
    bound = epilogue(schedule, node)
    direct = Layer(schedule.target, "product", panels, window_in(patch, node), bound)
    areas = laid_out(8 * most, PLACES * place_step, most * PLACES * panel_bytes, panel_bytes * max(most, TILE))
    redo = drivers.Redo(
        copy=microkernel(copy, Steps(0, 0), itemsize=4),
        layer=direct.closure,
        source=x.address,
        zeros=zeros,
        patches=patches,
        pixels=pixels,
        channels=inputs,
        origins=window_origins(patch, node.attrs, (TILE, TILE)).rows(),
        weights=packed(schedule, node.inputs[1], 9 * inputs, panels).address,
        target=target.address,
        target_rows=target.rows(),
    )
    transform_outputs = [
        microkernel(
            kernels.transform_output,
            kernels.Output(target.address, target.rows(), pixels, size, bound.table),
            **shape,
            pitch=panels.vectors,
            epilogue=bound.fused,
        )
        for size, shape in panels.variants(schedule.target)
    ]
    record = drivers.Winograd(
        transform_input=microkernel(
            kernels.transform_input, kernels.Input(x.address, patches, zeros, inputs, place_step, tile_bytes)
        ),
        multiply=multiply.closure,
        transform_outputs=tuple(transform_outputs),
        redo=driver(drivers.redo, redo),
        weights=weights.address,
        place_weights=inputs * panel_bytes,
        input_rows=offsets((most,), (tile_bytes,)),
        product_rows=offsets((most,), (PLACES * panel_bytes,)),
        place_step=place_step,
        panel_bytes=panel_bytes,
        inputs_offset=areas[0],
        products_offset=areas[1],
        rest_offset=areas[2],
        tiles=tiles,
        blocks=blocks,
        panels=panels.count,
        span=span,
    )
    schedule.launch(driver(drivers.winograd, record), blocks * ceil_div(panels.count, span), cycles, areas[-1])
    return f"Winograd F(4x4, 3x3), {tiles} tiles in {blocks} blocks; 36 times {multiply}"
