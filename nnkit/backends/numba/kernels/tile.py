"""The register tile: the one kernel behind matrix products, convolutions, pooling and reductions across rows.

It fills a *panel* of an output, a few vectors wide, a few rows at a time, and holds that tile in registers until its
epilogue has been applied. Each output row has an origin in the source, and *taps* say what it reads from there. For a
matrix product there is one tap, a whole row deep; for a convolution, one for each line of the window.

A deep product is cut into passes, so that the weights of one pass stay in the cache while all rows use them. Meanwhile
the weights of the next are prefetched, which hides the wait for main memory that dominates at small batches.
"""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Literal, NamedTuple

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable
from nnkit.backends.numba.kernels.dots import INT8, INT16, dot, operand, sum_dtype
from nnkit.backends.numba.kernels.fused import Evaluator, Fused
from nnkit.backends.numba.kernels.halves import from_half
from nnkit.backends.numba.kernels.maths import cast, maximum, minimum
from nnkit.ir.dtypes import FLOAT32, DType

Operation = Literal["product", "depthwise", "sum", "prod", "max", "min"]

IDENTITIES = {"product": 0.0, "depthwise": 0.0, "sum": -0.0, "prod": 1.0, "max": -math.inf, "min": math.inf}
COMBINE: dict[str, Callable[[Reg, Reg], Reg]] = {
    "sum": Reg.__add__,
    "prod": Reg.__mul__,
    "max": maximum,
    "min": minimum,
}

CACHE_LINE = 64

SUMS_IN_FLIGHT = 8
"""With fewer independent sums in a tile, each multiply-add waits for the one before."""

_MANY_ROWS = 62
"""The last count that has a bit in a positive word. More rows start with the same tile."""


def _openings(heights: Collection[int], vectors: int) -> dict[int, int]:
    """For each height of tile, tallest first: bit n says that the fastest way through n rows starts with it."""
    costs, bits = [0], dict.fromkeys(sorted(heights, reverse=True), 0)
    for count in range(1, _MANY_ROWS + 1):
        options = {
            rows: max(rows * vectors, SUMS_IN_FLIGHT) + 1 + costs[count - rows] for rows in bits if rows <= count
        }
        best = min(options, key=options.__getitem__)
        costs.append(options[best])
        bits[best] |= 1 << count
    return bits


class Tile(NamedTuple):
    taps: Field
    """For each tap, its offset from the origin; and with `deep`, its length, both in bytes."""
    passes: Field
    """Where each pass starts in `taps` and in the weights, in bytes, and then where the last one ends."""
    pass_count: Field
    width: Field
    """The columns of the panel."""
    epilogue: Field
    panel_bytes: Field
    """From the weights of one packed panel to those of the next."""


