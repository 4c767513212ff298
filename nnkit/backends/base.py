"""What a backend is. The least one needs is `supports` and `run`."""

import enum
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nnkit.backends.memory import Arena, Frame, MemoryPlan
from nnkit.config import Config
from nnkit.errors import Error
from nnkit.ir import Array, Graph, Node, Shape, Value
from nnkit.ir.rewrite import Pass

TAG = "\0"
"""Starts a name in `Node.sources` that is the compiler's own mark, and not for people."""


class Capability(enum.Flag):
    NON_CONST_WEIGHTS = enum.auto()
    """It runs convolutions and matrix products whose weights are computed. Without it, they go elsewhere."""
    SUB_TENSOR_ALLOCATION = enum.auto()
    """The inputs of its concats and the outputs of its slices and transposes become windows of one buffer."""
    HOST_MEMORY = enum.auto()
    """It works in the host's memory. Without it, it gets an arena of its own, and a `transfer` at each border."""
    PERMUTATION = enum.auto()
    """It changes layouts in its own memory. Without it, a transpose next to a transfer runs on the host."""
    ASYNC_EXECUTION = enum.auto()
    """Several threads may run it at once, each in its own frame. Without it they take turns, and `submit` warns."""


@dataclass(frozen=True)
class Refusal:
    """A no, with its reason in the user's terms, and what would turn it into a yes if anything would."""

    reason: str
    cure: str = ""

    def __str__(self) -> str:
        return f"{self.reason.rstrip('.')}. {self.cure}" if self.cure else self.reason


@dataclass(frozen=True)
class Device:
    """A piece of hardware that a backend could use, as `nnkit.hardware()` shows it."""

    name: str
    platform: str
    kind: str
    facts: Mapping[str, str]


@dataclass(frozen=True)
class Partition:
    """Consecutive steps of a plan on one backend.

    Without `HOST_MEMORY`, every value of these nodes lies in `memory.devices[backend.id]`, except for the host's end
    of a `transfer`, which is `frame[value]`, and constants, which the backend uploads once (see `Value.derive`).
    """

    nodes: tuple[Node, ...]
    memory: MemoryPlan
    """The host's. Its `idle` covers the nodes of every backend."""
    graph: Graph
    """The whole plan, for what all of a backend's partitions must agree on."""


class Backend:
    """Made by a factory that takes no arguments. Neither that nor `supports` may create a context or a thread."""

    capabilities = Capability.HOST_MEMORY
    precisions: frozenset[str] = frozenset({"float32"})

    options: ClassVar[tuple[str, ...]] = ()
    """The options that it reads from `config`. Sessions that agree on these share one instance."""

    id: str
    config: Config
    """Both are set as soon as the factory returns."""

    passes: Sequence[Pass] = ()
    """Its own passes. They run last, and must change only nodes whose `backend` is its `id`."""

    def supports(self, node: Node) -> Refusal | None:
        """`None` if it can run the node, which may have an epilogue only if `fuses` is set."""
        raise NotImplementedError("a backend must define supports")

    fuses = False
    """Whether to offer it chains of elementwise ops as one formula, and as the epilogue of other nodes."""

    takes_subgraphs = False
    """Whether each run of consecutive nodes that it supports reaches it as one `group` node, with a graph as `body`."""

    def takes_strides(self, node: Node, value: Value, strides: Shape) -> bool:
        """Whether an input or output of the node may have these strides, rather than being dense."""
        return Capability.SUB_TENSOR_ALLOCATION in self.capabilities

    def initialize(self) -> Refusal | None:
        """Called once, when the first node is placed here. A refusal leaves the backend out."""
        return None

    def release(self) -> None:
        """Called once, when the last session that uses an initialized backend is gone."""

    def probe(self) -> Refusal | None:
        """Whether `initialize` would succeed, found out without setting anything up in this process."""
        from nnkit.backends.probe import initialize_elsewhere

        return None if type(self).initialize is Backend.initialize else initialize_elsewhere(self)

    def devices(self) -> Sequence[Device]:
        """The devices that it sees, working or not, found out without setting anything up in this process."""
        return ()

    def run(self, node: Node, inputs: Sequence[Array]) -> Sequence[Array] | Array:
        """The outputs of one node. It must not write to the inputs, nor keep them."""
        raise NotImplementedError("a backend must define run or prepare")

    def prepare(self, partition: Partition) -> Executable:
        """Override this, rather than `run`, to compile ahead or to run many nodes in one call.

        If this or `allocate` raises `BackendUnavailableError`, the nodes are placed again without the backend.
        """
        return Executable(self, partition)

    def allocate(self, memory: MemoryPlan) -> Arena:
        """Without `HOST_MEMORY`: its own memory for one run in flight, which becomes `frame.devices[self.id]`.

        It is called after `prepare`, and again whenever more runs are in flight than ever before. Whoever overrides it
        also overrides `prepare`, with an `Executable` that runs transfers.
        """
        return Frame(memory)


class Executable:
    """A prepared partition, shared by all runs. This one calls the backend's `run` for each node."""

    def __init__(self, backend: Backend, partition: Partition) -> None:
        self.backend = backend
        self.partition = partition

    def run(self, frame: Frame, start: int, stop: int, stamps: Array | None) -> None:
        """Runs nodes `start:stop`. Row i of `stamps` gets node i's start and end by `time.perf_counter_ns`.

        On return it must be done with host memory and with `stamps`. Work in its own memory may still be queued,
        provided that whatever is queued later for the same frame runs after it.
        """
        for index in range(start, stop):
            node = self.partition.nodes[index]
            began = time.perf_counter_ns()
            if node not in self.partition.memory.idle:
                self._run(node, frame)
            if stamps is not None:
                stamps[index] = began, time.perf_counter_ns()

    def entry(self, frame: Frame) -> Callable[..., object] | None:
        """A quicker way to run all the nodes in this frame, if they are the whole plan and nobody is watching.

        It gets the run's dense arrays for `memory.external` as its arguments, and must not keep them.
        """
        return None

    def _run(self, node: Node, frame: Frame) -> None:
        own = frame.devices.get(self.backend.id, frame)
        assert isinstance(own, Frame), "a backend that overrides allocate must override prepare too"
        if node.op == "transfer":
            source, target = (own, frame) if node.attrs["to"] == "host" else (frame, own)
            target[node.output][...] = source[node.inputs[0]]
            return
        try:
            results = self.backend.run(node, [_read_only(own[value]) for value in node.inputs])
            arrays = results if isinstance(results, list | tuple) else [results]
            for value, array in zip(node.outputs, arrays, strict=True):
                if np.shape(array) != value.shape:
                    raise Error(f"backend {self.backend.id} gave shape {np.shape(array)}, not {value.shape}")
                own[value][...] = array
        except Error as error:
            raise blame(node, error) from error.__cause__
        except Exception as error:
            raise blame(node, Error(f"backend {self.backend.id} failed: {error!r}")) from error

    def describe(self, index: int) -> str:
        """The kernel that runs a node, for people to read."""
        return "copy" if self.partition.nodes[index].op == "transfer" else f"{type(self.backend).__name__}.run"


def _read_only(array: Array) -> Array:
    """It may be the caller's input, or a weight that all plans share."""
    view = array.view()
    view.setflags(write=False)
    return view


def describe_node(node: Node) -> str:
    names = [f'"{name}"' for name in node.sources if not name.startswith(TAG)]
    return f"node{'s' * (len(names) > 1)} {', '.join(names)} ({node.op})"


def blame(node: Node, error: Error) -> Error:
    """The same error, saying where it arose."""
    return type(error)(f"{describe_node(node)}: {error}")
