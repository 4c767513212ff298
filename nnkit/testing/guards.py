"""Running a program step by step with guard bytes round every buffer, on the host and on devices."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkit.backends.base import Partition
from nnkit.backends.memory import Buffer, MemoryPlan, aligned_empty
from nnkit.compiler.program import Program
from nnkit.ir import Array, Node, Placement, Value
from nnkit.ir.dtypes import INT32
from nnkit.testing.outcome import ConformanceError

GUARD = 512
POISON = 0xFF
"""In every byte, it makes a NaN, so that reading a guard or an unwritten element shows in the result."""

_CLOCK_SLACK = 10**9


def _spread(memory: MemoryPlan) -> tuple[MemoryPlan, Array]:
    """The plan with a guard on each side of each buffer, and a mask of the arena's guard bytes."""
    buffers, end = {}, GUARD
    for root, buffer in memory.buffers.items():
        buffers[root] = buffer._replace(offset=end)
        end += buffer.size + GUARD
    mask = np.ones(end, bool)
    for buffer in buffers.values():
        mask[buffer.offset : buffer.offset + buffer.size] = False
    # One more buffer covers them all, so that a transfer can fill a device's arena and `read` can fetch it.
    buffers[Value(INT32, (end // 4,))] = Buffer(0, end, 0, 0)
    return replace(memory, buffers=buffers), mask


def _fenced(value: Value) -> tuple[Array, Array]:
    """Poisoned bytes, and an array in their middle. As a caller's may be, it is aligned only to its elements."""
    start = GUARD + value.dtype.itemsize
    raw = aligned_empty(start + value.nbytes + GUARD)
    raw[:] = POISON
    return raw, raw[start:-GUARD].view(value.dtype).reshape(value.shape)


def run_guarded(program: Program, inputs: Sequence[Array]) -> list[Array]:
    backends, graph = program.backends, program.stage.graph
    host, host_mask = _spread(program.memory)
    devices = {id: _spread(memory) for id, memory in host.devices.items()}
    arenas = {id: next(reversed(list(memory.buffers))) for id, (memory, _) in devices.items()}
    poisons = [Value(INT32, arena.shape) for arena in arenas.values()]
    memory = replace(host, devices={id: spread for id, (spread, _) in devices.items()})
    memory = replace(memory, external=(*memory.external, *poisons))
    partitions = [
        (Node("transfer", (poison,), (arena,), {"to": "device"}, placement=Placement(id, {})),)
        for poison, (id, arena) in zip(poisons, arenas.items())
    ] + [executable.partition.nodes for executable in program.executables]
    executables = [backends[nodes[0].backend].prepare(Partition(nodes, memory, graph)) for nodes in partitions]

    frame = replace(program, memory=memory).new_frame()
    frame.arena[:] = POISON
    fenced = [_fenced(value) for value in memory.external]
    frame.external = [array for _, array in fenced]
    for array, given in zip(frame.external, inputs):
        array[...] = given
    for executable in executables:
        nodes = executable.partition.nodes
        stamps = np.zeros((len(nodes), 2), np.int64)
        for index, node in enumerate(nodes):
            before = time.perf_counter_ns() - _CLOCK_SLACK
            executable.run(frame, index, index + 1, stamps)
            start, end = stamps[index].tolist()
            if node not in memory.idle and not before <= start <= end <= time.perf_counter_ns() + _CLOCK_SLACK:
                raise ConformanceError(f"it stamped {node.op} with {start} and {end}, not with time.perf_counter_ns")

    stretches = [frame.arena[host_mask]]
    stretches += [frame.read(arena).view(np.uint8)[devices[id][1]] for id, arena in arenas.items()]
    stretches += [part for raw, array in fenced for part in (raw[: -GUARD - array.nbytes], raw[-GUARD:])]
    if spoilt := sum(int((stretch != POISON).sum()) for stretch in stretches):
        raise ConformanceError(f"it wrote outside its buffers: {spoilt} guard bytes changed")
    if any(array.tobytes() != given.tobytes() for array, given in zip(frame.external, inputs)):
        raise ConformanceError("it wrote to an input")
    return [frame[value] for value in graph.outputs]
