"""The numba backend."""

from nnkit.backends.base import Backend, Refusal
from nnkit.ir import Node


class NumbaBackend(Backend):
    def supports(self, node: Node) -> Refusal | None:
        return Refusal(f"it has no kernel for {node.op}")
