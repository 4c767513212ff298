import pickle

import numpy as np
import pytest
from onnx import TensorProto

import nnkit
from tests.frontends.onnx.ops.single import Op
from tests.support import body, make_model, node

COUNT = 40_000
ONES = np.ones(COUNT, np.float32)


@pytest.mark.parametrize(
    ("op", "dtype", "mean", "deviation"),
    [
        (Op("RandomNormal", shape=[COUNT], mean=3.0, scale=2.0, seed=1.0), np.float32, 3, 2),
        (Op("RandomNormalLike", ONES, dtype=TensorProto.DOUBLE, seed=0.5), np.float64, 0, 1),
        (Op("RandomUniform", shape=[COUNT], low=-6.0, high=6.0, seed=-2.0), np.float32, 0, 12**0.5),
        (Op("Bernoulli", ONES * 0.1, dtype=TensorProto.BOOL, seed=1.0), np.bool_, 0.1, 0.3),
        (Op("Multinomial", [[1e3, -np.inf, 1e3]], sample_size=COUNT, seed=1.0), np.int32, 1, 1),
        (Op("Dropout", ONES, 0.8, True, seed=1), np.float32, 1, 2),
    ],
    ids=str,
)
def test_a_seed_fixes_the_draws_and_they_follow_their_distribution(op, dtype, mean, deviation):
    (y,) = op.run(backends=["numpy"])
    np.testing.assert_array_equal(y, op.run(disable_compile=True)[0])
    assert (y.dtype, y.size) == (dtype, COUNT)
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)


def test_without_a_seed_each_run_draws_anew():
    session = Op("RandomNormal", shape=[16]).compile()
    assert (session.run()["y0"] != session.run()["y0"]).any()


@pytest.mark.parametrize(
    "op", [Op("RandomNormal", shape=[64], seed=3.0), Op("Dropout", ONES, 0.5, True, seed=3)], ids=str
)
def test_a_seeded_series_goes_on_from_run_to_run_and_looking_keeps_its_place(op):
    model, feeds = op.model(1)
    session = nnkit.compile(model)
    series = [session.run(feeds)["y0"] for _ in range(4)]
    assert len({y.tobytes() for y in series}) == 4
    session.reset_state()
    for expected in series:
        session.profile(feeds, runs=1)
        np.testing.assert_array_equal(session.run(feeds, advance=False)["y0"], expected)
        np.testing.assert_array_equal(session.run(feeds)["y0"], expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(session)).run(feeds)["y0"], session.run(feeds)["y0"])


def test_each_turn_of_a_loop_draws_anew_from_a_seeded_series():
    turn = body([node("RandomUniform", "", "row", shape=[4], seed=1.0)], "i:int64 on:bool", "on:bool row")
    feeds = {"m": np.array(5)}
    model = make_model([node("Loop", "m", "y", body=turn)], feeds)
    y = nnkit.compile(model).run(feeds)["y"]
    assert len(np.unique(y)) == 20
    np.testing.assert_array_equal(nnkit.compile(model, disable_compile=True).run(feeds)["y"], y)


def test_rounding_does_not_reach_the_upper_bound():
    (y,) = Op("RandomUniformLike", ONES.astype(np.float16), seed=1.0).run(disable_compile=True)
    assert 0.999 < y.max() < 1


@pytest.mark.parametrize("opset", [7, 10, 13])
def test_dropout_keeps_everything_outside_training(opset):
    Op("Dropout", ONES, outputs=2, opset=opset).check(ONES, ONES if opset < 10 else ONES > 0)
