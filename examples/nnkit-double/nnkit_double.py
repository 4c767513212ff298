"""An nnkit backend that sums float32 matrix products in float64, to show how much of an error is rounding."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nnkit.plugin import Backend, Capability, Node, Refusal


class DoubleBackend(Backend):
    capabilities = Capability.HOST_MEMORY | Capability.NON_CONST_WEIGHTS | Capability.ASYNC_EXECUTION

    def supports(self, node: Node) -> Refusal | None:
        if node.op != "matmul":
            return Refusal("it only multiplies matrices")
        if node.output.dtype != np.float32:
            return Refusal(f"it takes float32, not {node.output.dtype}")
        return None

    def run(self, node: Node, inputs: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
        a, b = inputs
        return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32)
