"""Matrix products and direct convolutions, in every arithmetic."""

import math
from functools import partial
from typing import NamedTuple

from nnkit.backends.numba.ops import compact, integer, narrowing
from nnkit.backends.numba.ops.formulas import Expression, bind, epilogue
from nnkit.backends.numba.ops.layers import ONE_MATRIX, Layer, abreast_for, launch_grid
from nnkit.backends.numba.ops.operands import origins_in
from nnkit.backends.numba.ops.panels import panels_for
from nnkit.backends.numba.ops.requantisation import shortened
from nnkit.backends.numba.ops.sparse import skipping_zeros
from nnkit.backends.numba.ops.table import adjacent_columns, lowers
from nnkit.backends.numba.ops.unpacked import by_columns
from nnkit.backends.numba.schedule import Schedule
from nnkit.backends.numba.views import View
from nnkit.ir import Node, Shape, Value


class Direct(NamedTuple):
    layer: Layer
    origins: View
    weights: View


def direct(schedule: Schedule, node: Node, into_band: Expression | None = None) -> Direct:
    """With `into_band`, the layer writes that function of its results to a band that is one panel wide."""
    groups = node.attrs.get("groups", 1)
    panels = panels_for(schedule.target, node.output.shape[-1] // groups, groups)
    if integer.applies(node):
        origins, window, weights, output = integer.operands(schedule, node, panels)
    elif narrowing.applies(node):
        origins, window, weights, output = narrowing.operands(schedule, node, panels)
    else:
        origins, window, weights, output = compact.operands(schedule, node, panels)
    formula, operands = output.then(into_band) if into_band else output
    rows = node.output.size // node.output.shape[-1]
    threads = schedule.threads_for(weights.size / panels.lanes * 2)
    layer = Layer(
        schedule.target,
        "product",
        panels,
        window,
        bind(shortened(formula) if integer.applies(node) else formula, operands),
        abreast=1 if into_band else abreast_for(panels, rows, threads),
        group_step=origins.shape[-1] // groups * origins.strides[-1],
        panel_target=into_band is not None,
    )
    return Direct(layer, origins, weights)


def _takes_strides(node: Node, value: Value, strides: Shape) -> bool:
    only_packed = value is node.inputs[1] and node.inputs.count(value) == 1
    return only_packed or adjacent_columns(node, value, strides)


def _launch_unpacked(schedule: Schedule, node: Node) -> str | None:
    if node.op != "matmul" or node.inputs[1].constant:
        return None
    (x, w), target = map(schedule.view, node.operands), schedule.view(node.output)
    rows = math.prod(target.shape[:-1]) // math.prod(w.shape[:-2])
    w = w.broadcast((*target.shape[:-2], *w.shape[-2:]))
    layer = by_columns(schedule.target, rows, w, epilogue(schedule, node))
    return launch_grid(schedule, layer, origins_in(x, node), w.address, target, w.rows(-2)) if layer else None


def launch_direct(schedule: Schedule, node: Node) -> str:
    if words := _launch_unpacked(schedule, node):
        return words
    layer, origins, weights = direct(schedule, node)
    matrices = ONE_MATRIX
    if weights.shape[0] > 1:
        size = weights.size // weights.shape[0]
        matrices = weights.reshaped(*node.inputs[1].shape[:-2], size).broadcast((*origins.shape[:-2], size)).rows()
    return launch_grid(schedule, layer, origins, weights.address, schedule.view(node.output), matrices)


@lowers("integer_matmul", refuses=integer.refusal, strides=_takes_strides, epilogue=True)
@lowers("matmul", strides=_takes_strides, epilogue=True)
def launch_product(schedule: Schedule, node: Node) -> str:
    return skipping_zeros(schedule, node, partial(launch_direct, schedule, node))
