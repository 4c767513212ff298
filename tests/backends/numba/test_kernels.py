"""The conformance kit's cases, and float kernels at the sizes where their blocking changes."""

from contextlib import suppress

import numpy as np
import pytest

import nnkit
from nnkit.backends.numba.codegen.target import find_target
from nnkit.backends.numba.kernels.winograd import Form
from nnkit.backends.numba.ops import tiling
from nnkit.testing.cases import CASES, COMMON
from nnkit.testing.rig import TOLERANCES, Refused
from tests import support
from tests.frontends.onnx.ops.single import Op
from tests.support import node, rand

SAME = ((1, 1), (1, 1))


@pytest.mark.parametrize("group", CASES)
def test_the_kit_stays_between_guard_pages(check, group):
    ran = []
    for case in CASES[group]:
        with suppress(Refused):
            ran += [] if case.raises else check(case, alone=False)
    assert ran


def test_windows_of_larger_tensors_stay_between_guard_pages(check):
    assert all(check(build, windows=True) for build in COMMON.values())


@pytest.mark.parametrize("computed_weights", [False, True])
def test_a_deep_product_runs_in_passes(check, computed_weights):
    (step,) = check(lambda g: g.input(19, 9001) @ g.weights(9001, 70), computed_weights=computed_weights)
    assert "passes" in step.kernel


@pytest.mark.parametrize("computed_weights", [False, True])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 5, 77), (2, 40, 150), (1, 3001, 1093), (2, 300, 1500)])
def test_very_few_rows_take_several_panels_at_once(check, rows, depth, columns, computed_weights):
    check(
        lambda g: g.map("abs", g.input(rows, depth) @ g.weights(depth, columns) + g.weights(columns)),
        computed_weights=computed_weights,
    )


