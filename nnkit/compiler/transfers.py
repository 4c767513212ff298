"""The borders between memory spaces: the host's, and one for each backend that lacks `HOST_MEMORY`."""

import itertools
from collections.abc import Iterable
from types import MappingProxyType

from nnkit.backends.pool import Backends
from nnkit.ir import Graph, Node, Placement, Value


def spaces(graph: Graph, backends: Backends) -> dict[Value, str]:
    """The values that lie in a backend's own memory, and that backend."""
    if not backends.devices:
        return {}
    return {
        value: str(node.backend)
        for node in graph.nodes
        if node.backend in backends.devices and not (node.op == "transfer" and node.attrs["to"] == "host")
        for value in node.outputs
    }


def at_border(node: Node, graph: Graph, homes: dict[Value, str]) -> bool:
    """Whether a node on a device reads from another space, or another space reads its result."""
    return (
        any(homes.get(value) != node.backend for value in node.inputs if not value.constant)
        or node.output in graph.outputs
        or any(user.backend != node.backend for user in graph.consumers.get(node.output, ()))
    )


def insert_transfers(graph: Graph, backends: Backends) -> Graph:
    """Sends each value once to each space that reads it, by way of the host. Constants are the backend's business.

    A device's partition starts with all its uploads and ends with all its downloads, so it need wait only once.
    """
    homes = spaces(graph, backends)
    if not homes:
        return graph
    copies: dict[tuple[Value, str | None], Value] = {}
    nodes: list[Node] = []

    def seen_from(space: str | None, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple([copies.get((value, space), value) for value in values])

    def send(value: Value, space: str | None, beside: Node) -> None:
        copy = copies[value, space] = Value(value.dtype, value.shape, value.name)
        copy.axes = value.axes
        source = seen_from(None, [value]) if space else (value,)
        attrs = {"to": "device" if space else "host"}
        nodes.append(
            Node("transfer", source, (copy,), attrs, beside.sources, placement=placement(value, space, beside))
        )

    def placement(value: Value, space: str | None, beside: Node) -> Placement:
        device = str(beside.backend)
        why = dict.fromkeys(backends.config.backends, f"a transfer belongs to the device's backend, {device}")
        why[device] = f"it lacks HOST_MEMORY, so {value.nbytes:,} bytes are copied {'to' if space else 'from'} its own"
        return Placement(device, MappingProxyType(why))

    for id, group in itertools.groupby(graph.nodes, lambda node: node.backend):
        partition, space = list(group), id if id in backends.devices else None
        for node in partition if space else ():
            for value in node.inputs:
                if not value.constant and homes.get(value) != space and (value, space) not in copies:
                    send(value, space, node)
        nodes += [node.but(inputs=seen_from(space, node.inputs)) for node in partition]
        for node in partition if space else ():
            for value in node.outputs:
                if value in graph.outputs or any(user.backend != id for user in graph.consumers.get(value, ())):
                    send(value, None, node)
    return Graph(graph.inputs, tuple(nodes), seen_from(None, graph.outputs))
