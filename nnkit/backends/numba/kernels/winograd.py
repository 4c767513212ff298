"""The transforms of Winograd's convolution. Along one axis, F(m, r) gives m outputs of a window of r taps from a
patch of m + r - 1 inputs, in as many products. Along two, F(4x4, 3x3) needs 36 products rather than 144.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable
from nnkit.backends.numba.kernels.dots import INT16
from nnkit.backends.numba.kernels.fused import Evaluator, Fused
from nnkit.backends.numba.kernels.maths import cast, minimum
from nnkit.ir import Array
from nnkit.ir.dtypes import FLOAT32, INT32

_POINTS = {False: (0.625, 1.5), True: (1, 2)}
"""Those of a patch of six, besides 0 and infinity, each with both signs. The first pair loses several times fewer bits
than the usual 1 and 2, which keep whole numbers whole."""

UNEVENNESS = 1e5
"""A patch with more than this many times the energy of its weakest window would drown that window in rounding."""


class Form(NamedTuple):
    """F(tile, window) along one axis. F(1, 1) leaves the axis as it is."""

    tile: int
    window: int
    exact: bool = False
    """Whether it works on integers."""

    @property
    def patch(self) -> int:
        return self.tile + self.window - 1

    @property
    def points(self) -> tuple[float, ...]:
        return {1: (), 4: (1,), 6: _POINTS[self.exact]}[self.patch]

    @property
    def block(self) -> int:
        """If the patch is cut into blocks of this size, every window covers one whole."""
        return (self.window + 1) // 2

    def _signed_points(self) -> list[float]:
        return [0, *[sign * point for point in self.points for sign in (1, -1)]]

    def divisors(self) -> Array:
        """What each place's product must be divided by."""
        points = self._signed_points()
        return np.array([*[math.prod(x - y for y in points if y != x) for x in points], 1][: self.patch])

    def weight_transform(self) -> Array:
        """It also divides, unless it is exact."""
        powers = np.vstack([np.vander(self._signed_points(), self.window, increasing=True), np.eye(self.window)[-1]])
        return powers[: self.patch] if self.exact else powers[: self.patch] / np.c_[self.divisors()]

    def spread(self, d: Sequence[Reg]) -> list[Reg]:
        """The transform of the inputs."""
        if self.patch == 1:
            return [d[0]]
        if self.patch == 4:
            return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
        near, far = self.points

        def outer(a: Reg, b: Reg, c: Reg) -> Reg:
            return a.fma((near * far) ** 2, b.fma(-(near**2 + far**2), c))

        def pair(x: float, y: float) -> list[Reg]:
            even, odd = d[2].fma(-y * y, d[4]), d[1].fma(-y * y, d[3])
            return [odd.fma(x, even), odd.fma(-x, even)]

        return [outer(*d[0::2]), *pair(near, far), *pair(far, near), outer(*d[1::2])]

    def gather(self, m: Sequence[Reg]) -> list[Reg]:
        """The transform of the products: output n weighs each point's by its n-th power."""
        if self.patch == 1:
            return [m[0]]
        pairs = [(plus + minus, plus - minus) for plus, minus in zip(m[1:-1:2], m[2:-1:2])]

        def output(n: int) -> Reg:
            total = m[0] if n == 0 else m[-1] if n == self.tile - 1 else None
            for point, pair in zip(self.points, pairs):
                term, factor = pair[n % 2], point**n
                total = term * factor if total is None else total + term if factor == 1 else term.fma(factor, total)
            assert total is not None
            return total

        return [output(n) for n in range(self.tile)]


Forms = tuple[Form, Form]
"""Down the columns, and along the rows."""


