"""`Bench`: what the panels of one workbench share. It holds no widget, and does its slow work in the background."""

import itertools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from nnkit.analysis.comparison import Comparison, compare
from nnkit.analysis.hardware import Hardware, hardware
from nnkit.analysis.labels import read_labels
from nnkit.compiler.pipeline import all_passes
from nnkit.compiler.plan import Plan
from nnkit.config import Config
from nnkit.errors import ConfigError, Error, InputError, suggest
from nnkit.frontends.loading import load
from nnkit.frontends.model import Model
from nnkit.ir.rewrite import Pass
from nnkit.runtime.arrays import read_bytes
from nnkit.runtime.feedlist import feed_list
from nnkit.runtime.feeds import check_feeds
from nnkit.runtime.profile import Profile
from nnkit.runtime.session import Session
from nnkit.views.diagram import Box, Diagram, counterpart, source_diagram, stage_diagram
from nnkit.widgets.inputs import Inputs
from nnkit.widgets.runs import Run, timed_run
from nnkit.widgets.worker import Worker

Topic = Literal[
    "status", "model", "config", "inputs", "plan", "selection", "sought", "runs", "findings", "hardware", "settled"
]

DIGITS = "sample:digits"
_JUDGED = ("comparison", "blame", "bisection")
_HISTORY = 30
_QUICK = 0.25
"""A run of less than this many seconds is profiled without being asked."""


