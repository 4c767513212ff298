"""Kernels that work along rows: elementwise formulas, reductions, softmax and normalisation.

All take a range of rows and a range of columns. Those that combine a row's elements ignore the second.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable
from nnkit.backends.numba.kernels import maths
from nnkit.backends.numba.kernels.fused import Evaluator, Fused
from nnkit.backends.numba.kernels.tile import COMBINE, IDENTITIES
from nnkit.ir.dtypes import FLOAT32

Reader = Callable[[Reg, Reg | None], Reg]
"""From a column and a mask to a vector."""

_STRETCH = 64
"""A sum starts afresh after this many vectors, so that its rounding errors stay small on long rows."""

_TOGETHER = 24


class Map(NamedTuple):
    target: Field
    target_rows: Field
    target_step: Field
    operands: Field


def elementwise(
    code: Code, p: Map, first: Reg, last: Reg, left: Reg, right: Reg, *, formula: Fused, strided: bool
) -> None:
    evaluate = Evaluator(code, formula, p.operands)
    step = p.target_step if strided else None
    for row in code.range(first, last):
        starts, target = evaluate.starts(row), p.target + code.word(p.target_rows, row)
        for column, mask in code.along(left, right):
            address = target + column * (formula.formula.dtype.itemsize if step is None else step)
            code.store(address, evaluate(starts, column, mask), mask, step=step)


class Rows(NamedTuple):
    source: Field
    source_rows: Field
    target: Field
    target_rows: Field
    length: Field
    epilogue: Field
    epsilon: Field = 0
    """The bits of a float32."""


def _combined(code: Code, kind: str, length: Reg, element: Reader) -> Reg:
    """`element(column, mask)` combined over a row, in every lane."""
    # A NaN need not survive softmax's maximum, since it spoils the sum anyway.
    combine = (lambda a, b: (b > a).select(b, a)) if kind == "peak" else COMBINE[kind]
    identity = code.constant(IDENTITIES["max" if kind == "peak" else kind])
    total = Variable(identity)
    for start in code.range(0, length, _STRETCH * code.lanes, never_empty=True):
        part = Variable(identity)
        for column, mask in code.along(start, length.apply("smin", start + _STRETCH * code.lanes)):
            value = element(column, mask)
            part.value = combine(part.value, value if mask is None else mask.select(value, identity))
        total.value = combine(total.value, part.value)
    return total.value.across(combine)


def _reader(code: Code, address: Reg) -> Reader:
    return lambda column, mask: code.load(address + column * 4, mask=mask)


def reduce(code: Code, p: Rows, first: Reg, last: Reg, *, kind: str, epilogue: Fused) -> None:
    evaluate = Evaluator(code, epilogue, p.epilogue)
    for row in code.range(first, last):
        total = _combined(code, kind, p.length, _reader(code, p.source + code.word(p.source_rows, row)))
        result = evaluate(evaluate.starts(row), code.index(0), None, total)
        code.store(p.target + code.word(p.target_rows, row), result.first())


def _softmax_rows(
    code: Code,
    first: Reg,
    last: Reg,
    length: Reg,
    reader: Callable[[Reg], Reader],
    target_of: Callable[[Reg], Reg],
    *,
    nan_to_zero: bool = False,
) -> None:
    """Each pass covers a few rows before the next begins, so that their chains of dependent instructions overlap."""
    notes = code.buffer(4 * _TOGETHER)

    def rows(start: Reg) -> Iterator[tuple[Reg, Reg, Reg]]:
        for row in code.range(start, last.apply("smin", start + together), never_empty=True):
            yield row, target_of(row), notes + (row - start) * 4

    def storing(target: Reg, element: Reader) -> Reader:
        def stored(column: Reg, mask: Reg | None) -> Reg:
            code.store(target + column * 4, value := element(column, mask), mask)
            return value

        return stored

    def powers(target: Reg, peak: Reg) -> Reader:
        return lambda column, mask: maths.exp(code.load(target + column * 4, mask=mask) - peak, at_most_zero=True)

    together = (code.index(4096) // length.apply("smax", 1) + 1).apply("smin", _TOGETHER)
    for start in code.range(first, last, together):
        for row, target, note in rows(start):
            code.store(note, _combined(code, "peak", length, storing(target, reader(row))).first())
        for _, target, note in rows(start):
            total = _combined(code, "sum", length, storing(target, powers(target, code.broadcast(note))))
            code.store(note, 1 / total.first())
        for _, target, note in rows(start):
            scale = code.broadcast(note)
            for column, mask in code.along(0, length):
                value = code.load(target + column * 4, mask=mask) * scale
                code.store(target + column * 4, scale.equals(scale).select(value, 0) if nan_to_zero else value, mask)


def softmax(code: Code, p: Rows, first: Reg, last: Reg) -> None:
    def reader(row: Reg) -> Reader:
        return _reader(code, p.source + code.word(p.source_rows, row))

    _softmax_rows(code, first, last, p.length, reader, lambda row: p.target + code.word(p.target_rows, row))


def log_softmax(code: Code, p: Rows, first: Reg, last: Reg) -> None:
    """As its decomposition, it counts the largest elements instead of summing their ones."""

    def one_row(read: Reader, target: Reg) -> None:
        peak, ties = _combined(code, "peak", p.length, read), Variable(code.index(-1))

        def term(column: Reg, mask: Reg | None) -> Reg:
            shifted = read(column, mask) - peak
            largest = shifted.equals(0)
            ties.value += (largest if mask is None else largest & mask).bits().apply("ctpop")
            return largest.select(0, maths.exp(shifted, at_most_zero=True))

        others = _combined(code, "sum", p.length, term)
        log = maths.log1p(others + maths.cast(ties.value, FLOAT32).spread())
        for column, mask in code.along(0, p.length):
            code.store(target + column * 4, read(column, mask) - peak - log, mask)

    for row in code.range(first, last):
        one_row(_reader(code, p.source + code.word(p.source_rows, row)), p.target + code.word(p.target_rows, row))


class Scores(NamedTuple):
    row_step: Field
    prologue: Field


def softmax_in_place(
    code: Code,
    p: Scores,
    scores: Reg,
    first_row: Reg,
    count: Reg,
    left: Reg,
    right: Reg,
    *,
    prologue: Fused,
    nan_to_zero: bool,
) -> None:
    """The softmax of a formula of the scores, over columns `left:right`."""
    evaluate = Evaluator(code, prologue, p.prologue)

    def place(index: Reg) -> Reg:
        start: Reg = scores + index * p.row_step + left * 4
        return start

    def reader(index: Reg) -> Reader:
        starts, read = evaluate.starts(first_row + index), _reader(code, place(index))
        return lambda column, mask: evaluate(starts, left + column, mask, read(column, mask))

    _softmax_rows(code, code.index(0), count, right - left, reader, place, nan_to_zero=nan_to_zero)


def normalize(code: Code, p: Rows, first: Reg, last: Reg, *, center: bool, epilogue: Fused) -> None:
    """The variance is a second pass over the row, because the mean of squares would cancel."""
    evaluate = Evaluator(code, epilogue, p.epilogue)
    count = maths.cast(p.length, FLOAT32).spread()
    epsilon = p.epsilon.view(FLOAT32).first().spread()

    def normalize_row(row: Reg) -> None:
        read = _reader(code, p.source + code.word(p.source_rows, row))
        mean = _combined(code, "sum", p.length, read) / count if center else code.constant(0)

        def square(column: Reg, mask: Reg | None) -> Reg:
            deviation = read(column, mask) - mean
            return deviation * deviation

        scale = 1 / (_combined(code, "sum", p.length, square) / count + epsilon).apply("sqrt")
        starts, target = evaluate.starts(row), p.target + code.word(p.target_rows, row)
        for column, mask in code.along(0, p.length):
            result = evaluate(starts, column, mask, (read(column, mask) - mean) * scale)
            code.store(target + column * result.dtype.itemsize, result, mask)

    for row in code.range(first, last):
        normalize_row(row)
