"""A model's own graph, whatever file it came from: nodes in the user's names, each with the function that builds it."""

import pickle
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.errors import Error, LimitError, ModelError
from nnkit.ir import Builder, Value
from nnkit.ir.graph import SMALL
from nnkit.ir.limits import ALWAYS_FITS, require_memory
from nnkit.ir.primitive import Type
from nnkit.ir.recorder import TraceBreak

if TYPE_CHECKING:
    from nnkit.frontends.loops import Progress

type Datum = Value | list[Datum] | None
"""What a name stands for: a tensor, a sequence, or an optional that is empty."""

type Scope = MutableMapping[str, Datum]
type Call = Callable[[SourceGraph, Scope], list[Datum]]
"""Records or runs a subgraph, given its inputs and what it captures."""
type Hurry = Callable[[Progress, Body], None]
"""Takes any number of a loop's next turns, faster than one call for each would."""


@dataclass(slots=True, eq=False)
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
    callers: tuple[str, ...] = ()
    """The names and op types of the function calls that it was expanded from, innermost first."""
    module: str = ""
    """The module that it was exported from, such as "layer1.0.conv1", where the file records that beside the name."""
    subgraphs: Mapping[str, SourceGraph] = field(init=False)
    reads: tuple[str, ...] = field(init=False)
    """The tensors that it needs, those that its subgraphs capture included."""
    _meaning: Hashable = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.subgraphs = {name: value for name, value in self.attrs.items() if isinstance(value, SourceGraph)}
        captured = [name for graph in self.subgraphs.values() for name in graph.captures]
        self.reads = tuple(filter(None, dict.fromkeys([*self.inputs, *captured])))

    @property
    def meaning(self) -> Hashable:
        """Equal for two nodes of a model that do the same to their inputs. One with a seed has a series of its own."""
        if self._meaning is None:
            attrs = [(key, _spelling(value)) for key, value in self.attrs.items() if key != "outputs"]
            self._meaning = self.function, *attrs, tuple(map(bool, self.outputs)), "seed" in self.attrs and self.name
        return self._meaning

    @property
    def scopes(self) -> tuple[str, ...]:
        """Those round it, outermost first. TFLite names a fused op by all its parts, with semicolons between them."""
        parts = self.module.split(".") if self.module else self.name.partition(";")[0].split("/")[:-1]
        return tuple(filter(None, parts))

    def walk(self) -> Iterator[SourceNode]:
        """Itself, and the nodes of its subgraphs."""
        yield self
        for graph in self.subgraphs.values():
            yield from graph.walk()

    def __str__(self) -> str:
        return f'node "{self.name}" ({self.op_type})'

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.name, self.op_type, self.inputs, self.outputs, self.attrs, _portable(self.function), self.callers
        return SourceNode, (*fields, self.module)


def _spelling(value: Any) -> Hashable:
    """It tells 0.0 from -0.0. What has no short spelling, such as a subgraph, equals only itself."""
    if isinstance(value, tuple):
        return tuple(map(_spelling, value))
    if isinstance(value, np.ndarray) and value.size <= SMALL and not value.dtype.hasobject:
        return value.dtype, value.shape, value.tobytes()
    return repr(value) if isinstance(value, int | float | str | None) else id(value)


