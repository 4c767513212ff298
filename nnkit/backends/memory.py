"""Where tensors lie while a plan runs. The compiler decides it; backends read and write there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from nnkit.ir import Array, Node, Shape, Value

ALIGNMENT = 64
"""Of the arena and of each buffer in it, in bytes: a cache line, and the widest vector."""


@lru_cache(maxsize=4096)
def dense_strides(shape: Shape) -> Shape:
    """Row-major strides, in elements."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def is_dense(shape: Shape, strides: Shape) -> bool:
    dense = dense_strides(shape)
    return strides == dense or all(size == 1 or a == b for size, a, b in zip(shape, strides, dense))


def aligned_empty(size: int, dtype: Any = np.uint8) -> Array:
    nbytes = size * np.dtype(dtype).itemsize
    raw = np.empty(nbytes + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    aligned: Array = raw[start : start + nbytes].view(dtype)
    return aligned


class Location(NamedTuple):
    """A value as a view of the buffer of `root`, which may be the value itself. Both numbers count elements."""

    root: Value
    offset: int
    strides: Shape

    def window(self, node: Node, position: int) -> Location:
        """Where one input of a concat lies, if this is where its output does."""
        axis = node.attrs["axis"]
        start = sum(value.shape[axis] for value in node.inputs[:position])
        return self._replace(offset=self.offset + start * self.strides[axis])


class Buffer(NamedTuple):
    """A stretch of the arena, in bytes, and the first and last step that use it."""

    offset: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class MemoryPlan:
    """One memory space: the host's, or one of its `devices`. A view always lies in the same space as its root."""

    views: Mapping[Value, Location]
    """The values that lie in another's buffer."""
    buffers: Mapping[Value, Buffer]
    """The roots that lie in the arena."""
    external: tuple[Value, ...]
    """The roots that are arrays of their own in each run: the graph's inputs first, then its outputs and strings."""
    idle: frozenset[Node]
    """Nodes with nothing left to do, because their output is a view of their input or the other way round."""
    devices: Mapping[str, MemoryPlan] = field(default_factory=dict)
    """The plan for the arena of each backend that lacks `HOST_MEMORY`, by its id. Nothing in one is `external`."""

    @cached_property
    def size(self) -> int:
        return max((buffer.offset + buffer.size for buffer in self.buffers.values()), default=0)

    @cached_property
    def peak(self) -> int:
        """The most bytes that are live at one step: no planner can do with less."""
        changes = [(b.first, 1, b.size) for b in self.buffers.values()]
        changes += [(b.last + 1, 0, -b.size) for b in self.buffers.values()]
        return int(np.cumsum([0] + [size for _, _, size in sorted(changes)]).max())

    @cached_property
    def slots(self) -> Mapping[Value, int]:
        return {value: slot for slot, value in enumerate(self.external)}

    def locate(self, value: Value) -> Location:
        return self.views.get(value) or Location(value, 0, dense_strides(value.shape))


class Arena(Protocol):
    """A backend's own memory for one run in flight. The runtime drops it when it is no longer needed."""

    def read(self, value: Value) -> Array:
        """A dense copy of a value, which may be a view, in host memory. It waits for the work queued so far."""


class Frame:
    """The working memory of one run in flight. `frame[value]` is that value's array."""

    def __init__(self, memory: MemoryPlan) -> None:
        self.memory = memory
        self.arena = aligned_empty(memory.size)
        self.external: Sequence[Array] = ()
        """This run's dense arrays for `memory.external`."""
        self.state: dict[object, Any] = {}
        """For backends to keep what they have bound to this frame."""
        self.devices: dict[str, Arena] = {}
        """What `Backend.allocate` gave for each of `memory.devices`."""
        self._arrays: dict[Value, Array] = {}

    def read(self, value: Value) -> Array:
        """A dense copy of a value, whichever space it lies in."""
        for id, memory in self.memory.devices.items():
            if value in memory.buffers or value in memory.views:
                return self.devices[id].read(value)
        return np.array(self[value], order="C")

    def __getitem__(self, value: Value) -> Array:
        if value.constant:
            return value.data.view()
        array = self._arrays.get(value)
        if array is None:
            root, offset, strides = self.memory.locate(value)
            item = value.dtype.itemsize
            in_bytes = [stride * item for stride in strides]
            if root not in self.memory.buffers:
                whole = self.external[self.memory.slots[root]]
                if root is value:
                    return whole
                return np.ndarray(value.shape, value.dtype, whole.reshape(-1).view(np.uint8), offset * item, in_bytes)
            start = self.memory.buffers[root].offset + offset * item
            array = self._arrays[value] = np.ndarray(value.shape, value.dtype, self.arena, start, in_bytes)
        return array
