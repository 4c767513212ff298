"""An executable's launches and transfers, bound to the buffers of one run in flight."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyopencl as cl

from nnkit.backends.base import blame
from nnkit.backends.memory import Frame
from nnkit.backends.opencl.arena import DeviceArena, locate
from nnkit.backends.opencl.kernels.launches import Launch
from nnkit.backends.opencl.kernels.tensor import Region
from nnkit.backends.opencl.program import Bound, Program
from nnkit.backends.opencl.transfers import Transfer
from nnkit.ir import Array, Node, Value
from nnkit.ir.dtypes import INT64
from nnkit.ir.primitives.movement import index_error

if TYPE_CHECKING:
    from nnkit.backends.opencl.executable import OpenCLExecutable

Schedule = list[tuple[int, Launch | None]]
"""Launches and transfers (`None`) in order, each with the index of its first node."""


class Action(NamedTuple):
    index_: int
    work: Bound | Transfer


def is_upload(node: Node) -> bool:
    return bool(node.attrs["to"] == "device")


def ends(transfer: Node) -> tuple[Value, Value]:
    """On the host, and on the device."""
    both = transfer.inputs[0], transfer.output
    return both if is_upload(transfer) else both[::-1]


class Binding:
    def __init__(self, executable: OpenCLExecutable, frame: Frame) -> None:
        self.executable, self.device, self.nodes = executable, executable.device, executable.partition.nodes
        arena = frame.devices[executable.backend.id]
        assert isinstance(arena, DeviceArena)
        arena.halves = executable.halves
        self.spaces: dict[str, cl.Buffer | np.uint64] = {"arena": arena.buffer, "scratch": executable.scratch}
        self.arena = arena.buffer
        self.spaces["arrivals"] = self.device.allocate(0)
        self.faults = np.zeros((len(executable.checked), 2), INT64)
        self.fault_transfer: Transfer | None = None
        self.inbox: list[tuple[int, Value, Array]] = []
        self.outbox: list[tuple[int, Value, Array]] = []
        if self.device.specs.reads_host:
            self._open_mailbox()
        else:
            self.spaces["faults"] = faults = self.device.allocate(executable.mailbox_bytes, self.faults)
            self.fault_transfer = Transfer(self.device, faults, 0, self.faults.nbytes) if self.faults.size else None
        self.transfers = {index: self._transfer(index) for index, launch in executable.whole[0] if launch is None}
        self.whole = self._bind(*executable.whole)

    def _open_mailbox(self) -> None:
        self.mailbox = self.device.pinned(self.executable.mailbox_bytes)
        self.mailbox[:] = 0
        self.spaces["mailbox"] = np.uint64(self.mailbox.ctypes.data)
        self.faults = np.ndarray(self.faults.shape, INT64, self.mailbox)
        for index, node in enumerate(self.nodes):
            if node in self.executable.letters:
                value = ends(node)[0]
                letter: Array = np.ndarray(value.shape, value.dtype, self.mailbox, self.executable.letters[node])
                (self.inbox if is_upload(node) else self.outbox).append((index, value, letter))

    def _transfer(self, index: int) -> Transfer:
        value = ends(self.nodes[index])[1]
        place = locate("", value, self.executable.memory, frozenset()).place
        assert isinstance(place, Region)
        return Transfer(self.device, self.arena, place.offset, value.nbytes)

    def _bind(self, schedule: Schedule, program: Program) -> list[Action]:
        return [
            Action(index, program.bind(launch, self.spaces) if launch else self.transfers[index])
            for index, launch in schedule
        ]

    @cached_property
    def stepwise(self) -> list[Action]:
        return self._bind(*self.executable.stepwise)

    def perform(
        self, frame: Frame, steps: range, actions: list[Action], queue: cl.CommandQueue
    ) -> list[list[cl.Event]]:
        """Returns each action's events."""
        for index, value, letter in self.inbox:
            if index in steps:
                letter[...] = frame[value]
        events: list[list[cl.Event]] = []
        downloads: list[tuple[Transfer, list[cl.Event], Array]] = []
        with self.device.lock:
            for index, work in actions:
                if not isinstance(work, Transfer):
                    events.append([cl.enqueue_nd_range_kernel(queue, *work)])
                elif is_upload(self.nodes[index]):
                    events.append(work.upload(queue, frame[self.nodes[index].inputs[0]]))
                else:
                    events.append(work.start_download(queue))
                    downloads.append((work, events[-1], frame[self.nodes[index].output]))
            if self.fault_transfer:
                downloads.append((self.fault_transfer, self.fault_transfer.start_download(queue), self.faults))
            queue.flush()
        for transfer, pieces, array in downloads:
            transfer.finish_download(pieces, array)
        if events and self.device.specs.reads_host:
            events[-1][-1].wait()
        for index, value, letter in self.outbox:
            if index in steps:
                frame[value][...] = letter
        if self.faults.size and self.faults.any():
            self._raise_fault(queue)
        return events

    def _raise_fault(self, queue: cl.CommandQueue) -> None:
        slot = int(self.faults[:, 0].argmax())
        node, index = self.executable.checked[slot], int(self.faults[slot, 1])
        self.faults[...] = 0
        if self.fault_transfer:
            cl.enqueue_copy(queue, self.fault_transfer.buffer, self.faults)
        raise blame(node, index_error(index, node.inputs[0].shape[node.attrs.get("axis", 0)]))
