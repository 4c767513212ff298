"""Putting a file's nodes in an order that can be run, or saying why they cannot be."""

import heapq
from collections.abc import Collection, Mapping, Sequence

from nnkit.errors import ModelError, UnsupportedError
from nnkit.frontends.source import SourceGraph, SourceNode

CURE = "the model is damaged, so export it again"


def in_order(nodes: Sequence[SourceNode], given: Collection[str]) -> tuple[SourceNode, ...]:
    """The nodes, each after those that it reads from, and otherwise as they came. `given` are the other tensors."""
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in makers or name in given:
                raise ModelError(f'{node} defines tensor "{name}" for a second time; {CURE}')
            makers[name] = index
    if all(makers.get(name, -1) < index for index, node in enumerate(nodes) for name in node.reads):
        return tuple(nodes)

    waiting = [sum(name in makers for name in node.reads) for node in nodes]
    readers: dict[str, list[int]] = {}
    for index, node in enumerate(nodes):
        for name in node.reads:
            readers.setdefault(name, []).append(index)
    ready = [index for index, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(nodes[heapq.heappop(ready)])
        for name in order[-1].outputs:
            for index in readers.get(name, ()):
                waiting[index] -= 1
                if not waiting[index]:
                    heapq.heappush(ready, index)
    if len(order) < len(nodes):
        raise ModelError(f"{_on_a_cycle(nodes, makers, waiting)} is on a cycle, so it needs its own result; {CURE}")
    return tuple(order)


def _on_a_cycle(nodes: Sequence[SourceNode], makers: Mapping[str, int], waiting: Sequence[int]) -> SourceNode:
    """A node that still waits may only lie downstream of the cycle, so walk upstream until a node comes twice."""
    index, seen = next(index for index, count in enumerate(waiting) if count), set()
    while index not in seen:
        seen.add(index)
        index = next(makers[name] for name in nodes[index].reads if name in makers and waiting[makers[name]])
    return nodes[index]


def check_complete(graph: SourceGraph) -> None:
    """An outermost graph has nowhere to capture a tensor from."""
    for name in graph.captures[:1]:
        reader = next((node for node in graph.walk() if name in node.inputs), None)
        use = f"that {reader} reads" if reader else "that is listed as an output"
        raise ModelError(f'the tensor "{name}" {use} is missing: no input, initializer or node defines it; {CURE}')


def check_supported(missing: Mapping[str, Sequence[str]], cure: str) -> None:
    """`missing` has the names of the nodes that need each op which nnkit lacks."""
    if missing:
        lines = "".join(
            f'\n  {op}: node "{names[0]}"' + f" and {len(names) - 1} more" * (len(names) > 1)
            for op, names in sorted(missing.items())
        )
        raise UnsupportedError(f"it uses ops that nnkit does not have:{lines}\n{cure}")
