"""What the integers of a quantised tensor stand for, and how many of them are saturated."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from nnkit.frontends.model import TensorSpec
from nnkit.frontends.source import SourceGraph, SourceNode
from nnkit.frontends.tflite.quantisation import Types
from nnkit.ir import Array, DType
from nnkit.ir.dtypes import is_integer
from nnkit.runtime.session import Session


@dataclass(frozen=True, eq=False)
class Scale:
    """An element q stands for `(q - zero) * step`. Both broadcast to the tensor."""

    step: Array
    zero: Array

    @staticmethod
    def of(spec: TensorSpec) -> Scale | None:
        return Scale(np.array(spec.scale, np.float32), np.array(spec.zero_point)) if spec.scale else None

    def real(self, q: Array) -> Array:
        return np.asarray((q.astype(np.float32) - self.zero.astype(np.float32)) * self.step, np.float32)

    def stored(self, x: Array, dtype: DType) -> Array:
        limits = ml_dtypes.iinfo(dtype)
        return np.asarray(np.clip(np.rint(x / self.step) + self.zero, limits.min, limits.max)).astype(dtype)

    def saturated(self, q: Array) -> int:
        """How many elements lie at an end of their type's range. An end that stands for 0 is a ReLU's, and is none."""
        limits, values = ml_dtypes.iinfo(q.dtype), q.astype(np.int64)
        return int(np.count_nonzero(((values == limits.min) | (values == limits.max)) & (values != self.zero)))


class _Operands(NamedTuple):
    """The tensors that hold another's scale and zero point."""

    names: tuple[str, ...]
    """The zero point's may be left out."""
    axis: int = 1


_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "ReduceMean", "AveragePool", "GlobalAveragePool")
_SCALE_INPUTS: Mapping[str, tuple[tuple[int, ...], int | None]] = {
    "QuantizeLinear": ((), 1),
    "DequantizeLinear": ((1,), None),
    "QLinearConcat": ((), 0),
    "QGemm": ((1,), 7),
    "QLinearWhere": ((2, 5), 7),
    **{f"QLinear{op}": ((1,), 6) for op in ("Conv", "MatMul")},
    **{f"QLinear{op}": ((1, 4), 6) for op in ("Add", "Mul")},
    **{f"QLinear{op}": ((1,), 3) for op in _UNARY},
}
"""For an ONNX op: where the scales of its activations are among its inputs, and where that of its result is.

A zero point follows its scale, and an input's scale follows that input.
"""


def _declared(node: SourceNode) -> Iterator[tuple[str, Scale | _Operands]]:
    if isinstance(types := node.attrs.get("types"), Types):
        for name, scaling in (*zip(node.inputs, types.inputs), *zip(node.outputs, types.outputs)):
            if scaling:
                yield name, Scale(scaling.scale.data, scaling.zero.data)
    elif node.op_type == "DynamicQuantizeLinear":
        yield node.outputs[0], _Operands(node.outputs[1:3])
    elif node.op_type in _SCALE_INPUTS:
        operands, result = _SCALE_INPUTS[node.op_type]
        places = [*((node.inputs[at - 1], at) for at in operands if at < len(node.inputs)), (node.outputs[0], result)]
        for name, at in places:
            if at is not None and at < len(node.inputs):
                yield name, _Operands(node.inputs[at : at + 2], node.attrs.get("axis", 1))


class Scales:
    """Those of a model's tensors. TFLite stores a scale with its tensor, and in ONNX a run may compute it."""

    def __init__(self, graph: SourceGraph) -> None:
        self.declared = {name: scale for node in graph.walk() for name, scale in _declared(node)}

    def needs(self, *names: str) -> list[str]:
        """The tensors that `of` must be given beside the named ones."""
        entries = (entry for name in names if isinstance(entry := self.declared.get(name), _Operands))
        return [part for entry in entries for part in entry.names if part]

    def of(self, name: str, tensors: Mapping[str, Any]) -> Scale | None:
        """`None` unless the tensor holds integers, with one scale or with one for each place on an axis."""
        q, entry = tensors.get(name), self.declared.get(name)
        if not (isinstance(q, np.ndarray) and is_integer(q.dtype)):
            return None
        if not isinstance(entry, _Operands):
            return entry
        step, zero = (tensors.get(part) for part in (*entry.names, "", "")[:2])
        if step is None:
            return None
        step, zero = np.asarray(step, np.float32), np.asarray(0 if zero is None else zero, np.int64)
        if step.size == 1:
            return Scale(step.reshape(()), zero.reshape(()))
        axis = entry.axis % q.ndim
        if step.shape != (q.shape[axis],):
            return None
        shape = (-1, *[1] * (q.ndim - axis - 1))
        return Scale(step.reshape(shape), zero.reshape(shape))


def fetch_scaled(session: Session, feed: Any, name: str) -> tuple[dict[str, Any], Scale | None]:
    """The results of a run that fetches a tensor and leaves the session's state alone, and that tensor's scale."""
    scales = Scales(session.model.graph)
    results = session.run(feed, fetch=[name, *scales.needs(name)], advance=False)
    return results, scales.of(name, results)
