import numpy as np
import pytest

import nnkit
from nnkit.analysis.statistics import histogram, statistics
from tests.support import make_model, node, rand

NODES = [node("Sub", "x half", "shifted"), node("Log", "shifted", "logged"), node("Sqrt", "logged", "y")]
MODEL = make_model(NODES, {"x": rand(2)}, {"half": np.float32(0.5)})


def ranges(*feeds, **options):
    return nnkit.ranges(nnkit.compile(MODEL, backends=["numpy"], **options), [np.float32(feed) for feed in feeds])


@pytest.mark.parametrize("interpreted", [False, True])
def test_the_layer_that_makes_the_first_nan_is_named_even_inside_a_fused_step(interpreted):
    found = ranges([2, 3], [1, 3], [0, 3], [0, 0], disable_compile=interpreted)
    origin = found.first_nan
    assert (origin.node, origin.op, origin.tensor, origin.feed) == ("make_logged", "Log", "logged", 2)
    assert origin.operands["shifted"].min == -0.5
    assert {name: stats.nans for name, stats in found.items()} == {"x": 0, "shifted": 0, "logged": 3, "y": 4}
    assert found.first_infinity is None


def test_a_nan_in_an_input_is_not_blamed_on_a_layer():
    origin = ranges([np.nan, 3]).first_nan
    assert (origin.node, origin.tensor) == (None, "x")


def test_an_infinity_has_an_origin_of_its_own():
    found = ranges([0.5, 3])
    assert (found.first_infinity.tensor, found.first_nan.tensor) == ("logged", "y")


def test_statistics_over_feeds_are_those_of_all_their_elements():
    stats, everything = ranges([2, 3], [40, 5], [6, 7])["x"], np.array([2, 3, 40, 5, 6, 7])
    assert (stats.min, stats.max, stats.mean, stats.std) == pytest.approx((2, 40, everything.mean(), everything.std()))


def test_statistics_leave_out_what_is_not_finite():
    stats = statistics(np.float16([0, 60000, 60000, np.nan, -np.inf]))
    assert (stats.nans, stats.infinities, stats.zeros, stats.min, stats.max) == (1, 1, 1, 0, 60000)
    assert stats.mean == pytest.approx(40000)
    assert statistics(np.array([-1e308, 1e308])).std == 1e308


def test_a_histogram_counts_every_finite_element():
    x = rand(1000)
    counts, edges = histogram(np.append(x, np.nan))
    assert counts.tolist() == np.histogram(x.astype(np.float64), edges)[0].tolist()
    assert histogram(np.int8([3, 5, 5]))[0].tolist() == [1, 0, 2]
