"""The loops round the register tile. A *layer* is a closure that computes some rows of any one of its panels."""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field, call, word

PANEL_WORDS = 5
"""A panel: which of the kernels it takes, its offsets in the source, the weights and the target, and its column."""


class Layer(NamedTuple):
    kernels: Field
    panels: Field


def layer(
    p: Layer,
    panel: int,
    source: int,
    origins: int,
    count: int,
    weights: int,
    target: int,
    rows: int,
    row: int,
    scratch: int,
) -> None:
    entry = p.panels + panel * PANEL_WORDS * 8
    source, weights, target = source + word(entry, 1), weights + word(entry, 2), target + word(entry, 3)
    call(word(p.kernels, word(entry, 0)), source, origins, count, weights, target, rows, row, word(entry, 4), scratch)


class Grid(NamedTuple):
    layer: Field
    source: Field
    origins: Field
    weights: Field
    weight_matrices: Field
    """For each matrix of a batch, the offset of its weights."""
    target: Field
    target_rows: Field
    rows: Field
    height: Field
    panels: Field
    span: Field
    """A task covers `height` of a matrix's rows, and `span` of its panels."""
    panels_first: Field
    """Whether neighbouring tasks, which one thread gets, share their weights rather than their rows."""
    first: Field = 0
    """If there is one, it looks at a task's rows before the layer does."""


def grid(p: Grid, task: int, scratch: int) -> None:
    down, across = (p.rows + p.height - 1) // p.height, (p.panels + p.span - 1) // p.span
    matrix, cell = divmod(task, down * across)
    block, group = (cell % down, cell // down) if p.panels_first else (cell // across, cell % across)
    row, count = matrix * p.rows + block * p.height, min(p.height, p.rows - block * p.height)
    origins, rows, weights = p.origins + row * 8, p.target_rows + row * 8, p.weights + word(p.weight_matrices, matrix)
    if p.first:
        call(p.first, p.source, origins, count, scratch)
    for panel in range(group * p.span, min((group + 1) * p.span, p.panels)):
        call(p.layer, panel, p.source, origins, count, weights, p.target, rows, row, scratch)
