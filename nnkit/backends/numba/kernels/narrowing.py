"""Rounding the rows of a product to int16 or bfloat16, as `nnkit.ir.precision` defines it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable, across_each
from nnkit.backends.numba.kernels.dots import INT16
from nnkit.backends.numba.kernels.halves import to_half
from nnkit.backends.numba.kernels.maths import ROUNDER, cast, maximum, minimum
from nnkit.ir.dtypes import BFLOAT16, FLOAT32, INT32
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
    lanes, size = code.lanes, code.vector_bytes
    paired = p.length & -(2 * lanes)

    def vectors(row: Reg) -> Iterator[tuple[Reg, Reg, Reg | None]]:
        """Two at a time, which then fill one vector of halves."""
        start = p.source + code.word(p.origins, row)
        for run in code.range(0, p.run_count, never_empty=True):
            address = start + code.word(p.runs, run)
            for column in code.range(0, paired, 2 * lanes):
                yield run * p.length + column, code.load(address + column * 4, lanes=2 * lanes), None
            for column, mask in code.along(paired, p.length):
                yield run * p.length + column, code.load(address + column * 4, mask=mask), mask

    def steps_of(start: Reg, count: Reg) -> Reg:
        """With a row in each lane. Lanes past the count hold anything."""
        for index in code.range(0, count, never_empty=True):
            squares, peaks = ([Variable(code.constant(0)) for _ in range(2)] for _ in range(2))
            for _, both, _ in vectors(start + index):
                for x, square, top in zip(both.parts(), squares, peaks):
                    square.value, top.value = x.fma(x, square.value), _larger(x.apply("fabs"), top.value)
            code.store(all_squares + index * size, squares[0].value + squares[1].value)
            code.store(all_peaks + index * size, _larger(peaks[0].value, peaks[1].value))
        norm = across_each([code.load(all_squares + n * size) for n in range(lanes)], Reg.__add__).apply("sqrt")
        peak = across_each([code.load(all_peaks + n * size) for n in range(lanes)], _larger)
        bound = peak * (cast(p.run_count * p.length, FLOAT32).apply("sqrt") / INT16_NORM).spread()
        step = (peak < _SQUARES_VANISH).select(bound, minimum(norm * (1 / INT16_NORM), bound))
        return maximum(maximum(step, peak * (1 / INT16_PEAK)), float(np.finfo(FLOAT32).tiny))

    all_squares, all_peaks, scales = code.buffer(lanes * size), code.buffer(lanes * size), code.buffer(size)
    if precision == "int16":
        for n in range(lanes):  # what the stack held might be subnormal, and slow
            code.store(all_squares + n * size, code.constant(1))
            code.store(all_peaks + n * size, code.constant(1))
    for start in code.range(first, last, lanes):
        count = (last - start).apply("smin", lanes)
        if precision == "int16":
            code.store(p.steps + start * 4, steps := steps_of(start, count), code.first_lanes(count))
            code.store(scales, 1 / steps)
        for index in code.range(0, count, never_empty=True):
            target, scale = p.target + (start + index) * p.row_bytes, code.load(scales + index * 4, lanes=1)
            code.store(target + p.row_bytes - 2, code.constant(0, INT16, 1))
            for position, x, mask in vectors(start + index):
                code.store(
                    target + position * 2, _int16(x, scale) if precision == "int16" else to_half(x, BFLOAT16), mask
                )


def narrow_scratch(code: Code, p: Narrow, first: Reg, last: Reg, scratch: Reg) -> None:
    """To int16, with a source, a target and steps that are offsets into a thread's scratch."""
    placed = p._replace(source=scratch + p.source, target=scratch + p.target, steps=scratch + p.steps)
    narrow(code, placed, first, last, precision="int16")


def _larger(a: Reg, b: Reg) -> Reg:
    """A NaN need not survive this, since it spoils the norm."""
    return (a > b).select(a, b)


def _int16(x: Reg, scale: Reg) -> Reg:
    return cast(x.fma(scale.spread(x.lanes), ROUNDER).view(INT32), INT16)
