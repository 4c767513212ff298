import numpy as np
import pytest

from tests.support import check, node, rand


@pytest.mark.parametrize(
    ("space", "attrs", "window"),
    [
        ((5, 30), {"dilations": [12, 12], "pads": [12] * 4}, (1, 3)),
        ((12, 13), {"dilations": [12, 12], "pads": [12] * 4}, (1, 3)),
        ((1, 2), {"pads": [1] * 4}, (1, 3)),
        ((2, 2), {"pads": [1] * 4, "strides": [2, 2]}, (2, 2)),
        ((2, 4), {"pads": [0, 3, 3, 3], "dilations": [2, 1]}, (2, 3)),
    ],
)
def test_taps_that_see_only_padding_are_dropped(space, attrs, window):
    session = check([node("Conv", "x w", "y", **attrs)], {"x": rand(2, 3, *space)}, {"w": rand(4, 3, 3, 3)})
    assert [step.node.inputs[1].shape[:2] for step in session.plan.steps if step.op == "conv"] == [window]


def test_an_infinite_weight_over_the_padding_stays():
    w = rand(4, 3, 3, 3)
    w[0, 0, 0, 0] = np.inf
    session = check([node("Conv", "x w", "y", pads=[1] * 4)], {"x": rand(1, 3, 1, 1)}, {"w": w})
    assert np.isnan(session.run(rand(1, 3, 1, 1))["y"][0, 0, 0, 0])
