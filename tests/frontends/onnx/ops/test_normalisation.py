import numpy as np
import pytest

import nnkit
from tests.frontends.onnx.ops.single import Op
from tests.support import assert_close, rand


@pytest.mark.parametrize("opset", [7, 9, 14, 15])
@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 5), (2, 3, 2, 3, 4)])
def test_batch_normalization(opset, shape):
    Op("BatchNormalization", rand(*shape), *rand(3, 3), rand(3) ** 2, epsilon=0.01, opset=opset).check()


def test_batch_normalization_that_is_not_spatial():
    Op("BatchNormalization", rand(2, 3, 4), *rand(3, 3, 4), rand(3, 4) ** 2, spatial=0, opset=7).check()


@pytest.mark.parametrize("opset", [9, 15])
def test_batch_normalization_in_training(opset):
    attrs = {"outputs": 3, "training_mode": 1} if opset > 13 else {"outputs": 5}
    x, mean = rand(4, 3, 5), rand(3, seed=1)
    y, running, *_ = Op(
        "BatchNormalization", x, *np.float32([[1] * 3, [0] * 3]), mean, mean**2, opset=opset, **attrs
    ).run()
    assert_close(y.std((0, 2)), np.ones(3, np.float32), 1e-4)
    assert_close(running, 0.9 * mean + 0.1 * x.mean((0, 2)))


@pytest.mark.parametrize(
    ("op", "vectors", "attrs"),
    [
        ("InstanceNormalization", [6, 6], {}),
        ("GroupNormalization", [6, 6], {"num_groups": 2}),
        ("LayerNormalization", [7, 7], {"outputs": 3}),
        ("RMSNormalization", [7], {"opset": 23}),
        ("SimplifiedLayerNormalization", [7], {"outputs": 2}),
        ("LRN", [], {"size": 3, "alpha": 0.5}),
        ("LpNormalization", [], {"p": 1, "axis": 1}),
        ("MeanVarianceNormalization", [], {"axes": [2, 3]}),
    ],
)
def test_normalisations_and_their_float16_forms_whose_squares_overflow(op, vectors, attrs):
    inputs = [300 * rand(2, 6, 5, 7), *[rand(size, seed=seed) for seed, size in enumerate(vectors)]]
    Op(op, *inputs, **attrs).check()
    narrow = Op(op, *[x.astype(np.float16) for x in inputs], **attrs).run()[0]
    assert_close(narrow, Op(op, *inputs, **attrs).run()[0].astype(np.float16), 3e-3)


def test_group_normalization_18_scales_whole_groups():
    x, scale, bias = rand(2, 6, 5), rand(2), rand(2, seed=1)
    (expected,) = Op("GroupNormalization", x, scale.repeat(3), bias.repeat(3), num_groups=2).run()
    assert_close(Op("GroupNormalization", x, scale, bias, num_groups=2, opset=18).run()[0], expected)


def test_a_scale_may_not_enlarge_the_result():
    with pytest.raises(nnkit.Error, match="does not"):
        Op("LayerNormalization", rand(1, 4), rand(3, 4)).run()


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("attrs", [{}, {"axis": 0}, {"axis": 1}])
def test_softmax_and_relatives_changed_axes_in_opset_13(op, opset, attrs):
    Op(op, np.round(2 * rand(2, 3, 4)), opset=opset, **attrs).check()  # rounded, so that there are ties


def test_a_loss_refuses_a_target_that_is_no_class():
    with pytest.raises(nnkit.Error, match="index 5 is out of range"):
        Op("SoftmaxCrossEntropyLoss", rand(2, 5), np.array([5, 0])).run()


def test_dropout_in_training_draws_anew_on_each_run():
    inputs = np.ones(4000, np.float32), np.float32(0.25), np.True_
    (y, kept), (other, _) = (Op("Dropout", *inputs, outputs=2).run() for _ in range(2))
    assert_close(y, kept / np.float32(0.75))
    assert 0.7 < kept.mean() < 0.8
    assert (y != other).any()