def exact_scaling(forms: Forms) -> tuple[list[int], int]:
    """A factor for each place, and a shift for the outputs, which divide in the arithmetic of int32.

    An odd number has an inverse there. Only the powers of two are left over, and they cost the sums as many bits.
    """
    divisors = np.kron(*[form.divisors() for form in forms]).tolist()
    common = math.lcm(*divisors)
    shift = (common & -common).bit_length() - 1
    return [common // divisor * pow(common >> shift, -1, 2**32) % 2**32 for divisor in divisors], shift


def _both_ways(
    forms: Forms,
    transform: Callable[[Form, Sequence[Reg]], list[Reg]],
    read: Callable[[int], Reg],
    write: Callable[[int, Reg], None],
) -> None:
    """Applies a transform down the columns of a patch, then along its rows. Places are numbered row by row."""
    down, along = forms
    columns = [transform(down, [read(i * along.patch + j) for i in range(down.patch)]) for j in range(along.patch)]
    for i, row in enumerate(zip(*columns)):
        results = transform(along, row)
        for j, value in enumerate(results):
            write(i * len(results) + j, value)


def blocks_of(forms: Forms) -> list[int]:
    """For each place of a patch, the number of its block."""
    down, along = forms
    places = itertools.product(range(down.patch), range(along.patch))
    return [i // down.block * (along.patch // along.block) + j // along.block for i, j in places]


class Input(NamedTuple):
    source: Field
    patches: Field
    """For each tile and each piece of the window, the offset of each pixel of its patch, or -1 in the padding."""
    counted: Field
    """For each tile, a bit for each block that is not all padding."""
    zeros: Field
    channels: Field
    pieces: Field
    whole_pieces: Field
    """They come first. The others are filled up with zero weights."""
    place_step: Field
    tile_step: Field


def _find_pixels(code: Code, p: Input, tile: Reg, piece: Reg, pixels: Reg, places: int) -> None:
    """Fills `pixels` with the address of each place of a patch."""
    patch = p.patches + (tile * p.pieces + piece) * (8 * places)
    for place in code.range(0, places):
        offset = code.word(patch, place)
        code.store(pixels + place * 8, (offset < 0).select(p.zeros, p.source + offset))


def transform_integers(code: Code, p: Input, first: Reg, count: Reg, target: Reg, flags: Reg, *, forms: Forms) -> None:
    """Of int16 that came from bytes, so that all fits. It reads and writes whole vectors, and flags nothing."""
    places = forms[0].patch * forms[1].patch
    pixels = code.buffer(8 * places)

    def transform_vector(offset: Reg, start: Reg) -> None:
        _both_ways(
            forms,
            Form.spread,
            lambda place: code.load(code.word(pixels, place) + offset, INT16, lanes=2 * code.lanes),
            lambda place, x: code.store(start + offset + p.place_step * place, x),
        )

    for index in code.range(0, count):
        code.store(flags + index * 8, code.index(0))
        for piece in code.range(0, p.pieces, never_empty=True):
            _find_pixels(code, p, first + index, piece, pixels, places)
            for offset in code.range(0, p.channels * 2, code.vector_bytes, never_empty=True):
                transform_vector(offset, target + index * p.tile_step + piece * p.channels * 2)


def transform_input(code: Code, p: Input, first: Reg, count: Reg, target: Reg, flags: Reg, *, forms: Forms) -> None:
    """Sets a tile's word in `flags` if it must be computed directly: its patch is not finite, or very uneven.

    Every window covers one of the patch's blocks whole, so the weakest block bounds the weakest window.
    """
    blocks = blocks_of(forms)
    pixels = code.buffer(8 * len(blocks))

    def transform_vector(offset: Reg, mask: Reg | None, start: Reg) -> None:
        def read(place: int) -> Reg:
            value = code.load(code.word(pixels, place) + offset, mask=mask)
            energy[blocks[place]].value = value.fma(value, energy[blocks[place]].value)
            return value

        _both_ways(forms, Form.spread, read, lambda place, x: code.store(start + offset + p.place_step * place, x))

    for index in code.range(0, count):
        energy, weakest = [Variable(code.constant(0)) for _ in set(blocks)], Variable(code.constant(np.inf))
        for piece in code.range(0, p.pieces, never_empty=True):
            _find_pixels(code, p, first + index, piece, pixels, len(blocks))
            for channel, mask in code.along(0, p.channels):
                transform_vector(channel * 4, mask, target + index * p.tile_step + piece * p.channels * 4)
            with code.when(p.whole_pieces.equals(piece + 1)):
                counted = code.word(p.counted, first + index)
                for number, block in enumerate(energy):
                    amount = (counted & (1 << number)).equals(0).select(np.inf, block.value.across(Reg.__add__))
                    weakest.value = minimum(weakest.value, amount)
        total = reduce(Reg.__add__, [block.value for block in energy]).across(Reg.__add__)
        fine = (total <= weakest.value * UNEVENNESS) & (total < np.inf)
        code.store(flags + index * 8, fine.first().select(0, code.index(1)))


class Output(NamedTuple):
    target: Field
    target_rows: Field
    pixels: Field
    """For each tile, the row of the target for each of its outputs, or -1 past the edge."""
    width: Field
    epilogue: Field
    row_steps: Field
    """Of int16 products: from the products to the value of one step of the inputs, as [place, `most` tiles]."""
    most: Field
    column_steps: Field
    """And that of the weights, as [column, place] in vectors."""


def transform_output(
    code: Code,
    p: Output,
    first: Reg,
    count: Reg,
    source: Reg,
    column: Reg,
    *,
    forms: Forms,
    vectors: int,
    pitch: int,
    ragged: bool,
    scaled: bool,
    epilogue: Fused,
) -> None:
    """One panel of `count` tiles, from products laid out as [tile, place, `pitch` vectors]."""
    size, places, outputs = code.vector_bytes, forms[0].patch * forms[1].patch, forms[0].tile * forms[1].tile
    masks = code.row_masks(vectors, p.width if ragged else None)
    exact = forms[0].exact
    factors, shift = exact_scaling(forms) if exact else ([], 0)
    results = code.buffer(outputs * vectors * size)

    def product(index: Reg, lane: Reg, place: int) -> Reg:
        address = source + index * (places * pitch * size) + lane + place * pitch * size
        if exact:
            return code.load(address, INT32) * factors[place]
        if not scaled:
            return code.load(address)
        row_step = code.broadcast(source + p.row_steps + index * 4 + p.most * (4 * place))
        column_step = code.load(p.column_steps + (column * 4 + lane) * places + place * size)
        return cast(code.load(address, INT32), FLOAT32) * row_step * column_step

    for index in code.range(0, count):
        for lane in code.range(0, vectors * size, size, never_empty=True):
            _both_ways(
                forms,
                Form.gather,
                partial(product, index, lane),
                lambda place, value: code.store(results + lane + place * vectors * size, value),  # noqa: B023
            )
        evaluate = Evaluator(code, epilogue, p.epilogue)
        for place in code.range(0, outputs, never_empty=True):
            row = code.word(p.pixels, (first + index) * outputs + place)
            with code.when(row >= 0):
                start = results + place * (vectors * size)
                totals = [code.load(start + v * size, INT32 if exact else FLOAT32) for v in range(vectors)]
                target = p.target + code.word(p.target_rows, row) + column * epilogue.formula.dtype.itemsize
                evaluate.store([(row, target)], column, [x >> shift if exact else x for x in totals], masks)
