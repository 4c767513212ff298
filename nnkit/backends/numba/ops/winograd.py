"""Convolution by Winograd's method: as little as a quarter of the multiplications, for larger weights."""

import itertools
import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnkit.backends.numba.codegen.closures import Closure, Field, driver, microkernel
from nnkit.backends.numba.drivers import winograd as drivers
from nnkit.backends.numba.kernels import winograd as kernels
from nnkit.backends.numba.kernels.dots import INT16, byte_operand, sum_dtype
from nnkit.backends.numba.kernels.movement import Steps, copy
from nnkit.backends.numba.kernels.narrowing import Narrow, narrow_scratch
from nnkit.backends.numba.ops import integer, narrowing
from nnkit.backends.numba.ops.formulas import Bound, bind, following, unchanged
from nnkit.backends.numba.ops.layers import CACHE_BUDGET, Layer, Window
from nnkit.backends.numba.ops.operands import depth_of
from nnkit.backends.numba.ops.panels import Panels, as_words, pack, packed, packed_constant, panels_for
from nnkit.backends.numba.ops.requantisation import shortened
from nnkit.backends.numba.ops.tiling import Tiling, exact_tiling_for, tables
from nnkit.backends.numba.schedule import Schedule, laid_out
from nnkit.backends.numba.views import View, offsets
from nnkit.ir import Array, Node, Value
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.precision import int16_steps
from nnkit.ir.sizes import ceil_div, round_up

_BYTES_A_CYCLE = 6
"""What one core fetches from beyond its own cache."""

_LARGEST_BLOCK = 3 << 20
"""The bytes of a block's inputs. Every panel reads them again, so they should stay in the cache that cores share."""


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
    sizes.update(range(1, min(threads, tiles) + 1))
    fewest = min(ceil_div(inputs, _LARGEST_BLOCK), max(sizes))
    sizes = {blocks for blocks in sizes if blocks >= fewest}
    groupings = {ceil_div(panels.count, span) for span in range(1, panels.count + 1)}
    return min(itertools.product(sorted(sizes), sorted(groupings)), key=cycles)


def _odd_lines(size: int) -> int:
    """An odd number of cache lines between places keeps them from competing for one set."""
    return (ceil_div(size, 64) | 1) * 64


def _int16_weights(w: Value, tiling: Tiling, panels: Panels) -> tuple[Array, Array]:
    """The transformed weights, rounded and packed, and the value of one step as `kernels.Output` wants it."""

    def rounded() -> tuple[Array, Array]:
        matrices = tiling.weights(w.data).reshape(tiling.places, -1, w.shape[-1])
        steps = int16_steps(matrices, 1)
        vectors = np.pad(steps[:, 0], ((0, 0), (0, -w.shape[-1] % panels.lanes))).reshape(len(steps), -1, panels.lanes)
        return pack(as_words(np.rint(matrices / steps).astype(INT16)), panels), vectors.swapaxes(0, 1).copy()

    return w.derive((tiling.forms, "int16", panels), rounded)


def _redo(schedule: Schedule, node: Node, tiling: Tiling, panels: Panels, bound: Bound) -> Closure:
    x, w, target = schedule.view(node.inputs[0]), node.inputs[1], schedule.view(node.output)
    patches, _, pixels, windows = tables(tiling, x.shape[:-1], x.strides[:-1])
    (outputs, taps), channels, run = windows.shape, x.shape[-1], tiling.forms[1].tile
    window = Window((taps, w.shape[-2]), (channels * 4, 4))
    record = drivers.Redo(
        copy=microkernel(copy, Steps(0, 0), itemsize=4),
        layer=Layer(schedule.target, "product", panels, window, bound, group_step=w.shape[-2] * 4).closure,
        source=x.address,
        zeros=np.zeros(channels, FLOAT32),
        patches=patches,
        patch_size=tiling.pieces * tiling.places,
        pixels=pixels,
        outputs=outputs,
        run=run,
        windows=windows,
        taps=taps,
        channels=channels,
        origins=offsets((run,), (taps * channels * 4,)),
        weights=packed(schedule, w, depth_of(node), panels).address,
        target=target.address,
        target_rows=target.rows(),
    )
    return driver(drivers.redo, record)


def exact_tiling(schedule: Schedule, node: Node) -> Tiling | None:
    """For an integer convolution that is best, and safely, computed in this way."""
    tiling = None if byte_operand(schedule.target) else exact_tiling_for(node)
    panels = panels_for(schedule.target, node.output.shape[-1])
    return tiling if tiling and integer.winograd_weights(node, tiling, panels) is not None else None


class _Arithmetic(NamedTuple):
    source: View
    transform: Callable[..., None]
    window: Window
    """Of the products."""
    weights: Field
    epilogue: Bound
    redo: Closure | int = 0
    column_steps: Array | None = None
    """If the transformed floats are rounded to int16."""


