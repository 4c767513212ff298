"""Running a source graph as compiled stages, with the nodes that cannot be compiled evaluated between them.

A node whose function needs a value that only a run can give is a *break*. A graph starts as one *stretch*, which is cut
round the breaks as traces find them. A stretch is compiled for each set of shapes that it meets: for a transformer that
takes no longer than evaluating its nodes one by one, and a run then gives the same bits every time. Two things make
shapes that keep changing cheaper still. A stretch that mostly does not depend on them is divided
(`nnkit.compiler.division`), and one that rounds nothing is evaluated node by node until its shapes recur.
"""

import operator
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

from nnkit.backends.pool import Backends
from nnkit.compiler.directives import Directives
from nnkit.compiler.division import divide, structure
from nnkit.compiler.pipeline import check_passes
from nnkit.compiler.plan import Stage
from nnkit.compiler.stretches import Stretch
from nnkit.compiler.trace import Folds, Trace, signature
from nnkit.config import Config
from nnkit.errors import Error
from nnkit.frontends.loops import Loop, Progress
from nnkit.frontends.source import Body, Datum, Scope, SourceGraph, SourceNode, build, map_leaves
from nnkit.ir import Value
from nnkit.ir.builder import Draws
from nnkit.ir.collector import collector_paused
from nnkit.locks import fork_safe_lock
from nnkit.runtime.dispatch import Dispatcher
from nnkit.runtime.interpreter import Dispatch, Interpreter, computed, on_numpy
from nnkit.runtime.loops import Hurry
from nnkit.runtime.planned import PART_PLAN_BYTES, WHOLE_PLAN_BYTES, Planned
from nnkit.runtime.recent import Recent
from nnkit.runtime.record import Record
from nnkit.runtime.shortcut import Shortcut, no_shortcut
from nnkit.runtime.state import State

PLANS_AT_SIGHT = 3
"""After this many sets of shapes, those of a stretch are taken to keep changing."""

RECURRENCE_WINDOW = 1024
"""Shapes recur if they are among this many for which a stretch was last evaluated node by node."""

DISABLED = "disable_compile is set, so the interpreter runs the model as written"
CHANGING = "the shapes keep changing, so nodes that only move or count are evaluated one by one until a shape recurs"

Signatures = tuple[Hashable, ...]


class Context:
    """What all the graphs of one session share."""

    def __init__(self, graph: SourceGraph, config: Config, draws: Draws) -> None:
        self.config, self.draws = config, draws
        self.directives = Directives(graph, config)
        self.backends = None if config.disable_compile else Backends(config)
        self.dispatch: Dispatch = on_numpy
        if self.backends:
            check_passes(config, self.backends)
            self.dispatch = Dispatcher(self.backends)
        self.plans: Recent[Hashable, Any] = Recent(256 << 20)
        self.folds = Folds(self.directives)
        self.lock = fork_safe_lock()


class Division(NamedTuple):
    steady: Mapping[int, Hashable]
    """The signatures that had not changed when it was made, by position. It serves the runs that share them."""
    pieces: Sequence[Part]


@dataclass(eq=False)
class Part:
    """A stretch, and what the runs so far have shown about it."""

    stretch: Stretch
    is_break: bool = False
    is_piece: bool = False
    twin: Part | None = None
    """The first piece with the same structure, if there are several. They all use its plans."""
    parts: Sequence[Part] = ()
    """What takes its place for good, once a trace has found breaks in it."""
    divisions: tuple[Division, ...] = ()
    indivisible: deque[Hashable] = field(default_factory=lambda: deque(maxlen=16))
    """The changes of shape that most of it was found to depend on."""
    latest: tuple[Signatures, Planned] | None = None
    """Never evicted, so that a model with steady shapes is compiled once, however large it is."""
    compiles: int = 0
    unplanned: deque[int] = field(default_factory=lambda: deque(maxlen=RECURRENCE_WINDOW))

    @cached_property
    def last_readers(self) -> Mapping[str, SourceNode]:
        """Of each tensor that nothing after the stretch needs."""
        stretch = self.stretch
        kept = {*stretch.reads, *stretch.results}.difference(stretch.spent).union(stretch.initializers)
        kept |= stretch.given.difference(stretch.spent)
        return {name: node for node in stretch.nodes for name in (*node.outputs, *node.reads) if name not in kept}

    def deserves_plan(self, shapes: Signatures) -> bool:
        changing = self.compiles >= (1 if self.is_piece else PLANS_AT_SIGHT)
        if self.twin or not (changing and self.latest and self.latest[1].is_exact) or hash(shapes) in self.unplanned:
            return True
        self.unplanned.append(hash(shapes))
        return False


