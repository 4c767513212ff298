"""What one run leaves behind: the stages that ran, and whatever the caller asked to see."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from nnkit.compiler.plan import Stage, Step
from nnkit.frontends.source import SourceNode
from nnkit.ir import Array, Graph, Node


class Timing(NamedTuple):
    """In nanoseconds of `time.perf_counter_ns`."""

    step: Step
    start: int
    end: int


class Timings:
    """A stage's stamps are kept as they come and taken apart only when read, so that timing a run hardly slows it."""

    def __init__(self) -> None:
        self._parts: list[tuple[Sequence[Step], Array] | Timing] = []

    def append(self, timing: Timing) -> None:
        self._parts.append(timing)

    def add(self, steps: Sequence[Step], stamps: Array) -> None:
        self._parts.append((steps, stamps))

    def take_over(self, other: Timings) -> None:
        self._parts += other._parts
        other._parts = []

    def __len__(self) -> int:
        return sum(1 if isinstance(part, Timing) else len(part[0]) for part in self._parts)

    def __iter__(self) -> Iterator[Timing]:
        for part in self._parts:
            yield from [part] if isinstance(part, Timing) else map(Timing, part[0], *part[1].T.tolist())


class Record:
    __slots__ = ("_parts", "_seen", "fetched", "reasons", "recomputed", "timings", "wanted")

    def __init__(self, wanted: Collection[str] = (), *, timed: bool = False) -> None:
        self.wanted = wanted
        self.fetched: dict[str, Any] = {}
        self.recomputed: set[str] = set()
        self.timings: Timings | None = Timings() if timed else None
        """Every step each time that it ran, so those of a loop's body come many times."""
        self.reasons: dict[str, None] = {}
        """Why parts were not compiled."""
        self._parts: list[Stage | Callable[[], Stage] | list[Node]] = []
        self._seen: set[Hashable] = set()

    @property
    def is_watched(self) -> bool:
        return self.timings is not None or bool(self.wanted)

    def blank(self) -> Record:
        """One that asks for the same, for work that may be thrown away."""
        return Record(self.wanted, timed=self.timings is not None)

    def take_over(self, other: Record) -> None:
        """What it has fetched and timed."""
        self.fetched.update(other.fetched)
        self.recomputed.update(other.recomputed)
        if self.timings is not None and other.timings is not None:
            self.timings.take_over(other.timings)

    def ran(self, stage: Stage) -> None:
        if stage not in self._seen:
            self._seen.add(stage)
            self._parts.append(stage)

    def is_only(self, stage: Stage) -> bool:
        return self._parts == [stage]

    def borrowed(self, stretch: Hashable, own_stage: Callable[[], Stage]) -> None:
        """A stretch ran another's plan. Its own, with its own names, is compiled only if someone looks."""
        if stretch not in self._seen:
            self._seen.add(stretch)
            self._parts.append(own_stage)

    def log_for(self, node: SourceNode) -> list[Node]:
        """The list to add a source node's steps to. Only its first evaluation counts, so loops take no room."""
        if node in self._seen:
            return []
        self._seen.add(node)
        if not self._parts or not isinstance(self._parts[-1], list):
            self._parts.append([])
        assert isinstance(self._parts[-1], list)
        return self._parts[-1]

    def summary(self) -> Record:
        """What a plan is made from, without the arrays and times."""
        summary = Record()
        summary._parts, summary.reasons = self._parts, self.reasons
        return summary

    def stages(self) -> tuple[Stage, ...]:
        parts = [evaluated_stage(part) if isinstance(part, list) else part for part in self._parts if part]
        return tuple(part if isinstance(part, Stage) else part() for part in parts)


def evaluated_stage(nodes: list[Node]) -> Stage:
    """Nodes that were evaluated one by one, as a graph to look at."""
    read = dict.fromkeys(value for node in nodes for value in node.inputs if not value.constant)
    made = dict.fromkeys(value for node in nodes for value in node.outputs)
    graph = Graph(tuple(v for v in read if v not in made), tuple(nodes), tuple(v for v in made if v not in read))
    return Stage((("op by op", graph),))
