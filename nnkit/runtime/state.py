"""What a model with variable tensors remembers from one run to the next."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from nnkit.frontends.model import Model
from nnkit.frontends.source import Datum
from nnkit.ir import Value
from nnkit.locks import fork_safe_lock
from nnkit.runtime.interpreter import computed


class State:
    """A run gets `values` in place of the initializers of those names, and its last outputs are the next ones."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.lock: AbstractContextManager[Any] = fork_safe_lock() if model.state else nullcontext()
        """Held for a whole run that advances the state, so that none is lost."""
        self.values: dict[str, Datum] = {}
        self.reset()

    def reset(self) -> None:
        with self.lock:
            self.values = {name: computed(self._model.graph.initializers[name]) for name in self._model.state}

    def take(self, outputs: dict[str, Any], *, advance: bool) -> dict[str, Any]:
        """From all of a run's outputs to those that the caller gets."""
        if advance:
            self.values = {name: _copy(outputs[after]) for name, after in self._model.state.items()}
        return {spec.name: outputs[spec.name] for spec in self._model.outputs}


def _copy(data: Any) -> Datum:
    if isinstance(data, list):
        return [_copy(item) for item in data]
    return None if data is None else Value(data.dtype, data.shape).holding(data.copy())
