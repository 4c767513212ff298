"""Two sessions side by side: which of their tensors belong together, and what each layer alone gets wrong."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.analysis.distance import Distance, distance, epsilon, usual_tolerance
from nnkit.analysis.scales import Scale, Scales
from nnkit.analysis.statistics import arrays_in, is_numeric
from nnkit.analysis.surgery import Isolator, makers, named_feed, observe
from nnkit.errors import ConfigError, Error, ModelError
from nnkit.frontends.model import Model
from nnkit.frontends.source import Scope, SourceGraph, SourceNode, apply, inline
from nnkit.ir import Array, Value
from nnkit.ir.dtypes import is_float, is_integer
from nnkit.runtime.interpreter import Interpreter, on_numpy
from nnkit.runtime.record import Record
from nnkit.runtime.session import Session


@dataclass
class Look:
    """Both sessions' tensors for one feed, by the reference's names."""

    feed: Any
    """As the reference takes it."""
    expected: dict[str, Any]
    actual: dict[str, Any]
    recomputed: set[str]
    """Those that the session's plan had fused away."""
    distances: dict[str, Distance]
    tolerances: dict[str, float]


class Pairing:
    def __init__(self, reference: Session, session: Session, tolerance: float | None) -> None:
        self.reference, self.session, self._tolerance = reference, session, tolerance
        ours, theirs = reference.model.graph, session.model.graph
        self.makers, self.their_makers = makers(ours), makers(theirs)
        self._scales = Scales(theirs)
        self.alike = _structure(reference.model) == _structure(session.model)
        """Whether the models have the same nodes, though perhaps other weights."""
        self.names = _counterparts(ours, theirs, self._scales.declared)
        """The session's name for each tensor of the reference that it also has, in the reference's order."""
        self.outputs = [name for name in ours.outputs if name in self.names]
        if not self.names:
            raise ModelError(f"{reference.model.name} and {session.model.name} share no tensor's name, nor outputs")
        if Scales(ours).declared and not self._scales.declared:
            raise ConfigError(
                f"the reference, {reference.model.name}, is quantised and {session.model.name} is not;"
                " pass the float model's session first"
            )
        self._outermost = {name for node in ours.nodes for name in node.outputs}
        self._reference_alone = Isolator(reference)
        self._session_alone = Isolator(session)

    def _tolerances(
        self, expected: Mapping[str, Any], actual: Mapping[str, Any], apart: Mapping[str, Distance]
    ) -> dict[str, float]:
        """What is made from a coarse tensor that differs can be no closer than that, whatever its own dtype."""
        if self._tolerance is not None:
            return dict.fromkeys(actual, self._tolerance)
        found: dict[str, float] = {}
        for name in actual:
            reads = self.makers[name].reads if name in self.makers else ()
            inherited = [found[read] for read in reads if read in found and apart[read].error]
            found[name] = max([usual_tolerance([expected[name], actual[name]]), *inherited])
        return found

    def feeds(self, feed: Any) -> tuple[Any, Any]:
        """A feed for either model, as the reference and as the session take it."""
        ours, theirs = self.reference.model, self.session.model
        return (feed, feed) if self.alike else (_translated(feed, ours, theirs), _translated(feed, theirs, ours))

    def observe(self, session: Session, feed: Any, expected: Mapping[str, Any]) -> tuple[dict[str, Any], set[str]]:
        """The counterparts of the reference's tensors in a session of the other model, and which were recomputed.

        Integers that stand for the reference's floats are given as the real numbers.
        """
        names = {name: theirs for name, theirs in self.names.items() if name in expected}
        seen = observe(session, feed, [*names.values(), *self._scales.needs(*names.values())])
        actual = {name: seen.fetched[theirs] for name, theirs in names.items() if theirs in seen.fetched}
        for name in actual:
            scale = self._scales.of(names[name], seen.fetched)
            if scale and isinstance(expected[name], np.ndarray) and is_float(expected[name].dtype):
                actual[name] = scale.real(actual[name])
        return actual, {name for name in actual if names[name] in seen.recomputed}

    def look(self, feed: Any) -> Look:
        graph, (ours, theirs) = self.reference.model.graph, self.feeds(feed)
        expected = observe(self.reference, ours, [*self.makers, *graph.inputs, *graph.initializers]).fetched
        seen, recomputed = self.observe(self.session, theirs, expected)
        actual = {n: x for n, x in seen.items() if self.alike or n in self.outputs or _comparable(expected[n], x)}
        distances = {name: distance(expected[name], data) for name, data in actual.items()}
        return Look(
            ours, expected, actual, recomputed & actual.keys(), distances, self._tolerances(expected, actual, distances)
        )

    def inside(self, name: str, hidden: Collection[str]) -> list[str]:
        """The hidden tensors that lead to this one with no other between, and last the tensor itself."""
        found, pending = {name: None}, [name]
        while pending:
            node = self.makers.get(pending.pop())
            reads = [read for read in (node.reads if node else ()) if read in hidden and read not in found]
            found |= dict.fromkeys(reads)
            pending += reads
        return list(reversed(found))

    def _stand_ins(self, look: Look, names: Collection[str]) -> dict[str, Array]:
        """The session's arrays that can stand for the reference's. Equal ones are left out, so shapes stay known."""
        return {
            name: actual.astype(expected.dtype, copy=False)
            for name in names
            if name in self._outermost and look.distances[name].error
            for expected, actual in [(look.expected[name], look.actual[name])]
            if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray) and is_numeric(actual)
        }

    def due(self, look: Look, names: Collection[str]) -> dict[str, Array]:
        """What the reference's layers give when they read the session's tensors, for those of `names` that differ."""
        if given := self._stand_ins(look, names):
            with suppress(Error):  # shapes that depend on data may no longer fit together
                return self._reference_alone.run(look.feed, given, list(given))
        return {}

    def own_errors(self, look: Look) -> dict[str, float]:
        """A fused step that is wrong is taken apart on its backend, which changes the look's recomputed tensors."""
        hidden = look.recomputed & self._outermost if self.alike else set()
        due = self.due(look, look.actual)
        with suppress(Error):  # the backend may only take the nodes fused
            steps = [name for name in self._wrong(look, due) if name not in look.recomputed]
            if parts := dict.fromkeys(part for name in steps for part in self.inside(name, hidden)[:-1]):
                given = self._stand_ins(look, [name for name in look.actual if name not in look.recomputed])
                for name, array in self._session_alone.run(look.feed, given, parts).items():
                    look.actual[name], look.distances[name] = array, distance(look.expected[name], array)
                due = self.due(look, look.actual)
        # Folding changes what a wrong part does, and the rest of its step is not to blame for that: try those alone.
        wrong, alone = self._wrong(look, due), {}
        if shadowed := [name for name in wrong if not wrong.isdisjoint(self.inside(name, hidden)[:-1])]:
            with suppress(Error):
                alone = self._session_alone.run(look.feed, self._stand_ins(look, look.actual), shadowed)
        errors = {name: 0.0 for name, apart in look.distances.items() if not apart.error}
        return errors | {name: distance(due[name], alone.get(name, look.actual[name])).error for name in due}

    def _wrong(self, look: Look, due: Mapping[str, Array]) -> set[str]:
        fused = due if self.alike and look.recomputed else {}
        suspects = (name for name in fused if look.distances[name].error > look.tolerances[name] / 10)
        return {name for name in suspects if distance(due[name], look.actual[name]).error > look.tolerances[name]}

    def is_rounding(self, look: Look, name: str) -> bool:
        """Whether the last digits of its operands move a tensor about as far, as they do a sum that cancels to zero."""
        node = self.makers.get(name)
        if node is None or node.subgraphs or not all(isinstance(look.expected.get(n), np.ndarray) for n in node.reads):
            return False
        random = np.random.default_rng(0)

        def shaken(array: Array) -> Array:
            factors = 1 + 2 * epsilon(array) * random.uniform(-1, 1, array.shape)
            return np.asarray(array * factors).astype(array.dtype)

        constants = self.reference.model.graph.initializers
        operands = {read: look.expected[read] for read in node.reads}
        with suppress(Error), np.errstate(all="ignore"):
            moved = {n: shaken(a) if is_float(a.dtype) and n not in constants else a for n, a in operands.items()}
            still, shifted = (_evaluated(node, arrays, name) for arrays in (operands, moved))
            return look.distances[name].largest <= 10 * distance(still, shifted).largest < np.inf
        return False


