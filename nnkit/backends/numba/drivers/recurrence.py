"""A recurrent layer. Directions and sequences are independent, so a task takes some of them through every step."""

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


def recurrence(p: Recurrence, task: int, scratch: int) -> None:
    direction, block = divmod(task, (p.sequences + p.height - 1) // p.height)
    first, count = block * p.height, min(p.height, p.sequences - block * p.height)
    step_bytes = p.sequences * p.directions * p.hidden * 4
    weights, origins = p.weights + direction * p.direction_weights, p.state_rows + first * 8
    before = -1
    for turn in range(p.steps):
        now = (p.steps - 1 - turn if word(p.reverse, direction) else turn) * step_bytes
        state = (p.initial if before < 0 else p.history + before) + direction * p.hidden * 4
        for index in range(p.panels):
            panel = p.panels - 1 - index if turn % 2 else index  # the weights used last are still in the cache
            call(p.layer, panel, state, origins, count, weights, scratch, p.product_rows, 0, scratch + p.rest_offset)
        for sequence in range(count):
            at = word(origins, sequence) + direction * p.hidden * 4
            call(p.cell, p.x + (now + at) * p.gates, scratch + word(p.product_rows, sequence), at, before, now)
        before = now
