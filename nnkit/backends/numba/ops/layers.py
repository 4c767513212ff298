"""Setting up the register tile for one node, and sharing its rows and panels between threads."""

from __future__ import annotations

import math
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from nnkit.backends.numba.codegen.closures import Closure, driver, microkernel
from nnkit.backends.numba.codegen.target import Target
from nnkit.backends.numba.drivers import layers
from nnkit.backends.numba.kernels.tile import Operation, Tile, tile
from nnkit.backends.numba.ops.formulas import Bound
from nnkit.backends.numba.ops.panels import Panels, panel_table
from nnkit.backends.numba.schedule import Schedule, ceil_div, round_up
from nnkit.backends.numba.views import Address, View, merged, offsets
from nnkit.ir import Array, Shape

CACHE_BUDGET = 256 << 10
"""What one block of a task may take of a core's second-level cache. About three such blocks are in use at once."""

_DEEP = 8
"""Fewer adjacent elements than this are not worth a loop of their own."""

ONE_MATRIX = np.zeros(1, np.int64)


class Taps(NamedTuple):
    """The tables that `Tile` describes."""

    table: Array
    passes: Array
    depth: int
    deep: bool


@lru_cache(maxsize=1024)
def taps_for(shape: Shape, strides: Shape, weight_step: int = 0) -> Taps:
    """For a window that reads so many elements with these strides. Only a product has a `weight_step`."""
    depth = math.prod(shape)
    shape, strides = merged(shape, strides)
    most = CACHE_BUDGET // 2 // weight_step if weight_step else depth
    deep = bool(weight_step) and strides[-1] == 4 and shape[-1] >= _DEEP
    if deep:
        piece = ceil_div(shape[-1], ceil_div(shape[-1], most))
        cuts = np.arange(0, shape[-1], piece, dtype=np.int64)
        starts = np.add.outer(offsets(shape[:-1], strides[:-1]), cuts * 4).ravel()
        lengths = np.resize(np.minimum(piece, shape[-1] - cuts), len(starts))
        table = np.stack([starts, lengths * 4], 1)
    else:
        piece, table, lengths = 1, offsets(shape, strides), np.ones(depth, np.int64)
    per_pass = ceil_div(len(table), ceil_div(len(table), most // piece))
    bounds = np.array([*range(0, len(table), per_pass), len(table)], np.int64)
    depths = np.concatenate([[0], np.cumsum(lengths)])[bounds]
    return Taps(table, np.stack([bounds * table.strides[0], depths * weight_step], 1), depth, deep)


class Layer:
    """One use of the register tile. Its source and its target are whole tensors, unless said to be one panel wide."""

    def __init__(
        self,
        target: Target,
        operation: Operation,
        panels: Panels,
        window: tuple[Shape, Shape],
        epilogue: Bound,
        *,
        group_step: int = 0,
        panel_source: bool = False,
        panel_target: bool = False,
    ) -> None:
        self.target, self.operation, self.panels, self.epilogue = target, operation, panels, epilogue
        self.taps = taps_for(*window, panels.width * 4 if operation == "product" else 0)
        self.height = target.tile_height(panels.vectors)
        source_step = 0 if panel_source or operation == "product" else 4
        target_step = 0 if panel_target else epilogue.dtype.itemsize
        self._table = panel_table(panels, group_step, source_step, self.taps.depth * panels.width * 4, target_step)

    @cached_property
    def closure(self) -> Closure:
        taps, epilogue = self.taps, self.epilogue
        passes = len(taps.passes) - 1
        common = {"operation": self.operation, "deep": taps.deep, "many_passes": passes > 1, "epilogue": epilogue.fused}
        kernels = [
            microkernel(
                tile,
                Tile(taps.table, taps.passes, passes, self.panels.width * 4, width, epilogue.table),
                **common,
                **shape,
            )
            for width, shape in self.panels.variants(self.target)
        ]
        return driver(layers.layer, layers.Layer(tuple(kernels), self._table))

    def cycles(self, rows: int) -> float:
        """Weights that few rows share cost more to fetch than to multiply by."""
        vectors = self.panels.groups * ceil_div(self.panels.columns, self.panels.lanes)
        return vectors * (self.taps.depth * max(rows / 2, 2) + rows * self.epilogue.cycles)

    def scratch(self, rows: int) -> int:
        return rows * self.panels.width * 4 if len(self.taps.passes) > 2 else 0

    def __str__(self) -> str:
        passes = len(self.taps.passes) - 1
        shape = f"{self.panels.count} panels in tiles of {self.height}x{self.panels.width}"
        return f"{self.operation} {self.taps.depth} deep{f' in {passes} passes' * (passes > 1)}, {shape}"


def launch_grid(
    schedule: Schedule,
    layer: Layer,
    source: View,
    weights: Address | int,
    target: View,
    weight_matrices: Array = ONE_MATRIX,
) -> str:
    """A layer over all of its target. The rows of `source` are their origins; a batch cuts them into matrices."""
    origins, panels = source.rows(), layer.panels
    matrices = len(weight_matrices)
    rows = len(origins) // matrices
    cycles = layer.cycles(rows) * matrices
    wanted = ceil_div(schedule.tasks_for(cycles), matrices)
    row_bytes = 4 * min(layer.taps.depth, CACHE_BUDGET // 2 // (4 * panels.width)) + 4 * panels.width

    # Each thread should read all of the smaller operand, and only its own part of the larger.
    panels_first = rows * source.shape[-1] < layer.taps.depth * panels.columns and panels.count >= schedule.threads
    down = ceil_div(rows, max(2 * CACHE_BUDGET // row_bytes, layer.height))
    if panels_first:
        across = min(panels.count, ceil_div(wanted, down))
        down = max(down, min(ceil_div(wanted, 2 * across), rows // (4 * layer.height)))
    else:
        down = max(down, min(wanted, ceil_div(rows, 4 * layer.height)))
        down = round_up(down, schedule.threads_for(cycles)) if matrices == 1 else down
        across = min(panels.count, ceil_div(wanted, down))
    height, span = round_up(ceil_div(rows, down), layer.height), ceil_div(panels.count, across)

    ends = source.address, origins, weights, weight_matrices, target.address, target.rows()
    closure = driver(layers.grid, layers.Grid(layer.closure, *ends, rows, height, panels.count, span, panels_first))
    schedule.launch(
        closure, matrices * ceil_div(rows, height) * ceil_div(panels.count, span), cycles, layer.scratch(height)
    )
    return str(layer)
