"""`nnkit.compare`: where two sessions part ways, and which layers do the harm."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from nnkit.analysis.distance import TOLERANCE, check_bound, output_error
from nnkit.analysis.pairing import Look, Pairing
from nnkit.analysis.progress import Progress, reporting
from nnkit.analysis.surgery import Disturber, check_sessions, offset_between
from nnkit.compiler.plan import Plan, Step
from nnkit.display import Tabular
from nnkit.errors import Error
from nnkit.ir.primitives.movement import VIEWS
from nnkit.runtime.feedlist import feed_list, made_up
from nnkit.runtime.session import Session


@dataclass(frozen=True)
class Layer:
    """A tensor that both sessions have. Errors are relative, in the 2-norm, and those of the worst feed."""

    tensor: str
    node: str
    """The reference's node that computes it."""
    op: str
    counterpart: str | None
    """The session's node that computes it: the same, unless the models differ."""
    backend: str | None
    """Where the session runs that node."""
    error: float
    """With all that earlier layers have added."""
    own_error: float | None
    """Against the reference's layer on the session's own operands. `None` where a layer cannot run alone."""
    largest_difference: float
    tolerance: float
    recomputed: bool
    """The session's plan had fused the tensor away."""
    effect: float | None = None
    """Set by `blame`: the error of the outputs if this layer alone is off."""

    def __str__(self) -> str:
        where = f'node "{self.node}" ({self.op}{f" on {self.backend}" if self.backend else ""})'
        how = (
            "in its shape, or by a NaN or an infinity"
            if math.isinf(self.largest_difference)
            else f"by {self.error:.1e}"
        )
        return f'{where}: tensor "{self.tensor}" differs {how}'


@dataclass(frozen=True, eq=False, repr=False)
class Blame(Tabular, Sequence[Layer]):
    """The layers that have an error of their own, by their `effect`, the worst first."""

    comparison: Comparison
    layers: tuple[Layer, ...]

    def __getitem__(self, index: Any) -> Any:
        return self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)

    def to_records(self) -> list[dict[str, Any]]:
        return [asdict(layer) for layer in self.layers]


