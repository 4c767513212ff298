"""`nnkit.tune`: the fastest precision and algorithm for each node that keep the outputs within an error.

Each choice is first timed on all nodes at once. If the fastest mix of them is too inexact, each node's effect on the
outputs is measured alone, and choices are taken in the order of time saved for error added. Whatever is returned has
been compiled, run and timed as it is.
"""

import bisect
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nnkit.analysis.distance import check_bound, output_error
from nnkit.analysis.progress import Progress, Tick, reporting
from nnkit.analysis.surgery import Disturber, Isolator, observe, offset_between, trial_config
from nnkit.backends.base import Backend
from nnkit.backends.pool import make
from nnkit.compiler.plan import Plan
from nnkit.config import OPTIONS, REFERENCE_BACKEND, Config
from nnkit.errors import ConfigError, UnsupportedError
from nnkit.ir import Node
from nnkit.ir.dtypes import FLOAT32
from nnkit.runtime.feedlist import feed_list, made_up
from nnkit.runtime.session import Session, compile

_WORTHWHILE = 0.97
"""A choice must take less than this share of the time to be told from noise."""
_ROUNDS = 5
_FEEDS_FOR_EFFECTS = 3


class Choice(NamedTuple):
    precision: str = "float32"
    algorithm: str = "auto"

    def __str__(self) -> str:
        return self.precision + f", {self.algorithm}" * (self.algorithm != "auto")


Unit = frozenset[str]
"""Source nodes that get one choice, because a step fuses their products."""
Mix = Mapping[Unit, Choice]


@dataclass(frozen=True)
class Trial:
    label: str
    speedup: float
    """Over float32, timed in turns with it."""
    error: float
    """Of the worst output with the worst feed."""
    precision: str | Mapping[str, str] = "float32"
    algorithm: str | Mapping[str, str] = "auto"


class Tuned(Config):
    """A `Config` that remembers the search behind it."""

    trials: tuple[Trial, ...]
    chosen: Trial
    max_error: float
    sampled: bool

    def to_records(self) -> list[dict[str, Any]]:
        return [asdict(trial) | {"chosen": trial is self.chosen} for trial in self.trials]


def tune(
    model: Any,
    feeds: Any = None,
    max_error: float = 1e-3,
    config: Config | None = None,
    *,
    progress: Progress = True,
    **options: Any,
) -> Tuned:
    """The fastest `Config` whose outputs stay within `max_error` (relative, 2-norm) of float32 on every feed.

    It sets `precision` and `algorithm`, and keeps all else that `config` and the options say. The first feed is timed.
    """
    check_bound("max_error", max_error)
    if isinstance(model, Session):
        model, config = model.model, config or model.config
    base = compile(model, config, **options | Choice()._asdict())
    listed = feed_list(base.model, feeds)
    with reporting(progress) as tick:
        trials = _Search(base, listed, tick).run(max_error)
    allowed = [trial for trial in trials if trial.error <= max_error and trial.speedup * _WORTHWHILE > 1]
    chosen = max(allowed, key=lambda trial: trial.speedup, default=trials[0])
    tuned = object.__new__(Tuned)
    vars(tuned).update(vars(base.config.replace(precision=chosen.precision, algorithm=chosen.algorithm)))
    vars(tuned).update(trials=tuple(trials), chosen=chosen, max_error=max_error, sampled=made_up(listed))
    return tuned


def _products(plan: Plan) -> Iterator[Node]:
    traced = (node for stage in plan.stages for node in stage.history[0][1].nodes)
    return (node for node in traced if "precision" in node.attrs and node.inputs[0].dtype == FLOAT32)


def _has_algorithms(node: Node) -> bool:
    if node.op != "conv" or node.inputs[1].shape[-2] == 1:
        return False
    return any(taps > stride for taps, stride in zip(node.inputs[1].shape, node.attrs["strides"]))


