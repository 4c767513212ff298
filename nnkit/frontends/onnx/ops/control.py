"""Branches and loops. A branch whose condition is known is traced in place; a loop's body is a plan of its own."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nnkit.frontends.loops import Append, Loop, Progress, is_true, loop_of
from nnkit.frontends.onnx.spans import span_substitutes
from nnkit.frontends.onnx.table import onnx_op
from nnkit.frontends.source import Body, Datum, SourceGraph
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import BOOL
from nnkit.ir.primitive import require


@onnx_op("If")
def if_(g: Builder, condition: Value, *, then_branch: Body, else_branch: Body) -> tuple[Datum, ...]:
    return tuple((then_branch if g.item(condition) else else_branch)())


def _carried(graph: SourceGraph, inputs: Sequence[str]) -> dict[str, str]:
    require(len(inputs) <= len(graph.outputs), "its body must have at least {} outputs", len(inputs))
    return dict(zip(inputs, graph.outputs))


def _appends(graph: SourceGraph, carried: Mapping[str, str]) -> Iterator[Append]:
    """This is how TorchScript exports `rows.append(y)` and `rows = torch.cat([rows, y])`."""
    uses = Counter([*(name for node in graph.nodes for name in node.reads), *graph.outputs])
    for node in graph.nodes:
        if node.op_type in ("SequenceInsert", "Concat") and len(node.inputs) == len(node.reads) == 2:
            so_far, (longer, *_) = node.inputs[0], node.outputs
            if carried.get(so_far) == longer and uses[so_far] == uses[longer] == 1:
                yield Append(node, node.attrs.get("axis", 1) if node.op_type == "Concat" else None)


def _results(body: Body, progress: Progress, state: Sequence[str]) -> tuple[list[Datum], list[Array]]:
    """The last state, and the stacked rows."""
    progress.finish(body)
    declared, stacks = body.graph.output_types[len(state) :], progress.stacked()
    stacks = [np.empty((0, *declared[at][1]), declared[at][0]) if x is None else x for at, x in enumerate(stacks)]
    return [progress.scope[name] for name in state], stacks  # type: ignore[return-value]


@onnx_op("Loop")
def loop(
    g: Builder, limit: Value | None = None, condition: Value | None = None, *initial: Datum, body: Body
) -> tuple[Datum, ...]:
    """With no condition as an input, that of the body is ignored."""
    g.run_now()
    scope = body.scope([None, condition or g.constant(True, BOOL), *initial])
    counter, *names = body.graph.inputs

    def describe(graph: SourceGraph) -> Loop:
        carried = _carried(graph, names)
        flag, rows = graph.outputs[0] if condition else "", graph.outputs[len(names) :]
        steadying = {"appends": [*_appends(graph, carried)], "substitutes": span_substitutes(graph)}
        return Loop.of(graph, carried, collected=rows, counter=counter, flag=flag, **steadying)

    turns = 0 if condition and not is_true(g, condition) else g.item(limit) if limit else None
    (_, *state), stacks = _results(body, Progress(loop_of(body, describe), scope, turns), names)
    return (*state, *map(Value.of, stacks))


def _scan(body: Body, state: Sequence[Datum], inputs: Sequence[Array]) -> tuple[list[Datum], list[Array]]:
    """Along the first axis of each input."""
    require(len({len(array) for array in inputs}) == 1, "its scanned inputs differ in length")
    scope, names = body.scope([*state, *[None] * len(inputs)]), body.graph.inputs[: len(state)]
    loop = loop_of(body, lambda graph: Loop.of(graph, _carried(graph, names), collected=graph.outputs[len(names) :]))
    scanned = dict(zip(body.graph.inputs[len(state) :], inputs))
    return _results(body, Progress(loop, scope, len(inputs[0]), scanned), names)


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
    state, stacks = _scan(body, inputs[:-num_scan_inputs], scanned)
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
        state, stacks = _scan(body, [Value.of(x) for x in arrays[:-num_scan_inputs]], scanned)
        padded = [np.pad(x, [(0, longest - length)] + [(0, 0)] * (x.ndim - 1)) for x in stacks]
        items.append([g.read(value) for value in state if isinstance(value, Value)] + padded)
    return tuple(Value.of(np.stack(column)) for column in zip(*items))
