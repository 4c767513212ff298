"""A model's own graph, whatever file it came from: nodes in the user's names, each with the function that builds it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from nnkit.errors import Error, ModelError
from nnkit.ir import Builder, Value
from nnkit.ir.recorder import TraceBreak

Datum: TypeAlias = "Value | list[Datum] | None"
"""What a name stands for: a tensor, a sequence, or an optional that is empty."""

Scope: TypeAlias = MutableMapping[str, Datum]
Call: TypeAlias = Callable[["SourceGraph", Scope], list[Datum]]
"""Records or runs a subgraph, given its inputs and what it captures."""


@dataclass(frozen=True, eq=False)
class SourceNode:
    name: str
    """Unique in the whole model."""
    op_type: str
    inputs: tuple[str, ...]
    """An empty name is an input that was left out; the function gets `None` for it."""
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any]
    function: Callable[..., Any]
    """Takes a builder, the inputs, and `attrs` as keywords. Returns a datum, or a tuple with one for each output."""

    @cached_property
    def subgraphs(self) -> Mapping[str, SourceGraph]:
        return {name: value for name, value in self.attrs.items() if isinstance(value, SourceGraph)}

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The tensors that it needs, those that its subgraphs capture included."""
        captured = [name for graph in self.subgraphs.values() for name in graph.captures]
        return tuple(name for name in dict.fromkeys([*self.inputs, *captured]) if name)

    def __str__(self) -> str:
        return f'node "{self.name}" ({self.op_type})'


@dataclass(frozen=True, eq=False)
class SourceGraph:
    inputs: tuple[str, ...]
    nodes: tuple[SourceNode, ...]
    """In an order that can be run."""
    outputs: tuple[str, ...]
    initializers: Mapping[str, Value]

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The tensors that it takes from the graphs around it."""
        own = {*self.inputs, *self.initializers, *(name for node in self.nodes for name in node.outputs)}
        read = [*(name for node in self.nodes for name in node.reads), *self.outputs]
        return tuple(name for name in dict.fromkeys(read) if name not in own)

    def walk(self) -> Iterator[SourceNode]:
        """Every node, those of subgraphs included."""
        for node in self.nodes:
            yield node
            for graph in node.subgraphs.values():
                yield from graph.walk()


@dataclass(frozen=True)
class Body:
    """What an op's function gets for a subgraph attribute. Call it with the subgraph's inputs."""

    graph: SourceGraph
    captured: Mapping[str, Datum]
    call: Call
    builder: Builder

    def __call__(self, *inputs: Datum) -> list[Datum]:
        if len(inputs) != len(self.graph.inputs):
            raise ModelError(f"its subgraph takes {len(self.graph.inputs)} inputs, not {len(inputs)}")
        g = self.builder
        stamp = g.sources, g.pin, g.precision, g.algorithm
        outputs = self.call(self.graph, {**self.captured, **dict(zip(self.graph.inputs, inputs))})
        g.sources, g.pin, g.precision, g.algorithm = stamp
        return outputs


def build(g: Builder, node: SourceNode, scope: Scope, call: Call) -> Sequence[Datum]:
    """Applies a node's function to its inputs in `scope`. Whatever goes wrong is reported in the user's names."""
    attrs = node.attrs
    if node.subgraphs:
        bodies = {
            key: Body(graph, {name: scope[name] for name in graph.captures}, call, g)
            for key, graph in node.subgraphs.items()
        }
        attrs = {**attrs, **bodies}
    inputs = [scope[name] if name else None for name in node.inputs]
    try:
        result = node.function(g, *inputs, **attrs)
    except TraceBreak:
        raise
    except Error as error:
        raise type(error)(f"{node}: {error}") from error.__cause__
    except Exception as error:
        raise ModelError(f"{node} cannot take inputs {inputs} with its attributes: {error!r}") from error
    results = result if isinstance(result, tuple) else (result,)
    if any(node.outputs[len(results) :]):
        raise ModelError(f"{node} lists {len(node.outputs)} outputs, but has {len(results)}")
    for name, value in zip(node.outputs, results):
        if isinstance(value, Value) and value.name is None and name:
            (value.symbol or value).name = value.name = name
    return results


def leaves(datum: Datum) -> list[Value]:
    """The tensors in a datum."""
    if isinstance(datum, Value):
        return [datum]
    return [value for item in datum or () for value in leaves(item)]


def map_leaves(function: Callable[[Value], Any], datum: Datum) -> Any:
    """The datum with each tensor replaced."""
    if isinstance(datum, Value):
        return function(datum)
    return None if datum is None else [map_leaves(function, item) for item in datum]
