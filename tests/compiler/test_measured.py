"""The mocks sleep for far longer than anything else takes, so the right choice does not depend on the machine."""

import gc
import re
import time

import numpy as np
import pytest

import nnkit
from nnkit.compiler.heft import HOST, Task, heft
from nnkit.plugin import Device, Executable, onnx_op
from nnkit.runtime.runner import PLANS_AT_SIGHT
from tests.mocks import DEVICE, Mock, chain, placed, random_model
from tests.support import assert_close, make_model, node, rand

SLOW = 0.02


@pytest.fixture
def measured(tmp_path):
    return lambda model, *backends, **options: nnkit.compile(
        model, backends=backends, scheduler="measured", cache_dir=tmp_path, **options
    )


def test_each_node_goes_where_it_is_fastest_with_predicted_times_as_reasons(mock, measured):
    mock("a", delays={"tanh": SLOW})
    mock("b", delays={"exp": SLOW}, capabilities=DEVICE)
    model, feeds = chain("Tanh", "Exp")
    session = measured(model, "a", "b")
    assert placed(session) == [("transfer", "b"), ("tanh", "b"), ("transfer", "b"), ("exp", "a")]
    assert_close(session.run(feeds)["t2"], np.exp(np.tanh(feeds["x"])))
    step = session.plan.steps[1]
    assert step.sources == ("make_t1",)
    assert float(re.fullmatch(r"predicted ([\d.]+) ms", step.why["a"])[1]) >= SLOW * 1e3
    assert re.match(r"predicted [\d.]+ ms, and it finishes earliest here.*a mix", step.why["b"])


def test_the_faster_backend_wins_wherever_it_is_listed_and_keeps_its_fusion(mock, measured):
    mock("slow", delays={"tanh": SLOW, "exp": SLOW})
    mock("fusing", fuses=True)
    assert placed(measured(chain("Tanh", "Exp")[0], "slow", "fusing")) == [("tanh+exp", "fusing")]


def test_a_gain_that_the_transfers_would_eat_is_not_taken(mock, measured):
    class FarAway(Mock):
        def prepare(self, partition):
            executable = super().prepare(partition)
            run = executable._run
            executable._run = lambda node, frame: (run(node, frame), node.op == "transfer" and time.sleep(SLOW))
            return executable

    mock("near", delays={"tanh": SLOW / 4})
    mock("far", FarAway, capabilities=DEVICE)
    assert placed(measured(chain("Neg", "Tanh", "Exp")[0], "far", "near")) == [
        (title, "near") for title in ("neg", "tanh", "exp")
    ]


def test_a_mixed_plan_that_is_slower_than_predicted_is_dropped(mock, measured):
    class Jealous(Mock):
        def prepare(self, partition):
            sulking = Mock([], id=self.id, delays={"tanh": 3 * SLOW})
            return Executable(sulking if len(partition.nodes) == 1 else self, partition)

    mock("a", delays={"tanh": 2 * SLOW})
    mock("b", Jealous, delays={"exp": SLOW})
    session = measured(chain("Tanh", "Exp")[0], "a", "b")
    assert placed(session) == [("tanh", "b"), ("exp", "b")]
    assert re.search(r"the plan that prefers it won .*b .*, a .*, a mix", session.plan.steps[0].why["b"])


def test_times_are_cached_by_device_and_shape_and_then_the_loser_is_not_started(mock, measured):
    class Carded(Mock):
        card = "first card"

        def devices(self):
            return [Device(self.card, "mock", "GPU", {})]

    slow = mock("slow", Carded, delays={"neg": SLOW})
    fast = mock("fast")

    def measures(shape):
        slow.clear(), fast.clear()
        assert placed(measured(chain("Neg", shape=shape)[0], "slow", "fast")) == [("neg", "fast")]
        gc.collect()
        assert ("neg" in fast) == ("initialize" in slow)
        return "neg" in fast

    assert [measures((2, 2)), measures((2, 2)), measures((2, 3))] == [True, False, True]
    Carded.card = "second card"
    assert measures((2, 2))


