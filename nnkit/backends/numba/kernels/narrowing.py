"""Rounding the rows of a product to int16 or bfloat16, as `nnkit.ir.precision` defines it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable
from nnkit.backends.numba.kernels.dots import INT16
from nnkit.backends.numba.kernels.maths import cast, maximum, minimum
from nnkit.ir.dtypes import FLOAT32, INT32
from nnkit.ir.precision import INT16_NORM, INT16_PEAK

_SQUARES_VANISH = 1e-15
"""Below this peak, a sum of squares may have lost its terms."""


class Narrow(NamedTuple):
    source: Field
    origins: Field
    runs: Field
    """From an origin, the offset of each stretch of `length` adjacent elements."""
    run_count: Field
    length: Field
    target: Field
    row_bytes: Field
    steps: Field


def narrow(code: Code, p: Narrow, first: Reg, last: Reg, *, precision: str) -> None:
    """Gathers each row's elements into a dense row of whole words. For int16, `steps` gets the value of one step."""

    def vectors(row: Reg) -> Iterator[tuple[Reg, Reg, Reg | None]]:
        start = p.source + code.word(p.origins, row)
        for run in code.range(0, p.run_count, never_empty=True):
            address = start + code.word(p.runs, run)
            for column, mask in code.along(0, p.length):
                yield run * p.length + column, code.load(address + column * 4, mask=mask), mask

    def step_of(row: Reg) -> Reg:
        squares, peaks = Variable(code.constant(0)), Variable(code.constant(0))
        for _, x, _ in vectors(row):
            squares.value, peaks.value = x.fma(x, squares.value), _larger(x.apply("fabs"), peaks.value)
        norm, peak = squares.value.across(Reg.__add__).first().apply("sqrt"), peaks.value.across(_larger).first()
        bound = peak * (cast(p.run_count * p.length, FLOAT32).apply("sqrt") / INT16_NORM)
        step = (peak < _SQUARES_VANISH).select(bound, minimum(norm * (1 / INT16_NORM), bound))
        return maximum(maximum(step, peak * (1 / INT16_PEAK)), float(np.finfo(FLOAT32).tiny))

    if precision == "int16":  # in a loop of their own, the rows' long chains of dependent instructions overlap
        for row in code.range(first, last):
            code.store(p.steps + row * 4, step_of(row))
    for row in code.range(first, last):
        target = p.target + row * p.row_bytes
        code.store(target + p.row_bytes - 2, code.constant(0, INT16, 1))
        scale = (1 / code.load(p.steps + row * 4, lanes=1)).spread() if precision == "int16" else None
        for position, x, mask in vectors(row):
            halves = _bfloat16(x) if scale is None else cast((x * scale).apply("roundeven"), INT16)
            code.store(target + position * 2, halves, mask)


def narrow_scratch(code: Code, p: Narrow, first: Reg, last: Reg, scratch: Reg) -> None:
    """To int16, with a source, a target and steps that are offsets into a thread's scratch."""
    placed = p._replace(source=scratch + p.source, target=scratch + p.target, steps=scratch + p.steps)
    narrow(code, placed, first, last, precision="int16")


def _larger(a: Reg, b: Reg) -> Reg:
    """A NaN need not survive this, since it spoils the norm."""
    return (a > b).select(a, b)


def _bfloat16(x: Reg) -> Reg:
    bits = x.view(INT32)
    nearest = bits + (((bits >> 16) & 1) + 0x7FFF)
    return cast(x.equals(x).select(nearest >> 16, 0x7FC0), INT16)
