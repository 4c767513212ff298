"""From a file's subgraphs to source graphs, in which state is passed along like any other data.

An op that updates a variable tensor gets one more output, which later ops read in its place. Resources (variables and
hash tables behind handles) are one list, which each op that may touch them takes first and gives back first.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import nnkit.frontends.tflite.ops  # noqa: F401
from nnkit.errors import Error, LimitError, UnsupportedError
from nnkit.frontends.ordering import check_supported, in_order
from nnkit.frontends.source import SourceGraph, SourceNode
from nnkit.frontends.tflite import schema
from nnkit.frontends.tflite.ops.control import CALLS, CREATE_RESOURCES, USE_RESOURCES, passing_resources
from nnkit.frontends.tflite.quantisation import Types
from nnkit.frontends.tflite.table import OPS
from nnkit.frontends.tflite.tensors import Tensor, read_tensor, vector
from nnkit.ir import Array, Value
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.limits import MAX_NESTING
from nnkit.ir.primitive import require

_REUSE = 32
"""Tables may point at one another's parts, so a small file could describe a huge model. This many times its size do."""

_DYNAMIC_RANGE = frozenset(
    {"FULLY_CONNECTED", "CONV_2D", "EMBEDDING_LOOKUP", "SVDF", "RNN", "LSTM"}
    | {f"{ways}DIRECTIONAL_SEQUENCE_{cell}" for ways in ("UNI", "BI") for cell in ("RNN", "LSTM")}
)


class Names:
    """Hands out names that differ: the first to ask for one gets it, and the others get it with a number."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._numbers: Counter[str] = Counter()

    def unique(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._numbers[stem] += 1
            name = f"{stem}_{self._numbers[stem]}"
        self._taken.add(name)
        return name


@dataclass
class Subgraph:
    """One subgraph as it is being read. Tensors go by their numbers, and the resources by `None`."""

    table: Any
    depth: int
    tensors: dict[int, Tensor] = field(default_factory=dict)
    names: dict[int | None, str] = field(default_factory=dict)
    """The name of each tensor's latest value."""
    initializers: dict[str, Value] = field(default_factory=dict)
    state: dict[int | None, str] = field(default_factory=dict)
    """The name of the first value of each tensor that lasts between runs."""


