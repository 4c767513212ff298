"""The numba backend: native CPU kernels, generated on demand and cached on disk.

`ops` lowers nodes to launches of `drivers`, scalar loops that numba compiles, which call `kernels`, vector loops that
are written in the small language of `codegen`. docs/architecture.md follows a convolution through all four.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

from nnkit.backends.base import Backend, Capability, Executable, Partition, Refusal
from nnkit.backends.cache import Cache
from nnkit.backends.numba import ops
from nnkit.backends.numba.codegen import library
from nnkit.backends.numba.codegen.closures import Kernel, driver
from nnkit.backends.numba.codegen.target import Target, find_target
from nnkit.backends.numba.drivers.team import Worker, serve
from nnkit.backends.numba.executable import NativeExecutable
from nnkit.backends.numba.ops.chains import chain_windows
from nnkit.backends.numba.ops.gates import gate_weights
from nnkit.backends.numba.ops.narrowing import PRECISIONS
from nnkit.backends.numba.ops.table import LOWERINGS
from nnkit.backends.numba.team import Team
from nnkit.errors import ConfigError
from nnkit.ir import Graph, Node, Shape, Value
from nnkit.ir.rewrite import Pass


class NumbaBackend(Backend):
    capabilities = (
        Capability.NON_CONST_WEIGHTS
        | Capability.SUB_TENSOR_ALLOCATION
        | Capability.HOST_MEMORY
        | Capability.ASYNC_EXECUTION
    )
    precisions = frozenset({"float32", *PRECISIONS})
    options = ("threads", "cpu_target", "cache_dir")
    fuses = True

    team: Team

    @cached_property
    def target(self) -> Target:
        return find_target(self.config.cpu_target)

    @property
    def passes(self) -> Sequence[Pass]:  # type: ignore[override]
        def own(function: Callable[[Graph, str, Target], Graph], help: str) -> Pass:
            return Pass(function.__name__, lambda g: g if self.probe() else function(g, self.id, self.target), help)

        return [
            own(gate_weights, "Applies a gate for each channel to the next layer's weights instead of its input."),
            own(chain_windows, "Runs a convolution and the depthwise convolution or pooling after it band by band."),
        ]

    def supports(self, node: Node) -> Refusal | None:
        return ops.refusal(node)

    def takes_strides(self, node: Node, value: Value, strides: Shape) -> bool:
        return LOWERINGS[node.op].takes_strides(node, value, strides)

    def probe(self) -> Refusal | None:
        try:
            find_target(self.config.cpu_target)
        except ConfigError as error:
            return Refusal(str(error))
        return None

    def initialize(self) -> Refusal | None:
        if refusal := self.probe():
            return refusal
        worker = driver(serve, Worker(0, 0, 0)).kernel
        self.team = Team(self.config.threads, self.addresses([worker])[worker] if self.config.threads > 1 else 0)
        return None

    def release(self) -> None:
        self.team.stop()

    def addresses(self, kernels: Collection[Kernel]) -> dict[Kernel, int]:
        return library.addresses(kernels, self.target, Cache(self.config.cache_dir, "numba"), self.config.threads)

    def prepare(self, partition: Partition) -> Executable:
        return NativeExecutable(self, partition)
