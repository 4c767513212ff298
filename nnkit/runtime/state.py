"""What a session remembers from one run to the next: variable tensors, and how far each random series has got."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from operator import itemgetter
from typing import Any

import numpy as np

from nnkit.frontends.model import Model
from nnkit.frontends.source import Datum, leaves, map_leaves
from nnkit.ir import Array, Value
from nnkit.ir.builder import Draws
from nnkit.locks import fork_safe_lock
from nnkit.runtime.interpreter import computed

type Named = Mapping[str, Datum]
type Outputs = Sequence[tuple[str, Datum]]
type Carrier = Callable[[Callable[..., object], list[Array]], bool]
"""Calls a plan on the caller's arrays and the state's, and advances the state. It declines once that is replaced."""


class State:
    """A run gets `values` in place of the initializers of those names, and its last outputs are the next ones."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.lock: AbstractContextManager[Any] = fork_safe_lock() if model.state else nullcontext()
        """Held for a whole run that advances the state, so that none is lost."""
        self.values: dict[str, Datum] = {}
        self.draws: Draws = {}
        self.reset()

    def reset(self) -> None:
        with self.lock:
            self.values = {name: computed(self._model.graph.initializers[name]) for name in self._model.state}
            self.draws.clear()

    def adopt(self, other: State) -> None:
        with other.lock:
            self.values = {name: _copy(map_leaves(lambda v: v.data, datum)) for name, datum in other.values.items()}
            self.draws.update(other.draws)

    def rewind(self, draws: Draws) -> None:
        self.draws.update(dict.fromkeys(self.draws, 0) | draws)

    def take(self, outputs: dict[str, Any], *, advance: bool) -> dict[str, Any]:
        """From all of a run's outputs to those that the caller gets."""
        if advance:
            self.values = {name: _copy(outputs[after]) for name, after in self._model.state.items()}
        return {spec.name: outputs[spec.name] for spec in self._model.outputs}

    def visible(self, inputs: Named, outputs: Outputs) -> tuple[Named, Outputs]:
        """The inputs and outputs of a plan that are the caller's."""
        theirs = {name: datum for name, datum in inputs.items() if name not in self.values}
        return theirs, outputs[: len(self._model.outputs)]

    def carrier(self, external: Sequence[Value], inputs: Named, outputs: Outputs) -> Carrier | None:
        """For a plan with these tensors outside its arena, if it takes the state and gives one just like it."""
        values, results = self.values, dict(outputs)
        now, before = list(values.values()), [inputs.get(name) for name in values]
        after = [results[self._model.state[name]] for name in values]
        theirs, given = self.visible(inputs, outputs)
        ends = [*theirs.values(), *[datum for _, datum in given], *leaves(before), *leaves(after)]
        if not _types(now) == _types(before) == _types(after) or not all(isinstance(end, Value) for end in ends):
            return None
        if Counter(ends) != Counter(external) or len(ends) < 2:
            return None
        lock, held, order = self.lock, leaves(now), itemgetter(*map(ends.index, external))
        current, spare = [value.data for value in held], [np.empty(value.shape, value.dtype) for value in held]

        def carry(call: Callable[..., object], arrays: list[Array]) -> bool:
            nonlocal current, spare
            with lock:
                if self.values is not values:
                    return False
                call(*order(arrays + current + spare))
                current, spare = spare, current
                for value, array in zip(held, current):
                    value.array = array
            return True

        return carry


def _types(data: list[Datum]) -> Any:
    return map_leaves(lambda value: (value.dtype, value.shape), data)


def _copy(data: Any) -> Datum:
    if isinstance(data, list):
        return [_copy(item) for item in data]
    return None if data is None else Value(data.dtype, data.shape).holding(data.copy())