def _units(plans: Iterable[Plan], tunable: frozenset[str]) -> list[Unit]:
    units = {name: frozenset([name]) for name in tunable}
    for step in (step for plan in plans for step in plan.steps if step.multiply_adds):
        joined = frozenset().union(*(units[name] for name in step.sources if name in units))
        units |= dict.fromkeys(joined, joined)
    return sorted(set(units.values()), key=min)


def _seconds(job: Callable[[], object]) -> float:
    job()  # the other session has just had the caches and the cores
    start, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < 0.02:
        job()
        count += 1
    return spent / max(count, 1)


class _Search:
    def __init__(self, base: Session, feeds: Sequence[Any], tick: Tick) -> None:
        tick("running in float32", 0, 1)
        self.base, self.feeds, self.tick = base, feeds, tick
        self.expected = self._outputs(base)
        self.config = trial_config(base)
        self.tunable = frozenset(name for node in _products(base.plan) for name in node.sources)
        self.convolutions = {name for node in _products(base.plan) if _has_algorithms(node) for name in node.sources}
        self.trials = [Trial(str(Choice()), 1.0, 0.0)]

    def _outputs(self, session: Session) -> list[dict[str, Any]]:
        outputs = []
        for feed in reversed(self.feeds):  # so that the session's plan is that of the feed that is timed
            session.prepare(feed)
            outputs.append(session.run(feed, advance=False))
        return outputs

    def _choices(self) -> list[Choice]:
        """The reference backend only emulates a precision, which saves it nothing."""
        made = (make(id, self.config) for id in self.config.backends if id != REFERENCE_BACKEND)
        declared = {name for backend in made if isinstance(backend, Backend) for name in backend.precisions}
        precisions = [name for name in OPTIONS["precision"].choices if name in declared]
        algorithms = [name for name in OPTIONS["algorithm"].choices if (name != "auto") == bool(self.convolutions)]
        choices = [Choice(precision, algorithm) for precision in precisions for algorithm in algorithms]
        return [choice for choice in choices if choice != Choice() and self.tunable and not self.config.disable_compile]

    def _options(self, mix: Mix) -> dict[str, Any]:
        chosen = sorted((name, choice) for unit, choice in mix.items() for name in unit)
        precision = {name: choice.precision for name, choice in chosen if choice.precision != "float32"}
        algorithm = {name: c.algorithm for name, c in chosen if c.algorithm != "auto" and name in self.convolutions}
        uniform = len(precision) == len(self.tunable) and len(set(precision.values())) == 1
        return {
            "precision": min(precision.values()) if uniform else precision or "float32",
            "algorithm": algorithm or "auto",
        }

    def _attempt(self, label: str, mix: Mix) -> Session:
        options = self._options(mix)
        session = Session(self.base.model, self.config.replace(**options))
        error = max(map(output_error, self.expected, self._outputs(session)))
        ours, theirs = (partial(side.run, self.feeds[0]) for side in (session, self.base))
        before, after = np.min([(_seconds(theirs), _seconds(ours)) for _ in range(_ROUNDS)], 0)  # noise only adds
        for side in (session, self.base):
            side.reset_state()
        self.trials.append(Trial(label, float(before / after), error, **options))
        return session

    def run(self, max_error: float) -> list[Trial]:
        sessions, choices = {Choice(): self.base}, self._choices()
        for index, choice in enumerate(choices):
            self.tick(f"trying {choice}", index, len(choices))
            with suppress(UnsupportedError, ConfigError):  # no listed backend, or not the pinned one, has it everywhere
                sessions[choice] = self._attempt(str(choice), {self.tunable: choice})
        gains = self._gains(sessions) if len(sessions) > 1 else {}
        if not gains:
            return self.trials
        fastest = dict(sorted(gains, key=gains.__getitem__))  # each unit's last is its best
        self._attempt("the fastest mix", fastest)
        if self.trials[-1].error > max_error:
            moves = list(_moves(gains, self._effects(sessions, gains), max_error))
            sessions.clear()

            def too_far(count: int) -> bool:
                self.tick("checking mixes", len(self.trials) - first, len(moves).bit_length())
                mix = dict(moves[:count])
                self._attempt(f"a mix on {sum(map(len, mix))} of {len(self.tunable)} nodes", mix)
                return self.trials[-1].error > max_error

            first = len(self.trials)
            bisect.bisect_left(range(1, len(moves) + 1), True, key=too_far)
        return self.trials

    def _gains(self, sessions: Mapping[Choice, Session]) -> dict[tuple[Unit, Choice], float]:
        """The seconds that each choice saves on each unit, where it saves any."""
        units = _units((session.plan for session in sessions.values()), self.tunable)
        position = {name: index for index, unit in enumerate(units) for name in unit}
        times = np.zeros((_ROUNDS, len(sessions), len(units)))
        for turn in range(_ROUNDS):
            self.tick("timing each node", turn, _ROUNDS)
            for row, session in zip(times[turn], sessions.values()):
                for cost in session.profile(self.feeds[0], runs=3).steps:
                    touched = list({position[name] for name in cost.sources if name in position})
                    row[touched] += cost.seconds / max(len(touched), 1)
        best = times.min(0)
        return {
            (unit, choice): float(before - after)
            for choice, row in zip(sessions, best)
            for unit, before, after in zip(units, best[0], row)
            if after < _WORTHWHILE * before and self._options({unit: choice}) != Choice()._asdict()
        }

    def _effects(
        self, sessions: Mapping[Choice, Session], pairs: Iterable[tuple[Unit, Choice]]
    ) -> dict[tuple[Unit, Choice], float]:
        """The error of the outputs when one unit alone has a choice. A unit inside a branch or loop counts as exact."""
        effects = dict.fromkeys(pairs, 0.0)
        exits = {unit: self._exits(unit) for unit, _ in effects}
        names = {name for tensors in exits.values() for name in tensors}
        disturber, feeds, done = Disturber(self.base, names), self.feeds[:_FEEDS_FOR_EFFECTS], 0
        for feed in feeds:
            exact = {name: array for name, array in observe(self.base, feed, names).fetched.items() if name in names}
            calm = disturber.start(feed, exact)
            for choice in dict.fromkeys(choice for _, choice in effects):
                alone = Isolator(sessions[choice]).run(feed, exact, names) if names else {}
                for unit in (unit for unit in exits if (unit, choice) in effects):
                    self.tick("each node's effect", done := done + 1, len(effects) * len(feeds))
                    offsets = {name: offset_between(exact[name], alone[name]) for name in exits[unit]}
                    effects[unit, choice] = max(effects[unit, choice], output_error(calm, disturber.run(offsets)))
        return effects

    def _exits(self, unit: Unit) -> list[str]:
        """The tensors that leave the steps with a unit's products, so that a cut there spoils no fusion."""
        graph, plan = self.base.model.graph, self.base.plan
        fused = {name for step in plan.steps if step.multiply_adds and unit & {*step.sources} for name in step.sources}
        needed = {*graph.outputs, *(name for node in graph.nodes if node.name not in fused for name in node.reads)}
        reached: dict[str, None] = {}
        for node in graph.nodes:
            if node.name in unit or (node.name in fused and not reached.keys().isdisjoint(node.reads)):
                reached |= dict.fromkeys(node.outputs)
        return [name for name in reached if name in needed]


def _moves(
    gains: Mapping[tuple[Unit, Choice], float], effects: Mapping[tuple[Unit, Choice], float], max_error: float
) -> Iterator[tuple[Unit, Choice]]:
    """From float32 toward the fastest mix, by time saved for error added. Independent errors add in squares."""
    left = {pair: (gain, effects[pair] ** 2) for pair, gain in gains.items() if effects[pair] <= max_error}
    while left:
        unit, choice = max(left, key=lambda pair: left[pair][0] / max(left[pair][1], 1e-30))
        yield unit, choice
        gain, harm = left[unit, choice]
        left |= {pair: (other - gain, worse - harm) for pair, (other, worse) in left.items() if pair[0] == unit}
        left = {pair: rest for pair, rest in left.items() if rest[0] > 0}
