"""Running single nodes on the preferred backend, for the parts of a model that have no plan."""

from collections.abc import Hashable, Sequence
from types import MappingProxyType

from nnkit.backends.pool import Backends
from nnkit.compiler.pipeline import compile_graph
from nnkit.config import REFERENCE_BACKEND
from nnkit.ir import Array, Graph, Node, Placement, Value
from nnkit.ir.evaluate import evaluate
from nnkit.ir.primitives.movement import VIEWS
from nnkit.ir.primitives.products import WEIGHTED
from nnkit.runtime.executor import Executor
from nnkit.runtime.recent import Recent

_WORTH_A_KERNEL = 32_768
"""With fewer elements than this, numpy is done before a kernel could be set up."""

_TOO_SMALL = Placement(
    REFERENCE_BACKEND, MappingProxyType({REFERENCE_BACKEND: "run on its own, it is too little work for a kernel"})
)


class Dispatcher:
    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self._has_reference = REFERENCE_BACKEND in backends.leases
        self._executors: Recent[Hashable, Executor] = Recent(64 << 20)

    def __call__(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
        if self._has_reference and node.pin is None and _is_slight(node):
            node.placement = _TOO_SMALL
            return evaluate(node, inputs)
        key = (
            node.key,
            node.pin,
            *[value.key if value.constant else (value.dtype, value.shape) for value in node.inputs],
        )
        executor = self._executors.get(key)
        if executor is None:
            fresh = tuple(value if value.constant else Value(value.dtype, value.shape) for value in node.inputs)
            graph = Graph(
                tuple(value for value in fresh if not value.constant), (node.but(inputs=fresh),), node.outputs
            )
            executor = Executor(compile_graph(graph, {}, self._backends, optimise=False))
            self._executors.put(key, executor, executor.program.memory.size + (256 << 10))
        node.placement = executor.stage.graph.nodes[-1].placement
        return executor.run([array for array, value in zip(inputs, node.inputs) if not value.constant])


def _is_slight(node: Node) -> bool:
    if node.op in VIEWS or node.op in ("concat", "gather", "scatter", "host", "random"):
        return True
    if node.op == "suppress":
        return node.output.size * node.output.shape[-1] < _WORTH_A_KERNEL // 8
    if node.op in WEIGHTED and node.inputs[1].constant:
        return node.inputs[1].size * node.output.size < _WORTH_A_KERNEL * node.output.shape[-1]
    return max([value.size for value in (*node.inputs, *node.outputs)]) < _WORTH_A_KERNEL
