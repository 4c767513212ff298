"""Softmax, normalisation and reductions."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from nnkit.backends.numba.codegen.closures import microkernel
from nnkit.backends.numba.kernels import rows as kernels
from nnkit.backends.numba.kernels.tile import Operation
from nnkit.backends.numba.ops.elementwise import apply_formula, copy, launch_blocks
from nnkit.backends.numba.ops.formulas import UNCHANGED, Bound, bind, bits, extras, scaled
from nnkit.backends.numba.ops.layers import Layer, Window, launch_grid
from nnkit.backends.numba.ops.panels import panels_for
from nnkit.backends.numba.ops.table import adjacent_columns, lowers, only_dense, only_float32
from nnkit.backends.numba.schedule import Schedule
from nnkit.backends.numba.views import View
from nnkit.ir import Node, Shape, Value
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.formula import arg, cast
from nnkit.ir.sizes import ceil_div

_LONGEST_SUM = 256
"""More rows than this are combined in stages, which keeps rounding errors small and gives threads work."""

_SHORT_ROW, _MANY_ROWS = 4, 40
"""So many rows this short are turned first, so that each gets a lane."""


def _launch_rows(
    schedule: Schedule,
    kernel: Callable[..., None],
    source: View,
    target: View,
    cycles: float,
    record: tuple[Any, ...] = (0,),
    **settings: Any,
) -> str:
    """`cycles` are for one vector, and `record` has the last fields of `Rows`."""
    rows, length = source.rows(), source.shape[-1]
    closure = microkernel(
        kernel, kernels.Rows(source.address, rows, target.address, target.rows(), length, *record), **settings
    )
    launch_blocks(schedule, closure, len(rows), 1, len(rows) * (40 + cycles * ceil_div(length, schedule.target.lanes)))
    return f"{len(rows)} rows of {length}"


def _row_start(node: Node) -> int:
    """The first of the axes that make a row."""
    return int(node.attrs["axis"] if "axis" in node.attrs else min(node.attrs["axes"], default=node.output.rank))


def _needs_rows(node: Node) -> str | None:
    shape, start = node.output.shape, _row_start(node)
    axes = node.attrs.get("axes", (start,))
    if any(size != 1 and axis not in axes for axis, size in enumerate(shape[start:], start)):
        return f"its {node.op} works only along the last axes"
    if any(extra.shape[start:] != shape[start:] and math.prod(extra.shape[start:]) != 1 for extra in node.extras):
        return "its epilogue cannot broadcast along part of a row"
    return only_float32(node)


def _keeps_rows(node: Node, value: Value, strides: Shape) -> bool:
    return _row_start(node) == value.rank - 1 and adjacent_columns(node, value, strides)


@lowers("softmax", "log_softmax", refuses=_needs_rows, strides=_keeps_rows)
def _softmax(schedule: Schedule, node: Node) -> str:
    source, target = (schedule.view(value).flattened(_row_start(node)) for value in (node.inputs[0], node.output))
    return _launch_rows(schedule, kernels.softmax if node.op == "softmax" else kernels.log_softmax, source, target, 14)


@lowers("normalize", refuses=_needs_rows, strides=_keeps_rows, epilogue=True)
def _normalize(schedule: Schedule, node: Node) -> str:
    views = schedule.view(node.inputs[0]), schedule.view(node.output), *extras(schedule, node)
    source, target, *operands = (view.flattened(_row_start(node)) for view in views)
    bound = bind(node.epilogue or UNCHANGED, operands)
    record = bound.table, bits(node.attrs["epsilon"], FLOAT32)
    settings = {"center": node.attrs["center"], "epilogue": bound.fused}
    return _launch_rows(schedule, kernels.normalize, source, target, 8 + bound.cycles, record, **settings)


def _refuses_reduce(node: Node) -> str | None:
    x = node.inputs[0]
    if node.extras:
        return "the epilogue of its reduce reads no other tensor"
    floats_hold_it = node.attrs["kind"] in ("max", "min") and x.dtype.kind in "iu" and x.dtype.itemsize <= 2
    return None if floats_hold_it and x.size else only_float32(node)


@lowers("reduce", refuses=_refuses_reduce, strides=only_dense, epilogue=True)
def _reduce(schedule: Schedule, node: Node) -> str:
    """Takes one run of neighbouring axes at a time, from the last."""
    x, kind = node.inputs[0], node.attrs["kind"]
    formula = node.epilogue or UNCHANGED
    if kind == "mean":
        kind, formula = "sum", formula.substitute([scaled("div", x.size // node.output.size)])
    axes = [(axis in node.attrs["axes"], size) for axis, size in enumerate(x.shape) if size != 1]
    runs = [(reduced, math.prod(size for _, size in run)) for reduced, run in itertools.groupby(axes, lambda a: a[0])]
    source, inner, left = schedule.view(x), 1, x.size // node.output.size
    if x.dtype != FLOAT32:
        apply_formula(schedule, cast(arg(0, x.dtype), FLOAT32), [source], source := schedule.temporary(x.shape))
        formula = (node.epilogue or arg(0, x.dtype)).substitute([cast(UNCHANGED, x.dtype)])
    for reduced, size in reversed(runs if left > 1 else [(True, 1)]):
        if reduced:
            left //= size
            shape = source.size // (size * inner), inner
            target = schedule.temporary(shape) if left > 1 else schedule.view(node.output).reshaped(*shape)
            _combine(
                schedule, kind, source.reshaped(shape[0], size, inner), bind(UNCHANGED if left > 1 else formula), target
            )
            source = target
        else:
            inner *= size
    return f"{kind} of {x.size // node.output.size} elements for each result"


def _combine(schedule: Schedule, kind: Operation, source: View, bound: Bound, target: View) -> None:
    """[outer, count, inner] to [outer, inner]."""
    outer, count, inner = source.shape
    if inner == 1 and count <= _SHORT_ROW and outer >= _MANY_ROWS:
        copy(schedule, source.transposed((2, 1, 0)), turned := schedule.temporary((1, count, outer)))
        return _combine(schedule, kind, turned, bound, target.reshaped(1, outer))
    if inner == 1:
        rows = source.reshaped(outer, count)
        _launch_rows(schedule, kernels.reduce, rows, target, 3, (bound.table,), kind=kind, epilogue=bound.fused)
        return

    def launch(source: View, bound: Bound, target: View) -> None:
        window = Window(source.shape[-2:-1], source.strides[-2:-1])
        layer = Layer(schedule.target, kind, panels_for(schedule.target, inner), window, bound)
        launch_grid(schedule, layer, source.cut(len(source.shape) - 2, 0, 1), 0, target)

    if count <= _LONGEST_SUM:
        return launch(source, bound, target)
    size = _LONGEST_SUM // 4
    whole = count // size
    partial = schedule.temporary((outer, ceil_div(count, size), inner))
    launch(source.cut(1, 0, whole * size).split(1, size), bind(UNCHANGED), partial.cut(1, 0, whole))
    if count % size:
        launch(source.cut(1, whole * size, count), bind(UNCHANGED), partial.cut(1, whole, whole + 1))
    _combine(schedule, kind, partial, bound, target)
