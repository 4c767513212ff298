"""Running sums and products along one axis."""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable
from nnkit.backends.numba.kernels.maths import cast
from nnkit.backends.numba.kernels.tile import COMBINE, IDENTITIES
from nnkit.ir.dtypes import FLOAT64, DType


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
