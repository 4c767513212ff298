from functools import partial

import ml_dtypes
import numpy as np
import pytest

import nnkit
from tests.frontends.onnx.ops.single import Op
from tests.support import assert_close, check, integers, node, onnxruntime_outputs, ops, rand

Microsoft = partial(Op, domain="com.microsoft")
U8, I8 = np.uint8, np.int8


def quantised(dtype, *shape, scale=0.05, seed=0):
    """A tensor, its scale and its zero point."""
    return integers(dtype, *shape, seed=seed), np.float32(scale), dtype(120 if dtype is U8 else -7)


def check_within_a_step(op):
    """ONNX Runtime's kernels round in other places, and differently on different processors."""
    (expected,) = onnxruntime_outputs(*op.model(1)).values()
    for (actual,) in op.run(disable_compile=True), op.run():
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        apart = np.abs(actual.astype(int) - expected)
        assert apart.max() <= 1 and apart.mean() < 0.1 and expected.std() > 2


@pytest.mark.parametrize("dtype", [U8, I8, np.int16, np.uint16])
@pytest.mark.parametrize(("shape", "attrs"), [((), {}), ((7,), {"axis": -1}), ((3, 3), {"block_size": 3})])
def test_each_granularity(dtype, shape, attrs):
    scale, zero = np.abs(rand(*shape)) / 50, np.asarray(integers(dtype, *shape))
    Op("QuantizeLinear", 3 * rand(3, 7), scale, zero, **attrs).check()
    Op("DequantizeLinear", integers(dtype, 3, 7), scale, zero, **attrs).check()


def test_halves_go_to_even_and_infinities_saturate():
    Op("QuantizeLinear", [0.5, 1.5, 2.5, -0.5, np.inf, -np.inf], 1.0, I8(1)).check(I8([1, 3, 3, 1, 127, -128]))


@pytest.mark.parametrize("x", [rand(4, 5), np.abs(rand(9)), -np.abs(rand(9)), np.zeros(3, np.float32)])
def test_dynamic_quantisation(x):
    Op("DynamicQuantizeLinear", x, outputs=3).check()


@pytest.mark.parametrize(("a_shape", "b_shape"), [((2, 3, 700), (700, 5)), ((4, 9), (2, 9, 5)), ((9,), (9, 5))])
@pytest.mark.parametrize(("a_type", "b_type"), [(U8, U8), (U8, I8), (I8, I8), (I8, U8)])
def test_integer_products_are_exact(a_shape, b_shape, a_type, b_type):
    a, b, a_zero, b_zero = integers(a_type, *a_shape), integers(b_type, *b_shape), a_type(3), integers(b_type, 5)
    Op("MatMulInteger", a, b, a_zero, b_zero).check((a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero))


@pytest.mark.parametrize("depth", [258, 259, 3001])
def test_sums_beyond_the_digits_of_float32_are_exact(depth):
    a, b = np.full((1, depth), 255, U8), np.full((depth, 1), -128, I8)
    Op("MatMulInteger", a, b, U8(0), I8(127)).check(np.int32([[-depth * 255**2]]))


def test_a_zero_point_for_each_row():
    a, b, zeros = integers(U8, 3, 3), integers(I8, 3, 4), U8([1, 128, 255])
    Op("MatMulInteger", a, b, zeros).check((a.astype(np.int32) - zeros[:, None]) @ b)


