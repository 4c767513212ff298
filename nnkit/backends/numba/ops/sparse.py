"""Launching a product in two ways. Each run samples the input, and skips its zeros if there are enough of them."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np

from nnkit.backends.numba.codegen.closures import driver, microkernel
from nnkit.backends.numba.codegen.target import Target
from nnkit.backends.numba.drivers import layers
from nnkit.backends.numba.kernels import sparse as kernels
from nnkit.backends.numba.kernels.tile import SUMS_IN_FLIGHT
from nnkit.backends.numba.ops import narrowing
from nnkit.backends.numba.ops.layers import ONE_MATRIX, cut_runs
from nnkit.backends.numba.ops.operands import depth_of, float_operands
from nnkit.backends.numba.ops.panels import Panels, panel_table, panels_for
from nnkit.backends.numba.ops.tiling import plain_axes
from nnkit.backends.numba.schedule import LONGEST_TASK, Schedule, laid_out
from nnkit.ir import Array, Node, Shape, Value
from nnkit.ir.dtypes import INT64
from nnkit.ir.formula import Formula
from nnkit.ir.primitives.movement import VIEWS
from nnkit.ir.sizes import ceil_div, round_up
from nnkit.passes.matching import is_finite

_BLOCK_BYTES = 24 << 10
"""The weights of one block. They share the first-level cache with the rows that pass by."""

_MOST_ROWS = 256
"""Of a task, whose sums wait in the second-level cache."""

_PER_WORD = {"float32": 1, "int16": 2}
_SAMPLES = 32
_LEAST_WORK = 1_000_000
_RARE_SHARE = 0.15
"""So few inputs are seldom all that is not zero, and a way that needs fewer is not worth preparing."""

# Measured costs, in multiply-adds of the dense tile.
_TERM = 1.2
"""One multiply-add that is not skipped, with a margin for the error of the sample."""
_BLOCK = 7
"""Loading and storing a sum, and the mispredicted branch that ends a block."""
_FIND = 10
"""Finding out whether an input is zero."""
_FETCH = 4
"""The part of fetching a weight that nothing hides."""


def _rectifies(formula: Formula) -> bool:
    if formula.op == "min":
        return any(map(_rectifies, formula.operands))
    return formula.op == "max" and any(term.op == "literal" and term.value == 0 for term in formula.operands)


def _is_rectified(value: Value, producers: Mapping[Value, Node]) -> bool:
    """Whether it comes from a ReLU, through nothing but steps that keep zeros."""
    while node := producers.get(value):
        last = node.attrs["body"].nodes[-1] if node.op == "group" else node
        formula = last.epilogue or last.attrs.get("formula")
        if formula and _rectifies(formula):
            return True
        scales = node.op == "elementwise" and node.attrs["formula"].ops == ("mul",)
        if not (scales or node.op in (*VIEWS, "concat", "pad")):
            return False
        value = max(node.inputs, key=lambda value: value.size)
    return False


@lru_cache(maxsize=1024)
def _blocking(target: Target, columns: int) -> tuple[Panels, Panels, int]:
    """The panels as they are packed and as they are computed, and the words of the longest block."""
    packed = panels_for(target, columns)
    count = max(packed.each // ceil_div(SUMS_IN_FLIGHT, packed.vectors), 1)
    wide = packed.joined(ceil_div(packed.each, count))
    return packed, wide, min(_BLOCK_BYTES // (4 * wide.width) // wide.lanes * wide.lanes, 64)


def _applies(target: Target, node: Node) -> bool:
    """Vectors of 128 bits would spend their time on loads."""
    (x, w, *_), depth = node.inputs, depth_of(node)
    if node.attrs.get("precision") not in _PER_WORD or node.attrs.get("groups", 1) > 1 or target.lanes < 8:
        return False
    return x.shape[-1] >= 32 and w.size == depth * w.shape[-1] and node.output.size * depth >= _LEAST_WORK


def _unpadded(node: Node) -> float:
    """The share of a convolution's taps that read its input rather than the zeros round it."""
    share = 1.0
    if any(map(any, node.attrs.get("pads", ()))):
        for axis, size in zip(plain_axes(node), node.inputs[0].shape[1:]):
            taps = axis.inputs()
            share *= max(int(np.count_nonzero((taps >= 0) & (taps < size))), 1) / taps.size
    return share


