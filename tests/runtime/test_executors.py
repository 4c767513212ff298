import dataclasses
import itertools
import multiprocessing
import threading
import warnings

import numpy as np
import pytest

import nnkit
from nnkit import Capability
from nnkit.config import OPTIONS
from nnkit.runtime import executor
from nnkit.runtime.record import Record
from tests.mocks import DEVICE, EVERYTHING, Mock, assert_agrees, chain, random_model, random_pins
from tests.support import assert_close, make_model, node, rand

EXECUTORS, PLANNERS = OPTIONS["executor"].choices, OPTIONS["memory_planner"].choices


@pytest.fixture
def mocks(mock):
    mock("gpu", capabilities=DEVICE, fuses=True)
    mock("npu", capabilities=Capability.PERMUTATION, takes_subgraphs=True)
    mock("plain", capabilities=Capability.HOST_MEMORY)
    return ["numpy", "gpu", "npu", "plain"]


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_with_random_pins_agree_with_the_interpreter(mocks, seed):
    model, feeds = random_model(seed)
    fixed = {"backends": mocks[seed % 4 :] + mocks[: seed % 4], "op_backends": random_pins(model, mocks, seed)}
    pairs = itertools.product(EXECUTORS, PLANNERS)
    assert_agrees(model, feeds, [{**fixed, "executor": e, "memory_planner": p} for e, p in pairs])


@pytest.mark.parametrize("seed", range(6))
def test_memory_plans_are_safe_in_any_order_that_the_jobs_allow(mocks, monkeypatch, seed):
    random, run_jobs = np.random.default_rng(seed), executor.run_jobs

    def shuffled(jobs, lanes, run):
        run_jobs([job._replace(rank=random.random()) for job in jobs], lanes, run)

    monkeypatch.setattr(executor, "run_jobs", shuffled)
    model, feeds = random_model(100 + seed, 40)
    expected = nnkit.compile(model, disable_compile=True).run(feeds)
    session = nnkit.compile(model, backends=mocks, op_backends=random_pins(model, mocks, seed), executor="dataflow")
    memory = session.plan.stages[0].memory
    assert any(space.size < sum(b.size for b in space.buffers.values()) for space in (memory, *memory.devices.values()))
    for _ in range(15):
        for name, actual in session.run(feeds).items():
            assert_close(actual, expected[name], 1e-4)


@pytest.mark.parametrize("kind", EXECUTORS)
def test_every_tensor_can_be_fetched_and_every_step_is_timed(mocks, kind):
    model, feeds = random_model(7)
    names = [each.output[0] for each in model.graph.node]
    expected = nnkit.compile(model, disable_compile=True).run(feeds, fetch=names)
    session = nnkit.compile(model, backends=mocks, op_backends=random_pins(model, mocks, 7), executor=kind)
    for name, actual in session.run(feeds, fetch=names).items():
        assert_close(actual, expected[name], 1e-4)
    session.observe(feeds, record := Record(timed=True))
    ends = {value: timing.end for timing in record.timings for value in timing.step.node.outputs}
    assert len(list(record.timings)) == len(session.plan.steps)
    assert all(0 < t.start <= t.end and ends.get(v, 0) <= t.start for t in record.timings for v in t.step.node.inputs)


def fork():
    """A short branch that is written first, and a long one."""
    feeds = {"x": rand(4, 8)}
    nodes = [node("Neg", "x", "a"), node("Tanh", "x", "b"), node("Exp", "b", "c"), node("Add", "a c", "y")]
    return make_model(nodes, feeds), feeds


@pytest.mark.parametrize(("kind", "order"), [("linear", "neg tanh exp add"), ("dataflow", "tanh exp neg add")])
def test_dataflow_takes_the_longest_path_first(mock, kind, order):
    log = mock("m")
    model, feeds = fork()
    nnkit.compile(model, backends=["m"], executor=kind).run(feeds)
    assert [word for word in log if word in order] == order.split()


class Meeting(Mock):
    """Its steps pass only if `barrier.parties` of them are in progress at once."""

    def run(self, node, inputs):
        self.barrier.wait(30)
        return super().run(node, inputs)


