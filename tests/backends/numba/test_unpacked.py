"""Products of a few rows, which read a computed right operand where it lies."""

import pytest


@pytest.mark.parametrize(("left", "right"), [((1, 37), (131, 37)), ((2, 3, 64), (2, 70, 64)), ((2, 4, 19), (5, 19))])
def test_a_transposed_operand_is_not_turned(check, left, right):
    def build(g):
        return g.input(*left) @ g.move_axis(g.input(*right), -1, -2) + g.weights(right[-2])

    assert "unpacked" in check(build)[-1].kernel


@pytest.mark.parametrize(("heads", "queries"), [(2, 1), (6, 1), (4, 4), (2, 7)])
@pytest.mark.parametrize(("keys", "depth"), [(1, 16), (67, 80), (1500, 128)])
def test_attention_for_a_few_queries_packs_nothing(check, heads, queries, keys, depth):
    def build(g):
        k, v = (g.transpose(g.input(3, keys, 2, depth), (0, 2, 1, 3)) for _ in range(2))
        return g.attention(g.input(3, heads, queries, depth), k, v, g.input(3, heads, 1, keys), scale=0.1) * 2

    assert check(build)[-1].kernel.count("unpacked") == 2


@pytest.mark.parametrize("computed_weights", [False, True])
@pytest.mark.parametrize(
    ("x", "window", "attrs"),
    [
        ((2, 9, 75, 33), (3, 3), {"pads": ((1, 1), (1, 1))}),
        ((1, 11, 29, 8), (1, 5), {"strides": (2, 2), "dilations": (1, 2)}),
        ((3, 301, 32), (7,), {"pads": ((3, 3),)}),
    ],
)
def test_a_convolution_with_one_output_takes_its_windows_as_columns(check, x, window, attrs, computed_weights):
    def build(g):
        y = g.conv(g.input(*x), g.weights(*window, x[-1], 1), **attrs)
        return y + g.input(*y.shape)

    assert "inner products" in check(build, computed_weights=computed_weights)[-1].kernel
    assert check(build, windows=True)


def test_a_filter_over_one_channel_sums_its_taps_in_order(check):
    (step,) = check(lambda g: g.conv(g.input(1, 999, 1), g.weights(256, 1, 1), strides=(2,)))
    assert "inner products" not in step.kernel
