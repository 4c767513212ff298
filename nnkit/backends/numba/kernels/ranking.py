"""The best few of each row. A heap holds the best so far, and whole vectors that cannot enter it are passed over."""

from typing import NamedTuple

import numpy as np

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable
from nnkit.backends.numba.kernels.maths import cast
from nnkit.ir.dtypes import INT32, INT64

_LOW_HALF = 2**32 - 1


class TopK(NamedTuple):
    source: Field
    values: Field
    positions: Field
    """Each row's serve as its heap until they are known."""
    length: Field
    k: Field


def _keys(x: Reg, *, largest: bool) -> Reg:
    """Integers in the order of merit. A NaN counts as an infinity, and the two zeros are equal."""
    number = (x < np.inf).select(x, np.inf)
    bits = (number + 0 if largest else 0 - number).view(INT32)
    return bits ^ (bits >> 31) & 2**31 - 1


def _replace_worst(code: Code, heap: Reg, size: Reg, entry: Reg) -> None:
    """The entry sinks from the root, past every child that is worse."""
    hole, child = Variable(code.index(0)), Variable(code.index(1))
    with code.repeat(lambda: child.value < size):
        left, right = child.value, (child.value + 1).apply("smin", size - 1)
        first, second = code.word(heap, left), code.word(heap, right)
        place, worse = (second < first).select(right, left), first.apply("smin", second)
        child.value = size
        with code.when(worse < entry):
            code.store(heap + hole.value * 8, worse)
            hole.value, child.value = place, place * 2 + 1
    code.store(heap + hole.value * 8, entry)


def top_k(code: Code, p: TopK, first: Reg, last: Reg, *, largest: bool) -> None:
    """An entry has its key in the high half and its position, inverted, in the low one."""
    keys = code.buffer(code.vector_bytes)
    for row in code.range(first, last):
        source, heap = p.source + row * p.length * 4, p.positions + row * p.k * 8
        for place in code.range(0, p.k):
            code.store(heap + place * 8, code.index(-(2**63)))
        for column, mask in code.along(0, p.length):
            vector = _keys(code.load(source + column * 4, mask=mask), largest=largest)
            better = vector > cast(code.word(heap, 0) >> 32, INT32).spread()
            lanes = Variable((better if mask is None else better & mask).bits())
            with code.repeat(lambda: lanes.value > 0):  # noqa: B023
                code.store(keys, vector)
                lane = lanes.value.lowest_bit()
                lanes.value &= lanes.value - 1
                entry = cast(code.load(keys + lane * 4, INT32, lanes=1), INT64) << 32 | _LOW_HALF - (column + lane)
                with code.when(entry > code.word(heap, 0)):
                    _replace_worst(code, heap, p.k, entry)
        for taken in code.range(0, p.k):
            size, position = p.k - 1 - taken, ~code.word(heap, 0) & _LOW_HALF
            _replace_worst(code, heap, size, code.word(heap, size))
            code.store(heap + size * 8, position)
            code.store(p.values + (row * p.k + size) * 4, code.load(source + position * 4, lanes=1))
