"""Our own backends, held to what a stranger's is held to: alone in the kit, and together on random graphs."""

import itertools

import pytest

from nnkit.testing import GROUPS, check_backend
from tests.mocks import DEVICE, assert_agrees, random_model, random_pins
from tests.support import require_opencl


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("id", ["numpy", "numba", "opencl"])
def test_it_passes_the_kit(id, group):
    if id == "opencl":
        require_opencl()
    result = check_backend(id, group)
    result.assert_passed()
    assert result.counts["passed"]


@pytest.mark.parametrize("seed", range(2))
def test_random_graphs_with_random_pins_agree_with_the_interpreter(mock, seed):
    require_opencl()
    mock("card", capabilities=DEVICE)
    ids = ["numba", "opencl", "numpy", "card"]
    model, feeds = random_model(seed)
    fixed = {"backends": ids[seed:] + ids[:seed], "op_backends": random_pins(model, ids, seed)}
    pairs = itertools.product(["linear", "dataflow", "parallel"], ["interference", "first_fit", "bump"])
    assert_agrees(model, feeds, [{**fixed, "executor": e, "memory_planner": p} for e, p in pairs])
