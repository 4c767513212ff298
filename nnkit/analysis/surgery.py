"""Experiments on a model's layers: reading all tensors, running each layer alone, and disturbing one at a time.

The last two rewire a copy of the source graph, so that one compiled session serves every layer.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.config import Config
from nnkit.errors import ConfigError
from nnkit.frontends.model import Model, TensorSpec
from nnkit.frontends.source import SourceGraph, SourceNode
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import BOOL
from nnkit.runtime.record import Record
from nnkit.runtime.session import Session


def check_sessions(*sessions: object) -> None:
    for session in sessions:
        if not isinstance(session, Session):
            raise ConfigError(f"this takes a session, not a {type(session).__name__}; make one with nnkit.compile")


def makers(graph: SourceGraph) -> dict[str, SourceNode]:
    """The node that computes each tensor, in the order in which they are done."""
    found: dict[str, SourceNode] = {}
    for node in graph.nodes:
        for subgraph in node.subgraphs.values():
            found |= makers(subgraph)
        found |= dict.fromkeys(filter(None, node.outputs), node)
    return found


def observe(session: Session, feed: Any, names: Iterable[str]) -> Record:
    """A run with those of the tensors that it computes, and its outputs."""
    record = Record(frozenset(names))
    record.fetched |= session.observe(feed, record)
    return record


def trial_config(session: Session) -> Config:
    """The session's, but it writes no files and does not try again the backends that failed to start."""
    working = [id for id in session.config.backends if id not in session.plan.unavailable]
    return session.config.replace(backends=working, strict=False, graph_dot_dump=None, trace_file=None)


def _own(name: str) -> str:
    return f"{name} (as computed)"


def _offset(name: str) -> str:
    return f"{name} (offset)"


def _diverted(node: SourceNode, names: Collection[str]) -> SourceNode:
    outputs = tuple(_own(name) if name in names else name for name in node.outputs)
    return node if outputs == node.outputs else replace(node, outputs=outputs)


def _rewired(model: Model, nodes: Iterable[SourceNode], inputs: Iterable[str], outputs: Iterable[str]) -> Model:
    inputs, outputs = tuple(inputs), tuple(outputs)
    graph = replace(model.graph, inputs=model.graph.inputs + inputs, nodes=tuple(nodes), outputs=outputs)
    taken, given = (tuple(TensorSpec(name, None, None) for name in names) for names in (inputs, outputs))
    return replace(model, graph=graph, inputs=model.inputs + taken, outputs=given)


def named_feed(model: Model, feed: Any) -> Mapping[str, Any]:
    return feed if isinstance(feed, Mapping) else {model.inputs[0].name: feed}


class Isolator:
    """Runs layers alone: each reads the tensors that it is given, in place of what the layers before it compute."""

    def __init__(self, session: Session) -> None:
        self._session, self._model, self._config = session, session.model, trial_config(session)
        self._latest: tuple[object, Session] | None = None

    def run(self, feed: Any, given: Mapping[str, Array], wanted: Collection[str]) -> dict[str, Array]:
        """All tensors must be of the outermost graph."""
        outputs = {name: _own(name) if name in given else name for name in wanted}
        key = frozenset(given), frozenset(wanted)
        if not self._latest or self._latest[0] != key:
            nodes = (_diverted(node, given) for node in self._model.graph.nodes)
            rewired = _rewired(self._model, nodes, given, outputs.values())
            self._latest = key, self._session.variant(rewired, self._config)
        session, feed = self._latest[1], {**named_feed(self._model, feed), **given}
        session.prepare(feed)  # a new shape might otherwise be evaluated op by op, on other backends
        results = session.run(feed, advance=False)
        return {name: results[output] for name, output in outputs.items()}


def offset_between(before: Array, after: Array) -> Array:
    """What `Disturber` must add to one to get the other."""
    after = after.astype(before.dtype, copy=False)
    with np.errstate(all="ignore"):
        same = (before == after) | ((before != before) & (after != after))
        return np.where(same, np.zeros((), before.dtype), before ^ after if before.dtype == BOOL else after - before)


def _disturb(g: Builder, x: Value, offset: Value) -> Value:
    return x ^ offset if x.dtype == BOOL else x + offset


class Disturber:
    """Runs a model with offsets added to some of the named tensors, which must be of its outermost graph."""

    def __init__(self, session: Session, names: Collection[str]) -> None:
        model, nodes = session.model, []
        for node in model.graph.nodes:
            nodes.append(_diverted(node, names))
            for name in (name for name in node.outputs if name in names):
                nodes.append(SourceNode(_offset(name), "Offset", (_own(name), _offset(name)), (name,), {}, _disturb))
        self._model, self._names = model, names
        rewired = _rewired(model, nodes, map(_offset, names), model.graph.outputs)
        self._session = session.variant(rewired, trial_config(session))
        self._calm: dict[str, Any] = {}

    def start(self, feed: Any, tensors: Mapping[str, Array]) -> dict[str, Any]:
        """The undisturbed outputs for a feed, whose tensors give the offsets their shapes."""
        zeros = {_offset(name): np.zeros(tensors[name].shape, tensors[name].dtype) for name in self._names}
        self._calm = {**named_feed(self._model, feed), **zeros}
        self._session.prepare(self._calm)
        return self.run({})

    def run(self, offsets: Mapping[str, Array]) -> dict[str, Any]:
        feed = self._calm | {_offset(name): offset for name, offset in offsets.items()}
        return self._session.run(feed, advance=False)
