"""A partition on the device. A run queues its uploads, kernels and downloads, and then waits once."""

import itertools
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from nnkit.backends.base import Backend, Executable, Partition, blame
from nnkit.backends.memory import Frame
from nnkit.backends.opencl.arena import DeviceArena, locate
from nnkit.backends.opencl.device import Device, check_process
from nnkit.backends.opencl.halves import halves
from nnkit.backends.opencl.kernels import generate
from nnkit.backends.opencl.kernels.kernel import Job, Kernel
from nnkit.backends.opencl.kernels.launches import COUNTER_BYTES, Launch, chained, separately
from nnkit.backends.opencl.kernels.tensor import Region, Tensor
from nnkit.backends.opencl.program import Bound, Program
from nnkit.backends.opencl.transfers import Transfer
from nnkit.backends.opencl.tuning import TileChooser
from nnkit.ir import Array, Node
from nnkit.ir.dtypes import INT64
from nnkit.ir.primitives.movement import index_error

Schedule = list[tuple[int, Launch | None]]
"""Launches and transfers (`None`) in order, each with the index of its first node."""


class Action(NamedTuple):
    index_: int
    work: Bound | Transfer


def _may_fault(node: Node) -> bool:
    if node.op != "gather" or not node.output.size:
        return False
    indices, size = node.inputs[1], node.inputs[0].shape[node.attrs["axis"]]
    return not (indices.constant and -size <= int(indices.data.min()) and int(indices.data.max()) < size)


class OpenCLExecutable(Executable):
    def __init__(self, backend: Backend, partition: Partition, device: Device, chooser: TileChooser) -> None:
        super().__init__(backend, partition)
        self.device, self.memory = device, partition.memory.devices[backend.id]
        device.check_room(self.memory.size)
        self.halves = halves(partition.graph, self.memory)
        self.checked = [node for node in partition.nodes if _may_fault(node)]
        """Those that have a place in the faults buffer. All the others share one more, which nothing sets."""

        jobs = [self._job(node, chooser) for node in partition.nodes]
        self.kernels = [generate(job) if job else [] for job in chooser.progress(jobs)]
        self.scratch = device.allocate(max((job.scratch_bytes for job in jobs if job), default=0))
        self.whole = self._build(lambda kernels: chained(kernels, device.specs))

    def _job(self, node: Node, chooser: TileChooser) -> Job | None:
        if node.op == "transfer" or node in self.partition.memory.idle:
            return None
        inputs, outputs = (
            [locate(f"{prefix}{position}", value, self.memory, self.halves) for position, value in enumerate(values)]
            for prefix, values in (("in", node.inputs), ("out", node.outputs))
        )
        slot = self.checked.index(node) if node in self.checked else len(self.checked)
        fault = Tensor.dense("fault", Region("faults", COUNTER_BYTES + 16 * slot), INT64, (2,))
        return Job(node, self.device.specs, inputs, outputs, fault, chooser.choose)

    def _build(self, group: Callable[[Sequence[Kernel]], list[Launch]]) -> tuple[Schedule, Program]:
        schedule: Schedule = []
        working = [(i, node) for i, node in enumerate(self.partition.nodes) if node not in self.partition.memory.idle]
        for transfers, stretch in itertools.groupby(working, lambda pair: pair[1].op == "transfer"):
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
        if self.partition.nodes[index].op == "transfer":
            return "copy through pinned memory"
        words = [kernel.kind + f" ({kernel.note})" * bool(kernel.note) for kernel in self.kernels[index]]
        return ", then ".join(words) or "none needed"

    def run(self, frame: Frame, start: int, stop: int, stamps: Array | None) -> None:
        check_process()
        try:
            binding = frame.state.get(self) or frame.state.setdefault(self, _Binding(self, frame))
            if stamps is None and (start, stop) == (0, len(self.kernels)):
                binding.perform(frame, binding.whole, self.device.queue)
            else:
                actions = [action for action in binding.stepwise if start <= action.index_ < stop]
                if stamps is None:
                    binding.perform(frame, actions, self.device.queue)
                else:
                    self._timed(binding, frame, actions, stamps[start:stop], start)
        except cl.Error as error:
            raise self.device.failure("failed while running", error) from error

    def _timed(self, binding: "_Binding", frame: Frame, actions: list[Action], stamps: Array, start: int) -> None:
        """Takes each node's time from its events, and moves the device's clock to the host's."""
        with self.device.lock:
            self.device.queue.finish()
            queue, began = self.device.timed_queue, time.perf_counter_ns()
            marker = cl.enqueue_marker(queue)
            events = binding.perform(frame, actions, queue)
            queue.finish()
        ended, shift = time.perf_counter_ns(), began - marker.profile.queued
        spans: dict[int, list[int]] = {}
        for action, own in zip(actions, events):
            spans.setdefault(action.index_, []).extend(t + shift for e in own for t in (e.profile.start, e.profile.end))
        for row in range(len(stamps)):
            span = np.clip(spans.get(start + row, [began]), began, ended)
            stamps[row] = span.min(), span.max()
            began = int(span.max())


