"""Single TFLite ops against LiteRT's reference kernels."""

import numpy as np
import pytest

import nnkit
from nnkit.frontends.tflite.graphs import OPS
from tests.frontends.tflite.writer import Tensor, on_litert, result, run, single, variable
from tests.support import assert_close, ops, rand

X, Y, IMAGE = rand(2, 3, 4), rand(3, 1), rand(2, 7, 6, 4)
INTS, DIVISORS = np.int32([[-7, 5, 0], [9, -2, -8]]), np.int32([2, -3, 4])
I32, I64, BOOL, COMPLEX = (result(dtype) for dtype in (np.int32, np.int64, np.bool_, np.complex64))
SAME, VALID, RELU, RELU6, TANH = 0, 1, 1, 3, 4
BOXES = np.float32([[0, 0, 1, 1], [0, 0.1, 1, 1.1], [1, 0.9, 0, -0.1], [0, 10, 1, 11], [0, 10.4, 1, 11.4]])
SCORES = np.float32([0.9, 0.75, 0.6, 0.95, 0.5])


def quantised(*shape, dtype=np.int8, scale=0.05, zero=-3, axis=0, seed=0):
    limits = np.iinfo(dtype)
    array = np.random.default_rng([seed, *shape]).integers(limits.min + 1, limits.max, shape, dtype)
    return Tensor(array, scale=scale, zero=zero, axis=axis)


def bias(scales, dtype=np.int32):
    return Tensor((rand(len(scales)) * 3000).astype(dtype), scale=scales)


def lstm_weights(cifg=False, peepholes=False, projection=False, seed=0):
    """For 4 features and 5 cells, with 3 outputs after a projection."""

    def group(count, *shape):
        return [None if cifg and not index else rand(*shape, seed=seed + index) / 2 for index in range(count)]

    projected = [rand(3, 5), rand(3)] if projection else [None, None]
    holes = group(3, 5) if peepholes else [None] * 3
    return [*group(4, 5, 4), *group(4, 5, 3 if projection else 5), *holes, *group(4, 5), *projected]


