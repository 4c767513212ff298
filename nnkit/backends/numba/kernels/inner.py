"""A product whose right operand lies column by column, as the keys of attention do.

For a few rows, turning that operand would take longer than multiplying by it. So both are read along their depth, and
the lanes are summed at the end. A convolution with one output is such a product too: its windows are the columns.
"""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable, across_each
from nnkit.backends.numba.kernels.fused import Evaluator, Fused


class Inner(NamedTuple):
    runs: Field
    """From the start of a column, the offset of each stretch of `length` adjacent elements."""
    run_count: Field
    length: Field
    column_step: Field
    width: Field
    epilogue: Field


def inner_products(
    code: Code,
    p: Inner,
    source: Reg,
    origins: Reg,
    count: Reg,
    weights: Reg,
    target: Reg,
    target_rows: Reg,
    first_row: Reg,
    column: Reg,
    scratch: Reg,
    *,
    epilogue: Fused,
) -> None:
    """It is called as `tile` is."""
    evaluate = Evaluator(code, epilogue, p.epilogue)
    for start, real in code.along(0, p.width):
        columns = [weights + (start + n).apply("smin", p.width - 1) * p.column_step for n in range(code.lanes)]
        for row in code.range(0, count, never_empty=True):
            origin, sums = source + code.word(origins, row), [Variable(code.constant(0)) for _ in columns]
            for run in code.range(0, p.run_count, never_empty=True):
                offset = code.word(p.runs, run)
                for at, mask in code.along(0, p.length):
                    x = code.load(origin + (run * p.length + at) * 4, mask=mask)
                    for total, address in zip(sums, columns):
                        total.value = code.load(address + (offset + at * 4), mask=mask).fma(x, total.value)
            place = target + code.word(target_rows, row) + start * epilogue.formula.dtype.itemsize
            results = across_each([total.value for total in sums], Reg.__add__)
            evaluate.store([(first_row + row, place)], column + start, [results], [real])
