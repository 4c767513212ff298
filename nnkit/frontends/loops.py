"""Loops of any format, as one graph that is run turn after turn."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nnkit.frontends.source import Body, Datum, Scope, SourceGraph, SourceNode
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import INT64
from nnkit.ir.limits import require_memory
from nnkit.ir.primitive import require, with_size

_CHUNK_OVERHEAD = 200
"""The bytes of an array's Python object."""


class Append(NamedTuple):
    """A node that adds its second input to the end of its first, which is state that nothing else in the loop reads."""

    node: SourceNode
    axis: int | None
    """`None` for a sequence."""

    def extended(self, start: Datum, rows: Array) -> Datum:
        if self.axis is None:
            assert isinstance(start, list)
            return [*start, *[Value.of(rows[turn, ...]) for turn in range(len(rows))]]
        assert isinstance(start, Value)
        axis, shape = Builder.axis(self.axis, start.rank), rows.shape[1:]
        joined = np.moveaxis(rows, 0, axis).reshape(with_size(shape, axis, len(rows) * shape[axis]))
        require_memory(start.nbytes + joined.nbytes, self.node)
        return Value.of(np.concatenate([start.data, joined], axis, casting="no") if start.size else joined)


@dataclass(frozen=True, eq=False)
class Loop:
    graph: SourceGraph
    """Its inputs are what changes from turn to turn. State that never does is captured, so weights stay constants."""
    carried: Mapping[str, str]
    """For each input that is state, the output that it is in the next turn."""
    collected: Sequence[str] = ()
    """The outputs that give one row in each turn."""
    counter: str = ""
    """The input that numbers the turns."""
    flag: str = ""
    """The output that says whether to go on."""
    appends: Sequence[Append] = ()
    substitutes: Mapping[SourceNode, SourceNode | None] = field(default_factory=dict)
    """Nodes whose shapes change with the turn, and what computes the same without that."""

    @staticmethod
    def of(graph: SourceGraph, carried: Mapping[str, str], **more: object) -> Loop:
        aliases = {name: name for name in carried}
        for node in graph.nodes:
            if node.op_type == "Identity" and node.reads and node.reads[0] in aliases:
                aliases[node.outputs[0]] = aliases[node.reads[0]]
        changing = {name: output for name, output in carried.items() if aliases.get(output) != name}
        inputs = tuple(name for name in graph.inputs if name in changing or name not in carried)
        return Loop(replace(graph, inputs=inputs), changing, **more)  # type: ignore[arg-type]

    @cached_property
    def hidden(self) -> Sequence[SourceNode]:
        """The nodes that the substitutes leave out, or may run in turns that should not have them."""
        return [node for old, new in self.substitutes.items() for node in old.walk() if node is not old or not new]

    @cached_property
    def steady(self) -> Loop:
        """The form whose shapes can be the same in every turn. It collects what this one appends, after its own."""
        graph, grown = self.graph, {append.node.inputs[0] for append in self.appends}
        carried = {name: output for name, output in self.carried.items() if name not in grown}
        collected = (*self.collected, *(append.node.inputs[1] for append in self.appends))
        graph = graph.with_substitutes({**self.substitutes, **{append.node: None for append in self.appends}})
        outputs = (*carried.values(), *collected, *filter(None, [self.flag]))
        inputs = tuple(name for name in graph.inputs if name not in grown)
        graph = replace(graph, inputs=inputs, outputs=outputs)
        return Loop(graph, carried, collected, self.counter, self.flag)


_loops: WeakKeyDictionary[SourceGraph, Loop] = WeakKeyDictionary()


def loop_of(body: Body, describe: Callable[[SourceGraph], Loop]) -> Loop:
    """The same object in every run, so that it keeps its plans."""
    return _loops.get(body.graph) or _loops.setdefault(body.graph, describe(body.graph))


class Progress:
    """One run of a loop, of at most `limit` turns. Each takes the next row of the `scanned` arrays."""

    def __init__(self, loop: Loop, scope: Scope, limit: int | None = None, scanned: Mapping[str, Array] = {}) -> None:
        self.loop, self.scope, self.scanned = loop, scope, scanned
        self.turn, self.limit = 0, sys.maxsize if limit is None else limit
        self.attempts = self.hurried = 0
        """How often the runtime has tried to take many turns at once, and how many it has taken so."""
        self._chunks: list[list[Array]] = [[] for _ in loop.collected]

    @property
    def is_over(self) -> bool:
        return self.turn >= self.limit

    def arguments(self) -> Scope:
        """Of the next turn."""
        rows = {name: Value.of(array[self.turn, ...]) for name, array in self.scanned.items()}
        counter = {self.loop.counter: Value.of(np.array(self.turn, INT64))} if self.loop.counter else {}
        return {**self.scope, **rows, **counter}

    def advance(self, turns: int, state: Mapping[str, Datum], stacks: Sequence[Array], *, goes_on: bool) -> None:
        """`stacks` hold a row for each of these turns. Any beyond the collected ones are to be appended."""
        self.scope.update(state)
        self.turn += turns
        self.limit = self.limit if goes_on else self.turn
        for name, chunks, rows in zip(self.loop.collected, self._chunks, stacks):
            chunks.append(rows)
            shape, first = rows.shape[1:], chunks[0].shape[1:]
            require(shape == first, '"{}" has shape {}, but had {} in the first turn', name, shape, first)
            if len(chunks).bit_count() == 1:
                require_memory(len(chunks) * (2 * rows.nbytes + _CHUNK_OVERHEAD), f'stacking "{name}" of every turn')
        for append, rows in zip(self.loop.appends, stacks[len(self._chunks) :]):
            name = append.node.inputs[0]
            self.scope[name] = append.extended(self.scope[name], rows)

    def fork(self) -> Progress:
        """One that goes on from here by itself."""
        other = Progress(self.loop, dict(self.scope), self.limit, self.scanned)
        other.turn = self.turn
        return other

    def finish(self, body: Body) -> None:
        """Takes all the turns: many at a time where the runtime can, and else one by one."""
        g, loop = body.builder, self.loop
        while True:
            if body.hurry:
                body.hurry(self, body)
            if self.is_over:
                return
            results = dict(zip(loop.graph.outputs, body.run(loop.graph, self.arguments())))
            state = {name: results[output] for name, output in loop.carried.items()}
            stacks = [g.read(_tensor(results[name]))[None] for name in loop.collected]
            self.advance(1, state, stacks, goes_on=not loop.flag or is_true(g, results[loop.flag]))

    def stacked(self) -> list[Array | None]:
        """What was collected, or `None` if there was no turn."""
        return [np.concatenate(chunks) if chunks else None for chunks in self._chunks]


def _tensor(datum: Datum) -> Value:
    assert isinstance(datum, Value), "a tensor is needed, not a sequence"
    return datum


def is_true(g: Builder, condition: Datum) -> bool:
    return bool(g.item(_tensor(condition)))
