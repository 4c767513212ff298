"""The OpenCL backend: generated OpenCL C kernels on a GPU, or on any other device that has a driver.

pyopencl is imported only once a node is placed here.
"""

import os
from collections.abc import Sequence
from functools import cached_property

from nnkit.backends.base import Backend, Capability, Device, Executable, Partition, Refusal
from nnkit.backends.memory import Arena, MemoryPlan
from nnkit.backends.opencl import kernels
from nnkit.backends.opencl.discovery import NO_CACHE, Specs, choose, surveyed
from nnkit.ir import Node, Shape, Value

_FEW_CHANNELS = 8


class OpenCLBackend(Backend):
    capabilities = (
        Capability.NON_CONST_WEIGHTS
        | Capability.SUB_TENSOR_ALLOCATION
        | Capability.PERMUTATION
        | Capability.ASYNC_EXECUTION
    )
    precisions = frozenset({"float32", "float16"})
    options = ("opencl_device", "opencl_tuning", "cache_dir", "threads")
    fuses = True

    @cached_property
    def chosen(self) -> Specs | Refusal:
        return choose(self.config.opencl_device)

    def devices(self) -> Sequence[Device]:
        found = surveyed()
        return [] if isinstance(found, Refusal) else [specs.summary() for specs in found]

    def probe(self) -> Refusal | None:
        return self.chosen if isinstance(self.chosen, Refusal) else None

    def supports(self, node: Node) -> Refusal | None:
        """With no device it takes everything, so that `initialize` is called and gives the cause."""
        return None if isinstance(self.chosen, Refusal) else kernels.refusal(node, self.chosen)

    def takes_strides(self, node: Node, value: Value, strides: Shape) -> bool:
        """Any kernel can follow any strides, but one that reads an element many times should read whole vectors."""
        rereads = node.op.removeprefix("integer_") in ("conv", "matmul", "attention", "pool") and value in node.operands
        return not rereads or strides[-1] == 1 or value.shape[-1] < _FEW_CHANNELS

    def initialize(self) -> Refusal | None:
        if isinstance(self.chosen, Refusal):
            return self.chosen
        os.environ.setdefault(*NO_CACHE)
        from nnkit.backends.opencl import device, tuning

        self._device = device.Device(self.chosen, self.config.cache_dir, self.config.threads)
        self._chooser = tuning.TileChooser(self._device, self.config.opencl_tuning)
        return None

    def release(self) -> None:
        self._device.close()
        del self._device, self._chooser

    def prepare(self, partition: Partition) -> Executable:
        from nnkit.backends.opencl.executable import OpenCLExecutable

        return OpenCLExecutable(self, partition, self._device, self._chooser)

    def allocate(self, memory: MemoryPlan) -> Arena:
        from nnkit.backends.opencl.arena import DeviceArena

        return DeviceArena(self._device, memory)
