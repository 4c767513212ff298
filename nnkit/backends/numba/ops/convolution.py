"""Choosing how to run a convolution."""

from functools import partial

from nnkit.backends.numba.ops import integer, narrowing
from nnkit.backends.numba.ops.direct import launch_product
from nnkit.backends.numba.ops.formulas import bind, following
from nnkit.backends.numba.ops.layers import launch_grid
from nnkit.backends.numba.ops.operands import FEW_CHANNELS, float_source, origins_in, window_in
from nnkit.backends.numba.ops.sparse import skipping_zeros
from nnkit.backends.numba.ops.table import adjacent_columns, lowers
from nnkit.backends.numba.ops.tiling import cost_beside_direct, tiling_for
from nnkit.backends.numba.ops.unpacked import ByColumns
from nnkit.backends.numba.ops.windows import is_depthwise, slide
from nnkit.backends.numba.ops.winograd import exact_tiling, winograd
from nnkit.backends.numba.schedule import Schedule
from nnkit.ir import Node, Shape, Value


def _has_one_output(node: Node) -> bool:
    """The register tile would use one lane of each vector.

    A filter over few channels stays with it all the same. Its stop band is rounding noise, which a logarithm then
    magnifies, and only sums in the order of the taps give the noise that other runtimes give.
    """
    (*_, channels, outputs), attrs = node.inputs[1].shape, node.attrs
    if outputs != 1 or attrs.get("precision") != "float32" or attrs["algorithm"] == "winograd":
        return False
    return min(channels, node.output.shape[-2]) >= FEW_CHANNELS


def _by_windows(schedule: Schedule, node: Node) -> str:
    """Each line of the output is the product of the weights, as one row, and that line's windows."""
    x, w = float_source(schedule, node), schedule.view(node.inputs[1])
    (formula, extras), origins = following(schedule, node), origins_in(x, node)
    target, *operands = (view.without_last() for view in (schedule.view(node.output), *extras))
    layer = ByColumns(
        schedule.target, target.shape[-1], origins.strides[-2], window_in(x, node), bind(formula, operands)
    )
    weights = w.reshaped(w.size).broadcast((*target.shape[:-1], w.size))
    return launch_grid(schedule, layer, weights, x.address, target, origins.rows(-2))


def is_direct(node: Node) -> bool:
    if _has_one_output(node):
        return False
    return not is_depthwise(node) and (integer.applies(node) or not tiling_for(node))


def _takes_strides(node: Node, value: Value, strides: Shape) -> bool:
    if value is node.inputs[1]:
        return False
    if _has_one_output(node) and value is node.output:
        return strides[-2] == 1
    in_float32 = node.op == "conv" and not narrowing.applies(node) and is_direct(node)
    if value is node.inputs[0] and value not in node.extras and value.shape[-1] <= FEW_CHANNELS and in_float32:
        return True
    return adjacent_columns(node, value, strides) and min(strides) >= 0  # to Winograd, a negative offset is padding


@lowers("integer_conv", refuses=integer.refusal, strides=_takes_strides, epilogue=True)
@lowers("conv", strides=_takes_strides, epilogue=True)
def _conv(schedule: Schedule, node: Node) -> str:
    if is_depthwise(node):
        return slide(schedule, node)
    if _has_one_output(node):
        return _by_windows(schedule, node)
    if integer.applies(node):
        tiling = exact_tiling(schedule, node)
        return winograd(schedule, node, tiling) if tiling else launch_product(schedule, node)
    if not (tiling := tiling_for(node)):
        return launch_product(schedule, node)
    transformed = partial(winograd, schedule, node, tiling)
    if node.attrs["algorithm"] == "winograd":
        return transformed()
    return skipping_zeros(schedule, node, transformed, cost_beside_direct(node, tiling))
