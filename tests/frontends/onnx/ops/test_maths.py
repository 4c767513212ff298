"""Activations, arithmetic, casts, reductions and products: old opsets, empty tensors, scalars and extreme values."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import nnkit
from tests.frontends.onnx.ops.single import Op
from tests.support import ops, rand

X, EMPTY, SCALAR = rand(2, 3, 4), rand(2, 0, 4), rand()
INTS = np.array([[-7, 5, 0], [9, -2, -1]], np.int32)
FAR = np.array([-1e4, -100, -20, -1, -1e-4, 0, 1e-4, 1, 20, 100, 1e4], np.float32)
INF, NAN = np.inf, np.nan

# Each in float64, from its definition.
ACTIVATIONS = {
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Celu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Swish": lambda x: x / (1 + np.exp(-x)),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}
REDUCTIONS = [
    f"Reduce{x}" for x in ("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_accurate_in_every_element_far_from_zero(name, dtype):
    x = FAR.astype(dtype)
    with np.errstate(over="ignore"):
        expected = ACTIVATIONS[name](x.astype(np.float64))
    (y,), limits = Op(name, x, opset=28).run(), ml_dtypes.finfo(dtype)
    assert y.dtype == dtype
    np.testing.assert_allclose(y.astype(np.float64), expected, 8 * float(limits.eps), 1e3 * float(limits.tiny))


@pytest.mark.parametrize(
    "op",
    [
        Op("Clip", X, min=-0.5, opset=7),
        Op("Clip", X, 1.0, -1.0),
        Op("Clip", INTS, None, np.int32(2)),
        Op("Relu", INTS),
        Op("LeakyRelu", [-INF, -1.0, NAN, INF], alpha=2.0, opset=7),
        Op("PRelu", X, rand(3, 1), opset=7),
        Op("Selu", SCALAR, opset=7),
        Op("Celu", X, alpha=2.0),
        Op("Shrink", INTS, lambd=1.5, bias=0.5),
        Op("Gelu", EMPTY),
        Op("Pow", INTS, 2.0),
        Op("Pow", X, [[3]]),
        Op("Max", X, rand(4), SCALAR, opset=8),
        Op("Mean", X.astype(np.float32), rand(3, 1), opset=8),
        Op("Mod", INTS, np.int32(-4)),
        Op("Equal", ["a", "b"], ["b"]),
        Op("Where", [True, False], ["a", "b"], "c"),
        Op("Cast", ["1e3", "-INF", "nan", "2.5"], to=TensorProto.FLOAT),
        Op("Cast", ["9007199254740993", "-4"], to=TensorProto.INT64),
        Op("Cast", [1.0, -0.25, INF, NAN], to=TensorProto.STRING),
        Op("Cast", INTS, to=TensorProto.STRING),
        Op("Cast", [True, False], to=TensorProto.STRING),
        Op("Cast", [300, -129], to=TensorProto.INT8),
        Op("Cast", [0.0, -0.0, NAN, 1e-30], to=TensorProto.BOOL),
        Op("Range", 10, -5, -4),
        Op("Range", 1.0, 0.0, 0.5),
        Op("Range", 0.0, 0.3, 0.1),
        Op("Range", 0.0, 1.0, 0.1),
        Op("ConstantOfShape", []),
        Op("EyeLike", rand(2, 4), k=-1, dtype=TensorProto.INT32),
        *[Op(name, abs(X), axes=[-1, 0], keepdims=0, opset=11) for name in REDUCTIONS],
        *[Op(name, abs(SCALAR)) for name in REDUCTIONS],
        *[Op(name, EMPTY, [1]) for name in REDUCTIONS],
        *[Op(name, INTS, [1]) for name in REDUCTIONS if "Log" not in name],
        Op("ReduceSum", X, [], noop_with_empty_axes=1),
        Op("ReduceLogSumExp", [[1e3, 1e3], [-1e3, -1e3], [-INF, 0]], [1]),
        Op("CumSum", INTS, -1, exclusive=1, reverse=1),
        Op("CumSum", EMPTY, 1, exclusive=1),
        Op("CumSum", X, [0], opset=11),
        Op("MatMul", rand(4), rand(2, 4, 3)),
        Op("MatMul", INTS, INTS.T),
        Op("Gemm", rand(3, 2), rand(4, 3), SCALAR, transA=1, transB=1, alpha=0.5, beta=2.0, opset=7),
        Op("Det", rand(2, 3, 3)),
        Op("DFT", rand(2, 5, 1), 8, onesided=1, opset=17),
        Op("DFT", rand(2, 6, 3, 2), 4, 1, inverse=1),
        Op("STFT", rand(2, 40, 1), 7, rand(16)),
        Op("STFT", rand(1, 40, 2), 8, None, 16, onesided=0),
        Op("HammingWindow", 9, periodic=0),
        Op("MelWeightMatrix", 20, 400, 16000, 20.0, 7600.0),
    ],
    ids=str,
)
def test_it_agrees_with_onnx_runtime(op):
    op.check()


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (Op("ReduceLogSumExp", [[INF, 1], [-INF, -INF]], [1], keepdims=0), [INF, -INF]),
        (Op("ReduceL2", np.float16([300, 400]), keepdims=0), np.float16(500)),
        (Op("ReduceSumSquare", [2.0, -3.0], noop_with_empty_axes=1), [4.0, 9.0]),
        (Op("CumSum", np.ones(5000, np.float16), 0), np.arange(1, 5001).astype(np.float16)),
        (Op("Cast", ["100.5", "1e3"], to=TensorProto.INT64), [100, 1000]),
        (Op("Cast", np.array([-8, 7], ml_dtypes.int4), to=TensorProto.UINT2), np.array([0, 3], ml_dtypes.uint2)),
        (Op("Cast", [10**6, -3], to=TensorProto.FLOAT8E4M3FN), np.array([448, -3], ml_dtypes.float8_e4m3fn)),
        (Op("Cast", [99.0, -1.1], to=TensorProto.FLOAT6E2M3), np.array([7.5, -1.125], ml_dtypes.float6_e2m3fn)),
        (
            Op("Cast", [1.4, 1.5, 0.0, INF], to=TensorProto.FLOAT8E8M0, round_mode="nearest", saturate=0, opset=24),
            np.array([1, 2, NAN, NAN], ml_dtypes.float8_e8m0fnu),
        ),
        (
            Op("BitCast", np.array([-1], ml_dtypes.int4), to=TensorProto.UINT4, opset=26),
            np.array([15], ml_dtypes.uint4),
        ),
        (Op("Pack", np.uint8([[1, 2, 3], [31, 0, 16]]), bits=5, opset=29), np.uint8([[65, 12], [31, 64]])),
        (Op("Unpack", np.uint8([102, 7]), 7, radix=3, group_size=5, opset=29), np.uint8([0, 1, 2, 0, 1, 1, 2])),
        (Op("ImageDecoder", np.uint8(list(b"\x89PNG, but not really"))), np.zeros((0, 0, 3), np.uint8)),
    ],
    ids=lambda x: str(x) if isinstance(x, Op) else "",
)
def test_it_follows_the_standard_where_onnx_runtime_is_no_guide(op, expected):
    op.check(expected)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bqc, bchw -> bqhw", [(1, 3, 4), (1, 4, 2, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...j,j->...i", [(2, 3, 4, 5), (5,)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("ij,ij,ij->j", [(2, 3), (1, 3), (2, 1)]),
        ("iij,jkk", [(3, 3, 2), (2, 4, 4)]),
        ("iii->i", [(3, 3, 3)]),
        ("baB", [(2, 3, 4)]),
        ("i,j", [(3,), (4,)]),
        (",i->", [(), (4,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("ij,jk->ik", [(2, 1), (4, 3)]),
    ],
)
def test_einsum_agrees_with_numpy_and_needs_no_host(equation, shapes):
    operands = [rand(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    op = Op("Einsum", *operands, equation=equation)
    op.check(np.einsum(equation, *operands))
    assert "host" not in ops(op.compile(len(operands)))


def test_einsum_multiplies_the_cheapest_pair_first():
    session = Op("Einsum", rand(300, 2), rand(2, 300), rand(300, 3), equation="ij,jk,kl").compile(3)
    assert max(value.size for step in session.plan.steps for value in step.node.outputs) == 900


@pytest.mark.parametrize(
    ("op", "complaint"),
    [
        (Op("Gelu", X, approximate="tan"), 'Did you mean "tanh"'),
        (Op("PRelu", rand(3), rand(2, 3)), "slope"),
        (Op("Clip", X, rand(4)), "must be scalars"),
        (Op("SwiGLU", X, rand(4), opset=28), "gate"),
        (Op("Cast", X, to=99), "no data type number 99"),
        (Op("Cast", ["one"], to=TensorProto.INT32), "not a number.*one"),
        (Op("BitCast", X, to=TensorProto.INT64, opset=26), "cannot be read as int64"),
        (Op("Range", 0, 5, 0), "zero"),
        (Op("Range", 0.0, INF, 1.0), "no range"),
        (Op("ReduceSum", X, [3]), "axis 3 is out of range"),
        (Op("Det", X), "square"),
        (Op("Einsum", X, equation="ij"), 'term "ij" does not fit'),
        (Op("Einsum", X, equation="ijk->l"), "must occur"),
        (Op("Einsum", X, equation="i.k"), "bad term"),
        (Op("Einsum", X, X, equation="ijk,kji"), "do not agree"),
        (Op("GroupedMatMul", rand(1, 3), X, [[-1]], opset=29), "index -1 is out of range"),
        (Op("DFT", X), "real"),
        (Op("STFT", rand(1, 8, 1), 2, rand(16)), "do not fit"),
        (Op("Pack", np.uint8([8]), bits=3, opset=29), "code 8 is too large"),
        (Op("Unpack", np.uint8([8]), 5, bits=3, opset=29), "cannot hold 5 codes"),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "options", [{"disable_compile": True}, {"backends": ["numpy"]}], ids=["interpreted", "compiled"]
)
def test_a_bad_operand_is_an_error_that_names_the_node(op, complaint, options):
    with pytest.raises(nnkit.Error, match=f"make_y0.*{complaint}"):
        op.run(**options)


def test_a_bin_that_cancels_exactly_still_has_a_phase():
    """Vocoders take atan(imag / real) of a signal that is constant wherever speech has no voice."""
    signal = np.float32([0.3] * 40 + [0] * 20).reshape(1, -1, 1)
    (y,) = Op("STFT", signal, 20, np.ones(20, np.float32)).run()
    assert np.isfinite(y[0, :2, :, 1] / y[0, :2, :, 0]).all() and not y[0, 2].any()
    np.testing.assert_allclose(y[0, :2, :, 0], [[6] + [0] * 10] * 2, atol=1e-6)
