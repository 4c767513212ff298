"""The part of a recurrent layer that has to go step by step. With its cell as formulas, it is LSTM, GRU and RNN."""

from collections.abc import Callable, Sequence

import numpy as np

from nnkit.ir.builder import Builder
from nnkit.ir.dtypes import Array, DType
from nnkit.ir.formula import Formula, arg, literal
from nnkit.ir.graph import Node, Value
from nnkit.ir.primitive import Type, primitive, require
from nnkit.ir.recorder import Recorder
from nnkit.ir.scalar_ops import evaluate_formula

Cell = Callable[[Builder, Sequence[Value], Sequence[Value], Sequence[Value]], Sequence[Value]]
"""Elementwise maths from the gates' inputs, the gates' recurrent products and the states to the next states."""


def cell_formulas(cell: Cell, gates: int, states: int, dtype: DType) -> tuple[Formula, ...]:
    """A cell in the form that `recurrent` takes."""
    args = [Value(dtype, (2,)) for _ in range(2 * gates + states)]
    with Recorder() as g:
        results = cell(g, args[:gates], args[gates : 2 * gates], args[2 * gates :])
    terms = {value: arg(position, dtype) for position, value in enumerate(args)}
    for node in g.nodes:
        operands = [literal(value.data, value.dtype) if value.constant else terms[value] for value in node.inputs]
        terms[node.output] = node.attrs["formula"].substitute(operands)
    return tuple(terms[value] for value in results)


def _recurrent_type(
    x: Value, r: Value, *states: Value, cell: tuple[Formula, ...], reverse: tuple[bool, ...]
) -> list[Type]:
    fits = (
        (x.rank, r.rank) == (4, 3)
        and x.shape[2:] == (len(reverse), r.shape[2])
        and r.shape[0] == len(reverse)
        and r.shape[1] > 0
        and r.shape[2] % r.shape[1] == 0
        and 0 < len(cell) <= len(states)
        and all(state.shape == (*x.shape[1:3], r.shape[1]) for state in states)
        and all(value.dtype == x.dtype for value in (r, *states))
    )
    require(fits, "inputs {}, recurrent weights {} and states {} do not fit together", x, r, states)
    return [(x.dtype, (x.shape[0], *states[0].shape))] * len(cell)


def _recurrent_cost(node: Node) -> int:
    return node.inputs[0].size * node.inputs[1].shape[1]


@primitive(_recurrent_type, multiply_adds=_recurrent_cost)
def recurrent(x: Array, r: Array, *states: Array, cell: tuple[Formula, ...], reverse: tuple[bool, ...]) -> list[Array]:
    """Runs a cell of G gates and H units over T steps, for B sequences in each of D independent directions.

    `x` is [T, B, D, G * H], the input already projected and biased; `r` is [D, H, G * H]; each state is [B, D, H].
    A step multiplies the first state by `r`. Then `cell[i]` gives the next value of state i, from these arguments:
    the G blocks of `x`, the G blocks of that product, and the states before the step. States beyond the last formula
    never change, which is how a cell gets a bias or peephole weights.

    Output i is [T, B, D, H]: state i after each step. A direction in `reverse` takes the steps from last to first.
    """
    steps, hidden = x.shape[0], r.shape[1]
    blocks = [slice(start, start + hidden) for start in range(0, r.shape[2], hidden)]
    histories = [np.empty((steps, *states[0].shape), x.dtype) for _ in cell]
    for direction, backward in enumerate(reverse):
        now = [state[:, direction] for state in states]
        for step in reversed(range(steps)) if backward else range(steps):
            sums = x[step, :, direction], now[0] @ r[direction]
            args = [*(gates[:, block] for gates in sums for block in blocks), *now]
            for index, (formula, history) in enumerate(zip(cell, histories)):
                now[index] = history[step, :, direction] = evaluate_formula(formula, args)
    return histories
