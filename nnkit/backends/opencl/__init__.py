"""The OpenCL backend: generated OpenCL C kernels on a GPU, or on any other device that has a driver."""

from collections.abc import Sequence
from functools import cached_property

from nnkit.backends.base import Backend, Device, Refusal
from nnkit.backends.opencl.discovery import Specs, choose, survey
from nnkit.ir import Node


class OpenCLBackend(Backend):
    options = ("opencl_device",)

    @cached_property
    def chosen(self) -> Specs | Refusal:
        return choose(self.config.opencl_device)

    def devices(self) -> Sequence[Device]:
        found = survey()
        return [] if isinstance(found, Refusal) else [specs.summary() for specs in found]

    def probe(self) -> Refusal | None:
        return self.chosen if isinstance(self.chosen, Refusal) else None

    def initialize(self) -> Refusal | None:
        return self.probe()

    def supports(self, node: Node) -> Refusal | None:
        return None if self.probe() else Refusal(f"it has no kernel for {node.op}")
