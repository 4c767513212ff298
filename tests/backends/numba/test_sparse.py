"""Products that skip the zeros which a ReLU leaves."""

import numpy as np
import pytest

import nnkit
from nnkit.backends.numba.codegen.target import find_target
from nnkit.backends.numba.ops import sparse
from nnkit.ir import Value
from tests import support
from tests.support import node, rand

SAME = ((1, 1), (1, 1))

PRODUCTS = {
    "one panel": ((300, 70), (70, 64), None),
    "a ragged panel": ((3, 67, 131), (131, 299), None),
    "few columns": ((900, 129), (129, 43), None),
    "many rows": ((1100, 33), (33, 112), None),
    "deep": ((20, 3001), (3001, 200), None),
    "1x1, strided": ((2, 15, 17, 72), (1, 1, 72, 170), {"strides": (2, 2)}),
    "3x3, strided": ((1, 15, 17, 37), (3, 3, 37, 130), {"strides": (2, 2), "pads": SAME}),
    "3x3, beside Winograd": ((1, 7, 7, 256), (3, 3, 256, 256), {"pads": SAME}),
    "dilated": ((1, 60, 50), (3, 50, 260), {"strides": (2,), "dilations": (3,), "pads": ((4, 1),)}),
}


@pytest.mark.parametrize("share", [0, 0.05, 1])
@pytest.mark.parametrize("name", PRODUCTS)
def test_either_way_gives_the_product(check, cpu_target, monkeypatch, name, share):
    monkeypatch.setattr(sparse, "_break_even", lambda *_: 0.5)
    shape, weights, attrs = PRODUCTS[name]

    def draw(random, shape):
        x = np.where(random.random(shape) < share, random.random(shape), -1)
        x.flat[[0, -1]] = (np.nan, np.inf) if share == 0.05 else 1
        return x

    def build(g):
        x, w = g.map("max", g.input(*shape, draw=draw), 0), g.weights(*weights)
        y = x @ w if attrs is None else g.conv(x, w, **attrs)
        return y + g.weights(weights[-1]) + g.input(*y.shape)

    assert ("skips zeros" in check(build)[-1].kernel) == (find_target(cpu_target).lanes >= 8)


@pytest.mark.parametrize("name", ["a ragged panel", "deep", "3x3, strided"])
def test_int16_skips_pairs_of_zeros(check, cpu_target, monkeypatch, name):
    monkeypatch.setattr(sparse, "_break_even", lambda *_: 0.5)
    shape, weights, attrs = PRODUCTS[name]

    def build(g):
        x, w = g.map("max", g.input(*shape) - 1, 0), g.weights(*weights)
        return x @ w if attrs is None else g.conv(x, w, **attrs)

    kernel = check(build, precision="int16")[-1].kernel
    assert ("int16 product that skips zeros" in kernel) == (find_target(cpu_target).lanes >= 8)


def test_a_window_that_lies_mostly_in_the_padding_always_skips_it(check, cpu_target):
    attrs = {"dilations": (11, 12), "pads": ((11, 11), (12, 12))}
    (step,) = check(lambda g: g.conv(g.input(1, 13, 15, 80), g.weights(3, 3, 80, 256), **attrs), algorithm="direct")
    assert step.kernel.startswith("float32 product that skips zeros") == (find_target(cpu_target).lanes >= 8)


@pytest.mark.parametrize(
    ("channels", "changes", "skips"),
    [
        (64, {}, False),
        (300, {}, True),
        (300, {"precision": "bfloat16"}, False),
        (300, {"computed_weights": True}, False),
    ],
)
def test_a_deep_product_leaves_its_chain_only_to_skip_zeros(check, cpu_target, channels, changes, skips):
    def build(g):
        wide = g.conv(g.map("max", g.input(1, 9, 9, channels), 0), g.weights(1, 1, channels, 128))
        return g.conv(wide, g.weights(3, 3, 1, 128), pads=SAME, groups=128)

    assert len(check(build, **changes)) == 2 + (skips and find_target(cpu_target).lanes >= 8)


def test_zeros_still_meet_an_infinite_weight(check):
    weights = np.ones((200, 128), np.float32)
    weights[5, 7] = np.inf
    steps = check(lambda g: g.map("max", g.input(100, 200) - 3, 0) @ Value.of(weights))
    assert "skips zeros" not in steps[-1].kernel


def test_a_row_has_the_same_bits_among_sparse_rows_as_among_dense_ones():
    nodes = [node("Relu", "x", "h"), node("MatMul", "h w", "y")]
    session = nnkit.compile(support.make_model(nodes, {"x": rand(200, 700)}, {"w": rand(700, 256)}))
    few, many = rand(200, 700) - 2, rand(200, 700) + 9
    few[:5] = many[:5] = rand(5, 700)
    np.testing.assert_array_equal(session.run(few)["y"][:5], session.run(many)["y"][:5])
