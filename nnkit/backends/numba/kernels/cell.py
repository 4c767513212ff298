"""The cell of a recurrent layer."""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field
from nnkit.backends.numba.codegen.vectors import Code, Reg
from nnkit.backends.numba.kernels.fused import Evaluator, Fused


class Cell(NamedTuple):
    initial: Field
    histories: Field
    """The addresses of the states before the first step, and of those after each step."""
    hidden: Field


def cell(
    code: Code,
    p: Cell,
    x: Reg,
    products: Reg,
    at: Reg,
    before: Reg,
    now: Reg,
    *,
    gates: int,
    states: int,
    formulas: tuple[Fused, ...],
) -> None:
    """One step of the sequence that lies `at` bytes into a state.

    `before` and `now` are the offsets of two steps in the histories. A negative one stands for the initial states.
    """
    blocks = [start + p.hidden * (4 * gate) for start in (x, products) for gate in range(gates)]
    histories = [code.word(p.histories, index) + at for index in range(len(formulas))]
    previous = [code.word(p.initial, index) + at for index in range(states)]
    previous[: len(histories)] = [
        (before < 0).select(first, later + before) for first, later in zip(previous, histories)
    ]
    for column, mask in code.along(0, p.hidden):
        args = [code.load(address + column * 4, mask=mask) for address in (*blocks, *previous)]
        results = [Evaluator(code, formula, x)([], column, mask, *args) for formula in formulas]
        for history, result in zip(histories, results):
            code.store(history + now + column * 4, result, mask)
