"""Timing runs of a session, and adding their time stamps up to a `Profile`."""

import time
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit.compiler.plan import Plan, Step
from nnkit.errors import ConfigError
from nnkit.ir import Array, Node
from nnkit.runtime.feedlist import feed_list, made_up
from nnkit.runtime.profile import Cost, Profile, main_sources
from nnkit.runtime.record import Record, Timing
from nnkit.runtime.timeline import events_of

if TYPE_CHECKING:
    from nnkit.runtime.session import Session

RUNS, SECONDS = 20, 1.0
"""Unless told how many, it makes this many runs of each feed, or fewer if this much time has gone."""


class _Run(NamedTuple):
    seconds: float
    timings: Sequence[Timing]


def profile(session: Session, feeds: Any, runs: int | None) -> Profile:
    if runs is not None and (not isinstance(runs, int | np.integer) or runs < 1):
        raise ConfigError(f"runs must be a whole number of 1 or more, not {runs!r}")
    listed = feed_list(session.model, feeds)
    ledger = _Ledger()
    for feed in listed:
        session.prepare(feed)  # a new shape might otherwise be evaluated op by op
        session.run(feed, advance=False)
        deadline = time.perf_counter() + SECONDS / len(listed)
        timed = [_timed(session, feed)]
        while len(timed) < (runs or RUNS) and (runs or time.perf_counter() < deadline):
            timed.append(_timed(session, feed))
        ledger.add(session.plan, timed)
    middle = sorted(timed, key=lambda run: run.seconds)[len(timed) // 2]
    seconds = float(np.mean(ledger.seconds))
    return Profile(session.plan, ledger.costs(), seconds, ledger.runs, events_of(middle.timings), made_up(listed))


def _timed(session: Session, feed: Any) -> _Run:
    record = Record(timed=True)
    start = time.perf_counter()
    session.observe(feed, record)
    return _Run(time.perf_counter() - start, list(record.timings or ()))


def _likeness(step: Step) -> Hashable:
    return step.sources, step.title, step.backend


class _Ledger:
    """A row for each step. The interpreter makes new nodes in every run, so those are told by what they do."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self.runs = 0
        self._steps: list[Step] = []
        self._rows: dict[Node, int] = {}
        self._alike: dict[Hashable, list[int]] = {}
        self._idle: set[Node] = set()
        self._names: dict[Node, str] = {}
        self._totals: dict[int, Array] = {}
        """Seconds, calls, flops and bytes, added up over the feeds."""

    def add(self, plan: Plan, runs: Sequence[_Run]) -> None:
        self._learn(plan)
        rows = [self._rows_of(run.timings) for run in runs]
        times = np.zeros((len(runs), len(self._steps)))
        for line, run, found in zip(times, runs, rows):
            np.add.at(line, found, [(timing.end - timing.start) / 1e9 for timing in run.timings])
        medians = np.median(times, 0)
        for row in set(rows[-1]):
            self._totals.setdefault(row, np.zeros(4))[0] += medians[row]
        for row, timing in zip(rows[-1], runs[-1].timings):
            self._totals[row][1:] += 1, 2 * timing.step.multiply_adds, self._traffic(timing.step.node)
        self.seconds.append(float(np.median([run.seconds for run in runs])))
        self.runs += len(runs)

    def _learn(self, plan: Plan) -> None:
        for stage in plan.stages:
            self._idle.update(stage.memory.idle if stage.memory else ())
        self._names |= main_sources(plan)
        seen: Counter[Hashable] = Counter()
        for step in plan.steps:
            key = _likeness(step)
            if seen[key] == len(self._alike.setdefault(key, [])):
                self._open_row(step)
            self._rows[step.node] = self._alike[key][seen[key]]
            seen[key] += 1

    def _open_row(self, step: Step) -> None:
        self._alike.setdefault(_likeness(step), []).append(len(self._steps))
        self._steps.append(step)

    def _rows_of(self, timings: Iterable[Timing]) -> Array:
        seen: Counter[Hashable] = Counter()
        rows = []
        for step in (timing.step for timing in timings):
            row = self._rows.get(step.node)
            if row is None:
                key = _likeness(step)
                if key not in self._alike:
                    self._open_row(step)
                row = self._alike[key][seen[key] % len(self._alike[key])]
                seen[key] += 1
            rows.append(row)
        return np.array(rows, np.intp)

    def _traffic(self, node: Node) -> int:
        written = sum(value.nbytes for value in node.outputs)
        read = written if node.op in ("gather", "slice") else sum(value.nbytes for value in set(node.inputs))
        return 0 if node in self._idle else read + written

    def costs(self) -> tuple[Cost, ...]:
        whole = sum(totals[0] for totals in self._totals.values()) / len(self.seconds) or 1.0
        costs = []
        for row, totals in sorted(self._totals.items(), key=lambda item: item[0]):
            step, (seconds, *work) = self._steps[row], (totals / len(self.seconds)).tolist()
            name = self._names.get(step.node) or (*step.sources, step.title)[0]
            costs.append(Cost(name, (step,), seconds, float(seconds / whole), *work))
        return tuple(costs)
