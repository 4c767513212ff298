"""The transforms of Winograd's F(4x4, 3x3): a 4x4 tile of outputs from a 6x6 patch, in 36 products rather than 144."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable
from nnkit.backends.numba.kernels.fused import Evaluator, Fused
from nnkit.backends.numba.kernels.maths import minimum

TILE, PATCH = 4, 6

# The points 0, +-A, +-B and infinity. They lose several times fewer bits than the usual 1 and 2.
A, B = 0.625, 1.5

WEIGHT_TRANSFORM = np.array(
    [[1 / (A * B) ** 2, 0, 0]]
    + [[x**power / (2 * x * x * (x * x - y * y)) for power in range(3)] for x, y in ((A, B), (-A, B), (B, A), (-B, A))]
    + [[0, 0, 1]]
)

UNEVENNESS = 1e5
"""A patch with more than this many times the energy of its weakest window would drown that window in rounding."""


def _spread(d: Sequence[Reg]) -> list[Reg]:
    def outer(a: Reg, b: Reg, c: Reg) -> Reg:
        return a.fma((A * B) ** 2, b.fma(-(A * A + B * B), c))

    def pair(x: float, y: float) -> list[Reg]:
        even, odd = d[2].fma(-y * y, d[4]), d[1].fma(-y * y, d[3])
        return [odd.fma(x, even), odd.fma(-x, even)]

    return [outer(*d[0::2]), *pair(A, B), *pair(B, A), outer(*d[1::2])]


def _gather(m: Sequence[Reg]) -> list[Reg]:
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + even_a + even_b,
        odd_a.fma(A, odd_b * B),
        even_a.fma(A**2, even_b * B**2),
        odd_a.fma(A**3, odd_b.fma(B**3, m[5])),
    ]


def _both_ways(
    transform: Callable[[Sequence[Reg]], list[Reg]], read: Callable[[int], Reg], write: Callable[[int, Reg], None]
) -> None:
    """Applies a transform down the columns of a patch, then along its rows. Places are numbered row by row."""
    columns = [transform([read(i * PATCH + j) for i in range(PATCH)]) for j in range(PATCH)]
    for i, row in enumerate(zip(*columns)):
        results = transform(row)
        for j, value in enumerate(results):
            write(i * len(results) + j, value)


class Input(NamedTuple):
    source: Field
    patches: Field
    """For each tile, the offset of each pixel of its patch, or -1 in the padding."""
    zeros: Field
    channels: Field
    place_step: Field
    tile_step: Field


def transform_input(code: Code, p: Input, first: Reg, count: Reg, target: Reg, flags: Reg) -> None:
    """Sets a tile's word in `flags` if it must be computed directly: its patch is not finite, or very uneven.

    Every window covers one of the patch's nine 2x2 blocks whole, so the weakest block bounds the weakest window.
    """
    pixels = code.buffer(8 * PATCH**2)
    for index in code.range(0, count):
        patch = p.patches + (first + index) * (8 * PATCH**2)
        for place in code.range(0, PATCH**2):
            offset = code.word(patch, place)
            code.store(pixels + place * 8, (offset < 0).select(p.zeros, p.source + offset))
        energy = [Variable(code.constant(0)) for _ in range(9)]
        for channel, mask in code.along(0, p.channels):
            _transform_vector(code, pixels, channel * 4, mask, target + index * p.tile_step, p.place_step, energy)

        total, weakest = code.constant(0), code.constant(np.inf)
        # A block counts if the output that relies on it exists, which is if this pixel of it is inside the image.
        for block, (i, j) in zip(energy, itertools.product((1, 2, 4), repeat=2)):
            amount = block.value.across(Reg.__add__)
            total += amount
            weakest = minimum(weakest, (code.word(patch, i * PATCH + j) < 0).select(np.inf, amount))
        fine = (total <= weakest * UNEVENNESS) & (total < np.inf)
        code.store(flags + index * 8, fine.first().select(0, code.index(1)))


def _transform_vector(
    code: Code, pixels: Reg, offset: Reg, mask: Reg | None, target: Reg, place_step: Reg, energy: list[Variable]
) -> None:
    def read(place: int) -> Reg:
        value = code.load(code.word(pixels, place) + offset, mask=mask)
        block = energy[place // PATCH // 2 * 3 + place % PATCH // 2]
        block.value = value.fma(value, block.value)
        return value

    _both_ways(_spread, read, lambda place, value: code.store(target + offset + place_step * place, value))


class Output(NamedTuple):
    target: Field
    target_rows: Field
    pixels: Field
    """For each tile, the row of the target for each of its outputs, or -1 past the edge."""
    width: Field
    epilogue: Field


def transform_output(
    code: Code,
    p: Output,
    first: Reg,
    count: Reg,
    source: Reg,
    column: Reg,
    *,
    vectors: int,
    pitch: int,
    ragged: bool,
    epilogue: Fused,
) -> None:
    """One panel of `count` tiles, from products laid out as [tile, place, `pitch` vectors]."""
    size = code.vector_bytes
    masks = [None] * (vectors - 1) + [code.first_lanes(p.width - (vectors - 1) * code.lanes) if ragged else None]
    results = code.buffer(TILE**2 * vectors * size)
    for index in code.range(0, count):
        products = source + index * (PATCH**2 * pitch * size)
        for lane in code.range(0, vectors * size, size, never_empty=True):
            _both_ways(
                _gather,
                lambda place: code.load(products + lane + place * pitch * size),  # noqa: B023
                lambda place, value: code.store(results + lane + place * vectors * size, value),  # noqa: B023
            )
        evaluate = Evaluator(code, epilogue, p.epilogue)
        for place in code.range(0, TILE**2, never_empty=True):
            row = code.word(p.pixels, (first + index) * TILE**2 + place)
            with code.when(row >= 0):
                starts, target = evaluate.starts(row), p.target + code.word(p.target_rows, row)
                for v, mask in enumerate(masks):
                    at = column + v * code.lanes
                    result = evaluate(starts, at, mask, code.load(results + (place * vectors + v) * size))
                    code.store(target + at * result.dtype.itemsize, result, mask)