def tile(
    code: Code,
    p: Tile,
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
    operation: Operation,
    dtype: DType,
    vectors: int,
    pitch: int,
    ragged: bool,
    deep: bool,
    many_passes: bool,
    own_taps: bool,
    group: int,
    unroll: int,
    compact: DType | None,
    epilogue: Fused,
) -> None:
    """`count` rows of one panel. The epilogue's operands see them as starting at `first_row` and `column`.

    `dtype` is the source's. A product reads it a word at a time, and the other operations turn it into floats. The last
    vector is masked if `ragged`. With `many_passes`, `scratch` holds the panel's sums between passes. A depthwise
    window mixes each `group` of neighbouring channels, by one shuffle and one row of weights for each of them. A row of
    weights is `pitch` vectors long, and a tile with more `vectors` reads several packed panels side by side. The loop
    along a deep tap takes `unroll` words a turn. With `own_taps`, the caller has put one tap and its pass in `scratch`.
    """
    p = p._replace(taps=scratch, passes=scratch + 16) if own_taps else p
    size = code.vector_bytes
    masks = code.row_masks(vectors, p.width if ragged else None)
    kind = sum_dtype(dtype) if operation == "product" else FLOAT32
    height = code.target.tile_height(vectors)
    heights = {max(rows, 1) for rows in (height, height - 2 * deep, height // 2, 1)}
    weight_bytes = 4 if compact is None else 2
    weight_step, stride = pitch * code.lanes * weight_bytes, min(unroll, 2)
    pace = (code.index(weight_step * stride) // ((count + height - 1) // height) + 1).apply("smin", CACHE_LINE)

    def element(address: Reg, v: int) -> Reg:
        x = code.load(address + v * code.lanes * dtype.itemsize, dtype, masks[v])
        return x if dtype == FLOAT32 else cast(x, FLOAT32)

    def weights_of(v: int) -> Reg:
        address = cursor.value + p.panel_bytes * (v // pitch) + v % pitch * code.lanes * weight_bytes
        if compact is None:
            return code.load(address, kind)
        if compact != INT8:
            return from_half(code.load(address, compact))
        return cast(code.load(address, INT8, lanes=2 * code.lanes), INT16).view(kind)

    def of_group(address: Reg, v: int, member: int) -> Reg:
        """In each lane of a vector, that member of the lane's own group."""
        picks = [(v * code.lanes + lane) // group * group + member for lane in range(code.lanes)]
        x = element(address, picks[0] // code.lanes)
        return x if group == 1 else x.shuffle(x, [pick % code.lanes for pick in picks])

    def accumulate(sums: list[list[Variable]], starts: list[Reg], offset: Reg, *, fetch: bool = True) -> None:
        """Adds what lies at one offset from each row's origin, with the next row of weights."""
        if operation in COMBINE:
            for row, start in zip(sums, starts):
                for v, total in enumerate(row):
                    total.value = COMBINE[operation](total.value, element(start + offset, v))
            return
        for member in range(group):
            factors = [weights_of(v) for v in range(vectors)]
            cursor.value += weight_step
            if operation == "product" and fetch and vectors <= pitch:
                code.prefetch(ahead.value, 2)
                ahead.value += pace
            for row, start in zip(sums, starts):
                word = operand(code.broadcast(start + offset, kind), dtype) if operation == "product" else None
                for v, total in enumerate(row):
                    if word is None:
                        total.value = of_group(start + offset, v, member).fma(factors[v], total.value)
                    else:
                        total.value = dot(total.value, word, factors[v], dtype)

    def finish(sums: list[list[Variable]], row: Reg) -> None:
        evaluate = Evaluator(code, epilogue, p.epilogue)

        def finish_rows(index: Reg, values: list[Reg]) -> None:
            places = [index + r for r in range(len(values) // vectors)]
            evaluate.store(
                [(first_row + at, target + code.word(target_rows, at)) for at in places], column, values, masks
            )

        if epilogue.is_cheap or len(sums) == 1:
            for r, totals in enumerate(sums):
                finish_rows(row + r, [total.value for total in totals])
        else:  # a loop frees the registers for the formula, and its code is written once
            spilled = code.buffer(len(sums) * vectors * size)
            save(sums, spilled)
            rows = math.gcd(len(sums), epilogue.together // vectors or 1)
            for index in code.range(0, len(sums), rows, never_empty=True):
                start = spilled + index * (vectors * size)
                finish_rows(row + index, [code.load(start + v * size, kind) for v in range(rows * vectors)])

    def save(sums: list[list[Variable]], address: Reg) -> None:
        for place, total in enumerate(total for totals in sums for total in totals):
            code.store(address + place * size, total.value)

    def fill(rows: int, row: Reg, number: Reg, bounds: list[Reg]) -> None:
        """One pass over one tile."""
        sums = [[Variable(code.constant(IDENTITIES[operation], kind)) for _ in range(vectors)] for _ in range(rows)]
        kept = scratch + row * (vectors * size)
        if many_passes:
            with code.when(number > 0):
                for place, total in enumerate(total for totals in sums for total in totals):
                    total.value = code.load(kept + place * size, kind)
        starts = [source + code.word(origins, row + r) for r in range(rows)]
        cursor.value = weights + bounds[1]
        for tap in code.range(p.taps + bounds[0], p.taps + bounds[2], 16 if deep else 8, never_empty=True):
            offset = code.word(tap, 0)
            if not deep:
                accumulate(sums, starts, offset)
                continue
            end = offset + code.word(tap, 1)
            rest = end - ((end - offset) & (4 * unroll - 1)) if unroll > 1 else offset
            for at in code.range(offset, rest, 4 * unroll) if unroll > 1 else ():
                for turn in range(unroll):
                    accumulate(sums, starts, at + 4 * turn, fetch=turn % stride == 0)
            for at in code.range(rest, end, 4, never_empty=unroll == 1):
                accumulate(sums, starts, at)
        if not many_passes:
            return finish(sums, row)
        with code.when(number + 1 < p.pass_count):
            save(sums, kept)
        with code.when(number + 1 >= p.pass_count):
            finish(sums, row)

    def opens(bits: int) -> Reg:
        return (code.index(bits) >> (count - done.value).apply("smin", _MANY_ROWS)) & 1 > 0

    cursor, ahead, done = Variable(weights), Variable(weights), Variable(count)
    for number in code.range(0, p.pass_count, never_empty=True) if many_passes else [code.index(0)]:
        bounds = [code.word(p.passes, 2 * number + part) for part in range(4)]
        ahead.value = weights + bounds[3]
        done.value = code.index(0)
        for rows, bits in _openings(heights, vectors).items():
            with code.repeat(partial(opens, bits)):
                fill(rows, done.value, number, bounds)
                done.value += rows
