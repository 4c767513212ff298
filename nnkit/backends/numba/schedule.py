"""What lowering a partition makes: launches, each a closure and a number of independent tasks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from nnkit.backends.base import Partition
from nnkit.backends.memory import ALIGNMENT
from nnkit.backends.numba.codegen.closures import Closure
from nnkit.backends.numba.codegen.target import Target
from nnkit.backends.numba.views import ARENA, FIRST_EXTERNAL, WORKSPACE, Address, View
from nnkit.ir import DType, Shape, Value
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.sizes import round_up

FAULT = Address(WORKSPACE)
"""Where a kernel leaves a flag, an index that is out of range, and the size of its axis."""

_WORTH_A_THREAD = 3_000
"""Cycles. Handing work to another core and waiting for it costs about a thousand."""

_TASKS_PER_THREAD = 8

LONGEST_TASK = 5_000_000
"""Cycles. A run can be interrupted only between tasks."""


class Launch(NamedTuple):
    closure: Closure
    tasks: int
    threads: int
    cycles: float
    """A rough estimate, for one thread."""
    first: int = 0
    """The number of its first task."""
    condition: Address | int = 0
    """A word that an earlier launch of the node has set, if this one is to run."""


def laid_out(*sizes: int) -> list[int]:
    """Where each of these areas ends, if they follow each other on whole cache lines."""
    ends = [0]
    for size in sizes:
        ends.append(ends[-1] + round_up(size, ALIGNMENT))
    return ends[1:]


class Schedule:
    """The workspace holds the fault, then one node's temporaries, then each thread's scratch."""

    def __init__(self, partition: Partition, target: Target, threads: int) -> None:
        self.graph, self.memory, self.target, self.threads = partition.graph, partition.memory, target, threads
        self.launches: list[Launch] = []
        self.temporary_size = self._taken = ALIGNMENT
        self.scratch_size = 0
        self.aliases: Mapping[Value, Value] = {}
        """While a group is lowered, what the values of its body stand for."""

    def next_node(self) -> None:
        self._taken, self.aliases = ALIGNMENT, {}

    def view(self, value: Value) -> View:
        value = self.aliases.get(value, value)
        if value.constant:
            array = value.data
            if not (array.flags.c_contiguous and array.flags.aligned):
                array = value.derive("dense", lambda: np.array(value.data, order="C"))
            return View.dense(Address(array), value.dtype, value.shape)
        root, offset, strides = self.memory.locate(value)
        item, buffer = value.dtype.itemsize, self.memory.buffers.get(root)
        start = Address(ARENA, buffer.offset) if buffer else Address(FIRST_EXTERNAL + self.memory.slots[root])
        return View(start.plus(offset * item), value.dtype, value.shape, tuple([stride * item for stride in strides]))

    def temporary(self, shape: Shape, dtype: DType = FLOAT32) -> View:
        """Memory that all threads share until the node is done. The word at its last element may be read whole."""
        view = View.dense(Address(WORKSPACE, self._taken), dtype, shape)
        self._taken += round_up(view.size * dtype.itemsize + 3, ALIGNMENT)
        self.temporary_size = max(self.temporary_size, self._taken)
        return view

    def threads_for(self, cycles: float) -> int:
        return max(1, min(self.threads, int(cycles // _WORTH_A_THREAD)))

    def tasks_for(self, cycles: float) -> int:
        """Enough tasks for the threads to finish together, and for a run to be interrupted between them."""
        threads = self.threads_for(cycles)
        each = 1 if threads == 1 else min(_TASKS_PER_THREAD, int(cycles // (threads * _WORTH_A_THREAD)))
        return max(threads * each, int(cycles // LONGEST_TASK))

    def launch(self, closure: Closure, tasks: int, cycles: float, scratch: int = 0, first: int = 0) -> None:
        """`closure(task, scratch)` for each task, in any order and on any thread."""
        self.launches.append(Launch(closure, tasks, min(tasks, self.threads_for(cycles)), cycles, first))
        self.scratch_size = max(self.scratch_size, round_up(scratch, 2 * ALIGNMENT))

    @contextmanager
    def only_if(self, condition: Address) -> Iterator[None]:
        """What is launched inside runs only when the word there is not zero."""
        start = len(self.launches)
        yield
        self.launches[start:] = [launch._replace(condition=condition) for launch in self.launches[start:]]
