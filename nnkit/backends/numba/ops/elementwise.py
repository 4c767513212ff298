"""Elementwise formulas, and with them every op that only copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.backends.numba.codegen.closures import Closure, driver, microkernel
from nnkit.backends.numba.drivers.blocks import Blocks, Transposes, blocks, transposes
from nnkit.backends.numba.kernels.movement import Steps, transpose, weave
from nnkit.backends.numba.kernels.rows import Map, elementwise
from nnkit.backends.numba.ops.formulas import bind, formula_refusal
from nnkit.backends.numba.ops.table import any_strides, lowers
from nnkit.backends.numba.schedule import Schedule
from nnkit.backends.numba.views import View, merged
from nnkit.ir import DType, Node, Shape, Value
from nnkit.ir.dtypes import STRING
from nnkit.ir.formula import Formula, arg, literal
from nnkit.ir.sizes import ceil_div, round_up
from nnkit.ir.windows import Pads

_SQUARE = 64
"""The side of the blocks in which a transpose goes through memory."""

_MOST_WAYS = 4


def launch_blocks(schedule: Schedule, kernel: Closure, rows: int, columns: int, cycles: float, unit: int = 1) -> None:
    """Shares `kernel(first row, last row, first column, last column)` out. Columns are cut at multiples of `unit`."""
    tasks = schedule.tasks_for(cycles)
    height, width = ceil_div(rows, tasks), round_up(ceil_div(columns, ceil_div(tasks, rows)), unit)
    closure = driver(blocks, Blocks(kernel, rows, columns, height, width))
    schedule.launch(closure, ceil_div(rows, height) * ceil_div(columns, width), cycles)


def _simplest(views: Sequence[View]) -> list[View]:
    """The same views with the fewest axes, in the order in which the first lies in memory."""
    order = sorted(range(len(views[0].shape)), key=lambda axis: -abs(views[0].strides[axis]))
    shape, *strides = merged([views[0].shape[axis] for axis in order], *[[v.strides[a] for a in order] for v in views])
    return [View(view.address, view.dtype, shape, steps) for view, steps in zip(views, strides)]


def apply_formula(schedule: Schedule, formula: Formula, operands: Sequence[View], target: View) -> str:
    target, *operands = _simplest([target, *[view.broadcast(target.shape) for view in operands]])
    bound, rows, columns = bind(formula, operands, given=0), target.rows(), target.shape[-1]
    strided = columns > 1 and target.strides[-1] != target.dtype.itemsize
    record = Map(target.address, rows, target.strides[-1], bound.table)
    kernel = microkernel(elementwise, record, formula=bound.fused, strided=strided)
    cycles = len(rows) * (ceil_div(columns, schedule.target.lanes) * (bound.cycles + 2) + 4)
    launch_blocks(schedule, kernel, len(rows), columns, cycles, unit=64)
    return f"{formula} on {len(rows)} rows of {columns}"


def as_bits(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def copy(schedule: Schedule, source: View, target: View) -> str:
    if not target.size:
        return ""
    dtype = as_bits(target.dtype)
    target, source = _simplest([target._replace(dtype=dtype), source._replace(dtype=dtype)])
    item = dtype.itemsize
    in_rows = source.strides[-1] == item or (source.strides[-1] == 0 and source.shape[-1] > _MOST_WAYS)
    if target.strides[-1] != item or in_rows or item not in source.strides:
        apply_formula(schedule, arg(0, dtype), [source], target)
        return "copy"
    rank, across = len(source.shape), source.strides.index(item)
    order = [*(axis for axis in range(rank - 1) if axis != across), rank - 1, across]
    source, target = source.transposed(order), target.transposed(order)
    rows, columns = source.shape[-2:]
    steps = Steps(source.strides[-2], target.strides[-1])
    ends = source.address, source.rows(-2), steps.source, target.address, target.rows(-2), steps.target
    if rows <= _MOST_WAYS and steps.target == item * rows:
        turn, side = microkernel(weave, steps, dtype=dtype, ways=rows, apart=False), _SQUARE**2
    elif columns <= _MOST_WAYS and steps.source == item * columns:
        turn, side = microkernel(weave, steps, dtype=dtype, ways=columns, apart=True), _SQUARE**2
    else:
        turn, side = microkernel(transpose, steps, dtype=dtype), _SQUARE
    kernel = driver(transposes, Transposes(turn, *ends, rows, columns, side, item))
    squares = ceil_div(rows, side) * ceil_div(columns, side)
    launch_blocks(schedule, kernel, source.size // (rows * columns), squares, source.size / 2)
    return "transpose in registers"


def inside_border(schedule: Schedule, target: View, pads: Pads, value: Any) -> View:
    """Fills the border with a number, or with the one element of a view, and returns what is left."""
    dtype = as_bits(target.dtype)
    if isinstance(value, View):
        filler, operands = arg(0, dtype), [value._replace(dtype=dtype)]
    else:
        filler, operands = literal(np.full((), value, target.dtype).view(dtype), dtype), []
    for axis, (low, high) in enumerate(pads):
        end = target.shape[axis]
        for border in (target.cut(axis, 0, low), target.cut(axis, end - high, end)):
            if border.size:
                apply_formula(schedule, filler, operands, border._replace(dtype=dtype))
        target = target.cut(axis, low, end - high)
    return target


def _keeps_vectors(node: Node, value: Value, strides: Shape) -> bool:
    """Loading elements one by one is slower than a transpose followed by loading vectors."""
    inner = next((stride for size, stride in zip(value.shape[::-1], strides[::-1]) if size != 1), 1)
    return inner in (0, 1) or 1 not in [stride for size, stride in zip(value.shape, strides) if size != 1]


def _with_long_rows(value: Value, shape: Shape) -> View | None:
    """A constant for a few channels, such as a picture's, repeated for a row of pixels so that it fills the vectors."""
    if not (value.constant and len(shape) > 1 and 1 < value.size == value.shape[-1] < 16 and shape[-2] <= 4096):
        return None
    return View.of(np.tile(value.data, (shape[-2], 1)))


