"""A product with weights that stay quantised, and become floats only in registers.

A product of one row spends its time waiting for its weights, and these take a quarter of the bytes or less. For each
block, a panel has a row of scales, perhaps a row of zero points, and rows of words that each hold a few signed codes.
"""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable
from nnkit.backends.numba.kernels.fused import Evaluator, Fused
from nnkit.backends.numba.kernels.maths import cast
from nnkit.backends.numba.kernels.tile import CACHE_LINE
from nnkit.ir.dtypes import FLOAT32, INT32

_AHEAD = 2048
"""Bytes."""


class Blocked(NamedTuple):
    depth: Field
    block_size: Field
    width: Field
    epilogue: Field


def blocked_products(
    code: Code,
    p: Blocked,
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
    bits: int,
    has_zeros: bool,
    vectors: int,
    pitch: int,
    ragged: bool,
    epilogue: Fused,
) -> None:
    """It is called as `tile` is."""
    cursor, size = Variable(weights), code.vector_bytes

    def add_block(totals: list[Variable], start: Reg) -> None:
        head = cursor.value
        cursor.value += (1 + has_zeros) * pitch * size
        sums = [[Variable(code.constant(0)) for _ in totals] for _ in range(2)]  # two sets hide each other's waits
        for at in code.range(start, start + p.block_size * 4, 32 // bits * 4, never_empty=True):
            words = [code.load(cursor.value + v * size, INT32) for v in range(vectors)]
            for line in range(0, pitch * size, CACHE_LINE):
                code.prefetch(cursor.value + (_AHEAD + line), 1)
            cursor.value += pitch * size
            for field in range(32 // bits):
                x = code.broadcast(at + field * 4)
                for word, own in zip(words, sums[field % 2]):
                    own.value = cast(word << 32 - bits * (field + 1) >> 32 - bits, FLOAT32).fma(x, own.value)
        inputs = Variable(code.constant(0))
        for at, mask in code.along(0, p.block_size) if has_zeros else ():
            inputs.value -= code.load(start + at * 4, mask=mask)
        shift = inputs.value.across(Reg.__add__)
        for v, total in enumerate(totals):
            both = sums[0][v].value + sums[1][v].value
            both = code.load(head + (pitch + v) * size).fma(shift, both) if has_zeros else both
            total.value = both.fma(code.load(head + v * size), total.value)

    for row in code.range(0, count, never_empty=True):
        origin, totals = source + code.word(origins, row), [Variable(code.constant(0)) for _ in range(vectors)]
        cursor.value = weights
        for start in code.range(origin, origin + p.depth * 4, p.block_size * 4, never_empty=True):
            add_block(totals, start)
        place, masks = target + code.word(target_rows, row), code.row_masks(vectors, p.width if ragged else None)
        Evaluator(code, epilogue, p.epilogue).store(
            [(first_row + row, place)], column, [t.value for t in totals], masks
        )