class Bench:
    def __init__(
        self,
        model: Any = None,
        feeds: Any = None,
        *,
        config: Config | None = None,
        labels: Sequence[str] | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(config, Config | None):
            raise ConfigError(f"config must be an nnkit.Config, not a {type(config).__name__}; options go by keyword")
        config = config or (model.config if isinstance(model, Session) else Config())
        self.config = config.replace(**options)
        self.source: str | None = None
        """What `nnkit.load` takes to give the model again, if text can say."""
        self.model: Model | None = None
        self.labels: Sequence[str] = ()
        self.inputs: Inputs | None = None
        self.session: Session | None = None
        """`None` while the options give no session, so that nothing runs with others than those on show."""
        self.plan: Plan | None = None
        self.diagram: Diagram | None = None
        """Of the plan, or of the model if there is no plan."""
        self.selected: Box | None = None
        self.runs: tuple[Run, ...] = ()
        self.findings: dict[str, Any] = {}
        """What has been found out about this session on these inputs, such as its profile, by kind."""
        self.profiles: tuple[Profile, ...] = ()
        """The latest of each set of options, for comparing."""
        self.reference: Session | Config | None = None
        """What a comparison holds the session against. `None` is the interpreter."""
        self.tolerance: float | None = None
        self.hardware: Hardware | None = None
        self.error = ""
        self._compile_error = ""
        self._numbers = itertools.count(1)
        self._listeners: list[tuple[Collection[Topic], Callable[[], None]]] = []
        self.worker = Worker(self.fail, self._working)
        """Does all that uses the session, so that no two timings overlap."""
        self.painter = Worker(self.fail, self._working)
        """Lays out graphs, which must not wait for a long run."""
        if isinstance(labels, str | os.PathLike):
            labels = read_labels(os.fsdecode(labels), read_bytes(labels))
        self.open(DIGITS if model is None else model, feeds, labels)

    def listen(self, topics: Collection[Topic], listener: Callable[[], None]) -> None:
        self._listeners.append((topics, listener))

    def notify(self, *topics: Topic) -> None:
        for wanted, listener in list(self._listeners):
            if any(topic in wanted for topic in topics):
                self.attempt(listener)

    def attempt(self, function: Callable[[], None]) -> bool:
        """Shows whatever goes wrong. One panel's failure must stop neither the others nor a worker."""
        try:
            function()
        except Exception as error:
            self.fail(error)
            return False
        return True

    def _working(self) -> None:
        self.notify("status")
        self.settle()

    def settle(self) -> None:
        if not self.worker.current and not self.painter.current:
            self.notify("settled")

    def wait(self) -> None:
        self.worker.wait()
        self.painter.wait()

    def close(self) -> None:
        """Lets go of the model and its backends."""
        self._listeners = []
        self.worker.cancel()
        self.wait()
        self.model = self.inputs = self.session = self.plan = self.diagram = self.selected = self.reference = None
        self.runs, self.profiles, self.findings = (), (), {}

    @property
    def errors(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self._compile_error, self.error])))

    def fail(self, error: Exception) -> None:
        if self.error != _message(error):
            self.error = _message(error)
            self.notify("status")

    def dismiss(self) -> None:
        if self.error:
            self.error = ""
            self.notify("status")

    def open(self, source: Any, feeds: Any = None, labels: Sequence[str] | None = None, name: str = "") -> None:
        """Loads a model. If that fails, the one in hand stays."""
        session = source if isinstance(source, Session) else None
        text = os.fsdecode(source) if isinstance(source, str | os.PathLike) else name or None

        def work() -> Model:
            model = session.model if session else load(source)
            return replace(model, name=Path(name).stem) if name else model

        def done(model: Model) -> None:
            if self.model:
                self.config = _for_any_model(self.config)
            self.source, self.model, self.labels = text, model, () if labels is None else [*labels]
            self.session, self.plan, self.selected, self.findings = session, None, None, {}
            self.profiles, self.reference = (), None
            self.diagram, self.inputs = source_diagram(model), Inputs(model)
            try:
                self.inputs = Inputs(model, _listed(model, feeds))
            except Error as error:
                self.fail(error)
            self.notify("model", "config", "inputs", "plan", "selection", "runs", "findings")
            self._compile()

        self.worker.submit("load", "Loading", work, done)

    def configure(self, config: Config | None = None, /, **options: Any) -> None:
        """Changes options, as `Config.replace` does, and compiles again."""
        self.config = (config or self.config).replace(**options)
        self._compile()
        self.notify("config")

    def direct(self, option: str, nodes: Collection[str], value: str | None) -> None:
        """Sets or clears some nodes' entries in an option that has one for each node."""
        entries = {name: old for name, old in getattr(self.config, option).items() if name not in nodes}
        self.configure(**{option: entries | (dict.fromkeys(nodes, value) if value else {})})

    @property
    def passes(self) -> Sequence[Pass]:
        """Those that `disabled_passes` can name."""
        return self.session.passes if self.session else all_passes()

    def feed(self, inputs: Inputs) -> None:
        inputs.feed  # noqa: B018 (inputs that cannot be made are refused now, and those in hand stay)
        self.inputs = inputs
        self._compile()
        self.notify("inputs")

    def _compile(self) -> None:
        def work() -> tuple[Session, Plan] | Exception | None:
            session, config, inputs = self.session, self.config, self.inputs
            if inputs is None:
                return None
            try:
                if session is None or session.config != config:
                    session = Session(inputs.model, config)
                return session, session.prepare(inputs.feed)
            except Exception as error:
                return error

        def done(result: tuple[Session, Plan] | Exception | None) -> None:
            self._compile_error = _message(result) if isinstance(result, Exception) else ""
            self.session, plan = result if isinstance(result, tuple) else (None, None)
            self.findings = {}
            self._show(plan, "findings", "runs")

        if (job := self.worker.current) and job.kind.startswith("find "):
            job.dropped = True  # its answer would be out of date
        self.worker.submit("compile", "Compiling", work, done, cancellable=False, first=True)

    def _show(self, plan: Plan | None, *topics: Topic) -> None:
        if not self.model:
            return
        staged = plan and plan.stages
        diagram = stage_diagram(staged, self.model.graph.outputs) if staged else source_diagram(self.model)
        self.plan, self.diagram = plan, diagram
        self.selected = self.selected and counterpart(diagram, self.selected)
        self.notify("plan", "selection", *topics)

    def select(self, node: Box | str | None) -> None:
        """Takes a box, or the name of a source node or tensor, which the graph then brings into sight."""
        sought: list[Topic] = ["sought"] if isinstance(node, str) else []
        if isinstance(node, str):
            assert self.model
            boxes = source_diagram(self.model, self.plan.stages if self.plan else ()).boxes
            named = {name: box for box in reversed(boxes) for name in (*box.tensors, *box.sources)}
            if node not in named:
                raise InputError(f'the model has no node or tensor "{node}". {suggest(node, named)}')
            node = named[node]
        self.selected = node
        self.notify("selection", *sought)

    def ask[T](self, kind: str, label: str, work: Callable[[Session, Inputs], T], done: Callable[[T], None]) -> None:
        """A job on the session and the inputs as they are when its turn comes."""

        def on_session() -> T:
            if self.session is None or self.inputs is None:
                raise Error(self._compile_error or "there is no model yet; open one first")
            return work(self.session, self.inputs)

        self.worker.submit(kind, label, on_session, done)

    def find(self, kind: str, label: str, work: Callable[[Session, Inputs], object]) -> None:
        """Asks, and keeps the answer in `findings`."""

        def done(finding: object) -> None:
            self.findings = {**self.findings, kind: finding}
            self.notify("findings")

        self.ask(f"find {kind}", label, work, done)

    def run(self) -> None:
        def work(session: Session, inputs: Inputs) -> tuple[Run, Plan]:
            return timed_run(0, session, inputs, self.worker.report), session.plan

        def done(result: tuple[Run, Plan]) -> None:
            run, plan = result
            self.runs = (*self.runs, replace(run, number=next(self._numbers)))[-_HISTORY:]
            if self.plan and (plan.stages, plan.reasons) == (self.plan.stages, self.plan.reasons):
                self.notify("runs")
            else:  # only a run finds what follows a break
                self._show(plan, "runs")
            if run.seconds < _QUICK:
                self.profile(min(run.repeats, 20))

        self.ask("run", "Running", work, done)

    def profile(self, runs: int | None = None) -> None:
        def work(session: Session, inputs: Inputs) -> Profile:
            profile = session.profile(inputs.feed, runs=runs)
            self.profiles = (*(p for p in self.profiles[-7:] if p.plan.config != session.config), profile)
            return profile

        self.find("profile", "Profiling", work)

    def tick(self, what: str, done: int, total: int) -> None:
        """The `progress` argument of an analysis."""
        self.worker.report(done / (total or 1), what)

    def judge_by(self, reference: Session | Config | None, tolerance: float | None) -> None:
        """What was found against the old reference or tolerance goes."""
        self.worker.drop(*(f"find {kind}" for kind in _JUDGED))
        self.reference, self.tolerance = reference, tolerance
        self.findings = {kind: finding for kind, finding in self.findings.items() if kind not in _JUDGED}
        self.notify("findings")

    def reference_session(self, model: Model) -> Session:
        if isinstance(self.reference, Session):
            return self.reference
        return Session(model, self.reference or Config(disable_compile=True, precision="float32", op_backends={}))

    def comparison(self, session: Session, inputs: Inputs) -> Comparison:
        """For a job to call."""
        reference = self.reference_session(session.model)
        return compare(reference, session, inputs.feeds, self.tolerance, progress=self.tick)

    def compare(self) -> None:
        self.find("comparison", "Comparing", self.comparison)

    def probe(self, *, measure: bool = False) -> None:
        """Finds the hardware, and with `measure` each backend's peaks."""

        def work() -> Hardware:
            found = hardware(self.config)
            for position, id in enumerate(found.backends if measure else ()):
                self.worker.report(position / len(found.backends))
                found = found.measured(id)
            return found

        def done(found: Hardware) -> None:
            self.hardware = found
            self.notify("hardware")

        self.worker.submit("hardware", "Measuring peaks" if measure else "Probing backends", work, done)

    @property
    def latest(self) -> Run | None:
        """The latest run of this model."""
        return self.runs[-1] if self.runs and self.runs[-1].inputs.model is self.model else None


def _message(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def _for_any_model(config: Config) -> Config:
    """Without what names the nodes of one model."""
    return config.replace(**{name: None for name, value in config if isinstance(value, Mapping)})


def _listed(model: Model, feeds: Any) -> tuple[Mapping[str, Any], ...]:
    listed = [] if feeds is None else feed_list(model, feeds)
    for feed in listed:
        if not isinstance(feed, Mapping) and len(model.inputs) != 1:
            check_feeds(model, feed)
    return tuple(feed if isinstance(feed, Mapping) else {model.inputs[0].name: feed} for feed in listed)