@lowers("elementwise", refuses=lambda node: formula_refusal(node.attrs["formula"]), strides=_keeps_vectors)
def _elementwise(schedule: Schedule, node: Node) -> str:
    operands = [_with_long_rows(value, node.output.shape) or schedule.view(value) for value in node.inputs]
    return apply_formula(schedule, node.attrs["formula"], operands, schedule.view(node.output))


def cannot_copy(node: Node) -> str | None:
    dtype = node.output.dtype
    return f"it cannot move elements of {dtype}" if dtype == STRING or dtype.itemsize > 8 else None


@lowers("transpose", "slice", "broadcast", refuses=cannot_copy, strides=any_strides)
def _view(schedule: Schedule, node: Node) -> str:
    source, shape = schedule.view(node.inputs[0]), node.output.shape
    if node.op == "slice":
        pairs = list(zip(node.attrs["ranges"], source.strides))
        start = source.address.plus(sum(picked.start * stride for picked, stride in pairs))
        source = View(start, source.dtype, shape, tuple([picked.step * stride for picked, stride in pairs]))
    source = source.transposed(node.attrs["perm"]) if node.op == "transpose" else source.broadcast(shape)
    return copy(schedule, source, schedule.view(node.output))


@lowers("reshape", refuses=cannot_copy, strides=any_strides)
def _reshape(schedule: Schedule, node: Node) -> str:
    source, target = schedule.view(node.inputs[0]), schedule.view(node.output)
    if target.is_dense:
        return copy(schedule, source, target.reshaped(*source.shape))
    if not source.is_dense:
        copy(schedule, source, source := schedule.temporary(source.shape, source.dtype))
    return copy(schedule, source.reshaped(*target.shape), target)


@lowers("concat", refuses=cannot_copy, strides=any_strides)
def _concat(schedule: Schedule, node: Node) -> str:
    target, axis, start = schedule.view(node.output), node.attrs["axis"], 0
    place = schedule.memory.locate(node.output)
    for position, value in enumerate(node.inputs):
        stop = start + value.shape[axis]
        if value.constant or schedule.memory.locate(value) != place.window(node, position):
            copy(schedule, schedule.view(value), target.cut(axis, start, stop))
        start = stop
    return "copy of the parts that were not written in place"


@lowers("pad", refuses=cannot_copy, strides=any_strides)
def _pad(schedule: Schedule, node: Node) -> str:
    inside = inside_border(schedule, schedule.view(node.output), node.attrs["pads"], node.attrs["value"])
    copy(schedule, schedule.view(node.inputs[0]), inside)
    return "fill and copy"