def sequence_lstm(*norms, timeMajor=False, **kind):
    batch = X.shape[timeMajor]
    states = variable(batch, 3 if kind.get("projection") else 5), variable(batch, 5)
    fields = {"fusedActivationFunction": TANH, "cellClip": 0.8, "projClip": 0.9, "timeMajor": timeMajor}
    inputs = X, *lstm_weights(**kind), *states, *norms
    return single("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, options="UnidirectionalSequenceLSTM", **fields)


def rnn_operands(seed=0):
    return rand(5, 4, seed=seed), rand(5, 5, seed=seed), rand(5, seed=seed), variable(2, 5)


def pool(name, x, padding, out=None, **more):
    window = {"padding": padding, "strideH": 2, "strideW": 1, "filterHeight": 2, "filterWidth": 3}
    return single(name, x, out=out, options="Pool2D", **window, **more)


def conv(*inputs, name="CONV_2D", options="Conv2D", padding=SAME, **more):
    return single(name, *inputs, options=options, padding=padding, strideH=2, strideW=1, **more)


def depthwise(*inputs, **more):
    return conv(*inputs, name="DEPTHWISE_CONV_2D", options="DepthwiseConv2D", depthMultiplier=2, **more)


def strided(begin, end, strides, **masks):
    return single("STRIDED_SLICE", X, begin, end, strides, options="StridedSlice", **masks)


def resizes(x, out=None):
    return [
        single(name, x, size, out=out, options=options, alignCorners=corners, halfPixelCenters=centres)
        for name, options in (
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        )
        for corners, centres, size in ((False, False, [11, 4]), (True, False, [13, 3]), (False, True, [5, 12]))
    ]


# fmt: off
EXACT = [
    *[single(name, X * 4) for name in ("ABS", "NEG", "SIGN", "FLOOR", "CEIL", "ROUND", "EXP", "SIN", "COS", "TANH")],
    *[single(name, X * 4) for name in ("LOGISTIC", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "ELU", "SQUARE")],
    *[single(name, X * 4) for name in ("HARD_SWISH", "LOG_SOFTMAX", "ZEROS_LIKE", "MATRIX_DIAG")],
    *[single(name, abs(X)) for name in ("SQRT", "RSQRT", "LOG")],
    *[single(name, X, Y, options=name.title(), fusedActivationFunction=RELU) for name in ("ADD", "SUB", "MUL", "DIV")],
    *[single(name, X, Y) for name in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU", "FLOOR_DIV", "FLOOR_MOD")],
    *[single(name, INTS, DIVISORS, out=I32) for name in ("FLOOR_DIV", "FLOOR_MOD", "DIV", "ADD", "BITWISE_XOR")],
    *[single(name, INTS, [5, -2, 1], out=BOOL) for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL")],
    *[single(name, INTS, [5, -2, 1], out=BOOL) for name in ("GREATER", "GREATER_EQUAL")],
    *[single(name, X > 0, Y > 0, out=BOOL) for name in ("LOGICAL_AND", "LOGICAL_OR")],
    *[single(f"STABLEHLO_{name}", X, X[::-1]) for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")],
    single("LOGICAL_NOT", X > 0, out=BOOL),
    single("RIGHT_SHIFT", INTS, [1, 2, 0], out=I32),
    single("POW", abs(X), Y),
    single("ATAN2", X, X[::-1]),
    single("ADD_N", X, X * 2, X[::-1], fed=2),
    single("LEAKY_RELU", X, options="LeakyRelu", alpha=0.3),
    *[single("GELU", X, options="Gelu", approximate=approximate) for approximate in (False, True)],
    single("SELECT", np.array([True, False]), X, -X),
    single("SELECT_V2", Y > 0, X, 1.0),
    single("CAST", X * 3, out=I32),
    *[single("CAST", np.float32([-1.7, 300, 3e30, -3e30, np.inf]), out=result(t)) for t in ("u1", "i4", "i8")],
    single("RIGHT_SHIFT", np.uint8([200] * 4), np.uint8([255, 8, 40, 2]), out=result(np.uint8)),
    single("RIGHT_SHIFT", INTS, [-1, 32, 40], out=I32),
    single("FLOOR_DIV", np.float32([1, -1]), [0.1, 0.1]),
    *[single("DEQUANTIZE", Tensor(np.zeros((2, 4), np.int8), scale=0.5, kind=kind, raw=raw), fed=0)
      for kind, raw in (("INT2", b"\x1b\xe4"), ("UINT4", b"\x1b\xe4\x9c\x72"))],
    *[single("RESIZE_NEAREST_NEIGHBOR", rand(1, 2, 14, 1), size, options="ResizeNearestNeighbor", alignCorners=corners,
             halfPixelCenters=centres) for size in ([82, 23], [41, 1]) for corners in (0, 1) for centres in (0, 1)],
    single("CAST", INTS, out=BOOL),
    single("BITCAST", INTS, out=result(np.uint8)),
    single("BITCAST", INTS.T.astype(np.int16), out=I32),
    single("DEQUANTIZE", X.astype(np.float16)),
    single("FAKE_QUANT", X, options="FakeQuant", min=-0.9, max=1.3, numBits=4),
    *[single(name, X + 1j * X[::-1]) for name in ("REAL", "IMAG", "COMPLEX_ABS")],
    single("RFFT2D", X, [4, 2], out=COMPLEX),
    single("BUCKETIZE", X.round(), out=I32, options="Bucketize", boundaries=[-1.0, 0.0, 0.5]),

    single("SHAPE", X, out=I64, options="Shape", outType=4),
    single("RANK", X, out=I32),
    single("RANGE", np.int32(9), 1, -3, out=I32),
    single("RESHAPE", X, [4, -1]),
    single("RESHAPE", X, options="Reshape", newShape=[24]),
    single("SQUEEZE", rand(1, 3, 1), options="Squeeze", squeezeDims=[-1]),
    single("EXPAND_DIMS", X, -2),
    single("TRANSPOSE", X, [-1, 0, 1]),
    single("TILE", X, [2, 1, 2]),
    single("BROADCAST_TO", Y, [2, 3, 4]),
    single("BROADCAST_ARGS", np.int32([2, 1, 4]), [3, 1], out=I32),
    single("FILL", [2, 3], np.float32(1.5)),
    single("CONCATENATION", X, X[:, :1], options="Concatenation", axis=-2),
    single("PACK", X, -X, options="Pack", valuesCount=2, axis=-1),
    single("UNPACK", X, out=[result()] * 3, options="Unpack", num=3, axis=1),
    single("SPLIT", -1, X, out=[result()] * 2, options="Split", numSplits=2),
    single("SPLIT_V", X, [1, -1, 1], 2, out=[result()] * 3, options="SplitV", numSplits=3),
    single("SLICE", X, [1, 0, 1], [1, -1, 2], out=result(shape=(1, 3, 2))),
    strided([0, -1, 1], [9, -9, 3], [1, -2, 1]),
    strided([1, 2], [0, 0], [1, -1], shrinkAxisMask=1, beginMask=2, endMask=2),
    strided([0, 0, -1], [0, 0, 0], [1, 1, 1], newAxisMask=1, ellipsisMask=2, shrinkAxisMask=4),
    strided([1, 1, 1], [1, 2, 2], [1, 1, 1], offset=True),
    single("REVERSE_V2", X, [1]),
    single("PAD", X, [[0, 1], [2, 0], [1, 1]]),
    single("PADV2", X, [[0, 1], [2, 0], [1, 1]], 2.5),
    *[single("MIRROR_PAD", X, [[0, 1], [2, 0], [1, 3]], options="MirrorPad", mode=mode) for mode in (0, 1)],
    single("DILATE", X, [1, 3, 2], 7.0),
    single("SPACE_TO_DEPTH", IMAGE[:, 1:], options="SpaceToDepth", blockSize=2),
    single("DEPTH_TO_SPACE", rand(1, 2, 3, 8), options="DepthToSpace", blockSize=2),
    single("SPACE_TO_BATCH_ND", IMAGE, [2, 3], [[1, 0], [1, 2]]),
    single("BATCH_TO_SPACE_ND", rand(12, 2, 3, 2), [2, 3], [[1, 0], [1, 2]]),

    single("GATHER", X, [[2, 0]], options="Gather", axis=-1),
    *[single("GATHER", X, [[2, 0], [1, 1]], options="Gather", axis=axis, batchDims=1) for axis in (1, 2)],
    single("GATHER_ND", X, np.int32([[1, 2], [0, 0]]), fed=2),
    single("EMBEDDING_LOOKUP", np.int32([2, 0]), X[0]),
    single("REVERSE_SEQUENCE", X, [3, 2], options="ReverseSequence", seqDim=2, batchDim=0),
    single("ONE_HOT", INTS, 6, 2.0, -1.0, options="OneHot", axis=1),
    single("MATRIX_SET_DIAG", X, rand(2, 3)),
    single("SCATTER_ND", np.int32([[1], [3], [1]]), X[0], [5, 4]),
    single("SPARSE_TO_DENSE", np.int32([[0, 1], [2, 2]]), [3, 4], [5.0, 6.0], -1.0, options="SparseToDense"),
    single("DYNAMIC_UPDATE_SLICE", X, rand(1, 2, 2), [1, 5, -1]),
    single("SEGMENT_SUM", X[0], [0, 1, 1]),
    *[single(f"UNSORTED_SEGMENT_{name}", X[0].T, [2, -1, 0, 2], 4) for name in ("SUM", "PROD", "MAX", "MIN")],
    single("ARG_MAX", X.round(), 1, out=I32, options="ArgMax", outputType=2),
    single("ARG_MIN", X.round(), -1, out=I64, options="ArgMin", outputType=4),
    single("TOPK_V2", X.round(), 3, out=[result(), I32]),
    single("WHERE", X > 0, out=I64),
    single("UNIQUE", X.round().ravel() + 5, out=[result(), I32], options="Unique"),
    single("NON_MAX_SUPPRESSION_V4", BOXES, SCORES, 4, 0.5, 0.1, out=[I32, I32]),
    single("NON_MAX_SUPPRESSION_V5", BOXES, SCORES, 6, 1.0, 0.2, 0.5, out=[I32, result(), I32]),

    *[single(name, X, [-1, 0], options="Reducer") for name in ("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX")],
    single("REDUCE_MIN", X, 1, options="Reducer", keepDims=True),
    *[single(name, X > 0, [0], out=BOOL, options="Reducer") for name in ("REDUCE_ANY", "REDUCE_ALL")],
    single("CUMSUM", X, 1, options="Cumsum", exclusive=True, reverse=True),
    single("SOFTMAX", X, options="Softmax", beta=0.5),
    single("L2_NORMALIZATION", X * (Y > 0), options="L2Norm"),
    single("LOCAL_RESPONSE_NORMALIZATION", IMAGE, options="LocalResponseNormalization", radius=1, bias=2, alpha=0.3,
           beta=0.6),
    *[pool(f"{kind}_POOL_2D", IMAGE, padding) for kind in ("MAX", "AVERAGE", "L2") for padding in (SAME, VALID)],
    *resizes(IMAGE),

    single("FULLY_CONNECTED", X, rand(5, 12), rand(5), options="FullyConnected", fusedActivationFunction=RELU6),
    single("FULLY_CONNECTED", X, rand(5, 4), None, options="FullyConnected", keepNumDims=True),
    single("BATCH_MATMUL", X, rand(5, 3), options="BatchMatMul", adjX=True, adjY=True, fed=2),
    conv(IMAGE, rand(5, 2, 3, 4), rand(5), dilationWFactor=2, fusedActivationFunction=RELU),
    conv(IMAGE, rand(6, 3, 3, 2), rand(6), padding=VALID),
    depthwise(IMAGE, rand(1, 3, 2, 8), rand(8), dilationHFactor=2),
    conv(IMAGE[None], rand(2, 3, 3, 4, 5), rand(5), name="CONV_3D", options="Conv3D", strideD=1),
    conv([2, 13, 6, 5], rand(5, 3, 2, 4), IMAGE, rand(5), name="TRANSPOSE_CONV", options="TransposeConv", fed=2),
    conv([2, 16, 8, 5], rand(5, 3, 3, 4), IMAGE, name="TRANSPOSE_CONV", options="TransposeConv", padding=VALID, fed=2),
    conv([1, 4, 14, 6, 5], rand(2, 3, 3, 5, 4), IMAGE[None], name="CONV_3D_TRANSPOSE", options="Conv3D", strideD=2),

    sequence_lstm(),
    sequence_lstm(cifg=True, peepholes=True, timeMajor=True),
    sequence_lstm(peepholes=True, projection=True),
    sequence_lstm(None, rand(5), rand(5, seed=1), rand(5, seed=2), cifg=True),
    single("LSTM", X[:, 0], *lstm_weights(), variable(2, 5), variable(2, 5), options="LSTM",
           fusedActivationFunction=TANH),
    single("BIDIRECTIONAL_SEQUENCE_LSTM", X, *lstm_weights(), *lstm_weights(seed=9), *[variable(3, 5)] * 4,
           *[None] * 9, options="BidirectionalSequenceLSTM", fusedActivationFunction=TANH, mergeOutputs=True),
    single("RNN", X[:, 0], *rnn_operands(), options="RNN", fusedActivationFunction=RELU),
    single("UNIDIRECTIONAL_SEQUENCE_RNN", X, *rnn_operands(), options="SequenceRNN", fusedActivationFunction=TANH),
    single("BIDIRECTIONAL_SEQUENCE_RNN", X, *rnn_operands(), *rnn_operands(1), None, None, None, out=[result()] * 2,
           options="BidirectionalSequenceRNN", fusedActivationFunction=TANH),
    single("SVDF", X[:, 0], rand(6, 4), rand(6, 3), rand(3), variable(2, 18), options="SVDF", rank=2),
]

Q, Q_IMAGE, SCALES = quantised(2, 3, 4), quantised(2, 7, 6, 4), np.linspace(0.001, 0.003, 8)
LIKE_Q, OTHER, UINT8 = result(np.int8, 0.05, -3), result(np.int8, 0.11, 9), {"dtype": np.uint8, "zero": 120}
INT16 = {"dtype": np.int16, "scale": 2e-4, "zero": 0}

QUANTISED = [
    single("QUANTIZE", X * 9, out=OTHER),
    single("QUANTIZE", Q, out=result(np.uint8, 0.07, 100)),
    single("DEQUANTIZE", Q),
    *[single(name, Q, quantised(4, scale=0.02), out=OTHER, options=name.title(), fusedActivationFunction=RELU6)
      for name in ("ADD", "SUB", "MUL")],
    single("ADD", quantised(9, **INT16), quantised(9, seed=1, **INT16), out=result(np.int16, 3e-4), options="Add",
           potScaleInt16=False),
    *[single(name, Q, out=OTHER) for name in ("RELU", "RELU6", "HARD_SWISH", "ABS")],
    single("LOGISTIC", Q, out=result(np.int8, 1 / 256, -128)),
    single("TANH", Q, out=result(np.int8, 1 / 128)),
    single("SOFTMAX", Q, out=result(np.int8, 1 / 256, -128), options="Softmax", beta=1),
    single("GREATER", Q, quantised(4, scale=0.023), out=BOOL),
    single("ARG_MAX", Q, 1, out=I64, options="ArgMax", outputType=4),
    single("PAD", Q, [[0, 1], [2, 0], [1, 1]], out=LIKE_Q),
    single("SPACE_TO_BATCH_ND", Q_IMAGE, [2, 3], [[1, 0], [1, 2]], out=LIKE_Q),
    single("CONCATENATION", quantised(3, **UINT8), quantised(2, scale=0.02, **UINT8), out=result(np.uint8, 0.05, 120),
           options="Concatenation"),
    single("MEAN", Q_IMAGE, [1, 2], out=OTHER, options="Reducer"),
    pool("MAX_POOL_2D", Q_IMAGE, SAME, LIKE_Q, fusedActivationFunction=RELU),
    pool("AVERAGE_POOL_2D", Q_IMAGE, SAME, LIKE_Q),
    *resizes(Q_IMAGE, LIKE_Q),
    single("EMBEDDING_LOOKUP", np.int32([7, 0]), quantised(8, 4, scale=SCALES, zero=0)),
    conv([2, 13, 6, 8], quantised(8, 3, 2, 4, scale=SCALES, zero=0), Q_IMAGE, bias(SCALES * 0.05), out=OTHER,
         name="TRANSPOSE_CONV", options="TransposeConv", fed=2),
]

INTEGER_PRODUCTS = [
    conv(Q_IMAGE, quantised(8, 3, 3, 4, scale=SCALES, zero=0), bias(SCALES * 0.05), out=OTHER,
         fusedActivationFunction=RELU6),
    conv(quantised(2, 7, 6, 4, **UINT8), quantised(8, 3, 3, 4, scale=0.002, **UINT8),
         Tensor(np.int32(range(8)), scale=1e-4), out=result(np.uint8, 0.1, 99)),
    conv(quantised(2, 7, 6, 4, **INT16), quantised(8, 3, 3, 4, scale=SCALES, zero=0), bias(SCALES * 2e-4, np.int64),
         out=result(np.int16, 1e-3)),
    depthwise(Q_IMAGE, quantised(1, 3, 3, 8, scale=SCALES, zero=0, axis=3), bias(SCALES * 0.05), out=OTHER),
    single("FULLY_CONNECTED", Q, quantised(8, 4, scale=SCALES, zero=0), bias(SCALES * 0.05), out=OTHER,
           options="FullyConnected"),
    single("BATCH_MATMUL", Q, quantised(2, 5, 4, scale=0.01), out=OTHER, options="BatchMatMul", adjY=True, fed=2),
]
# fmt: on


def op_of(file):
    return nnkit.load(bytes(file)).graph.nodes[0].op_type


def cases(files):
    return pytest.mark.parametrize("file", [pytest.param(file, id=op_of(file)) for file in files])


def outputs(file, options):
    """Pairs of nnkit's and LiteRT's, from two runs in a row, since the second shows what state the first has left."""
    session = nnkit.compile(bytes(file), **options)
    reference = op_of(file) != "LOCAL_RESPONSE_NORMALIZATION"  # that kernel leaves out the last of its window
    for expected in on_litert(bytes(file), file.feeds, 2, reference):
        yield from zip(run(session, file.feeds), expected, strict=True)


MODES = pytest.mark.parametrize(
    "options", [{"disable_compile": True}, {"backends": ["numpy"]}], ids=["as is", "passes"]
)


@MODES
@cases(EXACT)
def test_an_op_agrees_with_litert(file, options):
    for actual, expected in outputs(file, options):
        assert_close(*(x[..., None].view(np.float32) if x.dtype.kind == "c" else x for x in (actual, expected)))


@cases(QUANTISED + INTEGER_PRODUCTS)
@pytest.mark.parametrize("options", [{"disable_compile": True}, {}], ids=["as is", "compiled"])
def test_a_quantised_op_is_within_one_step_of_litert(file, options):
    for actual, expected in outputs(file, options):
        if expected.dtype.name in ("int8", "uint8", "int16"):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            assert abs(actual.astype(int) - expected).max() <= 1
            assert (actual == expected).mean() > 0.7
        else:
            assert_close(actual, expected)


@cases(INTEGER_PRODUCTS)
def test_a_quantised_product_runs_on_integers(file):
    assert {"integer_conv", "integer_matmul"} & set(ops(nnkit.compile(bytes(file), backends=["numpy"])))


@MODES
def test_dynamic_range_weights_are_used_as_the_floats_that_they_stand_for(options):
    w = quantised(8, 4, scale=SCALES, zero=0)
    for actual, expected in outputs(single("FULLY_CONNECTED", X[0], w, rand(8), options="FullyConnected"), options):
        assert_close(actual, expected, 1e-2)  # LiteRT rounds the activations to bytes
        assert_close(actual, (X[0] @ w.array.T * SCALES + rand(8)).astype(np.float32))


def test_old_dynamic_range_weights_are_signed_though_declared_unsigned():
    def weights(*shape):
        return Tensor(quantised(*shape).array.view(np.uint8), scale=0.01)

    for file in (
        single("FULLY_CONNECTED", X[0], weights(8, 4), rand(8), options="FullyConnected"),
        conv(IMAGE, weights(5, 3, 3, 4), rand(5)),
        single("EMBEDDING_LOOKUP", np.int32([1, 0]), weights(5, 4)),
        single("RNN", X[0, :2], weights(5, 4), weights(5, 5), rand(5), variable(2, 5), options="RNN"),
    ):
        for actual, expected in outputs(file, {}):
            assert_close(actual, expected, 2e-2)


def test_an_option_that_is_newer_than_the_schema_is_refused():
    file = single("FULLY_CONNECTED", X[0], rand(5, 4), options="FullyConnected", quantSpec=[1, 2])
    with pytest.raises(nnkit.UnsupportedError, match="FullyConnectedOptions that is newer"):
        nnkit.load(bytes(file))


@pytest.mark.parametrize(
    ("file", "mean", "deviation"),
    [
        (single("RANDOM_UNIFORM", [9999], options="Random", seed=1), 0.5, 12**-0.5),
        (single("RANDOM_STANDARD_NORMAL", [9999], options="Random", seed=1), 0, 1),
        (single("MULTINOMIAL", [[1.0, -99.0, 1.0]], 9999, out=I64, options="Random", seed=1), 1, 1),
    ],
)
def test_random_draws_follow_their_distribution(file, mean, deviation):
    (y,) = run(nnkit.compile(bytes(file), disable_compile=True), [])
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.04)


def test_over_100_ops_are_held_to_litert_here():
    assert 100 < len(set(map(op_of, EXACT + QUANTISED))) <= len(OPS)


@pytest.mark.parametrize(
    ("file", "complaint"),
    [
        (single("GATHER", X, [2]), "index 2 is out of range"),
        (single("SLICE", X, [1, 0, 0], [2, 1, 1]), "do not fit"),
        (single("UNSORTED_SEGMENT_SUM", X, [0, 2], 2), "out of range"),
        (conv(IMAGE, rand(5, 2, 3, 3), rand(5)), "channels"),
        (single("FULLY_CONNECTED", X, rand(5, 7), options="FullyConnected"), "do not fit"),
        (single("ADD", X, X, options="Add", fusedActivationFunction=5), "SIGN_BIT"),
    ],
)
def test_a_bad_operand_is_an_error_that_names_the_node(file, complaint):
    with pytest.raises(nnkit.Error, match=rf'node "t\d".*{complaint}'):
        run(nnkit.compile(bytes(file)), file.feeds)