@pytest.mark.parametrize("group", [1, 2, 6])
def test_convolutions_pad_with_the_zero_point(group):
    window = {"group": group, "pads": [1, 2, 0, 1], "strides": [2, 1]}
    x, w = quantised(U8, 2, 6, 7, 5), integers(U8, 6, 6 // group, 3, 3)
    Op("ConvInteger", x[0], w, x[2], U8(130), **window).check()
    scales, bias = np.linspace(0.001, 0.002, 6, dtype=np.float32), integers(np.int16, 6).astype(np.int32)
    check_within_a_step(Op("QLinearConv", *x, w, scales, np.full(6, 130, U8), 0.05, U8(99), bias, **window))


def test_qlinear_ops_reach_the_integer_primitives():
    y = np.float32(1), U8(9)
    assert "integer_conv" in ops(Op("QLinearConv", *quantised(U8, 1, 2, 5), *quantised(I8, 3, 2, 2), *y).compile())
    assert "integer_matmul" in ops(Op("QLinearMatMul", *quantised(U8, 3, 2), *quantised(I8, 2, 4), *y).compile())


A, B = quantised(U8, 2, 4, 5, 6), quantised(U8, 2, 4, 5, 6, scale=0.03, seed=1)
Y = np.float32(0.07), U8(110)
# Seven bits, because without VNNI the kernels of ONNX Runtime saturate on more.
WEIGHTS, COLUMN_SCALES = integers(I8, 16, 12) // 2, np.linspace(0.002, 0.004, 12, dtype=np.float32)


@pytest.mark.parametrize(
    "op",
    [
        Microsoft("QLinearAdd", *A, *B, *Y),
        Microsoft("QLinearMul", *A, *quantised(U8, 5, 1), *Y),
        Microsoft("QLinearSigmoid", *A, 1 / 256, U8(0)),
        Microsoft("QLinearLeakyRelu", *A, *Y, alpha=0.1),
        Microsoft("QLinearSoftmax", *A, 1 / 256, U8(0), axis=1, opset=21),
        Microsoft("QLinearAveragePool", *A, *Y, kernel_shape=[2, 3], pads=[1, 1, 0, 0]),
        Microsoft("QLinearGlobalAveragePool", *A, *Y, channels_last=1),
        Microsoft("QLinearConcat", *Y, *A, *B, axis=1),
        Microsoft("QLinearWhere", A[0] > 99, *A, *B, *Y),
        Microsoft(
            "QGemm", *quantised(U8, 16, 5), WEIGHTS, COLUMN_SCALES, np.zeros(12, I8), np.int32([999]), *Y, transA=1
        ),
    ],
    ids=str,
)
def test_microsoft_ops_with_quantised_results(op):
    if op.node.op_type == "QLinearSoftmax":
        op.node.attribute.add(name="opset", i=13, type=2)
    check_within_a_step(op)


@pytest.mark.parametrize(
    "op",
    [
        Microsoft("QGemm", *quantised(U8, 5, 16), WEIGHTS.T, 0.01, I8(0), transB=1, alpha=0.5),
        Microsoft("MatMulIntegerToFloat", integers(U8, 2, 5, 16), WEIGHTS, 0.1, COLUMN_SCALES, U8(9), None, rand(12)),
        Microsoft("DynamicQuantizeMatMul", rand(2, 5, 16), WEIGHTS, 0.01, I8(2), rand(12)),
        Microsoft(
            "QAttention",
            integers(U8, 2, 5, 16),
            WEIGHTS,
            rand(12),
            0.01,
            COLUMN_SCALES,
            np.int32([5, 3]),
            U8(99),
            num_heads=2,
        ),
    ],
    ids=str,
)
def test_microsoft_ops_with_float_results(op):
    op.check()


def test_quantised_lstm():
    w, r, parameters = WEIGHTS[None, :4], WEIGHTS[None, 4:7], (COLUMN_SCALES[None], np.zeros((1, 12), I8))
    op = Microsoft("DynamicQuantizeLSTM", rand(5, 2, 4), w, r, *[None] * 5, *parameters * 2, hidden_size=3, outputs=3)
    op.check(tolerance=0.02)  # ONNX Runtime rounds the activations too


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", ["none", "packed", "float"])
def test_matmul_n_bits_with_a_last_block_that_is_not_full(bits, zeros):
    zero = {"none": None, "packed": integers(U8, 5, -(-3 * bits // 8)), "float": rand(5, 3)}[zeros]
    if (bits, zeros) == (8, "float"):
        zero = None  # ONNX Runtime has no kernel for it
    weights = integers(U8, 5, 3, 2 * bits), rand(5, 3), zero, None, rand(5)
    Microsoft("MatMulNBits", rand(2, 3, 40), *weights, K=40, N=5, bits=bits, block_size=16).check()


@pytest.mark.parametrize("zeros", [[], [integers(U8, 6, 2)]])
def test_gather_from_quantised_rows(zeros):
    Microsoft("GatherBlockQuantized", integers(U8, 6, 24), [[5, 0], [-1, 2]], rand(6, 3), *zeros, block_size=16).check()


def test_gather_along_the_quantised_axis():
    data, scales = (integers(I8, 32, 3) // 16).astype(ml_dtypes.int4), rand(2, 3)
    op = Microsoft("GatherBlockQuantized", data, [31, 2], scales, block_size=16, quantize_axis=0)
    op.check(data[[31, 2]].astype(np.float32) * scales[::-1])


@pytest.mark.parametrize(
    ("name", "head", "body", "tail", "expected"),
    [
        ("q8_1", np.float16([0.5, 9]), I8([-3, 100] * 16), 0, [-1.5, 50] * 16),
        ("q8_k", np.float32([0.5]), I8([-3, 100] * 128), 32, [-1.5, 50] * 128),
        ("q1_0", np.float16([2]), U8([0b00011100] * 16), 0, [-2, -2, 2, 2, 2, -2, -2, -2] * 16),
        ("q2_0", np.float16([2]), U8([0b00011100] * 16), 0, [-2, 4, 0, -2] * 16),
    ],
)
def test_packed_blocks(name, head, body, tail, expected):
    block = np.concatenate([head.view(U8), body.view(U8), np.zeros(tail, U8)])
    (y,) = Op("DequantizePacked", np.tile(block, 2), format=f"gguf:{name}", shape=[2, len(expected)], opset=29).run()
    assert_close(y, np.float32([expected] * 2))


@pytest.mark.parametrize(
    ("op", "complaint"),
    [
        (Op("QuantizeLinear", rand(2, 3), rand(2)), "does not fit axis 1"),
        (Op("DequantizeLinear", integers(U8, 2, 8), rand(2, 3), block_size=4), "does not fit blocks of 4"),
        (Op("DequantizeLinear", integers(U8, 2), 1.0, I8(0)), "does not have the dtype"),
        (Op("DequantizePacked", integers(U8, 17), format="gguf:q4_0", shape=[32], opset=29), "does not hold"),
        (Op("DequantizePacked", integers(U8, 18), format="q4_0", shape=[32], opset=29), 'Did you mean "gguf:q4_0"'),
    ],
    ids=str,
)
def test_bad_parameters_are_named(op, complaint):
    with pytest.raises(nnkit.Error, match=complaint):
        op.run()


@pytest.mark.parametrize("depth", [4096, 4100])
def test_weights_in_blocks_are_dequantised_ahead(depth):
    weights = {"q": (integers(I8, depth, 300) // 16).astype(ml_dtypes.int4), "scale": rand(-(-depth // 128), 300)}
    nodes = [node("DequantizeLinear", "q scale", "w", axis=0, block_size=128), node("MatMul", "x w", "y")]
    assert ops(check(nodes, {"x": rand(2, depth)}, weights, backends=["numpy"])) == ["matmul"]


def test_matmul_n_bits_unpacks_its_weights_ahead():
    weights = integers(U8, 512, 32, 32), rand(512, 32)
    op = Microsoft("MatMulNBits", rand(1, 4096), *weights, K=4096, N=512, bits=2, block_size=128)
    assert ops(op.compile()) == ["matmul"]
