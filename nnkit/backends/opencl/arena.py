"""The device's memory for one run in flight, and where in it each tensor lies."""

from collections.abc import Set

import numpy as np
import pyopencl as cl

from nnkit.backends.memory import MemoryPlan
from nnkit.backends.opencl.device import Device
from nnkit.backends.opencl.kernels.tensor import Region, Tensor, Weights
from nnkit.ir import Array, Value
from nnkit.ir.dtypes import FLOAT16


def locate(name: str, value: Value, memory: MemoryPlan, halves: Set[Value]) -> Tensor:
    """A buffer in `halves` keeps its place in the plan, and uses the first half of it."""
    if value.constant:
        return Tensor.dense(name, Weights(value), value.dtype, value.shape)
    root, offset, strides = memory.locate(value)
    stored = FLOAT16 if root in halves else value.dtype
    place = Region("arena", memory.buffers[root].offset + offset * stored.itemsize)
    return Tensor(name, place, stored, value.shape, strides)


class DeviceArena:
    def __init__(self, device: Device, memory: MemoryPlan) -> None:
        self.device, self.memory = device, memory
        self.buffer = device.allocate(memory.size)
        self.halves: Set[Value] = frozenset()
        """Set by whatever runs here."""

    def read(self, value: Value) -> Array:
        if not value.size:
            return np.empty(value.shape, value.dtype)
        root, offset, strides = self.memory.locate(value)
        whole = np.empty(root.size, FLOAT16 if root in self.halves else root.dtype)
        with self.device.reporting("failed while running"):
            cl.enqueue_copy(self.device.queue, whole, self.buffer, src_offset=self.memory.buffers[root].offset)
        item = whole.itemsize
        view = np.ndarray(value.shape, whole.dtype, whole.view(np.uint8), offset * item, [s * item for s in strides])
        return np.array(view, value.dtype, order="C")
