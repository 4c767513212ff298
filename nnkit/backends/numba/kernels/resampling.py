"""Interpolation along one axis."""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable


class Resample(NamedTuple):
    source: Field
    target: Field
    offsets: Field
    weights: Field
    taps: Field
    size: Field
    """Of the axis in the source."""
    count: Field
    inner: Field
    """The elements of the axes behind it."""


def resample(code: Code, p: Resample, first: Reg, last: Reg, left: Reg, right: Reg) -> None:
    """Positions `left:right` of the axis, for each of `first:last` of the axes in front."""
    for outer in code.range(first, last):
        source = p.source + outer * p.size * p.inner * 4
        for position in code.range(left, right):
            for column, mask in code.along(0, p.inner):
                total = Variable(code.constant(-0.0))
                for tap in code.range(position * p.taps, (position + 1) * p.taps, never_empty=True):
                    x = code.load(source + code.word(p.offsets, tap) + column * 4, mask=mask)
                    total.value = x.fma(code.broadcast(p.weights + tap * 4), total.value)
                code.store(p.target + ((outer * p.count + position) * p.inner + column) * 4, total.value, mask)
