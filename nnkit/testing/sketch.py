"""A case of the conformance kit: a small graph, with inputs made from a seed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit.ir import Array, Graph, Shape, Value
from nnkit.ir.dtypes import BOOL, FLOAT32, extremes, is_float
from nnkit.ir.recorder import Recorder

_SPECIAL = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 2.5, -20.0, 100.0)

Draw = Callable[[np.random.Generator, Shape], Array]


class Sketch(Recorder):
    """A builder that also makes up inputs and weights."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.sources, self.precision, self.algorithm = (case.name,), case.precision, case.algorithm
        self._case = case
        self._draws: dict[Value, Draw] = {}
        self._random = np.random.default_rng(0)

    def input(self, *shape: int, dtype: Any = FLOAT32, draw: Draw | None = None) -> Value:
        dtype = np.dtype(dtype)
        margin = 3 * (self._case.windows and bool(shape))
        value = Value(dtype, (*shape[:-1], shape[-1] + margin) if margin else shape)
        self._draws[value] = draw or _ordinary(dtype)
        return self.slice(value, {-1: slice(1, -2)}) if margin else value

    def hard(self, dtype: Any = FLOAT32) -> Value:
        """An input with the dtype's awkward values. Between the first two such inputs, every pair of them meets."""
        dtype, first = np.dtype(dtype), not self._draws
        awkward = _SPECIAL if is_float(dtype) else (*extremes(dtype), 0, 1, 2, 7, *[-1, -2] * (dtype.kind == "i"))
        values = np.array(awkward, dtype)

        def draw(random: np.random.Generator, shape: Shape) -> Array:
            array = _ordinary(dtype)(random, shape).astype(dtype)
            array.flat[: len(values) ** 2] = (np.repeat if first else np.tile)(values, len(values))
            return array

        return self.input(7, 67, dtype=dtype, draw=draw)

    def whole(self, *shape: int, low: int, high: int, dtype: Any = np.int64) -> Value:
        return self.input(*shape, dtype=dtype, draw=lambda random, shape: random.integers(low, high, shape))

    def weights(self, *shape: int, dtype: Any = FLOAT32) -> Value:
        if self._case.computed_weights:
            return self.input(*shape, dtype=dtype)
        return Value.of(np.asarray(_ordinary(np.dtype(dtype))(self._random, shape), dtype))

    def finish(self) -> Graph:
        with self:
            result = self._case.build(self)
            outputs = [result] if isinstance(result, Value) else list(result)
            if self._case.windows:
                at = len(self.nodes)
                side = -self.input(*outputs[0].shape[:-1], 5, dtype=outputs[0].dtype)
                self.nodes = self.nodes[at:] + self.nodes[:at]  # first, so that a write outside the window spoils it
                outputs = [self.concat([outputs[0], side], -1)]
        return self.graph(self._draws, outputs)

    def feed(self, seed: int) -> list[Array]:
        random = np.random.default_rng(seed)
        return [np.asarray(draw(random, value.shape), value.dtype) for value, draw in self._draws.items()]


def _ordinary(dtype: np.dtype[Any]) -> Draw:
    if is_float(dtype):
        return lambda random, shape: random.standard_normal(shape)
    low, high = (0, 1) if dtype == BOOL else extremes(dtype)
    return lambda random, shape: random.integers(max(low, -1000), min(high, 1000), shape, endpoint=True)


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[[Sketch], Value | Sequence[Value]]
    precision: str = "float32"
    algorithm: str = "auto"
    computed_weights: bool = False
    windows: bool = False
    """Its inputs are slices of wider tensors, and its output is a part of a concat."""
    raises: bool = False
    """Its inputs are bad, and the backend must raise an `nnkit.Error`."""
