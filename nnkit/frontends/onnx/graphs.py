"""From ONNX's graphs, nodes and functions to source graphs."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import onnx

from nnkit.errors import LimitError, ModelError
from nnkit.frontends.onnx.attributes import dtype_of
from nnkit.frontends.onnx.table import OPS, find
from nnkit.frontends.onnx.tensors import Storage
from nnkit.frontends.ordering import CURE, check_supported, in_order
from nnkit.frontends.source import SourceGraph, SourceNode, build, inline
from nnkit.ir import Value
from nnkit.ir.limits import MAX_NESTING, MAX_NODES
from nnkit.ir.primitive import Type
from nnkit.ir.recorder import Recorder


def opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _module(proto: onnx.NodeProto) -> str:
    """torch's exporter lists the modules round a node and then the node itself: ['', 'a', 'a.b', 'relu']."""
    for entry in proto.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            return "".join(str(entry.value).split("'")[-4:-3])
    return ""


@dataclass(frozen=True)
class Namespace:
    """What the names in a graph mean. Within a function's body, that depends on the call."""

    versions: Mapping[str, int]
    prefix: str = ""
    arguments: Mapping[str, str] = field(default_factory=dict)
    attributes: Mapping[str, tuple[onnx.AttributeProto, Namespace]] = field(default_factory=dict)
    callers: tuple[str, ...] = ()
    depth: int = 0

    def tensors(self, names: Iterable[str]) -> tuple[str, ...]:
        if not self.prefix:
            return tuple(names)
        return tuple([name and self.arguments.get(name, self.prefix + name) for name in names])

    def inside(self, **changes: Any) -> Namespace:
        if self.depth >= MAX_NESTING:
            raise LimitError(f"its subgraphs and function calls nest more than {MAX_NESTING} deep; flatten the model")
        return replace(self, **{"depth": self.depth + 1, **changes})


