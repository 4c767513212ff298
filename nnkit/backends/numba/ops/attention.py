"""Attention as one launch."""

from collections.abc import Sequence

from nnkit.backends.numba.codegen.closures import Closure, driver, microkernel
from nnkit.backends.numba.drivers.attention import NOTES, Attention, attention
from nnkit.backends.numba.kernels.masks import MOST_GAIN, Mask, Operand, check_tame, visible
from nnkit.backends.numba.kernels.movement import Steps, copy, transpose
from nnkit.backends.numba.kernels.rows import Scores, softmax_in_place
from nnkit.backends.numba.ops.formulas import UNCHANGED, bind, epilogue, scaled
from nnkit.backends.numba.ops.layers import Layer, Window
from nnkit.backends.numba.ops.panels import Panels, panels_for
from nnkit.backends.numba.ops.table import lowers
from nnkit.backends.numba.ops.unpacked import by_columns, by_rows
from nnkit.backends.numba.schedule import Schedule, laid_out
from nnkit.backends.numba.views import View, offsets
from nnkit.ir import Node
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.formula import Formula, apply, arg, literal
from nnkit.ir.sizes import ceil_div, round_up

_CHUNK = 24
"""Queries at a time: whole tiles at every tile height."""


def _masked_scores(node: Node) -> Formula:
    scores, floor = scaled("mul", node.attrs["scale"]), node.attrs["floor"]
    for position in range(1, len(node.operands) - 2):
        mask = arg(position, FLOAT32)
        scores = apply("add", scores, mask)
        if floor is not None:
            scores = apply("where", apply("le", mask, literal(floor, FLOAT32)), mask, scores)
    return scores


def _may_skip(node: Node, masks: Sequence[View]) -> bool:
    """Whether to look for keys that the mask hides: the future of a decoder, padding, or all beyond a window."""
    (*_, length, depth), keys = node.inputs[0].shape, node.inputs[1].shape[2]
    is_plain = len(masks) == 1 and masks[0].strides[-1] == 4 and abs(node.attrs["scale"]) * depth < MOST_GAIN
    return is_plain and min(length, keys) > 2 * _CHUNK


def _checker(x: View) -> Closure:
    """For the rows of one head."""
    return microkernel(check_tame, Operand(offsets(x.shape[2:3], x.strides[2:3]), x.shape[3]))


@lowers("attention", epilogue=True)
def _attention(schedule: Schedule, node: Node) -> str:
    q, k, v, *masks = map(schedule.view, node.operands)
    (batch, heads, keys, depth), target = k.shape, schedule.view(node.output)
    length = q.shape[1] // heads * q.shape[2]  # the heads that share keys count as one with more queries

    # Scores are computed in whole panels, so that every number of keys has the same kernel.
    lanes, vectors = schedule.target.lanes, schedule.target.widest_tile
    key_panels = Panels(1, round_up(keys, lanes * vectors), ceil_div(keys, lanes * vectors), vectors, lanes)
    value_panels = panels_for(schedule.target, v.shape[3])
    row_step = (key_panels.columns | 16) * 4
    masks = [mask.broadcast((*q.shape[:3], keys)) for mask in masks]
    bound = bind(_masked_scores(node), masks)
    raw, finished = bind(UNCHANGED), epilogue(schedule, node)

    pack_keys: Closure | int = 0
    if not (score := by_columns(schedule.target, length, k.transposed((0, 1, 3, 2)), raw)):
        pack_keys = microkernel(transpose, Steps(k.strides[2], key_panels.width * 4))
        score = Layer(schedule.target, "product", key_panels, Window((depth,), (4,)), raw)
    pack_values: Closure | int = 0
    skips = False
    if not (mix := by_rows(schedule.target, length, v, finished)):
        skips = bool(pack_keys) and _may_skip(node, masks)
        pack_values = microkernel(copy, Steps(v.strides[2], value_panels.width * 4), itemsize=4)
        mix = Layer(schedule.target, "product", value_panels, Window((keys,), (4,)), finished, own_taps=skips)

    cycles = batch * heads * (score.cycles(length) + mix.cycles(length) + (14 * length + depth * 8) * keys / lanes)
    blocks = ceil_div(ceil_div(schedule.tasks_for(cycles), 4), batch * heads)
    height = round_up(ceil_div(length, blocks), _CHUNK)
    areas = laid_out(
        key_panels.columns * depth * 4 * bool(pack_keys),
        value_panels.count * value_panels.width * keys * 4 * bool(pack_values),
        _CHUNK * row_step,
        NOTES + max(score.scratch(_CHUNK), mix.scratch(_CHUNK)),
    )
    record = Attention(
        pack_keys=pack_keys,
        pack_values=pack_values,
        score=score.closure,
        softmax=microkernel(
            softmax_in_place,
            Scores(row_step, bound.table),
            prologue=bound.fused,
            nan_to_zero=node.attrs["nan_to_zero"],
        ),
        mix=mix.closure,
        visible=microkernel(visible, Mask(masks[0].address, masks[0].rows(), keys)) if skips else 0,
        check_queries=microkernel(check_tame, Operand(q.rows(), depth)) if skips else 0,
        check_keys=_checker(k) if skips else 0,
        check_values=_checker(v) if skips else 0,
        queries=q.address,
        query_rows=q.rows(),
        keys=k.address,
        key_heads=k.rows(2),
        key_step=k.strides[2],
        values=v.address,
        value_heads=v.rows(2),
        target=target.address,
        target_rows=target.rows(),
        score_rows=offsets((_CHUNK,), (row_step,)),
        length=length,
        height=height,
        chunk=_CHUNK,
        key_count=keys,
        key_depth=depth,
        key_width=score.panels.width,
        value_depth=v.shape[3],
        value_width=mix.panels.width,
        values_offset=areas[0],
        scores_offset=areas[1],
        rest_offset=areas[2],
    )
    schedule.launch(driver(attention, record), batch * heads * ceil_div(length, height), cycles, areas[-1])
    return f"scores by {score}; softmax{' of the keys that the mask leaves' * skips}; values by {mix}"
