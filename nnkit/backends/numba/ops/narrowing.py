"""Float products in int16 or bfloat16, which multiply twice as many values an instruction and halve the weights.

The rows are rounded into a dense temporary first, so a convolution becomes a plain matrix product.
"""

import numpy as np

from nnkit.backends.numba.codegen.closures import microkernel
from nnkit.backends.numba.kernels.dots import INT16
from nnkit.backends.numba.kernels.narrowing import Narrow, narrow
from nnkit.backends.numba.ops.elementwise import launch_blocks
from nnkit.backends.numba.ops.formulas import Expression, following
from nnkit.backends.numba.ops.layers import Window
from nnkit.backends.numba.ops.operands import FEW_CHANNELS, Operands, depth_of, float_source, origins_in, window_in
from nnkit.backends.numba.ops.panels import Panels, as_words, packed_constant
from nnkit.backends.numba.schedule import Schedule
from nnkit.backends.numba.views import View
from nnkit.ir import Array, Node
from nnkit.ir.dtypes import BFLOAT16, FLOAT32, INT32
from nnkit.ir.formula import apply, arg, cast
from nnkit.ir.precision import int16_steps
from nnkit.ir.sizes import ceil_div
from nnkit.passes.matching import is_finite

PRECISIONS = {"int16": INT16, "bfloat16": BFLOAT16}

_SCALED = apply("mul", apply("mul", cast(arg(0, INT32), FLOAT32), arg(1, FLOAT32)), arg(2, FLOAT32))


def applies(node: Node) -> bool:
    """Other products stay in float32, which for them is faster as well as more exact."""
    w = node.inputs[1]
    if node.attrs["precision"] == "float32" or node.attrs.get("groups", 1) > 1 or not w.constant:
        return False
    if (node.attrs["precision"], node.attrs.get("algorithm")) == ("int16", "auto") and w.shape[-2] <= FEW_CHANNELS:
        return False
    is_one_matrix = w.size == depth_of(node) * w.shape[-1]
    return is_one_matrix and is_finite(w)


def operands(schedule: Schedule, node: Node, panels: Panels) -> Operands:
    w, precision, depth = node.inputs[1], node.attrs["precision"], depth_of(node)
    x = float_source(schedule, node)
    origins, (runs, length) = origins_in(x, node), window_in(x, node).runs
    rows = schedule.temporary((*origins.shape[:-1], depth + depth % 2), PRECISIONS[precision])
    steps = schedule.temporary((*origins.shape[:-1], 1))
    record = Narrow(x.address, origins.rows(), runs, len(runs), length, rows.address, rows.strides[-2], steps.address)
    cycles = steps.size * (12 + len(runs) * (4 + 3 * ceil_div(length, panels.lanes)))
    launch_blocks(schedule, microkernel(narrow, record, precision=precision), steps.size, 1, cycles)

    def column_steps() -> Array:
        return w.derive("int16 steps", lambda: int16_steps(w.data.reshape(depth, -1), 0))

    def rounded(weights: Array) -> Array:
        matrix = weights.reshape(1, depth, -1)
        return as_words((np.rint(matrix / column_steps()) if precision == "int16" else matrix).astype(rows.dtype))

    output = following(schedule, node)
    if precision == "int16":
        views = [view.broadcast(node.output.shape) for view in (steps, View.of(column_steps()))]
        output = Expression(_SCALED, tuple(views)).then(output)
    return Operands(rows, Window((depth,), (2,), rows.dtype), packed_constant(w, panels, precision, rounded), output)
