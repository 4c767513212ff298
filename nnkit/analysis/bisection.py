"""`nnkit.bisect`: compiling a session again with less and less, until the cause of a difference has a name."""

import bisect as bisecting
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from nnkit.analysis.comparison import Comparison, Layer, compare
from nnkit.analysis.distance import distance
from nnkit.analysis.progress import Progress, Tick, reporting
from nnkit.analysis.surgery import observe, trial_config
from nnkit.backends.pool import Backends
from nnkit.compiler.pipeline import all_passes
from nnkit.config import OPTIONS, REFERENCE_BACKEND
from nnkit.display import Tabular
from nnkit.errors import Error
from nnkit.runtime.session import Session

Kind = Literal["pass", "backend", "option", "model", "reference", "compiler"]

_PLAIN: dict[str, Any] = {"disable_compile": True, "precision": "float32", "algorithm": "auto"}
_ON_REFERENCE: dict[str, Any] = {"backends": [REFERENCE_BACKEND], "op_backends": {}}


@dataclass(frozen=True)
class Experiment:
    change: str
    error: float | None
    """`None` if it cannot run so."""
    differs: bool


@dataclass(frozen=True, eq=False, repr=False)
class Bisection(Tabular):
    comparison: Comparison
    kind: Kind | None = None
    """What causes the first divergence. `None` if the sessions agree."""
    culprit: str | None = None
    """The name of the pass, backend or option, or of the node in which two models differ."""
    only_with: str | None = None
    """For a backend: a pass without which it is right."""
    experiments: tuple[Experiment, ...] = ()

    @property
    def layer(self) -> Layer | None:
        return self.comparison.first_divergence

    @property
    def node(self) -> str | None:
        return self.layer.node if self.layer else None

    @property
    def verdict(self) -> str:
        if not self.kind:
            return "The sessions agree."
        cause = {
            "model": "The models themselves differ",
            "reference": "The session agrees with the interpreter, and the reference does not",
            "compiler": "No pass, backend or option is the cause, but the interpreter is right",
        }.get(self.kind, f'{self.kind.capitalize()} "{self.culprit}" is the cause')
        condition = f', but only with pass "{self.only_with}"' if self.only_with else ""
        return f"{cause}{condition}. It shows first at {self.layer}."

    def to_records(self) -> list[dict[str, Any]]:
        return [asdict(experiment) for experiment in self.experiments]


def bisect(
    reference: Session,
    session: Session,
    feeds: Any = None,
    tolerance: float | None = None,
    *,
    progress: Progress = True,
) -> Bisection:
    """Names the pass, backend, option or node behind the first divergence of `nnkit.compare`."""
    with reporting(progress) as tick:
        comparison = compare(reference, session, feeds, tolerance, progress=tick)
        if comparison.first_divergence is None:
            return Bisection(comparison)
        search = _Search(comparison, comparison.first_divergence, tick)
        return replace(search.run(), experiments=tuple(search.experiments))


class _Search:
    def __init__(self, comparison: Comparison, layer: Layer, tick: Tick) -> None:
        self.comparison, self.layer, self.tick = comparison, layer, tick
        pairing = comparison.pairing
        self.reference, self.session, self.config = pairing.reference, pairing.session, trial_config(pairing.session)
        # A tensor that is fused away is recomputed on numpy, where a backend's fault does not show: watch the next too.
        later = list(comparison.values())[list(comparison).index(layer.tensor) :]
        kept = next((other for other in later if not other.recomputed and other.error > other.tolerance), layer)
        self.bounds = {other.tensor: other.tolerance for other in (layer, kept)}
        self.feeds = [pairing.feeds(feed) for feed in comparison.feeds]
        self.expected = [observe(self.reference, feed, self.bounds).fetched for feed, _ in self.feeds]
        self.experiments: list[Experiment] = []

    def differs(self, change: str, of: Session | None = None, **options: Any) -> bool:
        """An experiment that cannot run cures nothing."""
        self.tick(change, len(self.experiments), max(len(self.experiments) + 1, 8))
        errors = []
        try:
            source = of or self.session
            session = source.variant(source.model, self.config.replace(**options))
            for (ours, theirs), expected in zip(self.feeds, self.expected):
                session.prepare(ours if of else theirs)
                if of:
                    actual = observe(session, ours, self.bounds).fetched
                else:
                    actual, _ = self.comparison.pairing.observe(session, theirs, expected)
                errors += [(distance(expected.get(n), actual.get(n)).error, bound) for n, bound in self.bounds.items()]
        except Error:
            self.experiments.append(Experiment(change, None, True))
        else:
            self.experiments.append(Experiment(change, max(errors)[0], any(error > bound for error, bound in errors)))
        return self.experiments[-1].differs

    def run(self) -> Bisection:
        config, found = self.config, Bisection(self.comparison)
        if self.differs("the interpreter, in float32", **_PLAIN, **_ON_REFERENCE):
            if self.differs("the interpreter, on the reference's model", self.reference, **_PLAIN, **_ON_REFERENCE):
                return replace(found, kind="reference")
            return replace(found, kind="model", culprit=self.layer.node)
        for name in ("precision", "algorithm", "memory_planner", "executor"):
            usual = OPTIONS[name].default
            if getattr(config, name) != usual and not self.differs(f"{name}={usual}", **{name: usual}):
                return replace(found, kind="option", culprit=name)
        if config.disable_compile:
            return replace(found, kind="option", culprit="precision")
        backends = Backends(config)
        passes = [
            name for name in dict.fromkeys(p.name for p in all_passes(backends)) if name not in config.disabled_passes
        ]
        shared = [step.name for step in all_passes()]
        plain = {**_ON_REFERENCE, "disabled_passes": [name for name in config.disabled_passes if name in shared]}
        if config.backends == (REFERENCE_BACKEND,) or self.differs(f"only {REFERENCE_BACKEND}", **plain):
            if guilty := self.first_harmful([name for name in passes if name in shared], plain):
                return replace(found, kind="pass", culprit=guilty)
            return replace(found, kind="compiler")
        guilty = self.first_harmful(passes, {"disabled_passes": config.disabled_passes})
        if guilty and guilty not in shared:
            return replace(found, kind="pass", culprit=guilty)
        return replace(found, kind="backend", culprit=self.backend(shared), only_with=guilty)

    def first_harmful(self, passes: Sequence[str], options: dict[str, Any]) -> str | None:
        """The pass that brings the difference when it is added to those before it, unless it is there with none."""

        def differs_with(count: int) -> bool:
            disabled = [*options["disabled_passes"], *passes[count:]]
            change = f'passes up to "{passes[count - 1]}"' if count else "no passes"
            return self.differs(change, None, **options | {"disabled_passes": disabled})

        if not passes or differs_with(0):
            return None
        return passes[bisecting.bisect_left(range(1, len(passes)), True, key=differs_with)]

    def backend(self, shared: Sequence[str]) -> str | None:
        """The one whose absence cures it. The node's own is tried first."""
        config = self.config
        used = dict.fromkeys([self.layer.backend, *(step.backend for step in self.comparison.plan.steps)])
        for id in (id for id in used if id and id != REFERENCE_BACKEND):
            rest = [other for other in dict.fromkeys([*config.backends, REFERENCE_BACKEND]) if other != id]
            pins = {key: other for key, other in config.op_backends.items() if other != id}
            disabled = [name for name in config.disabled_passes if name in shared]
            if not self.differs(f"without {id}", backends=rest, op_backends=pins, disabled_passes=disabled):
                return id
        return self.layer.backend
