"""`GraphBuilder`: a small model, written by hand."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nnkit.errors import ModelError, suggest
from nnkit.frontends.model import Model
from nnkit.frontends.onnx.reader import read
from nnkit.frontends.onnx.table import OPS


def _operator(op_type: str, *, swap: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        if not isinstance(other, Tensor):
            other = self.builder.op("CastLike", np.asarray(other), self)
        result: Tensor = self.builder.op(op_type, *((other, self) if swap else (self, other)))
        return result

    return method


@dataclass(frozen=True)
class Tensor:
    """A tensor of the model being built. In its operators, numbers and arrays take its dtype."""

    builder: GraphBuilder
    name: str
    __array_ufunc__ = None  # so that an array on the left defers to the operators below

    __add__, __radd__ = _operator("Add"), _operator("Add", swap=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swap=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swap=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swap=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", swap=True)


class GraphBuilder:
    """Each ONNX op is a method of its name, with attributes as keywords.

    >>> b = GraphBuilder()
    >>> x = b.input("x", ("batch", 4))
    >>> model = b.build(y=b.Softmax(x @ np.eye(4) + 1, axis=-1))
    """

    def __init__(self, name: str = "model", opset: int = 21) -> None:
        self._graph = onnx.GraphProto(name=name)
        self._opsets = {"": opset}
        self._names: set[str] = set()

    def input(self, name: str, shape: Iterable[int | str | None], dtype: Any = np.float32) -> Tensor:
        """A size that is a name or `None` is open."""
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(self._claim(name, ""), code, list(shape)))
        return Tensor(self, name)

    def constant(self, data: Any, name: str | None = None) -> Tensor:
        """An array keeps its dtype. Python's floats become float32, and its ints int64."""
        array = np.asarray(data)
        if array.dtype == np.float64 and not hasattr(data, "dtype"):
            array = array.astype(np.float32)
        name = self._claim(name, "constant")
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return Tensor(self, name)

    def op(
        self, op_type: str, *inputs: Any, name: str | None = None, outputs: int = 1, domain: str = "", **attrs: Any
    ) -> Any:
        """The node's output, which shares its `name`, or a tuple if there are several. `None` leaves an input out."""
        name = self._claim(name, op_type)
        results = [name] if outputs == 1 else [self._claim(f"{name}:{index}", "") for index in range(outputs)]
        names = ["" if given is None else self._tensor(given).name for given in inputs]
        attrs = {key: numpy_helper.from_array(a) if isinstance(a, np.ndarray) else a for key, a in attrs.items()}
        self._graph.node.append(helper.make_node(op_type, names, results, name, domain=domain or None, **attrs))
        self._opsets.setdefault(domain, max(OPS.get((domain, op_type), [1])))
        return Tensor(self, name) if outputs == 1 else tuple(Tensor(self, result) for result in results)

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if ("", op_type) not in OPS and not onnx.defs.has(op_type):
            known = sorted(name for domain, name in OPS if not domain)
            raise AttributeError(f'there is no op "{op_type}". {suggest(op_type, known)}')
        return partial(self.op, op_type)

    def to_onnx(self, *outputs: Tensor, **named: Tensor) -> onnx.ModelProto:
        """The model with these outputs, to save or to give to another runtime. A keyword gives one that name."""
        imports = [helper.make_opsetid(domain, version) for domain, version in self._opsets.items()]
        model = helper.make_model_gen_version(self._graph, opset_imports=imports[:1])
        model.opset_import.extend(imports[1:])
        for name, tensor in [*((self._tensor(output).name, output) for output in outputs), *named.items()]:
            if name != (source := self._tensor(tensor).name):
                model.graph.node.append(helper.make_node("Identity", [source], [name], name))
            model.graph.output.add(name=name)
        return onnx.shape_inference.infer_shapes(model)

    def build(self, *outputs: Tensor, **named: Tensor) -> Model:
        """The model with these outputs. A keyword gives one that name."""
        return read(self.to_onnx(*outputs, **named), self._graph.name)

    def _tensor(self, given: Any) -> Tensor:
        if isinstance(given, Tensor) and given.builder is not self:
            raise ModelError(f'tensor "{given.name}" belongs to another GraphBuilder')
        return given if isinstance(given, Tensor) else self.constant(given)

    def _claim(self, name: str | None, stem: str) -> str:
        if name in self._names:
            raise ModelError(f'the name "{name}" is taken; give each input, constant and node its own')
        number = len(self._names)
        while not name or name in self._names:
            name, number = f"{stem}_{number}", number + 1
        self._names.add(name)
        return name
