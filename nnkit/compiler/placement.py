"""Choosing a backend for each node: the first listed one that takes it, with a reason for every other.

A placement that a node already has is the measured scheduler's advice: that backend is asked first.
"""

from collections.abc import Sequence
from functools import lru_cache
from types import MappingProxyType

from nnkit.backends.base import Backend, Capability, Refusal, describe_node
from nnkit.backends.pool import Backends
from nnkit.compiler.transfers import at_border, spaces
from nnkit.compiler.widening import wide_form, widen
from nnkit.errors import ConfigError, Error, UnsupportedError
from nnkit.ir import Graph, Node, Placement, Value
from nnkit.ir.dtypes import STRING
from nnkit.ir.primitive import PRIMITIVES
from nnkit.ir.primitives.products import WEIGHTED
from nnkit.ir.recorder import decompose, decomposition
from nnkit.ir.rewrite import Rewriter, in_turn, rewrite


def refusal(backend: Backend, node: Node) -> Refusal | None:
    """Why a backend cannot run a node: first by what it declares, then by its own word."""
    precision = node.attrs.get("precision", "float32")
    if precision not in backend.precisions:
        return Refusal(f"it has no {precision} precision")
    if node.op in WEIGHTED and not node.inputs[1].constant and Capability.NON_CONST_WEIGHTS not in backend.capabilities:
        return Refusal("the weights are not constant, and it lacks NON_CONST_WEIGHTS")
    if Capability.HOST_MEMORY not in backend.capabilities and STRING in [v.dtype for v in node.inputs + node.outputs]:
        return Refusal("strings stay in host memory, and it lacks HOST_MEMORY")
    try:
        answer = backend.supports(node)
    except Exception as error:
        raise Error(f'backend "{backend.id}" failed when asked about {describe_node(node)}: {error!r}') from error
    if answer is None or isinstance(answer, Refusal):
        return answer
    raise Error(f'backend "{backend.id}": supports must return None or a Refusal(reason), not {answer!r}')


def _takes_wide(backend: Backend, node: Node) -> bool:
    form = wide_form(node)
    return bool(form) and not any(refusal(backend, part) for part in form)


def _takes(backend: Backend, node: Node) -> bool:
    return not refusal(backend, node) or _takes_wide(backend, node)


def _takes_parts(backend: Backend, node: Node) -> bool:
    return PRIMITIVES[node.op].decompose is not None and all(
        _takes(backend, part) or _takes_parts(backend, part) for part in decomposition(node).nodes
    )


def _order(node: Node, backends: Backends) -> Sequence[str]:
    listed: Sequence[str] = backends.config.backends
    return sorted(listed, key=lambda id: id != node.backend) if node.placement else listed


def _candidates(node: Node, backends: Backends) -> list[Backend]:
    return [backends[id] for id in _order(node, backends) if id in backends.leases and node.pin in (None, id)]


def _decompose_unclaimed(graph: Graph, backends: Backends) -> Graph:
    """A composite stays whole for the first backend that claims it, unless an earlier one runs all of its parts."""

    def rule(g: Rewriter, node: Node) -> list[Value] | None:
        for backend in _candidates(node, backends):
            if _takes(backend, node):
                return None
            if _takes_parts(backend, node):
                break
        return decompose(g, node)

    composites = [name for name, primitive in PRIMITIVES.items() if primitive.decompose]
    lineage: dict[Value, Value | Node] = {}
    while (simpler := rewrite(graph, rule, composites)) is not graph:
        graph = simpler
        lineage.update(graph.lineage)
    return Graph(graph.inputs, graph.nodes, graph.outputs, lineage)


def _widen_unclaimed(graph: Graph, backends: Backends) -> Graph:
    """A node on halves is widened for the first backend that takes it at all, if that takes it only so."""

    def wanted(node: Node) -> bool:
        first = next((backend for backend in _candidates(node, backends) if _takes(backend, node)), None)
        return bool(first and refusal(first, node))

    return widen(graph, wanted)


@lru_cache(maxsize=1024)
def _placement(chosen: str, why: tuple[tuple[str, str], ...]) -> Placement:
    return Placement(chosen, MappingProxyType(dict(why)))


def choose(node: Node, backends: Backends) -> Placement:
    why: dict[str, str] = {}
    advice = node.placement.why if node.placement else {}
    chosen = None
    for id in _order(node, backends):
        if id in backends.unavailable:
            why[id] = f"it cannot start: {backends.unavailable[id]}"
        elif node.pin not in (None, id):
            why[id] = f"the node is pinned to {node.pin}"
        elif chosen:
            why[id] = advice.get(id) or str((advice and refusal(backends[id], node)) or f"{chosen} comes first")
        elif refused := refusal(backends[id], node):
            why[id] = str(refused)
        else:
            chosen = id
            why[id] = "the node is pinned here" if node.pin else advice.get(id, "it is the first that can run the node")
    if chosen:
        return _placement(chosen, tuple(why.items()))
    if node.pin:
        raise ConfigError(f"{describe_node(node)} is pinned to {node.pin}, but {why[node.pin]}")
    reasons = "".join(f"\n  {id}: {reason}" for id, reason in why.items())
    raise UnsupportedError(f"no listed backend can run {describe_node(node)}; add one that can to backends{reasons}")


def keep_layout_changes_on_host(graph: Graph, backends: Backends) -> Graph:
    """Moves each transpose at a border off a device that lacks `PERMUTATION`."""
    unable = {
        id
        for id in backends.devices & backends.leases.keys()
        if Capability.PERMUTATION not in backends[id].capabilities
    }
    if not unable:
        return graph
    # A pin on a convolution does not reach the layout changes round it; a pin on a Transpose does.
    covered = {name for node in graph.nodes if node.op != "transpose" for name in node.sources}

    def moved(node: Node) -> Node:
        assert node.placement
        lack = "it changes a layout at a border, and the backend lacks PERMUTATION"
        if node.pin and covered.isdisjoint(node.sources):
            raise ConfigError(f"{describe_node(node)} is pinned to {node.pin}, but {lack}")
        for id in backends.leases:
            if id not in backends.devices and not refusal(backends[id], node):
                why = {**node.placement.why, node.placement.backend: lack, id: "it is the first on the host that can"}
                return node.but(pin=None, placement=_placement(id, tuple(why.items())))
        raise UnsupportedError(f"{node.backend} cannot run {describe_node(node)}: {lack}; list a host backend too")

    while True:
        homes = spaces(graph, backends)
        turns = {n for n in graph.nodes if n.op == "transpose" and n.backend in unable and at_border(n, graph, homes)}
        if not turns:
            return graph
        nodes = tuple([moved(node) if node in turns else node for node in graph.nodes])
        graph = Graph(graph.inputs, nodes, graph.outputs, graph.lineage)


def assign(graph: Graph, backends: Backends) -> Graph:
    """Places every node, and starts nothing."""
    whole = in_turn(graph, lambda g: _decompose_unclaimed(g, backends), lambda g: _widen_unclaimed(g, backends))
    nodes = tuple([node.but(placement=choose(node, backends)) for node in whole.nodes])
    return keep_layout_changes_on_host(Graph(whole.inputs, nodes, whole.outputs, whole.lineage), backends)


def place(graph: Graph, backends: Backends) -> Graph:
    """Places every node and starts the backends that got any. If one fails to start, the nodes are placed again."""
    while True:
        placed = assign(graph, backends)
        used = {node.backend for node in placed.nodes}
        if all(backends.start(id) for id in list(backends.leases) if id in used):
            return placed