def _evaluated(node: SourceNode, operands: Mapping[str, Array], output: str) -> Array | None:
    scope: Scope = {name: Value.of(array) for name, array in operands.items()}
    with Interpreter(on_numpy, Record()) as g:
        result = apply(g, node, scope, inline(g))[node.outputs.index(output)]
    return result.data if isinstance(result, Value) else None


def _structure(model: Model) -> list[object]:
    nodes = [(name, node.op_type, node.inputs) for name, node in makers(model.graph).items()]
    return [*nodes, *((spec.name, spec.dtype) for spec in model.inputs), *Scales(model.graph).declared]


def _translated(feed: Any, model: Model, other: Model) -> Any:
    """A quantised copy may give its inputs other names, and take integers for them."""
    if len(model.inputs) != len(other.inputs) or not (isinstance(feed, Mapping) or len(model.inputs) == 1):
        return feed
    named = dict(named_feed(model, feed))
    for spec, positional in zip(model.inputs, other.inputs):
        twin = other.feedable.get(spec.name, positional)
        if spec.name not in named and twin.name in named:
            named[spec.name] = named.pop(twin.name)
        if isinstance(x := named.get(spec.name), np.ndarray) and spec.dtype:
            if (scale := Scale.of(spec)) and is_float(x.dtype) and is_integer(spec.dtype):
                named[spec.name] = scale.stored(x, spec.dtype)
            elif (scale := Scale.of(twin)) and x.dtype == twin.dtype and is_float(spec.dtype):
                named[spec.name] = scale.real(x)
    return named


