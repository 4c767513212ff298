"""Setting up the register tile for one node, and sharing its rows and panels between threads."""

import bisect
import itertools
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from nnkit.backends.numba.codegen.closures import Closure, driver, microkernel
from nnkit.backends.numba.codegen.target import Target, second_level_cache
from nnkit.backends.numba.drivers import layers
from nnkit.backends.numba.kernels.tile import SUMS_IN_FLIGHT, Operation, Tile, tile
from nnkit.backends.numba.ops.formulas import Bound
from nnkit.backends.numba.ops.panels import Panels, panel_table
from nnkit.backends.numba.schedule import Schedule
from nnkit.backends.numba.views import Address, View, merged, offsets
from nnkit.ir import Array, DType, Shape
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.sizes import ceil_div, round_up

CACHE_BUDGET = min(max(second_level_cache() // 4, 192 << 10), 512 << 10)
"""What one block of a task may take of a core's second-level cache. About three such blocks are in use at once."""

_DEEP = 8
"""Fewer adjacent elements than this are not worth a loop of their own."""

ONE_MATRIX = np.zeros(1, np.int64)


class Window(NamedTuple):
    """What each row reads from its origin: so many elements, with these strides."""

    shape: Shape
    strides: Shape
    dtype: DType = FLOAT32
    repeats: tuple[int, ...] = ()
    """The words that a product then reads again, with further weights."""
    compact: DType | None = None
    """The weights' dtype, if the tile widens them to twice their size: bytes to int16, or halves to float32."""

    @property
    def runs(self) -> tuple[Array, int]:
        """The offset of each stretch of adjacent elements, and their length."""
        shape, strides = merged(self.shape, self.strides)
        if strides[-1] == self.dtype.itemsize:
            return offsets(shape[:-1], strides[:-1]), shape[-1]
        return offsets(shape, strides), 1

    def runs_in_words(self) -> tuple[list[int], int]:
        """The same as a product reads them, in whole words."""
        starts, length = self.runs
        return starts.tolist(), ceil_div(length * self.dtype.itemsize, 4)


def cut_runs(starts: Sequence[int], words: int, piece: int) -> list[tuple[int, int]]:
    """Runs of so many words in pieces: the offset of each in bytes, and its words."""
    return [(start + 4 * cut, min(piece, words - cut)) for start in starts for cut in range(0, words, piece)]


class Taps(NamedTuple):
    """The tables that `Tile` describes."""

    table: Array
    passes: Array
    depth: int
    deep: bool


@lru_cache(maxsize=1024)
def taps_for(window: Window, weight_step: int = 0) -> Taps:
    """Only a product has a `weight_step`."""
    if not weight_step:
        table = offsets(window.shape, window.strides)
        return Taps(table, np.array([[0, 0], [table.nbytes, 0]], np.int64), len(table), False)
    (starts, words), most = window.runs_in_words(), CACHE_BUDGET // 2 // weight_step or 1
    deep = words >= _DEEP
    piece = ceil_div(words, ceil_div(words, most)) if deep else 1
    taps = cut_runs(starts, words, piece)
    taps += [(starts[word // words] + word % words * 4, 1) for word in window.repeats]
    table = np.array([(start, 4 * length) if deep else start for start, length in taps], np.int64)
    depths = [0, *itertools.accumulate([length for _, length in taps])]
    count = ceil_div(depths[-1], most)
    bounds = sorted({bisect.bisect_left(depths, number * depths[-1] // count) for number in range(count + 1)})
    passes = [(bound * table.strides[0], depths[bound] * weight_step) for bound in bounds]
    return Taps(table, np.array(passes, np.int64), depths[-1], deep)


def abreast_for(panels: Panels, rows: int, threads: int) -> int:
    """How many panels a product of very few rows takes at once. Memory too is faster when read at several places."""
    most = panels.each if threads == 1 else panels.each // (4 * threads)
    return max(min(SUMS_IN_FLIGHT // (rows * panels.vectors), most), 1) if panels.groups == 1 else 1


class Layer:
    """One use of the register tile. Its source and its target are whole tensors, unless said to be one panel wide."""

    def __init__(
        self,
        target: Target,
        operation: Operation,
        panels: Panels,
        window: Window,
        epilogue: Bound,
        *,
        abreast: int = 1,
        pitch: int = 0,
        group: int = 1,
        group_step: int = 0,
        panel_source: bool = False,
        panel_target: bool = False,
        own_taps: bool = False,
    ) -> None:
        self.target, self.operation, self.panels, self.epilogue = target, operation, panels.joined(abreast), epilogue
        self._pitch = pitch or panels.vectors
        word = 4 if window.compact is None else 2
        self.taps = taps_for(window, self._pitch * panels.lanes * word if operation == "product" else 0)
        self.dtype, self.group, self.compact, self._own_taps = window.dtype, group, window.compact, own_taps
        self._passes = 1 if own_taps else len(self.taps.passes) - 1
        self.height = target.tile_height(self.panels.vectors)
        source_step = 0 if panel_source or operation == "product" else window.dtype.itemsize
        target_step = 0 if panel_target else epilogue.dtype.itemsize
        self._panel_bytes = self.taps.depth * group * panels.width * word
        self.table = panel_table(self.panels, group_step, source_step, abreast * self._panel_bytes, target_step)

    @cached_property
    def closure(self) -> Closure:
        taps, epilogue, passes = self.taps, self.epilogue, self._passes
        common = {"operation": self.operation, "deep": taps.deep, "many_passes": passes > 1, "epilogue": epilogue.fused}
        # Narrow vectors leave so few multiply-adds in a turn that the loop's own instructions would show. LLVM
        # reorders longer runs of integer sums, which then spill.
        is_plain = not taps.deep or self.target.lanes >= 16 or self.panels.vectors > self._pitch
        unroll = 1 if is_plain else 4 if self.dtype == FLOAT32 else 2
        kernels = [
            microkernel(
                tile,
                Tile(taps.table, taps.passes, passes, width, epilogue.table, self._panel_bytes),
                dtype=self.dtype,
                group=self.group,
                pitch=self._pitch,
                unroll=unroll,
                compact=self.compact,
                own_taps=self._own_taps,
                **common,
                **shape,
            )
            for width, shape in self.panels.variants(self.target)
        ]
        return driver(layers.layer, layers.Layer(tuple(kernels), self.table))

    def cycles(self, rows: int) -> float:
        """Weights that few rows share cost more to fetch than to multiply by."""
        vectors = self.panels.groups * ceil_div(self.panels.columns, self.panels.lanes)
        return vectors * (self.taps.depth * self.group * max(rows / 2, 2) + rows * self.epilogue.cycles)

    def scratch(self, rows: int) -> int:
        return rows * self.panels.width * 4 if self._passes > 1 else 0

    def __str__(self) -> str:
        passes = self._passes
        shape = f"{self.panels.count} panels in tiles of {self.height}x{self.panels.width}"
        shape += "" if self.compact is None else f", weights kept as {self.compact}"
        return f"{self.dtype} {self.operation} {self.taps.depth} deep{f' in {passes} passes' * (passes > 1)}, {shape}"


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
    source_words = rows * source.shape[-1] * source.dtype.itemsize / 4
    panels_first = source_words < layer.taps.depth * panels.columns and panels.count >= schedule.threads
    down = ceil_div(rows, max(2 * CACHE_BUDGET // row_bytes, layer.height))
    if panels_first:
        across = min(panels.count, ceil_div(wanted, down))
        down = max(down, min(ceil_div(wanted, 2 * across), rows // (4 * layer.height)))
    else:
        down = max(down, min(wanted, ceil_div(rows, 4 * layer.height)))
        down = round_up(down, schedule.threads_for(cycles)) if matrices == 1 else down
        across = min(panels.count, ceil_div(wanted, min(down, ceil_div(rows, layer.height))))
    height, span = round_up(ceil_div(rows, down), layer.height), ceil_div(panels.count, across)

    ends = source.address, origins, weights, weight_matrices, target.address, target.rows()
    closure = driver(layers.grid, layers.Grid(layer.closure, *ends, rows, height, panels.count, span, panels_first))
    schedule.launch(
        closure, matrices * ceil_div(rows, height) * ceil_div(panels.count, span), cycles, layer.scratch(height)
    )
    return str(layer)
