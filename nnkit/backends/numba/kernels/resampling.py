"""Interpolation along one axis."""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable
from nnkit.ir.dtypes import INT32

_AT_ONCE = 8


class Resample(NamedTuple):
    source: Field
    target: Field
    indices: Field
    weights: Field
    taps: Field
    size: Field
    """Of the axis in the source."""
    count: Field
    inner: Field
    """The elements of the axes behind it."""


def resample(code: Code, p: Resample, first: Reg, last: Reg, left: Reg, right: Reg) -> None:
    """Positions `left:right` of the axis, for each of `first:last` of the axes in front."""

    def mix(outer: Reg, position: Reg, column: Reg, masks: list[Reg | None]) -> None:
        """Several vectors at once share each tap's address and weight."""
        totals = [Variable(code.constant(-0.0)) for _ in masks]
        for tap in code.range(position * p.taps, (position + 1) * p.taps, never_empty=True):
            index = code.word(p.indices, tap).apply("smax", 0).apply("smin", p.size - 1)
            row, weight = (
                p.source + ((outer * p.size + index) * p.inner + column) * 4,
                code.broadcast(p.weights + tap * 4),
            )
            for v, (total, mask) in enumerate(zip(totals, masks)):
                total.value = code.load(row + v * code.vector_bytes, mask=mask).fma(weight, total.value)
        target = p.target + ((outer * p.count + position) * p.inner + column) * 4
        for v, (total, mask) in enumerate(zip(totals, masks)):
            code.store(target + v * code.vector_bytes, total.value, mask)

    wide = p.inner & -(_AT_ONCE * code.lanes)
    for outer in code.range(first, last):
        for position in code.range(left, right):
            for column in code.range(0, wide, _AT_ONCE * code.lanes):
                mix(outer, position, column, [None] * _AT_ONCE)
            for column, mask in code.along(wide, p.inner):
                mix(outer, position, column, [mask])


class ResampleAlong(NamedTuple):
    source: Field
    source_step: Field
    target: Field
    length: Field
    """Of a row of the target, which is the axis and all that lies behind it."""
    offsets: Field
    weights: Field
    """Both tables are [tap, element of a row], of 32 bits."""
    taps: Field


def resample_along(code: Code, p: ResampleAlong, first: Reg, last: Reg, left: Reg, right: Reg) -> None:
    """For an axis with too few elements behind it to fill a vector: each lane has taps of its own."""
    for row in code.range(first, last):
        for column, mask in code.along(left, right):
            total = Variable(code.constant(-0.0))
            for entry in code.range(column * 4, p.taps * p.length * 4, p.length * 4, never_empty=True):
                x = code.load(p.source + row * p.source_step, step=code.load(p.offsets + entry, INT32, mask))
                total.value = x.fma(code.load(p.weights + entry, mask=mask), total.value)
            code.store(p.target + (row * p.length + column) * 4, total.value, mask)