class _Portable:
    """Unpickles as the function, even as one that is a closure or comes from a notebook cell."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(self.function),)


_portable = lru_cache(maxsize=1024)(_Portable)  # one object for each function, which pickle then stores once


@dataclass(frozen=True, eq=False)
class SourceGraph:
    """Only data orders the nodes: where state makes their order matter, each must read a token from the one before."""

    inputs: tuple[str, ...]
    nodes: tuple[SourceNode, ...]
    """In an order that can be run, as `nnkit.frontends.ordering` gives it."""
    outputs: tuple[str, ...]
    initializers: Mapping[str, Value]
    constant_nodes: tuple[str, ...] = ()
    """The names of the file's nodes that only held a constant, which is now among the initializers."""
    output_types: tuple[Type, ...] = ()
    """As declared, with 0 for an open size: what a loop that makes no turn has to go by."""

    def __post_init__(self) -> None:
        if not all(self.outputs):
            raise ModelError("one of its graphs has an output with no name; the model is damaged, so export it again")

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The tensors that it takes from the graphs around it."""
        own = {*self.inputs, *self.initializers, *(name for node in self.nodes for name in node.outputs)}
        read = [*(name for node in self.nodes for name in node.reads), *self.outputs]
        return tuple(name for name in dict.fromkeys(read) if name not in own)

    @cached_property
    def scopes(self) -> Mapping[str, tuple[str, ...]]:
        """Those of every node, by its name."""
        return {node.name: node.scopes for node in self.walk()}

    def walk(self) -> Iterator[SourceNode]:
        """Every node, those of subgraphs included."""
        for node in self.nodes:
            yield from node.walk()

    def with_substitutes(self, substitutes: Mapping[SourceNode, SourceNode | None]) -> SourceGraph:
        """`None` leaves a node out."""
        return replace(self, nodes=tuple(filter(None, [substitutes.get(node, node) for node in self.nodes])))


@dataclass(frozen=True)
class Body:
    """What an op's function gets for a subgraph attribute. Call it with the subgraph's inputs."""

    graph: SourceGraph
    captured: Mapping[str, Datum]
    call: Call
    builder: Builder
    hurry: Hurry | None = None

    def __call__(self, *inputs: Datum) -> list[Datum]:
        return self.run(self.graph, self.scope(inputs))

    def scope(self, inputs: Sequence[Datum]) -> Scope:
        if len(inputs) != len(self.graph.inputs):
            raise ModelError(f"its subgraph takes {len(self.graph.inputs)} inputs, not {len(inputs)}")
        return {**self.captured, **dict(zip(self.graph.inputs, inputs))}

    def run(self, graph: SourceGraph, scope: Scope) -> list[Datum]:
        """The subgraph, or a graph that was made from it."""
        g = self.builder
        stamp = g.sources, g.pin, g.precision, g.algorithm
        outputs = self.call(graph, scope)
        g.sources, g.pin, g.precision, g.algorithm = stamp
        return outputs


def apply(
    g: Builder, node: SourceNode, scope: Mapping[str, Datum], call: Call, hurry: Hurry | None = None
) -> Sequence[Datum]:
    """Applies a node's function to its inputs in `scope`. Whatever goes wrong is reported in the user's names."""
    attrs = node.attrs
    if node.subgraphs:
        bodies = {
            key: Body(graph, {name: scope[name] for name in graph.captures}, call, g, hurry)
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
    except MemoryError as error:
        raise LimitError(f"{node} needs more memory than is available: {error}") from error
    except Exception as error:
        raise ModelError(f"{node} cannot take inputs {inputs} with its attributes: {error!r}") from error
    results = result if isinstance(result, tuple) else (result,)
    if any(node.outputs[len(results) :]):
        raise ModelError(f"{node} lists {len(node.outputs)} outputs, but has {len(results)}")
    return results


def build(
    g: Builder, node: SourceNode, scope: Mapping[str, Datum], call: Call, hurry: Hurry | None = None
) -> Sequence[Datum]:
    """Applies a node's function, and gives the results the names that they have in the model."""
    results = apply(g, node, scope, call, hurry)
    for name, value in zip(node.outputs, results):
        if isinstance(value, Value) and value.name is None and name:
            (value.symbol or value).name = value.name = name
            if value.size > ALWAYS_FITS and not (value.array is not None and value.array.flags.forc):
                require_memory(value.nbytes, f"{node}: its output {value}")
    return results


def inline(g: Builder) -> Call:
    """The simplest `Call`: it builds a subgraph's nodes as part of the node in hand."""

    def call(graph: SourceGraph, arguments: Scope) -> list[Datum]:
        scope: Scope = {**graph.initializers, **arguments}
        for node in graph.nodes:
            scope.update(zip(node.outputs, apply(g, node, scope, call)))
        return [scope[name] for name in graph.outputs]

    return call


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
