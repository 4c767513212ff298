"""Keeping float32 weights in two bytes where that loses nothing, as when a model was trained or saved in halves.

A product of a few rows spends its time waiting for its weights, so it then runs up to twice as fast.
"""

import numpy as np

from nnkit.backends.numba.ops.formulas import following
from nnkit.backends.numba.ops.operands import Operands, depth_of, float_operands, float_source, origins_in, window_in
from nnkit.backends.numba.ops.panels import Panels, packed_constant
from nnkit.backends.numba.schedule import Schedule
from nnkit.ir import Array, DType, Node
from nnkit.ir.dtypes import BFLOAT16, FLOAT16

_FEW_ROWS = 12
_LEAST_BYTES = 128 << 10
_SAMPLE = 256


def _in_halves(weights: Array) -> DType | None:
    def holds(dtype: DType, part: Array) -> bool:
        with np.errstate(all="ignore"):
            return bool((part.astype(dtype) == part).all())

    return next((d for d in (BFLOAT16, FLOAT16) if holds(d, weights.flat[:_SAMPLE]) and holds(d, weights)), None)


def _compact_dtype(schedule: Schedule, node: Node) -> DType | None:
    w = node.inputs[1]
    if not w.constant or w.nbytes < _LEAST_BYTES or node.output.size * depth_of(node) > _FEW_ROWS * w.size:
        return None
    dtype = w.derive("halves", lambda: _in_halves(w.data))
    return None if dtype == FLOAT16 and not schedule.target.has_float16 else dtype


def operands(schedule: Schedule, node: Node, panels: Panels) -> Operands:
    """`float_operands`, with compact weights where that pays."""
    if (dtype := _compact_dtype(schedule, node)) is None:
        return float_operands(schedule, node, panels)
    w, depth = node.inputs[1], depth_of(node)
    weights = packed_constant(
        w, panels, (depth, dtype), lambda array: array.astype(dtype).view(np.uint16).reshape(-1, depth, w.shape[-1])
    )
    x = float_source(schedule, node)
    return Operands(origins_in(x, node), window_in(x, node)._replace(compact=dtype), weights, following(schedule, node))
