"""The short way through a run whose inputs are just like the last one's, for models that take microseconds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nnkit.frontends.source import Datum
from nnkit.ir import Value
from nnkit.runtime.executor import Executor
from nnkit.runtime.state import State

Shortcut = Callable[[Any], dict[str, Any] | None]
"""Takes a feed and gives the outputs, or `None` if the feed needs a check, a conversion or another plan."""

_DENSE = 0x101
"""numpy's flags for C order and alignment."""


def no_shortcut(feeds: Any) -> None:
    return None


def shortcut(
    executor: Executor, inputs: Mapping[str, Datum], outputs: Sequence[tuple[str, Datum]], state: State | None = None
) -> Shortcut:
    """There is one if the executor takes just these inputs, and gives each output an array of its own."""
    external, carry = executor.program.memory.external, None
    if state:
        carry = state.carrier(external, inputs, outputs)
        inputs, outputs = state.visible(inputs, outputs)
    taken = [(name, x.dtype, x.shape) for name, x in inputs.items() if isinstance(x, Value) and not x.dtype.hasobject]
    given = [(name, y.dtype, y.shape) for name, y in outputs if isinstance(y, Value)]
    ends = (*inputs.values(), *[datum for _, datum in outputs])
    if len(taken) < len(inputs) or len(given) < len(outputs) or not (carry if state else ends == external):
        return no_shortcut
    count, lone = len(taken), taken[0][0] if taken else ""
    idle, ndarray, empty = executor.idle, np.ndarray, np.empty

    def run(feeds: Any) -> dict[str, Any] | None:
        if type(feeds) is not dict:
            feeds = {lone: feeds}
        if len(feeds) != count:
            return None
        arrays = []
        for name, dtype, shape in taken:
            x = feeds.get(name)
            if type(x) is not ndarray or x.dtype is not dtype or x.shape != shape or x.flags.num & _DENSE != _DENSE:
                return None
            arrays.append(x)
        results = {}
        for name, dtype, shape in given:
            results[name] = y = empty(shape, dtype)
            arrays.append(y)
        try:
            seat = idle.pop()
        except IndexError:
            seat = executor.new_seat()
        if carry is None:
            seat[1](*arrays)
        elif not carry(seat[1], arrays):
            idle.append(seat)
            return None
        idle.append(seat)
        return results

    return run
