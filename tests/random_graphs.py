"""A Hypothesis strategy for valid ONNX graphs, rich in the shapes of model that the passes look for.

Inputs and constants lie on a grid of quarters. Ops that jump (comparisons, floors, casts to integers) only read
tensors that every runtime computes exactly, so that two right answers differ by rounding alone.
"""

import math
from typing import NamedTuple

import numpy as np
import onnx
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from tests.support import make_model

OPSET = 21
SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 17]
LARGEST = 20_000

# fmt: off
EXACT = {
    "Abs", "Cast", "Ceil", "Clip", "Concat", "Equal", "Expand", "Flatten", "Floor", "Gather", "Identity", "Less", "Max",
    "MaxPool", "Min", "Neg", "Not", "Pad", "Relu", "Reshape", "Sign", "Slice", "Transpose", "Where", "Add", "Sub",
}
# fmt: on


class Tensor(NamedTuple):
    name: str
    shape: tuple
    dtype: np.dtype
    exact: bool

    @property
    def rank(self):
        return len(self.shape)

    @property
    def size(self):
        return math.prod(self.shape)


class Grower:
    """Each method whose name starts with `add_` builds on a float tensor and returns the result, if it fits."""

    def __init__(self, random):
        self.random, self.pick = random, random.choice
        self.nodes, self.feeds, self.constants, self.tensors = [], {}, {}, []

    def chance(self, one_in):
        return self.random.randrange(one_in) == one_in - 1

    def data(self, shape):
        rng = np.random.default_rng(len(self.feeds) + len(self.constants))
        return np.asarray(rng.integers(-8, 9, shape) / 4, np.float32)

    def leaf(self, table, array):
        name = f"{'x' if table is self.feeds else 'c'}{len(table)}"
        table[name] = array
        return Tensor(name, array.shape, array.dtype, True)

    def const(self, array, dtype=np.float32):
        return self.leaf(self.constants, np.asarray(array, dtype))

    def ints(self, items):
        return self.const(items, np.int64)

    def weights(self, *shape):
        return self.const(self.data(shape) / 2)

    def operand(self, shape):
        """A tensor of this shape: one that is there already, a new input, or a constant."""
        known = [t for t in self.tensors if t.shape == tuple(shape) and t.dtype == np.float32]
        if known and not self.chance(3):
            return self.pick(known[::-1])
        return self.leaf(self.pick([self.constants, self.feeds]), self.data(shape))

    def broadcastable(self, shape):
        if self.chance(2):
            return shape
        if shape and self.chance(2):
            axis = self.random.randrange(len(shape))
            return [size if other == axis else 1 for other, size in enumerate(shape)]
        return [self.pick([size, 1]) for size in shape][self.random.randint(0, len(shape)) :]

    def op(self, op_type, *inputs, **attrs):
        inputs = [x if isinstance(x, Tensor | None) else self.const(x) for x in inputs]
        given, name = [x for x in inputs if x], f"t{len(self.nodes)}"
        node = helper.make_node(op_type, [x.name if x else "" for x in inputs], [name], f"n{len(self.nodes)}", **attrs)
        types = {
            x.name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for x in given
        }
        known = {x.name: numpy_helper.from_array(self.constants[x.name]) for x in given if x.name in self.constants}
        schema = onnx.defs.get_schema(op_type, OPSET)
        kind = onnx.shape_inference.infer_node_outputs(schema, node, types, known)[name].tensor_type
        shape, dtype = tuple(dim.dim_value for dim in kind.shape.dim), helper.tensor_dtype_to_np_dtype(kind.elem_type)
        self.nodes.append(node)
        self.tensors.append(Tensor(name, shape, np.dtype(dtype), op_type in EXACT and all(x.exact for x in given)))
        return self.tensors[-1]

    def axis(self, x):
        return self.random.randrange(x.rank)

    def axes(self, x):
        return sorted({self.axis(x) for _ in range(self.random.randint(1, x.rank))})

    def either_way(self, op_type, a, b):
        return self.op(op_type, *self.pick([(a, b), (b, a)]))

    def add_unary(self, x):
        smooth = ["Relu", "Neg", "Abs", "Sigmoid", "Tanh", "Erf", "Identity", "HardSwish", "LeakyRelu", "Gelu"]
        return self.op(self.pick(smooth + ["Floor", "Ceil", "Sign"] * x.exact), x)

    def add_binary(self, x):
        return self.either_way(self.pick(["Add", "Mul", "Sub", "Max"]), x, self.operand(self.broadcastable(x.shape)))

    def add_enlarging(self, x):
        shape = [self.pick([1, 3]) if size == 1 else size for size in (1, *x.shape)][-5:]
        return self.op("Expand", x, self.ints(shape)) if self.chance(2) else self.op("Add", x, self.operand(shape))

    def add_number(self, x):
        op_type, number = self.pick(
            [("Mul", 1), ("Add", 0), ("Sub", 0), ("Div", 1), ("Div", 4), ("Div", 3), ("Pow", 2)]
        )
        return self.op(op_type, x, np.full([1] * self.random.randint(0, min(x.rank + 1, 5)), number))

    def add_diamond(self, x):
        if self.chance(2):
            return self.op("Mul", x, self.op("Sigmoid", x))
        return self.op("Mul", x, self.op("Add", self.op("Erf", self.op("Div", x, 2**0.5)), 1))

    def add_clip(self, x):
        return self.op("Clip", x, self.pick([-1, 0, None]), self.pick([1, 6]))

    def add_casts(self, x):
        to = self.pick([onnx.TensorProto.DOUBLE, *[onnx.TensorProto.INT32, onnx.TensorProto.BOOL] * x.exact])
        y = self.op("Cast", x, to=to)
        if y.dtype != bool and self.chance(2):
            y = self.op(self.pick(["Add", "Mul", "Div"]), y, self.const(self.pick([1, 2, -3]), y.dtype))
        return self.op("Cast", y, to=onnx.TensorProto.FLOAT)

    def condition(self, shape):
        x = self.leaf(self.pick([self.feeds, self.constants]), self.data(shape))
        condition = self.op("Less", x, self.pick([1, 0, 9]))
        return self.op("Not", condition) if self.chance(3) else condition

    def add_where(self, x):
        other = self.operand(self.broadcastable(x.shape))
        return self.op("Where", self.condition(self.broadcastable(x.shape)), *self.pick([(x, other), (other, x)]))

    def add_transpose(self, x):
        return x.rank and self.op("Transpose", x, perm=self.random.sample(range(x.rank), x.rank))

    def reshape(self, x, shape):
        return self.op("Reshape", x, self.ints(shape), allowzero=1)

    def add_reshape(self, x):
        shape = list(x.shape)
        for _ in range(self.random.randint(1, 2)):
            at = self.random.randint(0, len(shape))
            if at < len(shape) - 1 and self.chance(2):
                shape[at : at + 2] = [shape[at] * shape[at + 1]]
            elif at < len(shape) < 5:
                part = self.pick([n for n in (2, 3, 4, 1) if shape[at] % n == 0])
                shape[at : at + 1] = self.pick([[part, shape[at] // part], [shape[at] // part, part]])
        return self.reshape(x, shape)

    def add_slice(self, x):
        if x.rank:
            axis, step = self.axis(x), self.pick([1, 1, 2, -1, -2])
            start, stop = sorted([self.random.randint(0, 2), x.shape[axis] - self.random.randint(0, 1)])
            start, stop = (start, stop) if step > 0 else (stop, self.pick([-1000, start]))
            return self.op("Slice", x, *[self.ints([item]) for item in (start, stop, axis, step)])

    def add_gather(self, x):
        if x.rank and x.size:
            size = x.shape[axis := self.axis(x)]
            anywhere = [self.random.randrange(-size, size) for _ in range(self.random.randint(1, 3))]
            indices = self.pick([anywhere, anywhere[0], range(0, size, 2), range(size)[::-1]])
            return self.op("Gather", x, self.ints(indices), axis=axis)

    def add_concat(self, x):
        if x.rank:
            shape, axis = list(x.shape), self.axis(x)
            shape[axis] = self.pick([shape[axis], 1, 0])
            parts = self.random.sample([x, self.operand(shape)], 2)
            y = self.op("Concat", *parts, axis=axis)
            return self.op("Concat", *parts, self.op("Relu", y), axis=axis) if self.chance(3) else y

    def add_pad(self, x):
        if x.rank and x.size:
            pads = [self.pick([0, 1, 2]) if axis > 1 or self.chance(4) else 0 for axis in [*range(x.rank)] * 2]
            y = self.op("Pad", x, self.ints(pads), self.pick([0, 0, 1.5]))
            return self.pick([self.add_conv, self.add_pool, self.add_unary])(y)

    def add_reduce(self, x):
        if x.rank and x.size:
            op_type = self.pick(["ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"])
            return self.op(op_type, x, self.ints(self.axes(x)), keepdims=self.pick([1, 0]))

    def add_softmax(self, x):
        if x.rank and x.size and self.chance(2):
            axes = self.ints(self.axes(x))
            powers = self.op("Exp", self.op("Sub", x, self.op("ReduceMax", x, axes)))
            return self.op("Div", powers, self.op("ReduceSum", powers, axes))
        return x.rank and self.op("Softmax", x, axis=self.axis(x))

    def add_normalisation(self, x):
        if not x.rank or not x.size:
            return None
        if self.chance(3):
            axis = self.axis(x)
            return self.op("LayerNormalization", x, self.weights(*x.shape[axis:]), axis=axis, epsilon=0.1)
        axes = self.ints(self.axes(x))
        if not self.chance(3):
            x = self.op("Sub", x, self.op("ReduceMean", x, self.ints(self.axes(x)) if self.chance(4) else axes))
        squares = self.op("Pow", x, 2) if self.chance(2) else self.op("Mul", x, x)
        root = self.op("Sqrt", self.op("Add", self.op("ReduceMean", squares, axes), 0.1))
        return self.either_way("Mul", x, self.op("Reciprocal", root)) if self.chance(2) else self.op("Div", x, root)

    def window(self, x):
        kernel = [self.pick([n for n in (3, 1, 2, size) if n <= min(size, 5)]) for size in x.shape[2:]]
        pads = [self.random.randrange(min(width, 2)) for width in kernel * 2]
        return {"kernel_shape": kernel, "pads": pads, "strides": [self.pick([1, 1, 2])] * len(kernel)}

    def add_conv(self, x):
        if 3 <= x.rank <= 5 and all(x.shape[1:]):
            window, groups = self.window(x), self.pick([n for n in (1, 1, x.shape[1], 2) if x.shape[1] % n == 0])
            outputs = groups * self.pick([1, 2, 3] if groups > 1 else SIZES)
            w = self.weights(outputs, x.shape[1] // groups, *window["kernel_shape"])
            y = self.op("Conv", x, w, self.weights(outputs) if self.chance(2) else None, group=groups, **window)
            return self.add_batch_norm(y) if self.chance(2) else y

    def add_batch_norm(self, x):
        if x.rank >= 2 and x.size:
            scale, bias, mean = (self.weights(x.shape[1]) for _ in range(3))
            return self.op("BatchNormalization", x, scale, bias, mean, np.abs(self.data(x.shape[1])) + 0.5)

    def add_pool(self, x):
        if 3 <= x.rank <= 5 and x.size:
            op_type = self.pick(["MaxPool", "AveragePool", "GlobalAveragePool"])
            return self.op(op_type, x, **({} if "Global" in op_type else self.window(x)))

    def add_resize(self, x):
        if x.rank == 4 and x.size:
            sizes = self.ints([*x.shape[:2], *(2 * size for size in x.shape[2:])])
            return self.op("Resize", x, None, None, sizes, mode=self.pick(["nearest", "linear"]))

    def add_shuffle(self, x):
        if x.rank == 4 and x.shape[1] % 2 == 0:
            y = self.reshape(x, [x.shape[0], 2, x.shape[1] // 2, *x.shape[2:]])
            return self.add_conv(self.reshape(self.op("Transpose", y, perm=[0, 2, 1, 3, 4]), x.shape))

    def add_linear(self, x):
        if x.rank:
            y = self.op("MatMul", x, self.weights(x.shape[-1], width := self.pick(SIZES)))
            return self.either_way("Add", y, self.weights(width)) if self.chance(2) else y

    def add_siblings(self, x):
        return x.rank and self.op("Concat", self.add_linear(x), self.add_linear(x), axis=-1)

    def add_head(self, x):
        return x.rank and self.add_linear(self.op("Flatten", x, axis=self.axis(x)))

    def add_matmul(self, x):
        if x.rank >= 2:
            return self.op(
                "MatMul", x, self.operand([*self.broadcastable(x.shape[:-2]), x.shape[-1], self.pick(SIZES)])
            )

    def add_attention(self, q):
        if not 2 <= q.rank <= 5 or not q.size:
            return None
        lead, keys = self.broadcastable(q.shape[:-2]), self.pick(SIZES)
        k, v = self.operand([*lead, keys, q.shape[-1]]), self.operand([*lead, keys, self.pick(SIZES)])
        k = self.op("Transpose", k, perm=[*range(k.rank - 2), k.rank - 1, k.rank - 2])
        scores = self.op("MatMul", *[self.op("Mul", x, 0.6) if self.chance(2) else x for x in (q, k)])
        shape = scores.shape
        for _ in range(self.random.randint(0, 3)):
            step = self.pick(["scale", "add", "where", "regroup"])
            if step == "scale":
                scores = self.op(self.pick(["Div", "Mul"]), scores, self.pick([3, 0.5, -1]))
            elif step == "add":
                scores = self.either_way("Add", scores, self.operand(self.broadcastable(scores.shape)))
            elif step == "where":
                pair = self.random.sample([scores, self.const(self.pick([-1e35, -5, 0]))], 2)
                scores = self.op("Where", self.condition(self.broadcastable(scores.shape)), *pair)
            else:
                scores = self.reshape(scores, [*self.pick([[], [1]]), math.prod(shape[:-2]), *shape[-2:]])
        weights = self.op("Softmax", scores, axis=self.pick([-1, -1, -1, -2]))
        if self.chance(3):
            weights = self.op("Where", self.op("IsNaN", weights), 0, weights)
        del self.tensors[self.tensors.index(k) + 1 :]  # with their huge fills, the scores are no operand for others
        return self.op("MatMul", self.reshape(weights, shape), v)

    def add_cropped_layer(self, x):
        y = self.pick([self.add_linear, self.add_conv])(x)
        for _ in range(self.random.randint(0, 3)):
            y = y and self.pick([self.add_binary, self.add_softmax, self.add_normalisation, self.add_linear])(y)
        return y and self.pick([self.add_slice, self.add_gather])(y)

    def add_lookup(self, x):
        if x.exact and x.rank < 5:
            indices = self.reshape(self.op("Cast", x, to=onnx.TensorProto.INT64), [*x.shape, 1])
            hot = self.either_way("Equal", indices, self.ints(self.pick([[0, 1], [0, 1, 2, 3], [1, 0], [0]])))
            return self.add_linear(self.op("Cast", hot, to=onnx.TensorProto.FLOAT))

    def add_twin(self, x):
        return self.op("Add", self.op("Tanh", x), self.op("Tanh", x))


MOVES = [name for name in vars(Grower) if name.startswith("add_")]
MOVES += ["add_transpose", "add_reshape", "add_conv", "add_binary"] * 2


class Case(NamedTuple):
    model: onnx.ModelProto
    feeds: dict
    tensors: list
    """The names of the tensors that nodes compute, and that may be fetched."""

    def __repr__(self):
        return onnx.printer.to_text(self.model)


@st.composite
def cases(draw):
    g = Grower(draw(st.randoms(use_true_random=False)))
    shape = [0 if g.chance(30) else g.pick(SIZES) for _ in range(g.pick([4, 4, 4, 3, 3, 2, 5, 1, 0]))]
    g.tensors.append(first := g.leaf(g.feeds, g.data(shape if math.prod(shape) < LARGEST else shape[:3])))
    for _ in range(g.random.randint(2, 10)):
        usable = [x for x in g.tensors if x.dtype == np.float32 and x.size <= LARGEST]
        getattr(g, g.pick(MOVES))(g.pick(usable) if g.chance(5) else usable[-1])
    last = g.tensors[-1] if g.nodes else g.op("Identity", first)
    outputs = dict.fromkeys([last.name, *(g.pick(g.tensors).name for _ in range(g.pick([0, 0, 1, 2])))])
    model = make_model(g.nodes, g.feeds, g.constants, " ".join(outputs), OPSET)
    return Case(model, g.feeds, [x.name for x in g.tensors[1:]])
