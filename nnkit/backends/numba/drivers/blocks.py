"""Cutting a matrix of work into blocks."""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field, call, word


class Blocks(NamedTuple):
    kernel: Field
    rows: Field
    columns: Field
    height: Field
    width: Field


def blocks(p: Blocks, task: int, scratch: int) -> None:
    across = (p.columns + p.width - 1) // p.width
    first, left = task // across * p.height, task % across * p.width
    call(p.kernel, first, min(first + p.height, p.rows), left, min(left + p.width, p.columns))


class Transposes(NamedTuple):
    kernel: Field
    source: Field
    source_matrices: Field
    source_step: Field
    target: Field
    target_matrices: Field
    target_step: Field
    rows: Field
    columns: Field
    side: Field
    itemsize: Field


def transposes(p: Transposes, first: int, last: int, left: int, right: int) -> None:
    """Squares `left:right` of matrices `first:last`."""
    across = (p.columns + p.side - 1) // p.side
    for matrix in range(first, last):
        for square in range(left, right):
            i, j = square // across * p.side, square % across * p.side
            source = p.source + word(p.source_matrices, matrix) + i * p.source_step + j * p.itemsize
            target = p.target + word(p.target_matrices, matrix) + j * p.target_step + i * p.itemsize
            call(p.kernel, source, target, min(p.side, p.rows - i), min(p.side, p.columns - j))
