"""`Session`: a model and a configuration, ready to run."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.backends.registry import registry
from nnkit.compiler.pipeline import all_passes
from nnkit.compiler.plan import Plan, Stage
from nnkit.config import Config
from nnkit.display import Shown
from nnkit.errors import ConfigError, InputError, LimitError, suggest
from nnkit.frontends.loading import load
from nnkit.frontends.model import Model, TensorSpec
from nnkit.frontends.source import Datum, leaves, map_leaves
from nnkit.ir import Array, Value
from nnkit.ir.builder import Draws
from nnkit.ir.rewrite import Pass
from nnkit.runtime.feeds import check_feeds, to_datum
from nnkit.runtime.interpreter import INTERPRETED
from nnkit.runtime.record import Record, Timings, evaluated_stage
from nnkit.runtime.runner import DISABLED, Context, Runner
from nnkit.runtime.shortcut import Shortcut, no_shortcut
from nnkit.runtime.state import State
from nnkit.runtime.timeline import events_of, save_trace
from nnkit.runtime.travel import arrive

if TYPE_CHECKING:
    from concurrent.futures import Future

    from nnkit.runtime.profile import Profile
    from nnkit.runtime.submit import Submitter


class Results(dict[str, Any], Shown):
    """The outputs of a run that fetched tensors."""

    recomputed: frozenset[str] = frozenset()
    """The fetched tensors that the plan had fused away, and that were computed again on numpy."""


def compile(model: Any, config: Config | str | os.PathLike[str] | None = None, **options: Any) -> Session:
    """A session for a `Model`, or for anything that `nnkit.load` takes. Options override those of `config`,
    which is a `Config` or the path of a saved one."""
    if isinstance(config, str | os.PathLike):
        config = Config.load(config)
    if not isinstance(config, Config | None):
        raise ConfigError(f"config must be an nnkit.Config, not a {type(config).__name__}; options go by keyword")
    config = config.replace(**options) if config else Config(**options)
    return Session(load(model), config)


class Session(Shown):
    """Safe to share between threads. If the model's input shapes are fixed, it is compiled right away."""

    def __init__(self, model: Model, config: Config, token: str | None = None) -> None:
        if config.disable_compile and config.origin("backends") != "default":
            for id in config.backends:
                registry.factory(id)  # a misspelt backend is an error even where none is used
        self.model, self.config = model, config
        self._trace_file = config.trace_file
        self._state = State(model)
        self._context = Context(model.graph, config, self._state.draws)
        self._runners: dict[frozenset[str], Runner] = {}
        self._latest: Record | Plan | None = None
        self._shortcut: Shortcut = no_shortcut
        """It leaves `_latest` as it is, so it is always that of the latest plan."""
        self._token = token or os.urandom(16).hex()
        """Shared with its pickled copies. These compile at their first run, since a scheduler unpickles them too."""
        if not config.disable_compile and not token:
            self._latest = self._declared_plan()

    def run(
        self,
        feeds: Any = None,
        *,
        fetch: Iterable[str] | None = None,
        override: Mapping[str, Any] | None = None,
        advance: bool = True,
    ) -> dict[str, Any]:
        """The model's outputs, by name, in its order. A lone input needs no dict.

        `fetch` adds tensors of the source model to them. `override` replaces such tensors with the caller's own.
        Without `advance`, variable tensors and seeded random series stay where they were.
        """
        if fetch is None:
            try:
                if override is None and advance and (outputs := self._shortcut(feeds)) is not None:
                    return outputs
            except MemoryError as error:
                raise _out_of_memory(error) from error
            with self._state.lock:
                return self.observe(feeds, Record(), override, advance=advance)
        names = [fetch] if isinstance(fetch, str) else list(fetch)
        self._check_tensors(names, "fetch")
        record = Record(frozenset(names))
        with self._state.lock:
            results = Results(self.observe(feeds, record, override, advance=advance))
        for name in names:
            if name not in record.fetched:
                raise InputError(f'cannot fetch "{name}": it is in a branch or loop that did not run')
            results.setdefault(name, _copied(record.fetched[name]))
        results.recomputed = frozenset(record.recomputed)
        return results

    def reset_state(self) -> None:
        """Returns variable tensors and seeded random series, which each `run` carries on from, to their start."""
        self._state.reset()

    def variant(self, model: Model, config: Config) -> Session:
        """A session of a rewired copy of the model, or with other options, that starts from this one's state."""
        session = Session(model, config)
        session._state.adopt(self._state)
        return session

    def submit(self, feeds: Any = None) -> Future[dict[str, Any]]:
        """Starts a run in the background. The inputs are copied first, so the caller may reuse them at once."""
        return self._submitter.submit(self.run, feeds)

    @cached_property
    def _submitter(self) -> Submitter:
        from nnkit.runtime.submit import Submitter

        return Submitter(self.model, self._context.backends, self.config.threads)

    def observe(
        self, feeds: Any, record: Record, override: Mapping[str, Any] | None = None, *, advance: bool = False
    ) -> dict[str, Any]:
        """Runs the model, and fills `record` with what it asks for. Only `advance` lets that change the state."""
        graph = self.model.graph
        arguments = check_feeds(self.model, feeds) | self._state.values
        if override:
            arguments |= self._overrides(override, arguments)
        given = frozenset(arguments.keys() - graph.inputs)
        if self._trace_file and record.timings is None:
            record.timings = Timings()
        drawn = self._state.draws.copy()
        try:
            runner = self._runner(given)
            outputs = runner.run(arguments, record)
        except MemoryError as error:
            raise _out_of_memory(error) from error
        finally:
            if not advance:
                self._state.rewind(drawn)
        for name in record.wanted:
            if name in arguments or name in graph.initializers:
                datum = arguments[name] if name in arguments else graph.initializers[name]
                record.fetched[name] = map_leaves(lambda value: value.data, datum)
        if self._trace_file:
            save_trace(events_of(record.timings or ()), self._trace_file)
        results = _owned(graph.outputs, outputs, arguments.values())
        state = self._state if self.model.state else None
        results = state.take(results, advance=advance) if state else results
        plain = given == self._state.values.keys() and not self._trace_file and (advance or not state)
        self._latest, self._shortcut = record.summary(), runner.shortcut(record, state) if plain else no_shortcut
        return results

    def profile(self, feeds: Any = None, *, runs: int | None = None) -> Profile:
        """Times each step, on one feed, a list of them, or the sample inputs.

        After a warm-up each feed runs `runs` times: by default 20, or fewer if that takes over a second in all.
        """
        from nnkit.runtime.profiler import profile

        return profile(self, feeds, runs)

    @property
    def plan(self) -> Plan:
        """Of the latest run, or else of the declared shapes."""
        latest = self._latest or self._declared_plan()
        self._latest = latest = self._plan(latest.stages(), latest.reasons) if isinstance(latest, Record) else latest
        return latest

    @property
    def passes(self) -> list[Pass]:
        """Those that `disabled_passes` can name, with the listed backends' own."""
        return all_passes(self._context.backends)

    def prepare(self, feeds: Any) -> Plan:
        """Compiles for the shapes of these inputs without running, as far as no result is needed for that."""
        arguments = check_feeds(self.model, feeds)
        plan = self._plan_ahead(arguments)
        self._latest, self._shortcut = plan, no_shortcut
        return plan

    def _declared_plan(self) -> Plan:
        if unknown := [spec for spec in self.model.inputs if not spec.is_fixed]:
            reasons = [f"the shape of input {spec} is not known until the first run" for spec in unknown]
            return self._plan((), [DISABLED] * self.config.disable_compile + reasons)
        return self._plan_ahead({spec.name: Value(spec.dtype, spec.shape) for spec in self.model.inputs})  # type: ignore[arg-type]

    def _plan_ahead(self, arguments: Mapping[str, Datum]) -> Plan:
        arguments = {**arguments, **self._state.values}
        runner = self._runner(frozenset(arguments.keys() - self.model.graph.inputs))
        if self.config.disable_compile:
            graph, _ = runner.preview(arguments).close((), ())
            return self._plan([evaluated_stage([node.but(placement=INTERPRETED) for node in graph.nodes])], [DISABLED])
        try:
            stages, breaks = runner.plan_ahead(arguments)
        except MemoryError as error:
            raise _out_of_memory(error) from error
        reasons = [f"what follows {node} is not known until a run gives it data" for node in breaks[:3]]
        return self._plan(stages, reasons)

    def _plan(self, stages: Iterable[Stage], reasons: Iterable[str]) -> Plan:
        backends = self._context.backends
        return Plan(
            self.model, self.config, tuple(stages), tuple(reasons), dict(backends.unavailable if backends else {})
        )

    def _runner(self, given: frozenset[str]) -> Runner:
        runner = self._runners.get(given)
        if runner is None:
            if len(self._runners) >= 32:  # someone is overriding one tensor after another
                self._runners = {key: kept for key, kept in self._runners.items() if not key}
            runner = self._runners[given] = Runner(self.model.graph, self._context, given)
        return runner

    @cached_property
    def _tensors(self) -> dict[str, None]:
        graph = self.model.graph
        computed = (name for node in graph.walk() for name in node.outputs if name)
        return dict.fromkeys([*graph.inputs, *computed, *graph.initializers])

    def _check_tensors(self, names: Iterable[str], verb: str) -> None:
        for name in names:
            if name not in self._tensors:
                node = next((node for node in self.model.graph.walk() if node.name == name), None)
                hint = f'That is a node; its output is "{node.outputs[0]}".' if node else suggest(name, self._tensors)
                raise InputError(f'cannot {verb} "{name}": the model has no such tensor. {hint}')

    def _overrides(self, override: Mapping[str, Any], arguments: Mapping[str, Datum]) -> dict[str, Datum]:
        """The caller's tensors, converted to the dtypes and checked against the shapes of those that they replace."""
        self._check_tensors(override, "override")
        graph = self.model.graph
        outermost = {*graph.inputs, *graph.initializers, *(name for node in graph.nodes for name in node.outputs)}
        if inner := [name for name in override if name not in outermost]:
            raise InputError(f'cannot override "{inner[0]}": it is inside a branch or loop')
        own = {**graph.initializers, **self._runner(frozenset()).preview(arguments).tensors, **arguments}
        specs = [
            TensorSpec(name, value.dtype, value.shape)
            if isinstance(value := own.get(name), Value)
            else TensorSpec(name, None, None, isinstance(value, list))
            for name in override
        ]
        return {spec.name: to_datum(spec, override[spec.name]) for spec in specs}

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.model, self.config, self._token, self._state.values, self._state.draws)

    def __repr__(self) -> str:
        return f"<Session of {self.model.name} with {self.config}>"


