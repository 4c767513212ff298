"""Writing small TFLite files, with LiteRT's own schema, and running them on LiteRT."""

from dataclasses import dataclass, replace

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as litert
from ai_edge_litert.interpreter import Interpreter, OpResolverType


@dataclass
class Tensor:
    """An array as a file declares it. `role` is "input", "constant", "variable" or "result"."""

    array: np.ndarray
    role: str = "constant"
    scale: object = None
    zero: int = 0
    axis: int = 0
    name: str = ""
    kind: str = ""
    """Its `TensorType`, if numpy has another name for it."""
    raw: bytes | None = None
    sparsity: object = None


def tensor(x, role):
    """Python's numbers become int32 or float32 constants, and an array or a constant `Tensor` takes the role."""
    if isinstance(x, Tensor):
        return replace(x, role=role) if x.role == "constant" else x
    if isinstance(x, np.ndarray | np.generic):
        return Tensor(np.asarray(x), role)
    array = np.asarray(x)
    return Tensor(array.astype({"i": np.int32, "f": np.float32, "U": object}.get(array.dtype.kind, array.dtype)))


def result(dtype=np.float32, scale=None, zero=0, shape=(1,), **more):
    """LiteRT works out the shape."""
    return Tensor(np.zeros(shape, dtype), "result", scale, zero, **more)


def variable(*shape):
    return Tensor(np.zeros(shape, np.float32), "variable")


def fill(table, **fields):
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


def _bytes(array):
    if array.dtype != object:
        return array.tobytes()
    texts = [text.encode() for text in array.flat]
    offsets = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
    return np.array([len(texts), *offsets], np.int32).tobytes() + b"".join(texts)


class File:
    """Ops go to the latest subgraph. Tensors go by their numbers in it."""

    def __init__(self, schema=litert, identifier=b"TFL3"):
        self.schema, self.identifier = schema, identifier
        self.model = fill(litert.ModelT(), version=3, buffers=[litert.BufferT()], subgraphs=[], operatorCodes=[])
        self.feeds = []
        self.subgraph()

    def subgraph(self):
        self.graph = fill(litert.SubGraphT(), tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def add(self, x, role="constant"):
        if x is None:
            return -1
        x, number = tensor(x, role), len(self.graph.tensors)
        kind = x.kind or ("STRING" if x.array.dtype == object else x.array.dtype.name.upper())
        table = fill(litert.TensorT(), shape=x.array.shape, name=x.name or f"t{number}", sparsity=x.sparsity)
        fill(table, type=getattr(litert.TensorType, kind), isVariable=x.role == "variable")
        if x.scale is not None:
            scales = np.ravel(x.scale).tolist()
            parameters = {"scale": scales, "zeroPoint": [x.zero] * len(scales), "quantizedDimension": x.axis}
            table.quantization = fill(litert.QuantizationParametersT(), **parameters)
        if x.role == "constant":
            table.buffer = len(self.model.buffers)
            self.model.buffers.append(fill(litert.BufferT(), data=np.frombuffer(x.raw or _bytes(x.array), np.uint8)))
        if x.role == "input":
            self.graph.inputs.append(number)
            self.feeds += [x.array] * (len(self.model.subgraphs) == 1)
        self.graph.tensors.append(table)
        return number

    def op(self, name, inputs, outputs=None, options=None, /, **fields):
        """Returns the numbers of the outputs, which also become those of the subgraph unless there are none."""
        number = getattr(self.schema.BuiltinOperator, name)
        code = fill(litert.OperatorCodeT(), builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        code.version = 2 if name == "BROADCAST_TO" else 1  # the first that LiteRT has
        made = [self.add(x) for x in ([result()] if outputs is None else outputs)]
        operator = fill(litert.OperatorT(), opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=made)
        if options:
            union = "2" * (not hasattr(self.schema.BuiltinOptions, f"{options}Options"))
            kind = getattr(getattr(self.schema, f"BuiltinOptions{union}"), f"{options}Options")
            table = fill(getattr(self.schema, f"{options}OptionsT")(), **fields)
            fill(operator, **{f"builtinOptions{union}Type": kind, f"builtinOptions{union}": table})
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = made or self.graph.outputs
        return made

    def __bytes__(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), self.identifier)
        return bytes(builder.Output())


def single(name, *inputs, out=None, options=None, fed=1, **fields):
    """A file of one op. The first `fed` of its inputs that are arrays are fed, and the rest are constants."""
    file, numbers = File(), []
    for x in inputs:
        numbers.append(file.add(x, "input" if len(file.feeds) < fed else "constant"))
    file.op(name, numbers, [out] if isinstance(out, Tensor) else out, options, **fields)
    return file


def on_litert(data, feeds, runs=1, reference=True):
    """The outputs of each of some runs in a row, on the reference kernels or the default ones."""
    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=kernels, num_threads=1)
    interpreter.allocate_tensors()
    results = []
    for _ in range(runs):
        for detail, x in zip(interpreter.get_input_details(), feeds, strict=True):
            interpreter.set_tensor(detail["index"], x)
        interpreter.invoke()
        results.append([np.asarray(interpreter.get_tensor(d["index"])) for d in interpreter.get_output_details()])
    return results


def run(session, feeds):
    return list(session.run({spec.name: x for spec, x in zip(session.model.inputs, feeds, strict=True)}).values())
