"""Which keys an attention mask hides so surely that they can be left out.

An entry at or below `_HIDDEN` is more than 1e22 below any float32 above that. So if its row has such a one, and no
score comes near 1e22, its weight is exactly zero. If the values are finite too, it adds nothing.
"""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable

_HIDDEN = -1e30
_TAME = 1e8
MOST_GAIN = 1e5
"""Of the scale times the depth, which keeps the scores of tame operands below 1e21."""


class Mask(NamedTuple):
    address: Field
    rows: Field
    keys: Field


def visible(code: Code, p: Mask, first_row: Reg, count: Reg, bounds: Reg) -> None:
    """Two words, between which lie all the keys that these rows see. A row that sees none weighs them all."""
    start, end = Variable(p.keys), Variable(code.index(0))
    last = (p.keys - 1) & -code.lanes

    def scan(row: Reg) -> None:
        def is_hidden(column: Reg) -> Reg:
            column = column.apply("smax", 0).apply("smin", last)
            mask = code.first_lanes(p.keys - column)
            return ((code.load(row + column * 4, mask=mask) <= _HIDDEN) | ~mask).all()

        left, right = Variable(code.index(0)), Variable(last)
        with code.repeat(lambda: (left.value <= last) & is_hidden(left.value)):
            left.value += code.lanes
        with code.repeat(lambda: (right.value >= end.value) & is_hidden(right.value)):
            right.value -= code.lanes
        is_blind = left.value > last
        start.value = is_blind.select(0, start.value.apply("smin", left.value))
        end.value = is_blind.select(last, right.value) + code.lanes

    for row in code.range(first_row, first_row + count):
        scan(p.address + code.word(p.rows, row))
    code.store(bounds, start.value)
    code.store(bounds + 8, end.value.apply("smin", p.keys))


class Operand(NamedTuple):
    rows: Field
    length: Field


def check_tame(code: Code, p: Operand, source: Reg, first_row: Reg, count: Reg, flag: Reg) -> None:
    """Clears the word at `flag` if these rows hold a NaN or a huge number."""
    is_tame = Variable(code.constant(0) < _TAME)
    for row in code.range(first_row, first_row + count):
        address = source + code.word(p.rows, row)
        for column, mask in code.along(0, p.length):
            is_tame.value &= code.load(address + column * 4, mask=mask).apply("fabs") < _TAME
    with code.when(~is_tame.value.all()):
        code.store(flag, code.index(0))
