"""Walks along one axis: running sums and products, and the total between two bounds."""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable
from nnkit.backends.numba.kernels.maths import cast
from nnkit.backends.numba.kernels.tile import COMBINE, IDENTITIES
from nnkit.ir.dtypes import FLOAT32, FLOAT64, DType


class Running(NamedTuple):
    source: Field
    target: Field
    """Both are at the element of the axis that comes first."""
    size: Field
    step: Field
    """Along the axis, in bytes. It is negative for a walk backwards."""
    block_bytes: Field


def running(
    code: Code,
    p: Running,
    first: Reg,
    last: Reg,
    left: Reg,
    right: Reg,
    *,
    kind: str,
    dtype: DType,
    exclusive: bool,
    single: bool,
) -> None:
    """Elements `left:right` of those behind the axis, for each of `first:last` of those in front."""
    wide, lanes = FLOAT64 if dtype.kind == "f" else dtype, 1 if single else code.lanes
    identity = abs(IDENTITIES[kind]) if exclusive else IDENTITIES[kind]
    for outer in code.range(first, last):
        for column, mask in [(0, None)] if single else code.along(left, right):
            total = Variable(code.constant(identity, wide, lanes))
            for index in code.range(0, p.size):
                offset, before = outer * p.block_bytes + index * p.step + column * dtype.itemsize, total.value
                total.value = COMBINE[kind](before, cast(code.load(p.source + offset, dtype, mask, lanes=lanes), wide))
                code.store(p.target + offset, cast(before if exclusive else total.value, dtype), mask)


class Span(NamedTuple):
    source: Field
    start: Field
    end: Field
    """These two are addresses."""
    target: Field
    rows: Field
    row_bytes: Field


def reduce_span(code: Code, p: Span, first: Reg, last: Reg, left: Reg, right: Reg, *, kind: str) -> None:
    """Columns `left:right`. A sum is kept in float64, since a span may be of any length."""
    start, end = code.word(p.start, 0).apply("smax", 0), code.word(p.end, 0).apply("smin", p.rows)
    wide = FLOAT64 if kind == "sum" else FLOAT32
    for column, mask in code.along(left, right):
        total = Variable(code.constant(0 if kind == "sum" else IDENTITIES[kind], wide))
        for row in code.range(start, end):
            value = code.load(p.source + row * p.row_bytes + column * 4, mask=mask)
            total.value = COMBINE[kind](total.value, cast(value, wide))
        code.store(p.target + column * 4, cast(total.value, FLOAT32), mask)