class _Binding:
    """An executable's kernels and transfers, with the buffers of one frame as their arguments."""

    def __init__(self, executable: OpenCLExecutable, frame: Frame) -> None:
        self.executable, self.device, self.nodes = executable, executable.device, executable.partition.nodes
        arena = frame.devices[executable.backend.id]
        assert isinstance(arena, DeviceArena)
        arena.halves = executable.halves
        clear = np.zeros(COUNTER_BYTES + 16 * (len(executable.checked) + 1), np.uint8)
        faults = self.device.allocate(clear.nbytes, clear)
        self.spaces = {"arena": arena.buffer, "scratch": executable.scratch, "faults": faults}
        self.faults = np.zeros((len(executable.checked), 2), INT64)
        self.fault_transfer = (
            Transfer(self.device, faults, COUNTER_BYTES, self.faults.nbytes) if self.faults.size else None
        )
        self.transfers = {index: self._transfer(index) for index, launch in executable.whole[0] if launch is None}
        self.whole = self._bind(*executable.whole)

    def _transfer(self, index: int) -> Transfer:
        node = self.nodes[index]
        value = node.output if node.attrs["to"] == "device" else node.inputs[0]
        place = locate("", value, self.executable.memory, frozenset()).place
        assert isinstance(place, Region)
        return Transfer(self.device, self.spaces["arena"], place.offset, value.nbytes)

    def _bind(self, schedule: Schedule, program: Program) -> list[Action]:
        return [
            Action(index, program.bind(launch, self.spaces) if launch else self.transfers[index])
            for index, launch in schedule
        ]

    @cached_property
    def stepwise(self) -> list[Action]:
        return self._bind(*self.executable.stepwise)

    def perform(self, frame: Frame, actions: list[Action], queue: cl.CommandQueue) -> list[list[cl.Event]]:
        """Returns each action's events."""
        events: list[list[cl.Event]] = []
        downloads: list[tuple[Transfer, list[cl.Event], Array]] = []
        with self.device.lock:
            for index, work in actions:
                if not isinstance(work, Transfer):
                    events.append([cl.enqueue_nd_range_kernel(queue, *work)])
                elif self.nodes[index].attrs["to"] == "device":
                    events.append(work.upload(queue, frame[self.nodes[index].inputs[0]]))
                else:
                    events.append(work.start_download(queue))
                    downloads.append((work, events[-1], frame[self.nodes[index].output]))
            if self.fault_transfer:
                downloads.append((self.fault_transfer, self.fault_transfer.start_download(queue), self.faults))
            queue.flush()
        for transfer, pieces, array in downloads:
            transfer.finish_download(pieces, array)
        if self.fault_transfer and self.faults.any():
            self._raise_fault(queue)
        return events

    def _raise_fault(self, queue: cl.CommandQueue) -> None:
        cl.enqueue_copy(queue, self.spaces["faults"], np.zeros_like(self.faults), dst_offset=COUNTER_BYTES)
        slot = int(self.faults[:, 0].argmax())
        node = self.executable.checked[slot]
        raise blame(node, index_error(int(self.faults[slot, 1]), node.inputs[0].shape[node.attrs["axis"]]))