def _comparable(expected: Any, actual: Any) -> bool:
    """Two models may use one name for different things, such as a tensor and its quantised form."""
    these, those = ([(a.shape, is_float(a.dtype) or a.dtype) for a in arrays_in(data)] for data in (expected, actual))
    return these == those


def _counterparts(ours: SourceGraph, theirs: SourceGraph, scaled: Collection[str]) -> dict[str, str]:
    made, known = makers(ours), makers(theirs)
    readers: dict[str, list[SourceNode]] = {}
    for node in theirs.nodes:
        for name in node.reads:
            readers.setdefault(name, []).append(node)

    def as_read(name: str) -> str:
        """Quantising may also stand for a ReLU, so a tensor counts as it is after the round trip that follows it."""
        end = name
        for op_type in ("QuantizeLinear", "DequantizeLinear"):
            nodes = readers.get(end, ())
            if not nodes or any(node.op_type != op_type or node.inputs[0] != end for node in nodes):
                return name
            end = nodes[0].outputs[0]
        return name if end in made or name in theirs.outputs else end

    # Where only the integers are left, ONNX Runtime's quantiser names them so.
    pairs = {name: q for name in made if (q := f"{name}_quantized") in scaled and q in known}
    pairs |= {name: as_read(name) for name in made if name in known}
    pairs |= {name: name for name in ours.outputs if name in theirs.outputs}
    if len(ours.outputs) == len(theirs.outputs):  # renamed outputs go by position
        pairs |= {a: b for a, b in zip(ours.outputs, theirs.outputs) if a not in pairs and b not in ours.outputs}
    return {name: pairs[name] for name in [*made, *ours.outputs] if name in pairs}
