"""The one list of cases that every backend runs. Sizes are odd, so that no vector or tile divides them."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import BFLOAT16, FLOAT32, is_float
from nnkit.ir.primitives.recurrence import cell_formulas
from nnkit.ir.scalar_ops import SCALAR_OPS
from nnkit.testing.sketch import Case, Sketch

Table = Mapping[str, Callable[[Sketch], Value | Sequence[Value]]]

_SAME = ((1, 1), (1, 1))
_BITS = ("and", "or", "xor", "not", "shl", "shr")
_WHOLE = ("add", "sub", "mul", "div", "mod", "fmod", "max", "min", "neg", "abs", "sign", "eq", "lt", "and", "not")
_DTYPES = (np.float64, np.float16, BFLOAT16, np.int64, np.int32, np.int16, np.int8, np.uint8, np.uint32, np.bool_)


def _scalar(op: str, dtype: Any, g: Sketch) -> Value:
    function = SCALAR_OPS[op]
    count = function.nin if isinstance(function, np.ufunc) else len(inspect.signature(function).parameters)
    return g.map(op, *[g.hard(dtype) for _ in range(count)])


def _shift(op: str, g: Sketch) -> Value:
    return g.map(op, g.hard(np.uint32), g.whole(7, 67, low=0, high=32, dtype=np.uint32))


def _conv(g: Sketch, x: Sequence[int], w: Sequence[int], **attrs: Any) -> Value:
    return g.conv(g.input(*x), g.weights(*w), **attrs)


def _reduce(kind: str, axes: Sequence[int], g: Sketch) -> Value:
    return g.reduce(kind, g.input(3, 5, 19), axes)


def _attention(g: Sketch, heads: int, shared: int, *mask: int) -> Value:
    q, k, v = g.input(2, heads, 9, 16), g.input(2, shared, 13, 16), g.input(2, shared, 13, 16)
    return g.attention(q, k, v, g.input(*mask) if mask else None, scale=0.25)


def _resample(g: Sketch) -> Value:
    indices = g.constant(np.arange(18).reshape(9, 2) // 4)
    return g.emit("resample", g.input(2, 5, 19), indices, g.constant(np.full((9, 2), [0.25, 0.75], FLOAT32)), axis=1)


def _suppress(g: Sketch) -> Value:
    corners = g.input(2, 4, 37, draw=lambda random, shape: random.random(shape) + np.c_[[0, 0, 1, 1]])
    return g.emit("suppress", corners, g.whole(2, 3, 41, low=-1, high=39), most=19, threshold=0.5)


def _recurrent(g: Sketch) -> Sequence[Value]:
    def cell(b: Builder, x: Sequence[Value], h: Sequence[Value], states: Sequence[Value]) -> list[Value]:
        return [b.map("tanh", x[0] + h[0] * 0.25) * b.map("sigmoid", x[1] + states[0])]

    operands = g.input(4, 3, 2, 10), g.weights(2, 5, 10), g.input(3, 2, 5)
    return g.emit_many("recurrent", *operands, cell=cell_formulas(cell, 2, 1, FLOAT32), reverse=(False, True))


def _integer(op: str, g: Sketch, x: Sequence[int], w: Sequence[int], **attrs: Any) -> Value:
    zeros = g.constant([120], np.uint8), g.constant([3], np.int8)
    return g.emit(op, g.input(*x, dtype=np.uint8), g.weights(*w, dtype=np.int8), *zeros, **attrs)


def _scales(g: Sketch) -> tuple[Value, Value]:
    return g.constant([[1 / 64]], FLOAT32), g.constant([[3]], np.int8)


PRODUCTS: Table = {
    "matmul": lambda g: g.input(13, 37) @ g.weights(37, 70),
    "conv 3x3": lambda g: _conv(g, (2, 9, 11, 19), (3, 3, 19, 21), pads=_SAME),
    "conv 1x1": lambda g: _conv(g, (1, 5, 7, 18), (1, 1, 18, 35)),
}

# These also run on windows of larger tensors.
COMMON: Table = {
    **PRODUCTS,
    "conv depthwise": lambda g: _conv(g, (2, 9, 8, 19), (3, 3, 1, 19), pads=_SAME, groups=19),
    "add with broadcasting": lambda g: g.input(3, 1, 19) + g.input(5, 19),
    "relu": lambda g: g.map("max", g.input(5, 19), 0),
    "pool max": lambda g: g.pool("max", g.input(2, 9, 8, 19), (3, 3), strides=(2, 2), pads=_SAME),
    "reduce mean of space": lambda g: g.reduce("mean", g.input(2, 5, 7, 19), (1, 2)),
    "softmax": lambda g: g.softmax(g.input(5, 37) * 30, -1),
    "normalize": lambda g: g.normalize(g.input(5, 37), [-1], 1e-5),
    "attention": lambda g: _attention(g, 2, 2),
    "transpose": lambda g: g.transpose(g.input(2, 5, 7, 19), (0, 3, 1, 2)),
    "gather": lambda g: g.gather(g.input(11, 19), g.whole(3, 5, low=-11, high=11), 0),
}

_OPS: Table = {
    **COMMON,
    "matmul in batches": lambda g: g.input(2, 1, 5, 9) @ g.input(3, 9, 17),
    "matmul with bias and relu": lambda g: g.map("max", g.input(7, 33) @ g.weights(33, 18) + g.weights(18), 0),
    "conv with a residual": lambda g: _conv(g, (1, 6, 7, 8), (3, 3, 8, 17), pads=_SAME) + g.input(1, 6, 7, 17),
    "conv strided": lambda g: _conv(g, (1, 15, 14, 3), (5, 4, 3, 17), strides=(2, 3), pads=((2, 1), (0, 3))),
    "conv dilated in groups": lambda g: _conv(g, (1, 9, 9, 6), (3, 3, 2, 9), dilations=(2, 1), groups=3),
    "conv depthwise strided": lambda g: _conv(g, (1, 9, 9, 5), (5, 5, 1, 10), strides=(2, 2), pads=_SAME, groups=5),
    "conv 1-d": lambda g: _conv(g, (2, 17, 5), (3, 5, 7)),
    "conv 3-d": lambda g: _conv(g, (1, 4, 5, 6, 3), (2, 3, 2, 3, 5)),
    "pool sum": lambda g: g.pool("sum", g.input(1, 7, 8, 5), (2, 3), dilations=(2, 1), pads=((0, 1), (2, 0))),
    **{f"reduce {kind}": partial(_reduce, kind, [2]) for kind in ("sum", "prod", "max", "min")},
    "reduce over outer axes": partial(_reduce, "sum", [0, 2]),
    "reduce max with NaN": lambda g: g.reduce("max", g.hard(), [1]),
    "softmax of a middle axis": lambda g: g.softmax(g.input(3, 5, 7), 1),
    "normalize without centring": lambda g: g.normalize(g.input(3, 5, 7), [1, 2], 1e-3, center=False),
    "attention masked, with shared heads": lambda g: _attention(g, 4, 2, 2, 1, 9, 13),
    "reshape": lambda g: g.reshape(g.input(3, 10), (5, 6)),
    "slice": lambda g: g.slice(g.input(7, 9, 5), {0: slice(1, 6, 2), 1: slice(None, None, -1)}),
    "broadcast": lambda g: g.broadcast(g.input(3, 1, 5), (2, 3, 7, 5)),
    "concat": lambda g: g.concat([g.input(3, 2, 5), g.weights(3, 1, 5), g.input(3, 7, 5)], 1),
    "pad": lambda g: g.pad(g.input(3, 5), ((1, 0), (2, 3)), 1.5),
    "gather of the last axis": lambda g: g.gather(g.input(5, 9), g.whole(7, low=0, high=9, dtype=np.int32), 1),
    "where": lambda g: g.where(g.input(7, 1, dtype=bool), g.hard(), 2),
    "a chain with two outputs": lambda g: [x := g.map("tanh", g.input(5, 19)), x * g.map("sigmoid", x) + 1],
    "resample": _resample,
    "resample at computed places": lambda g: g.emit(
        "resample", g.input(5, 131), g.whole(9, 3, low=-2, high=7), g.input(9, 3), axis=0
    ),
    "suppress": _suppress,
    "scatter": lambda g: g.emit("scatter", g.input(7, 19), g.whole(12, low=-7, high=7), g.input(12, 19), kind="set"),
    "scattered sum": lambda g: g.emit("scatter", g.input(7), g.whole(30, low=0, high=7), g.input(30), kind="sum"),
    "log_softmax": lambda g: g.emit("log_softmax", g.map("round", g.input(5, 37) * 3), axis=1),
    "blocked_matmul": lambda g: g.emit(
        "blocked_matmul",
        g.input(2, 36),
        g.weights(3, 12, 37, dtype=np.int8),
        g.weights(3, 1, 37),
        g.weights(3, 1, 37, dtype=np.int8),
    ),
    "top_k": lambda g: g.emit_many("top_k", g.hard(), k=9, largest=True),
    "running": lambda g: g.emit("running", g.input(3, 7, 19), kind="sum", axis=1, exclusive=True, reverse=True),
    "reduce_span": lambda g: g.emit(
        "reduce_span", g.input(9, 19), g.whole(1, low=-2, high=4), g.whole(1, low=5, high=12), kind="sum"
    ),
    "recurrent": _recurrent,
    "quantize": lambda g: g.emit("quantize", g.input(5, 19), *_scales(g)),
    "dequantize": lambda g: g.emit("dequantize", g.input(5, 19, dtype=np.int8), *_scales(g)),
    "integer_matmul": lambda g: _integer("integer_matmul", g, (7, 37), (37, 19)),
    "integer_conv": lambda g: _integer(
        "integer_conv", g, (1, 6, 7, 5), (3, 3, 5, 19), strides=(1, 1), dilations=(1, 1), pads=_SAME, groups=1
    ),
}

_SHAPES: Table = {
    "a scalar": lambda g: g.input() + g.input(),
    "one element": lambda g: g.input(1, 1) + g.input(1, 1),
    "one operand twice": lambda g: (x := g.input(67)) * x,
    "a long vector": lambda g: g.input(100_003) + g.input(100_003),
    "rank 7": lambda g: g.input(2, 1, 3, 1, 2, 1, 3) + g.input(2, 1, 3, 1, 2, 1),
    "transpose of rank 6": lambda g: g.transpose(g.input(2, 3, 2, 3, 2, 3), (4, 1, 5, 0, 3, 2)),
    "add of nothing": lambda g: g.input(0, 5) + g.input(1, 5),
    "sum of nothing": lambda g: g.reduce("sum", g.input(3, 0), [1]),
    "sum of a long row": lambda g: g.reduce("sum", g.map("abs", g.input(100_003)), [0]),
    "gather of nothing": lambda g: g.gather(g.input(4, 3), g.whole(0, low=0, high=4), 0),
    "softmax of one": lambda g: g.softmax(g.input(3, 1), 1),
    "matmul of no rows": lambda g: g.input(0, 5) @ g.weights(5, 3),
    "matmul of no depth": lambda g: g.input(3, 0) @ g.weights(0, 5),
    "matmul of vectors": lambda g: g.input(129) @ g.weights(129),
    "matmul of one row": lambda g: g.input(1, 65) @ g.weights(65, 131),
    "matmul of many tiles": lambda g: g.input(131, 523) @ g.weights(523, 139),
    "conv of no images": lambda g: _conv(g, (0, 5, 5, 3), (3, 3, 3, 4)),
    "conv of one pixel": lambda g: _conv(g, (1, 1, 1, 1), (3, 3, 1, 1), pads=_SAME),
    "conv that sees only padding": lambda g: _conv(g, (1, 2, 3, 4), (1, 1, 4, 5), pads=((2, 2), (3, 0))),
}


def _cases(table: Table) -> list[Case]:
    return [Case(name, build) for name, build in table.items()]


def _scalar_cases() -> Iterator[Case]:
    for op in SCALAR_OPS:
        if op not in (*_BITS, "where"):
            yield Case(op, partial(_scalar, op, FLOAT32))
    yield from (Case(f"{op} of int32", partial(_scalar, op, np.int32)) for op in _WHOLE)
    yield from (Case(f"{op} of bool", partial(_scalar, op, np.bool_)) for op in ("or", "xor", "not"))
    yield from (Case(f"{op} of uint32", partial(_shift, op)) for op in ("shl", "shr"))


def _dtype_table(dtype: Any) -> Table:
    name = np.dtype(dtype).name
    table: dict[str, Callable[[Sketch], Value]] = {
        f"{name} to float32": lambda g: g.cast(g.hard(dtype), FLOAT32),
        f"float32 to {name}": lambda g: g.cast(
            g.input(67, draw=lambda random, shape: random.random(shape) * 99), dtype
        ),
        f"transpose of {name}": lambda g: g.transpose(g.input(5, 19, dtype=dtype), (1, 0)),
    }
    if name != "bool":
        table[f"mul of {name}"] = partial(_scalar, "mul", dtype)
    if is_float(np.dtype(dtype)) or name in ("int32", "int64"):
        table[f"matmul of {name}"] = lambda g: g.input(5, 19, dtype=dtype) @ g.weights(19, 7, dtype=dtype)
        table[f"sum of {name}"] = lambda g: g.reduce("sum", g.input(5, 19, dtype=dtype), [1])
    return table


CASES: Mapping[str, Sequence[Case]] = {
    "ops": [
        *_cases(_OPS),
        *(Case(f"conv 3x3, {way}", PRODUCTS["conv 3x3"], algorithm=way) for way in ("direct", "winograd")),
        Case("gather out of range", lambda g: g.gather(g.input(4, 3), g.whole(5, low=4, high=9), 0), raises=True),
        Case(
            "scatter out of range",
            lambda g: g.emit("scatter", g.input(4), g.whole(5, low=4, high=9), g.input(5), kind="set"),
            raises=True,
        ),
    ],
    "scalar ops": list(_scalar_cases()),
    "dtypes": [case for dtype in _DTYPES for case in _cases(_dtype_table(dtype))],
    "shapes": _cases(_SHAPES),
}