class GraphReader:
    def __init__(self, data: bytes, tensor_names: Names, node_names: Names) -> None:
        self._data, self._tensor_names, self._node_names = data, tensor_names, node_names
        self._budget = _REUSE * len(data)
        self._unsupported: dict[str, list[str]] = {}
        self._slots: dict[object, int] = {}
        self.model = schema.bindings("Model").GetRootAs(data)
        self._ops = [schema.op_name(code) for code in self.tables(self.model, "OperatorCodes")]
        self.spend(sum(map(len, self._ops)))
        self._has_resources = not CREATE_RESOURCES.isdisjoint(self._ops)

    def spend(self, nbytes: int) -> None:
        self._budget -= nbytes
        if self._budget < 0:
            raise LimitError(f"it describes a model over {_REUSE} times as large as the file, so it must be damaged")

    def tables(self, owner: Any, field: str) -> list[Any]:
        count = getattr(owner, f"{field}Length")()
        require(4 * count <= len(self._data), "it lists {:,} of {}, more than the file can hold", count, field)
        self.spend(32 * count)
        return list(map(getattr(owner, field), range(count)))

    def text(self, raw: bytes | None) -> str:
        self.spend(len(raw or b""))
        return schema.text(raw)

    def numbers(self, owner: Any, field: str) -> list[int]:
        listed = vector(owner, field)
        self.spend(8 * listed.nbytes)
        return list(listed.tolist())

    def buffer(self, index: int) -> Array:
        if not index:  # by convention, that of the tensors without contents
            return np.zeros(0, np.uint8)
        table = _entry(self.model, "Buffers", index)
        if table.Offset() > 1:  # a model of over 2 GB keeps its weights after the tables
            return np.frombuffer(self._data, np.uint8, table.Size(), table.Offset())
        return vector(table, "Data")

    def check_supported(self) -> None:
        check_supported(self._unsupported, "Convert the model without them.")

    def graph(self, index: int, depth: int = 0, aliases: Mapping[int, str] = {}) -> tuple[SourceGraph, Subgraph]:
        """Each call of a subgraph reads it anew, so that its nodes have names of their own."""
        if depth > MAX_NESTING:
            raise LimitError(f"its subgraphs call themselves, or nest more than {MAX_NESTING} deep")
        sub = Subgraph(_entry(self.model, "Subgraphs", index), depth)
        given, results = self.numbers(sub.table, "Inputs"), self.numbers(sub.table, "Outputs")
        for number in (*aliases, *given, *results):  # these have the first claim to their names
            self._name(sub, number, aliases.get(number, ""))
        inputs = [sub.names[number] for number in given]
        for name in inputs:
            sub.initializers.pop(name, None)
        if self._has_resources:
            name = sub.names[None] = self._tensor_names.unique("resources")
            if depth:
                inputs.insert(0, name)
            else:
                sub.initializers[name], sub.state[None] = Value.of(np.zeros(0, np.int32), name), name
        nodes = [node for table in self.tables(sub.table, "Operators") if (node := self._node(sub, table))]
        passed: list[int | None] = [None] if self._has_resources and depth else []
        outputs = tuple(sub.names[number] for number in (*passed, *results))
        return SourceGraph(tuple(inputs), in_order(nodes, {*inputs, *sub.initializers}), outputs, sub.initializers), sub

    def _name(self, sub: Subgraph, number: int, alias: str = "") -> str:
        """Reads a tensor when it is first mentioned, so that one that nothing uses cannot refuse a model."""
        if number not in sub.names:
            table = _entry(sub.table, "Tensors", number)
            name = sub.names[number] = self._tensor_names.unique(alias or self.text(table.Name()) or f"t{number}")
            try:
                raw = self.buffer(table.Buffer())
                tensor = sub.tensors[number] = read_tensor(table, raw)
            except Error as error:
                raise type(error)(f'tensor "{name}": {error}') from None
            if tensor.contents is not None:  # an op that writes the tensor takes this back
                sub.initializers[name] = Value.of(tensor.contents, name)
                self.spend(0 if np.may_share_memory(tensor.contents, raw) else raw.size)
            self.spend(tensor.scaling.scale.nbytes if tensor.scaling else 0)
        return sub.names[number]

    def _node(self, sub: Subgraph, table: Any) -> SourceNode | None:
        require(table.OpcodeIndex() < len(self._ops), "there is no operator code number {}", table.OpcodeIndex())
        op_type, reads, writes = (
            self._ops[table.OpcodeIndex()],
            *(self.numbers(table, f) for f in ("Inputs", "Outputs")),
        )
        while reads and reads[-1] < 0:
            reads.pop()
        inputs = [self._name(sub, number) if number >= 0 else "" for number in reads]
        outputs = [self._result(sub, number) for number in writes]
        name = self._node_names.unique(outputs[0] if outputs else op_type)
        if op_type not in OPS:
            self._unsupported.setdefault(op_type, []).append(name)
            return None
        op, options = OPS[op_type], schema.options(table)
        self.spend(sum(len(value) for value in options.values() if isinstance(value, tuple | str)))
        if op_type in _DYNAMIC_RANGE and writes and sub.tensors[writes[0]].dtype == FLOAT32:
            _sign_weights(sub, reads[1:])
        attrs = {key: value for key, value in options.items() if op.takes(key)}
        for key in options.keys() & CALLS.get(op_type, {}):
            attrs[CALLS[op_type][key]] = self.graph(options[key], sub.depth + 1)[0]
        if op_type in CREATE_RESOURCES:
            attrs["slot"] = self._slots.setdefault((op_type, *options.values()), len(self._slots))
        for position in op.updates:
            require(position < len(reads) and reads[position] >= 0, 'node "{}" ({}) lacks its state', name, op_type)
            outputs.append(self._next_value(sub, reads[position]))
            writes.append(reads[position])
        types = Types(
            tuple(sub.tensors[number].scaling if number >= 0 else None for number in reads),
            tuple(sub.tensors[number].scaling for number in writes),
            tuple(sub.tensors[number].dtype for number in writes),
        )
        if op_type in USE_RESOURCES or (op_type in CALLS and self._has_resources):
            require(self._has_resources, 'node "{}" ({}) uses a resource, but no op makes one', name, op_type)
            inputs, outputs = [sub.names[None], *inputs], [self._next_value(sub, None), *outputs]
            types = passing_resources(types)
        return SourceNode(name, op_type, tuple(inputs), tuple(outputs), {**attrs, "types": types}, op)

    def _result(self, sub: Subgraph, number: int) -> str:
        name = self._name(sub, number)
        sub.initializers.pop(name, None)
        return name

    def _next_value(self, sub: Subgraph, number: int | None) -> str:
        if number is not None and sub.tensors[number].is_variable:
            if sub.depth:
                raise UnsupportedError(f'variable tensor "{sub.names[number]}" is inside a branch or loop')
            sub.state.setdefault(number, sub.names[number])
        sub.names[number] = self._tensor_names.unique(f"{sub.state.get(number, 'resources')}:next")
        return sub.names[number]


def _sign_weights(sub: Subgraph, numbers: list[int]) -> None:
    """Before the format had int8, converters declared the signed weights of a float op as uint8."""
    for number in numbers:
        tensor, name = sub.tensors.get(number), sub.names.get(number, "")
        scaling = tensor.scaling if tensor and tensor.dtype == np.uint8 and name in sub.initializers else None
        if tensor and scaling and not scaling.zero.data.any():
            signed = replace(scaling, zero=Value.of(scaling.zero.data.view(np.int8)))
            sub.tensors[number] = replace(tensor, dtype=signed.zero.dtype, scaling=signed)
            sub.initializers[name] = Value.of(sub.initializers[name].data.view(np.int8), name)


def _entry(owner: Any, field: str, index: int) -> Any:
    """The bindings check no index."""
    count = getattr(owner, f"{field}Length")()
    require(0 <= index < count, "it refers to number {} of its {} {}, so it is damaged", index, count, field.lower())
    return getattr(owner, field)(index)
