"""Greedy suppression of boxes: each in turn is held against all that were kept, a vector of them at a time."""

from collections.abc import Sequence
from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg, Variable
from nnkit.backends.numba.kernels.maths import maximum, minimum
from nnkit.ir.dtypes import BOOL, FLOAT32, INT32


class Suppress(NamedTuple):
    corners: Field
    order: Field
    target: Field
    winners: Field
    """Room for the corners of the boxes that each contest keeps, as [4, most]."""
    boxes: Field
    classes: Field
    places: Field
    most: Field
    threshold: Field
    """The bits of a float32."""


def _intersection_over_union(a: Sequence[Reg], b: Sequence[Reg]) -> Reg:
    width, height = (maximum(minimum(a[2 + i], b[2 + i]) - maximum(a[i], b[i]), 0) for i in range(2))
    area, other = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return width * height / (area + other - width * height)


def suppress(code: Code, p: Suppress, contest: Reg, scratch: Reg) -> None:
    threshold = p.threshold.convert("trunc", INT32).view(FLOAT32).spread()
    corners, winners = p.corners + contest // p.classes * p.boxes * 16, p.winners + contest * p.most * 16
    count = Variable(code.index(0))
    for place in code.range(contest * p.places, (contest + 1) * p.places):
        index = code.word(p.order, place)
        code.store(p.target + place, code.constant(0, BOOL, 1))
        with code.when((index >= 0) & (index < p.boxes) & (count.value < p.most)):
            box = [code.broadcast(corners + (p.boxes * side + index) * 4) for side in range(4)]
            beaten = Variable(code.constant(0, BOOL))
            for first, mask in code.along(0, count.value):  # lanes past the end have no area, and so overlap nothing
                rivals = [code.load(winners + (p.most * side + first) * 4, mask=mask) for side in range(4)]
                beaten.value |= _intersection_over_union(box, rivals) > threshold
            with code.when((~beaten.value).all()):
                for side, corner in enumerate(box):
                    code.store(winners + (p.most * side + count.value) * 4, corner.first())
                code.store(p.target + place, code.constant(1, BOOL, 1))
                count.value += 1
