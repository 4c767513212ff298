"""Shapes, slices, pads, gathers, scatters and searches: old opsets, empty tensors, scalars and negative indices."""

import numpy as np
import pytest

import nnkit
from tests.frontends.onnx.ops.single import Op
from tests.support import ops, rand

X, EMPTY, SCALAR, IMAGE = rand(2, 3, 4), rand(2, 0, 4), rand(), rand(2, 8, 4, 6)
TIES = np.random.default_rng(0).integers(-3, 4, (3, 400))
TEXT = [["b", "a"], ["c", "d"], ["b", "a"]]
LEAST, MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


@pytest.mark.parametrize(
    "op",
    [
        Op("Reshape", X, [0, -1], opset=7),
        Op("Reshape", EMPTY, [0, 7], allowzero=1),
        Op("Reshape", EMPTY, [-1, 2]),
        Op("Reshape", rand(1, 1), []),
        Op("Flatten", X, axis=3, opset=9),
        Op("Flatten", SCALAR, axis=0),
        Op("Squeeze", rand(1, 3, 1), axes=[-1], opset=11),
        Op("Squeeze", rand(1, 3, 1)),
        Op("Unsqueeze", X, axes=[4, 0], opset=7),
        Op("Unsqueeze", SCALAR, [-1, 0]),
        Op("Expand", rand(3, 1), [2, 1, 0]),
        Op("Shape", X, start=-9, end=-1),
        Op("Tile", X, [2, 1, 3], opset=7),
        Op("Tile", X, [1, 0, 2]),
        Op("Tile", TEXT, [1, 2]),
        Op("DepthToSpace", IMAGE, blocksize=2, opset=7),
        Op("DepthToSpace", IMAGE, blocksize=2, mode="CRD"),
        Op("SpaceToDepth", IMAGE, blocksize=2),
        Op("Concat", EMPTY, X, EMPTY, axis=-2),
        Op("Slice", X, starts=[1, -3], ends=[9, -1], axes=[0, 2], opset=9),
        Op("Slice", X, [MOST], [LEAST], [-1], [-2]),
        Op("Slice", X, [-9], [LEAST], [1], [-1]),
        Op("Slice", X, [2], [1], [1]),
        Op("Slice", EMPTY, [-1], [LEAST], [1], [-1]),
        Op("Split", X, split=[1, 0, 3], axis=-1, outputs=3, opset=11),
        Op("Split", rand(7), num_outputs=3, outputs=3),
        Op("Pad", X, pads=[0, 1, 2, 1, 0, -1], value=2.5, opset=7),
        Op("Pad", X, [0, 1, -2, 1, 0, 3], 1.5, opset=11),
        Op("Pad", EMPTY, [1, 2], 3.0, [-2]),
        Op("Pad", X > 0, [1, 2], True, [0]),
        *[Op("Pad", X, [1, 2, 3, 0, 1, 2], mode=mode) for mode in ("reflect", "edge", "wrap")],
        *[Op("Pad", X, [-1, 2], None, [2], mode=mode) for mode in ("reflect", "edge")],
        Op("CenterCropPad", X, [1, 6], axes=[-1, 1]),
        Op("Gather", X, -1, axis=-1),
        Op("Gather", X, np.zeros((0, 2), np.int32), axis=1),
        Op("Gather", TEXT, 1, axis=1),
        Op("GatherElements", X, np.int32([[[-1, 0, 1, 2, 3]], [[2, -4, 0, 0, 0]]]), axis=2),
        Op("GatherElements", rand(5), [-1, 0]),
        Op("GatherND", X, [[-1, 2], [0, -3]], opset=11),
        Op("GatherND", X, [[[2], [0]], [[-1], [1]]], batch_dims=1),
        Op("GatherND", X, [1, 2, 3]),
        Op("GatherND", X, np.zeros((0, 2), np.int64)),
        Op("Scatter", rand(3, 3), [[1, 0], [-1, 2]], rand(2, 2), opset=9),
        Op("ScatterElements", TEXT, [[1], [0]], [["x"], ["y"]], axis=1),
        *[Op("ScatterElements", X[0], [[1, -3, 1]], rand(1, 3), axis=1, reduction=x) for x in ("add", "mul", "min")],
        Op("ScatterND", X, [[-1, 0], [0, 2]], rand(2, 4), opset=11),
        Op("ScatterND", X, [1, 1, 1], SCALAR),
        Op("ScatterND", X, np.zeros((0, 1), np.int64), rand(0, 3, 4)),
        Op("ScatterND", X, [[1], [1]], rand(2, 3, 4, seed=1), reduction="max"),
        Op("ReverseSequence", X, [3, 0], batch_axis=0, time_axis=1),
        Op("ReverseSequence", X, [2, 1, 2]),
        Op("Trilu", X, -1, upper=0),
        Op("Trilu", X > 0, MOST),
        Op("Trilu", EMPTY),
        Op("OneHot", [[0, -1], [3, -4]], 3, [2.0, 5.0], axis=1, opset=11),
        Op("OneHot", [1.9, 0.0], 3.0, [0.0, 1.0]),
        Op("Compress", X, [False, True], axis=-1),
        Op("Compress", X, [False], opset=9),
        Op("ArgMax", TIES.astype(np.int32), axis=1, opset=7),
        Op("ArgMax", TIES.astype(np.float32), axis=-1, keepdims=0, select_last_index=1),
        Op("ArgMin", [[np.inf, np.inf]], axis=1),
        Op("ArgMin", EMPTY, axis=2),
        Op("TopK", X, k=2, axis=1, outputs=2, opset=9),
        Op("TopK", X, [0], outputs=2),
        Op("TopK", TIES, [70], outputs=2),
        Op("TopK", TIES.T.astype(np.float32), [9], axis=0, largest=0, outputs=2),
        Op("TopK", rand(2, 900), [5], outputs=2),
        Op("TopK", [LEAST, 0, MOST], [3], outputs=2),
        Op("NonZero", TIES),
        Op("NonZero", EMPTY),
        Op("Unique", TIES, sorted=0, outputs=4),
        Op("Unique", TIES[:2] // 3, axis=1, outputs=4),
        Op("Unique", TEXT, axis=0, sorted=0, outputs=4),
    ],
    ids=str,
)
def test_it_agrees_with_onnx_runtime(op):
    op.check()


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_a_border_may_be_wider_than_the_tensor(mode):
    Op("Pad", X, [0, 7, 9, 5, 0, 4], mode=mode).check(np.pad(X, [(0, 5), (7, 0), (9, 4)], mode))


def test_nan_is_the_largest():
    x = np.float32([1, np.nan, 3, np.nan])
    Op("ArgMax", x, keepdims=0).check(1)
    Op("TopK", x, [3], outputs=2).check(x[[1, 3, 2]], [1, 3, 2])


def test_a_scattered_mean_does_not_overflow():
    Op("ScatterND", [MOST, -3], [[0], [1]], [MOST - 2, 0], reduction="mean", opset=29).check([MOST - 1, -2])


@pytest.mark.parametrize(
    ("op", "fed"),
    [
        (Op("GatherND", X, [[1, 2]]), 2),
        (Op("GatherElements", X, [[[1]]]), 2),
        (Op("ScatterND", X, [[1, 2]], rand(1, 4)), 1),
        (Op("ArgMax", X), 1),
        (Op("Trilu", X, 1), 2),
        (Op("Pad", X, [1] * 6, mode="reflect"), 1),
    ],
    ids=str,
)
def test_what_real_models_use_is_compiled_to_primitives(op, fed):
    session = op.compile(fed)
    assert session.plan.compiled and "host" not in ops(session)


@pytest.mark.parametrize(
    ("op", "complaint"),
    [
        (Op("Reshape", X, [5, -1]), "cannot reshape"),
        (Op("Squeeze", X, [0]), "size 1"),
        (Op("Tile", X, [2]), "one count for each axis"),
        (Op("DepthToSpace", IMAGE, blocksize=3), "8 channels"),
        (Op("Slice", X, [0, 0], [1, 1], [2, -1]), "one axis twice"),
        (Op("Split", X, [1, 2], outputs=2), "do not add up"),
        (Op("Pad", X, [1, 1]), "two numbers for each"),
        (Op("Pad", X, [-2, -1], None, [0]), "more than there is"),
        (Op("Pad", EMPTY, [1] * 6, mode="edge"), "axis 1 is empty"),
        (Op("Pad", X, [1] * 6, mode="mirror"), 'no mode "mirror"'),
        (Op("Gather", X, [2]), "index 2 is out of range"),
        (Op("GatherElements", X, [[[4]]], axis=2), "index 4 is out of range for an axis of size 4"),
        (Op("GatherElements", X, [[0]]), "do not fit"),
        (Op("GatherND", X, [[0, 3]]), "index 3 is out of range for an axis of size 3"),
        (Op("ScatterND", X, [[1, -4]], rand(1, 4)), "index -4 is out of range"),
        (Op("ScatterND", X, [[1, 1]], rand(1, 1)), "the updates are"),
        (Op("TensorScatter", X, rand(2, 2, 4), [0, 2], opset=24), "do not fit a cache of 3"),
        (Op("ReverseSequence", X, [3, 1, 1]), "index 3 is out of range"),
        (Op("ArgMax", EMPTY, axis=1), "is empty"),
        (Op("TopK", X, [5], outputs=2), "top 5"),
    ],
    ids=str,
)
@pytest.mark.parametrize("fed", [1, 9], ids=["constant", "fed"])
@pytest.mark.parametrize("options", [{"disable_compile": True}, {}], ids=["interpreted", "compiled"])
def test_a_bad_operand_is_an_error_that_names_the_node(op, complaint, fed, options):
    with pytest.raises(nnkit.Error, match=f"make_y0.*{complaint}"):
        op.run(fed, **options)
