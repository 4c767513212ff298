"""A product that skips the zeros of its source. After a ReLU, they are often most of it.

Rows have their zeros in different places, so the tile is one row high and as wide as the registers allow. Every
multiply-add then loads its own weights, which is fast only from the first-level cache. So the depth is cut into short
*blocks*, and all rows use one block's weights before the next. The sums add the same terms in the same order as those
of the dense tile. In int16, a word holds two inputs, and is skipped if both are zero.
"""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable
from nnkit.backends.numba.kernels.dots import dot, sum_dtype
from nnkit.backends.numba.kernels.fused import Evaluator, Fused
from nnkit.backends.numba.kernels.tile import CACHE_LINE
from nnkit.ir.dtypes import DType
from nnkit.ir.sizes import ceil_div


def _nonzero(x: Reg) -> Reg:
    """A bit for each lane. A NaN counts."""
    return (~x.equals(0)).bits()


class Survey(NamedTuple):
    source: Field
    places: Field
    count: Field
    """The offsets of so many vectors."""
    most: Field
    verdict: Field


def survey(code: Code, p: Survey) -> None:
    """Sets the first word at `verdict` if more than `most` of the elements are not zero, and else the second."""
    found = Variable(code.index(0))
    for index in code.range(0, p.count):
        found.value += _nonzero(code.load(p.source + code.word(p.places, index))).apply("ctpop")
    for place, holds in enumerate((found.value > p.most, found.value <= p.most)):
        code.store(p.verdict + 8 * place, holds.select(code.index(1), 0))


class Blocks(NamedTuple):
    blocks: Field
    """For each block, its offset from a row's origin in bytes, and its length in words of four bytes."""
    block_count: Field


def find_nonzero(code: Code, p: Blocks, source: Reg, origins: Reg, count: Reg, scratch: Reg, *, dtype: DType) -> None:
    """Fills the start of `scratch` with 64 bits for each block and row, which mark the words that are not zero."""
    for row in code.range(0, count, never_empty=True):
        origin = source + code.word(origins, row)
        for block in code.range(0, p.block_count, never_empty=True):
            start, bits = origin + code.word(p.blocks, 2 * block), Variable(code.index(0))
            for at, mask in code.along(0, code.word(p.blocks, 2 * block + 1)):
                bits.value |= _nonzero(code.load(start + at * 4, sum_dtype(dtype), mask)) << at
            code.store(scratch + (block * count + row) * 8, bits.value)


class SparseTile(NamedTuple):
    blocks: Field
    block_count: Field
    width: Field
    epilogue: Field
    panel_bytes: Field
    step: Field
    """From the weights of this call to those of the next."""


def sparse_tile(
    code: Code,
    p: SparseTile,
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
    dtype: DType,
    vectors: int,
    pitch: int,
    ragged: bool,
    longest: int,
    epilogue: Fused,
) -> None:
    """Like `tile`, after `find_nonzero`. The sums wait in `scratch`, behind its bits. No block exceeds `longest`."""
    kind, size, weight_step = sum_dtype(dtype), code.vector_bytes, pitch * code.vector_bytes
    masks = code.row_masks(vectors, p.width if ragged else None)
    panels = range(ceil_div(vectors, pitch))
    waiting = (scratch + p.block_count * count * 8 + CACHE_LINE - 1) & -CACHE_LINE
    pace = (code.index(longest * weight_step // CACHE_LINE - 1) // count + 1) * CACHE_LINE

    def one_row(block: Reg, row: Reg, offset: Reg, bases: list[Reg]) -> None:
        sums, kept = [Variable(code.constant(0, kind)) for _ in range(vectors)], waiting + row * (vectors * size)
        with code.when(block > 0):
            for v, total in enumerate(sums):
                total.value = code.load(kept + v * size, kind)
        start, bits = source + code.word(origins, row) + offset, Variable(code.word(scratch, block * count + row))
        with code.repeat(lambda: ~bits.value.equals(0)):
            at = bits.value.lowest_bit()
            bits.value &= bits.value - 1
            x = code.broadcast(start + at * 4, kind)
            for v, total in enumerate(sums):
                w = code.load(bases[v // pitch] + at * weight_step + v % pitch * size, kind)
                total.value = dot(total.value, x, w, dtype)
        with code.when(block + 1 < p.block_count):
            for v, total in enumerate(sums):
                code.store(kept + v * size, total.value)
        with code.when(block + 1 >= p.block_count):
            evaluate = Evaluator(code, epilogue, p.epilogue)
            address = target + code.word(target_rows, row)
            evaluate.store([(first_row + row, address)], column, [total.value for total in sums], masks)

    cursor = Variable(weights)
    for block in code.range(0, p.block_count, never_empty=True):
        offset, bases = code.word(p.blocks, 2 * block), [cursor.value + p.panel_bytes * n for n in panels]
        cursor.value += code.word(p.blocks, 2 * block + 1) * weight_step
        ahead = Variable((block + 1 < p.block_count).select(cursor.value, weights + p.step))
        stop = ahead.value + longest * weight_step
        for row in code.range(0, count, never_empty=True):
            # Each row fetches its share of the next block. Memory is faster at that than at leaving unused lines out.
            for line in code.range(ahead.value, stop.apply("smin", ahead.value + pace), CACHE_LINE):
                for n in panels:
                    code.prefetch(line + p.panel_bytes * n, 2)
            ahead.value += pace
            one_row(block, row, offset, bases)