def test_pins_and_refusals_still_hold(mock, measured):
    mock("slow", delays={"tanh": SLOW, "exp": SLOW})
    mock("fast", only=["tanh", "neg"])
    session = measured(chain("Tanh", "Exp")[0], "slow", "fast", op_backends={"Tanh": "slow"})
    assert placed(session) == [("tanh", "slow"), ("exp", "slow")]
    assert [step.why["fast"] for step in session.plan.steps] == ["the node is pinned to slow", "it has no exp"]
    with pytest.raises(nnkit.ConfigError, match=r'node "make_t2" \(elementwise\) is pinned to fast'):
        measured(chain("Tanh", "Exp")[0], "slow", "fast", op_backends={"Exp": "fast"})


def test_while_shapes_keep_changing_nodes_follow_the_last_winner(mock, measured):
    mock("slow", delays={"neg": SLOW})
    mock("fast")
    session = measured(make_model([node("Neg", "x", "y")], {"x": np.arange(1)}, shapes={"x": ["n"]}), "slow", "fast")
    for size in range(2, PLANS_AT_SIGHT + 6):
        session.run(np.arange(size))
        assert placed(session) == [("neg", "fast")]
    assert "with other shapes" in session.plan.steps[0].why["fast"]


def test_measuring_does_not_touch_state(measured):
    calls = []

    @onnx_op("Count", domain="test.measured")
    def count(g, x):
        return g.host(lambda x: calls.append(1) or x * len(calls), [x], [(x.dtype, x.shape)], pure=False)

    feeds = {"x": rand(3)}
    nodes = [node("Neg", "x", "a"), node("Count", "a", "b", domain="test.measured"), node("Abs", "b", "y")]
    assert_close(measured(make_model(nodes, feeds), "numpy").run(feeds)["y"], abs(feeds["x"]))


def test_a_graph_that_rejects_made_up_inputs_is_placed_by_preference(mock, measured):
    mock("other")
    feeds = {"i": np.array([100, 101])}
    nodes = [node("Sub", "i base", "j"), node("Gather", "table j", "y")]
    session = measured(make_model(nodes, feeds, {"base": np.int64(100), "table": rand(2, 3)}), "other", "numpy")
    assert_close(session.run(feeds)["y"], rand(2, 3))
    assert all(s.backend == "other" and "could not be timed" in s.why["other"] for s in session.plan.steps)


def test_a_backend_that_cannot_start_is_left_out(mock, measured):
    mock("broken", initialize=lambda: nnkit.Refusal("no card"))
    with pytest.warns(nnkit.BackendWarning, match="no card"):
        assert placed(measured(chain("Neg")[0], "broken", "numpy")) == [("neg", "numpy")]


@pytest.mark.parametrize(("seed", "executor"), list(enumerate(["linear", "dataflow", "parallel"])))
def test_random_graphs_agree_with_the_interpreter(mock, measured, seed, executor):
    mock("gpu", capabilities=DEVICE, delays={"max": 0.001, "softmax": 0.001})
    mock("dsp", capabilities=nnkit.Capability(0), only=["conv", "matmul", "add", "transpose"])
    model, feeds = random_model(seed)
    expected = nnkit.compile(model, disable_compile=True).run(feeds)
    for name, actual in measured(model, "dsp", "gpu", "numpy", executor=executor).run(feeds).items():
        assert_close(actual, expected[name], 1e-4)


def crossing(source, target, nbytes):
    return 0 if source == target else nbytes * [source, target].count("gpu")


def test_heft_pays_for_an_upload_that_only_later_tasks_earn_back():
    def line(length):
        return [Task({"cpu": 3, "gpu": 1}, {i - 1: 5}, 5 * (i == length - 1)) for i in range(length)]

    assert heft(line(4), crossing, overlap=False) == ["cpu"] * 4
    assert heft(line(6), crossing, overlap=False) == ["gpu"] * 6


def test_heft_uses_a_slower_backend_only_if_backends_overlap():
    branches = [Task({"cpu": 10, "gpu": 12}, {HOST: 1}, 1)] * 2
    assert heft(branches, crossing, overlap=False) == ["cpu", "cpu"]
    assert heft(branches, crossing, overlap=True) == ["cpu", "gpu"]
