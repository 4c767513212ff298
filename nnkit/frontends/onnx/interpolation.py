"""Reading an image between its pixels, at places that only a run can give."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import INT64

Taps = Sequence[tuple[Value, Value | None]]
"""Along one axis: each neighbour's position, a whole float, and its weight unless that is 1."""


def cubic_near(distance: Any, a: float) -> Any:
    """Keys's cubic kernel at distances up to 1, in a value or an array."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_far(distance: Any, a: float) -> Any:
    """Keys's cubic kernel at a distance from 1 to 2."""
    return a * (((distance - 5) * distance + 8) * distance - 4)


def nearest_taps(g: Builder, place: Value) -> Taps:
    return [(g.map("round", place), None)]


def linear_taps(g: Builder, place: Value) -> Taps:
    before = g.map("floor", place)
    fraction = place - before
    return [(before, 1 - fraction), (before + 1, fraction)]


def cubic_taps(g: Builder, place: Value, a: float = -0.75) -> Taps:
    before = g.map("floor", place)
    fraction = place - before
    return [
        (before - 1, cubic_far(1 + fraction, a)),
        (before, cubic_near(fraction, a)),
        (before + 1, cubic_near(1 - fraction, a)),
        (before + 2, cubic_far(2 - fraction, a)),
    ]


def sample(g: Builder, x: Value, taps: Sequence[Taps]) -> Value:
    """From `x` [N, *space, C] and taps of shape [N, *places] for each axis, [N, *places, C]. Outside `x` is zero."""
    batch, *space, channels = x.shape
    framed = g.pad(x, [(0, 0), *[(0, 1)] * len(space), (0, 0)])  # one more pixel on each axis stands for the outside
    area = math.prod(framed.shape[1:-1])
    rows = g.reshape(framed, (batch * area, channels))
    places = taps[0][0][0].shape
    first_rows = g.constant(np.arange(batch).reshape(batch, *[1] * (len(places) - 1)) * area, INT64)

    def offset(position: Value, axis: int) -> Value:
        inside = (position >= 0) & (position < space[axis])
        return g.cast(g.where(inside, position, space[axis]), INT64) * math.prod(framed.shape[axis + 2 : -1])

    terms = []
    steps = [[(offset(position, axis), weight) for position, weight in along] for axis, along in enumerate(taps)]
    for corner in itertools.product(*steps):
        term = g.gather(rows, sum((step for step, _ in corner), first_rows), 0)
        if weights := [weight for _, weight in corner if weight]:
            term = term * g.reshape(functools.reduce(operator.mul, weights), (*places, 1))
        terms.append(term)
    return sum(terms[1:], terms[0])
