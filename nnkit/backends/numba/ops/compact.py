"""Keeping float32 weights in two bytes where that loses nothing, as when a model was trained or saved in halves.

A product of a few rows spends its time waiting for its weights, so it then runs up to twice as fast.
"""

import numpy as np

from nnkit.backends.numba.ops.formulas import following
from nnkit.backends.numba.ops.operands import Operands, depth_of, float_source, origins_in, window_in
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


def operands(schedule: Schedule, node: Node, panels: Panels) -> Operands | None:
    w, depth = node.inputs[1], depth_of(node)
    rows = node.output.size * depth // w.size
    if not w.constant or w.nbytes < _LEAST_BYTES or rows > _FEW_ROWS:
        return None
    dtype = w.derive("halves", lambda: _in_halves(w.data))
    if dtype is None or (dtype == FLOAT16 and not schedule.target.has_float16):
        return None
    weights = packed_constant(
        w, panels, (depth, dtype), lambda array: array.astype(dtype).view(np.uint16).reshape(-1, depth, w.shape[-1])
    )
    x = float_source(schedule, node)
    return Operands(origins_in(x, node), window_in(x, node)._replace(compact=dtype), weights, following(schedule, node))
