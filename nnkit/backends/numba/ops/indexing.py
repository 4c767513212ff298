"""Ops that pick or walk along one axis."""

import math

import numpy as np

from nnkit.backends.numba.codegen.closures import driver, microkernel
from nnkit.backends.numba.drivers.blocks import Blocks, blocks
from nnkit.backends.numba.kernels.indexing import Indexed, gather, scatter
from nnkit.backends.numba.kernels.maths import DTYPES
from nnkit.backends.numba.kernels.ranking import TopK, top_k
from nnkit.backends.numba.kernels.resampling import Resample, ResampleAlong, resample, resample_along
from nnkit.backends.numba.kernels.running import Running, Span, reduce_span, running
from nnkit.backends.numba.kernels.suppression import Suppress, suppress
from nnkit.backends.numba.ops.elementwise import as_bits, cannot_copy, copy, launch_blocks
from nnkit.backends.numba.ops.formulas import bits
from nnkit.backends.numba.ops.table import lowers, only_dense, only_float32
from nnkit.backends.numba.schedule import FAULT, Schedule
from nnkit.ir import Node
from nnkit.ir.dtypes import BOOL, FLOAT32
from nnkit.ir.sizes import ceil_div

_WORTH_SORTING_OUT = 64
"""Threads that share a scatter guess wrong at every other index, which only rows this long make up for."""

_USUAL_SPAN = 32
"""A guess at its rows, which only a run knows."""


def _round_axis(node: Node) -> tuple[int, int, int]:
    """The elements in front of the axis, along it, and behind it."""
    shape, axis = node.inputs[0].shape, node.attrs["axis"]
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _refuses_gather(node: Node) -> str | None:
    dtype = node.inputs[1].dtype
    return cannot_copy(node) if dtype in DTYPES else f"it takes no indices of {dtype}"


@lowers("gather", refuses=_refuses_gather, strides=only_dense)
def _gather(schedule: Schedule, node: Node) -> str:
    (x, indices), (outer, size, inner) = node.inputs, _round_axis(node)
    addresses = [schedule.view(value).address for value in (x, indices, node.output)]
    record = Indexed(*addresses, size, indices.size, inner, FAULT)  # type: ignore[call-arg]
    kernel = microkernel(gather, record, dtype=as_bits(x.dtype), index_dtype=indices.dtype, single=inner == 1)
    cycles = outer * indices.size * (2 if inner == 1 else 3 + 4 * ceil_div(inner, schedule.target.lanes))
    launch_blocks(schedule, kernel, outer, indices.size, cycles)
    return f"{outer * indices.size} checked copies of {inner}"


def _refuses_scatter(node: Node) -> str | None:
    kind, dtype = node.attrs["kind"], node.output.dtype
    if kind != "set" and (dtype not in DTYPES or dtype == BOOL):
        return f"it has no scattered {kind} of {dtype}"
    return _refuses_gather(node)


@lowers("scatter", refuses=_refuses_scatter, strides=only_dense)
def _scatter(schedule: Schedule, node: Node) -> str:
    (x, indices, updates), target, kind = (
        map(schedule.view, node.inputs),
        schedule.view(node.output),
        node.attrs["kind"],
    )
    rows, inner = x.shape[0], x.size // x.shape[0]
    copy(schedule, x, target)
    record = Indexed(updates.address, indices.address, target.address, rows, indices.size, inner, FAULT)
    dtype = as_bits(x.dtype) if kind == "set" else x.dtype
    kernel = microkernel(scatter, record, kind=kind, dtype=dtype, index_dtype=indices.dtype, single=inner == 1)
    cycles = indices.size * (3 + 4 * ceil_div(inner, schedule.target.lanes))
    height = ceil_div(rows, schedule.threads_for(cycles) if inner >= _WORTH_SORTING_OUT else 1)
    schedule.launch(driver(blocks, Blocks(kernel, rows, 1, height, 1)), ceil_div(rows, height), cycles)
    return f"a copy, and {indices.size} checked updates of {inner}"


