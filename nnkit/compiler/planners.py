"""The memory planners. Each gives buffers offsets in one arena, so that those that are live together do not overlap."""

import bisect
import heapq
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

from nnkit.backends.memory import ALIGNMENT, Buffer, Location, MemoryPlan
from nnkit.backends.pool import Backends
from nnkit.compiler.transfers import spaces
from nnkit.compiler.views import find_views
from nnkit.ir import Graph, Value
from nnkit.ir.dtypes import STRING
from nnkit.ir.sizes import round_up

_CROWD = 200
"""With more buffers than this live at once, planners stop searching for gaps, which would take quadratic time."""


def _first_gap(taken: Iterable[tuple[int, int]], size: int) -> int:
    """The lowest offset where `size` bytes fit between sorted (start, end) stretches."""
    offset = 0
    for start, end in taken:
        if start - offset >= size:
            break
        offset = max(offset, end)
    return offset


def bump(buffers: Sequence[Buffer]) -> list[int]:
    """No reuse: every buffer has bytes of its own."""
    return [0, *itertools.accumulate(buffer.size for buffer in buffers)][:-1]


def first_fit(buffers: Sequence[Buffer]) -> list[int]:
    """In order of first use, each buffer takes the lowest gap that is free at that step."""
    offsets: list[int] = []
    taken: list[tuple[int, int]] = []
    ending: list[tuple[int, tuple[int, int]]] = []
    for buffer in buffers:
        while ending and ending[0][0] < buffer.first:
            del taken[bisect.bisect_left(taken, heapq.heappop(ending)[1])]
        offsets.append(_first_gap(taken, buffer.size) if len(taken) <= _CROWD else taken[-1][1])
        stretch = (offsets[-1], offsets[-1] + buffer.size)
        bisect.insort(taken, stretch)
        heapq.heappush(ending, (buffer.last, stretch))
    return offsets


def interference(buffers: Sequence[Buffer]) -> list[int]:
    """Each buffer takes the lowest gap among those that are live with it. The best of a few orders wins."""
    rivals: list[list[int]] = [[] for _ in buffers]
    live: list[int] = []
    pressure = [0] * len(buffers)  # the most bytes that are live at any step of a buffer's life
    for index, buffer in enumerate(buffers):
        live = [other for other in live if buffers[other].last >= buffer.first]
        if len(live) > _CROWD:
            return first_fit(buffers)
        for other in live:
            rivals[other].append(index)
        rivals[index] += live
        live.append(index)
        total = sum([buffers[other].size for other in live])
        for other in live:
            pressure[other] = max(pressure[other], total)

    orders: list[Callable[[int], object]] = [
        lambda i: -buffers[i].size,
        lambda i: (-pressure[i], -buffers[i].size),
        lambda i: (-pressure[i], buffers[i].first - buffers[i].last),
        lambda i: -buffers[i].size * (buffers[i].last - buffers[i].first + 1),
    ]
    attempts = []
    for order in orders:
        placed: dict[int, tuple[int, int]] = {}
        for index in sorted(range(len(buffers)), key=order):  # type: ignore[arg-type]
            offset = _first_gap(sorted([placed[i] for i in rivals[index] if i in placed]), buffers[index].size)
            placed[index] = offset, offset + buffers[index].size
        size = max((end for _, end in placed.values()), default=0)
        attempts.append((size, [placed[index][0] for index in range(len(buffers))]))
        if size <= max(pressure, default=0):
            break
    return min(attempts)[1]


PLANNERS: Mapping[str, Callable[[Sequence[Buffer]], list[int]]] = {
    "interference": interference,
    "first_fit": first_fit,
    "bump": bump,
}


def plan_memory(graph: Graph, backends: Backends, horizons: Sequence[int]) -> MemoryPlan:
    """`horizons` gives, for each step, the last one that may run before it or beside it."""
    views, idle = find_views(graph, backends)
    external = dict.fromkeys(value for value in (*graph.inputs, *graph.outputs) if not value.constant)
    lives: dict[Value, list[int]] = {}
    for step, node in enumerate(graph.nodes):
        for value in (*node.inputs, *node.outputs):
            root = views[value].root if value in views else value
            if root.constant or root in external:
                continue
            if root.dtype == STRING:
                external[root] = None
            else:
                life = lives.setdefault(root, [step, step])
                life[1] = max(life[1], horizons[step])
    homes = spaces(graph, backends)
    idle |= {node for node in graph.nodes if node.op == "transfer" and not node.output.size}

    def plan_space(space: str | None) -> tuple[dict[Value, Location], dict[Value, Buffer]]:
        roots = [root for root in lives if homes.get(root) == space]
        wanted = [Buffer(0, round_up(root.nbytes, ALIGNMENT), *lives[root]) for root in roots]
        offsets = PLANNERS[backends.config.memory_planner](wanted)
        buffers = {root: Buffer(offset, *buffer[1:]) for root, buffer, offset in zip(roots, wanted, offsets)}
        return {value: view for value, view in views.items() if homes.get(value) == space}, buffers

    devices = {id: MemoryPlan(*plan_space(id), (), idle) for id in dict.fromkeys(homes.values())}
    return MemoryPlan(*plan_space(None), tuple(external), idle, devices)