def meeting_session(mock):
    barrier = threading.Barrier(2)
    mock("left", Meeting, barrier=barrier, only=["neg"])
    mock("right", Meeting, barrier=barrier, only=["tanh"], capabilities=DEVICE)
    model, feeds = fork()
    return nnkit.compile(model, backends=["left", "right", "numpy"], executor="parallel"), feeds["x"]


def assert_meets(session, x):
    assert_close(session.run(x)["y"], np.exp(np.tanh(x)) - x)


def test_parallel_has_backends_work_at_the_same_time_and_reuses_its_threads(mock):
    session, x = meeting_session(mock)
    assert_meets(session, x)
    threads = threading.active_count()
    for _ in range(20):
        assert_meets(session, x)
    assert threading.active_count() <= threads


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_parallel_and_submit_work_after_a_fork(mock):
    session, x = meeting_session(mock)
    session.submit(x).result()
    child = multiprocessing.get_context("fork").Process(target=lambda: session.submit(x).result(30), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("kind", EXECUTORS)
def test_a_failing_step_is_reported_and_the_session_still_works(mock, kind):
    class Fussy(Mock):
        def run(self, node, inputs):
            return super().run(node, inputs) if inputs[0].any() else 1 / 0

    mock("fussy", Fussy, only=["neg"])
    model, feeds = fork()
    session = nnkit.compile(model, backends=["fussy", "numpy"], executor=kind)
    with pytest.raises(nnkit.Error, match=r'"make_a".*fussy failed: ZeroDivisionError'):
        session.run(feeds["x"] * 0)
    assert_meets(session, feeds["x"])


def test_submitted_runs_overlap_each_in_its_own_memory(mock):
    mock("gpu", Meeting, barrier=threading.Barrier(3), capabilities=DEVICE)
    model, feeds = chain("Tanh", "Neg", "Exp")
    session = nnkit.compile(model, backends=["gpu"])
    x, futures = feeds["x"].copy(), []
    with warnings.catch_warnings(action="error"):
        for number in range(3):
            x[...] = feeds["x"] + number  # one buffer, used again at once
            futures.append(session.submit(x))
    for number, future in enumerate(futures):
        assert_close(future.result()["t3"], np.exp(-np.tanh(feeds["x"] + number)))


def test_without_async_execution_submit_warns_once_and_runs_take_turns(mock):
    class Solitary(Mock):
        inside = threading.Lock()

        def run(self, node, inputs):
            assert self.inside.acquire(blocking=False)
            results = super().run(node, inputs)
            self.inside.release()
            return results

    mock("one", Solitary, capabilities=EVERYTHING ^ Capability.ASYNC_EXECUTION, delays={"neg": 0.005})
    mock("unused", capabilities=Capability.HOST_MEMORY)
    model, feeds = chain("Neg")
    session, other = (nnkit.compile(model, backends=["one", "unused"]) for _ in range(2))
    with pytest.warns(nnkit.BackendWarning, match='"one" lacks ASYNC_EXECUTION') as caught:
        futures = [session.submit(feeds["x"] + number) for number in range(8)]
    other.run(feeds)
    assert [warning.filename for warning in caught] == [__file__]
    for number, future in enumerate(futures):
        assert_close(future.result()["t1"], -(feeds["x"] + number))


@pytest.mark.parametrize("options", [{"backends": ["numpy"]}, {"disable_compile": True}])
def test_submit_gives_results_and_errors_through_the_future(options):
    model, feeds = chain("Neg")
    session = nnkit.compile(model, **options)
    assert isinstance(session.submit({"wrong": 1}).exception(), nnkit.InputError)
    assert_close(session.submit(feeds).result()["t1"], -feeds["x"])


def test_a_model_with_state_takes_submitted_runs_in_order(mock):
    mock("slow", delays={"sub": 0.001})
    x = np.zeros(2, np.float32)
    model = nnkit.load(
        make_model([node("Sub", "x last", "y"), node("Abs", "x", "next")], {"x": x}, {"last": x}, "y next")
    )
    session = nnkit.compile(dataclasses.replace(model, state={"last": "next"}), backends=["slow"])
    futures = [session.submit(x + number) for number in range(1, 40)]
    assert [future.result()["y"][0] for future in futures] == [1] * 39
