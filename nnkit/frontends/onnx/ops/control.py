"""Branches and loops. A branch whose condition is known is traced in place; a loop's body is a plan of its own."""

import itertools
from collections.abc import Sequence

import numpy as np

from nnkit.frontends.onnx.table import onnx_op
from nnkit.frontends.source import Body, Datum
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import BOOL, INT64
from nnkit.ir.limits import require_memory
from nnkit.ir.primitive import require

_ROW_OVERHEAD = 200
"""The bytes of an array's Python object."""


@onnx_op("If")
def if_(g: Builder, condition: Value, *, then_branch: Body, else_branch: Body) -> tuple[Datum, ...]:
    return tuple((then_branch if g.item(condition) else else_branch)())


class _Collector:
    """Gathers the outputs of a body from `first` on, which give one row in each turn."""

    def __init__(self, g: Builder, body: Body, first: int) -> None:
        require(first <= len(body.graph.outputs), "its body must have at least {} outputs", first)
        self._g, self._first = g, first
        self._declared = body.graph.output_types[first:]
        self._columns: list[list[Array]] = [[] for _ in body.graph.outputs[first:]]

    def add(self, results: Sequence[Datum]) -> None:
        for rows, value in zip(self._columns, results[self._first :]):
            assert isinstance(value, Value), "only tensors can be stacked"
            rows.append(self._g.read(value))
            require(value.shape == rows[0].shape, "{} had shape {} in the first turn", value, rows[0].shape)
            if len(rows).bit_count() == 1:
                require_memory(len(rows) * (2 * value.nbytes + _ROW_OVERHEAD), f"stacking {value} of every turn")

    def stacked(self) -> list[Array]:
        return [
            np.stack(rows) if rows else np.empty((0, *self._declared[index][1]), self._declared[index][0])
            for index, rows in enumerate(self._columns)
        ]


@onnx_op("Loop")
def loop(
    g: Builder, limit: Value | None = None, condition: Value | None = None, *initial: Datum, body: Body
) -> tuple[Datum, ...]:
    """With no condition as an input, that of the body is ignored."""
    g.run_now()
    state, collector = list(initial), _Collector(g, body, 1 + len(initial))
    going_on: Datum = condition or g.constant(True, BOOL)
    for turn in itertools.count() if limit is None else range(g.item(limit)):
        assert isinstance(going_on, Value)
        if condition and not g.item(going_on):
            break
        results = body(g.constant(turn, INT64), going_on, *state)
        going_on, *state = results[: 1 + len(state)]
        collector.add(results)
    return (*state, *map(Value.of, collector.stacked()))


def _scan(g: Builder, body: Body, state: Sequence[Datum], inputs: Sequence[Array]) -> tuple[list[Datum], list[Array]]:
    """Along the first axis of each input."""
    require(len({len(array) for array in inputs}) == 1, "its scanned inputs differ in length")
    collector = _Collector(g, body, len(state))
    for turn in range(len(inputs[0])):
        results = body(*state, *[Value.of(array[turn, ...]) for array in inputs])
        state = results[: len(state)]
        collector.add(results)
    return list(state), collector.stacked()


def _each(given: Sequence[int], count: int) -> Sequence[int]:
    require(len(given) in (0, count), "{} does not have one entry for each of {} tensors", given, count)
    return given or [0] * count


@onnx_op("Scan", since=9)
def scan(
    g: Builder,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Datum, ...]:
    g.run_now()
    require(0 < num_scan_inputs <= len(inputs), "it cannot scan {} of {} inputs", num_scan_inputs, len(inputs))
    axes, directions = _each(scan_input_axes, num_scan_inputs), _each(scan_input_directions, num_scan_inputs)
    scanned = [
        np.moveaxis(g.read(x), g.axis(axis, x.rank), 0)[:: -1 if backwards else 1]
        for x, axis, backwards in zip(inputs[-num_scan_inputs:], axes, directions)
    ]
    state, stacks = _scan(g, body, inputs[:-num_scan_inputs], scanned)
    axes, directions = _each(scan_output_axes, len(stacks)), _each(scan_output_directions, len(stacks))
    return *state, *(
        Value.of(np.moveaxis(stack[:: -1 if backwards else 1], 0, g.axis(axis, stack.ndim)))
        for stack, axis, backwards in zip(stacks, axes, directions)
    )


@onnx_op("Scan", since=8)
def batched_scan(
    g: Builder, lengths: Value | None, *inputs: Value, body: Body, num_scan_inputs: int, directions: Sequence[int] = ()
) -> tuple[Value, ...]:
    """Every tensor has a batch axis first. Rows past an item's length are zero."""
    g.run_now()
    batch, longest = inputs[-1].shape[:2]
    items = []
    for item, length in enumerate(g.ints(lengths) if lengths else [longest] * batch):
        require(0 <= length <= longest, "length {} does not fit sequences of {}", length, longest)
        arrays = [g.read(x)[item, ...] for x in inputs]
        ways = _each(directions, num_scan_inputs)
        scanned = [x[:length][:: -1 if backwards else 1] for x, backwards in zip(arrays[-num_scan_inputs:], ways)]
        state, stacks = _scan(g, body, [Value.of(x) for x in arrays[:-num_scan_inputs]], scanned)
        padded = [np.pad(x, [(0, longest - length)] + [(0, 0)] * (x.ndim - 1)) for x in stacks]
        items.append([g.read(value) for value in state if isinstance(value, Value)] + padded)
    return tuple(Value.of(np.stack(column)) for column in zip(*items))
