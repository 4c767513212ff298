"""A partition as one native call that walks a table of launches."""

import bisect
import ctypes
import itertools
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from nnkit.backends.base import Executable, Partition, blame
from nnkit.backends.memory import Frame, aligned_empty
from nnkit.backends.numba.codegen.closures import Closure, Field, Kernel, driver
from nnkit.backends.numba.drivers.team import Walk, walk, walk_alone
from nnkit.backends.numba.ops import lower
from nnkit.backends.numba.schedule import Launch, Schedule
from nnkit.backends.numba.table import Table, address_of
from nnkit.ir import Array
from nnkit.ir.primitives.movement import index_error
from nnkit.ir.sizes import ceil_div

if TYPE_CHECKING:
    from nnkit.backends.numba import NumbaBackend

SLICE_CYCLES = 40_000_000
"""After about this much work on each thread, a run returns to Python, because only there can Ctrl-C be seen."""

_TINY_CYCLES = 50_000
"""A plan with less work than this keeps the GIL and a workspace of its own, and wakes no worker."""

_WALK = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 6)
_WALK_WITH_GIL = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)


class _Local(threading.local):
    workspace = aligned_empty(0)
    """It belongs to the calling thread rather than to a plan, so that all plans use the same warm memory."""


_local = _Local()


class NativeExecutable(Executable):
    def __init__(self, backend: NumbaBackend, partition: Partition) -> None:
        super().__init__(backend, partition)
        schedule = Schedule(partition, backend.target, backend.team.size)
        self._descriptions: list[str] = []
        self._starts = [0]
        """The first launch of each node, and the end of the last."""
        launches: list[Launch] = []
        words: list[Field] = []
        for node in partition.nodes:
            known = len(schedule.launches)
            self._descriptions.append(lower(schedule, node))
            for launch in schedule.launches[known:]:
                for piece in _pieces(launch):
                    launches.append(piece)
                    words += (piece.closure, piece.first, piece.tasks, piece.threads, piece.condition)
            self._starts.append(len(launches))

        self._pauses = _pauses(launches)
        self._is_tiny = sum(launch.cycles for launch in launches) < _TINY_CYCLES
        self._team = backend.team if not self._is_tiny and any(launch.threads > 1 for launch in launches) else None
        self._workspace_size = schedule.temporary_size + schedule.scratch_size * (
            backend.team.size if self._team else 1
        )
        self._table = Table()
        self._table.add(steps := tuple(words))
        relocations = np.array(self._table.relocations, np.int64)
        clock = ctypes.cast(ctypes.pythonapi.PyTime_PerfCounterRaw, ctypes.c_void_p).value
        layout = schedule.temporary_size, schedule.scratch_size, tuple.__basicsize__, object.__basicsize__
        root: Closure = driver(walk, Walk(steps, len(launches), relocations, len(relocations), *layout, clock))
        self._root = 8 * self._table.add(root)
        code = backend.addresses(self._table.kernels)
        self._table.link(code)
        self._walk = _WALK(code[root.kernel])
        self._addresses = backend.addresses

    def entry(self, frame: Frame) -> Callable[..., None] | None:
        if not self._is_tiny:
            return None
        kernel = Kernel(walk_alone, Walk, None)
        native = _WALK_WITH_GIL(self._addresses([kernel])[kernel])
        root, count = ctypes.c_void_p(self._root_in(frame)), self._starts[-1]
        own = aligned_empty(self._workspace_size), frame.arena

        def run(*external: Array) -> None:
            if (reached := native(root, own + external)) != count:
                self._raise_fault(reached, own[0])

        return run

    def _root_in(self, frame: Frame) -> int:
        """The address of the closure that walks the frame's own copy of the table."""
        bound: tuple[int, Array] | None = frame.state.get(self)
        if bound is None:
            words = self._table.copy()
            bound = frame.state[self] = address_of(words) + self._root, words
        return bound[0]

    def _raise_fault(self, launch: int, workspace: Array) -> NoReturn:
        _, index, size = workspace[:24].view(np.int64).tolist()
        raise blame(self.partition.nodes[bisect.bisect(self._starts, launch) - 1], index_error(index, size))

    def run(self, frame: Frame, start: int, stop: int, stamps: Array | None) -> None:
        root, workspace, team = self._root_in(frame), _local.workspace, self._team
        if len(workspace) < self._workspace_size:
            workspace = _local.workspace = aligned_empty(self._workspace_size)
        arrays = (workspace, frame.arena, *frame.external)
        first, last = self._starts[start], self._starts[stop]
        times = None if stamps is None else np.empty(self._starts[-1] + 1, np.int64)
        clock = None if times is None else address_of(times)
        while True:
            end = min(last, self._pauses[bisect.bisect(self._pauses, first)])
            if team and not team.lock.locked():  # a caller that finds the workers busy runs alone
                with team.lock:
                    team.wake()
                    first = self._walk(root, id(arrays), first, end, team.address, clock)
            else:
                first = self._walk(root, id(arrays), first, end, None, clock)
            if first != end:
                self._raise_fault(first, workspace)
            if first == last:
                break
        if stamps is not None and times is not None:
            edges = times[self._starts[start : stop + 1]]
            stamps[start:stop, 0], stamps[start:stop, 1] = edges[:-1], edges[1:]

    def describe(self, index: int) -> str:
        return self._descriptions[index]


def _pieces(launch: Launch) -> list[Launch]:
    """A launch as ones that fit a slice."""
    count = 1 + int(launch.cycles / launch.threads // SLICE_CYCLES)
    if count == 1:
        return [launch]
    size = ceil_div(ceil_div(launch.tasks, count), launch.threads) * launch.threads
    spans = [(launch.first + first, min(size, launch.tasks - first)) for first in range(0, launch.tasks, size)]
    return [
        launch._replace(tasks=n, threads=min(n, launch.threads), cycles=launch.cycles * n / launch.tasks, first=first)
        for first, n in spans
    ]


def _pauses(launches: list[Launch]) -> list[int]:
    """The launches before which a run returns to Python, and then one that never comes."""
    slices = [total // SLICE_CYCLES for total in itertools.accumulate(each.cycles / each.threads for each in launches)]
    return [*(index for index in range(1, len(slices)) if slices[index] != slices[index - 1]), sys.maxsize]
