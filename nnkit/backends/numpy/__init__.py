"""The numpy backend: every primitive, exactly as the IR defines it. The fallback, and the reference for the others."""

from collections.abc import Sequence

from nnkit.backends.base import Backend, Capability, Refusal
from nnkit.config import OPTIONS
from nnkit.ir import Array, Node
from nnkit.ir.evaluate import evaluate


class NumpyBackend(Backend):
    capabilities = (
        Capability.NON_CONST_WEIGHTS
        | Capability.SUB_TENSOR_ALLOCATION
        | Capability.HOST_MEMORY
        | Capability.ASYNC_EXECUTION
    )
    precisions = frozenset(OPTIONS["precision"].choices)
    fuses = True

    def supports(self, node: Node) -> Refusal | None:
        if node.op == "blocked_matmul":
            return Refusal("it multiplies by weights that were dequantised ahead")
        return None

    def probe(self) -> Refusal | None:
        return None

    def run(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        return evaluate(node, inputs)
