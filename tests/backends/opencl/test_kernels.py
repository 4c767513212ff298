"""The ways of dividing work that small cases do not reach by themselves."""

import dataclasses
import re

import numpy as np
import pyopencl as cl
import pytest

import nnkit
from nnkit.backends.opencl import OpenCLBackend, tuning
from nnkit.backends.opencl.discovery import choose
from nnkit.backends.opencl.kernels import convolution, launches
from nnkit.backends.opencl.kernels.kernel import Kernel
from nnkit.backends.opencl.kernels.tiles import Problem, Tile, ranked
from nnkit.backends.opencl.survey import reads_host
from tests import support
from tests.support import make_model, node, rand

SAME = ((1, 1), (1, 1))


def big_gpu():
    return dataclasses.replace(choose(None), kind="GPU", nvidia=90, units=132)


@pytest.mark.parametrize(
    "tile", [Tile(64, 64, 16, 4, 4, 1, 1, 2), Tile(16, 32, 32, 4, 4, 8, 1, 2), Tile(32, 32, 16, 4, 4, 4, 4, 2)], ids=str
)
def test_any_tile_gives_the_product(check, tile, monkeypatch):
    monkeypatch.setattr(tuning, "ranked", lambda problem, specs: [tile])
    assert str(tile) in check(lambda g: g.conv(g.input(2, 9, 11, 27), g.weights(3, 3, 27, 70), pads=SAME))


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize(
    ("x", "w", "attrs"),
    [
        ((2, 21, 19, 3), (7, 7, 3, 20), {"strides": (2, 2), "pads": ((3, 3), (3, 2))}),
        ((1, 40, 1), (9, 1, 5), {"dilations": (2,), "pads": ((0, 4),)}),
    ],
)
def test_a_window_over_few_channels_is_unfolded(check, x, w, attrs, precision, monkeypatch):
    monkeypatch.setattr(convolution, "unfolding_pays", lambda job: True)
    assert "unfold" in check(lambda g: g.conv(g.input(*x), g.weights(*w), **attrs), precision=precision)


@pytest.mark.parametrize("outlier", [np.nan, np.inf, 1e9])
def test_winograd_keeps_an_outlier_to_the_outputs_that_see_it(check, outlier):
    def draw(random, shape):
        x = random.standard_normal(shape)
        x[0, 5, 6, 3] = x[1, 12, 0, 18] = outlier
        return x

    def build(g):
        return g.conv(g.input(2, 13, 14, 19, draw=draw), g.weights(3, 3, 19, 20), pads=SAME)

    assert "winograd_input" in check(build, algorithm="winograd")


def test_tuning_times_tiles_once(tmp_path, monkeypatch):
    races, race = [], tuning.race
    monkeypatch.setattr(tuning, "ranked", lambda *args: ranked(*args)[:3])
    monkeypatch.setattr(tuning, "race", lambda *args: races.append(1) or race(*args))
    for _ in range(2):
        options = {"backends": ["opencl"], "opencl_tuning": True, "cache_dir": tmp_path}
        support.check([node("MatMul", "x w", "y")], {"x": rand(70, 90)}, {"w": rand(90, 50)}, **options)
    assert len(races) == 1


@pytest.mark.parametrize("cores", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 1000, 2048), (401408, 16, 3), (49, 512, 4608)], ids=str)
def test_every_product_has_a_tile_within_the_limits(sizes, cores):
    specs, problem = big_gpu(), Problem(1, *sizes, cores, False, 1)
    tiles = ranked(problem, specs)
    assert tiles
    assert all(t.threads(problem) <= specs.threads and t.local_bytes(problem) <= specs.local_budget for t in tiles)


def test_a_program_may_hold_a_kernel_both_as_a_link_and_alone():
    slight, heavy = Kernel("slight", "", (), 1, 256), Kernel("heavy", "", (), 1, 256, heavy=True)
    chained = launches.chained([slight, slight, heavy, slight], big_gpu())
    assert [len(launch.kernels) for launch in chained] == [2, 1, 1]
    names = re.findall(r"void (\w+)\(", launches.source(chained))
    assert len([name for name in names if name.endswith(slight.name)]) == len(set(names) & {slight.name}) + 1


@pytest.mark.parametrize("mailbox", [False, True])
def test_inputs_outputs_and_faults_cross_the_border(mailbox, monkeypatch):
    """A CPU device shares the host's addresses, so it can use the mailbox too. The large tensor never does."""
    specs = choose(None)
    if mailbox and specs.kind == "CPU":
        platform, position = specs.position
        assert reads_host(cl.get_platforms()[platform].get_devices()[position])
        monkeypatch.setattr(OpenCLBackend, "chosen", dataclasses.replace(specs, reads_host=True))
    feeds = {"i": np.int64([2, -1, 0]), "x": rand(3, 700_001)}
    model = make_model([node("Gather", "w i", "y"), node("Neg", "x", "z")], feeds, {"w": rand(5, 7)}, "y z")
    session = nnkit.compile(model, backends=["opencl"], threads=3 + mailbox)  # a backend of its own
    for fetch in (None, ["z"]):
        with pytest.raises(nnkit.Error, match="9"):
            session.run({**feeds, "i": np.int64([0, 9, 1])})
        outputs = session.run(feeds, fetch=fetch)
        assert np.array_equal(outputs["y"], rand(5, 7)[[2, -1, 0]]) and np.array_equal(outputs["z"], -feeds["x"])
    assert set(session.profile(feeds, runs=1).by("op")) == {"transfer", "gather", "elementwise"}


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((5, 43, 37), 0, np.float32), ((5, 43, 37), 1, np.int64), ((3, 9001), 1, np.float32), ((1,), 0, np.float16)],
)
@pytest.mark.parametrize(("exclusive", "reverse"), [(False, False), (True, True)])
def test_running_sums(check, shape, axis, dtype, exclusive, reverse):
    attrs = {"kind": "sum", "axis": axis, "exclusive": exclusive, "reverse": reverse}
    assert "running" in check(lambda g: g.emit("running", g.input(*shape, dtype=dtype), **attrs))


@pytest.mark.parametrize(("shape", "dtype"), [((300,), np.int64), ((7, 3, 8), np.float32), ((500, 5), np.bool_)])
def test_of_repeated_indices_a_scatter_keeps_the_last(check, shape, dtype):
    def build(g):
        indices = g.whole(403, low=-shape[0], high=shape[0], dtype=np.int32)
        return g.emit(
            "scatter", g.input(*shape, dtype=dtype), indices, g.input(403, *shape[1:], dtype=dtype), kind="set"
        )

    assert "scatter" in check(build)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
@pytest.mark.parametrize(("k", "largest"), [(1, True), (67, False)])
def test_top_k_keeps_ties_in_order(check, dtype, k, largest):
    assert "top_k" in check(lambda g: g.emit_many("top_k", g.hard(dtype), k=k, largest=largest))
