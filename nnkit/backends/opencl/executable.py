"""A partition on the device. A run queues its uploads, kernels and downloads, and then waits once.

Where kernels can reach the host's memory, small tensors and faults pass through a pinned *mailbox* instead. Their
transfers are then kernels like any other, and a small model is a single launch.
"""

import itertools
import time
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pyopencl as cl

from nnkit.backends.base import Backend, Executable, Partition
from nnkit.backends.memory import ALIGNMENT, Frame
from nnkit.backends.opencl.arena import locate
from nnkit.backends.opencl.binding import Action, Binding, Schedule, ends
from nnkit.backends.opencl.device import Device, check_process
from nnkit.backends.opencl.halves import halves
from nnkit.backends.opencl.kernels import generate
from nnkit.backends.opencl.kernels.formulas import C_TYPES
from nnkit.backends.opencl.kernels.kernel import Job, Kernel
from nnkit.backends.opencl.kernels.launches import Launch, chained, separately
from nnkit.backends.opencl.kernels.tensor import Region, Tensor
from nnkit.backends.opencl.program import Program
from nnkit.backends.opencl.tuning import TileChooser
from nnkit.ir import Array, Node, Value
from nnkit.ir.dtypes import FLOAT64, INT64
from nnkit.ir.sizes import round_up

_FAULT_BYTES = 16
_LARGEST_LETTER = 2 << 20


def _may_fault(node: Node) -> bool:
    if node.op not in ("gather", "scatter") or not node.output.size:
        return False
    indices, size = node.inputs[1], node.inputs[0].shape[node.attrs.get("axis", 0)]
    return not (indices.constant and -size <= int(indices.data.min()) and int(indices.data.max()) < size)


class OpenCLExecutable(Executable):
    def __init__(self, backend: Backend, partition: Partition, device: Device, chooser: TileChooser) -> None:
        super().__init__(backend, partition)
        self.device, self.memory = device, partition.memory.devices[backend.id]
        device.check_room(self.memory.size)
        self.halves = halves(partition.graph, self.memory)
        self.checked = [node for node in partition.nodes if _may_fault(node)]
        """Those that have a place in the faults buffer. All the others share one more, which nothing sets."""
        self.letters: dict[Node, int] = {}
        """The transfers that use the mailbox, and where in it. The faults come first."""
        self.mailbox_bytes = _FAULT_BYTES * (len(self.checked) + 1)
        for node in partition.nodes if device.specs.reads_host else ():
            value = node.output if node.op == "transfer" else None
            if value and 0 < value.nbytes <= _LARGEST_LETTER and value.dtype in C_TYPES and value.dtype != FLOAT64:
                self.letters[node] = round_up(self.mailbox_bytes, ALIGNMENT)
                self.mailbox_bytes = self.letters[node] + value.nbytes

        jobs = [self._job(node, chooser) for node in partition.nodes]
        self.kernels = [generate(job) if job else [] for job in chooser.progress(jobs)]
        self.scratch = device.allocate(max((job.scratch_bytes for job in jobs if job), default=0))
        self.whole = self._build(lambda kernels: chained(kernels, device.specs))

    def _job(self, node: Node, chooser: TileChooser) -> Job | None:
        if self._is_copied(node) or node in self.partition.memory.idle:
            return None

        def tensor(name: str, value: Value) -> Tensor:
            if node in self.letters and value is ends(node)[0]:
                return Tensor.dense(name, Region("mailbox", self.letters[node]), value.dtype, value.shape)
            return locate(name, value, self.memory, self.halves)

        inputs, outputs = (
            [tensor(f"{prefix}{position}", value) for position, value in enumerate(values)]
            for prefix, values in (("in", node.inputs), ("out", node.outputs))
        )
        slot = self.checked.index(node) if node in self.checked else len(self.checked)
        place = Region("mailbox" if self.device.specs.reads_host else "faults", _FAULT_BYTES * slot)
        return Job(node, self.device.specs, inputs, outputs, Tensor.dense("fault", place, INT64, (2,)), chooser.choose)

    def _is_copied(self, node: Node) -> bool:
        """Whether it is a job for the copy engine."""
        return node.op == "transfer" and node not in self.letters

    def _build(self, group: Callable[[Sequence[Kernel]], list[Launch]]) -> tuple[Schedule, Program]:
        schedule: Schedule = []
        working = [(i, node) for i, node in enumerate(self.partition.nodes) if node not in self.partition.memory.idle]
        for transfers, stretch in itertools.groupby(working, lambda pair: self._is_copied(pair[1])):
            indices = [index for index, _ in stretch]
            if transfers:
                schedule += [(index, None) for index in indices]
                continue
            owners = [index for index in indices for _ in self.kernels[index]]
            for launch in group([kernel for index in indices for kernel in self.kernels[index]]):
                schedule.append((owners[0], launch))
                del owners[: len(launch.kernels)]
        return schedule, Program(self.device, [launch for _, launch in schedule if launch])

    @cached_property
    def stepwise(self) -> tuple[Schedule, Program]:
        """The same kernels, each launched alone, so that a run can be timed or paused between any two nodes."""
        return self._build(separately) if any(launch and launch.is_chain for _, launch in self.whole[0]) else self.whole

    def describe(self, index: int) -> str:
        if self._is_copied(self.partition.nodes[index]):
            return "copy through pinned memory"
        words = [kernel.kind + f" ({kernel.note})" * bool(kernel.note) for kernel in self.kernels[index]]
        return ", then ".join(words) or "none needed"

    def run(self, frame: Frame, start: int, stop: int, stamps: Array | None) -> None:
        check_process()
        try:
            binding = frame.state.get(self) or frame.state.setdefault(self, Binding(self, frame))
            if stamps is None and (start, stop) == (0, len(self.kernels)):
                binding.perform(frame, range(stop), binding.whole, self.device.queue)
            else:
                actions = [action for action in binding.stepwise if start <= action.index_ < stop]
                if stamps is None:
                    binding.perform(frame, range(start, stop), actions, self.device.queue)
                else:
                    self._timed(binding, frame, actions, stamps[start:stop], start)
        except cl.Error as error:
            raise self.device.failure("failed while running", error) from error

    def _timed(self, binding: Binding, frame: Frame, actions: list[Action], stamps: Array, start: int) -> None:
        """Takes each node's time from its events, and moves the device's clock to the host's."""
        with self.device.lock:
            self.device.queue.finish()
            queue, began = self.device.timed_queue, time.perf_counter_ns()
            marker = cl.enqueue_marker(queue)
            events = binding.perform(frame, range(start, start + len(stamps)), actions, queue)
            queue.finish()
        ended, shift = time.perf_counter_ns(), began - marker.profile.queued
        spans: dict[int, list[int]] = {}
        for action, own in zip(actions, events):
            spans.setdefault(action.index_, []).extend(t + shift for e in own for t in (e.profile.start, e.profile.end))
        for row in range(len(stamps)):
            span = np.clip(spans.get(start + row, [began]), began, ended)
            stamps[row] = span.min(), span.max()
            began = int(span.max())
