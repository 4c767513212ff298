"""What a quantised tensor's integers stand for. In a TFLite file that belongs to the tensor, and here to each op."""

from dataclasses import dataclass

import numpy as np

from nnkit.ir import Builder, DType, Value
from nnkit.ir.dtypes import FLOAT32, extremes, is_float
from nnkit.ir.quantisation import dequantize, quantize


@dataclass(frozen=True, eq=False)
class Scaling:
    """Constants that broadcast to the tensor: scalars, or vectors that lie along one of its axes."""

    scale: Value
    zero: Value

    @property
    def is_uniform(self) -> bool:
        return self.scale.size == 1

    def real(self, g: Builder, x: Value) -> Value:
        return dequantize(g, x, self.scale, self.zero)

    def clip(self, g: Builder, q: Value, low: float | None, high: float | None) -> Value:
        """To real bounds. Converters mostly choose the scale so that saturation has done that already."""
        limits = extremes(q.dtype)

        def stored(end: float | None, limit: int) -> int | None:
            if end is None:
                return None
            step = int(np.clip(np.rint(np.float32(end) / self.scale.data) + self.zero.data, *limits))
            return None if step == limit else step

        return g.clip(q, stored(low, limits[0]), stored(high, limits[1]))

    def __repr__(self) -> str:
        if self.is_uniform:
            return f"scale {self.scale.data.item():.6g}, zero {self.zero.data.item()}"
        return f"{self.scale.size} scales"


@dataclass(frozen=True)
class Types:
    """What the file declares about the tensors of one op."""

    inputs: tuple[Scaling | None, ...]
    outputs: tuple[Scaling | None, ...]
    dtypes: tuple[DType | None, ...]
    """Of the outputs."""

    @property
    def share_one_scale(self) -> bool:
        scalings = [scaling for scaling in (*self.inputs, *self.outputs) if scaling]
        return all(s.is_uniform for s in scalings) and len({(s.scale.key, s.zero.key) for s in scalings}) < 2

    def real(self, g: Builder, index: int, x: Value) -> Value:
        """The numbers that an input stands for."""
        scaling = self.inputs[index]
        return scaling.real(g, x) if scaling else x

    def zero(self, x: Value) -> Value:
        """What stands for 0 in the first input."""
        scaling = self.inputs[0]
        return scaling.zero if scaling and not is_float(x.dtype) else Value.of(np.zeros((), x.dtype))

    def stored(self, g: Builder, index: int, y: Value) -> Value:
        """A result in its output's type."""
        scaling, dtype = self.outputs[index], self.dtypes[index]
        if scaling and is_float(y.dtype):
            return quantize(g, g.cast(y, FLOAT32), scaling.scale, scaling.zero)
        return y if dtype is None else g.cast(y, dtype)

    def __repr__(self) -> str:
        inputs = "; ".join(str(scaling) for scaling in self.inputs if scaling)
        outputs = "; ".join(f"{d}, {s}" if s else str(d) for d, s in zip(self.dtypes, self.outputs))
        return f"{inputs} -> {outputs}" if inputs else outputs