class Runner:
    """`given` names the initializers and computed tensors that the caller supplies instead."""

    def __init__(self, graph: SourceGraph, context: Context, given: frozenset[str] = frozenset()) -> None:
        self.graph, self.context = graph, context
        self._whole = Part(Stretch.whole(graph, given), is_break=context.backends is None)
        self._constant_outputs = {
            name: graph.initializers[name] for name in graph.outputs if name in graph.initializers
        }
        self._inner: dict[SourceGraph, Runner] = {}
        self._hurries: dict[Loop, Hurry] = {}
        self._preview: tuple[Signatures, Trace] | None = None

    def run(self, arguments: Mapping[str, Datum], record: Record) -> list[Datum]:
        scope: Scope = {**self._constant_outputs, **arguments}
        if self.context.backends is None:
            record.reasons[DISABLED] = None
        pending = [self._whole]
        while pending:
            part = pending.pop()
            if part.parts:
                pending += part.parts[::-1]
            elif part.is_break:
                self._evaluate(part, scope, record)
            else:
                pending += self._run(part, scope, record)[::-1]
        return [scope[name] for name in self.graph.outputs]

    def shortcut(self, record: Record, state: State | None) -> Shortcut:
        """For runs like the one that left this record, if that was a single plan which read all the inputs."""
        latest, reads = self._whole.latest, self._whole.stretch.reads
        inputs = {*self.graph.inputs, *(state.values if state else ())}
        if latest and record.is_only(latest[1].stage) and set(reads) == inputs:
            return latest[1].shortcut(self.graph.outputs, state)
        return no_shortcut

    def _run(self, part: Part, scope: Scope, record: Record) -> Sequence[Part]:
        """Runs a part, or returns those that are to run in its place."""
        stretch = part.stretch
        incoming = [scope[name] for name in stretch.reads]
        # Whoever watches a run gets each twin's own plan, which is the same but for the names in it.
        planned = self._find(part, part.twin if part.twin and not record.is_watched else part, incoming)
        if planned is None:
            record.reasons[CHANGING] = None
            self._evaluate(part, scope, record)
            return ()
        if not isinstance(planned, Planned):
            return planned
        if planned.stretch is stretch:
            results = planned.run(incoming, record)
            record.ran(planned.stage)
        else:
            try:
                results = planned.run(incoming, record)
            except Error:
                self._own_plan(part, incoming).run(incoming, record)  # for the same error in this stretch's names
                raise
            record.borrowed(part, partial(self._own_stage, part, planned.incoming))
        scope.update(zip(stretch.results, results))
        for name in stretch.spent:
            del scope[name]
        return ()

    def _find(self, part: Part, owner: Part, incoming: Sequence[Datum]) -> Planned | Sequence[Part] | None:
        """A plan of `owner`, which is the part or its twin; or the parts to run instead; or `None` to evaluate it."""
        shapes = tuple(map(signature, incoming))
        if (latest := owner.latest) and latest[0] == shapes:
            return latest[1]
        planned: Planned | None = self.context.plans.get((owner, shapes))
        if planned:
            owner.latest = shapes, planned
            return planned
        for steady, pieces in part.divisions:
            if all(shapes[place] == kept for place, kept in steady.items()):
                return pieces
        with self.context.lock:
            if part.parts or not part.deserves_plan(shapes):
                return part.parts or None
            return self.context.plans.get((owner, shapes)) or self._plan(part, owner, incoming, may_divide=True)

    @collector_paused()
    def _plan(
        self, part: Part, owner: Part, incoming: Sequence[Datum], *, may_divide: bool = False
    ) -> Planned | Sequence[Part]:
        trace = self._trace(part, incoming)
        if trace.breaks:
            before, breaks, *rest = part.stretch.cut_round(trace.recorded, trace.breaks)
            first = [Part(before, is_piece=part.is_piece)] if before.nodes else []
            if first:
                self._compile(first[0], first[0], trace)
            part.parts = (*first, Part(breaks, is_break=True), *[Part(each, is_piece=part.is_piece) for each in rest])
            return part.parts
        return (may_divide and self._divide(part, trace)) or self._compile(part, owner, trace)

    def _compile(self, part: Part, owner: Part, trace: Trace) -> Planned:
        context = self.context
        assert context.backends
        planned = Planned(part.stretch, trace, context.backends)
        shapes = tuple(map(signature, planned.incoming))
        least = WHOLE_PLAN_BYTES if part is self._whole else PART_PLAN_BYTES
        context.plans.put((owner, shapes), planned, max(planned.nbytes, least))
        owner.latest = shapes, planned
        part.compiles += 1
        return planned

    def _divide(self, part: Part, trace: Trace) -> Sequence[Part]:
        if part.is_piece or part.compiles < PLANS_AT_SIGHT or not part.latest:
            return ()
        (shapes, planned), reads = part.latest, part.stretch.reads
        change = tuple(map(_change, planned.incoming, trace.incoming.values()))
        if change in part.indivisible:
            return ()
        before = {**planned.stage.tensors, **dict(zip(reads, planned.incoming))}
        stretches = divide(part.stretch, before, trace.tensors | trace.incoming, trace.close((), ())[0])
        if not stretches:
            part.indivisible.append(change)
        pieces = [Part(stretch, is_piece=True) for stretch in stretches]
        firsts: dict[Hashable, Part] = {}
        for piece in pieces:
            if (first := firsts.setdefault(structure(piece.stretch, self.context.directives), piece)) is not piece:
                first.twin = piece.twin = Part(first.stretch) if first.twin is None else first.twin
        if pieces:
            steady = {at: kept for at, kept in enumerate(shapes) if kept == signature(trace.incoming[reads[at]])}
            part.divisions = (*part.divisions[-7:], Division(steady, pieces))
        return pieces

    def _own_plan(self, part: Part, incoming: Sequence[Datum]) -> Planned:
        """For a piece that its twin's plan has shown to have no break at these shapes."""
        planned = self._find(part, part, incoming)
        with self.context.lock:
            return planned if isinstance(planned, Planned) else self._compile(part, part, self._trace(part, incoming))

    def _own_stage(self, part: Part, incoming: Sequence[Datum]) -> Stage:
        return self._own_plan(part, incoming).stage

    def _trace(self, part: Part, incoming: Sequence[Datum]) -> Trace:
        return Trace(part.stretch, incoming, self.context.directives, self.context.folds, self.context.draws)

    def preview(self, arguments: Mapping[str, Datum]) -> Trace:
        """The trace of all that needs no data, without compiling it."""
        incoming = [arguments[name] for name in self._whole.stretch.reads]
        shapes, preview = tuple(map(signature, incoming)), self._preview
        if not preview or preview[0] != shapes:
            preview = self._preview = shapes, self._trace(self._whole, incoming)
        return preview[1]

    def plan_ahead(self, arguments: Mapping[str, Datum]) -> tuple[list[Stage], Sequence[SourceNode]]:
        """Compiles what comes before the first breaks. Returns that, and the breaks."""
        stages, pending = [], [self._whole]
        with self.context.lock:
            while pending and not pending[-1].is_break:
                part = pending.pop()
                incoming = [arguments[name] for name in part.stretch.reads]
                found = part.parts or self.context.plans.get((part, tuple(map(signature, incoming))))
                found = found or self._plan(part, part, incoming)
                if isinstance(found, Planned):
                    stages.append(found.stage)
                else:
                    pending += found[::-1]
        return stages, pending[-1].stretch.nodes if pending else ()

    def _evaluate(self, part: Part, scope: Scope, record: Record) -> None:
        context, stretch, last_readers = self.context, part.stretch, part.last_readers

        def call(graph: SourceGraph, arguments: Scope) -> list[Datum]:
            if graph not in self._inner:
                self._inner[graph] = Runner(graph, context)
            # A loop's counter and first state are constants, but one plan must serve every turn.
            arguments.update({name: map_leaves(computed, arguments[name]) for name in graph.inputs})
            return self._inner[graph].run(arguments, record)

        def hurry(progress: Progress, body: Body) -> None:
            if context.backends:
                loop = progress.loop
                hurried = self._hurries.get(loop) or self._hurries.setdefault(loop, Hurry(loop, context))
                hurried(progress, body, record)

        scope.update(stretch.initializers)
        with Interpreter(context.dispatch, record) as g:
            g.draws = context.draws
            for node in stretch.nodes:
                context.directives.stamp(g, node)
                g.log, g.saw_data = record.log_for(node), False
                results = context.folds.recall(context.folds.key(node, scope)) or build(g, node, scope, call, hurry)
                for name, datum in zip(node.outputs, results):
                    if name not in stretch.given:
                        scope[name] = map_leaves(computed, datum) if g.saw_data else datum
                        if name in record.wanted:
                            record.fetched[name] = map_leaves(lambda value: value.data, datum)
                for name in (*node.reads, *node.outputs):
                    if last_readers.get(name) is node:
                        scope.pop(name, None)


def _change(before: Datum, now: Datum) -> Hashable:
    """Which axes differ, if these are computed tensors."""
    if isinstance(before, Value) and isinstance(now, Value) and not now.constant:
        return tuple(map(operator.ne, before.shape, now.shape))
    return signature(before) != signature(now)
