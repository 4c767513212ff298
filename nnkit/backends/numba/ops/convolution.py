"""Choosing how to run a convolution."""

from functools import partial

from nnkit.backends.numba.ops import integer
from nnkit.backends.numba.ops.direct import launch_product
from nnkit.backends.numba.ops.sparse import skipping_zeros
from nnkit.backends.numba.ops.table import adjacent_columns, lowers
from nnkit.backends.numba.ops.tiling import tiling_for
from nnkit.backends.numba.ops.windows import is_depthwise, slide
from nnkit.backends.numba.ops.winograd import exact_tiling, winograd
from nnkit.backends.numba.schedule import Schedule
from nnkit.ir import Node, Shape, Value

_FEW_CHANNELS = 8
"""Up to this many channels are read from separate planes faster than they could be interleaved first."""


def is_direct(node: Node) -> bool:
    return not is_depthwise(node) and (integer.applies(node) or not tiling_for(node))


def _takes_strides(node: Node, value: Value, strides: Shape) -> bool:
    if value is node.inputs[1]:
        return False
    in_float32 = node.attrs.get("precision") == "float32" and is_direct(node)
    if value is node.inputs[0] and value not in node.extras and value.shape[-1] <= _FEW_CHANNELS and in_float32:
        return True
    return adjacent_columns(node, value, strides) and min(strides) >= 0  # to Winograd, a negative offset is padding


@lowers("integer_conv", refuses=integer.refusal, strides=_takes_strides, epilogue=True)
@lowers("conv", strides=_takes_strides, epilogue=True)
def _conv(schedule: Schedule, node: Node) -> str:
    if is_depthwise(node):
        return slide(schedule, node)
    if integer.applies(node):
        tiling = exact_tiling(schedule, node)
        return winograd(schedule, node, tiling) if tiling else launch_product(schedule, node)
    if not (tiling := tiling_for(node)):
        return launch_product(schedule, node)
    transformed = partial(winograd, schedule, node, tiling)
    if node.attrs["algorithm"] == "winograd":
        return transformed()
    return skipping_zeros(schedule, node, transformed, tiling.relative_cost(*node.inputs[1].shape[-2:]))
