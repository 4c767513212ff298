"""Running a program in a frame that no other run is using. The linear executor takes its partitions in order."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from nnkit.backends.memory import Frame
from nnkit.compiler.program import Program
from nnkit.ir import Array, Value
from nnkit.runtime.dataflow import run_jobs

Seat = tuple[Frame, Callable[..., object]]
"""A frame, and the call that runs the whole program in it on the arrays of `memory.external`."""


def dense(array: Array) -> Array:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else np.array(array, order="C")


class Executor:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.stage = program.stage
        graph, memory = program.stage.graph, program.memory
        self._fresh = [(value.shape, value.dtype) for value in memory.external[len(graph.inputs) :]]
        self.outputs = [(value, memory.slots.get(value)) for value in graph.outputs]
        """Each with its place in `memory.external`, unless it is a constant."""
        self._ids = ids = [str(executable.partition.nodes[0].backend) for executable in program.executables]
        self._calls = [
            (program.backends.lease(id).in_turn(executable.run), len(executable.partition.nodes))
            for id, executable in zip(ids, program.executables)
        ]
        self._lanes = ids if program.backends.config.executor == "parallel" else ["the caller"] * len(ids)
        self.idle = [self._seat(frame) for frame in program.frames]
        """The seats that no run is using. One whose run failed or was interrupted is not used again."""

    def new_seat(self) -> Seat:
        return self._seat(self.program.new_frame())

    def _seat(self, frame: Frame) -> Seat:
        executables = self.program.executables
        if len(executables) == 1 and (entry := executables[0].entry(frame)):
            return frame, self.program.backends.lease(self._ids[0]).in_turn(entry)
        run = weakref.WeakMethod(self._run_plainly)  # in a cycle, an evicted plan's arena would outlive it
        return frame, lambda *external: run()(frame, external)  # type: ignore[misc]

    def fresh(self) -> list[Array]:
        """The arrays that follow the inputs in `memory.external`."""
        return [np.empty(shape, dtype) for shape, dtype in self._fresh]

    def results(self, external: Sequence[Array]) -> list[Array]:
        return [value.data.view() if slot is None else external[slot] for value, slot in self.outputs]

    def run(
        self, inputs: Sequence[Array], copies: dict[Value, Array | None] | None = None, stamps: Array | None = None
    ) -> list[Array]:
        """The graph's outputs."""
        self.fill(external := [*map(dense, inputs), *self.fresh()], copies, stamps)
        return self.results(external)

    def fill(
        self, external: Sequence[Array], copies: dict[Value, Array | None] | None = None, stamps: Array | None = None
    ) -> None:
        """A run on given arrays. Each value in `copies` gets a copy of itself, and each step a row of `stamps`."""
        try:
            seat = self.idle.pop()
        except IndexError:
            seat = self.new_seat()
        frame, call = seat
        if copies:
            frame.external = external
            self._run_and_copy(frame, copies, stamps)
            frame.external = ()
        elif stamps is None:
            call(*external)
        else:
            self._run_plainly(frame, external, stamps)
        self.idle.append(seat)

    def _run_plainly(self, frame: Frame, external: Sequence[Array], stamps: Array | None = None) -> None:
        frame.external = external
        if len(self.program.jobs) > 1:
            run_jobs(self.program.jobs, self._lanes, partial(self._run_job, frame, stamps))
        else:
            done = 0
            for call, count in self._calls:
                call(frame, 0, count, None if stamps is None else stamps[done : done + count])
                done += count
        frame.external = ()

    def _run_job(self, frame: Frame, stamps: Array | None, index: int) -> None:
        (call, count), job = self._calls[index], self.program.jobs[index]
        call(frame, 0, count, None if stamps is None else stamps[job.start : job.stop])

    def _run_and_copy(self, frame: Frame, copies: dict[Value, Array | None], stamps: Array | None) -> None:
        """The same steps, with a pause after each one whose result is wanted, before its memory is used again."""
        _copy(frame, self.stage.graph.inputs, copies)
        done = 0
        for executable, (call, _) in zip(self.program.executables, self._calls):
            nodes, start = executable.partition.nodes, 0
            for stop, node in enumerate(nodes, 1):
                if stop == len(nodes) or not copies.keys().isdisjoint(node.outputs):
                    call(frame, start, stop, None if stamps is None else stamps[done : done + len(nodes)])
                    _copy(frame, node.outputs, copies)
                    start = stop
            done += len(nodes)


def _copy(frame: Frame, values: Iterable[Value], copies: Mapping[Value, Array | None]) -> None:
    for value in values:
        if value in copies:
            copies[value] = frame.read(value)  # type: ignore[index]
