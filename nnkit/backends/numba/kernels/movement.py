"""Kernels that move elements without changing them."""

from typing import NamedTuple

import numpy as np

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg
from nnkit.ir.dtypes import FLOAT32, DType


class Steps(NamedTuple):
    """From one row to the next, in bytes."""

    source: Field
    target: Field


def transpose(
    code: Code, p: Steps, source: Reg, target: Reg, rows: Reg, columns: Reg, *, dtype: DType = FLOAT32
) -> None:
    """Element [i, j] of the source becomes [j, i] of the target.

    A square of vectors is turned in registers: interleaving its two halves log2(lanes) times transposes it.
    """
    lanes, half = code.lanes, code.lanes // 2
    zips = [[start + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for start in (0, half)]

    def turn(i: Reg, j: Reg, *, whole: bool) -> None:
        reads, writes = (None, None) if whole else (code.first_lanes(columns - j), code.first_lanes(rows - i))
        lines = [i + r if whole else (i + r).apply("smin", rows - 1) for r in range(lanes)]
        square = [code.load(source + line * p.source + j * dtype.itemsize, dtype, reads) for line in lines]
        for _ in range(lanes.bit_length() - 1):
            square = [square[r].shuffle(square[r + half], picks) for r in range(half) for picks in zips]
        for c, vector in enumerate(square):
            with code.when(code.index(0) < (1 if whole else columns - j - c)):
                code.store(target + (j + c) * p.target + i * dtype.itemsize, vector, writes)

    for j in code.range(0, columns, lanes):
        for i in code.range(0, rows, lanes):
            whole = (i + lanes <= rows) & (j + lanes <= columns)
            with code.when(whole):
                turn(i, j, whole=True)
            with code.when(~whole):
                turn(i, j, whole=False)


def weave(
    code: Code, p: Steps, source: Reg, target: Reg, rows: Reg, columns: Reg, *, dtype: DType, ways: int, apart: bool
) -> None:
    """`transpose` where one side has so few `ways` that a square would be nearly empty, and lies dense.

    It interleaves that many rows of the source, or with `apart` deals that many columns out to rows of the target.
    """
    lanes, item, length = code.lanes, dtype.itemsize, rows if apart else columns
    for at, mask in code.along(0, length):
        start, left = (source if apart else target) + at * ways * item, (length - at) * ways
        masks = [None if mask is None else code.first_lanes(left - v * lanes) for v in range(ways)]
        woven = [(start + v * lanes * item, own) for v, own in enumerate(masks)]
        lines = [((target + v * p.target if apart else source + v * p.source) + at * item, mask) for v in range(ways)]
        vectors = [code.load(address, dtype, own) for address, own in (woven if apart else lines)]
        for v, (address, own) in enumerate(lines if apart else woven):
            places = range(v, ways * lanes, ways) if apart else range(v * lanes, (v + 1) * lanes)
            picks = [divmod(place, lanes) if apart else divmod(place, ways)[::-1] for place in places]
            result = vectors[0]
            for number, vector in enumerate(vectors):
                mine = [lanes + lane if which == number else n for n, (which, lane) in enumerate(picks)]
                result = result.shuffle(vector, mine)
            code.store(address, result, own)


def copy(code: Code, p: Steps, source: Reg, target: Reg, rows: Reg, length: Reg, *, itemsize: int) -> None:
    """So many rows of so many elements."""
    dtype = np.dtype(f"u{itemsize}")
    for row in code.range(0, rows):
        for column, mask in code.along(0, length):
            value = code.load(source + row * p.source + column * itemsize, dtype, mask)
            code.store(target + row * p.target + column * itemsize, value, mask)


class Fill(NamedTuple):
    bits: Field


def fill(code: Code, p: Fill, target: Reg, rows: Reg, count: Reg, *, vectors: int) -> None:
    """Sets a few vectors at each of `count` offsets to one value of four bytes."""
    value = p.bits.convert("trunc", np.dtype(np.int32)).spread()
    for index in code.range(0, count):
        address = target + code.word(rows, index)
        for v in range(vectors):
            code.store(address + v * code.vector_bytes, value)