def _break_even(target: Target, node: Node, relative_cost: float) -> float:
    """The share of inputs that are not zero, below which skipping the others is faster."""
    columns, per_word = node.output.shape[-1], _PER_WORD[node.attrs["precision"]]
    _, wide, longest = _blocking(target, columns)
    block = min(longest, node.inputs[0].shape[-1] // per_word)
    overhead = _BLOCK / block + _FIND / columns + _FETCH * columns / node.output.size
    words = (relative_cost - overhead) / max(_TERM, SUMS_IN_FLIGHT / wide.vectors) / _unpadded(node)
    return words if words >= 1 else 1 - math.pow(1 - words, 1 / per_word)


def worthwhile_share(target: Target, node: Node, producers: Mapping[Value, Node], relative_cost: float = 1) -> float:
    """The break-even, if this node can skip zeros and its input may well have enough of them; else 0."""
    if not _applies(target, node):
        return 0
    share = _break_even(target, node, relative_cost)
    likely = share >= 1 or (share >= _RARE_SHARE and _is_rectified(node.inputs[0], producers))
    return share if likely and is_finite(node.inputs[1]) else 0  # a zero times an infinite weight is no zero


def skipping_zeros(schedule: Schedule, node: Node, usual: Callable[[], str], relative_cost: float = 1) -> str:
    """`usual` launches the other way, which takes `relative_cost` times as long as the dense tile would."""
    if not (share := worthwhile_share(schedule.target, node, schedule.graph.producers, relative_cost)):
        return usual()
    unpadded = _unpadded(node)
    if share >= 1:
        return _launch(schedule, node, unpadded)
    x, lanes = schedule.view(node.inputs[0]), schedule.target.lanes
    verdict, most = schedule.temporary((2,), INT64).address, int(share * _SAMPLES * lanes)
    record = kernels.Survey(x.address, _samples(x.shape, x.strides, lanes), _SAMPLES, most, verdict)
    schedule.launch(microkernel(kernels.survey, record), 1, 30 * _SAMPLES)
    with schedule.only_if(verdict):
        otherwise = usual()
    with schedule.only_if(verdict.plus(8)):
        sparse = _launch(schedule, node, share * unpadded)
    return f"if {1 - share:.0%} of the input is zero, {sparse}; else {otherwise}"


@lru_cache(maxsize=1024)
def _samples(shape: Shape, strides: Shape, lanes: int) -> Array:
    """The offsets of vectors that go evenly through the channels. The golden ratio scatters them over the rows."""
    turns = np.arange(_SAMPLES) + 0.5
    rows = (turns * (math.sqrt(5) - 1) / 2 % 1 * math.prod(shape[:-1])).astype(INT64)
    channels = (turns / _SAMPLES * (shape[-1] // lanes)).astype(INT64) * lanes
    return np.asarray(np.dot(strides, [*np.unravel_index(rows, shape[:-1]), channels]), INT64)


@lru_cache(maxsize=1024)
def _division(rows: int, wide: Panels, threads: int, fewest: int) -> tuple[int, int]:
    """The rows and panels of each of at least `fewest` tasks, which look through their own rows and weights."""

    def cost(choice: tuple[int, int]) -> float:
        height, span = choice
        turns = ceil_div(ceil_div(rows, height) * ceil_div(wide.count, span), threads)
        return (turns + 0.05) * (span * wide.width * (height + _FETCH) + _FIND * height)  # the last task ends late

    least = ceil_div(rows, _MOST_ROWS)
    heights = {ceil_div(rows, down) for down in range(least, least + 2 * threads)}
    spans = {ceil_div(wide.count, across) for across in range(min(fewest // least + 1, wide.count), wide.count + 1)}
    return min(itertools.product(sorted(heights), sorted(spans)), key=cost)


def _launch(schedule: Schedule, node: Node, share: float) -> str:
    packed, wide, longest = _blocking(schedule.target, node.output.shape[-1])
    operands = narrowing.operands if narrowing.applies(node) else float_operands
    source, window, weights, output = operands(schedule, node, packed)
    (runs, length), bound, target = window.runs_in_words(), output.bound, schedule.view(node.output)
    piece = round_up(ceil_div(length, ceil_div(length, longest)), wide.lanes)
    table = np.array(cut_runs(runs, length, piece), INT64)
    blocks, column_bytes = kernels.Blocks(table, len(table)), 4 * len(runs) * length
    step = wide.width * column_bytes
    tiles = [
        microkernel(
            kernels.sparse_tile,
            kernels.SparseTile(*blocks, width, bound.table, packed.width * column_bytes, step),
            dtype=window.dtype,
            pitch=packed.vectors,
            longest=longest,
            epilogue=bound.fused,
            **shape,
        )
        for width, shape in wide.variants(schedule.target)
    ]
    layer = driver(layers.layer, layers.Layer(tuple(tiles), panel_table(wide, 0, 0, step, bound.dtype.itemsize)))

    rows, cycles = target.size // wide.columns, share * target.size * depth_of(node) / wide.lanes / 2
    height, span = _division(rows, wide, schedule.threads_for(cycles), int(cycles // LONGEST_TASK))
    down, first = ceil_div(rows, height), microkernel(kernels.find_nonzero, blocks, dtype=window.dtype)
    ends = source.address, source.rows(), weights.address, ONE_MATRIX, target.address, target.rows()
    record = layers.Grid(layer, *ends, rows, height, wide.count, span, down < schedule.threads, first)
    scratch = laid_out(height * len(table) * 8, height * wide.width * 4)[-1]
    schedule.launch(driver(layers.grid, record), down * ceil_div(wide.count, span), cycles, scratch)
    return f"{window.dtype} product that skips zeros, in {len(table)} blocks and {wide.count} panels of {wide.width}"
