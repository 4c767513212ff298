"""Matrix products."""

from nnkit.backends.numba.ops.formulas import epilogue
from nnkit.backends.numba.ops.layers import ONE_MATRIX, Layer, launch_grid
from nnkit.backends.numba.ops.panels import packed, panels_for
from nnkit.backends.numba.ops.table import adjacent_columns, lowers
from nnkit.backends.numba.schedule import Schedule
from nnkit.ir import Node, Shape, Value


def _takes_strides(node: Node, value: Value, strides: Shape) -> bool:
    only_packed = value is node.inputs[1] and node.inputs.count(value) == 1
    return only_packed or adjacent_columns(node, value, strides)


@lowers("matmul", strides=_takes_strides, epilogue=True)
def _matmul(schedule: Schedule, node: Node) -> str:
    a, b = node.operands
    (*batch, rows, columns), depth = node.output.shape, a.shape[-1]
    panels = panels_for(schedule.target, columns)
    weights = packed(schedule, b, depth, panels)
    matrices = ONE_MATRIX
    if weights.shape[0] > 1:
        size = weights.size // weights.shape[0]
        matrices = weights.reshaped(*b.shape[:-2], size).broadcast((*batch, size)).rows()
    layer = Layer(schedule.target, "product", panels, ((depth,), (4,)), epilogue(schedule, node))
    source = schedule.view(a).broadcast((*batch, rows, depth))
    return launch_grid(schedule, layer, source, weights.address, schedule.view(node.output), matrices)
