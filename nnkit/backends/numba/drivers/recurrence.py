"""A recurrent layer. Directions and sequences are independent, so a task takes some of them through every step.

Where that leaves threads idle and the weights are large, the threads share each step instead.
"""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field, call, word


class Recurrence(NamedTuple):
    layer: Field
    cell: Field
    x: Field
    weights: Field
    direction_weights: Field
    initial: Field
    history: Field
    """Both of the first state, which is the one that is multiplied."""
    state_rows: Field
    product_rows: Field
    rest_offset: Field
    reverse: Field
    steps: Field
    sequences: Field
    directions: Field
    hidden: Field
    gates: Field
    panels: Field
    height: Field
    parts: Field
    products: Field
    """Only for shared steps: into how many tasks a direction's panels are cut, and where their results meet."""


def _time(p: Recurrence, direction: int, turn: int) -> int:
    """The offset of a turn in the history, or -1 before the first."""
    step = p.steps - 1 - turn if word(p.reverse, direction) else turn
    return step * p.sequences * p.directions * p.hidden * 4 if turn >= 0 else -1


def _multiply(
    p: Recurrence, direction: int, turn: int, first: int, count: int, low: int, high: int, products: int, rest: int
) -> None:
    """Panels `low:high`, for `count` sequences."""
    weights, origins = p.weights + direction * p.direction_weights, p.state_rows + first * 8
    state = (p.history + _time(p, direction, turn - 1) if turn else p.initial) + direction * p.hidden * 4
    for index in range(high - low):
        panel = high - 1 - index if turn % 2 else low + index  # the weights used last are still in the cache
        call(p.layer, panel, state, origins, count, weights, products, p.product_rows, 0, rest)


def _cells(p: Recurrence, direction: int, turn: int, first: int, count: int, products: int) -> None:
    before, now = _time(p, direction, turn - 1), _time(p, direction, turn)
    for sequence in range(count):
        at = word(p.state_rows, first + sequence) + direction * p.hidden * 4
        call(p.cell, p.x + (now + at) * p.gates, products + word(p.product_rows, sequence), at, before, now)


def recurrence(p: Recurrence, task: int, scratch: int) -> None:
    direction, block = divmod(task, (p.sequences + p.height - 1) // p.height)
    first, count = block * p.height, min(p.height, p.sequences - block * p.height)
    for turn in range(p.steps):
        _multiply(p, direction, turn, first, count, 0, p.panels, scratch, scratch + p.rest_offset)
        _cells(p, direction, turn, first, count, scratch)


def shared_step(p: Recurrence, task: int, scratch: int) -> None:
    """Each turn has a task for each part of each direction's product, and then one for each direction's cells."""
    turn, place = divmod(task, p.directions * (p.parts + 1))
    size = p.sequences * p.gates * p.hidden * 4
    if place < p.directions * p.parts:
        direction, part = divmod(place, p.parts)
        low, high = part * p.panels // p.parts, (part + 1) * p.panels // p.parts
        _multiply(p, direction, turn, 0, p.sequences, low, high, p.products + direction * size, scratch)
    else:
        direction = place - p.directions * p.parts
        _cells(p, direction, turn, 0, p.sequences, p.products + direction * size)