class GraphReader:
    """Expands the calls of a model's own functions, and gives every node a name that no other has."""

    def __init__(self, storage: Storage, functions: Iterable[onnx.FunctionProto] = ()) -> None:
        self._storage = storage
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in functions}
        self._sizes: dict[tuple[str, str, str], int] = {}
        self._unsupported: dict[str, list[str]] = {}
        self._names: set[str] = set()
        self._reserved: set[str] = set()
        self._numbers: Counter[str] = Counter()

    def check_supported(self) -> None:
        check_supported(self._unsupported, "Export the model without them, or define them with nnkit.onnx_op.")

    def graph(self, proto: onnx.GraphProto, space: Namespace) -> SourceGraph:
        _check_count(self._count(proto.node, 0) if self._functions else len(proto.node))
        arrays = [(tensor.name, self._storage.array(tensor)) for tensor in proto.initializer]
        arrays += [(sparse.values.name, self._storage.densified(sparse)) for sparse in proto.sparse_initializer]
        names = space.tensors(name for name, _ in arrays)
        initializers = {name: Value.of(array, name) for name, (_, array) in zip(names, arrays)}
        inputs = tuple(name for name in space.tensors(info.name for info in proto.input) if name not in initializers)
        _check_names([*inputs, *names])
        self._reserved.update(node.name for node in proto.node)
        nodes, constant_nodes = [], []
        for node in in_order(self.nodes(proto.node, space), {*inputs, *initializers}):
            if node.op_type == "Constant" and not node.inputs and len(node.outputs) == 1:
                with Recorder() as g:
                    (value,) = build(g, node, {}, inline(g))
                assert isinstance(value, Value)
                initializers[node.outputs[0]] = g.folded(value)
                constant_nodes.append(node.name)
            else:
                nodes.append(node)
        outputs = space.tensors(info.name for info in proto.output)
        types = tuple(_declared_type(info.type.tensor_type) for info in proto.output)
        return SourceGraph(inputs, tuple(nodes), outputs, initializers, tuple(constant_nodes), types)

    def nodes(self, protos: Iterable[onnx.NodeProto], space: Namespace) -> list[SourceNode]:
        return [node for proto in protos for node in self._node(proto, space)]

    def _node(self, proto: onnx.NodeProto, space: Namespace) -> list[SourceNode]:
        domain, op_type = _domain(proto.domain), proto.op_type
        name = self._unique(space.prefix, proto.name, op_type)
        inputs, outputs = space.tensors(proto.input), space.tensors(proto.output)
        if bytes in map(type, (op_type, *outputs)):  # protobuf's way with text that is not UTF-8
            raise ModelError(f'node "{name}" has a name in it that is not UTF-8; {CURE}')
        while inputs and not inputs[-1]:
            inputs = inputs[:-1]
        bound = _bound_attributes(proto, space)
        version = space.versions.get(domain, 1)
        function = find(domain, op_type, version)
        if function is None and (local := self._functions.get((domain, op_type, proto.overload))):
            return self._expand(local, name, inputs, outputs, bound, space)
        # Of an op that we lack, only the subgraphs matter, for the ops that they lack too.
        wanted = {key: pair for key, pair in bound.items() if function or pair[0].HasField("g")}
        attrs = {key: self._attribute(attribute, home, space) for key, (attribute, home) in wanted.items()}
        if function is None:
            from nnkit.frontends.onnx.standard import standard_function

            if function := standard_function(domain, op_type, version, [attribute for attribute, _ in bound.values()]):
                return [SourceNode(name, op_type, inputs, outputs, {"outputs": outputs}, function, space.callers)]
            self._lacks(f"{op_type} ({domain or 'ai.onnx'}, opset {version})" + _first_version(domain, op_type), name)
            return []
        keywords = _keywords(function)
        if keywords is not None:
            for key in [key for key in attrs if key not in keywords]:
                self._lacks(f'{op_type} with attribute "{key}"', name)
        if _takes_outputs(function):
            attrs["outputs"] = outputs
        return [SourceNode(name, op_type, inputs, outputs, attrs, function, space.callers, _module(proto))]

    def _lacks(self, what: str, node: str) -> None:
        self._unsupported.setdefault(what, []).append(node)

    def _unique(self, prefix: str, given: str, op_type: str) -> str:
        """The first node of a name keeps it. Later ones, and those without, are numbered past all names in use."""
        name = stem = f"{prefix}{given or op_type}"
        if not given or name in self._names:
            while (name := f"{stem}_{self._numbers[stem]}") in self._names or name in self._reserved:
                self._numbers[stem] += 1
        self._names.add(name)
        _check_count(len(self._names))
        return name

    def _attribute(self, proto: onnx.AttributeProto, home: Namespace, space: Namespace) -> Any:
        def converted(value: Any) -> Any:
            if isinstance(value, int | float):
                return value
            if isinstance(value, list):
                return tuple(map(converted, value))
            if isinstance(value, onnx.GraphProto):
                return self.graph(value, home.inside(depth=space.inside().depth))
            if isinstance(value, onnx.TensorProto):
                return self._storage.array(value)
            if isinstance(value, onnx.SparseTensorProto):
                return self._storage.densified(value)
            return value.decode() if isinstance(value, bytes) else value

        return converted(onnx.helper.get_attribute_value(proto))

    def _expand(
        self,
        function: onnx.FunctionProto,
        name: str,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        attributes: Mapping[str, tuple[onnx.AttributeProto, Namespace]],
        space: Namespace,
    ) -> list[SourceNode]:
        if len(inputs) > len(function.input) or any(outputs[len(function.output) :]):
            raise ModelError(f'node "{name}" has more inputs or outputs than function {function.name}; {CURE}')
        arguments = dict.fromkeys(function.input, "") | dict(zip(function.input, inputs))
        copies = []  # an output that is also an input or another output has no node of its own
        for inner, outer in zip(function.output, outputs):
            if outer and arguments.setdefault(inner, outer) != outer:
                copies.append((arguments[inner], outer))
        body = space.inside(
            versions={**space.versions, **opsets(function.opset_import)},
            prefix=f"{name}/",
            arguments=arguments,
            attributes={**{default.name: (default, space) for default in function.attribute_proto}, **attributes},
            callers=(name, function.name, *space.callers),
        )
        identities = [onnx.helper.make_node("Identity", [source], [target]) for source, target in copies]
        same = {tensor: tensor for pair in copies for tensor in pair}
        return self.nodes(function.node, body) + self.nodes(identities, replace(body, arguments=same))

    def _count(self, nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        """How many nodes these expand to, found without expanding them: a small file can call for billions."""
        total = 0
        for node in nodes:
            key = _domain(node.domain), node.op_type, node.overload
            if key in self._functions and key not in self._sizes:
                if depth >= MAX_NESTING:
                    raise LimitError(f"function {node.op_type} calls itself, or is more than {MAX_NESTING} calls deep")
                self._sizes[key] = self._count(self._functions[key].node, depth + 1)
            total += 1 + self._sizes.get(key, 0)
            total += sum(self._count(attribute.g.node, depth + 1) for attribute in node.attribute if attribute.g.node)
        return total


def _bound_attributes(node: onnx.NodeProto, space: Namespace) -> dict[str, tuple[onnx.AttributeProto, Namespace]]:
    """Each attribute, with where it was written. A reference to one that the call leaves out is left out too."""
    bound = {}
    for attribute in node.attribute:
        key = attribute.name
        if attribute.ref_attr_name:
            if attribute.ref_attr_name in space.attributes:
                bound[key] = space.attributes[attribute.ref_attr_name]
        elif key != "consumed_inputs" and not key.startswith("_"):  # a hint of opset 1, and exporters' own notes
            bound[key] = attribute, space
    return bound


def _declared_type(tensor: onnx.TypeProto.Tensor) -> Type:
    return dtype_of(tensor.elem_type or onnx.TensorProto.FLOAT), tuple(max(d.dim_value, 0) for d in tensor.shape.dim)


def _check_count(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise LimitError(f"it has at least {nodes:,} nodes, and nnkit takes {MAX_NODES:,}; export it with a Loop")


def _check_names(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1 or not isinstance(name, str):
            raise ModelError(f'"{name}" is the name of two inputs or initializers, or is not UTF-8; {CURE}')


def _first_version(domain: str, op_type: str) -> str:
    return f", which exists from opset {min(OPS[domain, op_type])} on" if (domain, op_type) in OPS else ""


@lru_cache(maxsize=1024)
def _keywords(function: Callable[..., Any]) -> frozenset[str] | None:
    """The attributes that an op's function takes, or `None` if it takes any."""
    parameters = inspect.signature(function).parameters
    return None if any(p.kind == p.VAR_KEYWORD for p in parameters.values()) else frozenset(parameters)


@lru_cache(maxsize=1024)
def _takes_outputs(function: Callable[..., Any]) -> bool:
    return "outputs" in inspect.signature(function).parameters