@dataclass(eq=False, repr=False)
class Comparison(Tabular, Mapping[str, Layer]):
    """Each matched tensor by its name, in the reference's order."""

    reference: Plan
    plan: Plan
    layers: Mapping[str, Layer]
    first_divergence: Layer | None
    """The first that differs by more than the tolerance, and not just as rounding would have it."""
    outputs: tuple[Layer, ...]
    feeds: Sequence[Any]
    pairing: Pairing
    _blame: Blame | None = field(default=None, init=False)

    @property
    def error(self) -> float:
        """That of the worst output."""
        return max((layer.error for layer in self.outputs), default=math.nan)

    @property
    def sampled(self) -> bool:
        return made_up(list(self.feeds))

    def blame(self, *, progress: Progress = True) -> Blame:
        """Ranks layers by what each alone does to the outputs, at the cost of one run of the reference for each."""
        if self._blame is None:
            effects = _effects(self.pairing, self.layers, self.feeds, progress)
            ranked = sorted(effects, key=lambda name: -effects[name])
            self._blame = Blame(self, tuple(replace(self.layers[name], effect=effects[name]) for name in ranked))
        return self._blame

    def __getitem__(self, name: str) -> Layer:
        return self.layers[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def to_records(self) -> list[dict[str, Any]]:
        return [{key: item for key, item in asdict(layer).items() if key != "effect"} for layer in self.values()]


def compare(
    reference: Session,
    session: Session,
    feeds: Any = None,
    tolerance: float | None = None,
    *,
    progress: Progress = True,
) -> Comparison:
    """Runs two sessions, of one model or of two, and matches their tensors by name.

    The tolerance is a relative error: by default 1e-4, and more for tensors of 16 bits or fewer and those after them.
    """
    check_sessions(reference, session)
    if tolerance is not None:
        check_bound("tolerance", tolerance)
    listed, pairing = feed_list(reference.model, feeds), Pairing(reference, session, tolerance)
    found: dict[str, Layer] = {}
    diverging = set()
    with reporting(progress) as tick:
        for index, feed in enumerate(listed):
            tick("comparing feeds", index, len(listed))
            look = pairing.look(feed)
            layers = _layers(pairing, look, pairing.own_errors(look))
            diverging.add(_first_divergence(pairing, look, layers))
            found |= {name: _worse(found.get(name, layer), layer) for name, layer in layers.items()}
    found = {name: found[name] for name in pairing.names if name in found}
    first = next((layer for name, layer in found.items() if name in diverging), None)
    outputs = tuple(found[name] for name in pairing.outputs)
    return Comparison(reference.plan, session.plan, found, first, outputs, listed, pairing)


def _layers(pairing: Pairing, look: Look, own_errors: Mapping[str, float]) -> dict[str, Layer]:
    def weight(step: Step) -> tuple[bool, bool]:
        return step.op not in (*VIEWS, "transfer"), step.multiply_adds > 0

    backends = {name: step.backend for step in sorted(pairing.session.plan.steps, key=weight) for name in step.sources}
    layers = {}
    for name, (error, largest) in look.distances.items():
        node = pairing.makers.get(name)
        theirs = pairing.their_makers.get(name) or pairing.their_makers.get(pairing.names[name])
        layers[name] = Layer(
            tensor=name,
            node=node.name if node else name,
            op=node.op_type if node else "input or constant",
            counterpart=theirs.name if theirs else None,
            backend=backends.get(theirs.name) if theirs else None,
            error=error,
            own_error=own_errors.get(name),
            largest_difference=largest,
            tolerance=look.tolerances[name],
            recomputed=name in look.recomputed,
        )
    return layers


def _worse(old: Layer, new: Layer) -> Layer:
    own = max((error for error in (old.own_error, new.own_error) if error is not None), default=None)
    largest = max(old.largest_difference, new.largest_difference)
    return replace(old, error=max(old.error, new.error), own_error=own, largest_difference=largest)


def _first_divergence(pairing: Pairing, look: Look, layers: Mapping[str, Layer]) -> str | None:
    """Rounding excuses a tensor, and those that only inherit from it, unless the outputs differ too."""
    excused: dict[str, None] = {}
    for name, layer in layers.items():
        if layer.error > layer.tolerance:
            reads = pairing.makers[name].reads if name in pairing.makers else ()
            inherits = (layer.own_error or 0) <= layer.tolerance and not excused.keys().isdisjoint(reads)
            if not inherits and not pairing.is_rounding(look, name):
                return name
            excused[name] = None
    return next(iter(excused)) if not excused.keys().isdisjoint(pairing.outputs) else None


def _suspects(pairing: Pairing, layers: Mapping[str, Layer]) -> dict[str, list[str]]:
    """For each layer with an error of its own, the tensors in which the session's plan lets that error out."""
    hidden = {name for name, layer in layers.items() if layer.recomputed and pairing.alike}
    order = {name: position for position, name in enumerate(layers)}
    suspects: dict[str, list[str]] = {}
    for name in (name for name in layers if name not in hidden):
        parts = [layers[part] for part in sorted(pairing.inside(name, hidden), key=order.__getitem__)]
        worst = max(parts, key=lambda part: part.own_error or 0)
        if (worst.own_error or 0) > min(worst.tolerance, TOLERANCE) / 10:
            culprit = next((part for part in parts if (part.own_error or 0) > part.tolerance), worst)
            suspects.setdefault(culprit.tensor, []).append(name)
    return suspects


def _effects(
    pairing: Pairing, layers: Mapping[str, Layer], feeds: Sequence[Any], progress: Progress
) -> dict[str, float]:
    """Adds each suspect's own error to the reference's tensor, and sees how far the reference's outputs move."""
    suspects = _suspects(pairing, layers)
    exits = {name for names in suspects.values() for name in names if layers[name].own_error is not None}
    effects = dict.fromkeys(suspects, 0.0)
    disturber = Disturber(pairing.reference, exits)
    with reporting(progress) as tick:
        for index, feed in enumerate(feeds if suspects else ()):
            look = pairing.look(feed)
            due = pairing.due(look, [name for name in look.actual if not (pairing.alike and name in look.recomputed)])
            calm = disturber.start(look.feed, look.expected)
            for position, (culprit, names) in enumerate(suspects.items()):
                tick("layers, one by one", index * len(suspects) + position, len(feeds) * len(suspects))
                try:
                    offsets = {name: offset_between(due[name], look.actual[name]) for name in names if name in due}
                    effect = output_error(calm, disturber.run(offsets)) if offsets else 0.0
                except Error, ValueError:  # it changes a shape
                    effect = math.inf
                effects[culprit] = max(effects[culprit], effect)
    return effects
