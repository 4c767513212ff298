"""`Profile`: where the time of a run goes, by step, op, source node, name scope or backend."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nnkit.compiler.plan import Plan, Step
from nnkit.display import Tabular
from nnkit.errors import ConfigError, suggest
from nnkit.ir import Node
from nnkit.ir.primitive import multiply_adds
from nnkit.runtime.timeline import Event, chrome_trace, save_trace

GROUPINGS = ("step", "op", "source", "scope", "backend")


@dataclass(frozen=True)
class Cost:
    """What one step, or a group of steps, takes of a typical run."""

    name: str
    """Of the group. A single step goes by the source node that does most of its arithmetic."""
    steps: tuple[Step, ...]
    seconds: float
    share: float
    """Of the time of all steps."""
    calls: float
    """How often its steps run. One in a loop runs many times."""
    flops: float
    """Twice the multiply-adds of its products as written, whatever the algorithm saves."""
    nbytes: float
    """What it must read and write at least once."""

    @property
    def backends(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.backend for step in self.steps))

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for step in self.steps for name in step.sources))

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds if self.seconds else 0.0

    def figures(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("seconds", "share", "calls", "flops", "nbytes")}


@dataclass(frozen=True, eq=False, repr=False)
class Breakdown(Tabular, Mapping[str, Cost]):
    """The cost of each group by its name, the dearest first."""

    grouping: str
    costs: Mapping[str, Cost]

    def __getitem__(self, name: str) -> Cost:
        return self.costs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.costs)

    def __len__(self) -> int:
        return len(self.costs)

    def to_records(self) -> list[dict[str, Any]]:
        return [{self.grouping: name, "steps": len(cost.steps), **cost.figures()} for name, cost in self.items()]


@dataclass(frozen=True)
class Change:
    name: str
    before: float
    after: float

    @property
    def change(self) -> float:
        return self.after - self.before


@dataclass(frozen=True, eq=False, repr=False)
class ProfileDiff(Tabular):
    """Seconds before and after for each group, the largest change first."""

    before: Profile
    after: Profile
    grouping: str
    changes: tuple[Change, ...]

    def to_records(self) -> list[dict[str, Any]]:
        return [{self.grouping: c.name, "before": c.before, "after": c.after, "change": c.change} for c in self.changes]


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Tabular):
    """Each time is the median over the runs of one feed, and the mean of those over the feeds."""

    plan: Plan
    steps: tuple[Cost, ...]
    """One for each step that ran, in order."""
    seconds: float
    """Of a whole run, with the work between the steps."""
    runs: int
    events: tuple[Event, ...]
    """Those of the last feed's median run."""
    sampled: bool = False
    """The inputs were made up."""

    def by(self, grouping: str, depth: int | None = None) -> Breakdown:
        """Adds the steps up by "op", "source", "scope" or "backend"; "step" only sorts them.

        A fused step counts for its main source node. A scope is the first `depth` parts of that node's name, by default
        the fewest that leave no scope with over half of the time.
        """
        name_of = self._namer(grouping, depth)
        groups: dict[str, list[Cost]] = {}
        for index, cost in enumerate(self.steps):
            groups.setdefault(name_of(index, cost), []).append(cost)
        costs = sorted((_sum(name, group) for name, group in groups.items()), key=lambda cost: -cost.seconds)
        return Breakdown(grouping, {cost.name: cost for cost in costs})

    def diff(self, other: Profile, by: str = "source") -> ProfileDiff:
        """What changes from this profile to `other`. A negative change means that `other` is faster."""
        if not isinstance(other, Profile):
            raise ConfigError(f"diff takes another profile, not a {type(other).__name__}; call session.profile first")
        depth = self._scope_depth() if by == "scope" else None
        old, new = ({name: cost.seconds for name, cost in side.by(by, depth).items()} for side in (self, other))
        changes = [Change(name, old.get(name, 0.0), new.get(name, 0.0)) for name in old | new]
        return ProfileDiff(self, other, by, tuple(sorted(changes, key=lambda row: -abs(row.change))))

    def to_records(self) -> list[dict[str, Any]]:
        return [
            {"step": index, "node": cost.name, "op": step.op, "title": step.title, "backend": step.backend}
            | {"sources": list(step.sources), **cost.figures()}
            for index, cost in enumerate(self.steps)
            for step in cost.steps
        ]

    def to_trace(self) -> dict[str, Any]:
        """The events in Chrome's trace format, which ui.perfetto.dev opens."""
        return chrome_trace(self.events)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        save_trace(self.events, path)

    def _namer(self, grouping: str, depth: int | None) -> Callable[[int, Cost], str]:
        if grouping not in GROUPINGS:
            raise ConfigError(f'a profile cannot be grouped by "{grouping}". {suggest(str(grouping), GROUPINGS)}')
        parts = depth or (self._scope_depth() if grouping == "scope" else 1)
        namers: dict[str, Callable[[int, Cost], str]] = {
            "step": lambda index, cost: f"{index}: {cost.name}",
            "op": lambda index, cost: main_op(cost.steps[0].node),
            "source": lambda index, cost: cost.name,
            "scope": lambda index, cost: "/".join(self._scopes(cost)[:parts]) or "(top level)",
            "backend": lambda index, cost: cost.steps[0].backend,
        }
        return namers[grouping]

    def _scopes(self, cost: Cost) -> tuple[str, ...]:
        return self.plan.model.graph.scopes.get(cost.name, ())

    def _scope_depth(self) -> int:
        deepest = max((len(self._scopes(cost)) for cost in self.steps), default=0)
        for depth in range(1, deepest):
            if next(iter(self.by("scope", depth).values())).share <= 0.5:
                return depth
        return max(deepest, 1)


def main_sources(plan: Plan) -> dict[Node, str]:
    """The name that each step goes by: of its source nodes, the one with the most arithmetic, or else the first."""
    work: Counter[str] = Counter()
    for node in (node for stage in plan.stages for node in stage.history[0][1].nodes):
        work.update(dict.fromkeys(node.sources, multiply_adds(node)))
    return {step.node: max(step.sources, key=lambda name: work[name], default=step.title) for step in plan.steps}


def main_op(node: Node) -> str:
    """Steps that a backend has joined count for the one with the most arithmetic."""
    return max(node.attrs["body"].nodes, key=multiply_adds).op if node.op == "group" else node.op


def _sum(name: str, costs: Sequence[Cost]) -> Cost:
    totals = {figure: sum(getattr(cost, figure) for cost in costs) for figure in costs[0].figures()}
    return Cost(name, tuple(step for cost in costs for step in cost.steps), **totals)
