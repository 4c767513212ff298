"""A gate for each channel that moves into the next layer's weights."""

import numpy as np
import pytest

from tests.support import assert_close, check, node, ops, rand


def gated(images=2, side=9, window=1, gate=(1, 1), outputs="y", **attrs):
    nodes = [node("MaxPool", "x", "pooled", kernel_shape=[2, 2]), node("GlobalAveragePool", "pooled", "mean")]
    nodes += [node("Add", "mean offset", "gate"), node("Mul", "gate pooled", "kept")]
    nodes += [node("Conv", "kept w b", "c", **attrs), node("Add", "c shift", "shifted"), node("Relu", "shifted", "y")]
    feeds = {"x": rand(images, 19, side, side), "offset": rand(images, 19, *gate), "shift": rand(images, 5, 1, 1)}
    return check(nodes, feeds, {"w": rand(5, 19, window, window), "b": rand(5)}, outputs), feeds


@pytest.mark.parametrize("images", [1, 3])
def test_each_image_gets_weights_of_its_own_and_the_gated_input_can_still_be_fetched(images):
    session, feeds = gated(images)
    assert "conv" not in ops(session)
    results = session.run(feeds, fetch=["kept", "pooled", "gate"])
    assert_close(results["kept"], results["pooled"] * results["gate"])
    np.testing.assert_array_equal(results["y"], session.run(feeds)["y"])


@pytest.mark.parametrize(
    "changes",
    [{"side": 3}, {"window": 3}, {"gate": (1, 8)}, {"outputs": "y kept"}, {"strides": [2, 1]}, {"pads": [1, 0, 0, 0]}],
    ids=str,
)
def test_other_layers_keep_their_weights(changes):
    assert "conv" in ops(gated(**changes)[0])