@pytest.mark.parametrize("columns", [3, 70])
def test_tiles_cover_any_number_of_rows(check, columns):
    check(lambda g: [g.input(rows, 9) @ g.weights(9, columns) for rows in (*range(1, 20), *range(59, 71))])


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)])
def test_a_convolution_and_the_depthwise_one_after_it_are_one_step(check, kernel, stride):
    def build(g):
        wide = g.clip(g.conv(g.input(2, 61, 45, 9), g.weights(1, 1, 9, 75)) + g.weights(75), 0, 6)
        pads = ((kernel // 2, kernel // 2 - 1), (kernel // 2, kernel // 2))
        return g.conv(wide, g.weights(kernel, kernel, 1, 75), strides=(stride, stride), pads=pads, groups=75)

    assert len(check(build)) == 1


@pytest.mark.parametrize("outlier", [np.nan, np.inf, 1e9])
def test_winograd_keeps_an_outlier_to_the_outputs_that_see_it(check, outlier):
    def draw(random, shape):
        x = random.standard_normal(shape)
        x[0, 5, 6, 3] = x[1, 12, 0, 18] = outlier
        return x

    def build(g):
        return g.conv(g.input(2, 13, 14, 19, draw=draw), g.weights(3, 3, 19, 70), pads=SAME)

    (step,) = check(build, algorithm="winograd")
    assert "Winograd" in step.kernel


WINDOWS = {
    "small tiles": ((1, 7, 7), (3, 3), [(2, 3), (2, 3)], {"pads": SAME}),
    "3-D": ((1, 3, 9, 10), (3, 3, 3), [(4, 3), (2, 3)], {"pads": ((1, 1),) * 3, "strides": (2, 1, 1)}),
    "dilated": ((2, 23, 30), (3, 3), [(4, 3), (4, 3)], {"pads": ((2, 3), (0, 4)), "dilations": (2, 4)}),
    "5x5": ((1, 13, 16), (5, 5), [(2, 5), (4, 3)], {"pads": ((2, 2), (2, 2))}),
    "2x2": ((1, 12, 9), (2, 2), [(5, 2), (3, 2)], {"pads": SAME}),
    "7x1": ((1, 17, 9), (7, 1), [(3, 4), (1, 1)], {"pads": ((3, 3), (0, 0))}),
    "1-D": ((2, 103), (11,), [(1, 1), (4, 3)], {"pads": ((15, 15),), "dilations": (3,)}),
    "7x7": ((1, 11, 14), (7, 7), [(3, 4), (3, 4)], {"pads": ((3, 3), (3, 3))}),
    "strided 5x5": ((2, 17, 22), (5, 5), [(4, 3), (2, 3)], {"pads": ((2, 2), (1, 2)), "strides": (2, 2)}),
    "strided 4x7": ((1, 21, 30), (4, 7), [(5, 2), (3, 2)], {"pads": ((1, 1), (3, 3)), "strides": (2, 3)}),
    "strided 1-D": ((2, 203), (10,), [(1, 1), (5, 2)], {"pads": ((3, 2),), "strides": (5,)}),
    "one axis strided": ((1, 10, 21), (3, 3), [(4, 3), (1, 1)], {"pads": SAME, "strides": (1, 2)}),
}


@pytest.mark.parametrize("outlier", [0, np.nan, 1e9])
@pytest.mark.parametrize("kind", WINDOWS)
def test_winograd_takes_other_ranks_windows_and_dilations(check, monkeypatch, kind, outlier):
    space, window, forms, attrs = WINDOWS[kind]

    def with_forms(axes):
        return (*axes[:-2], *[axis._replace(form=Form(*form)) for axis, form in zip(axes[-2:], forms)])

    def draw(random, shape):
        x = random.standard_normal(shape)
        x.flat[[x.size // 3, -1]] = outlier
        return x

    def build(g):
        return g.conv(g.input(*space, 67, draw=draw), g.weights(*window, 67, 83), **attrs)

    monkeypatch.setattr(tiling, "_cheapest", lambda plain, *_: plain._replace(axes=with_forms(plain.axes)))
    (step,) = check(build, algorithm="winograd")
    assert "Winograd" in step.kernel


@pytest.mark.parametrize("window", [(3, 3), (3, 7)])
@pytest.mark.parametrize("outlier", [0, np.inf])
def test_winograd_takes_groups(check, window, outlier):
    def draw(random, shape):
        x = random.standard_normal(shape)
        x[0, 4, 5, 20] = outlier
        return x

    def build(g):
        return g.conv(g.input(1, 13, 14, 57, draw=draw), g.weights(*window, 19, 3 * 70), pads=SAME, groups=3)

    (step,) = check(build, algorithm="winograd")
    assert "Winograd" in step.kernel


@pytest.mark.parametrize("shape", [(3, 3, 19, 21), (3, 3, 64, 96), (3, 7, 35, 70)])
@pytest.mark.parametrize("outlier", [0, np.nan])
def test_winograd_multiplies_in_int16(check, monkeypatch, shape, outlier):
    monkeypatch.setitem(TOLERANCES, "int16", 5e-3)  # the transforms magnify the rounding at a tile's corners

    def draw(random, shape):
        x = random.standard_normal(shape)
        x[0, 4, 5, 2] = outlier
        return x

    def build(g):
        return g.conv(g.input(2, 13, 22, shape[2], draw=draw), g.weights(*shape), pads=SAME) + g.weights(shape[3])

    (step,) = check(build, algorithm="winograd", precision="int16")
    assert "Winograd" in step.kernel and "int16" in step.kernel


@pytest.mark.parametrize("group", [2, 4, 8])
@pytest.mark.parametrize("pads", [SAME, ((0, 0), (0, 0))], ids=["padded", "valid"])
def test_narrow_groups_share_vectors(check, group, pads):
    def build(g):
        return g.conv(g.input(2, 9, 7, 88), g.weights(3, 3, group, 88), pads=pads, groups=88 // group)

    (step,) = check(build)
    assert "depthwise" in step.kernel


@pytest.mark.parametrize("kind", ["max", "sum"])
@pytest.mark.parametrize("pads", [((2, 1), (4, 3)), ((0, 0), (0, 0))], ids=["padded", "valid"])
@pytest.mark.parametrize("width", [9, 77])
def test_pooling_one_channel_gives_the_lanes_to_pixels(check, kind, pads, width):
    def build(g):
        y = g.pool(kind, g.input(2, 11, width, 1), (3, 5), strides=(2, 1), dilations=(1, 2), pads=pads)
        return y + g.input(*y.shape)

    assert "bands" not in check(build)[-1].kernel


@pytest.mark.parametrize("kind", ["mean", "max"])
@pytest.mark.parametrize("length", [2, 3, 4])
def test_many_short_rows_are_reduced_side_by_side(check, kind, length):
    assert check(lambda g: g.map("abs", g.reduce(kind, g.input(3, 7, 59, length), [0, 3])))
    assert check(lambda g: g.reduce(kind, g.input(1001, length), [1]))


@pytest.mark.parametrize("multiplier", [2, 3])
def test_a_few_outputs_for_each_channel_make_a_depthwise_convolution(check, multiplier):
    steps = check(lambda g: g.conv(g.input(2, 9, 7, 11), g.weights(3, 3, 1, 11 * multiplier), pads=SAME, groups=11))
    assert "depthwise" in steps[-1].kernel


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize(("length", "k"), [(1, 1), (5, 5), (67, 1), (67, 67), (3001, 100)])
def test_top_k_keeps_ties_in_order(check, length, k, largest):
    def draw(random, shape):
        x = np.round(random.standard_normal(shape) * 3)
        x[0], x[1], x[2, ::3], x[3] = -np.inf, np.inf, np.nan, np.arange(length)
        return x

    assert check(lambda g: g.emit_many("top_k", g.input(9, length, draw=draw), k=k, largest=largest))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(("kind", "exclusive", "reverse"), [("sum", False, False), ("prod", True, True)])
def test_running_totals(check, dtype, axis, kind, exclusive, reverse):
    attrs = {"kind": kind, "axis": axis, "exclusive": exclusive, "reverse": reverse}
    assert check(lambda g: g.emit("running", g.input(5, 43, 37, dtype=dtype), **attrs))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
@pytest.mark.parametrize("ways", [2, 3, 4, 21])
@pytest.mark.parametrize("length", [5, 58, 4099])
def test_a_transpose_with_one_short_side(check, ways, length, dtype):
    assert check(lambda g: g.transpose(g.input(3, ways, length, dtype=dtype), (0, 2, 1)))
    assert check(lambda g: g.transpose(g.input(3, length, ways, dtype=dtype), (0, 2, 1)))
    assert check(lambda g: g.broadcast(g.input(3, length, 1, dtype=dtype), (3, length, ways)))


@pytest.mark.parametrize("inner", [1, 3, 19])
def test_resampling_with_few_or_many_elements_behind_the_axis(check, inner):
    taps = np.random.default_rng(0).integers(0, 11, (37, 3))
    assert check(lambda g: g.emit("resample", g.input(5, 11, inner), g.constant(taps), g.weights(37, 3), axis=1))


def test_a_mask_at_its_floor_hides_any_score(check):
    def build(g):
        q, k, v = (g.input(1, 2, 37, 16) for _ in range(3))
        mask = g.input(1, 1, 37, 37, draw=lambda random, shape: np.where(random.random(shape) < 0.5, -10.0, 0))
        return g.emit("attention", q * 9, k, v, mask, scale=1.0, floor=-10.0, nan_to_zero=False, precision="float32")

    assert check(build)


@pytest.mark.parametrize("op", ["shl", "shr"])
@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.uint64])
def test_a_shift_beyond_the_width_moves_all_bits_out(check, op, dtype):
    assert check(lambda g: g.map(op, g.hard(dtype), g.whole(7, 67, low=0, high=70, dtype=dtype)))


NARROW = {
    "odd depth": lambda g: g.input(13, 37) @ g.weights(37, 70) + g.weights(70),
    "deep": lambda g: g.input(2, 7, 5001) @ g.weights(5001, 19),
    "huge rows": lambda g: (g.input(5, 64) * 1e25) @ g.weights(64, 19) * 1e-25,
    "tiny rows": lambda g: (g.input(5, 64) * 1e-25) @ g.weights(64, 19) * 1e25,
    "strided": lambda g: g.conv(g.input(2, 9, 11, 3), g.weights(3, 3, 3, 21), strides=(2, 2), pads=SAME),
    "before a pooling": lambda g: g.pool(
        "max", g.conv(g.input(1, 9, 9, 33), g.weights(1, 1, 33, 70)), (3, 3), pads=SAME
    ),
}


@pytest.mark.parametrize("precision", ["int16", "bfloat16"])
@pytest.mark.parametrize("name", NARROW)
def test_a_narrow_product_rounds_as_numpy_does(check, name, precision, monkeypatch):
    if "rows" not in name:  # whose squares leave the range of a float, so that their steps are a little larger
        monkeypatch.setitem(TOLERANCES, precision, 2e-4)
    steps = check(NARROW[name], precision=precision, algorithm="direct")
    assert any(f"{precision} product" in step.kernel for step in steps)


@pytest.mark.parametrize(("channels", "side", "kernel"), [(3, 9, "float32"), (32, 32, "Winograd"), (256, 3, "int16")])
def test_int16_gives_way_where_float32_is_faster(check, channels, side, kernel):
    def build(g):
        return g.conv(g.input(1, side, side, channels), g.weights(3, 3, channels, 32))

    (step,) = check(build, precision="int16")
    assert kernel in step.kernel and ("int16" in step.kernel) == (kernel == "int16")


@pytest.mark.parametrize(("direction", "count"), [("reverse", 1), ("bidirectional", 2)])
def test_threads_share_the_steps_of_a_large_recurrent_layer(direction, count):
    weights = {"w": rand(count, 4 * 300, 7), "r": rand(count, 4 * 300, 300) / 20}
    layer = node("LSTM", "x w r", "y", hidden_size=300, direction=direction)
    session = support.check([layer], {"x": rand(6, 3, 7)}, weights, threads=4, tolerance=1e-4)
    assert any("parts" in step.kernel for step in session.plan.steps)


def any_float32(random, shape):
    return np.nan_to_num(random.integers(0, 2**32, shape, np.uint32).view(np.float32), nan=1)


@pytest.mark.parametrize("op", ["Sin", "Cos", "Tan"])
def test_angles_of_any_size_lose_no_digits(op, cpu_target):
    x = np.concatenate([any_float32(np.random.default_rng(0), 50_000), rand(50_000) * 9])
    x = np.concatenate([x, np.float32(np.arange(30_000) * np.pi / 2)])
    (y,) = Op(op, x).run(backends=["numba"], cpu_target=cpu_target)
    np.testing.assert_allclose(y, getattr(np, op.lower())(np.float64(x)), rtol=6e-7, atol=1e-44)


@pytest.mark.parametrize("op", ["Atan", "Asin", "Acos"])
def test_inverse_angles_lose_no_digits(op):
    x = np.concatenate([any_float32(np.random.default_rng(0), 50_000), rand(50_000), np.float32([-1, 1])])
    (y,) = Op(op, x).run(backends=["numba"])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(y, getattr(np, f"arc{op[1:]}")(np.float64(x)), rtol=4e-7, atol=1e-44)


def test_powers_follow_the_c_standard():
    edges = np.float32([0, 0.3, 0.5, 1, 1.0000001, 2, 3, 77.5, 2**24 + 2, 1e-40, 3e38, np.inf, np.nan])
    edges = np.concatenate([edges, -edges, np.abs(rand(200)) * 12])
    (y,) = Op("Pow", edges[:, None], edges).run(backends=["numba"])
    with np.errstate(all="ignore"):
        expected = np.float32(np.float64(edges[:, None]) ** np.float64(edges))
    np.testing.assert_allclose(y, expected, rtol=4e-7, atol=3e-45)
    assert (np.signbit(y) == np.signbit(expected))[~np.isnan(y)].all()


@pytest.mark.parametrize("kind", ["set", "sum", "prod", "max", "min"])
@pytest.mark.parametrize(("dtype", "shape"), [(np.float32, (50, 67)), (np.int64, (9,)), (np.uint8, (5, 2, 3))])
def test_a_scatter_applies_repeated_indices_in_order(check, kind, dtype, shape):
    def build(g):
        indices = g.whole(403, low=-shape[0], high=shape[0], dtype=np.int32)
        return g.emit(
            "scatter", g.input(*shape, dtype=dtype), indices, g.input(403, *shape[1:], dtype=dtype), kind=kind
        )

    assert [step.op for step in check(build)] == ["scatter"]


def test_a_sigmoid_is_right_in_both_tails_alone_and_times_its_argument(cpu_target):
    x = np.concatenate([np.linspace(-80, 40, 100_001), [np.inf, -np.inf, np.nan, -np.nan, 3e38, -3e38]], dtype="f4")
    with np.errstate(all="ignore"):
        sigmoid = 1 / (1 + np.exp(-np.float64(x)))
        cases = [([], sigmoid), ([node("Mul", "s x", "y")], sigmoid * x), ([node("Mul", "x s", "y")], sigmoid * x)]
    for more, expected in cases:
        model = support.make_model([node("Sigmoid", "x", "s"), *more], {"x": x})
        (y,) = nnkit.compile(model, backends=["numba"], cpu_target=cpu_target).run(x).values()
        np.testing.assert_allclose(y, expected, rtol=1e-6 if find_target(cpu_target).has_fma else 1e-5)


def test_a_log_softmax_keeps_the_digits_of_a_sure_class_and_spreads_a_nan(cpu_target):
    x = rand(7, 21) * 3
    x[0, 20], x[1, :3], x[2, 5:], x[3, 4], x[4, 0], x[5] = 40, 9, -np.inf, np.nan, np.inf, -np.inf
    (y,) = Op("LogSoftmax", x).run(backends=["numba"], cpu_target=cpu_target)
    with np.errstate(invalid="ignore"):
        shifted = np.float64(x) - x.max(1, keepdims=True)
        expected = shifted - np.log1p(np.exp(np.sort(shifted)[:, :-1]).sum(1, keepdims=True))
    expected[4] = np.nan
    np.testing.assert_allclose(y, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("op", "function"), [("Exp", np.exp), ("Tanh", np.tanh), ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)))]
)
def test_doubles_keep_their_digits(op, function, cpu_target):
    sizes = np.concatenate([np.geomspace(1e-300, 1e300, 999), np.linspace(0, 760, 99_999), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes])
    model = support.make_model([node(op, "x", "y")], {"x": x})
    y = nnkit.compile(model, backends=["numba"], cpu_target=cpu_target).run(x)["y"]
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(y, function(x), rtol=1e-15, atol=1e-323)
