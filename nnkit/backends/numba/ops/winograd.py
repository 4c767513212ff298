"""Convolution by Winograd's method: as little as a quarter of the multiplications, for larger weights."""

import itertools
import math
from functools import lru_cache

import numpy as np

from nnkit.backends.numba.codegen.closures import driver, microkernel
from nnkit.backends.numba.drivers import winograd as drivers
from nnkit.backends.numba.kernels import winograd as kernels
from nnkit.backends.numba.kernels.movement import Steps, copy
from nnkit.backends.numba.ops.formulas import UNCHANGED, Bound, bind, epilogue
from nnkit.backends.numba.ops.layers import CACHE_BUDGET, Layer, Window
from nnkit.backends.numba.ops.operands import depth_of
from nnkit.backends.numba.ops.panels import Panels, packed, packed_constant, panels_for
from nnkit.backends.numba.ops.tiling import Tiling, tables
from nnkit.backends.numba.schedule import Schedule, ceil_div, laid_out, round_up
from nnkit.backends.numba.views import offsets
from nnkit.ir import Node

_BYTES_A_CYCLE = 6
"""What one core fetches from beyond its own cache."""


@lru_cache(maxsize=1024)
def _division(tiles: int, places: int, depth: int, panels: Panels, height: int, threads: int) -> tuple[int, int]:
    """Into how many blocks to cut the tiles, and into how many groups the panels.

    Every block reads all the weights, every group transforms all the inputs, and a large block spills from the cache.
    """
    weights, inputs = places * depth * panels.each * panels.width * 4, places * depth * tiles * 4
    products = places * tiles * panels.width * 4
    if weights < 3 * CACHE_BUDGET:
        blocks = ceil_div(tiles, height * max(2, 36 // places))
        groups = min(panels.count, ceil_div(threads, blocks))
        return min(tiles, round_up(blocks, ceil_div(threads, groups))), groups

    def cycles(choice: tuple[int, int]) -> float:
        blocks, groups = choice
        spills = min(max((inputs + products) / blocks / CACHE_BUDGET / 2 - 1, 0), 1)
        fetching = (blocks * weights + spills * inputs * (panels.each + groups) / 2) / _BYTES_A_CYCLE
        work = math.hypot((tiles + blocks) * weights / panels.lanes / 8, fetching) + groups * inputs / panels.lanes
        return work * ceil_div(blocks * groups, threads) * ceil_div(panels.count, groups) / blocks

    sizes = {min(tiles, round_up(ceil_div(tiles, n * height), unit)) for n in range(1, 17) for unit in (1, threads)}
    groupings = {ceil_div(panels.count, span) for span in range(1, panels.count + 1)}
    return min(itertools.product(sorted(sizes), sorted(groupings)), key=cycles)


def winograd(schedule: Schedule, node: Node, tiling: Tiling) -> str:
    x, w, target = schedule.view(node.inputs[0]), node.inputs[1], schedule.view(node.output)
    inputs, outputs, tiles, places, forms = x.shape[-1], w.shape[-1], tiling.tiles, tiling.places, tiling.forms
    patches, counted, pixels, windows = tables(tiling, x.shape[:-1], x.strides[:-1])
    depth, zeros = tiling.pieces * inputs, np.zeros(inputs, np.float32)

    panels = panels_for(schedule.target, outputs // node.attrs["groups"], node.attrs["groups"])
    weights = packed_constant(w, panels, forms, tiling.weights)

    def product(pixels: int, epilogue: Bound, *, panel_target: bool = False) -> Layer:
        """Over a group's channels of so many pixels that follow one another."""
        window, step = Window((pixels, w.shape[-2]), (inputs * 4, 4)), w.shape[-2] * 4
        return Layer(schedule.target, "product", panels, window, epilogue, group_step=step, panel_target=panel_target)

    multiply = product(tiling.pieces, bind(UNCHANGED), panel_target=True)
    cycles = places * (multiply.cycles(tiles) + tiles * (depth + outputs) * 4 / panels.lanes)
    tile_bytes, panel_bytes = round_up(depth + -inputs % panels.lanes, panels.lanes) * 4, panels.width * 4
    blocks, groups = _division(tiles, places, depth, panels, multiply.height, schedule.threads_for(cycles))
    span, most = ceil_div(panels.count, groups), ceil_div(tiles, blocks)

    # An odd number of cache lines between places keeps them from competing for one set.
    place_step = (ceil_div(most * tile_bytes, 64) | 1) * 64
    bound, terms, run = epilogue(schedule, node), windows.shape[1] * inputs, forms[1].tile
    direct = product(windows.shape[1], bound)
    transformed = max(places * place_step, run * terms * 4)
    areas = laid_out(8 * most, transformed, most * places * panel_bytes, panel_bytes * max(most, run))
    redo = drivers.Redo(
        copy=microkernel(copy, Steps(0, 0), itemsize=4),
        layer=direct.closure,
        source=x.address,
        zeros=zeros,
        patches=patches,
        patch_size=tiling.pieces * places,
        pixels=pixels,
        outputs=len(windows),
        run=run,
        windows=windows,
        taps=windows.shape[1],
        channels=inputs,
        origins=offsets((run,), (terms * 4,)),
        weights=packed(schedule, w, depth_of(node), panels).address,
        target=target.address,
        target_rows=target.rows(),
    )
    transform_outputs = [
        microkernel(
            kernels.transform_output,
            kernels.Output(target.address, target.rows(), pixels, size, bound.table),
            **shape,
            forms=forms,
            pitch=panels.vectors,
            epilogue=bound.fused,
        )
        for size, shape in panels.variants(schedule.target)
    ]
    sizes = inputs, tiling.pieces, tiling.whole_pieces, place_step, tile_bytes
    record = drivers.Winograd(
        transform_input=microkernel(
            kernels.transform_input, kernels.Input(x.address, patches, counted, zeros, *sizes), forms=forms
        ),
        multiply=multiply.closure,
        transform_outputs=tuple(transform_outputs),
        redo=driver(drivers.redo, redo),
        weights=weights.address,
        places=places,
        place_weights=multiply.taps.depth * panel_bytes,
        panel_table=multiply.table,
        input_rows=offsets((most,), (tile_bytes,)),
        product_rows=offsets((most,), (places * panel_bytes,)),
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
    return f"Winograd {tiling}, {tiles} tiles in {blocks} blocks; {places} times {multiply}"
