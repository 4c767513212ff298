"""The kernels that only NVIDIA's GPUs get, on whatever device there is."""

import pytest

from nnkit.backends.opencl import program, tuning
from nnkit.backends.opencl.discovery import choose
from nnkit.backends.opencl.kernels import launches
from nnkit.backends.opencl.kernels.tiles import Tile
from tests.backends.opencl.nvidia import emulate

SAME = ((1, 1), (1, 1))


@pytest.fixture(autouse=True)
def nvidia(driver, monkeypatch):
    if not choose(None).has_tensor_cores:
        emulate(monkeypatch)


@pytest.mark.parametrize(
    "tile",
    [Tile(128, 64, 32, 32, 32, 1, 1, 4), Tile(32, 64, 64, 16, 32, 2, 2, 3), Tile(64, 256, 16, 64, 32, 1, 1, 2)],
    ids=str,
)
def test_any_tile_gives_the_product_on_tensor_cores(check, tile, monkeypatch):
    monkeypatch.setattr(tuning, "ranked", lambda problem, specs: [tile])
    kernels = check(lambda g: g.conv(g.input(2, 9, 7, 56), g.weights(3, 3, 56, 70), pads=SAME), precision="float16")
    assert f"{tile}, on tensor cores" in kernels


def test_copies_are_waited_for(check, monkeypatch):
    monkeypatch.setattr(tuning, "ranked", lambda problem, specs: [Tile(64, 64, 16, 4, 4, 1, 1, 4)])
    assert "product" in check(lambda g: g.conv(g.input(2, 9, 7, 28), g.weights(3, 3, 28, 72), pads=SAME))


def test_attention_on_tensor_cores(check, monkeypatch):
    monkeypatch.setattr(launches, "_MOST_TURNS", 0)  # PoCL takes minutes to build so many barriers in one chain

    def build(g):
        q, k, v = (g.matmul(g.input(2, 2, 70, 24) * 0.2, g.weights(24, 40)) for _ in range(3))
        return g.matmul(g.attention(q, k, v, g.input(2, 1, 1, 70), scale=0.2), g.weights(40, 8))

    assert "keys, on tensor cores" in check(build, precision="float16")


def test_small_kernels_run_as_one_chain(check, monkeypatch):
    built, source = [], program.source

    def recording(chosen):
        built.extend(chosen := list(chosen))
        return source(chosen)

    def build(g):
        x = g.conv(g.input(1, 9, 9, 12), g.weights(3, 3, 1, 12), pads=SAME, groups=12)
        return g.softmax(g.conv(x, g.weights(1, 1, 12, 200)) * 0.05, -1)

    monkeypatch.setattr(program, "source", recording)
    check(build)
    assert max(len(launch.kernels) for launch in built) >= 3