@lowers("resample", strides=only_dense)
def _resample(schedule: Schedule, node: Node) -> str:
    (_, indices, weights), (outer, size, inner) = node.inputs, _round_axis(node)
    count, taps = indices.shape
    source, picks, factors, target = (schedule.view(value).address for value in (*node.operands, node.output))
    if inner <= schedule.target.lanes // 4 and size * inner < 2**29 and indices.constant and weights.constant:
        table = np.clip(indices.data, 0, size - 1) * (inner * 4)
        places = np.add.outer(table.T, np.arange(inner) * 4).astype(np.int32, order="C")
        spread = np.ascontiguousarray(np.repeat(weights.data.T, inner, 1))
        record = ResampleAlong(source, size * inner * 4, target, count * inner, places, spread, taps)
        launch_blocks(schedule, microkernel(resample_along, record), outer, count * inner, outer * places.size, unit=64)
        return f"{taps} taps, gathered along rows of {count * inner}"
    kernel = microkernel(resample, Resample(source, target, picks, factors, taps, size, count, inner))
    launch_blocks(
        schedule, kernel, outer, count, outer * count * (2 + 2 * taps) * ceil_div(inner, schedule.target.lanes)
    )
    return f"{taps} taps on rows of {inner}"


def _refuses_running(node: Node) -> str | None:
    kind, dtype = node.attrs["kind"], node.output.dtype
    return None if kind in ("sum", "prod") and dtype in DTYPES else f"it has no running {kind} of {dtype}"


@lowers("running", refuses=_refuses_running, strides=only_dense)
def _running(schedule: Schedule, node: Node) -> str:
    (outer, size, inner), attrs, dtype = _round_axis(node), node.attrs, node.output.dtype
    step = inner * dtype.itemsize
    ends = [schedule.view(x).address.plus((size - 1) * step * attrs["reverse"]) for x in (*node.inputs, node.output)]
    record = Running(ends[0], ends[1], size, -step if attrs["reverse"] else step, size * step)
    kernel = microkernel(
        running, record, kind=attrs["kind"], dtype=dtype, exclusive=attrs["exclusive"], single=inner == 1
    )
    launch_blocks(schedule, kernel, outer, inner, 4 * outer * size * ceil_div(inner, schedule.target.lanes), unit=16)
    return f"{outer * inner} walks of {size}"


@lowers("reduce_span", strides=only_dense)
def _reduce_span(schedule: Schedule, node: Node) -> str:
    (source, start, end, target), inner = (
        (schedule.view(x).address for x in (*node.inputs, node.output)),
        node.output.size,
    )
    record = Span(source, start, end, target, node.inputs[0].shape[0], inner * 4)
    cycles = _USUAL_SPAN * ceil_div(inner, schedule.target.lanes)
    launch_blocks(schedule, microkernel(reduce_span, record, kind=node.attrs["kind"]), 1, inner, cycles, unit=16)
    return f"rows of {inner} between two bounds"


def _refuses_top_k(node: Node) -> str | None:
    return only_float32(node) if node.inputs[0].shape[1] < 2**32 else "its top_k counts in 32 bits"


@lowers("top_k", refuses=_refuses_top_k, strides=only_dense)
def _top_k(schedule: Schedule, node: Node) -> str:
    (rows, length), k = node.inputs[0].shape, node.attrs["k"]
    source, values, positions = (schedule.view(value).address for value in (*node.inputs, *node.outputs))
    kernel = microkernel(top_k, TopK(source, values, positions, length, k), largest=node.attrs["largest"])
    entries = k * (2 + math.log(length / k))
    launch_blocks(schedule, kernel, rows, 1, rows * (length / 2 + entries * (20 + 10 * math.log2(k))))
    return f"a heap of {k} for each of {rows} rows"


@lowers("suppress", strides=only_dense)
def _suppress(schedule: Schedule, node: Node) -> str:
    (corners, order), most = node.inputs, node.attrs["most"]
    images, classes, places = order.shape
    winners = schedule.temporary((images, classes, 4, most))
    source, ranking, target = (schedule.view(value).address for value in (corners, order, node.output))
    threshold = bits(node.attrs["threshold"], FLOAT32)
    record = Suppress(source, ranking, target, winners.address, corners.shape[2], classes, places, most, threshold)
    cycles = order.size * (20 + 5 * ceil_div(most, schedule.target.lanes))
    schedule.launch(microkernel(suppress, record), images * classes, cycles)
    return f"{images * classes} contests of {places} boxes"