def _unpickled(model: Model, config: Config, token: str, state: dict[str, Datum], draws: Draws) -> Session:
    if not (model.state or draws):
        return arrive(token, model, lambda: Session(model, config, token))
    session = Session(model, config, token)  # each copy carries on from the state that it was pickled in
    session._state.values = state
    session._state.rewind(draws)
    return session


def _out_of_memory(error: MemoryError) -> LimitError:
    return LimitError(f"there is not enough memory ({error}); use smaller inputs, a smaller model or a larger machine")


def _copied(data: Any) -> Any:
    if isinstance(data, list):
        return [_copied(item) for item in data]
    return None if data is None else np.array(data, order="C")


def _owned(names: Iterable[str], outputs: Iterable[Datum], inputs: Iterable[Datum]) -> dict[str, Any]:
    """Outputs belong to the caller, so one that shares memory with an input, a constant or another is copied."""
    taken = {id(value.array) for datum in inputs for value in leaves(datum)}

    def own(value: Value) -> Array:
        array = value.data
        flags = array.flags
        if value.constant or id(array) in taken or not (flags.owndata and flags.c_contiguous and flags.writeable):
            return np.array(array, order="C")
        taken.add(id(array))
        return array

    return {name: map_leaves(own, datum) for name, datum in zip(names, outputs)}
