"""Kernels that read or write rows by index."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable
from nnkit.backends.numba.kernels.maths import cast
from nnkit.backends.numba.kernels.tile import COMBINE
from nnkit.ir.dtypes import INT64, DType


class Indexed(NamedTuple):
    source: Field
    indices: Field
    target: Field
    size: Field
    """Of the axis that the indices pick from."""
    count: Field
    inner: Field
    """The elements that one index picks."""
    fault: Field


def _given(code: Code, p: Indexed, position: Reg, dtype: DType, mask: Reg | None = None, lanes: int = 1) -> Reg:
    return cast(code.load(p.indices + position * dtype.itemsize, dtype, mask, lanes=lanes), INT64)


def _index(code: Code, p: Indexed, position: Reg, dtype: DType) -> Reg:
    given = _given(code, p, position, dtype)
    return (given < 0).select(given + p.size, given)


@contextmanager
def _if_valid(code: Code, p: Indexed, left: Reg | int, right: Reg, dtype: DType) -> Iterator[None]:
    """Checks all the indices ahead, a vector at a time. A bad one is left at `fault`."""
    lowest = -p.size if dtype.kind == "i" else code.index(0)
    valid = Variable(code.index(1) > 0)
    for position, mask in code.along(left, right):
        given = _given(code, p, position, dtype, mask, code.lanes)
        valid.value &= ((given >= lowest.spread()) & (given < p.size.spread())).all()
    with code.when(~valid.value):
        for position in code.range(left, right):
            given = _given(code, p, position, dtype)
            with code.when((given < lowest) | (given >= p.size)):
                for place, value in enumerate((code.index(1), given, p.size)):
                    code.store(p.fault + 8 * place, value)
    with code.when(valid.value):
        yield


def _row(code: Code, p: Indexed, single: bool) -> Iterator[tuple[Reg | int, Reg | None, int]]:
    """Each vector's first element, its mask and its lanes."""
    for column, mask in [(0, None)] if single else code.along(0, p.inner):
        yield column, mask, 1 if single else code.lanes


def gather(
    code: Code,
    p: Indexed,
    first: Reg,
    last: Reg,
    left: Reg,
    right: Reg,
    *,
    dtype: DType,
    index_dtype: DType,
    single: bool,
) -> None:
    """Indices `left:right`, for each of `first:last` of the axes in front."""
    row_bytes = dtype.itemsize if single else p.inner * dtype.itemsize
    with _if_valid(code, p, left, right, index_dtype):
        for outer in code.range(first, last):
            sources, targets = p.source + outer * p.size * row_bytes, p.target + outer * p.count * row_bytes
            for position in code.range(left, right):
                source, target = (
                    sources + _index(code, p, position, index_dtype) * row_bytes,
                    targets + position * row_bytes,
                )
                for column, mask, lanes in _row(code, p, single):
                    value = code.load(source + column * dtype.itemsize, dtype, mask, lanes=lanes)
                    code.store(target + column * dtype.itemsize, value, mask)


def scatter(
    code: Code, p: Indexed, first: Reg, last: Reg, *, kind: str, dtype: DType, index_dtype: DType, single: bool
) -> None:
    """The updates of rows `first:last`. Every task walks all the indices, so each row gets its updates in order."""
    row_bytes = dtype.itemsize if single else p.inner * dtype.itemsize
    with _if_valid(code, p, 0, p.count, index_dtype):
        for position in code.range(0, p.count):
            index = _index(code, p, position, index_dtype)
            with code.when((index >= first) & (index < last)):
                source, target = p.source + position * row_bytes, p.target + index * row_bytes
                for column, mask, lanes in _row(code, p, single):
                    old, new = (
                        code.load(row + column * dtype.itemsize, dtype, mask, lanes=lanes) for row in (target, source)
                    )
                    code.store(
                        target + column * dtype.itemsize, new if kind == "set" else COMBINE[kind](old, new), mask
                    )
