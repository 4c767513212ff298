"""The linear executor: a program's partitions one after another, in a frame that no other run is using."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nnkit.backends.memory import Frame
from nnkit.compiler.pipeline import Program
from nnkit.ir import Array, Value


def dense(array: Array) -> Array:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else np.array(array, order="C")


class Executor:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.stage = program.stage
        graph, memory = program.stage.graph, program.memory
        self._fresh = [(value.shape, value.dtype) for value in memory.external[len(graph.inputs) :]]
        self._calls = [(executable.run, len(executable.partition.nodes)) for executable in program.executables]
        self._idle_frames = program.frames

    def run(
        self, inputs: Sequence[Array], copies: dict[Value, Array | None] | None = None, stamps: Array | None = None
    ) -> list[Array]:
        """The graph's outputs. Each value in `copies` gets a copy of itself, and each step a row of `stamps`."""
        try:
            frame = self._idle_frames.pop()
        except IndexError:
            frame = self.program.new_frame()
        frame.external = [*map(dense, inputs), *[np.empty(shape, dtype) for shape, dtype in self._fresh]]
        if copies:
            self._run_and_copy(frame, copies, stamps)
        else:
            done = 0
            for call, count in self._calls:
                call(frame, 0, count, None if stamps is None else stamps[done : done + count])
                done += count
        outputs = [frame[value] for value in self.stage.graph.outputs]
        frame.external = []
        self._idle_frames.append(frame)
        return outputs

    def _run_and_copy(self, frame: Frame, copies: dict[Value, Array | None], stamps: Array | None) -> None:
        """The same steps, with a pause after each one whose result is wanted, before its memory is used again."""
        _copy(frame, self.stage.graph.inputs, copies)
        done = 0
        for executable in self.program.executables:
            nodes, start = executable.partition.nodes, 0
            for stop, node in enumerate(nodes, 1):
                if stop == len(nodes) or not copies.keys().isdisjoint(node.outputs):
                    executable.run(frame, start, stop, None if stamps is None else stamps[done : done + len(nodes)])
                    _copy(frame, node.outputs, copies)
                    start = stop
            done += len(nodes)


def _copy(frame: Frame, values: Iterable[Value], copies: Mapping[Value, Array | None]) -> None:
    for value in values:
        if value in copies:
            copies[value] = frame.read(value)  # type: ignore[index]
