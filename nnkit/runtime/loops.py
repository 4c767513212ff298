"""Taking many turns of a loop at a time, each as one call of one plan (see `nnkit.compiler.turns`).

Two sets of arrays take turns at holding the state, so a turn allocates nothing and builds nothing in Python. A turn
that breaks the plan's assumptions is thrown away, and another plan takes over from there.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit.backends.pool import Backends
from nnkit.compiler.stretches import Stretch
from nnkit.compiler.trace import Trace, contents, signature
from nnkit.compiler.turns import hoist
from nnkit.errors import Error, InputError, ModelError
from nnkit.frontends.loops import Loop, Progress
from nnkit.frontends.source import Body, Datum, leaves, map_leaves
from nnkit.ir import Array, Value
from nnkit.ir.collector import collector_paused
from nnkit.runtime.executor import dense
from nnkit.runtime.interpreter import computed
from nnkit.runtime.planned import PART_PLAN_BYTES, Compiled
from nnkit.runtime.record import Record

if TYPE_CHECKING:
    from nnkit.runtime.runner import Context

_MOST_VARIANTS = 4
"""With more sets of assumptions than this, what they assume is taken to keep changing."""

_MOST_FUTILE = 8
"""After so many traces in a row that served one turn or none, they are tried ever more rarely."""

_FREE_ATTEMPTS, _TURNS_AN_ATTEMPT = 3, 16
"""A change of plans wastes a turn, so a run may make a few, and then one for so many turns that were hurried."""

_STACK_ROWS, _STACK_BYTES = 4096, 4 << 20
"""How far ahead room is made for what the turns collect."""


class Setup(NamedTuple):
    """The arrays of one turn."""

    external: Sequence[Array]
    copies: Sequence[tuple[Array, Array]]
    """To and from, for the outputs that are merely inputs."""
    checks: Sequence[Array]
    """What was assumed."""
    rows: Sequence[Array]
    flag: Array | bool
    state: Mapping[Value, Array]
    """For the inputs of the next turn."""


class Turns:
    """A loop's turn, compiled for one set of shapes and assumptions."""

    def __init__(self, loop: Loop, trace: Trace, backends: Backends) -> None:
        graph, outgoing = trace.close(trace.incoming, loop.graph.outputs)
        results = dict(zip(loop.graph.outputs, outgoing))
        self._incoming, self._state = trace.incoming, {name: trace.incoming[name] for name in loop.carried}
        self._carried = list(zip(leaves([*self._state.values()]), leaves([results[n] for n in loop.carried.values()])))
        self._rows = leaves([results[name] for name in loop.collected])
        self._flag = leaves(results[loop.flag])[0] if loop.flag else None
        self._assumed = {value: array.tobytes() for value, array in trace.assumed.items()}
        self._most_rows = min(_STACK_ROWS, 1 + _STACK_BYTES // (1 + sum(row.nbytes for row in self._rows)))
        before, turn = hoist(graph, trace.tensors, set(leaves([trace.incoming[name] for name in loop.graph.inputs])))
        self._before, self._turn = before and Compiled(*before, backends), Compiled(*turn, backends)
        inputs, slots = turn.graph.inputs, {slot for _, slot in self._turn.executor.outputs}
        self._echoes = {slot: value for slot, value in enumerate(inputs) if slot in slots}
        self._read = {value for value in inputs if value in turn.graph.uses}
        self._parts = [part for part in (self._before, self._turn) if part]
        self.nbytes = sum(part.nbytes for part in self._parts)

    def take(self, progress: Progress, arguments: Mapping[str, Datum], record: Record) -> bool:
        """As many turns as keep to the assumptions and raise no error. Returns whether there was one."""
        arrays = {value: dense(array) for value, array in contents(self._incoming, arguments).items()}
        start, seen = progress.turn, record.blank()
        if before := self._before:
            try:
                arrays.update(zip(before.outputs, map(dense, before.execute([arrays[v] for v in before.inputs], seen))))
            except InputError, ModelError:
                return False
        feeds: list[tuple[Array, Any]] = []
        for name, source in (*progress.scanned.items(), (progress.loop.counter, range(progress.limit))):
            if isinstance(value := self._incoming.get(name), Value) and value in self._read:
                feeds.append((buffer := np.empty(value.shape, value.dtype), source))
                arrays[value] = buffer
        setups = self._setups(arrays)
        while not progress.is_over and self._take_some(progress, feeds, setups, seen, record):
            pass
        for part in self._parts if progress.turn > start else ():
            record.ran(part.stage)
        return progress.turn > start

    def _setups(self, arrays: dict[Value, Array]) -> Iterator[Setup]:
        """The first turn reads the state where it lies, and the others read what the one before has written."""
        executor, setups = self._turn.executor, []
        sides = [(executor.fresh(), {at: np.empty_like(arrays[v]) for at, v in self._echoes.items()}) for _ in range(2)]
        for fresh, echoes in (*sides, sides[0]):
            external = [*[arrays[value] for value in self._turn.inputs], *fresh]
            written = [echoes.get(slot, array) for slot, array in enumerate(external)]
            results = dict(zip(self._turn.outputs, executor.results(written)))

            def array(value: Value, results: Mapping[Value, Array] = results) -> Array:
                return dense(value.data if value.constant else results[value])

            state = {value: array(following) for value, following in self._carried}
            copies = [(target, external[slot]) for slot, target in echoes.items()]
            checks = [*map(array, self._assumed)]
            flag = array(self._flag) if self._flag else True
            setups.append(Setup(external, copies, checks, [*map(array, self._rows)], flag, state))
            arrays.update(state)
        return itertools.chain(setups[:1], itertools.cycle(setups[1:]))

    def _take_some(
        self,
        progress: Progress,
        feeds: Sequence[tuple[Array, Any]],
        setups: Iterator[Setup],
        seen: Record,
        record: Record,
    ) -> bool:
        """Returns whether it took all the turns that it had room for. What is `seen` of a turn counts once it holds."""
        first, count = progress.turn, min(progress.limit - progress.turn, self._most_rows)
        stacks = [np.empty((count, *row.shape), row.dtype) for row in self._rows]
        watched = record.is_watched
        call: Callable[[Sequence[Array]], None] = (
            partial(self._turn.watch, seen) if watched else self._turn.executor.fill
        )
        taken, last, expected = 0, None, [*self._assumed.values()]
        for _, setup in zip(range(count), setups):
            external, copies, checks, rows, flag, _ = setup
            for buffer, source in feeds:
                buffer[...] = source[first + taken]
            try:
                call(external)
            except InputError, ModelError:  # if it is real, the turn raises it again when it is taken by itself
                break
            for target, source in copies:
                target[...] = source
            if checks and [array.tobytes() for array in checks] != expected:
                break
            for stack, row in zip(stacks, rows):
                stack[taken, ...] = row
            if watched:
                record.take_over(seen)
            taken, last = taken + 1, setup
            if not flag:
                break
        if last:
            state = {name: map_leaves(lambda v: Value.of(last.state[v]), datum) for name, datum in self._state.items()}
            progress.advance(taken, state, [stack[:taken] for stack in stacks], goes_on=bool(last.flag))
        return taken == count


def _types(datum: Datum) -> Hashable:
    if isinstance(datum, Value):
        return datum.dtype, datum.shape
    return None if datum is None else tuple(map(_types, datum))


class Variants(NamedTuple):
    """A loop's plans for one set of shapes. None is ever dropped alone, so that a run repeats bit for bit."""

    plans: tuple[Turns, ...] = ()
    is_closed: bool = False
    """Whether to trace no more."""


class Hurry:
    """Finds or makes the plans for one loop. Whichever turns it leaves are taken one by one, as any graph is run."""

    def __init__(self, loop: Loop, context: Context) -> None:
        self._loop, self._context = loop.steady, context
        self._stretch = Stretch.turn(self._loop.graph)
        appends = [append.node for append in loop.appends]
        self._grown, self._hidden = ({name for n in nodes for name in n.outputs} for nodes in (appends, loop.hidden))
        self._is_pinned = any(context.directives.of(node)[0] for node in (*appends, *loop.hidden))
        self._futile = 0

    def __call__(self, progress: Progress, body: Body, record: Record) -> None:
        if self._is_pinned or not self._grown.isdisjoint(record.wanted):
            return
        if self._hidden.isdisjoint(record.wanted):
            return self._take(progress, record)
        # Substitutes may round differently, so they give the result, and the turns as written are only looked at.
        written = progress.fork()
        self._take(progress, Record())
        if progress.turn > written.turn:
            written.finish(replace(body, hurry=None))

    def _take(self, progress: Progress, record: Record) -> None:
        stopped = None
        while not progress.is_over and progress.attempts < _FREE_ATTEMPTS + progress.hurried // _TURNS_AN_ATTEMPT:
            progress.attempts += 1
            start = progress.turn
            if not (stopped := self._attempt(progress, record, stopped)):
                return
            progress.hurried += progress.turn - start
            if progress.turn > start + 1 or progress.is_over:
                self._futile = 0

    def _attempt(self, progress: Progress, record: Record, stopped: Turns | None) -> Turns | None:
        """The plan that took some turns. The one that has just `stopped` would take no more."""
        arguments, graph, context = progress.arguments(), self._loop.graph, self._context
        key = self, *[_types(arguments[n]) for n in graph.inputs], *[signature(arguments[n]) for n in graph.captures]
        known: Variants = context.plans.get(key) or Variants()
        for variant in known.plans:
            if variant is not stopped and variant.take(progress, arguments, record):
                return variant
        if known.is_closed:
            return None
        with context.lock, collector_paused():
            assert context.backends
            try:
                trace = self._trace(arguments) if self._futile < _MOST_FUTILE or self._futile.bit_count() == 1 else None
                made = Turns(self._loop, trace, context.backends) if trace and self._is_steady(trace) else None
            except Error:  # the turn as written may not meet it
                return None
        if made and not made.take(progress, arguments, record):
            return None
        self._futile += 1
        plans = (*known.plans, made) if made else known.plans
        size = max(sum(plan.nbytes for plan in plans), PART_PLAN_BYTES)
        context.plans.put(key, Variants(plans, not made or len(plans) == _MOST_VARIANTS), size)
        return made

    def _trace(self, arguments: Mapping[str, Datum]) -> Trace:
        graph, context = self._loop.graph, self._context
        incoming = [*[map_leaves(computed, arguments[n]) for n in graph.inputs], *map(arguments.get, graph.captures)]
        return Trace(self._stretch, incoming, context.directives, context.folds, context.draws, assuming=True)

    def _is_steady(self, trace: Trace) -> bool:
        """Whether the same graph can take the next turn too."""
        loop = self._loop
        if trace.breaks:
            return False
        graph, outgoing = trace.close((), loop.graph.outputs)
        results = dict(zip(loop.graph.outputs, outgoing))
        return (
            all(_types(trace.incoming[name]) == _types(results[output]) for name, output in loop.carried.items())
            and all(isinstance(results[name], Value) for name in loop.collected)
            and (not loop.flag or getattr(results[loop.flag], "size", 0) == 1)
            and (not (trace.assumed or self._hidden) or "random" not in graph.ops)
        )