def _arithmetic(schedule: Schedule, node: Node, tiling: Tiling, panels: Panels) -> _Arithmetic:
    x, w, output = schedule.view(node.inputs[0]), node.inputs[1], following(schedule, node)
    shorts = Window((tiling.pieces * x.shape[-1],), (2,), INT16)
    if integer.applies(node):
        source, weights = integer.winograd_source(schedule, node), integer.winograd_weights(node, tiling, panels)
        bound = bind(shortened(output.formula), output.operands)
        return _Arithmetic(source, kernels.transform_integers, shorts, weights, bound)
    redo = _redo(schedule, node, tiling, panels, bound := output.bound)
    if (node.attrs["precision"], node.attrs["algorithm"]) == ("int16", "winograd") and narrowing.applies(node):
        rounded, column_steps = _int16_weights(w, tiling, panels)
        return _Arithmetic(x, kernels.transform_input, shorts, rounded, bound, redo, column_steps)
    floats = Window((tiling.pieces, w.shape[-2]), (x.shape[-1] * 4, 4))
    address = packed_constant(w, panels, tiling.forms, tiling.weights).address
    return _Arithmetic(x, kernels.transform_input, floats, address, bound, redo)


class _Operands(NamedTuple):
    """Where the products find a block's inputs in a thread's scratch, as [place, tile, channel]."""

    offset: int
    place_step: int
    tile_step: int
    end: int
    """Of the scratch."""
    rounding: Closure | int = 0
    steps_offset: int = 0


def _rounded(floats: _Operands, places: int, tiles: int, depth: int) -> _Operands:
    """Their copy in int16, with the value of one step for each place and tile."""
    row_bytes = round_up(2 * depth, 4)
    start, steps, end = laid_out(floats.end, places * tiles * row_bytes, places * tiles * 4)
    origins = offsets((places, tiles), (floats.place_step, floats.tile_step))
    rounding = microkernel(narrow_scratch, Narrow(floats.offset, origins, (0,), 1, depth, start, row_bytes, steps))
    return _Operands(start, tiles * row_bytes, row_bytes, end, rounding, steps)


def winograd(schedule: Schedule, node: Node, tiling: Tiling) -> str:
    w, target = node.inputs[1], schedule.view(node.output)
    tiles, places, forms = tiling.tiles, tiling.places, tiling.forms
    inputs, outputs = node.inputs[0].shape[-1], w.shape[-1]
    panels = panels_for(schedule.target, outputs // node.attrs["groups"], node.attrs["groups"])
    x, transform, window, weights, bound, redo, column_steps = _arithmetic(schedule, node, tiling, panels)
    patches, counted, pixels, windows = tables(tiling, x.shape[:-1], x.strides[:-1])
    depth, sums = tiling.pieces * inputs, unchanged(sum_dtype(window.dtype))

    multiply = Layer(
        schedule.target, "product", panels, window, sums.bound, group_step=w.shape[-2] * 4, panel_target=True
    )
    cycles = places * (multiply.cycles(tiles) + tiles * (depth + outputs) * 4 / panels.lanes)
    words = ceil_div(depth * window.dtype.itemsize, 4)
    blocks, groups = _division(tiles, places, words, panels, multiply.height, schedule.threads_for(cycles))
    span, most, run = ceil_div(panels.count, groups), ceil_div(tiles, blocks), forms[1].tile

    item, panel_bytes = x.dtype.itemsize, panels.width * 4
    tile_bytes = round_up(depth * item + -inputs * item % (4 * panels.lanes), 4 * panels.lanes)
    place_step = _odd_lines(most * tile_bytes)
    at_inputs, at_products, at_rest, end = laid_out(
        8 * most,
        max(places * place_step, run * windows.shape[1] * inputs * 4),
        most * places * panel_bytes,
        panel_bytes * max(most, run),
    )
    operands = _Operands(at_inputs, place_step, tile_bytes, end)
    steps: tuple[Field, Field, Field] = 0, 0, 0
    if column_steps is not None:
        operands = _rounded(operands, places, most, depth)
        steps = operands.steps_offset - at_products, most, column_steps
    transform_outputs = [
        microkernel(
            kernels.transform_output,
            kernels.Output(target.address, target.rows(), pixels, size, bound.table, *steps),
            **shape,
            forms=forms,
            pitch=panels.vectors,
            scaled=column_steps is not None,
            epilogue=bound.fused,
        )
        for size, shape in panels.variants(schedule.target)
    ]
    sizes = inputs, tiling.pieces, tiling.whole_pieces, place_step, tile_bytes
    source = kernels.Input(x.address, patches, counted, np.zeros(inputs + panels.lanes, FLOAT32), *sizes)
    record = drivers.Winograd(
        transform_input=microkernel(transform, source, forms=forms),
        narrow=operands.rounding,
        multiply=multiply.closure,
        transform_outputs=tuple(transform_outputs),
        redo=redo,
        weights=weights,
        places=places,
        place_weights=multiply.taps.depth * panel_bytes,
        panel_table=multiply.table,
        input_rows=offsets((most,), (operands.tile_step,)),
        product_rows=offsets((most,), (places * panel_bytes,)),
        place_step=operands.place_step,
        panel_bytes=panel_bytes,
        inputs_offset=at_inputs,
        operands_offset=operands.offset,
        products_offset=at_products,
        rest_offset=at_rest,
        tiles=tiles,
        blocks=blocks,
        panels=panels.count,
        span=span,
    )
    schedule.launch(driver(drivers.winograd, record), blocks * ceil_div(panels.count, span), cycles, operands.end)
    return f"Winograd {tiling}, {tiles} tiles in {blocks} blocks; {places} times {multiply}"
